// The occupancy explorer. The server does all of the arithmetic.

import { draw } from "./chart.js";
import { ask, attempt, byId, cookies, fill, make, number, remember } from "./page.js";

/**
 * @typedef {{max_threads_per_block: number, shared_bytes_per_block_optin: number}} Limits
 * @typedef {{source: unknown, group: string, label: string, limits: Limits}} Machine
 * @typedef {"warps" | "registers" | "shared" | "blocks" | "barriers"} Limiter
 * @typedef {[number, number][]} Curve
 * @typedef {object} Exploration
 * @property {number} block
 * @property {number} registers
 * @property {number} shared_bytes
 * @property {number} occupancy
 * @property {number} blocks_per_sm
 * @property {number} warps_per_sm
 * @property {number} max_warps_per_sm
 * @property {Limiter[]} limiters
 * @property {Record<Limiter, number | null>} blocks_allowed
 * @property {{change: string, occupancy: number}[]} advice
 * @property {string[]} notes
 * @property {Curve} by_block
 * @property {Curve} by_registers
 * @property {Curve} by_shared
 */

const NAMES = {
  warps: "warp slots",
  registers: "registers",
  shared: "shared memory",
  blocks: "block slots",
  barriers: "barriers",
};

/** @type {Record<string, string>} */
const FIELDS = { block: "Threads a block", registers: "Registers a thread", shared_bytes: "Shared bytes a block" };

const choice = byId("machine", HTMLSelectElement);
/** @param {string} id */
const control = (id) => ({ slider: byId(id, HTMLInputElement), box: byId(`${id}-number`, HTMLInputElement) });
const [block, registers, shared] = [control("block"), control("registers"), control("shared")];

/** @type {Machine[]} */
let machines = [];
/** Answers may overtake each other, and only that to the last question is shown. */
let asked = 0;

/** As the command line rounds: 31.25 gives 31.2. */
const TENTHS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
});
/** @param {number} share */
const percent = (share) => `${TENTHS.format(100 * share)}%`;
const chosen = () => machines.find((machine) => machine.label === choice.value);

/**
 * @param {Exploration} found
 * @param {string} title
 * @param {Curve} curve
 * @param {number} at The value that is chosen now.
 * @param {Limiter[]} limiters Those that this value bears on.
 * @param {number} [unit] Of the axis.
 */
function figure(found, title, curve, at, limiters, unit = 1) {
  const most = curve.at(-1)?.[0] ?? 1;
  const gap = 2 ** Math.ceil(Math.log2(most / 5));
  const marks = Array.from({ length: Math.floor(most / gap) + 1 }, (_, index) => index * gap);
  const allowed = Math.min(...limiters.map((limiter) => found.blocks_allowed[limiter] ?? Infinity));
  const limiting = limiters.some((limiter) => found.limiters.includes(limiter));
  const room = allowed === Infinity ? "no limit" : `room for ${allowed} block${allowed === 1 ? "" : "s"}`;
  const chart = draw({
    title: `Occupancy by ${title.toLowerCase()}`,
    size: [360, 150],
    range: [0, most],
    ticks: marks.map((mark) => [mark, number(mark / unit)]),
    steps: curve.map(([x, share]) => ({ x, y: 100 * share })),
    dots: [{ x: at, y: 100 * found.occupancy }],
  });
  const caption = make("figcaption", {}, title, make("small", {}, limiting ? `limiter: ${room}` : room));
  return make("figure", { className: limiting ? "limiting" : "" }, caption, chart);
}

/** @param {Exploration} found */
function show(found) {
  block.slider.valueAsNumber = found.block;
  registers.slider.valueAsNumber = found.registers;
  shared.slider.valueAsNumber = found.shared_bytes;
  const limiters = found.limiters.map((limiter) => NAMES[limiter]).join(" and ");
  const blocks = `${found.blocks_per_sm} block${found.blocks_per_sm === 1 ? "" : "s"}`;
  fill("share", percent(found.occupancy));
  fill("limiter", `${found.warps_per_sm} of ${found.max_warps_per_sm} warps in ${blocks}, limited by ${limiters}`);

  /** @param {number} slot */
  const shade = (slot) => (Math.floor((slot * found.blocks_per_sm) / found.warps_per_sm) % 2 ? "odd" : "even");
  const slots = Array.from({ length: found.max_warps_per_sm }, (_, slot) =>
    make("span", { className: slot < found.warps_per_sm ? shade(slot) : "" }),
  );
  fill("slots", ...slots);

  const advice = found.advice.map((it) => `With ${it.change} it would be ${percent(it.occupancy)}.`);
  fill("advice", ...[...advice, ...found.notes].map((text) => make("li", {}, text)));
  fill(
    "curves",
    figure(found, "Threads", found.by_block, found.block, ["warps", "blocks", "barriers"]),
    figure(found, "Registers", found.by_registers, found.registers, ["registers"]),
    figure(found, "Shared KiB", found.by_shared, found.shared_bytes, ["shared"], 1024),
  );
}

/** A value that the device does not allow stays as it was typed, and has no figures. */
async function explore() {
  const own = ++asked;
  const machine = chosen();
  if (!machine) return;
  block.slider.max = String(machine.limits.max_threads_per_block);
  shared.slider.max = String(machine.limits.shared_bytes_per_block_optin);
  const question = { block: block.box.value, registers: registers.box.value, shared_bytes: shared.box.value };
  const found = await ask("occupancy", { source: machine.source, ...question }).catch((error) => error);
  if (own !== asked) return;
  if (!(found instanceof Error)) return show(/** @type {Exploration} */ (found));
  for (const id of ["share", "limiter", "slots", "advice", "curves"]) fill(id);
  throw new Error(`${found.message.replace(/^\w+/, (field) => FIELDS[field] ?? field)} (${machine.label})`);
}

export function startExplorer() {
  for (const { slider, box } of [block, registers, shared]) {
    slider.addEventListener("input", () => (box.value = slider.value));
  }
  const form = byId("demand", HTMLFormElement);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => void attempt("occupancy-problem", explore));
  return attempt("occupancy-problem", async () => {
    machines = /** @type {Machine[]} */ (await ask("machines"));
    for (const label of new Set(machines.map((machine) => machine.group))) {
      const names = machines.filter((it) => it.group === label).map((it) => it.label);
      const options = names.map((name) => make("option", { value: name }, name));
      choice.append(make("optgroup", { label }, ...options));
    }
    remember(cookies, ["machine", "block-number", "registers-number", "shared-number"]);
    await explore();
  });
}

// The occupancy explorer. The server does all of the arithmetic.

import { draw } from "./chart.js";
import { ask, attempt, byId, fill, make, number } from "./page.js";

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

const choice = byId("machine", HTMLSelectElement);
/** @param {string} id */
const control = (id) => ({ slider: byId(id, HTMLInputElement), box: byId(`${id}-number`, HTMLInputElement) });
const [block, registers, shared] = [control("block"), control("registers"), control("shared")];

/** @type {Machine[]} */
let machines = [];
/** Answers may overtake each other, and only that to the last question is shown. */
let asked = 0;

/** @param {number} share */
const percent = (share) => `${number(100 * share)}%`;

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

async function explore() {
  const own = ++asked;
  const found = await ask("occupancy", {
    source: machines[Number(choice.value)]?.source,
    block: block.box.valueAsNumber,
    registers: registers.box.valueAsNumber,
    shared_bytes: shared.box.valueAsNumber,
  });
  if (own === asked) show(/** @type {Exploration} */ (found));
}

/** Brings the controls within what the chosen machine allows. */
function fit() {
  const limits = machines[Number(choice.value)]?.limits;
  if (!limits) return;
  for (const [{ slider, box }, most] of /** @type {const} */ ([
    [block, limits.max_threads_per_block],
    [shared, limits.shared_bytes_per_block_optin],
  ])) {
    slider.max = box.max = String(most);
    slider.value = box.value = String(Math.min(box.valueAsNumber || Number(box.min), most));
  }
}

export function startExplorer() {
  for (const { slider, box } of [block, registers, shared]) {
    slider.addEventListener("input", () => (box.value = slider.value));
    box.addEventListener("input", () => (slider.value = box.value));
  }
  choice.addEventListener("input", fit);
  const form = byId("demand", HTMLFormElement);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    const wrong = [block, registers, shared].find(({ box }) => !box.validity.valid);
    if (wrong) fill("occupancy-problem", `${wrong.slider.labels?.[0]?.textContent}: ${wrong.box.validationMessage}`);
    else void attempt("occupancy-problem", explore);
  });
  return attempt("occupancy-problem", async () => {
    machines = /** @type {Machine[]} */ (await ask("machines"));
    const options = machines.map((machine, index) => make("option", { value: String(index) }, machine.label));
    for (const label of new Set(machines.map((machine) => machine.group))) {
      choice.append(make("optgroup", { label }, ...options.filter((_, index) => machines[index]?.group === label)));
    }
    fit();
    await explore();
  });
}

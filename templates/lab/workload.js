// The workload's knobs. Each run adds a row and a point, which the server finds again in the run folder.

import { draw } from "./chart.js";
import { ask, attempt, byId, fill, make, number, remember, replaceRows, tableRow } from "./page.js";
import { reportLink } from "./runs.js";

/**
 * @typedef {"stride" | "width" | "block" | "grid" | "elements"} Knob
 * @typedef {{backend: string} & Record<Knob, number | null>} Knobs
 * @typedef {{kind: string, severity: string, message: string}} Finding
 * @typedef {Record<string, number>} Figures
 * @typedef {object} Row
 * @property {Knobs} knobs
 * @property {string} run
 * @property {string | null} device
 * @property {Figures} figures
 * @property {Record<string, string>} shown
 * @property {Finding[]} findings
 * @typedef {{backend: string, rows: Row[]} & Record<"running" | "problem" | "interrupted", string | null>} State
 */

/** While a job runs, and while none does: another tab may start one. */
const POLL_MS = { running: 250, idle: 1000 };
const BUSY = "A job is running, and the lab runs one at a time. Press Run again when it has ended.";
/** Each knob's field. */
const FIELDS = {
  backend: "backend",
  stride: "stride",
  width: "width",
  block: "threads",
  grid: "grid",
  elements: "elements",
};
/** @type {Record<string, string>} */
const READINGS = {
  bound_by_memory: "Bound by memory",
  bound_by_stride: "Wasting bandwidth on its stride",
  bound_by_feeding: "Under-fed",
  bound_by_latency: "Bound by latency",
  bound_by_launch: "Too brief",
};

const backend = byId("backend", HTMLSelectElement);
const across = byId("across", HTMLSelectElement);
const button = byId("run", HTMLButtonElement);

/** @type {Row[]} */
let rows = [];
let isRunning = false;
/** Why this tab's last press of Run started nothing. */
let refusal = "";
/** The server's last word, which outlasts the server. */
let lastProblem = "";

/** @returns {Knobs} */
function knobs() {
  /** @param {string} id */
  const given = (id) => Number(byId(id, HTMLInputElement).value.replaceAll(",", "")) || null;
  const width = Number(byId("width", HTMLSelectElement).value);
  const [stride, block, grid, elements] = [given("stride"), given("threads"), given("grid"), given("elements")];
  return { backend: backend.value, stride, width, block, grid, elements };
}

/**
 * @param {Row} row
 * @param {number} index
 */
function line({ knobs, run, device, figures, shown, findings }, index) {
  /** @type {(metric: string, unit?: string) => string} */
  const figure = (metric, unit = "") => (shown[metric] === undefined ? "–" : shown[metric] + unit);
  /** @param {number | null} value */
  const knob = (value) => (value === null ? "auto" : number(value));
  const failed = findings.some((finding) => finding.severity === "fail");
  const reading = findings.map((finding) => READINGS[finding.kind]).find(Boolean) ?? "–";
  const measured = "achieved_occupancy" in figures;
  return tableRow([
    reportLink(run, `#${index + 1}`),
    knobs.backend,
    device ?? "–",
    knob(knobs.stride),
    knob(knobs.width),
    `${knob(knobs.grid)} × ${knob(knobs.block)}`,
    knob(knobs.elements),
    figure("bandwidth"),
    figure("share_of_peak", "%"),
    measured ? `${figure("achieved_occupancy", "%")} of ${figure("theoretical_occupancy", "%")}` : "–",
    failed ? make("span", { className: "fail" }, "Failed") : reading,
  ]);
}

/** Runs are spaced evenly, and a knob's values by their logarithms. One left to its default has no place there. */
function plot() {
  const key = /** @type {Knob | "run"} */ (across.value);
  /** @param {number} value */
  const place = (value) => (key === "run" ? value : Math.log2(value));
  const points = rows.flatMap((row, index) => {
    const [value, y] = [key === "run" ? index + 1 : row.knobs[key], row.figures["share_of_peak"]];
    return value === null || y === undefined ? [] : [{ value, x: place(value), y, label: `#${index + 1}` }];
  });
  const values = [...new Set(points.map((point) => point.value))].sort((a, b) => a - b);
  const marked = values.filter((_, index) => index % Math.ceil(values.length / 8) === 0);
  const chart = draw({
    title: `Share of the peak by ${key}`,
    // As wide as it is shown, so that its labels keep their size.
    size: [Math.max(280, byId("points", HTMLElement).clientWidth), 205],
    range: [place(values[0] ?? 1) - 0.5, place(values.at(-1) ?? 1) + 0.5],
    ticks: marked.map((value) => [place(value), number(value)]),
    dots: points,
  });
  fill("points", chart);
}

/** @param {string} text */
function sayProblem(text) {
  // A screen reader would read it out at each poll.
  if (byId("workload-problem", HTMLElement).textContent !== text) fill("workload-problem", ...(text ? [text] : []));
}

/**
 * Says whether a job has ended since the last call.
 * @param {State} state
 */
function show(state) {
  const hasNewRows = state.rows.length !== rows.length;
  const hasEnded = hasNewRows || (isRunning && state.running === null);
  isRunning = state.running !== null;
  if (!isRunning && refusal === BUSY) refusal = "";
  lastProblem = state.interrupted ? `${state.problem} The lab has ended.` : "";
  // A disabled button would lose the keyboard's focus.
  button.ariaDisabled = String(isRunning);
  fill("progress", state.running ?? "");
  sayProblem(lastProblem || refusal || (state.problem ?? ""));
  if (hasNewRows) {
    rows = state.rows;
    byId("rows", HTMLTableElement).hidden = false;
    replaceRows("rows-body", rows.map(line));
    const findings = rows.at(-1)?.findings ?? [];
    fill("findings", ...findings.map((finding) => make("li", { className: finding.severity }, finding.message)));
    plot();
  }
  return hasEnded;
}

/** @param {() => Promise<void>} afterRun */
async function follow(afterRun) {
  while (!lastProblem) {
    await new Promise((resolve) => setTimeout(resolve, isRunning ? POLL_MS.running : POLL_MS.idle));
    try {
      if (show(/** @type {State} */ (await ask("jobs")))) await afterRun();
    } catch (error) {
      isRunning = false;
      button.ariaDisabled = "false";
      fill("progress");
      sayProblem(error instanceof Error ? error.message : String(error));
    }
  }
}

async function run() {
  try {
    refusal = isRunning ? BUSY : "";
    if (!isRunning) show(/** @type {State} */ (await ask("jobs", knobs())));
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    refusal = message.startsWith("a job is running") ? BUSY : message.replace(/^block:/, "Threads a block:");
  }
  sayProblem(lastProblem || refusal);
}

/**
 * The knobs are those of the last run, unless this tab has others from before it was reloaded.
 * @param {State} state
 */
function setKnobs({ backend: given, rows: earlier }) {
  const last = { ...earlier.at(-1)?.knobs, ...(given === "auto" ? {} : { backend: given }) };
  for (const [knob, value] of Object.entries(last)) {
    const field = document.getElementById(FIELDS[/** @type {keyof FIELDS} */ (knob)]);
    if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement) field.value = String(value ?? "");
  }
  remember(sessionStorage, Object.values(FIELDS));
}

/** @param {() => Promise<void>} afterRun */
export function startWorkload(afterRun) {
  across.addEventListener("input", plot);
  addEventListener("resize", plot);
  byId("knobs", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    void run();
  });
  plot();
  return attempt("workload-problem", async () => {
    const state = /** @type {State} */ (await ask("jobs"));
    setKnobs(state);
    show(state);
    void follow(afterRun);
  });
}

// The workload's knobs. Each run adds a row and a point, which the server keeps while it lives.

import { draw } from "./chart.js";
import { ask, attempt, byId, fill, make, number, tableRow } from "./page.js";
import { reportLink } from "./runs.js";

/**
 * @typedef {"stride" | "width" | "block" | "grid" | "elements"} Knob
 * @typedef {{backend: string} & Record<Knob, number | null>} Knobs
 * @typedef {{kind: string, severity: string, message: string}} Finding
 * @typedef {Record<string, number>} Figures
 * @typedef {{knobs: Knobs, run: string, device: string | null, figures: Figures, findings: Finding[]}} Row
 * @typedef {{backend: string, running: string | null, problem: string | null, rows: Row[]}} State
 */

const POLL_MS = 250;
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

/** @returns {Knobs} */
function knobs() {
  /** @param {string} id */
  const given = (id) => byId(id, HTMLInputElement).valueAsNumber || null;
  const width = Number(byId("width", HTMLSelectElement).value);
  const [stride, block, grid, elements] = [given("stride"), given("threads"), given("grid"), given("elements")];
  return { backend: backend.value, stride, width, block, grid, elements };
}

/**
 * @param {Row} row
 * @param {number} index
 */
function line({ knobs, run, device, figures, findings }, index) {
  /** @type {(metric: string, unit?: string) => string} */
  const figure = (metric, unit = "") => (figures[metric] === undefined ? "–" : number(figures[metric]) + unit);
  /** @param {number | null} value */
  const knob = (value) => (value === null ? "auto" : number(value));
  const failed = findings.some((finding) => finding.severity === "fail");
  const reading = findings.map((finding) => READINGS[finding.kind]).find(Boolean) ?? "–";
  const measured = "achieved_occupancy" in figures;
  return tableRow([
    reportLink(run, `#${index + 1}`),
    make("span", { title: device ?? "" }, knobs.backend),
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
    size: [560, 205],
    range: [place(values[0] ?? 1) - 0.5, place(values.at(-1) ?? 1) + 0.5],
    ticks: marked.map((value) => [place(value), number(value)]),
    dots: points,
  });
  fill("points", chart);
}

/** @param {State} state */
function show(state) {
  // A disabled button would lose the keyboard's focus.
  button.ariaDisabled = String(state.running !== null);
  fill("progress", state.running ?? "");
  fill("workload-problem", state.problem ?? "");
  if (state.rows.length === rows.length) return;
  rows = state.rows;
  byId("rows", HTMLTableElement).hidden = false;
  fill("rows-body", ...rows.map(line));
  const findings = rows.at(-1)?.findings ?? [];
  fill("findings", ...findings.map((finding) => make("li", { className: finding.severity }, finding.message)));
  plot();
}

/** @param {State} first */
async function follow(first) {
  let state = first;
  try {
    for (show(state); state.running !== null; show(state)) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      state = /** @type {State} */ (await ask("jobs"));
    }
  } finally {
    button.ariaDisabled = "false";
    fill("progress");
  }
}

/** @param {() => Promise<void>} afterRun */
export function startWorkload(afterRun) {
  across.addEventListener("input", plot);
  byId("knobs", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    if (button.ariaDisabled === "true") return;
    void attempt("workload-problem", async () => {
      await follow(/** @type {State} */ (await ask("jobs", knobs())));
      await afterRun();
    });
  });
  plot();
  return attempt("workload-problem", async () => {
    const state = /** @type {State} */ (await ask("jobs"));
    backend.value = state.backend;
    await follow(state);
    if (state.running !== null) await afterRun();
  });
}

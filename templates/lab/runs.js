// The run folder: each run's report, and a comparison of one with others.

import { ask, attempt, byId, fill, make, replaceRows, tableRow } from "./page.js";

/**
 * @typedef {{name: string} & Record<"plan" | "settings" | "device" | "status", string | null>} Run
 * @typedef {{folder: string, runs: Run[], unlisted: number}} Listing
 */

const viewer = byId("viewer", HTMLIFrameElement);
const pair = byId("pair", HTMLFormElement);

/** Until the user picks, the newest finished run is compared with the one before it of the same plan. */
let hasPicked = false;

/** @param {string} path */
function view(path) {
  void attempt("runs-problem", async () => {
    // If the lab has ended, this says so. The frame would show the browser's own error.
    await ask("jobs");
    viewer.src = path;
    viewer.hidden = false;
    viewer.scrollIntoView({ block: "start" });
    // The keys scroll the report only once its own window has the focus.
    viewer.addEventListener("load", () => viewer.contentWindow?.focus(), { once: true });
  });
}

/**
 * It opens below the list, or in a tab of its own as any link does.
 * @param {string} name
 * @param {string} text
 */
export function reportLink(name, text) {
  const link = make("a", { href: `runs/${encodeURIComponent(name)}` }, text);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    view(link.href);
  });
  return link;
}

/**
 * @param {string} side
 * @param {Run} run
 * @param {boolean} checked
 */
function pick(side, { name }, checked) {
  const input = make("input", { type: side === "base" ? "checkbox" : "radio", name: side, value: name, checked });
  input.ariaLabel = `${name} as ${side}`;
  return input;
}

/** @param {string} side */
const picked = (side) => new FormData(pair).getAll(side).map(String);

export function listRuns() {
  return attempt("runs-problem", async () => {
    const { folder, runs, unlisted } = /** @type {Listing} */ (await ask("runs"));
    const ended = runs.filter((run) => run.status === "ok" || run.status === "failed");
    const finished = ended.filter((run) => run.plan === ended[0]?.plan).map((run) => run.name);
    const [bases, news] = hasPicked ? [picked("base"), picked("new")] : [finished.slice(1, 2), finished.slice(0, 1)];
    const lines = runs.map((run) =>
      tableRow([
        pick("base", run, bases.includes(run.name)),
        pick("new", run, news.includes(run.name)),
        reportLink(run.name, run.name),
        run.plan ?? "–",
        run.settings || "–",
        run.device ?? "–",
        make("span", { className: run.status === "failed" ? "fail" : "" }, run.status ?? "–"),
      ]),
    );
    replaceRows("runs-body", lines);
    const count = `${runs.length + unlisted} run${runs.length === 1 ? "" : "s"} in the folder “${folder}”`;
    fill("folder", unlisted ? `The newest ${runs.length} of ${count}.` : `${count}.`);
    byId("compare", HTMLButtonElement).disabled = runs.length < 2;
  });
}

export function startRuns() {
  byId("refresh", HTMLButtonElement).addEventListener("click", () => void listRuns());
  pair.addEventListener("input", () => (hasPicked = true));
  pair.addEventListener("submit", (event) => {
    event.preventDefault();
    const [newer] = picked("new");
    const bases = picked("base").filter((name) => name !== newer);
    const isWhole = newer !== undefined && bases.length > 0;
    fill("runs-problem", isWhole ? "" : "Choose a new run, and one or more others as its base.");
    if (isWhole) view(["compare", ...bases, newer].map(encodeURIComponent).join("/"));
  });
  return listRuns();
}

// The run folder: each run's report, and a comparison of any two.

import { ask, attempt, byId, fill, make, tableRow } from "./page.js";

/**
 * @typedef {{name: string, plan: string | null, device: string | null, status: string | null}} Run
 * @typedef {{folder: string, runs: Run[], unlisted: number}} Listing
 */

const viewer = byId("viewer", HTMLIFrameElement);
const pair = byId("pair", HTMLFormElement);

/** @param {string} path */
function view(path) {
  viewer.src = path;
  viewer.hidden = false;
  viewer.scrollIntoView({ block: "nearest" });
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
  const radio = make("input", { type: "radio", name: side, value: name, checked });
  radio.ariaLabel = `${name} as ${side}`;
  return radio;
}

export function listRuns() {
  return attempt("runs-problem", async () => {
    const { folder, runs, unlisted } = /** @type {Listing} */ (await ask("runs"));
    const lines = runs.map((run, index) =>
      tableRow([
        pick("base", run, index === 1),
        pick("new", run, index === 0),
        reportLink(run.name, run.name),
        run.plan ?? "–",
        run.device ?? "–",
        make("span", { className: run.status === "failed" ? "fail" : "" }, run.status ?? "–"),
      ]),
    );
    fill("runs-body", ...lines);
    const count = `${runs.length + unlisted} run${runs.length === 1 ? "" : "s"} in the folder “${folder}”`;
    fill("folder", unlisted ? `The newest ${runs.length} of ${count}.` : `${count}.`);
    byId("compare", HTMLButtonElement).disabled = runs.length < 2;
  });
}

export function startRuns() {
  byId("refresh", HTMLButtonElement).addEventListener("click", () => void listRuns());
  pair.addEventListener("submit", (event) => {
    event.preventDefault();
    const chosen = new FormData(pair);
    view(["compare", chosen.get("base"), chosen.get("new")].map((part) => encodeURIComponent(String(part))).join("/"));
  });
  return listRuns();
}

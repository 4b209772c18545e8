// Starts the three parts of the page.

import { startExplorer } from "./explorer.js";
import { listRuns, startRuns } from "./runs.js";
import { startWorkload } from "./workload.js";

await Promise.all([startExplorer(), startWorkload(listRuns), startRuns()]);

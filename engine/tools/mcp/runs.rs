//! The tool `summary`. It derives a run's summary from its records, and leaves the run as it is.

use anyhow::{Result, ensure};
use camino::Utf8Path;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::Page;
use super::{Call, ToolArgs};
use crate::report;
use crate::results::record::RunResult;

/// Findings are sorted by severity, so the least severe are left out.
const MAX_FINDINGS: usize = 15;

/// Refuses a pipe or a device: one could block for ever, and `/dev/stdin` carries the protocol.
pub fn on_disk(path: &Utf8Path) -> Result<&Utf8Path> {
    ensure!(!path.exists() || path.is_dir() || path.is_file(), "{path} is neither a folder nor a regular file");
    Ok(path)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    /// A run directory, such as runs/latest, or a summary.json kept from one.
    path: String,
    /// Only the results of this entry.
    entry: Option<String>,
    /// Only the results of this metric.
    metric: Option<String>,
    /// How many results to pass over.
    offset: Option<usize>,
    /// The most to list. By default 20.
    limit: Option<usize>,
}

fn brief(result: &RunResult) -> Value {
    let RunResult { entry, metric, case, condition, unit, median, ci, repeats, declared, verdict, reason, .. } = result;
    json!({
        "entry": entry, "metric": metric, "case": case, "condition": condition, "unit": unit, "median": median,
        "ci": ci, "repeats": repeats, "declared": declared, "expect": result.expect, "vs_idle": result.vs_idle,
        "shared": result.shared, "flags": result.flags, "verdict": verdict, "reason": reason,
    })
}

impl ToolArgs for Summary {
    const NAME: &str = "summary";
    const DESCRIPTION: &str = "What an echolock run measured: its status, its findings with the gravest first, and a \
        page of results, each with its median, its interval and whether its oracle verified it.";

    fn answer(self, _: &Call) -> Result<Value> {
        let summary = report::read(on_disk(self.path.as_ref())?)?.summary;
        let is = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let chosen = |result: &&RunResult| is(&self.entry, &result.entry) && is(&self.metric, &result.metric);
        let results: Vec<_> = summary.results.iter().filter(chosen).map(brief).collect();
        let devices =
            summary.about.devices.iter().map(|device| json!({"name": device.name, "backend": device.backend}));
        let rest = json!({
            "run_id": summary.run_id, "status": summary.status, "plan": summary.plan, "started": summary.started,
            "host": summary.about.host, "devices": devices.collect::<Vec<_>>(),
            "findings": summary.findings[..summary.findings.len().min(MAX_FINDINGS)],
            "findings_total": summary.findings.len(),
        });
        Ok(Page::new(self.offset, self.limit).of("results", &results, &rest))
    }
}

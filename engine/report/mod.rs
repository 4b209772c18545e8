//! Reports, each a function of run directories. Templates lay out and filters compute.
//!
//! Text from plans, programs and logs stays text in every format, and nothing is written outside a run's directory.

mod comparison;
mod context;
mod derived;
mod document;
mod escape;
mod export;
mod export_hosts;
mod filters;
mod fleet;
pub mod gate;
mod grid;
pub mod headline;
mod history;
mod html;
mod junit;
mod names;
mod overview;
mod plot;
mod table;
mod template;
mod terminal;

use std::sync::Arc;

use camino::Utf8Path;

use crate::base::model::{Finding, Severity};
use crate::probes;
use crate::results::analysis::{self, Run};
use crate::results::record::{RunStatus, Summary};
use crate::results::store;

pub use comparison::{comparison, plan_changes};
pub use derived::Derived;
pub use document::Document;
pub use escape::plain;
pub use export::{csv, prometheus};
pub use export_hosts::{Export, runs_among};
pub use fleet::fleet;
pub use history::history;
pub use junit::junit;
pub use plot::Plots;
pub use table::Table;
pub use template::{Page, Template, built_in_files, check_template};
pub use terminal::short_form;

/// Reads a run directory, or a `summary.json` kept from one.
pub fn read(path: &Utf8Path) -> Result<Run, store::Error> {
    analysis::read(path, probes::registry())
}

/// Rewrites the run's derived files if they are missing or older than its records, and gives any that it could not write
/// as findings. A run that is still going, or that the Python echolock made, is left alone.
pub fn refresh(run: Run) -> (Arc<Run>, Vec<Finding>) {
    let Some(dir) = run.dir.clone().filter(|dir| run.plan.is_some() && !store::is_live(dir)) else {
        return (Arc::new(run), Vec::new());
    };
    let (run, derived) = Derived::of(run);
    let problems = if derived.is_stale(&dir) { derived.write(&dir, &run.summary) } else { Vec::new() };
    (run, problems)
}

/// Judges the run by its plan's gate, if it has one. Then writes `summary.json`, `report.md`, the plots and the plan's own
/// reports into the run's directory.
///
/// Only a run that cannot be read is an error. A file that cannot be rendered or written is a warning among the
/// findings, and costs no other file.
pub fn finish(dir: &Utf8Path) -> Result<Summary, store::Error> {
    let mut run = read(dir)?;
    let is_unjudged =
        run.summary.about.gate.is_none() && matches!(run.summary.status, RunStatus::Ok | RunStatus::Failed);
    if let Some(gate) = run.plan.as_ref().and_then(|plan| plan.gate).filter(|_| is_unjudged && run.dir.is_some()) {
        match gate::judge(dir, gate, &run.summary) {
            Ok(()) => run = read(dir)?,
            Err(error) => {
                let message = format!("The gate could not judge this run: {error}.");
                derived::add_findings(&mut run.summary, vec![Finding::new("gate_failed", Severity::Warn, message)]);
            }
        }
    }
    // A fuller summary stands in for records that are lost, and must stay as it is.
    if run.dir.is_none() && run.lost.is_empty() {
        return Ok(run.summary);
    }
    let (run, derived) = Derived::of(run);
    let problems = derived.write(dir, &run.summary);
    let mut summary = Arc::unwrap_or_clone(run).summary;
    derived::add_findings(&mut summary, problems);
    Ok(summary)
}

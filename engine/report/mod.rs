//! Reports, each a function of run directories. Templates lay out and filters compute.
//!
//! Text from plans, programs and logs stays text in every format, and nothing is written outside a run's directory.

mod comparison;
mod context;
mod derived;
mod document;
mod escape;
mod export;
mod filters;
mod fleet;
pub mod gate;
mod grid;
pub mod headline;
mod history;
mod html;
mod junit;
mod plot;
mod table;
mod template;
mod terminal;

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

/// Judges the run by its plan's gate, if it has one. Then writes `summary.json`, `report.md`, the plots and the plan's own
/// reports into the run's directory.
///
/// Only a run that cannot be read is an error. A file that cannot be rendered or written is a warning among the
/// findings, and costs no other file.
pub fn finish(dir: &Utf8Path) -> Result<Summary, store::Error> {
    let mut run = read(dir)?;
    let is_unjudged =
        run.summary.about.gate.is_none() && matches!(run.summary.status, RunStatus::Ok | RunStatus::Failed);
    if let Some((plan, gate)) =
        run.plan.as_ref().filter(|_| is_unjudged && run.dir.is_some()).and_then(|plan| Some((plan, plan.gate?)))
    {
        match gate::judge(dir, plan, gate, &run.summary) {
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
    let mut summary = std::sync::Arc::unwrap_or_clone(run).summary;
    derived::add_findings(&mut summary, problems);
    Ok(summary)
}

//! The `drop-caches` step: has a worker empty the page cache, and records whether it did.

use std::time::Duration;

use super::CellContext;
use crate::base::model::{Severity, StepStatus};
use crate::results::record::Event;
use crate::run::runner::event_loop::{EventLoop, WorkerEnd};
use crate::run::runner::journal::StepOutcome;
use crate::run::runner::worker_status::WorkerStatus;
use crate::run::worker::{DROP_CACHES_FEATURE, Message, Task};

pub fn drop_caches(run: &mut EventLoop, cell: &CellContext, timeout: Duration) -> StepOutcome {
    let mut answer = None;
    if cell.may_evict(run) {
        let sysroot = cell.options.root.join("").to_string_lossy().into_owned().into();
        let mut status = WorkerStatus::default();
        let end = run.run_worker(&Task::DropCaches { sysroot }, timeout, |_, message| match message {
            Message::Event { event: Event::Feature { granted, effect_observed, evidence, .. }, .. } => {
                answer = Some((granted, effect_observed, evidence));
            }
            other => status.update(&other),
        });
        match end {
            Ok(WorkerEnd::Exited(exit)) if answer.is_none() => return status.outcome(&exit),
            Ok(WorkerEnd::Exited(_)) => {}
            Ok(WorkerEnd::TimedOut) => return StepOutcome::timed_out(timeout),
            Ok(WorkerEnd::CutShort) => return StepOutcome::CUT_SHORT,
            Err(outcome) => return outcome,
        }
    }
    let (granted, effect_observed, evidence) = answer.unwrap_or_else(|| {
        let residents = run.devices.residents().join(", ");
        (false, None, format!("it would empty the page cache of {residents} too; --force does it even so"))
    });
    let feature = DROP_CACHES_FEATURE.into();
    let event = Event::Feature { feature, requested: true, granted, effect_observed, evidence: evidence.clone() };
    run.recorder.record_now(event);
    if granted {
        return StepOutcome::OK;
    }
    run.recorder.warn("drop_caches_not_done", Severity::Warn, format!("drop-caches was not done: {evidence}"));
    StepOutcome::new(StepStatus::Unsupported, format!("not done: {evidence}"))
}

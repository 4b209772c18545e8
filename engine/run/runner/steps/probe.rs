//! The `probe` step: one worker for each of the probe's parts, in order, all within one timeout.

use std::time::{Duration, Instant};

use super::{CellContext, loads};
use crate::base::model::{Job, StepStatus};
use crate::results::record::Source;
use crate::run::runner::event_loop::{EventLoop, WorkerEnd};
use crate::run::runner::journal::StepOutcome;
use crate::run::runner::worker_status::WorkerStatus;
use crate::run::worker::{Message, Task};

/// A step takes the outcome of its highest-ranked part.
fn rank(outcome: &StepOutcome) -> u8 {
    match outcome.status {
        StepStatus::Unsupported | StepStatus::Skipped => 0,
        StepStatus::Ok => 1,
        StepStatus::Incomplete => 2,
        StepStatus::Error => 3,
        StepStatus::Timeout => 4,
        StepStatus::VerifyFailed => 5,
    }
}

pub fn probe(run: &mut EventLoop, cell: &CellContext, timeout: Duration) -> StepOutcome {
    let began = Instant::now();
    let parts = (cell.entry.spec.parts)(&cell.point().params, cell.device.backend);
    let whole = parts.is_empty().then_some(None);
    let mut worst: Option<StepOutcome> = None;
    for part in parts.into_iter().map(Some).chain(whole) {
        let (task, mut status) = (Task::Probe(Box::new(job(run, cell, part))), WorkerStatus::default());
        let end = run.run_worker(&task, timeout.saturating_sub(began.elapsed()), |recorder, message| {
            status.update(&message);
            if let Message::Event { t_ns, event } = message {
                recorder.record(t_ns, Source::Probe, event);
            }
        });
        let outcome = match end {
            Ok(WorkerEnd::Exited(exit)) => status.outcome(&exit),
            Ok(WorkerEnd::CutShort) => status.outcome_if_cut_short(),
            Ok(WorkerEnd::TimedOut) => StepOutcome::timed_out(timeout),
            Err(outcome) => outcome,
        };
        let is_last = matches!(outcome.status, StepStatus::Timeout | StepStatus::Incomplete);
        worst = worst.filter(|worst| rank(worst) >= rank(&outcome)).or(Some(outcome));
        if is_last || run.devices.stuck_reason(&cell.device_indices).is_some() {
            break;
        }
    }
    if !run.is_stopping() {
        loads::check_targets(run);
    }
    worst.unwrap_or(StepOutcome::OK)
}

fn job(run: &EventLoop, cell: &CellContext, part: Option<String>) -> Job {
    let (point, devices) = (cell.point(), &run.recorder.manifest().devices);
    Job {
        probe: cell.entry.spec.name.clone(),
        params: point.params.clone(),
        work: point.work.clone(),
        track: point.track.clone(),
        model: point.model.clone(),
        device: cell.device.clone(),
        peers: cell.device_indices[1..].iter().map(|index| devices[*index].clone()).collect(),
        seed: cell.seed,
        room: cell.room,
        part,
        cpu: cell.cell.cpu,
        scratch_dir: cell.scratch_dir.clone(),
        may_evict: cell.may_evict(run),
        fault: cell.options.inject.get(&cell.entry.id).copied(),
    }
}

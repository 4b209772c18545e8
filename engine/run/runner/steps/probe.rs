//! The `probe` step: one worker for each of the probe's parts, in order, all within one timeout. A worker that
//! dies in the middle of a sweep is replaced by one that goes on.

use std::time::{Duration, Instant};

use super::{CellContext, loads};
use crate::base::model::{Entry, Job, Point, ROOF_SIZE, StepStatus, Sweep};
use crate::results::record::{Event, Source};
use crate::run::runner::event_loop::{EventLoop, WorkerEnd};
use crate::run::runner::journal::StepOutcome;
use crate::run::runner::scratch;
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

fn worse(earlier: Option<StepOutcome>, next: StepOutcome) -> StepOutcome {
    earlier.filter(|earlier| rank(earlier) >= rank(&next)).unwrap_or(next)
}

pub fn probe(run: &mut EventLoop, cell: &CellContext, timeout: Duration) -> StepOutcome {
    let began = Instant::now();
    let parts = (cell.entry.spec.parts)(&cell.point().params, cell.device.backend);
    let whole = parts.is_empty().then_some(None);
    let mut worst: Option<StepOutcome> = None;
    for part in parts.into_iter().map(Some).chain(whole) {
        let outcome = run_job(run, cell, job(run, cell, part), began, timeout);
        let is_last = matches!(outcome.status, StepStatus::Timeout | StepStatus::Incomplete);
        worst = Some(worse(worst, outcome));
        if is_last || run.devices.stuck_reason(&cell.device_indices).is_some() {
            break;
        }
    }
    if !run.is_stopping() {
        loads::check_targets(run);
    }
    worst.unwrap_or(StepOutcome::OK)
}

fn run_job(run: &mut EventLoop, cell: &CellContext, mut job: Job, began: Instant, timeout: Duration) -> StepOutcome {
    let mut replaced = None;
    loop {
        let (task, mut status) = (Task::Probe(Box::new(job.clone())), WorkerStatus::default());
        let known = job.sweep.earlier.len();
        let end = run.run_worker(&task, timeout.saturating_sub(began.elapsed()), |recorder, message| {
            status.update(&message);
            if let Message::Event { t_ns, event } = message {
                if let Event::Configuration(progress) = &event {
                    job.sweep.earlier.push(progress.clone());
                }
                recorder.record(t_ns, Source::Probe, event);
            }
        });
        // A worker that got nowhere is not replaced, or the next would do the same.
        let may_go_on = !status.has_ended()
            && job.sweep.earlier.len() > known
            && run.devices.stuck_reason(&cell.device_indices).is_none();
        let outcome = match end {
            Ok(WorkerEnd::Exited(exit)) if may_go_on => {
                job.sweep.last_exit = Some((exit.code, format!("{exit}{}", status.last_output())));
                replaced = Some(worse(replaced, status.outcome_if_replaced()));
                continue;
            }
            Ok(WorkerEnd::Exited(exit)) => status.outcome(&exit),
            Ok(WorkerEnd::CutShort) => status.outcome_if_cut_short(),
            Ok(WorkerEnd::TimedOut) => StepOutcome::timed_out(timeout),
            Err(outcome) => outcome,
        };
        return worse(replaced, outcome);
    }
}

/// Whether no earlier point of the plan measures the same roof in this repeat.
fn measures_roof(cell: &CellContext) -> bool {
    let is_alike = |other: &&Entry| {
        let [own, theirs] = [cell.entry, other].map(|it| (&it.spec.name, it.settings.backend, &it.settings.devices));
        own == theirs
            && other.settings.pin_cpus == cell.entry.settings.pin_cpus
            && other.settings.repeats >= cell.cell.repeat
            && other.under.contains(&cell.cell.condition)
    };
    let has_same_roof = |point: &&Point| point.params.0.get(ROOF_SIZE) == cell.point().params.0.get(ROOF_SIZE);
    let first = cell.plan.entries.iter().filter(is_alike).flat_map(|entry| &entry.points).find(has_same_roof);
    first.is_none_or(|first| std::ptr::eq(first, cell.point()))
}

fn job(run: &EventLoop, cell: &CellContext, part: Option<String>) -> Job {
    let (point, devices) = (cell.point(), &run.recorder.manifest().devices);
    Job {
        probe: cell.entry.spec.name.clone(),
        params: point.params.clone(),
        work: point.work.clone(),
        sources: cell.entry.sources.clone(),
        sweep: match cell.entry.spec.sweeps_in_one_step {
            true => Sweep { points: cell.entry.points.clone(), ..Sweep::default() },
            false => Sweep::default(),
        },
        measures_roof: measures_roof(cell),
        track: point.track.clone(),
        model: point.model.clone(),
        device: cell.device.clone(),
        peers: cell.device_indices[1..].iter().map(|index| devices[*index].clone()).collect(),
        seed: cell.seed,
        room: cell.room,
        part,
        cpu: cell.cell.cpu,
        scratch_dir: cell.scratch_dir.clone(),
        cache_dir: Some(scratch::cache_beside(&cell.scratch_dir)),
        repeat: cell.cell.repeat,
        may_evict: cell.may_evict(run),
        fault: cell.options.inject.get(&cell.entry.id).copied(),
    }
}

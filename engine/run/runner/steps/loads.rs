//! The `load-warmup` and `load-stop` steps. A probe starts only once each load is on target, and its step passes only
//! if each stayed so.

use super::{CellContext, settle};
use crate::base::model::{LoadKind, LoadName, StepStatus};
use crate::run::load::LoadTask;
use crate::run::runner::event_loop::EventLoop;
use crate::run::runner::journal::StepOutcome;
use crate::run::runner::{TICK, duration};

/// How long a load has to reach its target, if it has nothing to set up.
const RAMP_S: f64 = 10.0;

/// The same for a load that opens a device or waits for a disk.
const SLOW_RAMP_S: f64 = 60.0;

/// A `mem` load gets this much more time for each byte, since reclaiming page cache is slow.
const FILL_S_PER_BYTE: f64 = 1e-8;

/// How long a load has to reach its target.
fn ramp_s(task: &LoadTask) -> f64 {
    match &task.load.kind {
        LoadKind::Endpoint { params } => RAMP_S + params.number("request_timeout").unwrap_or_default(),
        LoadKind::Cpu { .. } | LoadKind::Command { .. } => RAMP_S,
        LoadKind::Mem { .. } => RAMP_S + task.fill_bytes as f64 * FILL_S_PER_BYTE,
        LoadKind::Gpu { .. } | LoadKind::Io { .. } => SLOW_RAMP_S,
    }
}

/// Starts the cell's loads, waits until all are on target, and then for the condition's warm-up time.
pub fn warm_up(run: &mut EventLoop, cell: &CellContext) -> StepOutcome {
    let mut limit_s = RAMP_S;
    for (index, (load, &fill_bytes)) in cell.loads().iter().zip(&cell.footprint.fills).enumerate() {
        let task = LoadTask {
            load: load.clone(),
            fill_bytes,
            device: cell.device.clone(),
            scratch_dir: cell.scratch_dir.clone(),
            seed: cell.seed ^ (index as u64 + 1) << 56,
        };
        limit_s = limit_s.max(ramp_s(&task));
        if let Err(error) = run.loads.start(task) {
            let name = LoadName::from(&load.kind);
            return StepOutcome::new(StepStatus::Error, format!("cannot start the {name} load: {error}"));
        }
    }
    let is_on_target = run.wait_until(duration(limit_s), |run| run.loads.all_on_target());
    if let Some(condition) = cell.plan.conditions.get(&cell.cell.condition).filter(|_| is_on_target) {
        match condition.steady {
            Some(steady) => settle::level_off(run, cell, condition.warmup_s, steady),
            None => run.sleep(duration(condition.warmup_s)),
        }
    }
    if run.step_must_stop() {
        return StepOutcome::CUT_SHORT;
    }
    check_targets(run);
    StepOutcome::OK
}

/// Records what each load has achieved, and fails the current step if one is off its target.
pub fn check_targets(run: &mut EventLoop) {
    run.poll_loads();
    let (events, shortfall) = (run.loads.events(), run.loads.shortfall());
    events.into_iter().for_each(|event| run.recorder.record_now(event));
    if let Some(why) = shortfall {
        run.recorder.abort_step(why);
    }
}

/// Returns once no load is left. That takes a bounded time, since a keeper gives up on a process that it cannot kill.
pub fn stop(run: &mut EventLoop) -> StepOutcome {
    run.loads.stop();
    while run.loads.children().any(|child| !child.has_ended()) {
        run.tick(None, TICK);
    }
    run.loads.remove_ended();
    StepOutcome::OK
}

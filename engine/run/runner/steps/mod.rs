//! What each kind of step does. A step is a function of the event loop and its cell, and returns its outcome.
//!
//! Every match on [`StepKind`] here is exhaustive, so the compiler lists what a new kind has to decide.

mod cpu_sharing;
mod drop_caches;
mod loads;
mod probe;
mod services;
mod settle;

use std::time::Duration;

use camino::Utf8PathBuf;

pub use self::services::{kill_all as kill_services, stop_of};
use super::admission::LoadFootprint;
use super::current_step::CurrentStep;
use super::event_loop::EventLoop;
use super::{Notice, Options, scratch, sizing};
use crate::base::model::{Cell, DeviceInfo, Entry, Load, Needs, Plan, Point, Room, ServicePoint, StepKind, StepStatus};

/// What the steps of one cell share.
pub struct CellContext<'a> {
    pub plan: &'a Plan,
    pub options: &'a Options,
    pub entry: &'a Entry,
    pub cell: Cell,
    pub device: DeviceInfo,
    /// Every device that it uses, as indices into the manifest's. The first is `device`.
    pub device_indices: Vec<usize>,
    pub room: Room,
    /// The probe's, without its loads.
    pub needs: Needs,
    pub footprint: LoadFootprint,
    pub scratch_dir: Utf8PathBuf,
    pub seed: u64,
}

impl<'a> CellContext<'a> {
    pub fn loads(&self) -> &'a [Load] {
        sizing::loads(self.plan, &self.cell.condition)
    }

    pub fn point(&self) -> &'a Point {
        &self.entry.points[self.cell.point]
    }

    /// For a cell of a service's entry.
    fn service_point(&self) -> ServicePoint {
        ServicePoint { id: self.entry.id.clone(), label: self.point().label.clone() }
    }

    /// Whether the page cache may be emptied. Another process on the GPU, such as a model server, depends on it.
    fn may_evict(&self, run: &EventLoop) -> bool {
        self.options.force || run.devices.residents().is_empty()
    }
}

/// Runs the manifest's step at `index`, and records its start and its end.
pub fn run_step(run: &mut EventLoop, index: usize, cell: &CellContext, timeout: Duration) {
    run.flush_telemetry();
    run.recorder.start_step(index, cell.entry, &cell.device_indices);
    run.check_other_processes();
    let kind = run.recorder.manifest().steps[index].step.kind;
    let cpu_claim = cpu_sharing::claim(run, cell, kind);
    let outcome = match kind {
        StepKind::DropCaches => drop_caches::drop_caches(run, cell, timeout),
        StepKind::LoadWarmup => loads::warm_up(run, cell),
        StepKind::Probe => probe::probe(run, cell, timeout),
        StepKind::LoadStop => loads::stop(run),
        StepKind::Settle => settle::settle(run, cell),
        StepKind::ServiceStart => services::start(run, cell, timeout),
        StepKind::ServiceStop => services::stop(run, cell),
    };
    if outcome.status == StepStatus::Error || run.recorder.current.as_ref().is_some_and(CurrentStep::is_aborted) {
        services::wait_for_a_death(run);
    }
    cpu_sharing::release(run, cpu_claim);
    run.check_other_processes();
    run.flush_telemetry();
    run.recorder.finish_step(outcome, run.watchdog.stop_reason());
}

/// Ends the processes and removes the files that a cell has left, however it ended.
pub fn clean_up(run: &mut EventLoop, cell: &CellContext) {
    loads::stop(run);
    if let Err(warning) = scratch::clear(&cell.scratch_dir) {
        run.recorder.notify(Notice::Warning(&warning));
    }
}

/// Whether the rest of the cell is skipped if this step fails.
pub fn is_prerequisite(kind: StepKind) -> bool {
    match kind {
        StepKind::DropCaches | StepKind::LoadWarmup => true,
        StepKind::Probe | StepKind::LoadStop | StepKind::Settle | StepKind::ServiceStart | StepKind::ServiceStop => {
            false
        }
    }
}

/// Whether this step must run even in a cell that is being skipped, to undo what an earlier step started.
pub fn has_cleanup_to_do(kind: StepKind, run: &EventLoop) -> bool {
    match kind {
        StepKind::LoadStop => !run.loads.is_empty(),
        StepKind::ServiceStop => true,
        StepKind::DropCaches | StepKind::LoadWarmup | StepKind::Probe | StepKind::Settle | StepKind::ServiceStart => {
            false
        }
    }
}

/// Whether the step's start is synced to disk first, so that the run can name the step if the host goes down in it.
pub fn syncs_its_start(kind: StepKind) -> bool {
    match kind {
        StepKind::DropCaches | StepKind::LoadWarmup | StepKind::Probe | StepKind::ServiceStart => true,
        StepKind::LoadStop | StepKind::Settle | StepKind::ServiceStop => false,
    }
}

/// Whether the step may be why the host went down during it, so that `resume` leaves it out unless told to retry.
pub fn may_crash_host(kind: StepKind) -> bool {
    match kind {
        StepKind::LoadWarmup | StepKind::Probe | StepKind::ServiceStart => true,
        StepKind::DropCaches | StepKind::LoadStop | StepKind::Settle | StepKind::ServiceStop => false,
    }
}

//! Walks the schedule, and decides which steps run and which are skipped.
//!
//! A cell is one measurement with the steps around it, such as starting and stopping its loads. A service's start is a
//! cell too, and so is its stop. Cells run one at a time, so measurements never overlap.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use super::admission::{self, FreeMemory, LoadFootprint};
use super::event_loop::EventLoop;
use super::journal::StepOutcome;
use super::steps::{self, CellContext};
use super::{Notice, Options, StopReason, device_sets, duration, scratch, sizing};
use crate::base::model::{Entry, OnFailure, Plan, StepKind, StepStatus, WhenBusy};
use crate::base::units::format_seconds;
use crate::measure::host::memory;
use crate::plan::Estimator;
use crate::results::record::{StepCause, StepState};

/// How long a cell waits for memory. A driver frees it a little after its process has ended.
const MEMORY_WAIT: Duration = Duration::from_secs(2);

pub struct StepWalker<'a> {
    plan: &'a Plan,
    estimator: Estimator<'a>,
    options: &'a Options,
    failed_entries: HashSet<String>,
    /// The step at which `on-failure "stop"` ended the plan.
    stopped_at: Option<String>,
    /// The last cell was skipped for want of memory. It allocated nothing, so there is nothing to wait for.
    last_did_not_fit: bool,
    driver_pool: DriverPool,
}

/// The host memory that NVIDIA's driver may have kept from our own steps, which `MemAvailable` leaves out.
#[derive(Default)]
struct DriverPool {
    /// What was available before those steps, and the most that one of them took.
    available_bytes: Option<u64>,
    peak_bytes: u64,
}

impl DriverPool {
    fn kept_bytes(&mut self, available_now: u64) -> u64 {
        self.available_bytes.get_or_insert(available_now).saturating_sub(available_now).min(self.peak_bytes)
    }
}

fn failed(status: Option<StepStatus>) -> bool {
    !matches!(status, None | Some(StepStatus::Ok | StepStatus::Unsupported))
}

/// Gives each cell its own data, which does not depend on what else the plan holds.
fn cell_seed(run_seed: u64, id: &str) -> u64 {
    id.bytes().fold(run_seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..))
}

impl<'a> StepWalker<'a> {
    pub fn new(plan: &'a Plan, options: &'a Options) -> Self {
        let (estimator, failed_entries) = (Estimator::new(plan), HashSet::new());
        Self {
            plan,
            estimator,
            options,
            failed_entries,
            stopped_at: None,
            last_did_not_fit: false,
            driver_pool: DriverPool::default(),
        }
    }

    /// Runs or skips each step that has no status yet, until none is left or the run is stopped.
    pub fn run_all(mut self, run: &mut EventLoop) {
        let mut next = 0;
        while let rest @ [first, ..] = &run.recorder.manifest().steps[next..] {
            let length = rest.iter().take_while(|state| state.step.cell == first.step.cell).count();
            let is_new = rest[..length].iter().any(|state| state.status.is_none());
            let cell = next..next + length;
            next = cell.end;
            if is_new {
                self.run_cell(run, cell.clone());
            }
            if run.is_stopping() {
                return;
            }
            if let Some(state) = run.recorder.manifest().steps[cell].iter().find(|state| failed(state.status)) {
                self.failed_entries.insert(state.step.cell.entry.clone());
                if is_new && self.plan.policy.on_failure == OnFailure::Stop {
                    self.stopped_at.get_or_insert_with(|| state.step.id.clone());
                }
            }
        }
    }

    fn run_cell(&mut self, run: &mut EventLoop, indices: Range<usize>) {
        let states = &run.recorder.manifest().steps[indices.clone()];
        let main = states.iter().find(|state| state.step.kind.measures()).unwrap_or(&states[0]);
        let must_prepare = main.step.kind.measures() && main.status.is_none();
        let Some(mut cell) = self.context(run, main) else { return };
        run.tick(None, Duration::ZERO);
        let mut skip = if must_prepare { self.prepare(run, &mut cell, indices.start).err() } else { None };
        for index in indices {
            let state = &run.recorder.manifest().steps[index];
            let kind = state.step.kind;
            match (state.status, &skip) {
                _ if run.is_stopping() => break,
                (Some(_), _) => {}
                (None, Some(skip)) if !steps::has_cleanup_to_do(kind, run) => {
                    // Where the measurement fails for want of its service, the steps around it are only skipped.
                    let status = if kind.measures() { skip.status } else { StepStatus::Skipped };
                    run.recorder.skip_step(index, StepOutcome { status, ..skip.clone() })
                }
                (None, _) => {
                    let timeout = duration(self.estimator.timeout_s(&state.step, &cell.room));
                    steps::run_step(run, index, &cell, timeout);
                }
            }
            if steps::is_prerequisite(kind) && failed(run.recorder.manifest().steps[index].status) {
                skip.get_or_insert_with(|| StepOutcome::skipped(format!("its {kind} step failed")));
            }
        }
        steps::clean_up(run, &cell);
    }

    fn context(&self, run: &EventLoop, probe: &StepState) -> Option<CellContext<'a>> {
        let (manifest, entry) = (run.recorder.manifest(), self.estimator.entry(&probe.step)?);
        let room = sizing::room_of(manifest, probe);
        Some(CellContext {
            plan: self.plan,
            options: self.options,
            entry,
            cell: probe.step.cell.clone(),
            device: manifest.devices[probe.ran_on].clone(),
            device_indices: device_sets::of_step(&self.estimator, manifest, probe),
            room,
            needs: self.estimator.probe(&probe.step, &room),
            footprint: LoadFootprint::default(),
            scratch_dir: scratch::folder(run.recorder.journal.path(), manifest, entry),
            seed: cell_seed(manifest.seed, &probe.step.id),
        })
    }

    /// Checks that the cell can run now, and makes its scratch folder. The error is its steps' outcome. A GPU that
    /// stays busy or a full disk stops the whole run instead.
    fn prepare(&mut self, run: &mut EventLoop, cell: &mut CellContext, first: usize) -> Result<(), StepOutcome> {
        if let Some(step) = &self.stopped_at {
            return Err(StepOutcome::skipped(format!("{step} failed, and on-failure is stop")));
        }
        if let Some(earlier) = cell.entry.after.iter().find(|earlier| self.failed_entries.contains(*earlier)) {
            return Err(StepOutcome::skipped(format!("it comes after {earlier}, which failed")));
        }
        if cell.entry.is_service() && !self.has_work_for(&run.recorder.manifest().steps, first) {
            return Err(StepOutcome::skipped("none of its entries can run"));
        }
        if let Some(why) = run.services.blame(&cell.point().with) {
            return Err(StepOutcome {
                cause: Some(StepCause::ServiceDown),
                ..StepOutcome::new(StepStatus::Error, why)
            });
        }
        if let Some(why) = run.devices.stuck_reason(&cell.device_indices) {
            return Err(StepOutcome::skipped(why));
        }
        if self.plan.policy.when_busy == WhenBusy::Quiet {
            cell.device_indices.iter().for_each(|device| self.wait_for_quiet(run, *device));
        }
        self.wait_for_memory(run, cell).map_err(|why| StepOutcome {
            cause: Some(StepCause::DidNotFit),
            ..StepOutcome::skipped(format!("it did not fit when its turn came: {why}"))
        })?;

        if let Some(disk_bytes) = cell.footprint.scratch_bytes(&cell.needs) {
            if let Err(why) = admission::admit_disk(&cell.scratch_dir, disk_bytes) {
                run.watchdog.stop_run(StopReason::Disk(why));
            }
            let made = std::fs::create_dir_all(&cell.scratch_dir);
            let folder = &cell.scratch_dir;
            made.map_err(|error| StepOutcome::skipped(format!("cannot make the scratch folder {folder}: {error}")))?;
        }
        Ok(())
    }

    /// Whether a step that runs with the service which is started at `start` is neither done nor after a failed entry.
    fn has_work_for(&self, steps: &[StepState], start: usize) -> bool {
        let can_run = |entry: &Entry| entry.after.iter().all(|earlier| !self.failed_entries.contains(earlier));
        let is_left = |state: &&StepState| state.status.is_none() && state.step.kind == StepKind::Probe;
        let mut left = steps[start..steps::stop_of(steps, start)].iter().filter(is_left);
        left.any(|state| self.estimator.entry(&state.step).is_some_and(can_run))
    }

    /// Waits until the other processes on `device` are idle. If they stay busy the run stops, since each later cell
    /// would wait just as long.
    fn wait_for_quiet(&self, run: &mut EventLoop, device: usize) {
        let (name, limit_s) = (run.devices.watched()[device].name.clone(), self.plan.policy.wait_limit_s);
        let mut refusal = None;
        run.wait_until(duration(limit_s), |run| {
            let before = std::mem::replace(&mut refusal, run.devices.check_quiet(device));
            if let (None, Some(refusal)) = (before, &refusal) {
                run.recorder.notify(Notice::Note(&format!("waiting for {name} to fall quiet: {refusal}")));
            }
            refusal.is_none()
        });
        if let Some(refusal) = refusal {
            let why = format!("{name} did not fall quiet within {}: {refusal}", format_seconds(limit_s));
            run.watchdog.stop_run(StopReason::Busy(why));
        }
    }

    /// Waits briefly until the probe and its loads fit on each of the cell's devices, and sets the cell's `footprint`.
    fn wait_for_memory(&mut self, run: &mut EventLoop, cell: &mut CellContext) -> Result<(), String> {
        let (loads, floor) = (cell.loads(), self.plan.policy.memory_floor);
        let in_memory = sizing::scratch_in_memory(cell.entry, run.recorder.journal.path());
        let (root, first_available) = (&self.options.root, run.recorder.manifest().available_bytes);
        let (mut fits, mut taken_bytes) = (Ok(()), 0);
        run.wait_until(if self.last_did_not_fit { Duration::ZERO } else { MEMORY_WAIT }, |run| {
            fits = cell.device_indices.iter().try_for_each(|&index| {
                let device = &run.recorder.manifest().devices[index];
                let free = FreeMemory::read(root, device, floor, (&run.devices, index))?;
                let free = free.for_entry(self.plan, cell.entry, first_available);
                run.watchdog.set_memory_floor(free.floor_bytes());
                cell.footprint = free.footprint(loads, in_memory);
                taken_bytes = free.of_the_host(&cell.needs) + free.of_the_host(&cell.footprint.needs);
                let kept_bytes = self.driver_pool.kept_bytes(free.available_bytes());
                free.with_kept(kept_bytes).admit(&cell.needs, &cell.footprint.needs)
            });
            fits.is_ok()
        });
        let gpu = &run.devices.watched()[cell.device_indices[0]];
        if cell.entry.is_service() {
            // What a service takes is not the driver's to give back.
            self.driver_pool = DriverPool::default();
        } else if fits.is_ok() && cell.entry.spec.opens_device && memory::driver_keeps_freed(root, gpu) {
            self.driver_pool.peak_bytes = self.driver_pool.peak_bytes.max(taken_bytes);
        }
        self.last_did_not_fit = fits.is_err();
        fits
    }
}

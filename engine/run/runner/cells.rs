//! The walk through the schedule: one cell at a time, so that measurements never overlap.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;

use super::admission::{self, Burden, Free};
use super::journal::Outcome;
use super::supervisor::{Flight, Supervisor};
use super::{Halt, Notice, scratch, sets, start};
use crate::base::model::{DeviceInfo, Entry, Needs, OnFailure, Room, Step, StepKind, StepStatus};

/// A driver gives memory back a little after its process has ended.
const MEMORY_PATIENCE: Duration = Duration::from_secs(2);

/// What the steps of one cell share.
pub struct CellPlan<'a> {
    pub entry: &'a Entry,
    /// The cell's probe step.
    pub probe: Step,
    pub device: DeviceInfo,
    /// Its place in the manifest's devices.
    pub ran_on: usize,
    /// The places there of every device that it uses, its own first.
    pub used: Vec<usize>,
    pub room: Room,
    pub needs: Needs,
    pub burden: Burden,
    pub scratch_dir: Utf8PathBuf,
    pub seed: u64,
}

/// What earlier cells mean for later ones.
#[derive(Default)]
struct Past {
    failed_entries: HashSet<String>,
    /// The step at which `on-failure "stop"` ended the plan.
    stopped_at: Option<String>,
    /// The last cell did not fit, so nothing of ours can be on its way back.
    was_short: bool,
}

fn failed(status: Option<StepStatus>) -> bool {
    !matches!(status, None | Some(StepStatus::Ok | StepStatus::Unsupported))
}

/// Each cell has its own data, and the same whatever else the plan holds.
fn cell_seed(run_seed: u64, id: &str) -> u64 {
    id.bytes().fold(run_seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..))
}

impl<'a> Supervisor<'a> {
    pub(super) fn run_cells(&mut self) {
        let (mut past, mut next) = (Past::default(), 0);
        while let Some(first) = self.journal.manifest.steps.get(next) {
            let length =
                self.journal.manifest.steps[next..].iter().take_while(|state| state.step.cell == first.step.cell);
            let steps = next..next + length.count();
            next = steps.end;
            let is_new = self.journal.manifest.steps[steps.clone()].iter().any(|state| state.status.is_none());
            if is_new {
                self.run_cell(steps.clone(), &mut past);
            }
            if self.halt.is_some() {
                return;
            }
            if let Some(state) = self.journal.manifest.steps[steps].iter().find(|state| failed(state.status)) {
                past.failed_entries.insert(state.step.cell.entry.clone());
                if is_new && self.plan.policy.on_failure == OnFailure::Stop {
                    past.stopped_at.get_or_insert_with(|| state.step.id.clone());
                }
            }
        }
    }

    fn run_cell(&mut self, steps: Range<usize>, past: &mut Past) {
        let manifest = &self.journal.manifest;
        let Some(probe) = manifest.steps[steps.clone()].iter().find(|state| state.step.kind == StepKind::Probe) else {
            return;
        };
        let Some(entry) = self.estimator.entry(&probe.step) else { return };
        let (room, ran_on, to_measure) = (start::room_of(manifest, probe), probe.ran_on, probe.status.is_none());
        let mut cell = CellPlan {
            entry,
            probe: probe.step.clone(),
            device: manifest.devices[ran_on].clone(),
            ran_on,
            used: sets::of_step(&self.estimator, manifest, probe),
            room,
            needs: self.estimator.probe(&probe.step, &room),
            burden: Burden::default(),
            scratch_dir: scratch::folder(self.journal.path(), manifest, entry),
            seed: cell_seed(manifest.seed, &probe.step.id),
        };
        self.turn(None, Duration::ZERO);
        let mut obstacle = to_measure.then(|| self.prepare(&mut cell, past).err()).flatten();
        for step in steps {
            let state = &self.journal.manifest.steps[step];
            let kind = state.step.kind;
            match (state.status, &obstacle) {
                _ if self.halt.is_some() => break,
                (Some(_), _) => {}
                (None, Some(why)) if kind != StepKind::LoadStop || self.loads.is_empty() => {
                    self.end_step(step, Outcome::new(StepStatus::Skipped, why), Duration::ZERO, false);
                }
                (None, _) => self.run_step(step, &cell),
            }
            let state = &self.journal.manifest.steps[step];
            if matches!(kind, StepKind::DropCaches | StepKind::LoadWarmup) && failed(state.status) {
                obstacle.get_or_insert_with(|| format!("its {kind} step failed"));
            }
        }
        self.stop_loads();
        if let Err(warning) = scratch::clear(&cell.scratch_dir) {
            (self.observer)(Notice::Warning(&warning));
        }
    }

    /// Readies a cell for its turn, or says why it is skipped. It may halt the run instead.
    fn prepare(&mut self, cell: &mut CellPlan, past: &mut Past) -> Result<(), String> {
        if let Some(step) = &past.stopped_at {
            return Err(format!("{step} failed, and on-failure is stop"));
        }
        if let Some(earlier) = cell.entry.after.iter().find(|earlier| past.failed_entries.contains(*earlier)) {
            return Err(format!("it comes after {earlier}, which failed"));
        }
        let is_used = |stuck: usize| cell.used.iter().any(|device| self.gate.same_gpu(stuck, *device));
        if let Some((_, why)) = self.stuck.iter().find(|(stuck, _)| is_used(**stuck)) {
            return Err(why.clone());
        }
        cell.used.iter().for_each(|device| self.wait_for_quiet(*device));

        let loads = start::loads(self.plan, &cell.probe.cell.condition);
        let in_memory = start::scratch_in_memory(cell.entry, self.journal.path());
        let mut fits = Ok(());
        self.wait_until(if past.was_short { Duration::ZERO } else { MEMORY_PATIENCE }, |this| {
            fits = cell.used.iter().try_for_each(|&at| {
                let (device, floor) = (&this.journal.manifest.devices[at], this.plan.policy.memory_floor);
                let free = Free::read(&this.options.root, device, floor, || this.gate.free_bytes(at))?;
                cell.burden = free.burden(loads, in_memory);
                free.admit(&cell.needs, &cell.burden.needs)
            });
            fits.is_ok()
        });
        past.was_short = fits.is_err();
        fits.map_err(|why| format!("{}: {why}", super::DID_NOT_FIT))?;

        if let Some(disk_bytes) = cell.burden.scratch_bytes(&cell.needs) {
            if let Err(why) = admission::admit_disk(&cell.scratch_dir, disk_bytes) {
                self.halt.get_or_insert(Halt::Disk(why));
            }
            let made = std::fs::create_dir_all(&cell.scratch_dir);
            made.map_err(|error| format!("cannot make the scratch folder {}: {error}", cell.scratch_dir))?;
        }
        Ok(())
    }

    fn run_step(&mut self, step: usize, cell: &CellPlan) {
        self.flush_telemetry();
        self.journal.start_step(step);
        let state = &self.journal.manifest.steps[step];
        (self.observer)(Notice::StepStarted(state));
        let (kind, began) = (state.step.kind, Instant::now());
        let limit = super::supervisor::duration(self.estimator.timeout_s(&state.step, &cell.room));
        let devices = cell.used.clone();
        self.flight = Some(Flight { step, devices, began, abort: None, fault: None, shared: false, pids: Vec::new() });
        cell.used.iter().for_each(|device| self.look_for_others(*device));
        let outcome = match kind {
            StepKind::DropCaches => self.drop_caches(limit),
            StepKind::LoadWarmup => self.warm_up_loads(cell),
            StepKind::Probe => self.probe(cell, limit),
            StepKind::LoadStop => self.stop_loads(),
            StepKind::Settle => self.settle(cell),
        };
        cell.used.iter().for_each(|device| self.look_for_others(*device));
        self.flush_telemetry();
        let Some(flight) = self.flight.take() else { return };
        let outcome = match (flight.abort.or(flight.fault), &self.halt) {
            // A wrong answer is the gravest thing that a step can say, and stands whatever else befell it.
            _ if outcome.status == StepStatus::VerifyFailed => outcome,
            (Some(why), _) => Outcome::new(StepStatus::Error, why),
            (None, Some(halt)) if outcome.status == StepStatus::Incomplete => {
                Outcome::new(outcome.status, halt.to_string())
            }
            _ => outcome,
        };
        self.end_step(step, outcome, began.elapsed(), flight.shared);
    }

    fn end_step(&mut self, step: usize, outcome: Outcome, took: Duration, shared: bool) {
        let in_full = (outcome.status == StepStatus::Ok).then_some(took.as_secs_f64());
        self.pace.pass(&self.journal.manifest.steps[step].step, in_full);
        self.journal.end_step(step, outcome, took, shared);
        let progress = self.progress();
        (self.observer)(Notice::StepEnded(&self.journal.manifest.steps[step], progress));
    }
}

//! Writes a run's records and manifest. A failed write is remembered and not returned: the event loop sees it at its
//! next tick, and stops the run cleanly.

use std::fs;
use std::time::{Duration, Instant};

use camino::Utf8Path;

use super::steps;
use crate::base::model::StepStatus;
use crate::base::sys;
use crate::base::units::format_seconds;
use crate::measure::host::Root;
use crate::results::record::{Boot, Event, Manifest, Record, RunStatus, Source, StepCause};
use crate::results::store::{self, RunDir};

/// A manifest with more steps is not rewritten after each, which would make the run quadratic.
const SMALL_PLAN_STEPS: usize = 100;

/// A larger one is rewritten once this many times the cost of its last write has passed.
const REWRITE_SPACING: u32 = 100;

/// How a step ended.
#[derive(Debug, Clone, PartialEq)]
pub struct StepOutcome {
    pub status: StepStatus,
    pub reason: Option<String>,
    pub cause: Option<StepCause>,
}

impl StepOutcome {
    pub const OK: Self = Self { status: StepStatus::Ok, reason: None, cause: None };
    /// The step was stopped from outside. Its reason is filled in when the step is recorded.
    pub const CUT_SHORT: Self = Self { status: StepStatus::Incomplete, reason: None, cause: None };

    pub fn new(status: StepStatus, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), cause: None }
    }

    pub fn skipped(reason: impl Into<String>) -> Self {
        Self::new(StepStatus::Skipped, reason)
    }

    pub fn timed_out(limit: Duration) -> Self {
        let limit = format_seconds(limit.as_secs_f64());
        Self::new(StepStatus::Timeout, format!("it did not end within its timeout of {limit}, and was stopped"))
    }
}

pub struct Journal {
    dir: RunDir,
    pub manifest: Manifest,
    boot: u32,
    next_rewrite: Instant,
    failure: Option<store::Error>,
}

/// The host's boot id, with the time now. If the id cannot be read, every invocation counts as a new boot.
pub fn boot(root: &Root) -> Boot {
    let read = |root: &Root| fs::read_to_string(root.join("proc/sys/kernel/random/boot_id"));
    let id = read(root)
        .or_else(|_| read(&Root::live()))
        .map_or_else(|_| format!("unknown-{:x}", fastrand::u64(..)), |id| id.trim().into());
    Boot { id, t_ns: sys::now_ns(), utc: jiff::Timestamp::now() }
}

impl Journal {
    /// Records belong to the last of the manifest's boots.
    pub fn new(dir: RunDir, manifest: Manifest) -> Self {
        let boot = manifest.boots.len().saturating_sub(1) as u32;
        Self { dir, manifest, boot, next_rewrite: Instant::now(), failure: None }
    }

    pub fn path(&self) -> &Utf8Path {
        self.dir.path()
    }

    pub fn failure(&self) -> Option<&store::Error> {
        self.failure.as_ref()
    }

    fn note_failure(&mut self, result: Result<(), store::Error>) {
        self.failure = self.failure.take().or(result.err());
    }

    /// Appends an event. `step` is the index of the step during which it happened.
    pub fn record(&mut self, t_ns: u64, src: Source, event: Event, step: Option<usize>, probe: Option<&str>) {
        let state = step.map(|step| &self.manifest.steps[step]);
        let mut record = Record::new(t_ns, src, event);
        record.boot = self.boot;
        record.step = state.map(|state| state.step.id.clone());
        if let Some((probe, state)) = probe.zip(state) {
            record.probe = Some(probe.to_owned());
            record.backend = Some(self.manifest.devices[state.ran_on].backend.to_string());
        }
        if matches!(src, Source::Probe | Source::Runner) {
            record.run_id = Some(self.manifest.run_id.clone());
        }
        let appended = self.dir.append(&record);
        self.note_failure(appended);
    }

    pub fn log(&mut self, line: &str) {
        let logged = self.dir.log(line);
        self.note_failure(logged);
    }

    pub fn start_step(&mut self, step: usize) {
        self.record(sys::now_ns(), Source::Runner, Event::StepStart {}, Some(step), None);
        if steps::syncs_its_start(self.manifest.steps[step].step.kind) {
            self.sync();
        }
    }

    pub fn end_step(&mut self, step: usize, outcome: StepOutcome, took: Duration, shared: bool) {
        let duration_s = took.as_secs_f64();
        let StepOutcome { status, reason, cause } = self.unless_lost(outcome.clone());
        let event = Event::StepEnd { status, duration_s, reason, cause, shared };
        self.record(sys::now_ns(), Source::Runner, event, Some(step), None);
        // The record of the end may be the one that was lost.
        let StepOutcome { status, reason, cause } = self.unless_lost(outcome);
        let state = &mut self.manifest.steps[step];
        (state.status, state.duration_s, state.shared) = (Some(status), Some(duration_s), shared);
        (state.reason, state.cause) = (reason, cause);
        // A skip is not synced: thousands may come in a row, and `resume` would decide it again anyway.
        if status != StepStatus::Skipped {
            self.sync();
            if self.manifest.steps.len() <= SMALL_PLAN_STEPS || Instant::now() >= self.next_rewrite {
                self.rewrite_manifest();
            }
        }
    }

    /// A step whose records were lost has not been done.
    fn unless_lost(&self, outcome: StepOutcome) -> StepOutcome {
        self.failure.as_ref().map_or(outcome, |failure| StepOutcome::new(StepStatus::Incomplete, failure.to_string()))
    }

    pub fn sync(&mut self) {
        let synced = self.dir.sync();
        self.note_failure(synced);
    }

    pub fn rewrite_manifest(&mut self) {
        let began = Instant::now();
        let written = self.dir.write_manifest(&self.manifest);
        self.note_failure(written);
        self.next_rewrite = Instant::now() + began.elapsed() * REWRITE_SPACING;
    }

    pub fn close(&mut self, status: RunStatus) {
        self.sync();
        (self.manifest.status, self.manifest.ended) = (status, Some(jiff::Timestamp::now()));
        self.rewrite_manifest();
    }
}

//! What the manifest says of a run: its steps, devices and clock. Reading the streams then fills in the steps.

use std::sync::Arc;

use super::series::StepRecords;
use crate::base::model::{Case, DeviceInfo, Entry, Params, Plan, ProbeSpec, StepStatus};
use crate::base::units::counted;
use crate::results::record::{GateRecord, KernelLogState, Manifest, Record, RunStatus, StepCause, StepState};

#[derive(Debug)]
pub struct Outline {
    pub run_id: String,
    pub name: String,
    pub status: RunStatus,
    /// A supervisor is writing it now.
    pub live: bool,
    pub echolock: Option<String>,
    pub started: Option<jiff::Timestamp>,
    /// Null for an imported run.
    pub plan: Option<Plan>,
    pub env: serde_json::Value,
    pub devices: Vec<DeviceInfo>,
    pub steps: Vec<RecordedStep>,
    /// What was recorded outside any step.
    pub outside_steps: StepRecords,
    pub kernel_log: KernelLogState,
    pub not_watched: Vec<String>,
    pub teardown_pending: bool,
    pub gate: Option<GateRecord>,
    /// What the run's directory should hold, and does not.
    pub lost: Vec<String>,
    /// For each boot, a reading of its clock and the time into the run at which it was taken.
    pub boots: Vec<(u64, f64)>,
}

#[derive(Debug, Clone, Default)]
pub struct RecordedStep {
    pub id: String,
    /// A probe step or a service's start, and not a load, a cache drop or a pause.
    pub measures: bool,
    pub entry: String,
    pub spec: Arc<ProbeSpec>,
    pub backend: String,
    pub condition: String,
    pub repeat: u32,
    /// What the plan adds to the case of each result: swept keys, `device`, `cpu`.
    pub case: Case,
    pub params: Params,
    pub point: usize,
    /// An index into the outline's devices.
    pub device: usize,
    pub status: Option<StepStatus>,
    pub reason: Option<String>,
    pub cause: Option<StepCause>,
    pub shared: bool,
    /// The record of its end was read.
    pub end_was_read: bool,
    pub span: Option<(f64, f64)>,
    pub recorded: StepRecords,
}

impl RecordedStep {
    pub fn failed(&self) -> bool {
        use StepStatus::{Error, Incomplete, Timeout, VerifyFailed};
        matches!(self.status, Some(VerifyFailed | Error | Timeout | Incomplete))
    }

    /// Whether it failed for another cause than a wrong answer, such as a dead load or a GPU fault, and so did not
    /// measure what was planned.
    pub fn is_void(&self) -> bool {
        matches!(self.status, Some(StepStatus::Error | StepStatus::Timeout | StepStatus::Skipped))
    }

    /// Why it did not end well, as the supervisor recorded it, or else as the probe did.
    pub fn why(&self) -> Option<String> {
        self.reason.clone().or_else(|| self.recorded.error.clone())
    }
}

impl Outline {
    pub fn of(manifest: Manifest) -> Self {
        let since_start = |utc: jiff::Timestamp| utc.duration_since(manifest.started).as_secs_f64();
        let entries: std::collections::HashMap<_, _> =
            manifest.plan.entries.iter().map(|entry| (entry.id.as_str(), entry)).collect();
        let step = |state: StepState| {
            let entry = entries.get(state.step.cell.entry.as_str()).copied();
            planned(state, entry, &manifest.devices)
        };
        Self {
            steps: manifest.steps.into_iter().map(step).collect(),
            boots: manifest.boots.iter().map(|boot| (boot.t_ns, since_start(boot.utc))).collect(),
            run_id: manifest.run_id,
            name: manifest.plan.name.clone(),
            status: manifest.status,
            live: false,
            echolock: Some(manifest.echolock),
            started: Some(manifest.started),
            plan: Some(manifest.plan),
            env: serde_json::Value::Null,
            devices: manifest.devices,
            outside_steps: StepRecords::default(),
            kernel_log: manifest.kernel_log,
            not_watched: manifest.not_watched,
            teardown_pending: manifest.teardown_pending,
            gate: None,
            lost: Vec::new(),
        }
    }

    /// Seconds from the start of the run, on one axis across reboots.
    pub fn seconds(&self, boot: u32, t_ns: u64) -> f64 {
        let (origin_ns, origin_s) = self.boots.get(boot as usize).or(self.boots.last()).copied().unwrap_or_default();
        origin_s + (i128::from(t_ns) - i128::from(origin_ns)) as f64 / 1e9
    }

    pub fn time_of(&self, record: &Record) -> f64 {
        self.seconds(record.boot, record.t_ns)
    }

    pub fn all_ended(&self) -> bool {
        self.steps.iter().all(|step| step.status.is_some_and(|status| status != StepStatus::Incomplete))
    }

    /// Holds the records that were read against the manifest. A step that has ended there, but has no `step_end` record, fails.
    pub fn mark_lost_steps(&mut self) {
        use StepStatus::{Ok, Unsupported, VerifyFailed};
        let is_lost = |step: &&mut RecordedStep| {
            !step.end_was_read && matches!(step.status, Some(Ok | VerifyFailed | Unsupported))
        };
        let mut count = 0;
        for step in self.steps.iter_mut().filter(is_lost) {
            (step.status, step.reason) =
                (Some(StepStatus::Error), Some("its records are missing from probe.jsonl".into()));
            count += 1;
        }
        self.lost.extend((count > 0).then(|| format!("probe.jsonl lacks the end of {}", counted(count, "step"))));
    }

    pub fn entries(&self) -> &[Entry] {
        self.plan.as_ref().map_or(&[], |plan| &plan.entries)
    }
}

fn planned(state: StepState, entry: Option<&Entry>, devices: &[DeviceInfo]) -> RecordedStep {
    let cell = state.step.cell;
    let point = entry.and_then(|entry| entry.points.get(cell.point));
    let mut case = point.map(|point| point.swept.clone()).unwrap_or_default();
    let mut params = point.map(|point| point.params.clone()).unwrap_or_default();
    // Such a step's results each carry their own swept values.
    if entry.is_some_and(|entry| entry.spec.sweeps_in_one_step) {
        std::mem::take(&mut case).keys().for_each(|key| _ = params.0.remove(key));
    }
    let named = entry.map_or(&[][..], |entry| &entry.settings.devices);
    if let (Some(selector), 2..) = (named.get(cell.device), named.len()) {
        let text = selector.to_string();
        case.insert("device".into(), text.parse::<u64>().map_or(text.into(), Into::into));
    }
    case.extend(cell.cpu.map(|cpu| ("cpu".into(), (cpu as u64).into())));
    RecordedStep {
        id: state.step.id,
        measures: state.step.kind.measures(),
        spec: entry.map(|entry| entry.spec.clone()).unwrap_or_default(),
        backend: devices.get(state.ran_on).map(|device| device.backend.to_string()).unwrap_or_default(),
        entry: cell.entry,
        condition: cell.condition,
        repeat: cell.repeat,
        case,
        params,
        point: cell.point,
        device: state.ran_on,
        status: state.status,
        reason: state.reason,
        cause: state.cause,
        shared: state.shared,
        end_was_read: false,
        span: None,
        recorded: StepRecords::default(),
    }
}

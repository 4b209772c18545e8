//! The workload's Run button: one job at a time, as a plan, through the runner and its guard.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use camino::Utf8PathBuf;
use oxhttp::model::StatusCode;
use serde::{Deserialize, Serialize};

use super::folder::RunFolder;
use super::{HttpError, HttpResult, invalid};
use crate::base::model::{Backend, DeviceSelector, Finding, IDLE, Plan, WhenBusy};
use crate::base::units::format_number;
use crate::plan::{self, Single};
use crate::probes::{self, workload};
use crate::results::record::{self, RunStatus, Summary};
use crate::results::store;
use crate::run::runner::{self, NewRun, Notice, Options, Stop};

/// What the command line fixes for every job.
pub struct JobSettings {
    pub out: Utf8PathBuf,
    /// The backend that the page starts with.
    pub backend: Backend,
    /// Applies only to jobs on that backend.
    pub device: Option<DeviceSelector>,
    pub when_busy: WhenBusy,
    /// The workload's parameters that are not knobs, each as `name=value`.
    pub params: Vec<String>,
    pub stop: Stop,
}

/// The workload's parameters that the page sets. The probe's spec checks their bounds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Knobs {
    backend: Backend,
    /// 1 reads every element in order.
    stride: u32,
    width: u32,
    block: u32,
    grid: Option<u32>,
    elements: Option<u32>,
}

#[derive(Clone, Serialize)]
struct Row {
    knobs: Knobs,
    run: String,
    device: Option<String>,
    /// The median of each metric that was measured.
    figures: BTreeMap<String, f64>,
    /// The same, as a report rounds them.
    shown: BTreeMap<String, String>,
    findings: Vec<Finding>,
}

#[derive(Clone, Serialize)]
pub struct State {
    backend: Backend,
    /// What the running job is doing.
    running: Option<String>,
    /// Why the last job left no row.
    problem: Option<String>,
    /// The run that the lab's own end cut short.
    interrupted: Option<Utf8PathBuf>,
    /// The oldest first, from the runs in the folder and then from this lab's jobs.
    rows: Vec<Row>,
}

pub struct Jobs {
    settings: JobSettings,
    state: Mutex<State>,
}

impl JobSettings {
    fn plan(&self, backend: Backend, knobs: Vec<String>) -> Result<Plan, String> {
        let single = Single {
            probe: workload::SPEC.name.clone(),
            params: [knobs, self.params.clone()].concat(),
            backend: Some(backend),
            devices: self.device.iter().filter(|_| backend == self.backend).cloned().collect(),
            ..Single::default()
        };
        let mut plan = plan::single(&single, probes::registry())
            .map_err(|faults| faults.0.iter().map(|fault| &*fault.message).collect::<Vec<_>>().join("; "))?;
        plan.policy.when_busy = self.when_busy;
        Ok(plan)
    }

    /// Checks `params`, so that a bad one is refused before the lab starts.
    pub fn check(&self) -> Result<(), String> {
        self.plan(self.backend, Vec::new()).map(drop)
    }
}

impl Knobs {
    fn params(self) -> Vec<String> {
        let Self { stride, width, block, grid, elements, .. } = self;
        let all = [
            ("stride", Some(stride)),
            ("width", Some(width)),
            ("block", Some(block)),
            ("grid", grid),
            ("elements", elements),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect()
    }
}

impl Row {
    fn new(knobs: Knobs, run: &str, summary: Summary) -> Self {
        let figures = BTreeMap::from_iter(summary.results.into_iter().filter_map(|it| Some((it.metric, it.median?))));
        Self {
            knobs,
            run: run.to_owned(),
            device: summary.about.devices.first().map(|device| device.name.clone()),
            shown: figures.iter().map(|(metric, value)| (metric.clone(), format_number(*value))).collect(),
            figures,
            findings: summary.findings,
        }
    }

    /// Of a run in the folder, if it is a finished one of the workload alone, as a job's is.
    fn of_run(folder: &RunFolder, name: &str) -> Option<Self> {
        let dir = name.contains(&format!("-{}-", workload::SPEC.name)).then(|| folder.run(name).ok())??;
        let manifest = store::read_manifest(&dir, probes::registry()).ok()?;
        let [entry] = &manifest.plan.entries[..] else { return None };
        let [point] = &entry.points[..] else { return None };
        let is_job = entry.spec.name == workload::SPEC.name && entry.under == [IDLE];
        (is_job && matches!(manifest.status, RunStatus::Ok | RunStatus::Failed)).then_some(())?;
        let knob = |key| point.params.0.get(key)?.to_string().parse().ok();
        // The knobs have no place for a pattern.
        point.params.text("pattern").is_none().then_some(())?;
        let (stride, width, block) = (knob("stride").unwrap_or(1), knob("width")?, knob("block")?);
        let backend = entry.settings.backend;
        let knobs = Knobs { backend, stride, width, block, grid: knob("grid"), elements: knob("elements") };
        Some(Self::new(knobs, name, crate::report::read(&dir.join(record::SUMMARY_FILE)).ok()?.summary))
    }
}

impl Jobs {
    pub fn new(settings: JobSettings, folder: &RunFolder) -> Self {
        let mut rows = Vec::from_iter(folder.names().filter_map(|name| Row::of_run(folder, &name)));
        rows.reverse();
        let state = State { backend: settings.backend, running: None, problem: None, interrupted: None, rows };
        Self { state: Mutex::new(state), settings }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn state(&self) -> State {
        self.lock().clone()
    }

    pub fn is_running(&self) -> bool {
        self.lock().running.is_some()
    }

    pub fn interrupted_run(&self) -> Option<Utf8PathBuf> {
        self.lock().interrupted.clone()
    }

    pub fn start(self: &Arc<Self>, knobs: Knobs) -> HttpResult<State> {
        let plan = self.settings.plan(knobs.backend, knobs.params()).map_err(invalid)?;
        let mut state = self.lock();
        if state.running.is_some() {
            return Err(HttpError(StatusCode::CONFLICT, "a job is running, and the lab runs one at a time".into()));
        }
        (state.running, state.problem) = (Some("Starting".into()), None);
        let jobs = self.clone();
        thread::spawn(move || {
            // On a thread of its own, so that not even a panic leaves the lab busy for ever.
            let ended = thread::scope(|scope| scope.spawn(|| jobs.run(plan, knobs)).join());
            let mut state = jobs.lock();
            match ended.unwrap_or_else(|_| Err("the job crashed; see the terminal".into())) {
                Ok(row) => state.rows.push(row),
                Err(why) => state.problem = Some(why),
            }
            state.running = None;
        });
        Ok(state.clone())
    }

    fn run(&self, plan: Plan, knobs: Knobs) -> Result<Row, String> {
        let new =
            NewRun { out: self.settings.out.clone(), condition: Some(IDLE.into()), any_board: false, health: None };
        let options = Options { stop: self.settings.stop.clone(), ..Options::default() };
        let mut observer = |notice: Notice| {
            let doing = match notice {
                Notice::Note(text) => text.to_owned(),
                Notice::Progress(progress) => format!("Measuring, {:.0} s so far", progress.elapsed_s),
                _ => return,
            };
            self.lock().running = Some(doing);
        };
        let finished = runner::run(plan, &new, &options, &mut observer).map_err(|error| error.to_string())?;
        let name = finished.dir.file_name().unwrap_or_default();
        if let Some(reason) = &finished.stop_reason {
            self.lock().interrupted = self.settings.stop.signal().map(|_| finished.dir.clone());
            return Err(format!("The run {name} was interrupted: {reason}."));
        }
        Ok(Row::new(knobs, name, finished.summary?))
    }
}

//! The workload's Run button: one job at a time, as a plan, through the runner and its guard.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use camino::Utf8PathBuf;
use oxhttp::model::StatusCode;
use serde::{Deserialize, Serialize};

use super::{HttpError, HttpResult, invalid};
use crate::base::model::{Backend, DeviceSelector, Finding, IDLE, Plan, WhenBusy};
use crate::plan::{self, Single};
use crate::probes::{self, workload};
use crate::run::runner::{self, Finished, NewRun, Notice, Options, Stop};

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
    findings: Vec<Finding>,
}

#[derive(Clone, Serialize)]
pub struct State {
    backend: Backend,
    /// What the running job is doing.
    running: Option<String>,
    /// Why the last job left no row.
    problem: Option<String>,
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

fn row(knobs: Knobs, Finished { dir, summary, .. }: Finished) -> Result<Row, String> {
    let summary = summary?;
    Ok(Row {
        knobs,
        run: dir.file_name().unwrap_or_default().to_owned(),
        device: summary.about.devices.first().map(|device| device.name.clone()),
        figures: summary.results.into_iter().filter_map(|result| Some((result.metric, result.median?))).collect(),
        findings: summary.findings,
    })
}

impl Jobs {
    pub fn new(settings: JobSettings) -> Self {
        Self {
            state: Mutex::new(State { backend: settings.backend, running: None, problem: None, rows: Vec::new() }),
            settings,
        }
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
        row(knobs, runner::run(plan, &new, &options, &mut observer).map_err(|error| error.to_string())?)
    }
}

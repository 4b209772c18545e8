//! Where a run's events go: into the journal, under the current step, and to the observer that shows them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::current_step::CurrentStep;
use super::journal::{Journal, StepOutcome};
use super::time_left::TimeLeft;
use super::{Notice, Observer, Progress, StopReason, sizing};
use crate::base::model::{Entry, Finding, Plan, Severity, StepStatus};
use crate::base::sys;
use crate::plan::Estimator;
use crate::results::record::{Event, Manifest, Source};

pub struct Recorder<'a> {
    pub journal: Journal,
    /// `None` between steps.
    pub current: Option<CurrentStep>,
    observer: Observer<'a>,
    time_left: TimeLeft,
    began: Instant,
    deadline_s: Option<f64>,
    /// The messages of the warnings so far, since each is given only once.
    warned: HashSet<String>,
}

impl<'a> Recorder<'a> {
    pub fn new(plan: &Plan, journal: Journal, observer: Observer<'a>) -> Self {
        let (estimator, mut time_left) = (Estimator::new(plan), TimeLeft::default());
        for state in journal.manifest.steps.iter().filter(|state| state.status.is_none()) {
            let room = sizing::room_of(&journal.manifest, state);
            time_left.add(&state.step, || estimator.step(&state.step, &room).seconds);
        }
        let (began, deadline_s) = (Instant::now(), plan.policy.deadline_s);
        Self { journal, current: None, observer, time_left, began, deadline_s, warned: HashSet::new() }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.journal.manifest
    }

    /// The current step's devices; none between steps.
    pub fn step_devices(&self) -> Vec<usize> {
        self.current.as_ref().map(|step| step.devices.clone()).unwrap_or_default()
    }

    /// Tells the observer, and stores nothing.
    pub fn notify(&mut self, notice: Notice) {
        (self.observer)(notice);
    }

    pub fn announce_start(&mut self) {
        let progress = self.progress();
        (self.observer)(Notice::Started { dir: self.journal.path(), progress });
    }

    pub fn announce_progress(&mut self) {
        self.notify(Notice::Progress(self.progress()));
    }

    fn progress(&self) -> Progress {
        let steps = &self.manifest().steps;
        let spent_s = |current: &CurrentStep| {
            self.time_left.expected_s(&steps[current.index].step).min(current.began.elapsed().as_secs_f64())
        };
        let elapsed_s = self.began.elapsed().as_secs_f64();
        let left_s = self.time_left.seconds() - self.current.as_ref().map_or(0.0, spent_s);
        let left_s = left_s.min(self.deadline_s.map_or(f64::MAX, |deadline| deadline - elapsed_s)).max(0.0);
        Progress { steps_done: steps.len() - self.time_left.steps(), steps: steps.len(), elapsed_s, left_s }
    }

    /// Stores an event under the current step.
    pub fn record(&mut self, t_ns: u64, src: Source, event: Event) {
        let step = self.current.as_ref();
        let probe = step.filter(|_| src == Source::Probe).map(|step| step.probe.as_str());
        self.journal.record(t_ns, src, event, step.map(|step| step.index), probe);
    }

    /// Stores an event of the runner's own, as of now.
    pub fn record_now(&mut self, event: Event) {
        self.record(sys::now_ns(), Source::Runner, event);
    }

    pub fn record_finding(&mut self, finding: Finding) {
        self.record_now(Event::Finding(finding));
    }

    /// Records a finding and shows it as a warning, unless the same message has been given before.
    pub fn warn(&mut self, kind: &str, severity: Severity, message: String) {
        if self.warned.insert(message.clone()) {
            self.notify(Notice::Warning(&message));
            self.record_finding(Finding::new(kind, severity, message));
        }
    }

    pub fn start_step(&mut self, index: usize, entry: &Entry, devices: &[usize]) {
        self.journal.start_step(index);
        (self.observer)(Notice::StepStarted(&self.journal.manifest.steps[index]));
        self.current = Some(CurrentStep::new(index, &self.journal.manifest.steps[index].step, entry, devices));
    }

    /// Makes the current step end soon, as an error.
    pub fn abort_step(&mut self, why: String) {
        if let Some(step) = &mut self.current {
            step.abort(why);
        }
    }

    /// Ends the current step. See [`CurrentStep::final_outcome`] for what may override `outcome`.
    pub fn finish_step(&mut self, outcome: StepOutcome, stop_reason: Option<&StopReason>) {
        if let Some(step) = self.current.take() {
            self.end_step(step.index, step.final_outcome(outcome, stop_reason), step.began.elapsed(), step.shared);
        }
    }

    pub fn skip_step(&mut self, index: usize, outcome: StepOutcome) {
        self.end_step(index, outcome, Duration::ZERO, false);
    }

    fn end_step(&mut self, index: usize, outcome: StepOutcome, took: Duration, shared: bool) {
        let in_full = (outcome.status == StepStatus::Ok).then_some(took.as_secs_f64());
        self.time_left.remove(&self.journal.manifest.steps[index].step, in_full);
        self.journal.end_step(index, outcome, took, shared);
        let progress = self.progress();
        (self.observer)(Notice::StepEnded(&self.journal.manifest.steps[index], progress));
    }
}

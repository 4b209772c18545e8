//! The event loop. Whatever a step waits for, it waits in [`Supervisor::turn`], so signals, the deadline, the memory
//! floor, the disk, the loads and the telemetry are attended to at all times.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::child::{Child, wait_for_any};
use super::gate::Gate;
use super::journal::{Journal, Outcome};
use super::loads::RunningLoad;
use super::pace::Pace;
use super::telemetry::Telemetry;
use super::{Finished, Halt, Notice, Observer, Options, Progress, TURN, admission, scratch, start};
use crate::base::model::{Finding, Plan, Severity, StepStatus};
use crate::base::sys;
use crate::base::units::format_bytes;
use crate::measure::host;
use crate::plan::Estimator;
use crate::report;
use crate::results::record::{Event, KernelEvent, Record, RunStatus, Source, StepState, Summary};
use crate::run::worker::{self, Ending, Message, Task};

/// How often the disk is looked at.
const ROUND: Duration = Duration::from_secs(1);

/// From this age on a step's records are synced each round, since boards do power off under a long load.
const LONG_STEP: Duration = Duration::from_secs(10);

pub struct Supervisor<'a> {
    pub(super) plan: &'a Plan,
    pub(super) estimator: Estimator<'a>,
    pub(super) options: &'a Options,
    pub(super) observer: Observer<'a>,
    pub(super) journal: Journal,
    pub(super) gate: Gate,
    pub(super) telemetry: Telemetry,
    pub(super) pace: Pace,
    pub(super) loads: Vec<RunningLoad>,
    pub(super) flight: Option<Flight>,
    pub(super) halt: Option<Halt>,
    /// By device: the processes of ours that could not be killed there.
    pub(super) stuck: HashMap<usize, String>,
    /// The findings that are made only once, by their message.
    told: HashSet<String>,
    began: Instant,
    next_turn: Instant,
    next_round: Instant,
}

/// The step in flight.
pub struct Flight {
    pub step: usize,
    /// The places in the manifest of the devices that it uses.
    pub devices: Vec<usize>,
    pub began: Instant,
    /// Why it must end now, and as an error.
    pub abort: Option<String>,
    /// Why it is an error, though it may run on.
    pub fault: Option<String>,
    pub shared: bool,
    pub pids: Vec<u32>,
}

/// How waiting for a child ended.
pub enum Attended {
    Ended(Ending),
    TimedOut,
    /// The run is halting, or the step was aborted.
    CutShort,
}

/// A number of seconds from a plan, which may be too large for a [`Duration`].
pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

impl<'a> Supervisor<'a> {
    pub fn new(
        plan: &'a Plan,
        journal: Journal,
        gate: Gate,
        telemetry: Telemetry,
        options: &'a Options,
        observer: Observer<'a>,
    ) -> Self {
        let estimator = Estimator::new(plan);
        let mut pace = Pace::default();
        for state in journal.manifest.steps.iter().filter(|state| state.status.is_none()) {
            pace.expect(&state.step, || estimator.step(&state.step, &start::room_of(&journal.manifest, state)).seconds);
        }
        let now = Instant::now();
        let (loads, flight, halt, stuck, told) = Default::default();
        let (began, next_turn, next_round) = (now, now, now);
        Self {
            plan,
            estimator,
            options,
            observer,
            journal,
            gate,
            telemetry,
            pace,
            loads,
            flight,
            halt,
            stuck,
            told,
            began,
            next_turn,
            next_round,
        }
    }

    pub fn run_to_end(mut self) -> Finished {
        let progress = self.progress();
        (self.observer)(Notice::Started { dir: self.journal.path(), progress });
        std::mem::take(&mut self.gate.findings).into_iter().for_each(|finding| self.record_finding(finding));
        let not_watched = &mut self.journal.manifest.not_watched;
        not_watched.append(&mut self.gate.not_watched);
        not_watched.sort();
        not_watched.dedup();
        self.run_cells();
        self.telemetry.stop_sampler();
        self.flush_telemetry();
        for warning in scratch::clear_all(self.journal.path(), &self.journal.manifest) {
            (self.observer)(Notice::Warning(&warning));
        }
        // A stop that came after the last step has left nothing undone.
        let undone = |state: &StepState| matches!(state.status, None | Some(StepStatus::Incomplete));
        let halt = self.halt.take().filter(|_| self.journal.manifest.steps.iter().any(undone));
        if let Some(finding) = halt.as_ref().and_then(Halt::finding) {
            self.record_finding(finding);
        }
        conclude(self.journal, halt)
    }

    pub(super) fn progress(&self) -> Progress {
        let steps = self.journal.manifest.steps.len();
        let spent = |flight: &Flight| {
            self.pace
                .expected_s(&self.journal.manifest.steps[flight.step].step)
                .min(flight.began.elapsed().as_secs_f64())
        };
        let elapsed_s = self.began.elapsed().as_secs_f64();
        let left_s = self.pace.left_s() - self.flight.as_ref().map_or(0.0, spent);
        let left_s = left_s.min(self.plan.policy.deadline_s.map_or(f64::MAX, |deadline| deadline - elapsed_s)).max(0.0);
        Progress { steps_done: steps - self.pace.steps_left(), steps, elapsed_s, left_s }
    }

    /// Stores an event under the step in flight.
    pub(super) fn record(&mut self, t_ns: u64, src: Source, event: Event) {
        let step = self.flight.as_ref().map(|flight| flight.step);
        let entry = step.and_then(|step| self.estimator.entry(&self.journal.manifest.steps[step].step));
        let probe = entry.filter(|_| src == Source::Probe).map(|entry| entry.spec.name.as_str());
        self.journal.record(t_ns, src, event, step, probe);
    }

    pub(super) fn record_finding(&mut self, finding: Finding) {
        self.record(sys::now_ns(), Source::Runner, Event::Finding(finding));
    }

    /// Records a finding and tells the observer, unless it has been made before.
    pub(super) fn warn(&mut self, kind: &str, severity: Severity, message: String) {
        if self.told.insert(message.clone()) {
            (self.observer)(Notice::Warning(&message));
            self.record_finding(Finding::new(kind, severity, message));
        }
    }

    pub(super) fn abort_step(&mut self, why: String) {
        if let Some(flight) = &mut self.flight {
            flight.abort.get_or_insert(why);
        }
    }

    pub(super) fn must_stop(&self) -> bool {
        self.halt.is_some() || self.flight.as_ref().is_some_and(|flight| flight.abort.is_some())
    }

    /// Sleeps until `child` or a load has something to say, for `limit` at most, and then looks at everything.
    pub(super) fn turn(&mut self, child: Option<&Child>, limit: Duration) {
        wait_for_any(child.into_iter().chain(self.loads.iter().map(|load| &load.child)), limit.min(TURN));
        self.halt = self.halt.take().or_else(|| {
            let deadline = self.plan.policy.deadline_s.filter(|&seconds| self.began.elapsed() >= duration(seconds));
            let disk = self.journal.failure().map(|failure| Halt::Disk(failure.to_string()));
            self.options.stop.signal().map(Halt::Signal).or(disk).or(deadline.map(|seconds| Halt::Deadline { seconds }))
        });
        self.hear_loads();
        self.collect_telemetry();
        let now = Instant::now();
        if now >= self.next_turn {
            self.next_turn = now + TURN / 2;
            self.watch_floor();
            let progress = self.progress();
            (self.observer)(Notice::Progress(progress));
        }
        if now >= self.next_round {
            self.next_round = now + ROUND;
            self.watch_disk();
            if self.flight.as_ref().is_some_and(|flight| flight.began.elapsed() >= LONG_STEP) {
                self.journal.sync();
            }
        }
    }

    /// Lets `limit` pass, or less if `done` says so or the step must stop. Says whether `done` did.
    pub(super) fn wait_until(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let began = Instant::now();
        while !done(self) {
            if self.must_stop() || began.elapsed() >= limit {
                return false;
            }
            self.turn(None, limit.saturating_sub(began.elapsed()));
        }
        true
    }

    /// Runs `task` in a child until that and all below it have ended. `heard` is given each of its messages.
    pub(super) fn attend(
        &mut self,
        task: &Task,
        limit: Duration,
        mut heard: impl FnMut(&mut Self, Message),
    ) -> Result<Attended, Outcome> {
        let mut child = Child::spawn(task)
            .map_err(|error| Outcome::new(StepStatus::Error, format!("cannot start a worker: {error}")))?;
        let (began, mut stopped) = (Instant::now(), None);
        loop {
            self.turn(Some(&child), if stopped.is_some() { TURN } else { limit.saturating_sub(began.elapsed()) });
            for message in child.messages() {
                self.notice_child(&message);
                match message {
                    // A service manager signals all processes at once, so the worker may be the first to go.
                    Message::Ended(ending) if ending.signal.is_some() && self.halt.is_some() && stopped.is_none() => {
                        return Ok(Attended::CutShort);
                    }
                    Message::Ended(ending) => return Ok(stopped.unwrap_or(Attended::Ended(ending))),
                    message => heard(self, message),
                }
            }
            if stopped.is_none() && (self.must_stop() || began.elapsed() >= limit) {
                stopped = Some(if self.must_stop() { Attended::CutShort } else { Attended::TimedOut });
                child.stop();
                self.loads.iter_mut().for_each(RunningLoad::stop);
            }
        }
    }

    /// What is done with a message whichever child sent it.
    pub(super) fn notice_child(&mut self, message: &Message) {
        let Some(flight) = &mut self.flight else { return };
        let state = &self.journal.manifest.steps[flight.step];
        match message {
            Message::Started { pid } => flight.pids.push(*pid),
            Message::Printed(line) => {
                let line = format!("[{}] {line}", state.step.id);
                self.journal.log(&line);
            }
            Message::Ended(Ending { survivors, .. }) if !survivors.is_empty() => {
                let why = format!("{} outlived SIGKILL, probably stuck in a driver", survivors.join(", "));
                let device = &self.journal.manifest.devices[state.ran_on].name;
                let message = format!("{why}. No more is run on {device}; the host may need a reboot.");
                self.stuck.extend(flight.devices.iter().map(|device| (*device, why.clone())));
                self.warn("stuck_process", Severity::Fail, message);
            }
            _ => {}
        }
    }

    /// Stores all that the kernel has logged so far, so that it falls on this side of a step's start or end.
    pub(super) fn flush_telemetry(&mut self) {
        self.telemetry.catch_up();
        self.collect_telemetry();
        self.journal.manifest.kernel_log = self.telemetry.kernel_log();
    }

    fn collect_telemetry(&mut self) {
        for Record { t_ns, src, event, .. } in self.telemetry.take() {
            match &event {
                Event::KernelEvent(event) => self.blame(event),
                Event::Sample(sample) => self.notice_arrivals(sample),
                _ => {}
            }
            self.record(t_ns, src, event);
        }
    }

    /// A fault on the measured GPU, or the OOM kill of a process of ours, fails the step that it fell in.
    fn blame(&mut self, event: &KernelEvent) {
        let Some(flight) = &mut self.flight else { return };
        let ours = |pid: u32| {
            flight.pids.contains(&pid)
                || self.loads.iter().any(|load| load.pid == Some(pid))
                || event.message.ends_with(&format!("oom_score_adj:{}", worker::PROBE_OOM_SCORE))
                || sys::process::descendants().iter().any(|process| process.pid.as_raw_pid() as u32 == pid)
        };
        let is_fault = |device: &usize| event.is_fault_on(&self.gate.watched()[*device]);
        let what = match event.oom_victim() {
            Some(pid) if ours(pid) => "the OOM killer ended one of its processes",
            _ if flight.devices.iter().any(is_fault) => "the kernel logged a fault of the measured GPU",
            _ => return,
        };
        flight.fault.get_or_insert_with(|| format!("{what}: {}", event.message));
    }

    fn watch_floor(&mut self) {
        // With nothing of ours running there is nothing to give back.
        if self.loads.is_empty() && self.flight.as_ref().is_none_or(|flight| flight.pids.is_empty()) {
            return;
        }
        let Ok(memory) = host::memory::read(&self.options.root) else { return };
        let floor = memory.floor_bytes(self.plan.policy.memory_floor);
        if memory.available_bytes < floor {
            self.loads.iter_mut().for_each(RunningLoad::stop);
            self.abort_step(format!(
                "available memory fell to {}, under the memory floor of {}, so the step and its loads were stopped",
                format_bytes(memory.available_bytes),
                format_bytes(floor)
            ));
        }
    }

    fn watch_disk(&mut self) {
        let step = self.flight.as_ref().map(|flight| &self.journal.manifest.steps[flight.step].step);
        let scratch = step.and_then(|step| self.estimator.entry(step)?.settings.scratch_dir.as_deref());
        if let Err(why) =
            scratch.into_iter().chain([self.journal.path()]).try_for_each(|at| admission::admit_disk(at, 0))
        {
            self.halt.get_or_insert(Halt::Disk(why));
        }
    }
}

/// Gives the run its last status, and its report.
pub fn conclude(mut journal: Journal, halt: Option<Halt>) -> Finished {
    let held = |status| matches!(status, Some(StepStatus::Ok | StepStatus::Unsupported));
    let status = match journal.manifest.steps.iter().all(|state| held(state.status)) {
        _ if halt.is_some() => RunStatus::Interrupted,
        true => RunStatus::Ok,
        false => RunStatus::Failed,
    };
    journal.close(status);
    let dir = journal.path().to_owned();
    let mut summary = report::finish(&dir);
    let failed = |summary: &Summary| summary.findings.iter().any(|found| found.severity == Severity::Fail);
    // Only the analysis knows of a missed expectation.
    if status == RunStatus::Ok && summary.as_ref().is_ok_and(failed) {
        journal.close(RunStatus::Failed);
        summary = report::finish(&dir);
    }
    let summary = match journal.failure() {
        Some(failure) if halt.is_none() => Err(failure.to_string()),
        _ => summary.map_err(|error| error.to_string()),
    };
    Finished { dir, halt, summary }
}

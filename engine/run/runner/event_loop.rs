//! The event loop. Whatever a step waits for, it waits in [`EventLoop::tick`], so that signals, the deadline, the memory
//! floor, the disk, the loads, the services and the telemetry are checked at all times.

use std::time::{Duration, Instant};

use super::TICK;
use super::child::{Child, wait_for_any};
use super::guard::GuardedDevices;
use super::journal::StepOutcome;
use super::loads::RunningLoads;
use super::recorder::Recorder;
use super::secrets::Secrets;
use super::services::RunningServices;
use super::telemetry::Telemetry;
use super::watchdog::Watchdog;
use crate::base::model::{Severity, StepKind, StepStatus};
use crate::results::record::{Event, GpuProcess, Record};
use crate::run::worker::{Message, ProcessExit, Task};

const DISK_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Once a step has run this long, its records are synced at each disk check: boards do power off under a long load.
const LONG_STEP: Duration = Duration::from_secs(10);

/// Passes what happens from each part of a run to the others. Each part keeps its own state.
pub struct EventLoop<'a> {
    pub recorder: Recorder<'a>,
    pub devices: GuardedDevices,
    pub loads: RunningLoads,
    pub services: RunningServices,
    pub watchdog: Watchdog,
    secrets: Secrets,
    telemetry: Telemetry,
    memory_check: Interval,
    disk_check: Interval,
}

/// How waiting for a worker ended.
pub enum WorkerEnd {
    Exited(ProcessExit),
    TimedOut,
    /// The run is stopping, or the step was aborted.
    CutShort,
}

impl<'a> EventLoop<'a> {
    pub fn new(recorder: Recorder<'a>, devices: GuardedDevices, telemetry: Telemetry, watchdog: Watchdog) -> Self {
        let (memory_check, disk_check) = (Interval::new(TICK / 2), Interval::new(DISK_CHECK_PERIOD));
        let ((loads, services), secrets) = (Default::default(), Secrets::of(&recorder.manifest().plan));
        Self { recorder, devices, loads, services, watchdog, secrets, telemetry, memory_check, disk_check }
    }

    /// Whether the whole run is to end early.
    pub fn is_stopping(&self) -> bool {
        self.watchdog.stop_reason().is_some()
    }

    /// Whether the current step is to end now, for its own reason or the run's.
    pub fn step_must_stop(&self) -> bool {
        self.is_stopping() || self.recorder.current.as_ref().is_some_and(|step| step.is_aborted())
    }

    /// Sleeps until `worker`, a load or a service has output, for `limit` at most, and then checks everything.
    pub fn tick(&mut self, worker: Option<&Child>, limit: Duration) {
        wait_for_any(worker.into_iter().chain(self.loads.children()).chain(self.services.children()), limit.min(TICK));
        self.watchdog.check_for_stop(self.recorder.journal.failure());
        self.poll_services();
        self.poll_loads();
        self.collect_telemetry();
        if self.memory_check.is_due() {
            self.check_memory();
            self.recorder.announce_progress();
        }
        if self.disk_check.is_due() {
            let step = self.recorder.current.as_ref();
            let scratch = step.and_then(|step| step.scratch_parent.as_deref());
            self.watchdog.check_disks(scratch.into_iter().chain([self.recorder.journal.path()]));
            if step.is_some_and(|step| step.began.elapsed() >= LONG_STEP) {
                self.recorder.journal.sync();
            }
        }
    }

    /// Waits until `done` holds, and returns true; or false once `limit` has passed or the step must stop.
    pub fn wait_until(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let began = Instant::now();
        while !done(self) {
            if self.step_must_stop() || began.elapsed() >= limit {
                return false;
            }
            self.tick(None, limit.saturating_sub(began.elapsed()));
        }
        true
    }

    /// Lets `time` pass, or less if the step must stop.
    pub fn sleep(&mut self, time: Duration) {
        self.wait_until(time, |_| false);
    }

    /// Runs `task` in a worker until that and all its descendants have ended. The error is that it could not start.
    pub fn run_worker(
        &mut self,
        task: &Task,
        limit: Duration,
        mut on_message: impl FnMut(&mut Recorder, Message),
    ) -> Result<WorkerEnd, StepOutcome> {
        let mut child = Child::spawn(task)
            .map_err(|error| StepOutcome::new(StepStatus::Error, format!("cannot start a worker: {error}")))?;
        let (began, mut stopped) = (Instant::now(), None);
        loop {
            self.tick(Some(&child), if stopped.is_some() { TICK } else { limit.saturating_sub(began.elapsed()) });
            for message in child.messages() {
                let message = self.secrets.hide_in(message);
                self.track_child(&message);
                match message {
                    // A service manager signals all processes at once, so the worker may die before we stop it.
                    Message::Exited(exit) if exit.signal.is_some() && self.is_stopping() && stopped.is_none() => {
                        return Ok(WorkerEnd::CutShort);
                    }
                    Message::Exited(exit) => return Ok(stopped.unwrap_or(WorkerEnd::Exited(exit))),
                    message => on_message(&mut self.recorder, message),
                }
            }
            if stopped.is_none() && (self.step_must_stop() || began.elapsed() >= limit) {
                stopped = Some(if self.step_must_stop() { WorkerEnd::CutShort } else { WorkerEnd::TimedOut });
                child.stop();
                self.loads.stop();
            }
        }
    }

    /// Reads what the loads have sent. A load that fails or dies aborts the current step.
    pub fn poll_loads(&mut self) {
        for (message, failure) in self.loads.poll(&self.secrets) {
            self.track_child(&message);
            if let Some(why) = failure.filter(|_| !self.is_stopping()) {
                self.recorder.abort_step(why);
            }
        }
    }

    /// Reads what the services have sent. One that fails aborts the current step, if that runs with it.
    fn poll_services(&mut self) {
        let mut messages = Vec::new();
        for service in self.services.iter_mut() {
            for message in service.child.messages().into_iter().map(|message| self.secrets.hide_in(message)) {
                service.update(&message);
                match message {
                    Message::Printed(line) => self.recorder.journal.log(&format!("[{}] {line}", service.point.id)),
                    message => messages.push(message),
                }
            }
        }
        messages.iter().for_each(|message| self.track_child(message));
        // A service manager signals all processes at once, so a service may end before we stop it.
        if let (false, Some(step)) = (self.is_stopping(), &mut self.recorder.current) {
            self.services.blame(&step.with).into_iter().for_each(|why| step.abort(why));
        }
    }

    /// What is done for every child of a step, be it a worker, a load or a service: its pid is kept, its output logged, and a process that
    /// could not be killed takes the step's devices out of use.
    fn track_child(&mut self, message: &Message) {
        let Some(step) = &mut self.recorder.current else { return };
        let journal = &mut self.recorder.journal;
        let state = &journal.manifest.steps[step.index];
        match message {
            Message::Started { pid } => step.pids.push(*pid),
            Message::Printed(line) => journal.log(&format!("[{}] {line}", state.step.id)),
            Message::Exited(ProcessExit { survivors, .. }) if !survivors.is_empty() => {
                let why = format!("{} outlived SIGKILL, probably stuck in a driver", survivors.join(", "));
                let device = &journal.manifest.devices[state.ran_on].name;
                let message = format!("{why}. No more is run on {device}; the host may need a reboot.");
                self.devices.mark_stuck(&step.devices, &why);
                self.recorder.warn("stuck_process", Severity::Fail, message);
            }
            _ => {}
        }
    }

    /// Asks the driver who else is on the current step's devices.
    pub fn check_other_processes(&mut self) {
        for device in self.recorder.step_devices() {
            self.update_other_processes(device, self.devices.other_processes(device));
        }
    }

    /// Marks the current step as shared if `now` is not empty, and warns of each process that is new.
    fn update_other_processes(&mut self, device: usize, mut now: Vec<GpuProcess>) {
        if self.recorder.current.as_ref().is_some_and(|step| step.kind == StepKind::ServiceStart) {
            self.devices.adopt_containers(device, &now);
        }
        now.retain(|process| !self.devices.is_adopted(process));
        if let Some(step) = &mut self.recorder.current {
            step.shared |= now.iter().any(|process| !(step.measures_resident && self.devices.was_there_first(process)));
        }
        for process in self.devices.set_other_processes(device, now) {
            let gpu = &self.devices.watched()[device].name;
            let message =
                format!("{process} arrived on {gpu} during the run. Results taken beside it are marked shared.");
            self.recorder.warn("process_arrived", Severity::Warn, message);
        }
    }

    /// Records all that the kernel has logged so far. Called as a step starts and ends, so that each line is put in
    /// the step in which it was logged.
    pub fn flush_telemetry(&mut self) {
        self.telemetry.catch_up();
        self.collect_telemetry();
        self.recorder.journal.manifest.kernel_log = self.telemetry.kernel_log();
    }

    /// Stops the sampler, and records what is left.
    pub fn stop_telemetry(&mut self) {
        self.telemetry.stop_sampler();
        self.flush_telemetry();
    }

    fn collect_telemetry(&mut self) {
        for Record { t_ns, src, event, .. } in self.telemetry.take() {
            match (&event, &mut self.recorder.current) {
                (Event::KernelEvent(event), Some(step)) => {
                    step.check_kernel_event(event, self.devices.watched(), &self.loads);
                }
                // Samples show a process that comes and goes within one step.
                (Event::Sample(sample), Some(step)) => {
                    for device in step.devices.clone() {
                        if let Some(others) = self.devices.other_processes_in(sample, device) {
                            self.update_other_processes(device, others);
                        }
                    }
                }
                _ => {}
            }
            self.recorder.record(t_ns, src, event);
        }
    }

    fn check_memory(&mut self) {
        // With no process of ours running, stopping would free nothing.
        let has_services = self.services.local().next().is_some();
        if !has_services
            && self.loads.is_empty()
            && self.recorder.current.as_ref().is_none_or(|step| step.pids.is_empty())
        {
            return;
        }
        if let Some(shortage) = self.watchdog.memory_shortage() {
            self.loads.stop();
            for service in self.services.local() {
                service.fail(&format!("was stopped, as {shortage}"));
                service.kill();
            }
            self.recorder.abort_step(format!("{shortage}, so the step and its loads were stopped"));
        }
    }
}

/// Lets something be done at most once in each period, starting now.
struct Interval {
    period: Duration,
    next: Instant,
}

impl Interval {
    fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() }
    }

    /// If it is, the next period begins.
    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }
}

//! Runs one task in a worker and waits for it, outside any run: for `selftest`, `build`, `devices`, `occupancy`,
//! `profile`, and to find the devices before a run starts.

use std::collections::VecDeque;
use std::mem::take;
use std::time::{Duration, Instant};

use super::child::{Child, wait_for_any};
use super::journal::StepOutcome;
use super::worker_status::WorkerStatus;
use super::{Error, Stop, TICK};
use crate::base::model::{Backend, DeviceInfo, Discovery, Job, StepStatus};
use crate::base::units::format_seconds;
use crate::measure::backend;
use crate::results::record::Event;
use crate::run::worker::{DriverOccupancy, Message, OccupancyQuery, ProcessExit, Task};

/// A driver with many GPUs and no persistence daemon takes tens of seconds to start.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(90);

/// With an empty cache, the driver compiles every module.
const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// For each job of a selftest or a spot check. A first launch may wait for the driver's compiler, on a slow board that
/// is busy.
pub(super) const SMALL_JOB_LIMIT: Duration = Duration::from_secs(300);

/// How many lines of a tool's output are kept from its start, and how many from its end.
const TOOL_LINES: usize = 1000;

/// What one job did.
#[derive(Debug)]
pub struct JobRun {
    pub status: StepStatus,
    /// Why it is not `ok`.
    pub reason: Option<String>,
    pub events: Vec<Event>,
}

/// Runs `task` to its end, and returns its exit and whether we had to stop it.
fn run_task(
    task: &Task,
    limit: Duration,
    stop: &Stop,
    mut on_message: impl FnMut(Message),
) -> std::io::Result<(ProcessExit, bool)> {
    let mut child = Child::spawn(task)?;
    let (began, mut stopped) = (Instant::now(), false);
    loop {
        wait_for_any([&child], TICK);
        for message in child.messages() {
            match message {
                Message::Exited(exit) => return Ok((exit, stopped)),
                message => on_message(message),
            }
        }
        if began.elapsed() > limit || stop.signal().is_some() {
            child.stop();
            stopped = true;
        }
    }
}

/// Runs jobs for one device in turn, in one worker process, since starting a driver takes longer than a small job. A
/// crash or a hang is that job's status, and the rest get a new process.
pub fn run_jobs(jobs: &[Job], timeout_each: Duration, stop: &Stop) -> Result<Vec<JobRun>, Error> {
    let mut runs = Vec::new();
    while runs.len() < jobs.len() {
        let left = jobs[runs.len()..].to_vec();
        let (mut worker, mut events, limit) = (WorkerStatus::default(), Vec::new(), timeout_each * left.len() as u32);
        let (exit, stopped) = run_task_or_fail(&Task::Probes(left), limit, stop, |message| {
            worker.update(&message);
            let Message::Event { event, .. } = message else { return };
            if matches!(event, Event::ProbeEnd { .. }) {
                let StepOutcome { status, reason, .. } =
                    take(&mut worker).outcome(&ProcessExit { code: Some(0), ..ProcessExit::default() });
                runs.push(JobRun { status, reason, events: take(&mut events) });
            } else {
                events.push(event);
            }
        })?;
        if runs.len() < jobs.len() {
            let StepOutcome { status, reason, .. } =
                if stopped { StepOutcome::timed_out(limit) } else { worker.outcome(&exit) };
            runs.push(JobRun { status, reason, events });
        }
    }
    Ok(runs)
}

/// Loads each of [`crate::probes::kernels`] on `device`, and returns the results in that order.
pub fn load_kernels(device: &DeviceInfo, stop: &Stop) -> Result<Vec<backend::Result<()>>, Error> {
    compile_in_worker(&Task::LoadKernels(Box::new(device.clone())), stop, |message| match message {
        Message::KernelsLoaded(loaded) => Some(loaded),
        _ => None,
    })
}

/// The CUDA driver's answers to `query`, for each of [`crate::probes::cuda_kernels`] in order. It launches nothing.
pub fn query_occupancy(query: OccupancyQuery, stop: &Stop) -> Result<Vec<backend::Result<DriverOccupancy>>, Error> {
    compile_in_worker(&Task::QueryOccupancy(Box::new(query)), stop, |message| match message {
        Message::Occupancy(answers) => Some(answers),
        _ => None,
    })
}

/// Runs a task that has the driver compile every kernel. `answer_in` picks out the message that answers it.
fn compile_in_worker<T>(task: &Task, stop: &Stop, answer_in: fn(Message) -> Option<T>) -> Result<T, Error> {
    let (mut answer, mut worker) = (None, WorkerStatus::default());
    let (exit, _) = run_task_or_fail(task, COMPILE_LIMIT, stop, |message| {
        worker.update(&message);
        answer = match message {
            Message::Failed(why) => Some(Err(why)),
            other => answer_in(other).map(Ok).or(answer.take()),
        };
    })?;
    let no_answer = || Err(format!("the process that loads the kernels {exit}{}", worker.last_output()));
    answer.unwrap_or_else(no_answer).map_err(Error::Unavailable)
}

/// As [`run_task`], but a signal, or a worker that cannot be started or killed, is an error.
fn run_task_or_fail(
    task: &Task,
    limit: Duration,
    stop: &Stop,
    on_message: impl FnMut(Message),
) -> Result<(ProcessExit, bool), Error> {
    match (run_task(task, limit, stop, on_message), stop.signal()) {
        (_, Some(signal)) => Err(Error::Interrupted(signal)),
        (Err(error), _) => Err(Error::Unavailable(format!("cannot start a worker: {error}"))),
        (Ok((ProcessExit { survivors, .. }, _)), _) if !survivors.is_empty() => {
            Err(Error::Unavailable(format!("{} could not be ended; see `echolock kmsg`", survivors.join(", "))))
        }
        (Ok(ended), _) => Ok(ended),
    }
}

/// What an outside tool did.
#[derive(Debug)]
pub struct ToolRun {
    pub ending: ProcessExit,
    /// The lines of its stdout and stderr together, without the empty ones, and without the middle if there are many.
    pub printed: Vec<String>,
}

impl ToolRun {
    pub fn succeeded(&self) -> bool {
        self.ending.code == Some(0)
    }
}

/// Runs a program with its arguments and no input, until it ends or `stop` is set. It leaves no process behind.
pub fn run_tool(words: Vec<String>, stop: &Stop) -> Result<ToolRun, String> {
    let (mut printed, mut tail, mut failure) = (Vec::new(), VecDeque::new(), None);
    let ended = run_task(&Task::Tool(words), Duration::MAX, stop, |message| match message {
        Message::Printed(line) if printed.len() < TOOL_LINES => printed.push(line),
        Message::Printed(line) => {
            tail.push_back(line);
            if tail.len() > TOOL_LINES {
                tail.pop_front();
                tail[0] = "…".into();
            }
        }
        Message::Failed(why) => failure = Some(why),
        _ => {}
    });
    let (exit, _) = ended.map_err(|error| format!("cannot start a process: {error}"))?;
    printed.extend(tail);
    failure.map_or(Ok(ToolRun { ending: exit, printed }), Err)
}

/// The devices of `backend`, asked for in a child, since loading a driver can hang or crash.
pub fn discover(backend: Backend, stop: &Stop) -> Result<Discovery, Error> {
    discover_within(backend, DISCOVERY_LIMIT, stop)
}

pub fn discover_within(backend: Backend, limit: Duration, stop: &Stop) -> Result<Discovery, Error> {
    let (mut answer, mut worker) = (None, WorkerStatus::default());
    let ended = run_task(&Task::Discover(backend), limit, stop, |message| match message {
        Message::Discovered(discovery) => answer = Some(Ok(discovery)),
        Message::Failed(why) => answer = Some(Err(why)),
        other => worker.update(&other),
    });
    if let Some(signal) = stop.signal() {
        return Err(Error::Interrupted(signal));
    }
    let remedy = "check the driver with its own tools and `echolock kmsg`, or measure the host with --backend cpu";
    let no_answer = || match ended {
        Err(error) => format!("cannot start a process to look for devices: {error}"),
        Ok((_, true)) => {
            format!("the driver listed no devices within {}; {remedy}", format_seconds(limit.as_secs_f64()))
        }
        Ok((exit, false)) => format!("the process that lists devices {exit}{}; {remedy}", worker.last_output()),
    };
    answer.unwrap_or_else(|| Err(no_answer())).map_err(Error::Unavailable)
}

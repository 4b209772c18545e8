//! One task in a child, outside any run: for `selftest`, `build`, `devices` and the start of a run.

use std::collections::VecDeque;
use std::mem::take;
use std::time::{Duration, Instant};

use super::child::{Child, wait_for_any};
use super::journal::Outcome;
use super::probe::Account;
use super::{Error, Stop, TURN};
use crate::base::model::{Backend, DeviceInfo, Discovery, Job, StepStatus};
use crate::base::units::format_seconds;
use crate::measure::backend;
use crate::results::record::Event;
use crate::run::worker::{Ending, Message, Task};

/// A driver with many GPUs and no persistence daemon takes tens of seconds to start.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(90);

/// With an empty cache, the driver compiles every module.
const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// How many are kept from the start of what a tool prints, and from its end.
const TOOL_LINES: usize = 1000;

/// What one job did.
#[derive(Debug)]
pub struct JobRun {
    pub status: StepStatus,
    /// Why it is not `ok`.
    pub reason: Option<String>,
    pub events: Vec<Event>,
}

/// Runs `task` to its end, and says how it ended and whether it was stopped first.
fn attend(
    task: &Task,
    limit: Duration,
    stop: &Stop,
    mut heard: impl FnMut(Message),
) -> std::io::Result<(Ending, bool)> {
    let mut child = Child::spawn(task)?;
    let (began, mut stopped) = (Instant::now(), false);
    loop {
        wait_for_any([&child], TURN);
        for message in child.messages() {
            match message {
                Message::Ended(ending) => return Ok((ending, stopped)),
                message => heard(message),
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
        let (mut account, mut events, limit) = (Account::default(), Vec::new(), timeout_each * left.len() as u32);
        let (ending, stopped) = attend_or_refuse(&Task::Probes(left), limit, stop, |message| {
            account.hear(&message);
            let Message::Event { event, .. } = message else { return };
            if matches!(event, Event::ProbeEnd { .. }) {
                let Outcome { status, reason } =
                    take(&mut account).outcome(&Ending { code: Some(0), ..Ending::default() });
                runs.push(JobRun { status, reason, events: take(&mut events) });
            } else {
                events.push(event);
            }
        })?;
        if runs.len() < jobs.len() {
            let Outcome { status, reason } = if stopped { account.timed_out(limit) } else { account.outcome(&ending) };
            runs.push(JobRun { status, reason, events });
        }
    }
    Ok(runs)
}

/// What became of each of the probes' kernels on `device`, in their order.
pub fn load_kernels(device: &DeviceInfo, stop: &Stop) -> Result<Vec<backend::Result<()>>, Error> {
    let (mut answer, mut account) = (None, Account::default());
    let task = Task::LoadKernels(Box::new(device.clone()));
    let (ending, _) = attend_or_refuse(&task, COMPILE_LIMIT, stop, |message| match message {
        Message::KernelsLoaded(loaded) => answer = Some(Ok(loaded)),
        Message::Failed(why) => answer = Some(Err(why)),
        other => account.hear(&other),
    })?;
    let silence = || Err(format!("the process that loads the kernels {ending}{}", account.last_words()));
    answer.unwrap_or_else(silence).map_err(Error::Unavailable)
}

/// As [`attend`], where a signal, a worker that cannot start, or one that cannot be ended stops all further work.
fn attend_or_refuse(
    task: &Task,
    limit: Duration,
    stop: &Stop,
    heard: impl FnMut(Message),
) -> Result<(Ending, bool), Error> {
    match (attend(task, limit, stop, heard), stop.signal()) {
        (_, Some(signal)) => Err(Error::Interrupted(signal)),
        (Err(error), _) => Err(Error::Unavailable(format!("cannot start a worker: {error}"))),
        (Ok((Ending { survivors, .. }, _)), _) if !survivors.is_empty() => {
            Err(Error::Unavailable(format!("{} could not be ended; see `echolock kmsg`", survivors.join(", "))))
        }
        (Ok(ended), _) => Ok(ended),
    }
}

/// What an outside tool did.
#[derive(Debug)]
pub struct ToolRun {
    pub ending: Ending,
    /// The lines of its stdout and stderr together, without the empty ones, and without the middle of a flood.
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
    let ended = attend(&Task::Tool(words), Duration::MAX, stop, |message| match message {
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
    let (ending, _) = ended.map_err(|error| format!("cannot start a process: {error}"))?;
    printed.extend(tail);
    failure.map_or(Ok(ToolRun { ending, printed }), Err)
}

/// The devices of `backend`, asked for in a child, since loading a driver can hang or crash.
pub fn discover(backend: Backend, stop: &Stop) -> Result<Discovery, Error> {
    let (mut answer, mut account) = (None, Account::default());
    let ended = attend(&Task::Discover(backend), DISCOVERY_LIMIT, stop, |message| match message {
        Message::Discovered(discovery) => answer = Some(Ok(discovery)),
        Message::Failed(why) => answer = Some(Err(why)),
        other => account.hear(&other),
    });
    if let Some(signal) = stop.signal() {
        return Err(Error::Interrupted(signal));
    }
    let remedy = "check the driver with its own tools and `echolock kmsg`, or measure the host with --backend cpu";
    let silence = || match ended {
        Err(error) => format!("cannot start a process to look for devices: {error}"),
        Ok((_, true)) => {
            format!("the driver listed no devices within {}; {remedy}", format_seconds(DISCOVERY_LIMIT.as_secs_f64()))
        }
        Ok((ending, false)) => format!("the process that lists devices {ending}{}; {remedy}", account.last_words()),
    };
    answer.unwrap_or_else(|| Err(silence())).map_err(Error::Unavailable)
}

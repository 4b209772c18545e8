//! One task in a child, outside any run: for `selftest`, `devices` and the start of a run.

use std::time::{Duration, Instant};

use super::child::{Child, wait_for_any};
use super::journal::Outcome;
use super::probe::Account;
use super::{Error, Stop, TURN};
use crate::model::{Backend, Discovery, Job, StepStatus};
use crate::record::Event;
use crate::units::format_seconds;
use crate::worker::{Ending, Message, Task};

/// A driver with many GPUs and no persistence daemon takes tens of seconds to start.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(90);

/// What one job did.
#[derive(Debug)]
pub struct JobRun {
    pub status: StepStatus,
    /// Why it is not `ok`.
    pub reason: Option<String>,
    /// Each with its `t_ns`.
    pub events: Vec<(u64, Event)>,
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

/// Runs one job in a worker process. A crash or a hang is its status, and leaves no process behind.
pub fn run_job(job: &Job, timeout: Duration) -> JobRun {
    let (mut account, mut events) = (Account::default(), Vec::new());
    let ended = attend(&Task::Probe(Box::new(job.clone())), timeout, &Stop::default(), |message| {
        account.hear(&message);
        if let Message::Event { t_ns, event } = message {
            events.push((t_ns, event));
        }
    });
    let Outcome { status, reason } = match ended {
        Ok((_, true)) => account.timed_out(timeout),
        Ok((ending, false)) => account.outcome(&ending),
        Err(error) => Outcome::new(StepStatus::Error, format!("cannot start a worker: {error}")),
    };
    JobRun { status, reason, events }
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

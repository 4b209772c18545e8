//! One node's job: its log as it grows, how it ended, and the run that it left.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use camino::Utf8PathBuf;

use super::super::outcome::{HostOutcome, RecentOutput};
use super::super::protocol::{self, Message, RUN_FILES};
use super::super::tracker::HostTracker;
use super::state::{JobState, NodeWait};
use crate::results::record::HostStatus;
use crate::run::ssh::{Greeting, wire};

/// The start script knows these two by name.
pub const REQUEST_FILE: &str = "order.json";
pub const LOG_FILE: &str = "job.log";

pub struct Job {
    /// Its host's index in the tracker.
    pub index: usize,
    pub id: u64,
    pub node_wait: NodeWait,
    folder: Utf8PathBuf,
    read_bytes: u64,
    reached: bool,
    ready: bool,
    reported: Option<HostOutcome>,
    recent: RecentOutput,
}

impl Job {
    pub fn new(index: usize, id: u64, folder: Utf8PathBuf) -> Self {
        let (node_wait, read_bytes, reached, ready, reported, recent) = Default::default();
        Self { index, id, node_wait, folder, read_bytes, reached, ready, reported, recent }
    }

    /// The log is opened afresh each time, since only that makes NFS look for what another host has written.
    pub fn read_log(&mut self, tracker: &mut HostTracker) {
        let opened = File::open(self.folder.join(LOG_FILE)).map(BufReader::new);
        let Ok(mut log) = opened.and_then(|mut log| log.seek(SeekFrom::Start(self.read_bytes)).map(|_| log)) else {
            return;
        };
        let mut unterminated = 0;
        while let Some((line, bytes)) = wire::read_line(&mut log) {
            unterminated += bytes;
            if !line.ends_with('\n') {
                continue;
            }
            self.read_bytes += std::mem::take(&mut unterminated);
            match (wire::parse(&line), wire::parse(&line)) {
                (Some(Greeting::Reached), _) => self.reached = true,
                (Some(Greeting::Ready), _) => self.ready = true,
                (_, Some(Message::Ended(outcome))) => self.reported = Some(outcome),
                (None, None) if !line.trim().is_empty() => {
                    self.recent.push(line.trim());
                    if self.ready {
                        tracker.relay_output(self.index, line.trim());
                    }
                }
                _ => {}
            }
        }
    }

    /// The outcome of a job that is over; `state` is `None` if Slurm has forgotten it. For an unfinished run Slurm's
    /// state is preferred to the agent's report, since the agent sees only a SIGTERM and not its cause.
    pub fn outcome(&self, state: Option<&JobState>) -> HostOutcome {
        let id = self.id;
        let because = |status, what: &str| HostOutcome::new(status, format!("job {id} {what}"));
        match (&self.reported, state) {
            (Some(reported), _) if reported.status.is_finished() => reported.clone(),
            (_, Some(JobState::Preempted)) => because(HostStatus::Preempted, "gave way to another"),
            (_, Some(JobState::NodeFail)) => because(HostStatus::CutOff, "lost its node"),
            (_, Some(JobState::BootFail)) => because(HostStatus::Down, "ended, as its node did not boot"),
            (_, Some(JobState::Timeout | JobState::Deadline)) => {
                because(HostStatus::Interrupted, "reached its time limit")
            }
            (_, Some(JobState::Cancelled)) => because(HostStatus::Interrupted, "was cancelled"),
            (_, Some(JobState::OutOfMemory)) => because(HostStatus::Interrupted, "used more memory than Slurm gave it"),
            (Some(reported), _) => reported.clone(),
            _ if self.ready => {
                let state = state.map_or("gone".into(), JobState::to_string);
                because(HostStatus::CutOff, &format!("ended before its run did: {}", self.recent.text_or(&state)))
            }
            _ if self.reached => HostOutcome::new(HostStatus::Unusable, self.recent.text_or("echolock did not start")),
            _ => {
                let remedy = "--out must be on a file system that the nodes share with this host";
                because(HostStatus::Unusable, &format!("left no word in {}; {remedy}", self.folder))
            }
        }
    }

    /// Copies the run from the job's folder, even if it is unfinished, and records the host's outcome.
    pub fn conclude(self, outcome: HostOutcome, tracker: &mut HostTracker) {
        let (invocation, host) = (&tracker.invocation, tracker.host(self.index));
        let copied = protocol::run_in(&self.folder).iter().try_for_each(|run| {
            RUN_FILES.into_iter().filter(|name| run.join(name).exists()).try_for_each(|name| {
                let opened = File::open(run.join(name)).and_then(|file| Ok((file.metadata()?.len(), file)));
                let (bytes, file) = opened.map_err(|error| format!("cannot read {run}/{name}: {error}"))?;
                invocation.store_file(host, name, bytes, file)
            })
        });
        let outcome = match (copied, invocation.report(host)) {
            (Err(why), _) => HostOutcome::new(HostStatus::CutOff, why),
            (_, Some(of_records)) if of_records.status.is_finished() => of_records,
            _ if outcome.status.is_finished() => {
                HostOutcome::new(HostStatus::CutOff, "its records cannot be seen from here yet")
            }
            _ => outcome,
        };
        tracker.end(self.index, outcome);
    }
}

//! One node's job: its log as it grows, how it ended, and the run that it left.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use camino::Utf8PathBuf;

use super::super::protocol::{self, Ending, LastWords, Message, RUN_FILES};
use super::super::roster::Roster;
use super::state::{JobState, NodeWait};
use crate::results::record::HostStatus;

/// The start script knows these two by name.
pub const ORDER_FILE: &str = "order.json";
pub const LOG_FILE: &str = "job.log";

pub struct Job {
    pub at: usize,
    pub id: u64,
    pub node_wait: NodeWait,
    folder: Utf8PathBuf,
    read_bytes: u64,
    reached: bool,
    ready: bool,
    told: Option<Ending>,
    words: LastWords,
}

impl Job {
    pub fn new(at: usize, id: u64, folder: Utf8PathBuf) -> Self {
        let (node_wait, read_bytes, reached, ready, told, words) = Default::default();
        Self { at, id, node_wait, folder, read_bytes, reached, ready, told, words }
    }

    /// The log is opened afresh each time, since only that makes NFS look for what another host has written.
    pub fn read_log(&mut self, roster: &mut Roster) {
        let opened = File::open(self.folder.join(LOG_FILE)).map(BufReader::new);
        let Ok(mut log) = opened.and_then(|mut log| log.seek(SeekFrom::Start(self.read_bytes)).map(|_| log)) else {
            return;
        };
        let mut unended = 0;
        while let Some((line, bytes)) = protocol::read_line(&mut log) {
            unended += bytes;
            if !line.ends_with('\n') {
                continue;
            }
            self.read_bytes += std::mem::take(&mut unended);
            match Message::parse(&line) {
                Some(Message::Reached) => self.reached = true,
                Some(Message::Ready) => self.ready = true,
                Some(Message::Ended(ending)) => self.told = Some(ending),
                None if !line.trim().is_empty() => {
                    self.words.hear(line.trim());
                    if self.ready {
                        roster.said(self.at, line.trim());
                    }
                }
                _ => {}
            }
        }
    }

    /// Of a job that is over, or that Slurm has forgotten. A run sees only SIGTERM; Slurm knows why it was sent.
    pub fn ending(&self, state: Option<&JobState>) -> Ending {
        let id = self.id;
        let because = |status, what: &str| Ending::new(status, format!("job {id} {what}"));
        match (&self.told, state) {
            (Some(told), _) if told.status.is_finished() => told.clone(),
            (_, Some(JobState::Preempted)) => because(HostStatus::Preempted, "gave way to another"),
            (_, Some(JobState::NodeFail)) => because(HostStatus::CutOff, "lost its node"),
            (_, Some(JobState::BootFail)) => because(HostStatus::Down, "ended, as its node did not boot"),
            (_, Some(JobState::Timeout | JobState::Deadline)) => {
                because(HostStatus::Interrupted, "reached its time limit")
            }
            (_, Some(JobState::Cancelled)) => because(HostStatus::Interrupted, "was cancelled"),
            (_, Some(JobState::OutOfMemory)) => because(HostStatus::Interrupted, "used more memory than Slurm gave it"),
            (Some(told), _) => told.clone(),
            _ if self.ready => {
                let state = state.map_or("gone".into(), JobState::to_string);
                because(HostStatus::CutOff, &format!("ended before its run did: {}", self.words.or(&state)))
            }
            _ if self.reached => Ending::new(HostStatus::Unusable, self.words.or("echolock did not start")),
            _ => {
                let remedy = "--out must be on a file system that the nodes share with this host";
                because(HostStatus::Unusable, &format!("left no word in {}; {remedy}", self.folder))
            }
        }
    }

    /// Copies the run out, however far it came, and notes how the host ended.
    pub fn conclude(self, ending: Ending, roster: &mut Roster) {
        let (sitting, host) = (&roster.sitting, roster.host(self.at));
        let copied = protocol::run_in(&self.folder).iter().try_for_each(|run| {
            RUN_FILES.into_iter().filter(|name| run.join(name).exists()).try_for_each(|name| {
                let opened = File::open(run.join(name)).and_then(|file| Ok((file.metadata()?.len(), file)));
                let (bytes, file) = opened.map_err(|error| format!("cannot read {run}/{name}: {error}"))?;
                sitting.take_file(host, name, bytes, file)
            })
        });
        let ending = match (copied, sitting.report(host)) {
            (Err(why), _) => Ending::new(HostStatus::CutOff, why),
            (_, Some(whole)) if whole.status.is_finished() => whole,
            _ if ending.status.is_finished() => {
                Ending::new(HostStatus::CutOff, "its records cannot be seen from here yet")
            }
            _ => ending,
        };
        roster.end(self.at, ending);
    }
}

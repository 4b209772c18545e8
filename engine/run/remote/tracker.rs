//! Tracks the status of each host, reports changes to the observer, and keeps `hosts.json` up to date.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::invocation::Invocation;
use super::outcome::HostOutcome;
use super::{Finished, Notice, Observer};
use crate::results::record::{Host, HostFlags, HostStatus, Hosts};
use crate::results::store::HostsDir;
use crate::run::runner::Resume;

/// The least time between two writes of `hosts.json`, so that their cost does not grow with the square of the hosts.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// A host is named by its index in `hosts.json`.
pub struct HostTracker<'a> {
    dir: HostsDir,
    hosts: Hosts,
    pub invocation: Arc<Invocation>,
    observer: Observer<'a>,
    /// When the first change that is not on disk was made.
    changed: Option<Instant>,
}

impl<'a> HostTracker<'a> {
    pub fn new(dir: HostsDir, hosts: Hosts, flags: HostFlags, how: Resume, observer: Observer<'a>) -> Self {
        let invocation = Arc::new(Invocation::new(dir.path(), &hosts, flags, how));
        Self { dir, hosts, invocation, observer, changed: None }
    }

    /// Marks the hosts that have work left as waiting, and gives their indices.
    pub fn begin(&mut self) -> Vec<usize> {
        let mut pending = Vec::new();
        for (index, host) in self.hosts.hosts.iter_mut().enumerate().filter(|(_, host)| !host.status.is_finished()) {
            // The controller may have crashed after a run came back, and before it saved the host's status.
            (host.status, host.reason) = match self.invocation.report(host) {
                Some(HostOutcome { status, reason }) if status.is_finished() => (status, reason),
                _ => (HostStatus::Waiting, None),
            };
            pending.extend((host.status == HostStatus::Waiting).then_some(index));
        }
        self.changed = Some(Instant::now());
        (self.observer)(Notice::Started { dir: self.dir.path(), hosts: pending.len() });
        pending
    }

    pub fn host(&self, index: usize) -> &Host {
        &self.hosts.hosts[index]
    }

    pub fn set(&mut self, index: usize, status: HostStatus, reason: Option<String>) {
        let host = &mut self.hosts.hosts[index];
        if (host.status, &host.reason) != (status, &reason) {
            (host.status, host.reason) = (status, reason);
            (self.observer)(Notice::Host(host));
            self.changed.get_or_insert_with(Instant::now);
        }
    }

    pub fn end(&mut self, index: usize, outcome: HostOutcome) {
        self.set(index, outcome.status, outcome.reason);
    }

    pub fn set_job(&mut self, index: usize, job: u64) {
        self.hosts.hosts[index].job = Some(job);
        self.changed.get_or_insert_with(Instant::now);
    }

    pub fn relay_output(&mut self, index: usize, line: &str) {
        (self.observer)(Notice::Output { host: &self.hosts.hosts[index], line });
    }

    pub fn warn(&mut self, text: &str) {
        (self.observer)(Notice::Warning(text));
    }

    pub fn save_when_due(&mut self) {
        if self.changed.take_if(|since| since.elapsed() >= SAVE_INTERVAL).is_some() {
            self.save();
        }
    }

    fn save(&mut self) {
        if let Err(error) = self.dir.write(&self.hosts) {
            self.warn(&error.to_string());
        }
    }

    pub fn finish(mut self) -> Finished {
        self.save();
        if self.hosts.hosts.iter().all(|host| host.status.is_finished()) {
            let _ = fs::remove_dir_all(self.invocation.work_dir());
        }
        Finished { dir: self.dir.path().into(), hosts: self.hosts.hosts }
    }
}

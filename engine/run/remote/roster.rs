//! How each host is faring, kept in `hosts.json`, and the folder into which their runs come back.

use std::fs;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;

use super::protocol::{Ending, Order, Place, RUN_FILES};
use super::{Finished, Notice, Observer, localise};
use crate::base::model::Plan;
use crate::report;
use crate::results::record::{self, Host, HostFlags, HostStatus, Hosts, Via};
use crate::results::store::{self, HostsDir};
use crate::run::runner::Resume;

/// `hosts.json` is rewritten no more often, so that its cost does not grow with the square of the hosts.
const REWRITE_GAP: Duration = Duration::from_millis(500);

/// What holds for every host in one `plan` or `resume`.
pub struct Sitting {
    dir: Utf8PathBuf,
    pub token: String,
    pub via: Via,
    pub plan: Plan,
    flags: HostFlags,
    retry: bool,
}

impl Sitting {
    /// What jobs on a shared file system work in. It goes once every host is finished.
    pub fn work(&self) -> Utf8PathBuf {
        self.dir.join(".work")
    }

    pub fn order(&self, host: &Host, place: Place) -> io::Result<Vec<u8>> {
        let (plan, flags, begun) = (self.plan.clone(), self.flags.clone(), self.has_run(host));
        let order = Order { plan, flags, retry: self.retry, home: localise::home(), place, begun };
        Ok([serde_json::to_vec(&order)?, vec![b'\n']].concat())
    }

    fn has_run(&self, host: &Host) -> bool {
        self.dir.join(&host.folder).join(record::MANIFEST_FILE).exists()
    }

    /// Stores one file of a host's run. One that is cut short leaves what came back earlier.
    pub fn take_file(&self, host: &Host, name: &str, bytes: u64, from: impl Read) -> Result<(), String> {
        if !RUN_FILES.contains(&name) {
            return Err(format!("it sent {name:?}, which is no file of a run"));
        }
        let folder = self.dir.join(&host.folder);
        fs::create_dir_all(&folder).map_err(|error| format!("cannot make {folder}: {error}"))?;
        let stored = store::replace_file(&folder.join(name), |file| match io::copy(&mut from.take(bytes), file)? {
            copied if copied == bytes => Ok(()),
            _ => Err(io::Error::other("it was cut short on its way here")),
        });
        stored.map_err(|error| error.to_string())
    }

    /// Makes the reports of what has come back, here, where a template finds the files that it includes.
    pub fn report(&self, host: &Host) -> Option<Ending> {
        let dir = self.dir.join(&host.folder);
        self.has_run(host).then(|| match report::finish(&dir) {
            Ok(summary) => Ending::of_run(&dir, &summary),
            Err(error) => Ending::new(HostStatus::Interrupted, error),
        })
    }
}

pub struct Roster<'a> {
    dir: HostsDir,
    hosts: Hosts,
    pub sitting: Arc<Sitting>,
    observer: Observer<'a>,
    /// When the first change that is not on disk was made.
    changed: Option<Instant>,
}

impl<'a> Roster<'a> {
    pub fn new(dir: HostsDir, hosts: Hosts, flags: HostFlags, how: Resume, observer: Observer<'a>) -> Self {
        let mut plan = hosts.plan.clone();
        plan.policy.deadline_s = how.deadline_s;
        let absolute = camino::absolute_utf8(dir.path()).unwrap_or_else(|_| dir.path().into());
        let (token, via) = (hosts.token.clone(), hosts.via.clone());
        let sitting = Arc::new(Sitting { dir: absolute, token, via, plan, flags, retry: how.retry });
        Self { dir, hosts, sitting, observer, changed: None }
    }

    /// The hosts that have work left, by index.
    pub fn begin(&mut self) -> Vec<usize> {
        let mut due = Vec::new();
        for (at, host) in self.hosts.hosts.iter_mut().enumerate().filter(|(_, host)| !host.status.is_finished()) {
            // A crash may have come between a run's return and the note of it.
            (host.status, host.reason) = match self.sitting.report(host) {
                Some(Ending { status, reason }) if status.is_finished() => (status, reason),
                _ => (HostStatus::Waiting, None),
            };
            due.extend((host.status == HostStatus::Waiting).then_some(at));
        }
        self.changed = Some(Instant::now());
        (self.observer)(Notice::Started { dir: self.dir.path(), hosts: due.len() });
        due
    }

    pub fn host(&self, at: usize) -> &Host {
        &self.hosts.hosts[at]
    }

    pub fn set(&mut self, at: usize, status: HostStatus, reason: Option<String>) {
        let host = &mut self.hosts.hosts[at];
        if (host.status, &host.reason) != (status, &reason) {
            (host.status, host.reason) = (status, reason);
            (self.observer)(Notice::Host(host));
            self.changed.get_or_insert_with(Instant::now);
        }
    }

    pub fn end(&mut self, at: usize, ending: Ending) {
        self.set(at, ending.status, ending.reason);
    }

    pub fn set_job(&mut self, at: usize, job: u64) {
        self.hosts.hosts[at].job = Some(job);
        self.changed.get_or_insert_with(Instant::now);
    }

    pub fn said(&mut self, at: usize, line: &str) {
        (self.observer)(Notice::Said { host: &self.hosts.hosts[at], line });
    }

    pub fn warn(&mut self, text: &str) {
        (self.observer)(Notice::Warning(text));
    }

    pub fn save_when_due(&mut self) {
        if self.changed.take_if(|since| since.elapsed() >= REWRITE_GAP).is_some() {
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
            let _ = fs::remove_dir_all(self.sitting.work());
        }
        Finished { dir: self.dir.path().into(), hosts: self.hosts.hosts }
    }
}

//! One call of `plan` or `resume` on many hosts: what is sent to each host, and where its files are stored.

use std::fs;
use std::io::{self, Read};

use camino::{Utf8Path, Utf8PathBuf};

use super::localise;
use super::outcome::HostOutcome;
use super::protocol::{AgentRequest, RUN_FILES, RunLocation};
use crate::base::model::Plan;
use crate::report;
use crate::results::record::{self, Host, HostFlags, HostStatus, Hosts, Manifest, RunStatus, Summary, Via};
use crate::results::store;
use crate::run::runner::Resume;

/// It does not change during the call, so the threads of all hosts share it.
pub struct Invocation {
    dir: Utf8PathBuf,
    pub token: String,
    pub via: Via,
    pub plan: Plan,
    flags: HostFlags,
    retry: bool,
}

impl Invocation {
    pub fn new(dir: &Utf8Path, hosts: &Hosts, flags: HostFlags, how: Resume) -> Self {
        let mut plan = hosts.plan.clone();
        plan.policy.deadline_s = how.deadline_s;
        let dir = camino::absolute_utf8(dir).unwrap_or_else(|_| dir.into());
        Self { dir, token: hosts.token.clone(), via: hosts.via.clone(), plan, flags, retry: how.retry }
    }

    /// The folder that Slurm jobs work in. It is removed once every host is finished.
    pub fn work_dir(&self) -> Utf8PathBuf {
        self.dir.join(".work")
    }

    /// The request for `host`, as one line of JSON.
    pub fn request_line(&self, host: &Host, location: RunLocation) -> io::Result<Vec<u8>> {
        let (plan, flags, begun) = (self.plan.clone(), self.flags.clone(), self.has_run(host));
        let request = AgentRequest { plan, flags, retry: self.retry, home: localise::home(), location, begun };
        Ok([serde_json::to_vec(&request)?, vec![b'\n']].concat())
    }

    fn has_run(&self, host: &Host) -> bool {
        self.dir.join(&host.folder).join(record::MANIFEST_FILE).exists()
    }

    /// Stores one file of a host's run. If it is cut short, any earlier copy is kept.
    pub fn store_file(&self, host: &Host, name: &str, bytes: u64, from: impl Read) -> Result<(), String> {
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

    /// Writes the reports of the host's run, and gives its outcome; `None` if no run has come back. The controller does
    /// this, since only it has the files that a template includes, and the earlier runs that the gate judges by.
    pub fn report(&self, host: &Host) -> Option<HostOutcome> {
        let dir = self.dir.join(&host.folder);
        self.has_run(host).then(|| match self.finish(&dir) {
            Ok(summary) => HostOutcome::of_run(&dir, &summary),
            Err(error) => HostOutcome::new(HostStatus::Interrupted, error),
        })
    }

    fn finish(&self, dir: &Utf8Path) -> Result<Summary, store::Error> {
        let mut manifest = store::read_manifest(dir, crate::probes::registry())?;
        let save = |manifest: &Manifest| store::write_json(&dir.join(record::MANIFEST_FILE), manifest);
        // An earlier build on the host drops the gate from the plan, and the run must not pass unjudged for that.
        if manifest.plan.gate != self.plan.gate {
            manifest.plan.gate = self.plan.gate;
            save(&manifest)?;
        }
        let summary = report::finish(dir)?;
        // A run that passed on its host may fail the gate here.
        if summary.failed() && manifest.status == RunStatus::Ok {
            save(&Manifest { status: RunStatus::Failed, ..manifest })?;
            return report::finish(dir);
        }
        Ok(summary)
    }
}

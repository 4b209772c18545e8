//! Finds the runs in a folder that may be pruned: those that echolock made, and that still have the name it gave them.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use rayon::prelude::*;

use crate::base::model::Plan;
use crate::probes;
use crate::results::record::{self, Hosts, Manifest, RunStatus, Summary};
use crate::results::store;

/// What thinning deletes. `probe.jsonl` is last, since a run's lock is on it.
pub const RECORD_FILES: [&str; 4] =
    [record::STDERR_FILE, record::SAMPLES_FILE, record::KERNEL_FILE, record::PROBE_FILE];

/// The file that the controller of a fleet locks.
pub const FLEET_LOCK_FILE: &str = ".lock";

/// A run, or a fleet's folder.
pub struct Found {
    pub path: Utf8PathBuf,
    pub is_fleet: bool,
    pub plan_name: String,
    /// `None` if only its summary is left.
    pub plan: Option<Plan>,
    pub started: Timestamp,
    /// The run itself, or each host's run.
    pub folders: Vec<RunFolder>,
}

pub struct RunFolder {
    pub path: Utf8PathBuf,
    pub is_finished: bool,
}

impl RunFolder {
    pub fn has_records(&self) -> bool {
        RECORD_FILES.iter().any(|file| self.path.join(file).exists())
    }
}

pub fn is_accepted(path: &Utf8Path) -> bool {
    path.join(record::ACCEPTED_FILE).exists()
}

pub fn is_real_folder(path: &Utf8Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

pub fn is_finished(status: RunStatus) -> bool {
    matches!(status, RunStatus::Ok | RunStatus::Failed)
}

/// The runs in `folder`, and the targets of the links in it, such as `latest`.
pub fn scan(folder: &Utf8Path) -> io::Result<(Vec<Found>, BTreeSet<Utf8PathBuf>)> {
    let paths: Vec<_> = folder.read_dir_utf8()?.flatten().map(|entry| entry.into_path()).collect();
    let links = paths.iter().filter(|path| path.is_symlink()).filter_map(|link| link.canonicalize_utf8().ok());
    let runs = paths.par_iter().filter(|path| is_real_folder(path)).filter_map(|path| Found::read(path));
    Ok((runs.collect(), links.collect()))
}

impl Found {
    fn read(path: &Utf8Path) -> Option<Self> {
        let (run_id, found) = if path.join(record::HOSTS_FILE).exists() {
            Self::of_fleet(path, store::read_json(&path.join(record::HOSTS_FILE)).ok()?)?
        } else if path.join(record::MANIFEST_FILE).exists() {
            Self::of_run(path, store::read_manifest(path, probes::registry()).ok()?)
        } else {
            Self::of_summary(path, store::read_json(&path.join(record::SUMMARY_FILE)).ok()?)?
        };
        (path.file_name() == Some(&run_id)).then_some(found)
    }

    fn single(path: &Utf8Path, plan_name: String, started: Timestamp, status: RunStatus) -> Self {
        let folders = vec![RunFolder { path: path.to_owned(), is_finished: is_finished(status) }];
        Self { path: path.to_owned(), is_fleet: false, plan_name, plan: None, started, folders }
    }

    fn of_run(path: &Utf8Path, Manifest { run_id, plan, devices, started, status, .. }: Manifest) -> (String, Self) {
        let name = plan_name(&run_id, &plan.name, devices.first());
        (run_id, Self { plan: Some(plan), ..Self::single(path, name, started, status) })
    }

    /// The systemd unit of version 0.1.0 deleted a run's manifest with its records.
    fn of_summary(path: &Utf8Path, summary: Summary) -> Option<(String, Self)> {
        let started = summary.started.filter(|_| summary.v <= record::VERSION && summary.about.echolock.is_some())?;
        let name = plan_name(&summary.run_id, &summary.plan, summary.about.devices.first());
        Some((summary.run_id, Self::single(path, name, started, summary.status)))
    }

    fn of_fleet(path: &Utf8Path, Hosts { v, run_id, started, hosts, plan, .. }: Hosts) -> Option<(String, Self)> {
        let folder = |host: &record::Host| {
            let own = path.join(&host.folder);
            let is_inside = own.file_name() == Some(&host.folder) && is_real_folder(&own);
            is_inside.then(|| RunFolder { path: own, is_finished: host.status.is_finished() })
        };
        let (folders, plan_name) = (hosts.iter().filter_map(folder).collect(), plan.name.clone());
        let found = Self { path: path.to_owned(), is_fleet: true, plan_name, plan: Some(plan), started, folders };
        (v <= record::VERSION).then_some((run_id, found))
    }

    /// Takes the lock that the run's supervisor would hold, if there is a file to lock. It fails if the run is alive.
    pub fn lock(&self) -> Result<Option<File>, TryLockError> {
        let path = self.path.join(if self.is_fleet { FLEET_LOCK_FILE } else { record::PROBE_FILE });
        // NFS locks only a file that is open for writing.
        let Ok(file) = File::options().append(true).open(&path).or_else(|_| File::open(&path)) else { return Ok(None) };
        match file.try_lock() {
            Err(busy @ TryLockError::WouldBlock) => Err(busy),
            _ => Ok(Some(file)),
        }
    }
}

/// `run` and `grid` name their plan after the probe, and their folder after the backend too. Such runs go by both names,
/// as in `memory-cuda`, so that the `keep` of a plan called `memory` leaves them alone.
fn plan_name(run_id: &str, plan: &str, device: Option<&crate::base::model::DeviceInfo>) -> String {
    let with_backend = device.map(|device| format!("{plan}-{}", device.backend));
    let after_time = run_id.split_once('-').map_or("", |(_, rest)| rest);
    with_backend.filter(|name| after_time.starts_with(&format!("{name}-"))).unwrap_or_else(|| plan.to_owned())
}

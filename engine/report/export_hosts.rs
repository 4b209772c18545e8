//! Which host each run of an export stands for, and which hosts of a fleet have none.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use crate::base::lists::unique;
use crate::results::record::{self, Host, Summary};
use crate::results::store;

pub struct Export<'a> {
    pub runs: Vec<Exported<'a>>,
    pub absent: Vec<AbsentHost>,
    /// Whether several runs were named. Otherwise the id is left out of labels, or each night would be a new series.
    pub needs_run_id: bool,
}

pub struct Exported<'a> {
    pub run: &'a Summary,
    /// Its host's name in the fleet that it belongs to.
    pub fleet_host: Option<String>,
    /// Null for a run by itself, whose names must stay the same on a CI runner whose host name does not.
    pub host: Option<String>,
}

pub struct AbsentHost {
    pub host: String,
    pub plan: String,
    pub reason: String,
}

/// What is read of `hosts.json`, which may be of any version.
#[derive(Deserialize)]
struct Fleet {
    hosts: Vec<Host>,
    #[serde(default)]
    plan: serde_json::Value,
}

fn fleet_in(folder: &Utf8Path) -> Option<Fleet> {
    store::read_json(&folder.join(record::HOSTS_FILE)).ok()
}

fn has_run(dir: &Utf8Path) -> bool {
    [record::MANIFEST_FILE, record::SUMMARY_FILE].iter().any(|file| dir.join(file).is_file())
}

/// A fleet's folder stands for the runs in it.
pub fn runs_among(given: &[Utf8PathBuf]) -> Vec<Utf8PathBuf> {
    let runs = |path: &Utf8PathBuf| match fleet_in(path) {
        Some(fleet) => fleet.hosts.iter().map(|host| path.join(&host.folder)).filter(|dir| has_run(dir)).collect(),
        None => vec![path.clone()],
    };
    given.iter().flat_map(runs).collect()
}

impl<'a> Export<'a> {
    /// `runs` were read from [`runs_among`] `given`. A fleet's absent hosts count if all its other hosts are here.
    pub fn new(runs: &[&'a Summary], given: &[Utf8PathBuf]) -> Self {
        let resolved = |path: &Utf8PathBuf| {
            let path = path.canonicalize_utf8().unwrap_or_else(|_| path.clone());
            if path.is_file() { path.with_file_name("") } else { path }
        };
        let dirs = Vec::from_iter(runs_among(given).iter().map(resolved));
        let exported = |(&run, dir): (&&'a Summary, &Utf8PathBuf)| {
            let fleet_host =
                dir.file_name().filter(|_| dir.with_file_name(record::HOSTS_FILE).exists()).map(String::from);
            Exported { run, host: fleet_host.clone().or(run.about.host.clone().filter(|_| runs.len() > 1)), fleet_host }
        };
        let exported_dirs: std::collections::HashSet<_> = dirs.iter().collect();
        let absent_from = |folder: Utf8PathBuf| {
            let Fleet { mut hosts, plan } = fleet_in(&folder)?;
            hosts.retain(|host| !exported_dirs.contains(&folder.join(&host.folder)));
            hosts.iter().all(|host| !has_run(&folder.join(&host.folder))).then_some(())?;
            Some(hosts.into_iter().map(move |Host { folder, status, reason, .. }| AbsentHost {
                host: folder,
                plan: plan["name"].as_str().unwrap_or_default().into(),
                reason: reason.map_or(status.to_string(), |why| format!("{status}: {why}")),
            }))
        };
        let folders = dirs.iter().filter_map(|dir| Some(dir.parent()?.to_owned())).chain(given.iter().map(resolved));
        Self {
            runs: runs.iter().zip(&dirs).map(exported).collect(),
            absent: unique(folders).into_iter().filter_map(absent_from).flatten().collect(),
            needs_run_id: given.len() > 1,
        }
    }
}

//! The run folder as the lab shows it. No file is served as it is: a page is rendered from a run's records.

use std::sync::Arc;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{HttpResult, invalid, not_found};
use crate::base::lists::unique;
use crate::base::model::{DeviceInfo, Params};
use crate::probes;
use crate::report::{self, Plots, Template};
use crate::results::analysis::compare::compare;
use crate::results::analysis::rounds::Rounds;
use crate::results::record::{self, RunStatus};
use crate::results::store;

const MAX_LISTED: usize = 200;
/// `compare`'s own default.
const THRESHOLD: f64 = 0.02;

pub struct RunFolder(pub Utf8PathBuf);

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct PlanHead {
    name: String,
    entries: Vec<EntryHead>,
}

#[derive(Deserialize)]
struct EntryHead {
    probe: String,
    points: Vec<PointHead>,
}

#[derive(Deserialize)]
struct PointHead {
    params: Params,
}

impl PlanHead {
    /// The parameters that are not at their defaults, if it measures just one thing. They tell its runs apart.
    fn settings(&self) -> Option<String> {
        let [EntryHead { probe, points }] = &self.entries[..] else { return None };
        let ([PointHead { params }], spec) = (&points[..], probes::registry().find(probe)?) else { return None };
        let defaults = spec.defaults();
        let own = params.0.iter().filter(|(key, value)| defaults.0.get(*key) != Some(value));
        Some(spec.show_case(&own.map(|(key, value)| (key.clone(), value.clone())).collect()))
    }
}

/// The few fields of a manifest that the list shows.
#[derive(Deserialize)]
struct ManifestHead {
    status: RunStatus,
    plan: PlanHead,
    devices: Vec<Named>,
}

#[derive(Serialize)]
pub struct ListedRun {
    name: String,
    plan: Option<String>,
    settings: Option<String>,
    device: Option<String>,
    status: Option<RunStatus>,
}

#[derive(Serialize)]
pub struct Listing {
    folder: Utf8PathBuf,
    runs: Vec<ListedRun>,
    /// How many older ones there are.
    unlisted: usize,
}

impl RunFolder {
    /// The run of this name. It must be a directory right inside the folder, and neither it nor a file in it may be a
    /// link, which could lead outside.
    pub fn run(&self, name: &str) -> HttpResult<Utf8PathBuf> {
        let dir = self.0.join(name);
        let is_plain = || {
            let is_dir = dir.file_name() == Some(name) && dir.symlink_metadata().ok()?.is_dir();
            let mut entries = is_dir.then(|| dir.read_dir())?.ok()?;
            Some(entries.all(|entry| entry.and_then(|it| it.file_type()).is_ok_and(|it| it.is_file() || it.is_dir())))
        };
        let is_run = || dir.join(record::MANIFEST_FILE).is_file() && !dir.join(record::HOSTS_FILE).exists();
        if is_plain() == Some(true) && is_run() { Ok(dir) } else { Err(not_found("run in the folder")) }
    }

    /// The newest first, since a run's name begins with its time.
    fn all_names(&self) -> Vec<String> {
        let entries = self.0.read_dir_utf8().into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().to_owned()).filter(|name| self.run(name).is_ok()).collect();
        names.sort_unstable_by(|a, b| b.cmp(a));
        names
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.all_names().into_iter().take(MAX_LISTED)
    }

    pub fn list(&self) -> Listing {
        let mut names = self.all_names();
        let unlisted = names.split_off(names.len().min(MAX_LISTED)).len();
        let listed = |name: String| {
            let dir = self.0.join(&name);
            let head = store::read_json::<ManifestHead>(&dir.join(record::MANIFEST_FILE)).ok();
            let status = head.as_ref().map(|head| match head.status {
                RunStatus::Running if !store::is_live(&dir) => RunStatus::Interrupted,
                status => status,
            });
            let device = head.as_ref().and_then(|head| Some(head.devices.first()?.name.clone()));
            let settings = head.as_ref().and_then(|head| head.plan.settings());
            ListedRun { name, plan: head.map(|head| head.plan.name), settings, device, status }
        };
        Listing { folder: self.0.clone(), runs: names.into_iter().map(listed).collect(), unlisted }
    }

    pub fn devices(&self, name: &str) -> Vec<DeviceInfo> {
        let env = self.run(name).ok().and_then(|dir| store::read_env(&dir).ok());
        env.into_iter().flat_map(|env| env.devices).map(|device| device.info).collect()
    }

    pub fn report(&self, name: &str) -> HttpResult<String> {
        let run = Arc::new(report::read(&self.run(name)?).map_err(invalid)?);
        Ok(Template::standard().into_html().render(&[run], Plots::default()).map_err(invalid)?.text)
    }

    pub fn comparison(&self, bases: &[&str], new: &str) -> HttpResult<String> {
        if bases.len() > MAX_LISTED {
            return Err(invalid(format_args!("choose at most {MAX_LISTED} runs as the base")));
        }
        let dirs = |names: &[&str]| names.iter().map(|name| self.run(name)).collect::<HttpResult<Vec<_>>>();
        let (base, new_dir) = (dirs(&unique(bases.iter().copied()))?, dirs(&[new])?);
        if bases.contains(&new) {
            return Err(invalid(format_args!("{new} is the new run, and cannot be a base too")));
        }
        // What it did not get to would count as worse.
        let head = store::read_json::<ManifestHead>(&new_dir[0].join(record::MANIFEST_FILE));
        if head.is_ok_and(|head| matches!(head.status, RunStatus::Interrupted | RunStatus::Running)) {
            return Err(invalid(format_args!("{new} has not finished: choose another, or `echolock resume` it first")));
        }
        let read = |dirs: &[_]| Ok(Rounds::read(dirs, probes::registry()).map_err(invalid)?.list);
        let (base, new): (Vec<_>, Vec<_>) = (read(&base)?, read(&new_dir)?);
        let new = new.first().ok_or_else(|| not_found("run in the folder"))?;
        let compared = compare(&base, new, THRESHOLD, true, &report::plan_changes).map_err(invalid)?;
        Ok(report::comparison(&compared).html().text)
    }
}

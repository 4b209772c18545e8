//! What `compare`, `history` and `fleet` are given. A round is one run, or one plan run on many hosts at once.

use std::collections::{HashMap, HashSet};

use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use serde::Serialize;

use super::read::{current_summary, read};
use crate::base::model::{Case, Registry};
use crate::results::record::{self, Acceptance, RunResult, Summary};
use crate::results::store;

#[derive(Debug, Clone)]
pub struct Round {
    pub name: String,
    pub path: Utf8PathBuf,
    /// It is a folder with a run for each host.
    pub fleet: bool,
    /// It was named by itself, and not found in a folder of runs.
    pub named: bool,
    pub members: Vec<Member>,
    pub absent: Vec<Absent>,
}

#[derive(Debug, Clone)]
pub struct Member {
    /// Its folder's name in a fleet, and otherwise what the machine calls itself.
    pub host: String,
    pub path: Utf8PathBuf,
    pub summary: Summary,
    /// Its owner has accepted it, or the fleet that it belongs to.
    pub accepted: Option<Acceptance>,
}

/// The same for every copy of a run, wherever it lies and whatever it is named.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Identity<'a> {
    run_id: &'a str,
    started: Option<jiff::Timestamp>,
    host: Option<&'a str>,
    /// An imported run may have no id or start of its own.
    first_value: Option<u64>,
}

impl Member {
    pub fn identity(&self) -> Identity<'_> {
        let Summary { run_id, started, about, results, .. } = &self.summary;
        let first_value = results.iter().find_map(|result| result.values.first()).map(|value| value.to_bits());
        Identity { run_id, started: *started, host: about.host.as_deref(), first_value }
    }
}

/// A host that has no run to read.
#[derive(Debug, Clone, Serialize)]
pub struct Absent {
    pub host: String,
    pub reason: String,
}

/// A result's key and unit, as they appear in JSON.
#[derive(Debug, Clone, Serialize)]
pub struct Subject {
    pub entry: String,
    pub metric: String,
    pub case: Case,
    pub condition: String,
    pub unit: String,
    /// As a person reads it: `dram read (size=4 GiB) under cpu50`.
    pub title: String,
}

impl From<&RunResult> for Subject {
    fn from(result: &RunResult) -> Self {
        let RunResult { entry, metric, case, condition, unit, .. } = result.clone();
        Self { entry, metric, case, condition, unit, title: result.title() }
    }
}

#[derive(Debug, Default)]
pub struct Rounds {
    pub list: Vec<Round>,
    /// Why each run in a folder that could not be read was left out.
    pub passed_over: Vec<String>,
}

impl Round {
    pub fn started(&self) -> Option<jiff::Timestamp> {
        // A round in which every host was down has only its folder's name to go by.
        let named = || jiff::Timestamp::strptime("%Y%m%dT%H%M%SZ%z", format!("{}+0000", self.name.get(..16)?)).ok();
        self.members.iter().filter_map(|member| member.summary.started).min().or_else(named)
    }

    pub fn is_at(&self, other: &Self) -> bool {
        resolved(&self.path) == resolved(&other.path)
    }

    pub fn is_accepted(&self) -> bool {
        !self.members.is_empty() && self.members.iter().all(|member| member.accepted.is_some())
    }

    /// Its plan's name. Null for a fleet of which no run came back.
    pub fn plan(&self) -> Option<&str> {
        self.members.first().map(|member| member.summary.plan.as_str())
    }
}

fn resolved(path: &Utf8Path) -> Utf8PathBuf {
    path.canonicalize_utf8().unwrap_or_else(|_| path.to_owned())
}

fn name_of(path: &Utf8Path) -> String {
    resolved(path).file_name().unwrap_or_default().to_owned()
}

fn is_run(path: &Utf8Path) -> bool {
    [record::MANIFEST_FILE, record::PROBE_FILE, record::SUMMARY_FILE].iter().any(|file| path.join(file).is_file())
}

/// What a folder holds that may be a run or a fleet of them, by name, and each once however many links lead to it.
fn children(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let all = folder.read_dir_utf8().into_iter().flatten().flatten().filter(|it| !it.file_name().starts_with('.'));
    let mut paths: Vec<Utf8PathBuf> = all.map(|entry| entry.into_path()).collect();
    paths.retain(|path| path.is_dir() || path.extension() == Some("json") && !path.ends_with(record::HOSTS_FILE));
    paths.sort_by_cached_key(|path| (path.is_symlink(), path.clone()));
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(resolved(path)));
    paths
}

/// A fleet's runs are named after hosts, and a folder of runs names them after the time: `20260102T030405Z-nightly`.
fn is_fleet(folder: &Utf8Path) -> bool {
    let stamped = |path: &Utf8PathBuf| {
        let stamp = path.file_name().and_then(|name| name.get(..16)).unwrap_or_default();
        jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", stamp).is_ok()
    };
    let runs = || children(folder).into_iter().filter(|path| is_run(path)).collect::<Vec<_>>();
    folder.join(record::HOSTS_FILE).is_file() || matches!(runs(), runs if !runs.is_empty() && !runs.iter().any(stamped))
}

fn acceptance(path: &Utf8Path) -> Option<Acceptance> {
    store::read_json(&path.join(record::ACCEPTED_FILE)).ok()
}

fn member(path: &Utf8Path, registry: &Registry) -> Result<Member, store::Error> {
    let summary = current_summary(path, registry).map_or_else(|| read(path, registry).map(|run| run.summary), Ok)?;
    Ok(Member {
        host: summary.about.host.clone().unwrap_or_else(|| name_of(path)),
        path: path.to_owned(),
        summary,
        accepted: acceptance(path),
    })
}

fn fleet(folder: &Utf8Path, only_host: Option<&str>, registry: &Registry) -> Result<Round, store::Error> {
    let mut absent = Vec::new();
    let read = |path: &Utf8PathBuf| (path.file_name().unwrap_or_default().to_owned(), member(path, registry));
    let is_wanted = |path: &Utf8Path| only_host.is_none_or(|host| path.file_name() == Some(host));
    let hosts: Vec<_> = children(folder).par_iter().filter(|path| is_wanted(path) && is_run(path)).map(read).collect();
    let mut members = Vec::new();
    for (host, member) in hosts {
        match member {
            Ok(member) => {
                members.push(Member { host, accepted: member.accepted.or_else(|| acceptance(folder)), ..member })
            }
            Err(error) => absent.push(Absent { host, reason: error.to_string() }),
        }
    }
    absent.extend(listed(folder)?);
    let mut named: HashSet<String> = members.iter().map(|member| member.host.clone()).collect();
    absent.retain(|it| named.insert(it.host.clone()));
    Ok(Round { name: name_of(folder), path: folder.to_owned(), fleet: true, named: false, members, absent })
}

/// Each host that `hosts.json` lists, and how it fared. Only that is read of the file, which may be of any version.
fn listed(folder: &Utf8Path) -> Result<Vec<Absent>, store::Error> {
    #[derive(serde::Deserialize)]
    struct Listed {
        hosts: Vec<record::Host>,
    }
    let file = folder.join(record::HOSTS_FILE);
    let hosts = if file.exists() { store::read_json::<Listed>(&file)?.hosts } else { Vec::new() };
    let outcome = |host: record::Host| {
        let status = if host.status.is_finished() { "its folder is missing".into() } else { host.status.to_string() };
        Absent { host: host.folder, reason: host.reason.map_or(status.clone(), |why| format!("{status}: {why}")) }
    };
    Ok(hosts.into_iter().map(outcome).collect())
}

fn round(path: &Utf8Path, only_host: Option<&str>, registry: &Registry) -> Result<Round, store::Error> {
    if !is_run(path) && is_fleet(path) {
        return fleet(path, only_host, registry);
    }
    let members = vec![member(path, registry)?];
    let name = if path.is_file() { members[0].summary.run_id.clone() } else { name_of(path) };
    Ok(Round { name, path: path.to_owned(), fleet: false, named: false, members, absent: Vec::new() })
}

impl Rounds {
    /// Each path is a run, a summary kept from one, a fleet's folder, or a folder of any of these.
    pub fn read(paths: &[Utf8PathBuf], registry: &Registry) -> Result<Self, store::Error> {
        let read = |path: &Utf8PathBuf| match path.is_dir() && !is_run(path) && !is_fleet(path) {
            true => Self::in_folder(path, registry),
            false => {
                Ok(Self { list: vec![Round { named: true, ..round(path, None, registry)? }], passed_over: Vec::new() })
            }
        };
        let mut all = Self::default();
        for rounds in paths.par_iter().map(read).collect::<Vec<_>>() {
            let rounds = rounds?;
            all.list.extend(rounds.list);
            all.passed_over.extend(rounds.passed_over);
        }
        let named: HashSet<_> =
            all.list.iter().filter(|round| round.named).map(|round| resolved(&round.path)).collect();
        let mut seen = HashSet::new();
        all.list.retain(|round| {
            let path = resolved(&round.path);
            (round.named || !named.contains(&path)) && seen.insert(path)
        });
        Ok(all)
    }

    /// The rounds in `folder`, whatever they are named, the oldest first.
    pub fn in_folder(folder: &Utf8Path, registry: &Registry) -> Result<Self, store::Error> {
        Self::of_host(folder, None, registry)
    }

    /// As [`Self::in_folder`], but of each fleet only the run of `host` is read, if one is named.
    pub fn of_host(folder: &Utf8Path, host: Option<&str>, registry: &Registry) -> Result<Self, store::Error> {
        let mut rounds = Self::default();
        for read in children(folder).par_iter().map(|path| round(path, host, registry)).collect::<Vec<_>>() {
            match read {
                Ok(round) => rounds.list.push(round),
                Err(store::Error::NotARun(_)) => {}
                Err(error) => rounds.passed_over.push(error.to_string()),
            }
        }
        rounds.list.sort_by_cached_key(Round::started);
        // A copy of a run, such as one that was kept under a name, is not a further run.
        let mut seen = HashSet::new();
        let mut by_merit: Vec<usize> = (0..rounds.list.len()).collect();
        by_merit.sort_by_key(|at| !rounds.list[*at].is_accepted());
        let is_copy = |at: &usize| matches!(&rounds.list[*at].members[..], [only] if !rounds.list[*at].fleet && !seen.insert(only.identity()));
        let copies: HashSet<usize> = by_merit.into_iter().filter(is_copy).collect();
        rounds.list = rounds
            .list
            .into_iter()
            .enumerate()
            .filter(|(at, _)| !copies.contains(at))
            .map(|(_, round)| round)
            .collect();
        if rounds.list.is_empty() { Err(store::Error::NotARun(folder.to_owned())) } else { Ok(rounds) }
    }
}

/// Gives the name by which a run is paired with those of other rounds. Hosts are told apart only when a fleet is among
/// the rounds, since a container has a new host name each time. A lone run then takes the name that a fleet has for it.
pub fn pairing<'a>(rounds: &[&'a Round]) -> impl Fn(&Round, &Member) -> Option<String> + use<'a> {
    let fleets = || rounds.iter().filter(|round| round.fleet);
    let alias = |member: &'a Member| Some((member.summary.about.host.as_deref()?, member.host.as_str()));
    let aliases: HashMap<&str, &str> = fleets().flat_map(|round| &round.members).filter_map(alias).collect();
    let by_host = fleets().count() > 0;
    move |round, member| {
        let alias = aliases.get(member.host.as_str()).filter(|_| !round.fleet);
        by_host.then(|| alias.map_or(member.host.clone(), |alias| (*alias).to_owned()))
    }
}

//! One plan on many machines, through the system's OpenSSH or Slurm. There is no daemon and no scheduler here.
//!
//! The echolock that the user started is the controller. It starts an [`agent`] on each host, which runs the plan with
//! its own supervisor, in a folder that it keeps until the whole run has come back. A failure on one host becomes that
//! host's status, and never fails the call.

mod agent;
mod invocation;
mod localise;
mod outcome;
mod protocol;
mod service;
mod slurm;
mod ssh;
mod tracker;

use std::collections::HashSet;

pub use agent::serve;
use camino::{Utf8Path, Utf8PathBuf};
use tracker::HostTracker;

use crate::base::model::{Plan, is_host_name};
use crate::results::record::{self, Host, HostFlags, HostStatus, Hosts, Via};
use crate::results::store::HostsDir;
use crate::run::runner::{Error, Resume, Stop};
use crate::run::ssh::launch;
pub use crate::run::ssh::launch::HOST_COMMAND;

/// Where a plan is to run.
#[derive(Debug, Clone)]
pub enum Target {
    Ssh { hosts: Vec<String>, config: Option<Utf8PathBuf> },
    Slurm { nodelist: Option<String>, partition: Option<String>, sbatch_args: Vec<String> },
}

#[derive(Debug)]
pub enum Notice<'a> {
    Started {
        dir: &'a Utf8Path,
        hosts: usize,
    },
    /// Its status or its reason has changed.
    Host(&'a Host),
    /// A line that a host printed.
    Output {
        host: &'a Host,
        line: &'a str,
    },
    Warning(&'a str),
}

pub type Observer<'a> = &'a mut dyn FnMut(Notice);

#[derive(Debug)]
pub struct Finished {
    pub dir: Utf8PathBuf,
    pub hosts: Vec<Host>,
}

/// Runs `plan` on every host of `target`, into a new folder under `out`.
pub fn run(
    plan: Plan,
    flags: HostFlags,
    target: Target,
    out: &Utf8Path,
    stop: &Stop,
    observer: Observer,
) -> Result<Finished, Error> {
    let (names, via) = match target {
        Target::Ssh { hosts, config } => {
            (hosts, Via::Ssh { config: config.map(|path| camino::absolute_utf8(&path).unwrap_or(path)) })
        }
        Target::Slurm { nodelist, partition, sbatch_args } => {
            slurm::check_args(&sbatch_args)?;
            (slurm::choose(nodelist.as_deref(), partition.as_deref())?, Via::Slurm { partition, sbatch_args })
        }
    };
    let waiting =
        |name: String| Host { folder: folder_of(&name), name, status: HostStatus::Waiting, reason: None, job: None };
    let mut hosts = Hosts {
        v: record::VERSION,
        run_id: String::new(),
        echolock: launch::VERSION.into(),
        started: jiff::Timestamp::now(),
        token: format!("{:016x}", fastrand::u64(..)),
        via,
        hosts: names.into_iter().map(waiting).collect(),
        flags: flags.clone(),
        plan,
    };
    check(&hosts)?;
    let dir = HostsDir::create(out, &mut hosts)?;
    dir.link_as_latest().unwrap_or_else(|error| observer(Notice::Warning(&error.to_string())));
    let how = Resume { retry: false, deadline_s: hosts.plan.policy.deadline_s };
    Ok(drive(HostTracker::new(dir, hosts, flags, how, observer), stop))
}

/// Finishes the hosts of the folder `path` that are not finished. `more` adds to the flags that the run began with.
pub fn resume(
    path: &Utf8Path,
    how: Resume,
    more: HostFlags,
    stop: &Stop,
    observer: Observer,
) -> Result<Finished, Error> {
    // `latest` may come to point elsewhere while this runs.
    let path = if path.is_symlink() { path.canonicalize_utf8().unwrap_or_else(|_| path.into()) } else { path.into() };
    let (dir, hosts) = HostsDir::reopen(&path, crate::probes::registry())?;
    if hosts.hosts.iter().any(|host| !host.status.is_finished()) {
        check(&hosts)?;
    }
    let began = hosts.flags.clone();
    let flags = HostFlags {
        any_board: began.any_board,
        force: more.force || began.force,
        no_telemetry: more.no_telemetry || began.no_telemetry,
        kmsg: more.kmsg.or(began.kmsg),
        sysroot: more.sysroot.or(began.sysroot),
    };
    Ok(drive(HostTracker::new(dir, hosts, flags, how, observer), stop))
}

fn drive(mut tracker: HostTracker, stop: &Stop) -> Finished {
    let pending = tracker.begin();
    match tracker.invocation.via.clone() {
        _ if pending.is_empty() => {}
        Via::Ssh { config } => ssh::drive(&mut tracker, &pending, config.as_deref(), stop),
        Via::Slurm { partition, sbatch_args } => {
            slurm::drive(&mut tracker, &pending, partition.as_deref(), &sbatch_args, stop);
        }
    }
    tracker.finish()
}

fn folder_of(name: &str) -> String {
    let name = name.strip_prefix("ssh://").unwrap_or(name);
    name.rsplit('@').next().unwrap_or(name).replace([':', '%', '[', ']'], "_")
}

/// The checks that can refuse the whole run.
fn check(hosts: &Hosts) -> Result<(), Error> {
    let mut folders = HashSet::new();
    for Host { name, folder, .. } in &hosts.hosts {
        let safe_folder = folder.starts_with(|c: char| c.is_alphanumeric() || c == '_') && folder != record::HOSTS_FILE;
        if !is_host_name(name) || !safe_folder || *folder != folder_of(name) {
            let forms = "write HOST, USER@HOST or ssh://HOST:PORT, with commas between";
            return Err(Error::Invalid(format!("{name:?} is not a host name; {forms}")));
        } else if !folders.insert(folder) {
            return Err(Error::Invalid(format!("the host {folder} is named twice")));
        }
    }
    if hosts.token.is_empty() || !hosts.token.chars().all(|c| c.is_ascii_hexdigit()) {
        return Err(Error::Invalid(format!("{} is damaged: its token is not hexadecimal", record::HOSTS_FILE)));
    }
    match (&hosts.via, hosts.hosts.first()) {
        (_, None) => Err(Error::Invalid("no host is named".into())),
        (Via::Ssh { config }, Some(host)) => Ok(crate::run::ssh::settings(config.as_deref(), &host.name).map(drop)?),
        (Via::Slurm { .. }, _) => slurm::check_reachable(),
    }
}

//! Hosts under Slurm: a job for each node, which works in a folder that the node shares with this host.
//!
//! Every job of a run has the same name, made from the run's token. The jobs survive a crash of echolock here, and
//! `resume` finds them again by that name.

mod cluster;
mod job;
mod request;
mod state;

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use std::{io, thread};

pub use cluster::choose;
use cluster::{Node, Queued};
use job::Job;
use request::Request;
pub use request::check_args;
use state::{Availability, JobState};

use super::launch;
use super::outcome::HostOutcome;
use super::protocol::RunLocation;
use super::tracker::HostTracker;
use crate::results::record::HostStatus;
use crate::results::store;
use crate::run::runner::{Error, Stop};

const SCRIPT_FILE: &str = "start.sh";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Each query is load on slurmctld, so the interval between them grows from the first of these to the second.
const QUERY_INTERVALS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(15)];

/// How long slurmctld may be unreachable before the jobs are left for `resume` to find.
const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// How long cancelled jobs may take to end. Slurm's own `KillWait` is 30 s by default.
const CANCEL_LIMIT: Duration = Duration::from_secs(60);

pub fn check_reachable() -> Result<(), Error> {
    cluster::nodes(None).map(drop)
}

struct Jobs<'a, 'b> {
    tracker: &'a mut HostTracker<'b>,
    name: String,
    partition: Option<&'a str>,
    live: Vec<Job>,
}

pub fn drive(
    tracker: &mut HostTracker,
    pending: &[usize],
    partition: Option<&str>,
    sbatch_args: &[String],
    stop: &Stop,
) {
    let name = format!("echolock-{}", tracker.invocation.token);
    let mut jobs = Jobs { tracker, name, partition, live: Vec::new() };
    match jobs.submit_all(pending, sbatch_args, stop) {
        Ok(()) => jobs.follow(stop),
        Err(why) => {
            pending.iter().for_each(|&index| jobs.tracker.end(index, HostOutcome::new(HostStatus::Unusable, &why)))
        }
    }
}

impl Jobs<'_, '_> {
    fn submit_all(&mut self, pending: &[usize], sbatch_args: &[String], stop: &Stop) -> anyhow::Result<()> {
        let nodes = cluster::by_name(cluster::nodes(self.partition)?);
        let earlier = cluster::jobs(&self.name)?.into_iter().filter(|(_, queued)| !queued.state.is_over());
        let earlier: HashMap<String, u64> = earlier.map(|(id, queued)| (queued.node, id)).collect();
        self.install_files()?;
        let request = Request::of(&self.tracker.invocation.plan);
        for &index in pending {
            let host = self.tracker.host(index);
            let folder = self.tracker.invocation.work_dir().join(&host.folder);
            let id = match (earlier.get(&host.name), nodes.get(&host.name)) {
                (Some(&id), _) => Ok(id),
                _ if stop.signal().is_some() => Err(HostOutcome::new(HostStatus::Interrupted, "it was not begun")),
                (_, None) => Err(HostOutcome::new(HostStatus::Down, "Slurm no longer lists it")),
                (_, Some(Node { availability: Availability::OutOfService(why), .. })) => {
                    Err(HostOutcome::new(HostStatus::Down, why))
                }
                // A node that is only not responding gets its job, which waits a limited time for it in `update_jobs`.
                (_, Some(node)) => {
                    let options = request.options(&self.name, node, self.partition.is_some(), sbatch_args);
                    self.submit(index, options).map_err(|why| HostOutcome::new(HostStatus::Unusable, why))
                }
            };
            match id {
                Ok(id) => {
                    self.tracker.set_job(index, id);
                    self.live.push(Job::new(index, id, folder));
                }
                Err(outcome) => self.tracker.end(index, outcome),
            }
            self.tracker.save_when_due();
        }
        Ok(())
    }

    /// Puts the start script and this binary where the nodes see them.
    fn install_files(&self) -> anyhow::Result<()> {
        let work = self.tracker.invocation.work_dir();
        fs::create_dir_all(&work)?;
        store::replace_file(&work.join(SCRIPT_FILE), |file| file.write_all(launch::SCRIPT.as_bytes()))?;
        let copy = work.join(launch::copy_name_and_size().0);
        if !copy.exists() {
            store::replace_file(&copy, |file| io::copy(&mut launch::own_binary()?, file).map(drop))?;
        }
        Ok(fs::set_permissions(copy, Permissions::from_mode(0o755))?)
    }

    fn submit(&self, index: usize, options: Vec<String>) -> anyhow::Result<u64> {
        let (invocation, host) = (&self.tracker.invocation, self.tracker.host(index));
        let folder = invocation.work_dir().join(&host.folder);
        fs::create_dir_all(&folder)?;
        fs::write(
            folder.join(job::REQUEST_FILE),
            invocation.request_line(host, RunLocation::SharedFolder(folder.clone()))?,
        )?;
        // The log is created now, since NFS caches for a while that a file was missing.
        fs::write(folder.join(job::LOG_FILE), "")?;
        let mut sbatch = cluster::sbatch();
        sbatch.args(options).arg(invocation.work_dir().join(SCRIPT_FILE));
        let stdout = cluster::stdout_of(sbatch.args(launch::arguments()).arg(folder))?;
        // `id` or `id;cluster`, after whatever a site's filter prints.
        let id = stdout.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        id.ok_or_else(|| anyhow::anyhow!("sbatch gave no job id: {}", stdout.trim()))
    }

    fn follow(&mut self, stop: &Stop) {
        let (mut interval, mut last_reply, mut stopped, mut cancelled) =
            (QUERY_INTERVALS[0], Instant::now(), None, false);
        while !self.live.is_empty() {
            if stop.signal().is_some() {
                let ids: Vec<_> = self.live.iter().map(|job| job.id).collect();
                if stopped.get_or_insert_with(Instant::now).elapsed() > CANCEL_LIMIT {
                    return self.abandon(HostStatus::Interrupted, "had not ended a minute after it was cancelled");
                }
                let failed = |why: &Error| self.tracker.warn(&format!("cannot cancel the jobs {}: {why}", self.name));
                cancelled = cancelled || cluster::cancel(&self.name, &ids).inspect_err(failed).is_ok();
                interval = QUERY_INTERVALS[0];
            }
            match cluster::jobs(&self.name) {
                Ok(queue) => {
                    last_reply = Instant::now();
                    self.update_jobs(&queue);
                }
                Err(why) if last_reply.elapsed() > OUTAGE_LIMIT => {
                    return self.abandon(HostStatus::CutOff, &format!("may still be running: {why}"));
                }
                Err(why) => self.tracker.warn(&format!("{why}; asking again")),
            }
            let until = Instant::now() + interval;
            while !self.live.is_empty() && Instant::now() < until && stop.signal().is_some() == stopped.is_some() {
                thread::sleep(POLL_INTERVAL);
                self.tracker.save_when_due();
            }
            interval = interval.mul_f64(1.1).min(QUERY_INTERVALS[1]);
        }
    }

    fn update_jobs(&mut self, queue: &HashMap<u64, Queued>) {
        let any_waits = queue.values().any(|queued| queued.state.waits_for_node());
        let nodes = any_waits.then(|| cluster::nodes(self.partition).ok()).flatten();
        let nodes = cluster::by_name(nodes.unwrap_or_default());
        for mut job in std::mem::take(&mut self.live) {
            job.read_log(self.tracker);
            let queued = queue.get(&job.id);
            let Some(queued) = queued.filter(|queued| !queued.state.is_over()) else {
                let outcome = job.outcome(queued.map(|queued| &queued.state));
                job.conclude(outcome, self.tracker);
                continue;
            };
            let availability = match queued.state.waits_for_node() {
                true => nodes.get(&self.tracker.host(job.index).name).map(|node| &node.availability),
                false => Some(&Availability::Available),
            };
            match (availability.and_then(|node| job.node_wait.give_up(node, Instant::now())), &queued.state) {
                // Slurm would keep the job until someone repairs the node.
                (Some(why), _) if cluster::cancel(&self.name, &[job.id]).is_ok() => {
                    let status = if queued.state == JobState::Pending { HostStatus::Down } else { HostStatus::CutOff };
                    job.conclude(HostOutcome::new(status, why), self.tracker);
                    continue;
                }
                (_, JobState::Pending) => {
                    let why = Some(&queued.reason).filter(|why| *why != "None").map(|why| format!(" ({why})"));
                    let reason = format!("job {} is queued{}", job.id, why.unwrap_or_default());
                    self.tracker.set(job.index, HostStatus::Waiting, Some(reason));
                }
                (_, JobState::Running) => self.tracker.set(job.index, HostStatus::Running, None),
                _ => {}
            }
            self.live.push(job);
        }
    }

    fn abandon(&mut self, status: HostStatus, why: &str) {
        for job in std::mem::take(&mut self.live) {
            let outcome = HostOutcome::new(status, format!("job {} {why}", job.id));
            job.conclude(outcome, self.tracker);
        }
    }
}

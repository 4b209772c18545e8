//! Hosts under Slurm: a job for each node, which works in a folder that the node shares with this host.
//!
//! Jobs are known by the run's name for them. So they outlive a crash here, and `resume` takes them up again.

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
use super::protocol::{Ending, Place};
use super::roster::Roster;
use crate::results::record::HostStatus;
use crate::results::store;
use crate::run::runner::{Error, Stop};

const SCRIPT_FILE: &str = "start.sh";
const TURN: Duration = Duration::from_millis(100);

/// Every question is load on the controller, so the gaps grow from the first of these to the second.
const GAPS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(15)];

/// How long the controller may be silent before its jobs are left to `resume`.
const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// For cancelled jobs to end. Slurm's own `KillWait` is 30 s by default.
const CANCEL_LIMIT: Duration = Duration::from_secs(60);

pub fn check_reachable() -> Result<(), Error> {
    cluster::nodes(None).map(drop)
}

struct Jobs<'a, 'b> {
    roster: &'a mut Roster<'b>,
    name: String,
    partition: Option<&'a str>,
    live: Vec<Job>,
}

pub fn drive(roster: &mut Roster, due: &[usize], partition: Option<&str>, sbatch_args: &[String], stop: &Stop) {
    let name = format!("echolock-{}", roster.sitting.token);
    let mut jobs = Jobs { roster, name, partition, live: Vec::new() };
    match jobs.submit_all(due, sbatch_args, stop) {
        Ok(()) => jobs.follow(stop),
        Err(why) => due.iter().for_each(|&at| jobs.roster.end(at, Ending::new(HostStatus::Unusable, &why))),
    }
}

impl Jobs<'_, '_> {
    fn submit_all(&mut self, due: &[usize], sbatch_args: &[String], stop: &Stop) -> anyhow::Result<()> {
        let nodes = cluster::by_name(cluster::nodes(self.partition)?);
        let earlier = cluster::jobs(&self.name)?.into_iter().filter(|(_, queued)| !queued.state.is_over());
        let earlier: HashMap<String, u64> = earlier.map(|(id, queued)| (queued.node, id)).collect();
        self.lay_out()?;
        let request = Request::of(&self.roster.sitting.plan);
        for &at in due {
            let host = self.roster.host(at);
            let folder = self.roster.sitting.work().join(&host.folder);
            let id = match (earlier.get(&host.name), nodes.get(&host.name)) {
                (Some(&id), _) => Ok(id),
                _ if stop.signal().is_some() => Err(Ending::new(HostStatus::Interrupted, "it was not begun")),
                (_, None) => Err(Ending::new(HostStatus::Down, "Slurm no longer lists it")),
                (_, Some(Node { availability: Availability::OutOfService(why), .. })) => {
                    Err(Ending::new(HostStatus::Down, why))
                }
                // A node that is only not responding gets its job, which waits a limited time for it in `review`.
                (_, Some(node)) => {
                    let options = request.options(&self.name, node, self.partition.is_some(), sbatch_args);
                    self.submit(at, options).map_err(|why| Ending::new(HostStatus::Unusable, why))
                }
            };
            match id {
                Ok(id) => {
                    self.roster.set_job(at, id);
                    self.live.push(Job::new(at, id, folder));
                }
                Err(ending) => self.roster.end(at, ending),
            }
            self.roster.save_when_due();
        }
        Ok(())
    }

    /// Puts the start script and this binary where the nodes see them.
    fn lay_out(&self) -> anyhow::Result<()> {
        let work = self.roster.sitting.work();
        fs::create_dir_all(&work)?;
        store::replace_file(&work.join(SCRIPT_FILE), |file| file.write_all(launch::SCRIPT.as_bytes()))?;
        let copy = work.join(launch::copy().0);
        if !copy.exists() {
            store::replace_file(&copy, |file| io::copy(&mut launch::own_binary()?, file).map(drop))?;
        }
        Ok(fs::set_permissions(copy, Permissions::from_mode(0o755))?)
    }

    fn submit(&self, at: usize, options: Vec<String>) -> anyhow::Result<u64> {
        let (sitting, host) = (&self.roster.sitting, self.roster.host(at));
        let folder = sitting.work().join(&host.folder);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(job::ORDER_FILE), sitting.order(host, Place::Shared(folder.clone()))?)?;
        // Made here, since NFS remembers for a while that a file was missing.
        fs::write(folder.join(job::LOG_FILE), "")?;
        let mut sbatch = launch::tool("sbatch");
        sbatch.env_remove("SBATCH_WAIT").args(options).arg(sitting.work().join(SCRIPT_FILE));
        let said = launch::ask(sbatch.args(launch::arguments()).arg(folder))?;
        // `id` or `id;cluster`, after whatever a site's filter prints.
        let id = said.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        id.ok_or_else(|| anyhow::anyhow!("sbatch gave no job id: {}", said.trim()))
    }

    fn follow(&mut self, stop: &Stop) {
        let (mut gap, mut answered, mut stopped, mut cancelled) = (GAPS[0], Instant::now(), None, false);
        while !self.live.is_empty() {
            if stop.signal().is_some() {
                let ids: Vec<_> = self.live.iter().map(|job| job.id).collect();
                if stopped.get_or_insert_with(Instant::now).elapsed() > CANCEL_LIMIT {
                    return self.abandon(HostStatus::Interrupted, "had not ended a minute after it was cancelled");
                }
                let failed = |why: &Error| self.roster.warn(&format!("cannot cancel the jobs {}: {why}", self.name));
                cancelled = cancelled || cluster::cancel(&self.name, &ids).inspect_err(failed).is_ok();
                gap = GAPS[0];
            }
            match cluster::jobs(&self.name) {
                Ok(queue) => {
                    answered = Instant::now();
                    self.review(&queue);
                }
                Err(why) if answered.elapsed() > OUTAGE_LIMIT => {
                    return self.abandon(HostStatus::CutOff, &format!("may still be running: {why}"));
                }
                Err(why) => self.roster.warn(&format!("{why}; asking again")),
            }
            let until = Instant::now() + gap;
            while !self.live.is_empty() && Instant::now() < until && stop.signal().is_some() == stopped.is_some() {
                thread::sleep(TURN);
                self.roster.save_when_due();
            }
            gap = gap.mul_f64(1.1).min(GAPS[1]);
        }
    }

    fn review(&mut self, queue: &HashMap<u64, Queued>) {
        let any_waits = queue.values().any(|queued| queued.state.waits_for_node());
        let nodes = any_waits.then(|| cluster::nodes(self.partition).ok()).flatten();
        let nodes = cluster::by_name(nodes.unwrap_or_default());
        for mut job in std::mem::take(&mut self.live) {
            job.read_log(self.roster);
            let queued = queue.get(&job.id);
            let Some(queued) = queued.filter(|queued| !queued.state.is_over()) else {
                let ending = job.ending(queued.map(|queued| &queued.state));
                job.conclude(ending, self.roster);
                continue;
            };
            let availability = match queued.state.waits_for_node() {
                true => nodes.get(&self.roster.host(job.at).name).map(|node| &node.availability),
                false => Some(&Availability::Available),
            };
            match (availability.and_then(|node| job.node_wait.give_up(node, Instant::now())), &queued.state) {
                // Slurm would keep the job until someone repairs the node.
                (Some(why), _) if cluster::cancel(&self.name, &[job.id]).is_ok() => {
                    let status = if queued.state == JobState::Pending { HostStatus::Down } else { HostStatus::CutOff };
                    job.conclude(Ending::new(status, why), self.roster);
                    continue;
                }
                (_, JobState::Pending) => {
                    let why = Some(&queued.reason).filter(|why| *why != "None").map(|why| format!(" ({why})"));
                    let reason = format!("job {} is queued{}", job.id, why.unwrap_or_default());
                    self.roster.set(job.at, HostStatus::Waiting, Some(reason));
                }
                (_, JobState::Running) => self.roster.set(job.at, HostStatus::Running, None),
                _ => {}
            }
            self.live.push(job);
        }
    }

    fn abandon(&mut self, status: HostStatus, why: &str) {
        for job in std::mem::take(&mut self.live) {
            let ending = Ending::new(status, format!("job {} {why}", job.id));
            job.conclude(ending, self.roster);
        }
    }
}

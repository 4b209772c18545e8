//! Queries Slurm for its nodes and our jobs. Only output formats that are the same from Slurm 20.02 on are read, and
//! no accounting is needed.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use super::super::launch;
use super::state::{Availability, JobState};
use crate::run::runner::Error;

/// One node in one partition.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: String,
    pub partition: String,
    pub in_default: bool,
    pub gpus: usize,
    pub limit_minutes: Option<u64>,
    pub availability: Availability,
}

#[derive(Debug, Clone)]
pub struct Queued {
    pub state: JobState,
    pub reason: String,
    pub node: String,
}

/// Runs one of Slurm's commands, and gives its stdout.
pub fn stdout_of(command: &mut Command) -> Result<String, Error> {
    Ok(launch::stdout_of(command, "Slurm's commands, as a login node has them")?)
}

/// A Slurm command without the user's environment variables for it, such as `SQUEUE_PARTITION`, which would hide jobs
/// and nodes.
fn query(name: &str) -> Command {
    let mut command = launch::tool(name);
    let prefix = format!("{}_", name.to_uppercase());
    for (key, _) in std::env::vars_os().filter(|(key, _)| key.to_string_lossy().starts_with(&prefix)) {
        command.env_remove(key);
    }
    command.env_remove("SLURM_CLUSTERS");
    command
}

/// sbatch without the variables that would send a job elsewhere, multiply it, change its GPUs, or wait for it. Those
/// that a site may need, such as `SBATCH_ACCOUNT` and `SBATCH_QOS`, stay.
pub fn sbatch() -> Command {
    let mut command = launch::tool("sbatch");
    let names = ["PARTITION", "CLUSTERS", "ARRAY_INX", "WAIT", "GRES", "TRES_PER_TASK"];
    let gpus = ["GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"];
    names.iter().chain(&gpus).for_each(|name| _ = command.env_remove(format!("SBATCH_{name}")));
    command.env_remove("SLURM_CLUSTERS");
    command
}

/// The nodes of `partition`, or else of every partition.
pub fn nodes(partition: Option<&str>) -> Result<Vec<Node>, Error> {
    let list = |scope: &[String]| {
        let listing =
            stdout_of(query("sinfo").args(["--noheader", "--Node", "--format=%N|%P|%T|%G|%l|%E"]).args(scope));
        listing.map_err(|why| Error::Unavailable(why.to_string()))
    };
    // `--all`, which `--partition` implies, adds the hidden partitions and those that are closed to the user. So the plain
    // list comes first.
    let listing = match partition {
        Some(partition) => list(&[format!("--partition={partition}")])?,
        None => list(&[])? + &list(&["--all".into()])?,
    };
    Ok(listing.lines().filter_map(parse_node).collect())
}

/// One entry for each node. For a node in several partitions, the default partition is preferred, and then the first.
pub fn by_name(mut nodes: Vec<Node>) -> HashMap<String, Node> {
    nodes.reverse();
    nodes.sort_by_key(|node| node.in_default);
    nodes.into_iter().map(|node| (node.name.clone(), node)).collect()
}

/// The nodes of `nodelist`, or else all of the partition's, or else of the default partition.
pub fn choose(nodelist: Option<&str>, partition: Option<&str>) -> Result<Vec<String>, Error> {
    let all = nodes(partition)?;
    let scope = partition.map_or("Slurm".into(), |partition| format!("the partition {partition}"));
    let mut names: Vec<String> = match nodelist {
        Some(list) if list.starts_with('-') => return Err(Error::Invalid(format!("{list:?} is not a list of nodes"))),
        Some(list) => {
            stdout_of(query("scontrol").args(["show", "hostnames", list]))?.lines().map(String::from).collect()
        }
        None => {
            all.iter().filter(|node| partition.is_some() || node.in_default).map(|node| node.name.clone()).collect()
        }
    };
    let (known, mut seen) = (by_name(all), HashSet::new());
    names.retain(|name| seen.insert(name.clone()));
    match names.iter().find(|name| !known.contains_key(*name)) {
        Some(name) => Err(Error::Invalid(format!("{scope} has no node {name}; `sinfo --Node` lists them"))),
        None if names.is_empty() => {
            Err(Error::Invalid(format!("{scope} gives no nodes; name some with --nodelist or --partition")))
        }
        None => Ok(names),
    }
}

fn parse_node(line: &str) -> Option<Node> {
    let [name, partition, state, gres, limit, reason] = line.splitn(6, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Node {
        name: name.into(),
        partition: partition.trim_end_matches('*').into(),
        in_default: partition.ends_with('*'),
        gpus: gpus(gres),
        limit_minutes: minutes(limit),
        availability: Availability::parse(state, reason),
    })
}

/// The number of GPUs in a GRES list such as `gpu:h100:8(S:0,1),shard:16`.
fn gpus(gres: &str) -> usize {
    let count = |item: &str| item.split('(').next()?.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<usize>().ok();
    gres.split(',').filter_map(count).sum()
}

/// The minutes in a time limit written as `[[days-]hours:]minutes:seconds`; `None` for `infinite`.
fn minutes(limit: &str) -> Option<u64> {
    let fields = limit.rsplit([':', '-']).skip(1).zip([1, 60, 24 * 60]);
    fields.map(|(field, worth)| Some(field.parse::<u64>().ok()? * worth)).sum::<Option<u64>>().filter(|&sum| sum > 0)
}

/// The user's jobs of this name, by id. Slurm forgets a job some minutes after its end.
pub fn jobs(name: &str) -> Result<HashMap<u64, Queued>, Error> {
    let flags = ["--noheader", "--all", "--me", "--states=all", "--format=%A|%T|%n|%r"];
    let parse = |line: &str| {
        let [id, state, node, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
        Some((id.parse().ok()?, Queued { state: state.parse().ok()?, reason: reason.into(), node: node.into() }))
    };
    Ok(stdout_of(query("squeue").args(flags).arg(format!("--name={name}")))?.lines().filter_map(parse).collect())
}

/// Slurm reuses job ids, so a job is cancelled only if it has the name too.
pub fn cancel(name: &str, ids: &[u64]) -> Result<(), Error> {
    if ids.is_empty() {
        return Ok(());
    }
    stdout_of(query("scancel").arg(format!("--name={name}")).args(ids.iter().map(u64::to_string))).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_read_with_its_gpus_its_limit_and_its_availability() {
        let node = parse_node("g1|gpu*|mixed|gpu:h100:4(S:0,1),gpu:2,shard:16|1-02:30:00|none").unwrap();
        assert_eq!((node.in_default, node.gpus, node.limit_minutes), (true, 6, Some(1590)));
        assert_eq!(node.availability, Availability::Available);
        let node = parse_node("c1|cpu|down*|(null)|infinite|fan | psu").unwrap();
        assert_eq!((node.in_default, node.gpus, node.limit_minutes), (false, 0, None));
        let why = "Slurm has it as down and not responding: fan | psu";
        assert_eq!(node.availability, Availability::OutOfService(why.into()));
        let asleep = parse_node("c2|cpu|idle~|(null)|30:00|none").unwrap();
        assert_eq!((asleep.limit_minutes, asleep.availability), (Some(30), Availability::Available));
    }
}

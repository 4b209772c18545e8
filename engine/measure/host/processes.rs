//! Decides which of the processes that a driver lists on a GPU are ours.
//!
//! Normally a process is ours if it descends from this one. Inside a container the driver may list the host's pids,
//! which cannot be matched to ours. Our workers are then recognised by count: if N of our descendants have a GPU open,
//! N newly listed pids are taken to be ours. A pid that was listed before we had any worker is never ours.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::gpu::Client;
use super::root::{Root, numbered, text};
use super::sensor::{Sensor, lock};
use crate::results::record::GpuProcess;

/// How long a new pid in a container is left undecided. It may be a worker of ours that is exiting: that has closed its
/// files, but the driver lists it for a moment longer.
const UNDECIDED_LIMIT: Duration = Duration::from_millis(900);
const DEVICE_FILES: [&str; 3] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Owner {
    Ours,
    /// Taken to be ours by count. The pid is the host's, from outside our namespace.
    OursByCount,
    Other,
    Undecided(Instant),
}

/// What can be seen of our own process tree.
trait ProcessTree {
    fn includes(&self, pid: u32) -> bool;
    fn has_exited(&self, pid: u32) -> bool;
    /// Our descendants that have a GPU open. `None` outside a container, where ancestry is enough.
    fn gpu_users_in_container(&self) -> Option<Vec<u32>>;
}

/// The owner of each pid that was listed last time. `None` before the first listing.
#[derive(Default)]
struct KnownOwners(Option<BTreeMap<u32, Owner>>);

impl KnownOwners {
    /// Whether each pid is ours. One that has exited, or is still undecided, is left out.
    fn classify(&mut self, pids: &BTreeSet<u32>, tree: &impl ProcessTree, now: Instant) -> BTreeMap<u32, bool> {
        let first = self.0.is_none();
        let known = self.0.get_or_insert_default();
        known.retain(|pid, _| pids.contains(pid));
        for &pid in pids {
            let since = match known.get(&pid) {
                None => now,
                Some(Owner::Undecided(since)) => *since,
                Some(_) => continue,
            };
            let owner = if tree.includes(pid) {
                Owner::Ours
            } else if let Some(users) = tree.gpu_users_in_container() {
                let counted = known.values().filter(|owner| **owner == Owner::OursByCount).count();
                match users.iter().filter(|gpu_user| !pids.contains(gpu_user)).count() {
                    unlisted if unlisted > counted => Owner::OursByCount,
                    _ if first || now - since >= UNDECIDED_LIMIT => Owner::Other,
                    _ => Owner::Undecided(since),
                }
            } else if tree.has_exited(pid) {
                continue;
            } else {
                Owner::Other
            };
            known.insert(pid, owner);
        }
        let decided = known.iter().filter(|(_, owner)| !matches!(owner, Owner::Undecided(_)));
        decided.map(|(pid, owner)| (*pid, *owner != Owner::Other)).collect()
    }
}

struct Proc {
    root: Root,
    in_container: bool,
}

impl Proc {
    fn new(root: &Root) -> Self {
        // The kernel gives the first pid namespace this fixed inode.
        let first = fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new("pid:[4026531836]"));
        Self { root: root.clone(), in_container: root.is_live() && !first }
    }

    fn name(&self, pid: u32) -> Option<String> {
        let dir = self.root.join(format!("proc/{pid}"));
        // In a container, the host's pid may belong to an unrelated process, whose name must not be shown.
        let mistaken = self.in_container && fs::read_dir(dir.join("fd")).is_ok() && !holds_gpu(&dir);
        text(dir.join("comm")).filter(|_| !mistaken)
    }
}

impl ProcessTree for Proc {
    fn includes(&self, pid: u32) -> bool {
        let parent = |pid: &u32| {
            // The name before these fields may hold spaces and brackets.
            text(format!("/proc/{pid}/stat"))?.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
        };
        let captured = !self.root.is_live() && self.root.join(format!("proc/{pid}")).exists();
        !captured && std::iter::successors(Some(pid), parent).take(256).any(|pid| pid == std::process::id())
    }

    fn has_exited(&self, pid: u32) -> bool {
        // Signal 0 sends nothing, and sees the processes that `hidepid` keeps out of `/proc`.
        let gone = |pid| test_kill_process(pid) == Err(Errno::SRCH);
        self.root.is_live() && i32::try_from(pid).ok().and_then(Pid::from_raw).is_some_and(gone)
    }

    fn gpu_users_in_container(&self) -> Option<Vec<u32>> {
        // The supervisor has the device open for NVML, and holds no context.
        let gpu_user = |(pid, dir): &(u32, std::path::PathBuf)| {
            *pid != std::process::id() && self.includes(*pid) && holds_gpu(dir)
        };
        self.in_container.then(|| numbered("/proc", "").into_iter().filter(gpu_user).map(|(pid, _)| pid).collect())
    }
}

fn holds_gpu(process: &Path) -> bool {
    DEVICE_FILES.iter().any(|start| has_open(process, start))
}

/// Whether the process whose `/proc` folder this is has a file open whose path begins with `start`.
pub(super) fn has_open(process: &Path, start: &str) -> bool {
    let mut open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    open.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target.to_string_lossy().starts_with(start)))
}

/// A driver's clients, each named and marked as ours or not.
pub(super) fn identify(root: &Root, clients: Sensor<Vec<Client>>) -> Sensor<Vec<GpuProcess>> {
    let (proc, owners) = (Proc::new(root), Mutex::new(KnownOwners::default()));
    clients.and_then(move |clients| {
        let own = lock(&owners).classify(&clients.iter().map(|client| client.pid).collect(), &proc, Instant::now());
        let process = |Client { pid, kind, memory_bytes }| {
            Some(GpuProcess { pid, own: *own.get(&pid)?, name: proc.name(pid), kind, memory_bytes })
        };
        Ok(clients.into_iter().filter_map(process).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Our descendants that hold the GPU, in a container.
    struct InContainer(Vec<u32>);

    impl ProcessTree for InContainer {
        fn includes(&self, pid: u32) -> bool {
            self.0.contains(&pid)
        }

        fn has_exited(&self, _: u32) -> bool {
            true
        }

        fn gpu_users_in_container(&self) -> Option<Vec<u32>> {
            Some(self.0.clone())
        }
    }

    #[test]
    fn under_the_hosts_pids_our_workers_are_known_by_count() {
        let (mut owners, start) = (KnownOwners::default(), Instant::now());
        let mut classify = |second, listed: &[u32], ours: &[u32]| {
            let now = start + Duration::from_secs(second);
            Vec::from_iter(owners.classify(&listed.iter().copied().collect(), &InContainer(ours.to_vec()), now))
        };
        assert_eq!(classify(0, &[900], &[]), [(900, false)]);
        assert_eq!(classify(1, &[900, 901], &[7]), [(900, false), (901, true)]);
        assert_eq!(classify(2, &[901], &[]), [(901, true)], "still ours while it exits");
        assert_eq!(classify(3, &[902], &[]), [], "perhaps a short worker that is exiting");
        assert_eq!(classify(4, &[902], &[]), [(902, false)]);
        assert_eq!(
            classify(5, &[8, 903], &[8]),
            [(8, true)],
            "a worker listed under its own pid accounts for no other pid"
        );
        assert_eq!(classify(6, &[8, 903], &[8]), [(8, true), (903, false)]);
    }

    #[test]
    fn a_child_is_ours_and_our_parent_is_not() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let proc = Proc::new(&Root::live());
        assert!(proc.includes(child.id()) && !proc.has_exited(child.id()));
        assert!(!proc.includes(std::os::unix::process::parent_id()));
        child.wait().unwrap();
        assert!(proc.has_exited(child.id()));
    }
}

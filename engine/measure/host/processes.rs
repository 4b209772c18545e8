//! Whose each of a GPU's processes is: ours, or a stranger's.
//!
//! Ancestry settles it wherever the driver's pids are our own. Inside a container a driver may give the host's, and
//! then our workers are known only by count: as many new pids are ours as we have descendants holding a GPU. Whatever
//! was there at the first look, before we had any, stays a stranger.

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

/// A worker that is exiting has closed its files, and the driver lists it for a moment longer.
const DOUBT: Duration = Duration::from_millis(900);
const DEVICE_FILES: [&str; 3] = ["/dev/nvidia", "/dev/kfd", "/dev/dri/"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Whose {
    Ours,
    /// Ours by count, under a pid that is not of our namespace.
    Alias,
    Stranger,
    Unsure(Instant),
}

/// What can be seen of our own process tree.
trait Family {
    fn includes(&self, pid: u32) -> bool;
    fn has_exited(&self, pid: u32) -> bool;
    /// In a pid namespace, those of us that hold a GPU; otherwise `None`.
    fn hidden_holders(&self) -> Option<Vec<u32>>;
}

#[derive(Default)]
struct Ledger(Option<BTreeMap<u32, Whose>>);

impl Ledger {
    /// Whether each pid is ours. One that has exited, or is still in doubt, is left out.
    fn sort(&mut self, pids: &BTreeSet<u32>, family: &impl Family, now: Instant) -> BTreeMap<u32, bool> {
        let first = self.0.is_none();
        let known = self.0.get_or_insert_default();
        known.retain(|pid, _| pids.contains(pid));
        for &pid in pids {
            let since = match known.get(&pid) {
                None => now,
                Some(Whose::Unsure(since)) => *since,
                Some(_) => continue,
            };
            let whose = if family.includes(pid) {
                Whose::Ours
            } else if let Some(holders) = family.hidden_holders() {
                let aliases = known.values().filter(|whose| **whose == Whose::Alias).count();
                match holders.iter().filter(|holder| !pids.contains(holder)).count() {
                    unlisted if unlisted > aliases => Whose::Alias,
                    _ if first || now - since >= DOUBT => Whose::Stranger,
                    _ => Whose::Unsure(since),
                }
            } else if family.has_exited(pid) {
                continue;
            } else {
                Whose::Stranger
            };
            known.insert(pid, whose);
        }
        let sure = known.iter().filter(|(_, whose)| !matches!(whose, Whose::Unsure(_)));
        sure.map(|(pid, whose)| (*pid, *whose != Whose::Stranger)).collect()
    }
}

struct Proc {
    root: Root,
    contained: bool,
}

impl Proc {
    fn new(root: &Root) -> Self {
        // The kernel gives the first pid namespace this fixed inode.
        let first = fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link == Path::new("pid:[4026531836]"));
        Self { root: root.clone(), contained: root.is_live() && !first }
    }

    fn name(&self, pid: u32) -> Option<String> {
        let dir = self.root.join(format!("proc/{pid}"));
        // A host's pid may be that of some other process here.
        let mistaken = self.contained && fs::read_dir(dir.join("fd")).is_ok() && !holds_gpu(&dir);
        text(dir.join("comm")).filter(|_| !mistaken)
    }
}

impl Family for Proc {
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

    fn hidden_holders(&self) -> Option<Vec<u32>> {
        // The supervisor has the device open for NVML, and holds no context.
        let holder = |(pid, dir): &(u32, std::path::PathBuf)| {
            *pid != std::process::id() && self.includes(*pid) && holds_gpu(dir)
        };
        self.contained.then(|| numbered("/proc", "").into_iter().filter(holder).map(|(pid, _)| pid).collect())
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
    let (proc, ledger) = (Proc::new(root), Mutex::new(Ledger::default()));
    clients.and_then(move |clients| {
        let own = lock(&ledger).sort(&clients.iter().map(|client| client.pid).collect(), &proc, Instant::now());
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
    struct Contained(Vec<u32>);

    impl Family for Contained {
        fn includes(&self, pid: u32) -> bool {
            self.0.contains(&pid)
        }

        fn has_exited(&self, _: u32) -> bool {
            true
        }

        fn hidden_holders(&self) -> Option<Vec<u32>> {
            Some(self.0.clone())
        }
    }

    #[test]
    fn under_the_hosts_pids_our_workers_are_known_by_count() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let mut look = |second, listed: &[u32], ours: &[u32]| {
            let now = start + Duration::from_secs(second);
            Vec::from_iter(ledger.sort(&listed.iter().copied().collect(), &Contained(ours.to_vec()), now))
        };
        assert_eq!(look(0, &[900], &[]), [(900, false)]);
        assert_eq!(look(1, &[900, 901], &[7]), [(900, false), (901, true)]);
        assert_eq!(look(2, &[901], &[]), [(901, true)], "still ours while it exits");
        assert_eq!(look(3, &[902], &[]), [], "perhaps a short worker that is exiting");
        assert_eq!(look(4, &[902], &[]), [(902, false)]);
        assert_eq!(look(5, &[8, 903], &[8]), [(8, true)], "a worker listed under its own pid vouches for no other");
        assert_eq!(look(6, &[8, 903], &[8]), [(8, true), (903, false)]);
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

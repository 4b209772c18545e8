//! Keeps a measurement from sharing its GPU unnoticed.
//!
//! [`GuardedDevices::check`] is the one place that decides whether work may start on a GPU. During a run the same
//! object holds the locks, and tracks the other processes on each GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use super::{Error, Notice, Observer, Stop, duration};
use crate::base::model::{DeviceInfo, Finding, Policy, Severity, WhenBusy};
use crate::base::units::format_seconds;
use crate::measure::host::guard::{GpuActivity, Guard, Lock, Refusal};
use crate::measure::host::{self, Root};
use crate::results::record::{GpuProcess, ProcessKind, Sample};

/// The pause between two attempts on a busy GPU.
const RETRY_GAP: Duration = Duration::from_millis(200);

/// The cgroup of a process in a container has one of these in its path.
const CONTAINER_CGROUPS: [&str; 4] = ["docker", "libpod", "containerd", "nerdctl"];

/// What to do with the lock that keeps other echolock runs off a GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    /// Hold it until the [`GuardedDevices`] is dropped.
    Hold,
    /// Only find out whether it could be taken.
    Test,
    /// Hold it, and do not look yet at what else is on the GPU.
    HoldOnly,
}

/// A device that is not free.
pub struct Busy {
    /// The GPU's name.
    pub name: String,
    pub refusal: Refusal,
}

/// Devices are named by their index in the list given to [`Self::new`], which for a run is the manifest's.
pub struct GuardedDevices {
    /// For each device: the GPU whose sensors stand for it. The two differ only under `--sysroot`.
    watched: Vec<DeviceInfo>,
    guards: Vec<Guard>,
    policy: Policy,
    locks: Vec<Lock>,
    activities: Vec<GpuActivity>,
    /// For each device: the other compute processes that were last seen on it, by pid.
    others: Vec<BTreeMap<u32, String>>,
    /// The devices on which a process of ours could not be killed, each with the reason to skip its steps.
    stuck: BTreeMap<usize, String>,
    root: Root,
    /// The processes that were on the GPUs before the run.
    first_residents: BTreeSet<u32>,
    /// A service's processes that do not descend from us; see [`Self::adopt_containers`].
    adopted: BTreeSet<u32>,
}

fn by_pid(processes: &[GpuProcess]) -> BTreeMap<u32, String> {
    processes.iter().map(|process| (process.pid, process.to_string())).collect()
}

fn waits(policy: &Policy) -> bool {
    matches!(policy.when_busy, WhenBusy::Wait | WhenBusy::Quiet)
}

impl GuardedDevices {
    /// It holds nothing until [`Self::check`] has passed.
    pub fn new(root: &Root, devices: &[DeviceInfo], policy: &Policy) -> Self {
        let watched = |device: &DeviceInfo| host::watched(root, device).unwrap_or_else(|| device.clone());
        Self {
            watched: devices.iter().map(watched).collect(),
            guards: devices.iter().map(|device| Guard::new(root, device, policy.max_busy_pct)).collect(),
            policy: policy.clone(),
            locks: Vec::new(),
            activities: Vec::new(),
            others: vec![BTreeMap::new(); devices.len()],
            stuck: BTreeMap::new(),
            root: root.clone(),
            first_residents: BTreeSet::new(),
            adopted: BTreeSet::new(),
        }
    }

    /// Takes every device for a run or a selftest, or refuses with the remedy. Tells `observer` of a wait, and of
    /// anything that will bear on the results.
    pub fn acquire(
        root: &Root,
        devices: &[DeviceInfo],
        policy: &Policy,
        stop: &Stop,
        observer: Observer,
    ) -> Result<Self, Error> {
        let mut guarded = Self::new(root, devices, policy);
        guarded.take(Locking::Hold, stop, observer)?;
        guarded.announce_residents(observer);
        Ok(guarded)
    }

    /// [`Self::check`], with a device that is not free as an error that gives the remedy.
    pub fn take(&mut self, locking: Locking, stop: &Stop, observer: Observer) -> Result<(), Error> {
        let limit = format_seconds(self.policy.wait_limit_s);
        let not_free = |busy: &Busy| format!("{} is not free: {}", busy.name, busy.refusal);
        let on_wait = |busy: &Busy| observer(Notice::Note(&format!("{}; waiting for up to {limit}", not_free(busy))));
        if let Some(busy) = self.check(locking, stop, on_wait)? {
            return Err(Error::Refused(match waits(&self.policy) {
                true => format!("{}, after a wait of {limit}; try later, or raise wait-limit", not_free(&busy)),
                false => format!("{}; {}", not_free(&busy), busy.refusal.remedy()),
            }));
        }
        if locking != Locking::HoldOnly {
            self.not_watched().for_each(|what| observer(Notice::Warning(&format!("not watched: {what}"))));
            self.findings().for_each(|finding| observer(Notice::Note(&finding.message)));
            self.first_residents = self.others.iter().flat_map(BTreeMap::keys).copied().collect();
        }
        Ok(())
    }

    pub fn announce_residents(&self, observer: Observer) {
        if let residents @ [_, ..] = &self.residents()[..] {
            let residents = residents.join(", ");
            observer(Notice::Note(&format!("measuring beside {residents}; the results are marked shared")));
        }
    }

    /// Returns the first device that is not free, or `None` if work may start on all. Where the policy says to wait,
    /// it calls `on_wait` and keeps trying for up to the wait limit. The only error is a signal during that wait.
    pub fn check(&mut self, locking: Locking, stop: &Stop, on_wait: impl FnOnce(&Busy)) -> Result<Option<Busy>, Error> {
        let (began, mut on_wait) = (Instant::now(), Some(on_wait));
        loop {
            let Err(busy) = self.check_once(locking) else { return Ok(None) };
            if !waits(&self.policy) || began.elapsed() >= duration(self.policy.wait_limit_s) {
                return Ok(Some(busy));
            }
            if let Some(on_wait) = on_wait.take() {
                on_wait(&busy);
            }
            thread::sleep(RETRY_GAP);
            if let Some(signal) = stop.signal() {
                return Err(Error::Interrupted(signal));
            }
        }
    }

    /// Keeps all of the locks or none, so that two runs which wait for the same devices cannot hold one each.
    fn check_once(&mut self, locking: Locking) -> Result<(), Busy> {
        let busy = |device: usize, refusal| Busy { name: self.watched[device].name.clone(), refusal };
        let mut locks = Vec::new();
        if locking != Locking::Test && self.locks.is_empty() {
            // A GPU that is listed through two backends has one lock.
            let is_first = |device: &usize| (0..*device).all(|earlier| !self.same_gpu(earlier, *device));
            for device in (0..self.guards.len()).filter(is_first) {
                locks.push(self.guards[device].lock().map_err(|refusal| busy(device, refusal))?);
            }
        }
        self.activities.clear();
        for (device, guard) in self.guards.iter_mut().enumerate().filter(|_| locking != Locking::HoldOnly) {
            let activity = guard.observe();
            let locked = if locking == Locking::Test { guard.check_lock().err() } else { None };
            let refusal = locked.or_else(|| activity.refusal(self.policy.when_busy));
            self.others[device] = by_pid(&activity.other_compute);
            self.activities.push(activity);
            refusal.map_or(Ok(()), |refusal| Err(busy(device, refusal)))?;
        }
        self.locks.append(&mut locks);
        Ok(())
    }

    /// Why a step may not start on `device` under `when-busy "quiet"`, which is asked before each cell.
    pub fn check_quiet(&mut self, device: usize) -> Option<Refusal> {
        self.guards[device].observe().refusal(WhenBusy::Quiet)
    }

    /// What the last [`Self::check`] saw on each device, up to the first that was not free.
    pub fn activities(&self) -> &[GpuActivity] {
        &self.activities
    }

    /// What a reader of the run should know of the GPUs' state at its start.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let notes = self.activities.iter().flat_map(|activity| &activity.notes);
        notes.map(|note| Finding::new("gpu_background", Severity::Note, note.clone()))
    }

    /// What the guard could not see or lock, each with its reason.
    pub fn not_watched(&self) -> impl Iterator<Item = String> {
        let unseen = self.activities.iter().flat_map(|activity| &activity.not_watched);
        unseen.chain(self.locks.iter().filter_map(|lock| lock.warning.as_ref())).cloned()
    }

    pub fn watched(&self) -> &[DeviceInfo] {
        &self.watched
    }

    /// Whether two devices are one GPU, as a card is when it is reached through both CUDA and Vulkan.
    fn same_gpu(&self, one: usize, other: usize) -> bool {
        let [a, b] = [one, other].map(|device| &self.watched[device]);
        one == other || a.is_gpu() && (&a.uuid, a.pci) == (&b.uuid, b.pci) || a.uuid.is_some() && a.uuid == b.uuid
    }

    /// What a card can still allocate.
    pub fn free_bytes(&self, device: usize) -> Option<u64> {
        self.guards[device].free_memory_bytes()
    }

    pub fn apu_memory(&self, device: usize) -> Option<host::ApuMemory> {
        self.guards[device].apu_memory()
    }

    /// The other compute processes that were last seen on any of the GPUs.
    pub fn residents(&self) -> Vec<&str> {
        let all: BTreeMap<_, _> = self.others.iter().flatten().collect();
        all.into_values().map(String::as_str).collect()
    }

    /// The other compute processes on `device` now.
    pub fn other_processes(&self, device: usize) -> Vec<GpuProcess> {
        self.guards[device].other_compute()
    }

    /// The other compute processes that `sample` shows on `device`, if it lists that GPU's processes.
    pub fn other_processes_in(&self, sample: &Sample, device: usize) -> Option<Vec<GpuProcess>> {
        let watched = &self.watched[device];
        let gpu = sample.gpu.iter().find(|gpu| (&gpu.uuid, gpu.pci) == (&watched.uuid, watched.pci))?;
        let is_other = |seen: &&GpuProcess| !seen.own && seen.kind == ProcessKind::Compute;
        Some(gpu.processes.as_ref()?.iter().filter(is_other).cloned().collect())
    }

    pub fn was_there_first(&self, process: &GpuProcess) -> bool {
        self.first_residents.contains(&process.pid)
    }

    /// Takes those of `now` that are new, and in a container, for the service that is starting. A container's processes
    /// descend from its daemon, and not from the `docker run` that asked for them.
    pub fn adopt_containers(&mut self, device: usize, now: &[GpuProcess]) {
        let cgroup =
            |pid: &str| std::fs::read_to_string(self.root.join(format!("proc/{pid}/cgroup"))).unwrap_or_default();
        let is_container = |process: &&GpuProcess| {
            let its = cgroup(&process.pid.to_string());
            CONTAINER_CGROUPS.iter().any(|word| its.contains(word)) && its != cgroup("self")
        };
        let new = now.iter().filter(|process| !self.others[device].contains_key(&process.pid));
        let pids: Vec<_> = new.filter(is_container).map(|process| process.pid).collect();
        self.adopted.extend(pids);
    }

    pub fn is_adopted(&self, process: &GpuProcess) -> bool {
        self.adopted.contains(&process.pid)
    }

    /// Remembers who is on `device`, and names those that were not there before.
    pub fn set_other_processes(&mut self, device: usize, now: Vec<GpuProcess>) -> Vec<String> {
        let before = std::mem::replace(&mut self.others[device], by_pid(&now));
        self.others[device].iter().filter(|(pid, _)| !before.contains_key(pid)).map(|(_, name)| name.clone()).collect()
    }

    /// Takes `devices` out of use for the rest of the run.
    pub fn mark_stuck(&mut self, devices: &[usize], why: &str) {
        self.stuck.extend(devices.iter().map(|device| (*device, why.to_owned())));
    }

    /// Why nothing more may run on one of `devices`, through any backend.
    pub fn stuck_reason(&self, devices: &[usize]) -> Option<&str> {
        let is_used = |stuck: usize| devices.iter().any(|device| self.same_gpu(stuck, *device));
        self.stuck.iter().find(|(stuck, _)| is_used(**stuck)).map(|(_, why)| why.as_str())
    }
}

//! Who else is on the run's GPUs: the lock and the guard before it starts, and whoever arrives while it goes.

use std::collections::BTreeMap;
use std::thread;
use std::time::Instant;

use super::supervisor::{Supervisor, duration};
use super::{Error, Halt, Notice, Observer, Stop, TURN};
use crate::base::model::{DeviceInfo, Finding, Policy, Severity, WhenBusy};
use crate::base::units::format_seconds;
use crate::measure::host::guard::{Guard, Lock, Look, Refusal};
use crate::measure::host::{self, Root};
use crate::results::record::{GpuProcess, ProcessKind, Sample};

pub struct Gate {
    /// For each of the run's devices: the one that is watched while it is measured. They differ only in a replay.
    watched: Vec<DeviceInfo>,
    guards: Vec<Guard>,
    _locks: Vec<Lock>,
    /// For each device: the other compute processes at the last look, by pid.
    others: Vec<BTreeMap<u32, String>>,
    /// What the reader of the run should know of how it started.
    pub findings: Vec<Finding>,
    pub not_watched: Vec<String>,
}

fn by_pid(processes: impl IntoIterator<Item = GpuProcess>) -> BTreeMap<u32, String> {
    processes.into_iter().map(|process| (process.pid, process.to_string())).collect()
}

impl Gate {
    /// Takes every device for this run, waiting for that if the policy says so.
    pub fn enter(
        root: &Root,
        devices: &[DeviceInfo],
        policy: &Policy,
        stop: &Stop,
        observer: Observer,
    ) -> Result<Self, Error> {
        let watched =
            devices.iter().map(|device| host::watched(root, device).unwrap_or_else(|| device.clone())).collect();
        let guards = devices.iter().map(|device| Guard::new(root, device, policy.max_busy_pct)).collect();
        let (_locks, others, findings, not_watched) = Default::default();
        let mut gate = Self { watched, guards, _locks, others, findings, not_watched };
        let (began, limit, mut announced) = (Instant::now(), format_seconds(policy.wait_limit_s), false);
        let looks = loop {
            let (device, refusal) = match gate.try_enter(policy.when_busy) {
                Ok(looks) => break looks,
                Err(refused) => refused,
            };
            let why = format!("{} is not free: {refusal}", gate.watched[device].name);
            if !matches!(policy.when_busy, WhenBusy::Wait | WhenBusy::Quiet) {
                return Err(Error::Refused(format!("{why}; {}", refusal.remedy())));
            } else if began.elapsed() >= duration(policy.wait_limit_s) {
                return Err(Error::Refused(format!("{why}, after a wait of {limit}; try later, or raise wait-limit")));
            } else if !std::mem::replace(&mut announced, true) {
                observer(Notice::Note(&format!("{why}; waiting for up to {limit}")));
            }
            thread::sleep(2 * TURN);
            if let Some(signal) = stop.signal() {
                return Err(Error::Interrupted(signal));
            }
        };
        for look in looks {
            gate.findings
                .extend(look.notes.into_iter().map(|note| Finding::new("gpu_background", Severity::Note, note)));
            gate.not_watched.extend(look.not_watched);
            gate.others.push(by_pid(look.strangers));
        }
        gate.not_watched.extend(gate._locks.iter().filter_map(|lock| lock.warning.clone()));
        gate.not_watched.iter().for_each(|what| observer(Notice::Warning(&format!("not watched: {what}"))));
        gate.findings.iter().for_each(|finding| observer(Notice::Note(&finding.message)));
        if let residents @ [_, ..] = &gate.residents()[..] {
            observer(Notice::Note(&format!(
                "measuring beside {}; the results are marked shared",
                residents.join(", ")
            )));
        }
        Ok(gate)
    }

    /// All or none, so that two runs which wait for the same devices cannot hold one each.
    fn try_enter(&mut self, mode: WhenBusy) -> Result<Vec<Look>, (usize, Refusal)> {
        let firsts =
            (0..self.guards.len()).filter(|&device| (0..device).all(|earlier| !self.same_gpu(earlier, device)));
        let locks = firsts.map(|device| self.guards[device].lock().map_err(|refusal| (device, refusal)));
        let locks = locks.collect::<Result<_, _>>()?;
        let look = |(device, guard): (usize, &mut Guard)| {
            let look = guard.look();
            look.refusal(mode).map_or(Ok(look), |refusal| Err((device, refusal)))
        };
        let looks = self.guards.iter_mut().enumerate().map(look).collect::<Result<_, _>>()?;
        self._locks = locks;
        Ok(looks)
    }

    pub fn watched(&self) -> &[DeviceInfo] {
        &self.watched
    }

    /// Whether two of the run's devices are one, as a card is through CUDA and through Vulkan.
    pub fn same_gpu(&self, one: usize, other: usize) -> bool {
        let [a, b] = [one, other].map(|device| &self.watched[device]);
        one == other || a.is_gpu() && (&a.uuid, a.pci) == (&b.uuid, b.pci) || a.uuid.is_some() && a.uuid == b.uuid
    }

    /// What a card can still allocate.
    pub fn free_bytes(&self, device: usize) -> Option<u64> {
        self.guards[device].free_memory_bytes()
    }

    /// The other compute processes on any of the run's GPUs.
    pub fn residents(&self) -> Vec<&str> {
        let all: BTreeMap<_, _> = self.others.iter().flatten().collect();
        all.into_values().map(String::as_str).collect()
    }
}

impl Supervisor<'_> {
    /// Under `when-busy "quiet"`, holds a cell back until the resident process is idle. If it stays busy, each later
    /// cell would wait as long, so the run halts.
    pub(super) fn wait_for_quiet(&mut self, device: usize) {
        if self.plan.policy.when_busy != WhenBusy::Quiet {
            return;
        }
        let (name, limit_s) = (self.gate.watched[device].name.clone(), self.plan.policy.wait_limit_s);
        let mut refusal = None;
        self.wait_until(duration(limit_s), |this| {
            let before = std::mem::replace(&mut refusal, this.gate.guards[device].look().refusal(WhenBusy::Quiet));
            if let (None, Some(refusal)) = (before, &refusal) {
                (this.observer)(Notice::Note(&format!("waiting for {name} to fall quiet: {refusal}")));
            }
            refusal.is_none()
        });
        if let Some(refusal) = refusal {
            let why = format!("{name} did not fall quiet within {}: {refusal}", format_seconds(limit_s));
            self.halt.get_or_insert(Halt::Busy(why));
        }
    }

    pub(super) fn look_for_others(&mut self, device: usize) {
        let strangers = self.gate.guards[device].strangers();
        self.notice_others(device, strangers);
    }

    /// Catches a process that comes and goes within one step.
    pub(super) fn notice_arrivals(&mut self, sample: &Sample) {
        for device in self.flight.as_ref().map(|flight| flight.devices.clone()).unwrap_or_default() {
            let watched = &self.gate.watched[device];
            let gpu = sample.gpu.iter().find(|gpu| (&gpu.uuid, gpu.pci) == (&watched.uuid, watched.pci));
            if let Some(processes) = gpu.and_then(|gpu| gpu.processes.as_ref()) {
                let stranger = |seen: &&GpuProcess| !seen.own && seen.kind == ProcessKind::Compute;
                self.notice_others(device, processes.iter().filter(stranger).cloned().collect());
            }
        }
    }

    fn notice_others(&mut self, device: usize, strangers: Vec<GpuProcess>) {
        let now = by_pid(strangers);
        let before = std::mem::replace(&mut self.gate.others[device], now.clone());
        if let Some(flight) = &mut self.flight {
            flight.shared |= !now.is_empty();
        }
        for (_, process) in now.iter().filter(|(pid, _)| !before.contains_key(pid)) {
            let gpu = &self.gate.watched[device].name;
            let message =
                format!("{process} arrived on {gpu} during the run. Results taken beside it are marked shared.");
            self.warn("process_arrived", Severity::Warn, message);
        }
    }
}

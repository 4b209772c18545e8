//! The step that is running, and what has gone wrong around it that its own worker cannot see.

use std::time::Instant;

use camino::Utf8PathBuf;

use super::StopReason;
use super::journal::StepOutcome;
use super::loads::RunningLoads;
use crate::base::model::{DeviceInfo, Entry, ServicePoint, Step, StepKind, StepStatus};
use crate::base::sys;
use crate::results::record::{KernelEvent, StepCause};
use crate::run::worker::PROBE_OOM_SCORE;

pub struct CurrentStep {
    /// Into the manifest's steps.
    pub index: usize,
    /// The name of its entry's probe.
    pub probe: String,
    /// The devices that it uses, as indices into the manifest's.
    pub devices: Vec<usize>,
    /// Its entry's `scratch-dir`.
    pub scratch_parent: Option<Utf8PathBuf>,
    pub kind: StepKind,
    /// The services that it runs with.
    pub with: Vec<ServicePoint>,
    /// It measures a server that was up before the run, so that server does not make it shared.
    pub measures_resident: bool,
    /// It tries many configurations of a user's kernel, and fails one that faults by itself.
    survives_own_faults: bool,
    pub began: Instant,
    /// Whether another compute process was seen on its devices, or another run on its CPUs.
    pub shared: bool,
    /// The workers and loads that it has started.
    pub pids: Vec<u32>,
    /// Why it must end now, as an error.
    abort_reason: Option<String>,
    /// What the kernel logged that makes it an error. It is still left to finish.
    kernel_fault: Option<String>,
}

impl CurrentStep {
    pub fn new(index: usize, step: &Step, entry: &Entry, devices: &[usize]) -> Self {
        let with = entry.points.get(step.cell.point).map(|point| point.with.clone()).unwrap_or_default();
        Self {
            index,
            kind: step.kind,
            measures_resident: entry.suits_resident_server() && with.is_empty(),
            survives_own_faults: entry.spec.sweeps_in_one_step,
            with,
            probe: entry.spec.name.clone(),
            devices: devices.to_vec(),
            scratch_parent: entry.settings.scratch_dir.clone(),
            began: Instant::now(),
            shared: false,
            pids: Vec::new(),
            abort_reason: None,
            kernel_fault: None,
        }
    }

    /// An earlier reason is kept.
    pub fn abort(&mut self, why: String) {
        self.abort_reason.get_or_insert(why);
    }

    /// For a reason that is the cause of the earlier one.
    pub fn replace_abort_reason(&mut self, why: String) {
        self.abort_reason = Some(why);
    }

    pub fn is_aborted(&self) -> bool {
        self.abort_reason.is_some()
    }

    /// Makes the step an error if `event` is a fault of one of its GPUs, or the OOM kill of a process of ours.
    /// `devices` are the whole run's.
    pub fn check_kernel_event(&mut self, event: &KernelEvent, devices: &[DeviceInfo], loads: &RunningLoads) {
        let is_ours = |pid: u32| {
            self.pids.contains(&pid)
                || loads.has_pid(pid)
                || event.message.ends_with(&format!("oom_score_adj:{PROBE_OOM_SCORE}"))
                || sys::process::descendants().iter().any(|process| process.pid.as_raw_pid() as u32 == pid)
        };
        let is_fault = |device: &usize| event.is_fault_on(&devices[*device]);
        let what = match event.oom_victim() {
            Some(pid) if is_ours(pid) => "the OOM killer ended one of its processes",
            _ if self.survives_own_faults && event.blames_program() => return,
            _ if self.devices.iter().any(is_fault) => "the kernel logged a fault of the measured GPU",
            _ => return,
        };
        self.kernel_fault.get_or_insert_with(|| format!("{what}: {}", event.message.replace('\n', " ")));
    }

    /// The outcome to record, given the one that the step's own work had.
    pub fn final_outcome(&self, own: StepOutcome, stop_reason: Option<&StopReason>) -> StepOutcome {
        match (&self.kernel_fault, &self.abort_reason, stop_reason) {
            // A wrong answer matters more than anything else that happened to the step.
            _ if own.status == StepStatus::VerifyFailed => own,
            (Some(fault), aborted, _) => {
                let why = aborted.as_ref().map_or(fault.clone(), |why| format!("{fault}\n{why}"));
                StepOutcome { cause: Some(StepCause::KernelFault), ..StepOutcome::new(StepStatus::Error, why) }
            }
            (None, Some(why), _) => StepOutcome::new(StepStatus::Error, why),
            (None, None, Some(reason)) if own.status == StepStatus::Incomplete => {
                StepOutcome::new(own.status, reason.to_string())
            }
            _ => own,
        }
    }
}

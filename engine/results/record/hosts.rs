//! `hosts.json`: one plan on many machines, and how each has fared. Beside it lies a run directory for each host whose
//! records have come back.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::base::model::Plan;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    pub v: u32,
    /// The folder's name.
    pub run_id: String,
    /// The version of echolock that started the run.
    pub echolock: String,
    pub started: jiff::Timestamp,
    /// Random. It names this run's Slurm jobs and its folders on the hosts.
    pub token: String,
    pub via: Via,
    pub hosts: Vec<Host>,
    pub flags: HostFlags,
    pub plan: Plan,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Via {
    Ssh { config: Option<Utf8PathBuf> },
    Slurm { partition: Option<String>, sbatch_args: Vec<String> },
}

/// The flags of `plan` that are no part of the plan. Their paths are each host's own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostFlags {
    pub any_board: bool,
    pub force: bool,
    pub no_telemetry: bool,
    pub kmsg: Option<Utf8PathBuf>,
    pub sysroot: Option<Utf8PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// As ssh or Slurm knows it.
    pub name: String,
    /// Its run directory, beside this file: the name without any `user@`.
    pub folder: String,
    pub status: HostStatus,
    /// Why it is not `ok`.
    pub reason: Option<String>,
    /// Its last Slurm job.
    pub job: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HostStatus {
    /// Not reached yet, or queued.
    Waiting,
    Running,
    Ok,
    /// The plan ran to its end, with a finding of severity `fail`.
    Failed,
    /// It could not be reached, or Slurm holds it down or drained.
    Down,
    /// Its GPU was taken, or it lacked the memory or the disk.
    Busy,
    /// It lacks a usable echolock, a program that the plan names, or the plan's device.
    Unusable,
    #[strum(to_string = "pre-empted")]
    Preempted,
    /// The connection or the node was lost mid-run.
    #[strum(to_string = "cut off")]
    CutOff,
    /// Stopped by a signal, a cancellation or a time limit.
    Interrupted,
}

impl HostStatus {
    /// Whether `resume` has nothing left to do there.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Ok | Self::Failed)
    }
}

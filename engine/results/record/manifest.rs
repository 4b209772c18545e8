//! `manifest.json`: what a run is, and how far it has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::model::{DeviceInfo, Plan, Room, Step, StepStatus};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub v: u32,
    pub run_id: String,
    pub status: RunStatus,
    /// The version of echolock that started the run.
    pub echolock: String,
    pub started: jiff::Timestamp,
    pub ended: Option<jiff::Timestamp>,
    pub seed: u64,
    pub plan: Plan,
    /// Every device that a step uses.
    pub devices: Vec<DeviceInfo>,
    /// By entry, for each of its devices: what its default and percentage sizes come out of. It is fixed at the start,
    /// so that every repeat and condition measures the same size.
    #[serde(default)]
    pub rooms: BTreeMap<String, Vec<Room>>,
    /// The host's available memory when the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available_bytes: Option<u64>,
    pub boots: Vec<Boot>,
    /// In running order. While a run is in flight the `step_end` records may be ahead of these.
    pub steps: Vec<StepState>,
    pub kernel_log: KernelLogState,
    /// What else could not be watched, each with its reason.
    pub not_watched: Vec<String>,
    /// The plan has a teardown, which has not run to a good end since the run last began or was resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub teardown_pending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Ok,
    Failed,
    Interrupted,
}

/// Ties one boot's monotonic clock to the calendar.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    pub t_ns: u64,
    pub utc: jiff::Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepState {
    #[serde(flatten)]
    pub step: Step,
    /// An index into the manifest's devices.
    pub ran_on: usize,
    /// Null until the step has ended.
    pub status: Option<StepStatus>,
    pub duration_s: Option<f64>,
    /// For people. Code goes by `cause`.
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<StepCause>,
    pub shared: bool,
}

/// Why a step failed, was not run or was left incomplete, where that decides what happens to it next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepCause {
    /// Too little memory was free when its turn came.
    DidNotFit,
    /// The host went down during it, perhaps because of it, so `resume` leaves it out unless told to retry.
    HostWentDown,
    /// Its service had died or never became ready, so `resume` starts that again and runs it.
    ServiceDown,
    /// The kernel logged a fault of its GPU, or killed one of its processes.
    KernelFault,
    /// A cause from a later version.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelLogState {
    pub watched: bool,
    /// Where it was read from.
    pub source: Option<String>,
    /// Why it was not watched.
    pub reason: Option<String>,
    /// Lines that the ring overwrote before they were read; null if not watched.
    pub lost: Option<u64>,
}

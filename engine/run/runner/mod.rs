//! The supervisor: the one path from a resolved plan to a run directory.
//!
//! It opens no GPU context and prints nothing. Whatever can refuse a plan does so before the directory exists; after
//! that nothing fails the call, and what goes wrong is a step's outcome or a finding.
//!
//! `start` or `resume` checks the plan and prepares the directory, and `supervisor` takes it from there. The `walker`
//! decides which of the `steps` run. A step waits only in the `event_loop`, which drives the `recorder`, the `watchdog`,
//! the `guard`, the `loads`, the `services` and the `telemetry`. Outside a run, `one_shot` runs a single task in a worker.

mod admission;
mod child;
mod current_step;
mod device_sets;
mod devices;
mod dry_run;
mod event_loop;
mod guard;
mod hooks;
mod hosted_service;
mod journal;
mod listing;
mod loads;
mod one_shot;
mod recorder;
mod resume;
mod scratch;
mod secrets;
mod selftest;
mod services;
mod sizing;
mod spot_check;
mod start;
mod steps;
mod stop;
mod supervisor;
mod telemetry;
mod time_left;
mod walker;
mod watchdog;
mod worker_status;

use std::collections::BTreeMap;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

pub use admission::{LOWEST_ADVISED_FLOOR, can_keep_runs};
pub use devices::select;
pub use dry_run::{DryRun, dry_run};
pub use guard::{GuardedDevices, Locking};
pub use hosted_service::{ServiceControl, host_service};
pub use listing::{Inventory, gpus_to_watch, inventory, machine_devices};
pub use one_shot::{JobRun, ToolRun, discover, discover_within, load_kernels, query_occupancy, run_tool};
pub use resume::{Resume, resume};
pub use selftest::{FaultResult, ProbeResult, Selftest, selftest_probes};
pub use spot_check::{SpotCheck, spot_check};
pub use start::run;
pub use stop::{Stop, StopReason};

use crate::base::model::{DeviceInfo, Fault};
use crate::measure::host::Root;
use crate::results::record::{Health, StepState, Summary};
use crate::results::store;
use crate::run::ssh::launch::ToolError;

/// The longest that the supervisor sleeps, and so how often it checks the memory floor and its timers.
const TICK: Duration = Duration::from_millis(100);

/// Converts seconds from a plan, which may be too many for a [`Duration`].
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// Settings for running a plan that are not part of the plan.
#[derive(Debug, Clone)]
pub struct Options {
    /// The machine that memory, sensors and the guard are read from.
    pub root: Root,
    /// A file to follow in the place of the kernel log.
    pub kmsg: Option<Utf8PathBuf>,
    /// Whether to run the sampler and the kernel-log watcher.
    pub telemetry: bool,
    /// Measure beside whatever holds the GPU, and empty the page cache even so.
    pub force: bool,
    /// Faults to inject, by entry.
    pub inject: BTreeMap<String, Fault>,
    pub stop: Stop,
}

impl Default for Options {
    fn default() -> Self {
        let (inject, stop) = Default::default();
        Self { root: Root::live(), kmsg: None, telemetry: true, force: false, inject, stop }
    }
}

/// Settings that only a new run has, and not a resumed one.
#[derive(Debug, Clone)]
pub struct NewRun {
    /// The folder that gets the run directory.
    pub out: Utf8PathBuf,
    /// Ends the directory's name with the backend and this, as `run` and `grid` do.
    pub condition: Option<String>,
    /// Accept a device that is not the plan's board, without the plan's declared figures and expectations.
    pub any_board: bool,
    /// The machine's state, if the caller has read it. Otherwise the run reads that of its own GPUs.
    pub health: Option<Health>,
}

/// What a run tells its caller while it goes.
#[derive(Debug)]
pub enum Notice<'a> {
    /// `why` says how `auto` chose.
    Device {
        device: &'a DeviceInfo,
        why: Option<&'a str>,
    },
    Note(&'a str),
    Warning(&'a str),
    Started {
        dir: &'a Utf8Path,
        progress: Progress,
    },
    StepStarted(&'a StepState),
    StepEnded(&'a StepState, Progress),
    /// Comes several times a second.
    Progress(Progress),
}

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub steps_done: usize,
    pub steps: usize,
    pub elapsed_s: f64,
    pub left_s: f64,
}

pub type Observer<'a> = &'a mut dyn FnMut(Notice);

/// A run that got as far as having a directory.
#[derive(Debug)]
pub struct Finished {
    pub dir: Utf8PathBuf,
    /// Why it stopped early, and left steps for `resume`.
    pub stop_reason: Option<StopReason>,
    /// Its findings decide whether the run passed. The error says why the report could not be made.
    pub summary: Result<Summary, String>,
}

/// Why a run did not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for makes no sense on this machine.
    #[error("{0}")]
    Invalid(String),
    /// The GPU is busy, or the plan needs more memory or disk than is safe.
    #[error("{0}")]
    Refused(String),
    /// No usable backend or device, or not the one that was meant.
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("interrupted before anything ran")]
    Interrupted(u8),
}

impl From<ToolError> for Error {
    fn from(error: ToolError) -> Self {
        match error {
            ToolError::NotStarted(why) => Self::Unavailable(why),
            ToolError::Failed(why) => Self::Invalid(why),
        }
    }
}

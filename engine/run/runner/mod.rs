//! The supervisor: the one path from a resolved plan to a run directory.
//!
//! It opens no GPU context and prints nothing. Whatever can refuse a plan does so before the directory exists; after
//! that nothing fails the call, and what goes wrong is a step's outcome or a finding.

mod admission;
mod cells;
mod child;
mod devices;
mod errand;
mod gate;
mod journal;
mod loads;
mod pace;
mod pauses;
mod probe;
mod resume;
mod scratch;
mod selftest;
mod sets;
mod start;
mod stop;
mod supervisor;
mod telemetry;

use std::collections::BTreeMap;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

pub use devices::select;
pub use errand::{ToolRun, discover, load_kernels, run_tool};
pub use resume::{Resume, resume};
pub use selftest::{Injected, Selftest, Tested};
pub use start::run;
pub use stop::{Halt, Stop};

use crate::base::model::{DeviceInfo, Fault};
use crate::measure::host::Root;
use crate::results::record::{StepState, Summary};
use crate::results::store;

/// How the reason begins of a step that was skipped for want of memory, which a later sitting may have.
pub const DID_NOT_FIT: &str = "it did not fit when its turn came";

/// The longest that the supervisor sleeps, and so how often it looks at the memory floor and its timers.
const TURN: Duration = Duration::from_millis(100);

/// How a plan is run, as against what it measures.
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

/// A run that is to be made.
#[derive(Debug, Clone)]
pub struct NewRun {
    /// The folder that gets the run directory.
    pub out: Utf8PathBuf,
    /// Ends the directory's name with the backend and this, as `run` and `grid` do.
    pub condition: Option<String>,
    /// Accept a device that is not the plan's board, without the plan's declared figures and expectations.
    pub any_board: bool,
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
    /// Why it left steps for `resume`.
    pub halt: Option<Halt>,
    /// Its findings decide whether the run held. The error says why the report could not be made.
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

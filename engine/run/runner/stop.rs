//! How a run is told to stop, and why one stops early.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::base::model::{Finding, Severity};
use crate::base::sys;
use crate::base::units::format_seconds;

/// A request to stop, which any thread or signal handler may make. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<AtomicUsize>);

impl Stop {
    /// Makes SIGINT, SIGQUIT, SIGTERM and SIGHUP set the returned request instead of ending this process. Under `nohup`
    /// SIGHUP stays ignored.
    pub fn on_signals() -> io::Result<Self> {
        let stop = Self::default();
        for signal in [SIGINT, SIGQUIT, SIGTERM, SIGHUP] {
            if signal != SIGHUP || !sys::process::ignores(signal) {
                signal_hook::flag::register_usize(signal, stop.0.clone(), signal as usize)?;
            }
        }
        Ok(stop)
    }

    /// As if `signal` had come, unless one has already.
    pub fn request(&self, signal: i32) {
        let _ = self.0.compare_exchange(0, signal as usize, Ordering::SeqCst, Ordering::SeqCst);
    }

    pub fn signal(&self) -> Option<u8> {
        Some(self.0.load(Ordering::SeqCst) as u8).filter(|&signal| signal != 0)
    }
}

/// Why a run ended with steps left for `resume`.
#[derive(Debug, Clone, PartialEq)]
pub enum StopReason {
    Signal(u8),
    Deadline {
        seconds: f64,
    },
    /// The disk is nearly full, or a write failed.
    Disk(String),
    /// The GPU did not fall quiet within the wait limit.
    Busy(String),
}

impl StopReason {
    pub(super) fn finding(&self) -> Option<Finding> {
        let [deadline, disk_full, gpu_busy] = Finding::EARLY_STOPS;
        let kind = match self {
            // The status `interrupted` says it already, and unlike a finding it goes away once the run is resumed.
            Self::Signal(_) => return None,
            Self::Deadline { .. } => deadline,
            Self::Disk(_) => disk_full,
            Self::Busy(_) => gpu_busy,
        };
        // Only a warning: the unfinished steps fail the run by themselves, until `resume` has run them.
        Some(Finding::new(kind, Severity::Warn, format!("The run stopped early: {self}.")))
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(signal) => {
                write!(
                    f,
                    "interrupted by {}",
                    signal_hook::low_level::signal_name((*signal).into()).unwrap_or("a signal")
                )
            }
            Self::Deadline { seconds } => write!(f, "the deadline of {} passed", format_seconds(*seconds)),
            Self::Disk(why) | Self::Busy(why) => f.write_str(why),
        }
    }
}

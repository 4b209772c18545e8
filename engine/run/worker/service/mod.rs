//! The worker of a service. It starts the program, says when that is ready, and stays with it until it ends.
//!
//! The program's end is a failure, unless the worker has had one of the signals of [`StopSignals`].

mod local;
mod output;
mod ready;
mod remote;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use camino::Utf8PathBuf;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

pub use self::remote::{RemoteService, STOP_LINE};
use super::Message;
use crate::base::model::{Amount, Service};

const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceTask {
    pub service: Service,
    pub track: Vec<Utf8PathBuf>,
    /// The plan's, for a service on another host.
    pub memory_floor: Option<Amount>,
}

/// Asks a service's worker to stop its service.
pub const STOP_SIGNAL: Signal = Signal::USR1;

#[derive(Default)]
struct StopSignals {
    /// [`STOP_SIGNAL`] has come, so the worker is to send the service SIGTERM.
    asked: Arc<AtomicBool>,
    /// SIGTERM has come from the keeper, which sends it to the service too. Some servers take a second for "exit now".
    terminated: Arc<AtomicBool>,
}

impl StopSignals {
    fn is_asked(&self) -> bool {
        self.asked.load(SeqCst)
    }

    fn is_stopping(&self) -> bool {
        self.is_asked() || self.terminated.load(SeqCst)
    }
}

/// The error continues a sentence that begins with the service's name.
pub fn run(task: &ServiceTask, send: &mut dyn FnMut(Message)) -> Result<(), String> {
    let stop = StopSignals::default();
    for (signal, flag) in [(STOP_SIGNAL, &stop.asked), (Signal::TERM, &stop.terminated)] {
        signal_hook::flag::register(signal.as_raw(), flag.clone())
            .map_err(|error| format!("cannot take signals: {error}"))?;
    }
    match &task.service.host {
        None => local::run(task, &stop, send),
        Some(host) => remote::run(task, host, &stop, send),
    }
}

//! The worker of a service. It starts the program, says when that is ready, and stays with it until it ends.
//!
//! SIGTERM to the worker asks the service to stop. Any other end of the program is a failure.

mod local;
mod output;
mod ready;
mod remote;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use camino::Utf8PathBuf;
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

/// The error continues a sentence that begins with the service's name.
pub fn run(task: &ServiceTask, send: &mut dyn FnMut(Message)) -> Result<(), String> {
    let must_stop = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, must_stop.clone())
        .map_err(|error| format!("cannot take signals: {error}"))?;
    match &task.service.host {
        None => local::run(task, &must_stop, send),
        Some(host) => remote::run(task, host, &must_stop, send),
    }
}

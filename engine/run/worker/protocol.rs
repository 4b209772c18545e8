//! What a supervisor and its child say to each other: one task on the child's stdin, and lines of JSON on its stdout.
//! Both ends are the same binary, so none of this is a public format.

use std::fmt;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{DriverOccupancy, OccupancyQuery, ServiceTask};
use crate::base::model::{Backend, DeviceInfo, Discovery, Job};
use crate::measure::backend;
use crate::results::record::Event;
use crate::run::load;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Probe(Box<Job>),
    /// Several jobs on one device, one after another.
    Probes(Vec<Job>),
    LoadKernels(Box<DeviceInfo>),
    QueryOccupancy(Box<OccupancyQuery>),
    Load(Box<load::LoadTask>),
    Service(Box<ServiceTask>),
    Discover(Backend),
    /// A program and its arguments. The worker replaces itself with it.
    Tool(Vec<String>),
    DropCaches {
        sysroot: Utf8PathBuf,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// The process that does the work, which leads its own group.
    Started {
        pid: u32,
    },
    Event {
        t_ns: u64,
        event: Event,
    },
    LoadReport(load::LoadReport),
    ServiceReady,
    Discovered(Discovery),
    KernelsLoaded(Vec<backend::Result<()>>),
    Occupancy(Vec<backend::Result<DriverOccupancy>>),
    /// Why the task cannot be done.
    Failed(String),
    /// A line that the task, a driver or a user's program printed.
    Printed(String),
    /// Always the last.
    Exited(ProcessExit),
}

/// How a worker ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessExit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The code or signal is that of its keeper or reaper, which ended first. The worker was then stopped.
    pub of_keeper: bool,
    /// The processes that outlived SIGKILL, each as `name (pid N)`.
    pub survivors: Vec<String>,
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.of_keeper {
            f.write_str("was stopped because its keeper process ")?;
        }
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exited with {code}"),
            (_, Some(signal)) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
            _ => f.write_str("did not end"),
        }
    }
}

//! The probes, one to a folder, and the list of them.

pub mod command;

use crate::model::{Job, ProbeSpec, StepStatus};
use crate::record::Sink;

pub fn specs() -> Vec<&'static ProbeSpec> {
    vec![&command::SPEC]
}

/// Runs one job in this process, from its `probe_start` to its `probe_end`.
pub fn run(_job: &Job, _sink: Sink) -> StepStatus {
    StepStatus::Unsupported
}

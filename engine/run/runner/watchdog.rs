//! The limits that end work early: a signal, the deadline and a full disk stop the run, and the memory floor a step.

use std::time::Instant;

use camino::Utf8Path;

use super::{Options, Stop, StopReason, admission, duration};
use crate::base::model::{Amount, Policy};
use crate::base::units::format_bytes;
use crate::measure::host::{self, Root};
use crate::results::store;

pub struct Watchdog {
    root: Root,
    signals: Stop,
    began: Instant,
    deadline_s: Option<f64>,
    memory_floor: Option<Amount>,
    /// The first reason that came up.
    stop_reason: Option<StopReason>,
}

impl Watchdog {
    /// The deadline counts from now.
    pub fn new(policy: &Policy, options: &Options) -> Self {
        Self {
            root: options.root.clone(),
            signals: options.stop.clone(),
            began: Instant::now(),
            deadline_s: policy.deadline_s,
            memory_floor: policy.memory_floor,
            stop_reason: None,
        }
    }

    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.stop_reason.as_ref()
    }

    /// Ends the run early. An earlier reason is kept.
    pub fn stop_run(&mut self, reason: StopReason) {
        self.stop_reason.get_or_insert(reason);
    }

    /// Stops the run after a signal, after a failed write to the run directory, or past the deadline.
    pub fn check_for_stop(&mut self, write_failure: Option<&store::Error>) {
        if let Some(signal) = self.signals.signal() {
            self.stop_run(StopReason::Signal(signal));
        } else if let Some(failure) = write_failure {
            self.stop_run(StopReason::Disk(failure.to_string()));
        } else if let Some(seconds) = self.deadline_s.filter(|&seconds| self.began.elapsed() >= duration(seconds)) {
            self.stop_run(StopReason::Deadline { seconds });
        }
    }

    /// Stops the run if the disk of any of `folders` is nearly full.
    pub fn check_disks<'a>(&mut self, mut folders: impl Iterator<Item = &'a Utf8Path>) {
        if let Err(why) = folders.try_for_each(|folder| admission::admit_disk(folder, 0)) {
            self.stop_run(StopReason::Disk(why));
        }
    }

    /// Each cell is held to the floor that it was admitted with.
    pub fn set_memory_floor(&mut self, bytes: u64) {
        self.memory_floor = Some(Amount::Bytes(bytes));
    }

    pub fn memory_shortage(&self) -> Option<String> {
        memory_shortage(&self.root, self.memory_floor)
    }
}

/// A clause with the figures, if the host's available memory is under the floor.
pub fn memory_shortage(root: &Root, floor: Option<Amount>) -> Option<String> {
    let memory = host::memory::read(root).ok()?;
    let (available, floor) = (memory.available_bytes, memory.floor_bytes(floor));
    (available < floor).then(|| {
        let (available, floor) = (format_bytes(available), format_bytes(floor));
        format!("available memory fell to {available}, under the memory floor of {floor}")
    })
}

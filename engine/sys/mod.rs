//! Thin wrappers over Linux. Nothing here knows of experiments.

pub mod cpus;
pub mod disk;
pub mod process;

use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC` in nanoseconds: the one clock of every record.
pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

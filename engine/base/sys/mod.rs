//! Thin wrappers over Linux. Nothing here knows of experiments.

pub mod cpus;
pub mod disk;
pub mod mapped;
pub mod pages;
pub mod process;
pub mod range_lock;

use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC` in nanoseconds: the one clock of every record.
pub fn now_ns() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_ns() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

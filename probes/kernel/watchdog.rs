//! Ends this process when a launch does not end. No API can stop a running kernel, but the driver stops a dead
//! process's, and the supervisor then starts another for the rest of the sweep.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::time::Duration;

use crate::base::sys::{now_ns, process};

const POLL: Duration = Duration::from_millis(50);

pub struct Watchdog {
    /// `u64::MAX` while nothing is watched.
    deadline_ns: Arc<AtomicU64>,
    exit_code: Arc<AtomicI32>,
    pub limit_s: Cell<f64>,
}

impl Watchdog {
    pub fn start() -> Self {
        let (deadline_ns, exit_code) = (Arc::new(AtomicU64::new(u64::MAX)), Arc::new(AtomicI32::new(1)));
        let (watched, code) = (Arc::downgrade(&deadline_ns), exit_code.clone());
        std::thread::spawn(move || {
            while let Some(deadline_ns) = watched.upgrade().map(|deadline| deadline.load(Ordering::Relaxed)) {
                if now_ns() > deadline_ns {
                    process::end_now(code.load(Ordering::Relaxed));
                }
                std::thread::sleep(POLL);
            }
        });
        Self { deadline_ns, exit_code, limit_s: Cell::new(f64::INFINITY) }
    }

    pub fn watch<T>(&self, exit_code: i32, work: impl FnOnce() -> T) -> T {
        self.exit_code.store(exit_code, Ordering::Relaxed);
        self.deadline_ns.store(now_ns().saturating_add((self.limit_s.get() * 1e9) as u64), Ordering::Relaxed);
        let outcome = work();
        self.deadline_ns.store(u64::MAX, Ordering::Relaxed);
        outcome
    }
}

//! The time that work waited for its turn on a GPU, which the device's timestamps do not show.

use std::cell::Cell;

use crate::base::sys::now_ns;

/// The slowest that a healthy device is taken to return data, in bytes a nanosecond.
const SLOWEST_READ: f64 = 1.0;

pub(super) struct QueueTime {
    /// What submitting and waking take on an idle device, at most. Only a wait beyond this counts.
    allowance_ns: f64,
    total_ns: Cell<f64>,
}

impl QueueTime {
    pub(super) fn new(allowance_ns: f64) -> Self {
        Self { allowance_ns, total_ns: Cell::new(0.0) }
    }

    pub(super) fn total_ns(&self) -> f64 {
        self.total_ns.get()
    }

    /// Counts a batch that ran for `ran_ns` by the device's clock. The times are the host's: when it submitted the
    /// batch, began to wait, and woke. A host that comes late to wait has not been kept waiting.
    pub(super) fn add_batch(&self, [submitted_ns, waiting_ns, woke_ns]: [u64; 3], ran_ns: f64) {
        if ran_ns > 0.0 {
            self.add(((woke_ns - submitted_ns) as f64 - ran_ns).min((woke_ns - waiting_ns) as f64));
        }
    }

    /// Counts a read of the device's memory, which waits for a turn as a batch does.
    pub(super) fn during_read<T>(&self, bytes: u64, read: impl FnOnce() -> T) -> T {
        let began_ns = now_ns();
        let outcome = read();
        self.add((now_ns() - began_ns) as f64 - bytes as f64 / SLOWEST_READ);
        outcome
    }

    fn add(&self, delay_ns: f64) {
        self.total_ns.update(|total| total + (delay_ns - self.allowance_ns).max(0.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_beyond_the_allowance_counts() {
        let counted = |times, ran_ns| {
            let queue = QueueTime::new(50.0);
            queue.add_batch(times, ran_ns);
            queue.total_ns()
        };
        assert_eq!(counted([0, 10, 1020], 1000.0), 0.0);
        assert_eq!(counted([0, 10, 3050], 1000.0), 2000.0);
        assert_eq!(counted([0, 3045, 3050], 1000.0), 0.0, "the host came late");
        assert_eq!(counted([0, 10, 3050], -1000.0), 0.0, "the timestamps are reversed");
    }
}

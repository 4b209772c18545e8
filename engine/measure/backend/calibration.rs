//! Converts times on a device's clock to the host's clock.

use super::{Error, Result};

/// Vulkan guarantees only this many valid bits in a timestamp.
const TICK_BITS: u32 = 36;
const CALIBRATION_TRIES: usize = 8;
/// A reading with an error this small was not interrupted, so there is no need to try again.
const CLOSE_NS: f64 = 1500.0;

/// One moment on both clocks. They drift apart by microseconds a second, so it is good only for moments near it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Calibration {
    pub host_ns: u64,
    pub ticks: u64,
    pub tick_ns: f64,
    /// The largest possible error of `host_ns`.
    pub error_ns: f64,
}

impl Calibration {
    /// The most exact of a few readings. One reading may fail, or be far off because its thread was interrupted.
    pub fn best_of(mut read: impl FnMut() -> Result<Self>) -> Result<Self> {
        let mut best = read();
        for _ in 1..CALIBRATION_TRIES {
            best = match best {
                Ok(close) if close.error_ns <= CLOSE_NS => break,
                Err(Error::Unsupported(_)) => break,
                Ok(far) => Ok(read().ok().filter(|next| next.error_ns < far.error_ns).unwrap_or(far)),
                Err(_) => read(),
            };
        }
        best
    }

    /// The nanoseconds from a moment on the device's clock to one on the host's.
    pub fn between(&self, ticks: u64, host_ns: u64) -> f64 {
        let ticks_before = (self.ticks.wrapping_sub(ticks) << (64 - TICK_BITS)) as i64 >> (64 - TICK_BITS);
        ticks_before as f64 * self.tick_ns + host_ns.wrapping_sub(self.host_ns) as i64 as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_error(error_ns: f64) -> Result<Calibration> {
        Ok(Calibration { host_ns: 5000, ticks: 10, tick_ns: 10.0, error_ns })
    }

    #[test]
    fn a_transient_failure_or_an_interrupted_reading_is_retried() {
        let failed = || Err(Error::Failed("the timer jumped".into()));
        let mut readings = [failed(), with_error(9e4), failed(), with_error(2e5), with_error(600.0)].into_iter();
        assert_eq!(Calibration::best_of(|| readings.next().unwrap()), with_error(600.0));
        assert_eq!(Calibration::best_of(failed), failed());
    }

    #[test]
    fn a_timestamp_may_wrap_between_the_work_and_the_calibration() {
        assert_eq!(with_error(0.0).unwrap().between((1 << TICK_BITS) - 20, 4900), 200.0);
    }
}

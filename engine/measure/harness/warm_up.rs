//! A warm-up that comes before one or more series. Its launches are checked, and none is recorded. A series with a
//! budget of `UpTo` or `Whole` needs none, since its pacer warms it up.

use super::pacer::{Budget, Pace, Pacer};
use super::{Harness, Result, Trial};
use crate::base::stats;
use crate::base::sys::now_ns;

/// A window must take less than this share of the last one's time for the device to count as still speeding up.
const STILL_FASTER: f64 = 0.99;
const MAX_WINDOWS: usize = 30;
/// Launches with rests between them may take this many times as long as those without, and count as no slower.
const NO_SLOWER: f64 = 1.05;
const RECOVERY_WINDOWS: usize = 10;

/// When a warm-up ends. It always makes at least one launch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WarmUp {
    /// When launch times and the clock are steady by the pacer's rule, and have stayed so for this many seconds.
    UntilSteady(f64),
    /// When a window of this many seconds is no faster than the one before it.
    UntilNoFaster(f64),
    /// After this many seconds, for work that has no clock to wait for.
    For(f64),
}

/// The launches of a warm-up. Under [`WarmUp::UntilNoFaster`], those of its last window.
#[derive(Debug, Clone, Copy)]
pub struct Warmed {
    pub launches: usize,
    /// On the host's clock, and so with the checks.
    pub seconds: f64,
    pub median_ns: f64,
}

impl Harness<'_> {
    pub fn warm_up(&self, trial: &dyn Trial, until: WarmUp) -> Result<Warmed> {
        match until {
            WarmUp::For(seconds) => self.launch_until(trial, |_, spent_s| spent_s >= seconds),
            WarmUp::UntilSteady(seconds) => {
                let mut pacer = Pacer::new(Budget::Whole(seconds), now_ns());
                pacer.known_clock_mhz = self.busy_clock_mhz.get();
                self.launch_until(trial, |elapsed_ns, _| {
                    matches!(pacer.push(now_ns(), elapsed_ns, || self.meter.sm_clock_mhz()), Pace::Done(_))
                })
            }
            WarmUp::UntilNoFaster(window_s) => {
                let mut last = self.warm_up(trial, WarmUp::For(window_s))?;
                for _ in 0..MAX_WINDOWS {
                    let before = std::mem::replace(&mut last, self.warm_up(trial, WarmUp::For(window_s))?);
                    if last.median_ns > STILL_FASTER * before.median_ns {
                        break;
                    }
                }
                Ok(last)
            }
        }
    }

    /// Warms up with `busy`, and tells whether the device is as fast with `rested`, which is the same work with rests.
    ///
    /// Clocks follow the load late. A governor still holds the clock up during the first rests, so those are not judged. A
    /// power limiter may only then lower it for the busy warm-up, so the device gets several windows to recover in.
    pub fn holds_clock_at_rest(&self, busy: &dyn Trial, rested: &dyn Trial, window_s: f64) -> Result<bool> {
        let busy_ns = self.warm_up(busy, WarmUp::UntilNoFaster(window_s))?.median_ns;
        self.warm_up(rested, WarmUp::For(2.0 * window_s))?;
        for _ in 0..RECOVERY_WINDOWS {
            if self.warm_up(rested, WarmUp::For(window_s))?.median_ns < NO_SLOWER * busy_ns {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `is_done` is given each launch's nanoseconds, and the seconds since the first began.
    fn launch_until(&self, trial: &dyn Trial, mut is_done: impl FnMut(f64, f64) -> bool) -> Result<Warmed> {
        let (start_ns, mut times) = (now_ns(), Vec::new());
        loop {
            let elapsed_ns = trial.attempt(self.device(), self.nonce())?.timing.elapsed_ns;
            let seconds = (now_ns() - start_ns) as f64 / 1e9;
            times.push(elapsed_ns);
            if is_done(elapsed_ns, seconds) {
                return Ok(Warmed {
                    launches: times.len(),
                    seconds,
                    median_ns: stats::median(&times).unwrap_or_default(),
                });
            }
        }
    }
}

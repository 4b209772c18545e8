//! Sizes a launch to a wanted duration: time a small, checked launch, and scale its work. The harness gives the factor,
//! and the probe rounds it to an amount that its kernel can take.

use super::{Nonces, Result, Trial};
use crate::base::stats;
use crate::measure::backend::Device;

/// A launch that needs to grow by less than this is long enough.
const NEAR_ENOUGH: f64 = 1.2;
const MAX_STEPS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct Sizing {
    pub target_ns: f64,
    /// The largest factor. The time of a very short launch is mostly overhead, and says little about a long one.
    pub most_growth: f64,
    /// Launches that come first and are not timed, since they may include compiling the kernel.
    pub discarded: usize,
    /// Launches whose median gives the factor.
    pub samples: usize,
}

impl Sizing {
    /// One discarded launch, one timed launch, and any growth.
    pub const fn to(target_ns: f64) -> Self {
        Self { target_ns, most_growth: f64::INFINITY, discarded: 1, samples: 1 }
    }

    /// By how much to multiply the work of a launch that took `elapsed_ns`.
    pub fn factor(&self, elapsed_ns: f64) -> f64 {
        (self.target_ns / elapsed_ns.max(1.0)).min(self.most_growth)
    }

    /// Launches the trial as it is, and gives its [`Self::factor`].
    pub fn estimate(&self, trial: &dyn Trial, device: &dyn Device, nonces: &Nonces) -> Result<f64> {
        let launch = |_| Ok(trial.duration_ns(&trial.attempt(device, nonces.next())?));
        let times = (0..self.discarded + self.samples).map(launch).collect::<Result<Vec<_>>>()?;
        Ok(self.factor(stats::median(&times[self.discarded..]).unwrap_or_default()))
    }

    /// Estimates and calls `scale` with the factor, again and again until the launch is near the target.
    pub fn grow<T: Trial>(
        mut self,
        trial: &mut T,
        device: &dyn Device,
        nonces: &Nonces,
        scale: impl Fn(&mut T, f64),
    ) -> Result<()> {
        for _ in 0..MAX_STEPS {
            let factor = self.estimate(trial, device, nonces)?;
            scale(trial, factor);
            if factor < NEAR_ENOUGH {
                break;
            }
            self.discarded = 0;
        }
        Ok(())
    }
}

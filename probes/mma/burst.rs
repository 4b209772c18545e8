//! The rate before heat or the power cap has had its say.
//!
//! Most GPUs hold their clock between launches, so a burst is launches with rests between them. Where a governor
//! follows the load, as on a Jetson, a rest would lower the clock, and a burst is a short run without any.

use std::time::Duration;

use super::product::Product;
use crate::base::stats;
use crate::base::sys::now_ns;
use crate::measure::backend::{Batch, Device, Timing};
use crate::measure::harness::{Checked, Harness, Result, Trial};

/// Times a launch's length: a third of the full draw is under any power cap.
const REST: f64 = 2.0;
const MOST_WINDOWS: usize = 30;

pub struct Burst<'a> {
    pub product: &'a Product,
    pub rests: bool,
}

impl Burst<'_> {
    /// The median time of a launch over `window_ns`.
    fn pace(&self, harness: &Harness, window_ns: u64) -> Result<f64> {
        let (start_ns, mut times) = (now_ns(), Vec::new());
        while times.is_empty() || now_ns() - start_ns < window_ns {
            times.push(self.attempt(harness.device(), harness.nonce())?.elapsed_ns);
        }
        Ok(stats::median(&times).unwrap_or_default())
    }
}

/// Works until the clock has stopped rising, then sees whether rests bring it down again.
pub fn holds_clock_at_rest(harness: &Harness, product: &Product, window_ns: u64) -> Result<bool> {
    let busy = Burst { product, rests: false };
    let mut awake = busy.pace(harness, window_ns)?;
    for _ in 0..MOST_WINDOWS {
        let before = std::mem::replace(&mut awake, busy.pace(harness, window_ns)?);
        if awake > 0.99 * before {
            break;
        }
    }
    Ok(Burst { product, rests: true }.pace(harness, 2 * window_ns)? < 1.05 * awake)
}

impl Trial for Burst<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        self.product.batch(nonce)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.product.check(device, nonce)
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let timing = self.product.launch(device, nonce)?;
        if self.rests {
            std::thread::sleep(Duration::from_nanos((REST * timing.elapsed_ns) as u64));
        }
        Ok(timing)
    }
}

//! The matrix rate before heat or the power cap has lowered the clock.
//!
//! Most GPUs hold their clock between launches, so a burst is launches with rests between them. Where a governor
//! follows the load, as on a Jetson, a rest would lower the clock, and a burst is a short run without any.

use std::time::Duration;

use super::product::Product;
use crate::measure::backend::{Batch, Device, Timing};
use crate::measure::harness::{Checked, Harness, Result, Trial, WarmUp};

/// A rest is this many times as long as a launch. The device then draws a third of its full power, which is under any
/// cap.
const REST: f64 = 2.0;

pub struct Burst<'a> {
    pub product: &'a Product,
    pub rests: bool,
}

/// Warms up until the clock has stopped rising, then sees whether rests bring it down again.
pub fn holds_clock_at_rest(harness: &Harness, product: &Product, window_s: f64) -> Result<bool> {
    let busy = harness.warm_up(product, WarmUp::UntilNoFaster(window_s))?;
    let rested = harness.warm_up(&Burst { product, rests: true }, WarmUp::For(2.0 * window_s))?;
    Ok(rested.median_ns < 1.05 * busy.median_ns)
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

//! The two windows of a matrix rate: a burst, before heat or the power cap has lowered the clock, and sustained.
//!
//! Most GPUs hold their clock between launches, so a burst is launches with rests between them. Where a governor
//! follows the load, as on a Jetson, a rest would lower the clock, and a burst is a short run without any.

use std::cell::Cell;
use std::time::Duration;

use crate::base::model::{Case, Kind, MetricSpec, ParamSpec, Params};
use crate::measure::backend::{Batch, Device, Timing};
use crate::measure::harness::{Budget, Checked, Conversion, Harness, Measured, Result, Series, Trial};

pub const BURST: &str = "burst";
pub const SUSTAINED: &str = "sustained";
/// Every burst comes first, while the device is cool.
pub const WINDOWS: [&str; 2] = [BURST, SUSTAINED];

pub const PARAMS: [ParamSpec; 3] = [
    ParamSpec { name: "windows", kind: Kind::List(&Kind::Choice(&WINDOWS)), default: None, help: "By default both" },
    ParamSpec { name: "seconds", kind: Kind::Seconds, default: Some("2"), help: "Of each sustained series" },
    ParamSpec { name: "burst", kind: Kind::Duration, default: Some("150ms"), help: "Of each burst, with its rests" },
];

/// A rest is this many times as long as a launch, so that the mean power stays under the cap.
pub const REST: f64 = 2.0;

pub fn energy_metric() -> MetricSpec {
    MetricSpec::lower(
        "energy",
        "J/TFLOP",
        "The energy of sustained work, where the device has a counter and `seconds` is 0.4 or more",
    )
}

pub fn chosen(params: &Params) -> impl Iterator<Item = &'static str> {
    WINDOWS.into_iter().filter(|window| params.selects("windows", window))
}

/// The length of a series in this window.
pub fn seconds(params: &Params, window: &str) -> f64 {
    params.number(if window == BURST { "burst" } else { "seconds" }).unwrap_or_default()
}

/// About how long one case takes in all of the chosen windows.
pub fn estimated_seconds(params: &Params) -> f64 {
    chosen(params).map(|window| seconds(params, window) * if window == BURST { 2.0 } else { 1.1 } + 0.1).sum()
}

/// A trial as a burst launches it.
pub struct Burst<'a, T> {
    pub trial: &'a T,
    /// As a multiple of a launch's length. It is 0 on a device that must not rest.
    rest: f64,
}

impl<T: Trial> Trial for Burst<'_, T> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        self.trial.batch(nonce)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.trial.check(device, nonce)
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let timing = self.trial.launch(device, nonce)?;
        std::thread::sleep(Duration::from_nanos((self.rest * timing.elapsed_ns) as u64));
        Ok(timing)
    }

    fn work(&self) -> f64 {
        self.trial.work()
    }
}

pub struct Windows<'a> {
    harness: &'a Harness<'a>,
    /// Whether bursts have rests between their launches. The first burst finds that out.
    rests: Cell<Option<bool>>,
}

impl<'a> Windows<'a> {
    pub fn new(harness: &'a Harness<'a>) -> Self {
        Self { harness, rests: Cell::default() }
    }

    /// The first call warms up until the clock has stopped rising, and then sees whether rests bring it down again.
    pub fn burst<'t, T: Trial>(&self, trial: &'t T, rest: f64) -> Result<Burst<'t, T>> {
        let burst = |rests: bool| Burst { trial, rest: if rests { rest } else { 0.0 } };
        if let Some(rests) = self.rests.get() {
            return Ok(burst(rests));
        }
        let (harness, window_s) = (self.harness, seconds(self.harness.params(), BURST).min(0.2) / 2.0);
        let rests = harness.holds_clock_at_rest(trial, &burst(true), window_s)?;
        if !rests && harness.info().is_gpu() {
            harness.note("The clock falls when the device rests, so a burst here is a short run without rests.");
        }
        self.rests.set(Some(rests));
        Ok(burst(rests))
    }

    /// Records `throughput`. The trial's work is its operations.
    pub fn measure_burst(&self, tags: &Case, trial: &impl Trial, rest: f64) -> Result<Measured> {
        let (burst, seconds) = (self.burst(trial, rest)?, seconds(self.harness.params(), BURST));
        let series = Series::new("throughput", tags, Conversion::Operations(trial.work()), seconds);
        self.harness.measure(&Series { loaded: burst.rest == 0.0, ..series }, &burst)
    }

    /// Records `throughput` and `energy`.
    pub fn measure_sustained(&self, tags: &Case, trial: &impl Trial) -> Result<Measured> {
        let (harness, seconds) = (self.harness, seconds(self.harness.params(), SUSTAINED));
        let series = Series::new("throughput", tags, Conversion::Operations(trial.work()), seconds);
        let (measured, joules) =
            harness.measure_with_energy(&Series { budget: Budget::Whole(seconds), ..series }, trial)?;
        joules.map(|joules| harness.derive("energy", tags, joules * 1e12, &[&measured])).transpose()?;
        Ok(measured)
    }
}

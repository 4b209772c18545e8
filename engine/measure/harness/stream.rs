//! A series that may last for days. Its checked launches are summed into windows, each recorded as it ends, so that
//! neither memory nor the file grows with its length, and a loss of power takes little.

use super::series::{Launched, summarise};
use super::{Checked, Gauge, Harness, Measured, Result, Series, Trial};
use crate::base::model::Case;
use crate::base::stats::Thinned;
use crate::base::sys::now_ns;
use crate::measure::backend::{Clock, Timing};
use crate::results::record::{Event, Measure, SeriesStats};

const KEPT_WINDOWS: usize = 2048;
const RECORDED_WINDOWS: u64 = 1000;

pub struct Stream<'a> {
    harness: &'a Harness<'a>,
    series: Series,
    gauge: fn(f64) -> Gauge,
    /// One window in this many is recorded.
    stride: u64,
    /// The work and the nanoseconds of the open window.
    open: (f64, f64),
    windows: Thinned<Launched>,
    launches: u64,
    stats: SeriesStats,
}

impl<'a> Harness<'a> {
    /// `gauge` makes a value of an amount of work. `windows` is the most that will be closed.
    pub fn stream(&'a self, metric: &'static str, gauge: fn(f64) -> Gauge, windows: u64) -> Stream<'a> {
        Stream {
            harness: self,
            series: Series::new(metric, &Case::new(), Gauge::Reading, 0.0),
            gauge,
            stride: windows.div_ceil(RECORDED_WINDOWS).max(1),
            open: (0.0, 0.0),
            windows: Thinned::new(KEPT_WINDOWS),
            launches: 0,
            stats: SeriesStats { start_ns: now_ns(), stopped_on: "budget".into(), loaded: true, ..Default::default() },
        }
    }
}

impl Stream<'_> {
    /// Launches and checks. Only work that passed, in a valid time, enters the window.
    pub fn launch(&mut self, trial: &dyn Trial, work: f64) -> Result<Timing> {
        let timing = trial.attempt(self.harness.device(), self.harness.nonce())?;
        self.launches += 1;
        self.stats.clock = if timing.clock == Clock::Device { "device" } else { "host" }.into();
        if timing.elapsed_ns > 0.0 {
            self.open = (self.open.0 + work, self.open.1 + timing.elapsed_ns);
        }
        Ok(timing)
    }

    /// Gives the window's value, if it has one.
    pub fn close_window(&mut self) -> Option<f64> {
        let (work, elapsed_ns) = std::mem::take(&mut self.open);
        let value = (self.gauge)(work).value(elapsed_ns, Checked::Right, self.harness.unit(self.series.metric));
        let window = Launched { end_ns: now_ns(), elapsed_ns, value: value.clone() };
        if self.windows.seen().is_multiple_of(self.stride) {
            self.harness.record_one(&self.series, (self.windows.seen() / self.stride) as usize, &window, true);
        }
        self.stats.end_ns = window.end_ns;
        self.windows.push(window);
        value.ok()
    }

    /// The statistics of the windows so far, each of which counts as a launch.
    pub fn so_far(&self) -> Result<Measured> {
        summarise(self.windows.kept(), self.stats.clone(), true)
    }

    /// Records the median of the windows as the result.
    pub fn finish(&self) -> Result<Measured> {
        let (harness, Series { metric, tags, .. }, measured) = (self.harness, &self.series, self.so_far()?);
        let detail = format!("all {} launches matched the oracle", self.launches);
        harness.emit(Event::Check { name: harness.label(metric, tags), pass: true, detail });
        let (summary, series) = (harness.measure_of(metric, tags, Some(measured.median)), measured.stats.clone());
        harness.emit_result(tags, Measure { verified: true, series: Some(Box::new(series)), ..summary });
        Ok(measured)
    }
}

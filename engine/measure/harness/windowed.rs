//! A series that may last for days. Its checked launches are summed into windows, each recorded as it ends, so that
//! neither memory nor the file grows with its length, and a power cut loses little of it.

use super::oracle::Checks;
use super::summary::{TimedLaunch, summarise};
use super::sustained::{CheckedLaunch, Untimed, launch_and_check};
use super::{Checked, Conversion, Harness, Measured, Result, Series, Trial};
use crate::base::model::Case;
use crate::base::stats::Thinned;
use crate::base::sys::now_ns;
use crate::measure::backend::Timing;
use crate::results::record::SeriesStats;

const KEPT_WINDOWS: usize = 2048;
const RECORDED_WINDOWS: u64 = 1000;

pub struct WindowedSeries<'a> {
    harness: &'a Harness<'a>,
    series: Series,
    conversion: fn(f64) -> Conversion,
    /// One window in this many is recorded.
    stride: u64,
    /// The work and the nanoseconds of the open window.
    open: (f64, f64),
    untimed: Untimed,
    windows: Thinned<TimedLaunch>,
    checks: Checks,
    stats: SeriesStats,
}

impl<'a> Harness<'a> {
    /// `conversion` is given a window's amount of work. `windows` is the most that will be closed.
    pub fn windowed_series(
        &'a self,
        metric: &'static str,
        conversion: fn(f64) -> Conversion,
        windows: u64,
    ) -> WindowedSeries<'a> {
        WindowedSeries {
            harness: self,
            series: Series::new(metric, &Case::new(), Conversion::Reported, 0.0),
            conversion,
            stride: windows.div_ceil(RECORDED_WINDOWS).max(1),
            open: (0.0, 0.0),
            untimed: Untimed::default(),
            windows: Thinned::new(KEPT_WINDOWS),
            checks: Checks::default(),
            stats: SeriesStats { start_ns: now_ns(), stopped_on: "budget".into(), loaded: true, ..Default::default() },
        }
    }
}

impl WindowedSeries<'_> {
    /// Launches and checks. Only work that passed, in a valid time, enters the window.
    pub fn launch(&mut self, trial: &dyn Trial, work: f64) -> Result<Timing> {
        let CheckedLaunch { timing, checked, untimed, .. } =
            launch_and_check(trial, self.harness.device(), self.harness.nonce())?;
        let checked = checked?;
        self.checks.add(checked);
        self.stats.clock = timing.clock;
        if timing.elapsed_ns > 0.0 && !matches!(checked, Checked::Invalid(..)) {
            self.open = (self.open.0 + work, self.open.1 + timing.elapsed_ns);
            self.untimed.own_ns += untimed.own_ns;
            self.untimed.queued_ns += untimed.queued_ns;
        }
        Ok(timing)
    }

    /// Gives the window's value, if it has one.
    pub fn close_window(&mut self) -> Option<f64> {
        let (work, elapsed_ns) = std::mem::take(&mut self.open);
        let value =
            (self.conversion)(work).value(elapsed_ns, Checked::Unchecked, self.harness.unit(self.series.metric));
        let untimed = std::mem::take(&mut self.untimed);
        let window = TimedLaunch { end_ns: now_ns(), elapsed_ns, work, untimed, value: value.clone() };
        if self.windows.seen().is_multiple_of(self.stride) {
            self.harness.record_one(
                &self.series,
                (self.windows.seen() / self.stride) as usize,
                &window,
                self.checks.proof,
            );
        }
        self.stats.end_ns = window.end_ns;
        self.windows.push(window);
        value.ok()
    }

    /// The statistics of the windows so far, each of which counts as a launch.
    pub fn so_far(&self) -> Result<Measured> {
        let scale = (self.conversion)(1.0).scale(self.harness.unit(self.series.metric));
        summarise(self.windows.kept(), scale, self.stats.clone(), self.checks.proof)
    }

    /// Records the median of the windows as the result.
    pub fn finish(&self) -> Result<Measured> {
        let measured = self.so_far()?;
        self.harness.record_summary(&self.series, &measured, self.checks.launches);
        Ok(measured)
    }
}

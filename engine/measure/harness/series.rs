//! A series: one trial launched over and over, each launch checked, and the records of it.

use super::oracle::Checks;
use super::pacer::{Budget, Pace, Pacer};
use super::summary::{TimedLaunch, summarise};
use super::sustained::{CheckedLaunch, launch_and_check};
use super::{Checked, Conversion, Harness, Measured, Result, Trial, Verified};
use crate::base::model::Case;
use crate::base::sys::now_ns;
use crate::results::record::{Event, Measure, SeriesStats};

const KEPT_LAUNCHES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Series {
    pub metric: &'static str,
    pub tags: Case,
    pub conversion: Conversion,
    pub budget: Budget,
    /// Whether it keeps the device busy. Only then is a low clock during the series worth a finding.
    pub loaded: bool,
}

impl Series {
    /// One that keeps the device busy for up to `seconds`.
    pub fn new(metric: &'static str, tags: &Case, conversion: Conversion, seconds: f64) -> Self {
        Self { metric, tags: tags.clone(), conversion, budget: Budget::UpTo(seconds), loaded: true }
    }
}

/// Which launches are written: at most [`KEPT_LAUNCHES`], spread evenly.
fn is_kept(index: usize, count: usize) -> bool {
    index.is_multiple_of(count.div_ceil(KEPT_LAUNCHES))
}

impl Harness<'_> {
    /// Runs a series, and records its launches and its median. It ends at the first launch that is wrong.
    pub fn measure(&self, series: &Series, trial: &dyn Trial) -> Result<Measured> {
        let unit = self.unit(series.metric);
        let mut stats = SeriesStats {
            start_ns: now_ns(),
            work: series.conversion.work(),
            loaded: series.loaded,
            ..Default::default()
        };
        let mut pacer = Pacer::new(series.budget, stats.start_ns);
        pacer.known_clock_mhz = self.busy_clock_mhz.get().filter(|_| series.loaded);
        let (mut launches, mut checks) = (Vec::new(), Checks::default());
        loop {
            let CheckedLaunch { timing, end_ns, checked, untimed } =
                launch_and_check(trial, self.device(), self.nonce())?;
            let elapsed_ns = timing.elapsed_ns;
            let value = series.conversion.value(elapsed_ns, checked.clone().unwrap_or(Checked::Unchecked), unit);
            let launch = TimedLaunch { end_ns, elapsed_ns, work: 1.0, untimed, value };
            match checked {
                Ok(checked) => checks.add(checked),
                Err(stop) => {
                    self.record(series, &launches, checks.proof);
                    self.record_one(series, launches.len(), &launch, None);
                    return Err(stop);
                }
            }
            launches.push(launch);
            match pacer.push(now_ns(), elapsed_ns, || self.meter.sm_clock_mhz()) {
                Pace::Warming => {
                    stats.warmup_launches += launches.drain(..).len() as u64;
                    stats.start_ns = now_ns();
                }
                Pace::Counting => {}
                Pace::Done(reason) => {
                    stats.clock = timing.clock;
                    (stats.stopped_on, stats.end_ns, stats.sm_clock_mhz) = (reason.into(), end_ns, pacer.clock_mhz());
                    self.busy_clock_mhz.update(|known| stats.sm_clock_mhz.filter(|_| series.loaded).or(known));
                    break;
                }
            }
        }
        self.record(series, &launches, checks.proof);
        let measured = summarise(&launches, series.conversion.scale(unit), stats, checks.proof)?;
        self.record_summary(series, &measured, checks.launches);
        Ok(measured)
    }

    /// Records a series' median as its result. `launches` counts all that were checked, those of the warm-up too.
    pub(super) fn record_summary(&self, series: &Series, measured: &Measured, launches: u64) {
        if measured.proof.is_some() {
            let detail = format!("all {launches} launches matched the oracle");
            self.emit(Event::Check { name: self.label(series.metric, &series.tags), pass: true, detail });
        }
        self.restate(series.metric, &series.tags, measured);
    }

    fn record(&self, series: &Series, launches: &[TimedLaunch], proof: Option<Verified>) {
        let first_invalid = launches.iter().position(|launch| launch.value.is_err());
        for (index, launch) in launches.iter().enumerate() {
            if is_kept(index, launches.len()) || Some(index) == first_invalid {
                self.record_one(series, index, launch, proof);
            }
        }
    }

    pub(super) fn record_one(&self, series: &Series, index: usize, launch: &TimedLaunch, proof: Option<Verified>) {
        let measure = Measure {
            rep: Some(index as u64),
            elapsed_ns: Some(launch.elapsed_ns).filter(|elapsed| elapsed.is_finite()),
            invalid: launch.value.clone().err(),
            ..self.measure_of(series.metric, &series.tags, launch.value.clone().ok(), proof)
        };
        self.emit_at(launch.end_ns, Event::Measure(measure));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_a_thousand_launches_are_kept() {
        for (count, kept) in [(1, 1), (1000, 1000), (1001, 501), (200_000, 1000)] {
            assert_eq!((0..count).filter(|index| is_kept(*index, count)).count(), kept);
        }
    }
}

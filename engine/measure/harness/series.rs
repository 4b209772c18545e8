//! A series: one trial launched over and over, each launch checked, and the records of it.

use super::pacer::{Budget, Pace, Pacer};
use super::{Checked, Harness, Result, Stop, Trial};
use crate::base::model::Case;
use crate::base::sys::now_ns;
use crate::base::{stats, units};
use crate::measure::backend::Clock;
use crate::results::record::{Event, Measure, SeriesStats};

const KEPT_LAUNCHES: usize = 1000;

/// How a launch becomes a value in its metric's unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gauge {
    /// A bandwidth, from the bytes that one launch moves.
    Bytes(u64),
    /// A rate, from the operations that one launch does.
    Operations(f64),
    /// The time of each of this many things that one launch does in a row.
    Each(f64),
    /// What the oracle reads: see [`Checked::Reads`].
    Reading,
}

impl Gauge {
    fn work(self) -> Option<f64> {
        match self {
            Self::Bytes(bytes) => Some(bytes as f64),
            Self::Operations(count) | Self::Each(count) => Some(count),
            Self::Reading => None,
        }
    }

    /// The value, or why the launch is invalid.
    pub(super) fn value(self, elapsed_ns: f64, checked: Checked, unit: &str) -> std::result::Result<f64, String> {
        let value = match (self, checked) {
            (_, Checked::Invalid(reason)) => return Err(reason.into()),
            (Self::Reading, Checked::Reads(value)) => Some(value),
            (Self::Reading, _) => None,
            _ if elapsed_ns == 0.0 => return Err("its two timestamps are equal".into()),
            _ if elapsed_ns < 0.0 => return Err("its timestamps are reversed".into()),
            (Self::Bytes(bytes), _) => units::convert(bytes as f64 / elapsed_ns, "GB/s", unit),
            (Self::Operations(count), _) => units::convert(count / elapsed_ns, "GOPS", unit),
            (Self::Each(count), _) => units::convert(elapsed_ns / count, "ns", unit),
        };
        value
            .filter(|value| value.is_finite() && *value > 0.0)
            .ok_or_else(|| "it gave no positive, finite value".into())
    }
}

#[derive(Debug, Clone)]
pub struct Series {
    pub metric: &'static str,
    pub tags: Case,
    pub gauge: Gauge,
    pub budget: Budget,
    /// Whether it keeps the device busy, so that a low clock means something.
    pub loaded: bool,
}

impl Series {
    /// One that keeps the device busy for up to `seconds`.
    pub fn new(metric: &'static str, tags: &Case, gauge: Gauge, seconds: f64) -> Self {
        Self { metric, tags: tags.clone(), gauge, budget: Budget::UpTo(seconds), loaded: true }
    }
}

/// A series that passed. Only the harness can make one.
#[derive(Debug, Clone)]
pub struct Measured {
    pub median: f64,
    pub stats: SeriesStats,
    verified: bool,
}

impl Measured {
    pub fn is_verified(&self) -> bool {
        self.verified
    }
}

pub(super) struct Launched {
    pub end_ns: u64,
    pub elapsed_ns: f64,
    pub value: std::result::Result<f64, String>,
}

/// Which launches are written: at most [`KEPT_LAUNCHES`], spread evenly.
fn is_kept(index: usize, count: usize) -> bool {
    index.is_multiple_of(count.div_ceil(KEPT_LAUNCHES))
}

impl Harness<'_> {
    /// Runs a series, and records its launches and its median. It ends at the first launch that is wrong.
    pub fn measure(&self, series: &Series, trial: &dyn Trial) -> Result<Measured> {
        let unit = self.unit(series.metric);
        let mut stats =
            SeriesStats { start_ns: now_ns(), work: series.gauge.work(), loaded: series.loaded, ..Default::default() };
        let mut pacer = Pacer::new(series.budget, stats.start_ns);
        pacer.known_clock_mhz = self.busy_clock_mhz.get().filter(|_| series.loaded);
        let (mut launches, mut verified) = (Vec::new(), true);
        loop {
            let nonce = self.nonce();
            let timing = trial.launch(self.device(), nonce)?;
            let (end_ns, elapsed_ns) = (now_ns(), timing.elapsed_ns);
            let checked = trial.check(self.device(), nonce);
            let value = series.gauge.value(elapsed_ns, checked.clone().unwrap_or(Checked::Right), unit);
            let launch = Launched { end_ns, elapsed_ns, value };
            match checked {
                Ok(checked) => verified &= checked != Checked::Unchecked,
                Err(stop) => {
                    self.record(series, &launches, verified);
                    self.record_one(series, launches.len(), &launch, false);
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
                    stats.clock = if timing.clock == Clock::Device { "device" } else { "host" }.into();
                    (stats.stopped_on, stats.end_ns, stats.sm_clock_mhz) = (reason.into(), end_ns, pacer.clock_mhz());
                    self.busy_clock_mhz.update(|known| stats.sm_clock_mhz.filter(|_| series.loaded).or(known));
                    break;
                }
            }
        }
        self.record(series, &launches, verified);
        let measured = summarise(&launches, stats, verified)?;
        if verified {
            let detail =
                format!("all {} launches matched the oracle", launches.len() as u64 + measured.stats.warmup_launches);
            self.emit(Event::Check { name: self.label(series.metric, &series.tags), pass: true, detail });
        }
        let summary = self.measure_of(series.metric, &series.tags, Some(measured.median));
        self.emit_result(&series.tags, Measure { verified, series: Some(Box::new(measured.stats.clone())), ..summary });
        Ok(measured)
    }

    /// Runs checked launches until the clock has settled and then held for `seconds`, recording none. A series that
    /// is too short to see a slow ramp for itself comes after this.
    pub fn warm_up(&self, trial: &dyn Trial, seconds: f64) -> Result<()> {
        let mut pacer = Pacer::new(Budget::Whole(seconds), now_ns());
        loop {
            let elapsed_ns = trial.attempt(self.device(), self.nonce())?.elapsed_ns;
            if let Pace::Done(_) = pacer.push(now_ns(), elapsed_ns, || self.meter.sm_clock_mhz()) {
                return Ok(());
            }
        }
    }

    fn record(&self, series: &Series, launches: &[Launched], verified: bool) {
        let first_invalid = launches.iter().position(|launch| launch.value.is_err());
        for (index, launch) in launches.iter().enumerate() {
            if is_kept(index, launches.len()) || Some(index) == first_invalid {
                self.record_one(series, index, launch, verified);
            }
        }
    }

    pub(super) fn record_one(&self, series: &Series, index: usize, launch: &Launched, verified: bool) {
        let measure = Measure {
            verified,
            rep: Some(index as u64),
            elapsed_ns: Some(launch.elapsed_ns).filter(|elapsed| elapsed.is_finite()),
            invalid: launch.value.clone().err(),
            ..self.measure_of(series.metric, &series.tags, launch.value.clone().ok())
        };
        self.emit_at(launch.end_ns, Event::Measure(measure));
    }
}

pub(super) fn summarise(launches: &[Launched], stats: SeriesStats, verified: bool) -> Result<Measured> {
    let values = stats::sorted(&launches.iter().filter_map(|launch| launch.value.clone().ok()).collect::<Vec<_>>());
    let at = |share| stats::quantile(&values, share).unwrap_or_default();
    if values.is_empty() {
        let cause = launches.iter().find_map(|launch| launch.value.clone().err()).unwrap_or_default();
        return Err(Stop::Failed(format!("every launch is invalid, since {cause}")));
    }
    let stats = SeriesStats {
        launches: values.len() as u64,
        invalid_launches: (launches.len() - values.len()) as u64,
        min: at(0.0),
        p05: at(0.05),
        p95: at(0.95),
        max: at(1.0),
        mean: stats::mean(&values).unwrap_or_default(),
        sd: stats::standard_deviation(&values),
        ..stats
    };
    Ok(Measured { median: at(0.5), stats, verified })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launched(elapsed_ns: f64) -> Launched {
        Launched { end_ns: 0, elapsed_ns, value: Gauge::Bytes(1000).value(elapsed_ns, Checked::Right, "GB/s") }
    }

    #[test]
    fn equal_or_reversed_timestamps_are_invalid_and_enter_no_statistic() {
        let launches = [0.0, 10.0, -32.0, 20.0, f64::NAN].map(launched);
        assert_eq!(launches[0].value, Err("its two timestamps are equal".into()));
        assert_eq!(launches[2].value, Err("its timestamps are reversed".into()));
        let measured = summarise(&launches, SeriesStats::default(), true).unwrap();
        assert_eq!((measured.median, measured.stats.launches, measured.stats.invalid_launches), (75.0, 2, 3));
        let stop = summarise(&launches[..1], SeriesStats::default(), true).unwrap_err();
        assert_eq!(stop, Stop::Failed("every launch is invalid, since its two timestamps are equal".into()));
    }

    #[test]
    fn at_most_a_thousand_launches_are_kept() {
        for (count, kept) in [(1, 1), (1000, 1000), (1001, 501), (200_000, 1000)] {
            assert_eq!((0..count).filter(|index| is_kept(*index, count)).count(), kept);
        }
    }
}

//! Sums a series' launches up. Every statistic of a series is computed in [`summarise`].

use super::conversion::Scale;
use super::sustained::{Untimed, sustained_and_p99};
use super::{Result, Stop, Verified};
use crate::base::stats;
use crate::results::record::SeriesStats;

/// One launch of a series, or one window of a windowed series.
pub(super) struct TimedLaunch {
    pub end_ns: u64,
    pub elapsed_ns: f64,
    /// In any unit that the series' launches share.
    pub work: f64,
    pub untimed: Untimed,
    /// In the metric's unit, or why the launch is invalid.
    pub value: std::result::Result<f64, String>,
}

/// A series in which no launch was wrong. Only the harness can make one.
#[derive(Debug, Clone)]
pub struct Measured {
    pub median: f64,
    pub stats: SeriesStats,
    pub(super) proof: Option<Verified>,
}

impl Measured {
    /// A series of times as one of rates, where a time of 1 is the rate `unit_rate`.
    pub fn as_rate(&self, unit_rate: f64, work: f64) -> Self {
        let (rate, times) = (|time: f64| unit_rate / time, &self.stats);
        let stats = SeriesStats {
            min: rate(times.max),
            p05: rate(times.p95),
            p95: rate(times.p05),
            max: rate(times.min),
            mean: rate(times.mean),
            sd: times.sd.map(|sd| rate(times.mean) * sd / times.mean),
            sustained: times.sustained.map(rate),
            p99: times.p99.map(rate),
            work: Some(work),
            ..times.clone()
        };
        Self { median: rate(self.median), stats, proof: self.proof }
    }
}

/// `stats` holds what the series noted as it ran, such as its start and end. This adds what follows from `launches`.
pub(super) fn summarise(
    launches: &[TimedLaunch],
    scale: Option<Scale>,
    stats: SeriesStats,
    proof: Option<Verified>,
) -> Result<Measured> {
    let values = stats::sorted(&launches.iter().filter_map(|launch| launch.value.clone().ok()).collect::<Vec<_>>());
    let at = |share| stats::quantile(&values, share).unwrap_or_default();
    if values.is_empty() {
        let cause = launches.iter().find_map(|launch| launch.value.clone().err()).unwrap_or_default();
        return Err(Stop::Failed(format!("every launch is invalid, since {cause}")));
    }
    let (sustained, p99) = scale.and_then(|scale| sustained_and_p99(launches, scale)).unzip();
    let stats = SeriesStats {
        launches: values.len() as u64,
        invalid_launches: (launches.len() - values.len()) as u64,
        min: at(0.0),
        p05: at(0.05),
        p95: at(0.95),
        max: at(1.0),
        mean: stats::mean(&values).unwrap_or_default(),
        sd: stats::standard_deviation(&values),
        sustained,
        p99,
        ..stats
    };
    Ok(Measured { median: at(0.5), stats, proof })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::harness::{Checked, Conversion};

    fn launched(elapsed_ns: f64) -> TimedLaunch {
        TimedLaunch {
            end_ns: 0,
            elapsed_ns,
            work: 1.0,
            untimed: Untimed::default(),
            value: Conversion::Bytes(1000).value(elapsed_ns, Checked::Unchecked, "GB/s"),
        }
    }

    #[test]
    fn equal_or_reversed_timestamps_are_invalid_and_enter_no_statistic() {
        let launches = [0.0, 10.0, -32.0, 20.0, f64::NAN].map(launched);
        assert_eq!(launches[0].value, Err("its two timestamps are equal".into()));
        assert_eq!(launches[2].value, Err("its timestamps are reversed".into()));
        let measured = summarise(&launches, Some(Scale::Rate), SeriesStats::default(), None).unwrap();
        assert_eq!((measured.median, measured.stats.launches, measured.stats.invalid_launches), (75.0, 2, 3));
        assert_eq!(measured.stats.sustained.map(f64::round), Some(67.0));
        let stop = summarise(&launches[..1], None, SeriesStats::default(), None).unwrap_err();
        assert_eq!(stop, Stop::Failed("every launch is invalid, since its two timestamps are equal".into()));
    }
}

//! Whether a series of positive values is one steady population, or has two modes or a drift.
//!
//! Only medians and quantiles are used, so that a long tail is neither.

use super::{median, quantile, sorted};

/// A series with fewer values is not tested.
const FEWEST: usize = 16;
/// The least share of a series that makes a mode.
const MIN_SHARE: f64 = 0.15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Modes {
    pub low: f64,
    pub high: f64,
    pub low_share: f64,
    /// How often the series passes from one mode to the other.
    pub switches: usize,
    /// It stays in a mode far longer than chance would have it.
    pub in_blocks: bool,
}

/// Two tight groups with next to nothing between them, the higher at least `gap` (0.1 for 10%) above the lower.
pub fn modes(values: &[f64], gap: f64) -> Option<Modes> {
    let ranked = sorted(values);
    let count = ranked.len();
    if count < FEWEST || ranked[0] <= 0.0 {
        return None;
    }
    let least = (count as f64 * MIN_SHARE).ceil() as usize;
    // The modes are split at the widest gap in the sorted values. It spans a few ranks, so one stray value cannot hide it.
    let reach = count / 50;
    let width = |at: usize| ranked[at + reach] / ranked[at - 1 - reach];
    let cut = (least..=count - least).max_by(|a, b| width(*a).total_cmp(&width(*b)))?;
    let border = (ranked[cut + reach] + ranked[cut - 1 - reach]) / 2.0;
    let (lower, upper) = ranked.split_at(ranked.partition_point(|value| *value < border));
    let (low, high) = (quantile(lower, 0.5)?, quantile(upper, 0.5)?);
    let valley = quantile(upper, 0.1)? - quantile(lower, 0.9)?;
    let spread = |group: &[f64]| Some(quantile(group, 0.75)? - quantile(group, 0.25)?);
    let apart = high - low;
    if high / low < 1.0 + gap || valley < 0.6 * apart || spread(lower)?.max(spread(upper)?) > apart / 3.0 {
        return None;
    }
    let low_share = lower.len() as f64 / count as f64;
    let switches = values.windows(2).filter(|pair| (pair[0] < border) != (pair[1] < border)).count();
    let by_chance = 2.0 * low_share * (1.0 - low_share) * count as f64;
    Some(Modes { low, high, low_share, switches, in_blocks: switches as f64 <= by_chance / 2.0 })
}

/// The medians of the first and the last quarter of a series.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Drift {
    pub from: f64,
    pub to: f64,
}

/// A move one way through all four quarters, of at least `size` (0.05 for 5%) and well clear of the scatter.
pub fn drift(values: &[f64], size: f64) -> Option<Drift> {
    if values.len() < FEWEST {
        return None;
    }
    let quarter = |which: usize| median(&values[which * values.len() / 4..(which + 1) * values.len() / 4]);
    let levels = [quarter(0)?, quarter(1)?, quarter(2)?, quarter(3)?];
    let moved = levels[3] - levels[0];
    let scatter = median(&values.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect::<Vec<_>>())?;
    let one_way = levels.windows(2).all(|pair| (pair[1] - pair[0]) / moved > -0.05);
    (levels[0] > 0.0 && moved.abs() >= size * levels[0] && moved.abs() > 3.0 * scatter && one_way)
        .then_some(Drift { from: levels[0], to: levels[3] })
}

#[cfg(test)]
mod tests {
    use super::super::simulation::normal;
    use super::*;

    fn series(count: usize, seed: u64, mut value: impl FnMut(usize, f64) -> f64) -> Vec<f64> {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..count).map(|at| value(at, normal(&mut rng))).collect()
    }

    #[test]
    fn alternating_blocks_are_two_modes_and_no_drift() {
        let values = series(200, 1, |at, noise| if at / 20 % 2 == 0 { 63.0 } else { 94.0 } + 0.5 * noise);
        let found = modes(&values, 0.08).unwrap();
        assert!((found.low - 63.0).abs() < 0.3 && (found.high - 94.0).abs() < 0.3);
        assert_eq!((found.low_share, found.switches, found.in_blocks), (0.5, 9, true));
    }

    #[test]
    fn a_slope_is_a_drift_and_not_two_modes() {
        let values = series(200, 2, |at, noise| 100.0 - at as f64 * 0.06 + 0.3 * noise);
        let found = drift(&values, 0.05).unwrap();
        assert!((found.from - 98.5).abs() < 0.3 && (found.to - 89.5).abs() < 0.3);
        assert_eq!(modes(&values, 0.02), None);
    }

    #[test]
    fn quantised_noisy_and_long_tailed_series_are_steady() {
        for seed in 0..200 {
            let quantised = series(300, seed, |_, noise| (41_500.0 * (1.0 + 0.001 * noise) / 32.0).round() * 32.0);
            let noisy = series(40, seed, |_, noise| 8.0 * (0.1 * noise).exp());
            let tailed = series(300, seed, |_, noise| 9.0 + (1.5 * noise).exp());
            for values in [quantised, noisy, tailed] {
                assert_eq!((modes(&values, 0.08), drift(&values, 0.05)), (None, None), "seed {seed}");
            }
        }
    }
}

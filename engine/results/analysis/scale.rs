//! Puts a result's values from several runs on the scale that the statistics want: higher is better, and a difference
//! is a share.

use crate::base::model::Better;
use crate::base::{stats, units};
use crate::results::record::RunResult;

#[derive(Debug, Clone, Copy)]
pub struct Scale {
    sign: f64,
    /// What values are divided by, where one of them has no logarithm.
    whole: Option<f64>,
}

impl Scale {
    pub fn of<'a>(better: Option<Better>, groups: impl IntoIterator<Item = &'a Vec<f64>>) -> Self {
        let values: Vec<f64> = groups.into_iter().flatten().copied().collect();
        let whole = values.iter().any(|value| *value <= 0.0).then(|| {
            let sizes: Vec<f64> = values.iter().map(|value| value.abs()).filter(|size| *size > 0.0).collect();
            stats::median(&sizes).unwrap_or(1.0)
        });
        Self { sign: if better == Some(Better::Lower) { -1.0 } else { 1.0 }, whole }
    }

    pub fn apply(self, values: &[f64]) -> Vec<f64> {
        values.iter().map(|value| self.sign * self.whole.map_or_else(|| value.ln(), |whole| value / whole)).collect()
    }

    /// How far below another a value lies that is worse than it by `share`.
    pub fn distance(self, share: f64) -> f64 {
        if self.whole.is_some() { share } else { (1.0 - self.sign * share).ln().abs() }
    }
}

/// The result's repeats in `unit`. Null if it has no number, or one that `unit` cannot express.
pub fn repeats_in(result: &RunResult, unit: &str) -> Option<Vec<f64>> {
    let median = [result.median?];
    let values = if result.values.is_empty() { &median[..] } else { &result.values };
    values
        .iter()
        .map(|it| if result.unit == unit { Some(*it) } else { units::convert(*it, &result.unit, unit) })
        .collect()
}

/// From `old` to `new`, as a percentage of `old`. Null for a move away from zero.
pub fn change_pct(old: f64, new: f64) -> Option<f64> {
    if old == new { Some(0.0) } else { Some((new - old) / old.abs() * 100.0).filter(|change| change.is_finite()) }
}

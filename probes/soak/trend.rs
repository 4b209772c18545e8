//! Rates, temperature, power and throttling over the time of a soak, in bounded memory.

use std::collections::BTreeMap;

use crate::base::stats::{self, Thinned};

/// This reason does not count as throttling, since a card is built to run heavy work at its power cap.
const POWER_CAP: &str = "sw_power_cap";

/// One figure, taken once a window.
pub struct TimeSeries {
    values: Thinned<f64>,
    pub peak: Option<f64>,
    /// The sum and the count since the last [`Self::take_mean`].
    recent: (f64, f64),
}

impl Default for TimeSeries {
    fn default() -> Self {
        Self { values: Thinned::new(2048), peak: None, recent: (0.0, 0.0) }
    }
}

impl TimeSeries {
    pub fn push(&mut self, value: Option<f64>) {
        let Some(value) = value else { return };
        self.values.push(value);
        self.peak = Some(self.peak.map_or(value, |peak| peak.max(value)));
        self.recent = (self.recent.0 + value, self.recent.1 + 1.0);
    }

    /// The median of the last quarter.
    pub fn steady(&self) -> Option<f64> {
        let values = self.values.kept();
        stats::median(&values[values.len() * 3 / 4..])
    }

    pub fn take_mean(&mut self) -> Option<f64> {
        let (sum, count) = std::mem::take(&mut self.recent);
        (count > 0.0).then(|| sum / count)
    }
}

#[derive(Default)]
pub struct Throttling {
    /// By reason: the second at which it was first seen.
    pub first_s: BTreeMap<String, f64>,
    readings: u64,
    throttled: u64,
}

impl Throttling {
    /// Adds one reading, and returns the reasons that it is the first to show. `None` is a reading that failed.
    pub fn push(&mut self, at_s: f64, reasons: Option<Vec<String>>) -> Vec<String> {
        let Some(mut reasons) = reasons else { return Vec::new() };
        self.readings += 1;
        self.throttled += u64::from(reasons.iter().any(|reason| reason != POWER_CAP));
        reasons.retain(|reason| !self.first_s.contains_key(reason));
        self.first_s.extend(reasons.iter().map(|reason| (reason.clone(), at_s)));
        reasons
    }

    /// The percentage of the readings that had a reason other than the power cap.
    pub fn percent(&self) -> Option<f64> {
        (self.readings > 0).then(|| 100.0 * self.throttled as f64 / self.readings as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_windows_keeps_its_first_second_as_the_peak_and_its_end_as_steady() {
        let mut series = TimeSeries::default();
        (0..604_800).for_each(|second| series.push(Some([90.0, 100.0, 90.0].get(second).copied().unwrap_or(70.0))));
        assert_eq!((series.peak, series.steady()), (Some(100.0), Some(70.0)));
        assert!(series.values.kept().len() <= 2048);
    }

    #[test]
    fn each_reason_has_its_first_time_and_unreadable_is_not_unthrottled() {
        let mut throttling = Throttling::default();
        throttling.push(0.0, None);
        assert_eq!(throttling.percent(), None);
        let readings: [&[&str]; 4] = [&[], &[POWER_CAP], &[POWER_CAP, "sw_thermal_slowdown"], &[POWER_CAP]];
        for (second, reasons) in (1..).zip(readings) {
            throttling.push(second.into(), Some(reasons.iter().map(|reason| reason.to_string()).collect()));
        }
        assert_eq!(Vec::from_iter(throttling.first_s.values().copied()), [2.0, 3.0]);
        assert_eq!(throttling.percent(), Some(25.0));
    }
}

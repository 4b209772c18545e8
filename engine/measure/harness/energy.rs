//! The energy that a series used, from the device's own counter.
//!
//! The counter moves in steps (ten a second on an H100), so a reading at each end of a short series would be off by a
//! step. A thread notes when it moves, and the power is taken between the first and the last move inside the series.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::{Harness, Measured, Result, Series, Trial};
use crate::base::sys::now_ns;

const POLL: Duration = Duration::from_millis(10);

/// Watts between the first and the last change of the counter, from readings in millijoules.
fn power_w(readings: &[(u64, f64)]) -> Option<f64> {
    let moves: Vec<_> = readings.windows(2).filter(|pair| pair[1].1 > pair[0].1).map(|pair| pair[1]).collect();
    let [first, _, .., last] = moves[..] else { return None };
    Some((last.1 - first.1) * 1e6 / (last.0 - first.0) as f64)
}

impl Harness<'_> {
    /// [`Self::measure`], and the joules for each byte or operation, the device's idle draw included. They are `None`
    /// without a counter, or if it moved fewer than three times.
    pub fn measure_with_energy(&self, series: &Series, trial: &dyn Trial) -> Result<(Measured, Option<f64>)> {
        let meter = &self.meter;
        let (measured, mut readings) = std::thread::scope(|scope| {
            let (running, ended) = channel::<()>();
            let watcher = scope.spawn(move || {
                let mut readings = Vec::new();
                while let (Err(RecvTimeoutError::Timeout), Some(energy)) = (ended.recv_timeout(POLL), meter.energy_mj())
                {
                    readings.push((now_ns(), energy));
                }
                readings
            });
            let measured = self.measure(series, trial);
            drop(running);
            (measured, watcher.join().unwrap_or_default())
        });
        let measured = measured?;
        let stats = &measured.stats;
        readings.retain(|(t_ns, _)| (stats.start_ns..=stats.end_ns).contains(t_ns));
        let seconds = (stats.end_ns - stats.start_ns) as f64 / 1e9;
        let work = stats.work.map(|work| work * (stats.launches + stats.invalid_launches) as f64 / trial.timed_share());
        let joules = power_w(&readings).zip(work).map(|(watts, work)| watts * seconds / work);
        Ok((measured, joules))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_moves_in_steps_gives_the_true_power() {
        let counter = |ms: u64| (ms * 1_000_000, (ms / 100) as f64 * 50_000.0);
        let readings: Vec<_> = (30..480).step_by(10).map(counter).collect();
        assert_eq!(power_w(&readings), Some(500.0));
        assert_eq!(power_w(&readings[..20]), None);
    }
}

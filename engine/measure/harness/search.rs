//! A short, recorded search for the fastest of several ways to do the same work, since the best differs by device.

use super::{Attempt, Harness, Result, Stop, Trial};
use crate::base::stats;
use crate::base::sys::now_ns;
use crate::results::record::Event;

const MAX_ROUNDS: usize = 9;

impl Harness<'_> {
    /// Tries the named candidates in turn, round after round, for about `seconds`. Every launch is checked, and none
    /// enters a result. A candidate that the device cannot run is left out.
    pub fn fastest<T: Trial>(&self, name: &str, seconds: f64, candidates: Vec<(String, T)>) -> Result<T> {
        let start_ns = now_ns();
        let mut remaining: Vec<_> = candidates.into_iter().map(|(label, trial)| (label, trial, Vec::new())).collect();
        let mut lacking = format!("{name} has no kernel for this device");
        let rounds = if remaining.len() > 1 { MAX_ROUNDS } else { 0 };
        // The first round compiles the kernels and raises the clock. Its times are not used, so there are at least two.
        for _ in (0..rounds).take_while(|round| *round < 2 || ((now_ns() - start_ns) as f64) < seconds * 1e9) {
            for (label, trial, mut times) in std::mem::take(&mut remaining) {
                match trial.attempt(self.device(), self.nonce()) {
                    Ok(Attempt { timing, .. }) => {
                        times.extend(Some(timing.elapsed_ns).filter(|elapsed| *elapsed > 0.0));
                        remaining.push((label, trial, times));
                    }
                    Err(Stop::Unsupported(reason)) => lacking = reason,
                    Err(stop) => return Err(stop),
                }
            }
        }
        let typical = |times: &[f64]| stats::median(times.get(1..)?);
        let elapsed_ns =
            remaining.iter().filter_map(|(label, _, times)| Some((label.clone(), typical(times)?))).collect();
        let slowness = |(_, trial, times): &(_, T, Vec<f64>)| typical(times).unwrap_or(f64::INFINITY) / trial.work();
        let best = remaining.into_iter().min_by(|a, b| slowness(a).total_cmp(&slowness(b)));
        let (chosen, trial, _) = best.ok_or(Stop::Unsupported(lacking))?;
        if rounds > 0 {
            self.emit(Event::Search { name: name.to_owned(), chosen, elapsed_ns });
        }
        Ok(trial)
    }
}

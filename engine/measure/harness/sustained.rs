//! What a series sustained over wall time, and its tail.
//!
//! Processes that share a device or a core take turns. A median launch fits in one turn and never sees the other's,
//! which may also fall between two launches. So the typical launch is stretched by the ratio of the series' wall time to
//! the time that its launches, poisoning and checks typically take. Our own checks thus cost the figure nothing.

use super::conversion::Scale;
use super::summary::TimedLaunch;
use super::{Checked, Result, Trial};
use crate::base::stats;
use crate::base::sys::now_ns;
use crate::measure::backend::{Device, Timing};

/// The wall time of a launch that lies outside its timed part.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Untimed {
    /// Poisoning, submitting, waking and checking, and whatever held those up unseen.
    pub own_ns: f64,
    /// Waiting for a turn on the device.
    pub queued_ns: f64,
}

/// One launch and its check, with an account of their wall time.
pub(super) struct CheckedLaunch {
    pub timing: Timing,
    /// When the launch ended, before its check.
    pub end_ns: u64,
    pub checked: Result<Checked>,
    pub untimed: Untimed,
}

pub(super) fn launch_and_check(trial: &dyn Trial, device: &dyn Device, nonce: u32) -> Result<CheckedLaunch> {
    let (queued_ns, began_ns) = (trial.queued_ns(device), now_ns());
    let timing = trial.launch(device, nonce)?;
    let end_ns = now_ns();
    let checked = trial.check(device, nonce);
    let outside_ns = ((now_ns() - began_ns) as f64 - timing.elapsed_ns).max(0.0);
    // A launch that the host timed has its waits in its time already.
    let queued_ns = (trial.queued_ns(device) - queued_ns).min(outside_ns);
    let untimed = trial.is_continuous().then_some(Untimed { own_ns: outside_ns - queued_ns, queued_ns });
    Ok(CheckedLaunch { timing, end_ns, checked, untimed: untimed.unwrap_or_default() })
}

/// The lesser of the median and the mean. The median is the greater where just over half were interrupted.
fn typical(values: &[f64]) -> Option<f64> {
    Some(stats::median(values)?.min(stats::mean(values)?))
}

/// The sustained value and that at the 99th percentile of time, both in the metric's unit.
pub(super) fn sustained_and_p99(launches: &[TimedLaunch], scale: Scale) -> Option<(f64, f64)> {
    // A cost is a time for each unit of work. The same function turns a value into its cost, and back.
    let invert = |value: f64| if scale == Scale::Rate { 1.0 / value } else { value };
    let valid = launches.iter().filter_map(|launch| Some((launch, invert(*launch.value.as_ref().ok()?))));
    let (launches, costs): (Vec<_>, Vec<_>) = valid.unzip();
    let each = |read: fn(&TimedLaunch) -> f64| launches.iter().map(|launch| read(launch)).collect::<Vec<_>>();

    let work = each(|launch| launch.work);
    let mean_cost = costs.iter().zip(&work).map(|(cost, work)| cost * work).sum::<f64>() / work.iter().sum::<f64>();
    let wall_ns = stats::mean(&each(|it| it.elapsed_ns + it.untimed.own_ns + it.untimed.queued_ns))?;
    let own_ns = typical(&each(|it| it.elapsed_ns))? + typical(&each(|it| it.untimed.own_ns))?;
    // Where every check was interrupted, none shows its own length. The launches' mean then holds their share of turns.
    let cost = (typical(&costs)? * wall_ns / own_ns).max(mean_cost);
    let figures = (invert(cost), invert(stats::quantile(&stats::sorted(&costs), 0.99)?));
    (figures.0.is_finite() && figures.1.is_finite()).then_some(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: f64 = 1e6;

    /// A launch of one unit of work.
    fn launch(elapsed_ns: f64, own_ns: f64, queued_ns: f64) -> TimedLaunch {
        let untimed = Untimed { own_ns, queued_ns };
        TimedLaunch { end_ns: 0, elapsed_ns, work: 1.0, untimed, value: Ok(1.0 / elapsed_ns) }
    }

    /// As a share of the rate of a launch that takes `alone_ns`.
    fn share(launches: &[TimedLaunch], alone_ns: f64) -> f64 {
        sustained_and_p99(launches, Scale::Rate).unwrap().0 * alone_ns
    }

    #[test]
    fn our_own_checks_cost_nothing() {
        let launches = Vec::from_iter((0..10).map(|_| launch(MS, 5.0 * MS, 0.0)));
        assert!((share(&launches, MS) - 1.0).abs() < 1e-9);
    }

    #[test]
    fn a_core_that_is_shared_in_turns_gives_about_half_at_every_length_of_launch_and_check() {
        let turn_ns = 3.0 * MS;
        for launch_ns in (0..60).map(|step| 1e4 * 1.17_f64.powi(step)) {
            for check_ns in [0.01, 0.5, 0.9, 2.0, 5.0].map(|share| share * launch_ns) {
                let mut used_ns = 0.0;
                // The wall time of work that has the core for one turn in two.
                let mut run = |work_ns: f64| {
                    let turns = ((used_ns + work_ns) / turn_ns).floor() - (used_ns / turn_ns).floor();
                    used_ns += work_ns;
                    work_ns + turns * turn_ns
                };
                let count = (250.0 * MS / (launch_ns + check_ns)).max(3.0) as usize;
                let launches = Vec::from_iter((0..count).map(|_| launch(run(launch_ns), run(check_ns), 0.0)));
                let share = share(&launches, launch_ns);
                assert!((0.3..0.7).contains(&share), "{share} for launches of {launch_ns} and checks of {check_ns} ns");
            }
        }
    }

    #[test]
    fn a_wait_for_the_device_counts_even_if_every_launch_has_it() {
        let launches = Vec::from_iter((0..10).map(|_| launch(MS, MS, 2.0 * MS)));
        assert!((share(&launches, MS) - 0.5).abs() < 1e-9);
    }

    #[test]
    fn the_tail_is_a_low_rate_or_a_long_time() {
        let elapsed = |index| if index < 3 { 4.0 } else { 2.0 };
        let rates = Vec::from_iter((0..100).map(|index| launch(elapsed(index), 0.0, 0.0)));
        assert_eq!(sustained_and_p99(&rates, Scale::Rate).unwrap().1, 0.25);
        let times = Vec::from_iter(rates.into_iter().map(|it| TimedLaunch { value: Ok(it.elapsed_ns), ..it }));
        assert_eq!(sustained_and_p99(&times, Scale::Time), Some((2.06, 4.0)));
    }
}

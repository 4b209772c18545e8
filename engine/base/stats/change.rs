//! Which of many quantities moved between earlier groups of values and a new group.
//!
//! Values are on a scale where higher is better and a difference is a share, such as logarithms. When nothing has
//! changed, the chance that any of the quantities is called worse is at most [`FALSE_ALARM`].

use super::interval::{t_above, t_tail};
use super::mean;

/// Half of the 1% that is promised: the rest is room for noise that is not normal.
pub const FALSE_ALARM: f64 = 0.005;
/// From this many earlier groups on, the scatter of their means gives the standard error. Fewer can only widen the error.
pub const GROUPS_TO_LEARN_DRIFT: usize = 4;
/// The one-sided risk at which a move is held to lie beyond the threshold, or short of it.
const BOUND_RISK: f64 = 0.05;
/// Equal values show a coarse reading, not an exact one.
const LEAST_ERROR: f64 = 1e-4;
const MOST_REPEATS: u32 = 1000;

/// One quantity. No group is empty.
#[derive(Debug, Clone)]
pub struct Groups {
    pub earlier: Vec<Vec<f64>>,
    pub new: Vec<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Call {
    Better,
    /// A drop past the threshold is ruled out.
    Same,
    Worse,
    /// A drop past the threshold is neither shown nor ruled out.
    Undecided,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    pub call: Call,
    /// The new mean less the earlier one.
    pub difference: f64,
    /// The half-width of its 90% interval, whose ends are the one-sided 95% bounds.
    pub margin: Option<f64>,
    /// The standard deviation of the earlier groups' means.
    pub between: Option<f64>,
    /// For an undecided quantity, the size of group that would probably decide it, if any would.
    pub repeats_needed: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
struct StandardError {
    error: f64,
    freedom: f64,
}

struct Estimate {
    difference: f64,
    groups: f64,
    repeats: f64,
    /// The variance of values within a group, and of the earlier groups' means.
    within: Option<f64>,
    between: Option<f64>,
    standard_error: Option<StandardError>,
    learnt_drift: bool,
    /// Whether its values, however they were dealt to the two sides, vary enough to cross the threshold.
    can_cross: bool,
}

fn squares(values: &[f64]) -> f64 {
    let centre = mean(values).unwrap_or(0.0);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

fn estimate(Groups { earlier, new }: &Groups, threshold: f64) -> Estimate {
    let means: Vec<f64> = earlier.iter().filter_map(|group| mean(group)).collect();
    let (groups, repeats) = (means.len() as f64, new.len() as f64);
    let difference = mean(new).unwrap_or(0.0) - mean(&means).unwrap_or(0.0);
    let count = earlier.iter().map(Vec::len).sum::<usize>() as f64;
    let (old_squares, new_squares) = (earlier.iter().map(|group| squares(group)).sum::<f64>(), squares(new));
    let freedom = count - groups + repeats - 1.0;
    let within = (freedom > 0.0).then(|| (old_squares + new_squares) / freedom);
    let between = (groups > 1.0).then(|| squares(&means) / (groups - 1.0));

    // The pooled variance understates the error when the smaller side is the noisier, so each side's own also counts.
    let pooled = within.unwrap_or(0.0) * (1.0 / count + 1.0 / repeats);
    let unpooled = old_squares / (count - groups).max(1.0) / count + new_squares / (repeats - 1.0).max(1.0) / repeats;
    let predicted = between.unwrap_or(0.0) * (1.0 + 1.0 / groups);
    let error = pooled.max(unpooled).max(predicted).sqrt().max(LEAST_ERROR);
    let learnt_drift = means.len() >= GROUPS_TO_LEARN_DRIFT || (within.is_none() && between.is_some());
    let (freedom, scatter, weight) = match learnt_drift {
        true => (groups - 1.0, squares(&means), groups / (groups + 1.0)),
        false => (freedom, old_squares + new_squares, count * repeats / (count + repeats)),
    };
    Estimate {
        difference,
        groups,
        repeats,
        within,
        between,
        standard_error: (freedom > 0.0).then_some(StandardError { error, freedom }),
        learnt_drift,
        can_cross: scatter + weight * difference.powi(2) >= weight * threshold.powi(2),
    }
}

impl Estimate {
    /// The size of group at which the call would be made, were the difference and the noise to stay as they are.
    fn repeats_needed(&self, threshold: f64, risk: f64) -> Option<u32> {
        let Some(within) = self.within else { return Some(3) };
        let drift = self.between.map_or(0.0, |between| (between - within / self.repeats).max(0.0));
        let drop = -self.difference;
        let decides = |repeats: &u32| {
            let repeats = f64::from(*repeats);
            let error = ((drift + within / repeats) * (1.0 + 1.0 / self.groups)).sqrt();
            let freedom = if self.learnt_drift { self.groups - 1.0 } else { (self.groups + 1.0) * (repeats - 1.0) };
            t_tail((drop - threshold).abs() / error, freedom) < BOUND_RISK
                && (drop < threshold || t_tail(drop / error, freedom) < risk)
        };
        let more = std::iter::successors(Some(self.repeats as u32 + 1), |repeats| Some(repeats + 1 + repeats / 10));
        more.take_while(|repeats| *repeats <= MOST_REPEATS).find(decides)
    }
}

/// Judges every quantity at once, each with the threshold from which a move counts.
///
/// The risk of a false alarm is shared among the quantities that vary enough to cross the threshold. Under no change
/// that choice is independent of each t statistic, so leaving the steady ones out costs nothing.
pub fn judge(quantities: &[(Groups, f64)]) -> Vec<Change> {
    let estimates: Vec<Estimate> = quantities.iter().map(|(groups, drop)| estimate(groups, *drop)).collect();
    let risk = FALSE_ALARM / estimates.iter().filter(|estimate| estimate.can_cross).count().max(1) as f64;
    let peers = || estimates.iter().filter(|peer| peer.can_cross && peer.learnt_drift).filter_map(|peer| peer.between);
    let peer_variance = peers().sum::<f64>() / peers().count().max(1) as f64;
    // Peers may all drift as one, so however many they are, they are trusted only to double what is known.
    let peer_worth = (peers().sum::<f64>().powi(2) / peers().map(|v| v * v).sum::<f64>() / 4.0).clamp(1.0, 2.0);

    let call = |estimate: &Estimate, threshold: f64| {
        let size = estimate.difference.abs();
        let Some(own) = estimate.standard_error else { return (Call::Undecided, None) };
        let clears = |by: StandardError, risk: f64| t_tail(size / by.error, by.freedom) < risk;
        let shown = || match estimate.learnt_drift {
            false => clears(own, risk),
            // A few groups say little of one quantity's drift, so a move also counts if it dwarfs that of its peers.
            true => {
                let error = own.error.max((peer_variance * (1.0 + 1.0 / estimate.groups)).sqrt());
                let freedom = own.freedom * if peer_worth.is_nan() { 1.0 } else { peer_worth };
                clears(own, risk / 2.0) || clears(StandardError { error, freedom }, risk / 2.0)
            }
        };
        let margin = t_above(BOUND_RISK, own.freedom) * own.error;
        let call = match estimate.difference {
            difference if size - margin > threshold && shown() => {
                [Call::Worse, Call::Better][usize::from(difference > 0.0)]
            }
            difference if difference - margin >= -threshold => Call::Same,
            _ => Call::Undecided,
        };
        (call, Some(margin))
    };
    let change = |(estimate, (_, threshold)): (&Estimate, &(Groups, f64))| {
        let (call, margin) = call(estimate, *threshold);
        let repeats_needed = (call == Call::Undecided).then(|| estimate.repeats_needed(*threshold, risk)).flatten();
        Change {
            call,
            difference: estimate.difference,
            margin,
            between: estimate.between.map(f64::sqrt),
            repeats_needed,
        }
    };
    estimates.iter().zip(quantities).map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(earlier: &[&[f64]], new: &[f64]) -> Change {
        let logs = |values: &[f64]| values.iter().map(|value| value.ln()).collect::<Vec<_>>();
        judge(&[(Groups { earlier: earlier.iter().map(|group| logs(group)).collect(), new: logs(new) }, 0.02)])[0]
    }

    #[test]
    fn clear_moves_are_called_and_small_ones_are_the_same() {
        let base: &[f64] = &[100.0, 100.1, 99.9];
        assert_eq!(check(&[base], &[95.0, 95.1, 94.9]).call, Call::Worse);
        assert_eq!(check(&[base], &[105.0, 105.1, 104.9]).call, Call::Better);
        assert_eq!(check(&[base], &[99.0, 99.1, 98.9]).call, Call::Same);
        assert_eq!(check(&[&[7.0, 7.0]], &[7.0, 7.0]).call, Call::Same);
        assert_eq!(check(&[base, base], &[95.0, 95.1, 94.9]).call, Call::Worse);
    }

    #[test]
    fn a_drop_lost_in_noise_is_undecided_until_the_repeats_asked_for() {
        let (base, new) = ([100.0, 106.0, 94.0], [94.0, 100.0, 88.0]);
        let change = check(&[&base], &new);
        assert_eq!(change.call, Call::Undecided);
        let times = change.repeats_needed.unwrap().div_ceil(3) as usize;
        assert!(times > 1);
        assert_eq!(check(&[&base.repeat(times)], &new.repeat(times)).call, Call::Worse);
    }

    #[test]
    fn single_values_decide_nothing_unless_there_are_several_groups() {
        let change = check(&[&[100.0]], &[50.0]);
        assert_eq!((change.call, change.repeats_needed), (Call::Undecided, Some(3)));
        assert_eq!(check(&[&[100.0], &[100.5], &[99.5], &[100.2]], &[50.0]).call, Call::Worse);
    }
}

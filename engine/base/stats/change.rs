//! Which of many quantities moved between earlier groups of values and a new group.
//!
//! Values are on a scale where higher is better and a difference is a share, such as logarithms. When nothing has
//! changed, the chance that any of the quantities is called worse is about [`FALSE_ALARM`].

use super::baseline::{self, Baseline, Group, squares, typical_variance};
use super::interval::{t_above, t_tail};
use super::{mean, median};

/// Half of the 1% that is promised: the rest is room for noise that is not normal, and for the tests of a [`Pattern`].
pub const FALSE_ALARM: f64 = 0.005;
/// From this many earlier groups on, the scatter between them gives the standard error. Fewer can only widen it.
pub const GROUPS_TO_LEARN_DRIFT: usize = 4;
/// From these degrees of freedom on, a quantity's scatter counts as known.
const WELL_KNOWN: f64 = 20.0;
/// The one-sided risk at which a move is held to lie beyond the threshold, or short of it.
const BOUND_RISK: f64 = 0.05;
/// Equal values show a coarse reading, not an exact one.
const MIN_ERROR: f64 = 1e-4;
const MAX_REPEATS: u32 = 1000;
/// A slide is looked for in this many of the latest groups, the new one included.
const SLIDE_GROUPS: std::ops::RangeInclusive<usize> = 6..=9;

/// One quantity.
#[derive(Debug, Clone)]
pub struct Groups<'a> {
    /// In order of time, and at least one.
    pub earlier: &'a [Group],
    pub new: Group,
    /// The least move that counts.
    pub threshold: f64,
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

/// What the latest groups show together, with how many they are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pattern {
    StayedLow(usize),
    Slid(usize),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub call: Call,
    pub baseline: Baseline,
    /// The half-width of the 90% interval of the new median less the baseline's level.
    pub margin: Option<f64>,
    /// The standard deviation between the earlier groups.
    pub between: Option<f64>,
    pub pattern: Option<Pattern>,
    /// For an undecided quantity, the size of group that would probably decide it, if any would.
    pub repeats_needed: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
struct StandardError {
    error: f64,
    freedom: f64,
}

impl StandardError {
    fn shows(self, size: f64, risk: f64) -> bool {
        t_tail(size / self.error, self.freedom) < risk
    }
}

struct Estimate<'a> {
    groups: &'a Groups<'a>,
    baseline: Baseline,
    /// The new median less the level. This is what a reader is shown, and what is held against the threshold.
    difference: f64,
    /// The difference that `standard_error` is of. It is of means, which vary less than medians.
    tested: f64,
    /// The variance of values within a group.
    within: Option<f64>,
    standard_error: Option<StandardError>,
    /// The standard error that a new group with the usual scatter would have. Null until the drift is learnt.
    usual_error: Option<f64>,
    learnt_drift: bool,
    /// Whether any split of its values into earlier and new ones could cross the threshold.
    can_cross: bool,
}

impl<'a> Estimate<'a> {
    fn of(groups: &'a Groups, baseline: Baseline) -> Self {
        let new = groups.new;
        let mut steady: Vec<&Group> = baseline.at_level.iter().map(|at| &groups.earlier[*at]).collect();
        let difference = new.median - baseline.level;
        let has_repeats = new.count > 1.0 || steady.iter().any(|group| group.count > 1.0);
        let learnt = baseline.scatter.filter(|it| it.freedom + 1.0 >= GROUPS_TO_LEARN_DRIFT as f64 || !has_repeats);
        let (tested, within, error, freedom, weight, scatter);
        let mut usual_error = None;
        if let Some(between) = learnt {
            within =
                typical_variance(groups.earlier.iter().rev().take(50)).or_else(|| typical_variance([&new].into_iter()));
            let of_repeats = |variance: f64| variance / new.count;
            let usual = between.variance.max(within.map_or(0.0, of_repeats) * 0.8);
            // The new group's own scatter counts only where it is far above the usual, as it is so poorly known.
            let own = Some(of_repeats(new.robust_deviation.powi(2))).filter(|own| *own > 16.0 * usual);
            weight = 1.0 / (1.0 + level_share(&baseline));
            let level = mean(&baseline.reference.iter().map(|at| groups.earlier[*at].centre).collect::<Vec<_>>());
            (tested, error, freedom) =
                (new.centre - level.unwrap_or(0.0), (own.unwrap_or(usual) / weight).sqrt(), between.freedom);
            scatter = between.variance * freedom;
            usual_error = Some((usual / weight).sqrt().max(MIN_ERROR));
        } else {
            // One earlier group with wild values must not hide a drop from the others.
            let typical = typical_variance(groups.earlier.iter().chain([&new])).unwrap_or(0.0);
            let is_tame = |group: &&Group| group.squares <= 100.0 * typical * group.count;
            if steady.iter().any(is_tame) {
                steady.retain(is_tame);
            }
            let (earlier, count) = (steady.len() as f64, steady.iter().map(|group| group.count).sum::<f64>());
            let means: Vec<f64> = steady.iter().map(|group| group.mean).collect();
            let old_squares = steady.iter().map(|group| group.squares).sum::<f64>();
            (tested, freedom) = (new.mean - mean(&means).unwrap_or(0.0), count - earlier + new.count - 1.0);
            (scatter, weight) = (old_squares + new.squares, count * new.count / (count + new.count));
            within = (freedom > 0.0).then(|| scatter / freedom);
            // The pooled variance understates the error when the smaller side is the noisier, so each side's own counts too.
            let unpooled =
                old_squares / (count - earlier).max(1.0) / count + new.squares / (new.count - 1.0).max(1.0) / new.count;
            let drift = squares(&means) / (earlier - 1.0).max(1.0) * (1.0 + 1.0 / earlier);
            error = (within.unwrap_or(0.0) / weight).max(unpooled).max(drift).sqrt();
        }
        Self {
            standard_error: (freedom > 0.0).then_some(StandardError { error: error.max(MIN_ERROR), freedom }),
            usual_error,
            learnt_drift: learnt.is_some(),
            can_cross: scatter + weight * tested.powi(2) >= weight * groups.threshold.powi(2),
            groups,
            baseline,
            difference,
            tested,
            within,
        }
    }

    fn between(&self) -> Option<f64> {
        self.baseline.scatter.map(|scatter| scatter.variance)
    }

    /// A drop that the new group cannot show alone may be shown with the groups just before it.
    fn pattern(&self, risk: f64) -> Option<Pattern> {
        let Groups { earlier, new, .. } = self.groups;
        let latest = |count: usize| earlier[earlier.len() + 1 - count..].iter().chain([new]).map(|group| group.centre);
        let stayed_low = || {
            let (count, own) = (self.baseline.low_streak + 1, self.standard_error?);
            let drop = self.baseline.level - mean(&latest(count).collect::<Vec<_>>())?;
            let share = level_share(&self.baseline);
            let error = self.usual_error? * ((1.0 / count as f64 + share) / (1.0 + share)).sqrt();
            // The new group must lie nearer to the low ones than to the level, or the drop may be over.
            (count > 2 && -self.difference > drop / 2.0 && StandardError { error, ..own }.shows(drop, risk))
                .then_some(Pattern::StayedLow(count))
        };
        let slid = || {
            let count = Some((earlier.len() + 1).min(*SLIDE_GROUPS.end())).filter(|it| SLIDE_GROUPS.contains(it))?;
            let (slope, error) = slope(&latest(count).collect::<Vec<_>>());
            error.shows(-slope, risk).then_some(Pattern::Slid(count))
        };
        stayed_low().or_else(slid)
    }

    /// How many values a group needs for a call, at the present difference and noise.
    fn repeats_needed(&self, risk: f64) -> Option<u32> {
        let Some(within) = self.within else { return Some(3) };
        let (groups, threshold) = (self.baseline.reference.len() as f64, self.groups.threshold);
        let drift = self.between().map_or(0.0, |between| (between - within / self.groups.new.count).max(0.0));
        let drop = -self.difference;
        let decides = |repeats: &u32| {
            let repeats = f64::from(*repeats);
            let error = ((drift + within / repeats) * (1.0 + 1.0 / groups)).sqrt();
            let learnt = self.standard_error.filter(|_| self.learnt_drift);
            let own =
                StandardError { error, freedom: learnt.map_or((groups + 1.0) * (repeats - 1.0), |it| it.freedom) };
            own.shows((drop - threshold).abs(), BOUND_RISK) && (drop < threshold || own.shows(drop, risk))
        };
        let first = self.groups.new.count as u32 + 1;
        let more = std::iter::successors(Some(first), |repeats| Some(repeats + 1 + repeats / 10));
        more.take_while(|repeats| *repeats <= MAX_REPEATS).find(decides)
    }
}

/// The variance of the level, as a share of that of one group.
fn level_share(baseline: &Baseline) -> f64 {
    1.0 / baseline.reference.len() as f64
}

/// The least-squares slope of evenly spaced values, and its error.
fn slope(values: &[f64]) -> (f64, StandardError) {
    let places: Vec<f64> = (0..values.len()).map(|at| at as f64 - (values.len() - 1) as f64 / 2.0).collect();
    let slope = places.iter().zip(values).map(|(place, value)| place * value).sum::<f64>() / squares(&places);
    let residuals: Vec<f64> = places.iter().zip(values).map(|(place, value)| value - slope * place).collect();
    let freedom = values.len() as f64 - 2.0;
    let error = (squares(&residuals) / freedom / squares(&places)).sqrt().max(MIN_ERROR);
    (slope, StandardError { error, freedom })
}

/// Judges every quantity at once.
///
/// The risk of a false alarm is shared among the quantities that vary enough to cross the threshold. Under no change
/// that choice is independent of each t statistic, so leaving the steady ones out costs nothing.
pub fn judge<'a>(quantities: &'a [Groups]) -> Vec<Change> {
    let deviations: Vec<f64> = quantities.iter().map(|groups| baseline::deviation(groups.earlier)).collect();
    let usual = median(&deviations).unwrap_or(0.0);
    let estimate = |(groups, own): (&'a Groups, f64)| {
        Estimate::of(groups, baseline::choose(groups.earlier, groups.threshold, own, usual))
    };
    let estimates: Vec<Estimate> = quantities.iter().zip(deviations).map(estimate).collect();
    let risk = FALSE_ALARM / estimates.iter().filter(|estimate| estimate.can_cross).count().max(1) as f64;
    let peers = || estimates.iter().filter(|peer| peer.can_cross && peer.learnt_drift).filter_map(Estimate::between);
    let peer_variance = peers().sum::<f64>() / peers().count().max(1) as f64;
    // The other quantities may all drift as one, so however many they are, they at most double the degrees of freedom.
    let peer_worth = (peers().sum::<f64>().powi(2) / peers().map(|v| v * v).sum::<f64>() / 4.0).clamp(1.0, 2.0);

    let change = |estimate: Estimate| {
        let (difference, threshold) = (estimate.difference, estimate.groups.threshold);
        let (mut call, mut margin, mut pattern) = (Call::Undecided, None, None);
        if let Some(own) = estimate.standard_error {
            let size = estimate.tested * difference.signum();
            let well_known = estimate.learnt_drift && own.freedom >= WELL_KNOWN;
            let is_shown = || match estimate.learnt_drift && !well_known {
                false => own.shows(size, risk),
                // A few groups say little of one quantity's drift, so a move also counts if it dwarfs the others' drift.
                true => {
                    let error = own.error.max((peer_variance * (1.0 + level_share(&estimate.baseline))).sqrt());
                    let freedom = own.freedom * if peer_worth.is_nan() { 1.0 } else { peer_worth };
                    own.shows(size, risk / 2.0) || StandardError { error, freedom }.shows(size, risk / 2.0)
                }
            };
            let half_width = t_above(BOUND_RISK, own.freedom) * own.error;
            let is_past = difference.abs() - if well_known { own.error } else { half_width } > threshold;
            pattern = (-difference > threshold + estimate.usual_error.unwrap_or(own.error) / 2.0)
                .then(|| estimate.pattern(risk / 4.0))
                .flatten();
            margin = Some(half_width);
            call = match difference {
                _ if pattern.is_some() => Call::Worse,
                _ if is_past && is_shown() => [Call::Worse, Call::Better][usize::from(difference > 0.0)],
                _ if difference - half_width >= -threshold => Call::Same,
                _ => Call::Undecided,
            };
        }
        let repeats_needed = (call == Call::Undecided).then(|| estimate.repeats_needed(risk)).flatten();
        let between = estimate.between().map(f64::sqrt);
        Change { call, margin, between, pattern, repeats_needed, baseline: estimate.baseline }
    };
    estimates.into_iter().map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(earlier: &[&[f64]], new: &[f64]) -> Change {
        let group = |values: &[f64]| Group::of(&values.iter().map(|value| value.ln()).collect::<Vec<_>>()).unwrap();
        let earlier: Vec<Group> = earlier.iter().map(|values| group(values)).collect();
        judge(&[Groups { earlier: &earlier, new: group(new), threshold: 0.02 }]).remove(0)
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
    fn a_wild_repeat_cannot_make_a_result_the_same() {
        let change = check(&[&[100.0, 100.1, 99.9]], &[103.2, 103.1, 190.0]);
        assert_eq!(change.call, Call::Undecided);
    }

    #[test]
    fn one_noisy_group_hides_no_drop() {
        let (good, low): (&[f64], &[f64]) = (&[100.0, 100.1, 99.9], &[85.0, 85.1, 84.9]);
        assert_eq!(check(&[good, good, &[60.0, 100.0, 140.0]], low).call, Call::Worse);
        assert_eq!(check(&[[good; 10], [low; 10]].concat(), &[50.0, 85.0, 120.0]).call, Call::Worse);
    }

    #[test]
    fn one_bad_night_in_a_short_history_hides_no_drop() {
        for (before, low) in [
            (&[100.0, 100.1, 99.9, 60.0, 100.0][..], 85.0),
            (&[100.0, 60.0, 100.1], 85.0),
            (&[100.0, 100.1, 99.9, 100.0, 60.0, 100.1], 90.0),
            (&[100.0, 100.1, 60.0, 99.9], 90.0),
            (&[100.0, 99.9, 60.0], 90.0),
        ] {
            let night = |level: f64| [level * 0.998, level, level * 1.002];
            let mut nights: Vec<_> = before.iter().copied().map(night).collect();
            for count in 0..12 {
                let new = night(low + 0.1 * f64::from(count % 2));
                let change = check(&nights.iter().map(|night| &night[..]).collect::<Vec<_>>(), &new);
                assert_eq!(change.call, Call::Worse, "night {count} after {before:?}");
                nights.push(new);
            }
        }
    }

    #[test]
    fn single_values_decide_nothing_unless_there_are_several_groups() {
        let change = check(&[&[100.0]], &[50.0]);
        assert_eq!((change.call, change.repeats_needed), (Call::Undecided, Some(3)));
        assert_eq!(check(&[&[100.0], &[100.5], &[99.5], &[100.2]], &[50.0]).call, Call::Worse);
    }
}

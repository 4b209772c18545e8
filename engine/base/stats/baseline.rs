//! Chooses which of a quantity's earlier groups it is compared with, such as which nights. Values are on a scale where
//! higher is better and a difference is a share, such as logarithms.
//!
//! The groups are replayed from the first. One that lies near the level so far joins it, and one that lies far from it
//! is left out. Only a lasting rise starts a new level. So an odd group hides nothing, and neither a lasting drop nor a
//! slow slide ever becomes the level.

use super::{mean, median};

/// The level is fixed by this many groups. Later ones only tell of the scatter, so a slow slide cannot drag it along.
const LEVEL_GROUPS: usize = 30;
/// This many better groups in a row always start a new level. Fewer do if they outnumber those of the old level.
const GROUPS_TO_RISE: usize = 7;
/// The scatter is taken from this many of the latest groups.
const SCATTER_GROUPS: usize = 200;
/// With fewer groups than this, a quantity's own deviation is too uncertain to set the band alone.
const FEW_GROUPS: usize = 12;
/// Among a few groups, one that is nearer than this to a neighbour may be ordinary scatter.
const MIN_SPIKE: f64 = 0.1;

/// The values of one group, such as the repeats of one run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Group {
    pub median: f64,
    pub mean: f64,
    /// The mean without wild values. It varies less than the median, and is nearly as robust.
    pub centre: f64,
    pub count: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
    /// A standard deviation from the median distance to the median, which one wild value does not change.
    pub robust_deviation: f64,
}

impl Group {
    /// `None` without values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let (median, robust_deviation) = (median(values)?, robust_deviation(values)?);
        let tame = values.iter().copied().filter(|value| (value - median).abs() <= 6.0 * robust_deviation);
        let centre = mean(&tame.collect::<Vec<_>>()).unwrap_or(median);
        Some(Self {
            median,
            centre,
            mean: mean(values)?,
            count: values.len() as f64,
            squares: squares(values),
            robust_deviation,
        })
    }
}

pub(super) fn squares(values: &[f64]) -> f64 {
    let centre = mean(values).unwrap_or(0.0);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

fn robust_deviation(values: &[f64]) -> Option<f64> {
    let centre = median(values)?;
    Some(1.4826 * median(&values.iter().map(|value| (value - centre).abs()).collect::<Vec<_>>())?)
}

/// The variance of values within a typical group. A group with a wild value does not change it.
pub(super) fn typical_variance<'a>(groups: impl Iterator<Item = &'a Group>) -> Option<f64> {
    // The median of a variance with f degrees of freedom is about (1 - 2/9f)³ of its mean.
    let unbiased = |it: &Group| it.squares / (it.count - 1.0) / (1.0 - 2.0 / 9.0 / (it.count - 1.0)).powi(3);
    median(&groups.filter(|group| group.count > 1.0).map(unbiased).collect::<Vec<_>>())
}

/// How far the groups' centres scatter when nothing changes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scatter {
    pub variance: f64,
    pub freedom: f64,
}

/// Each list holds indices into the groups, in order.
#[derive(Debug, Clone, PartialEq)]
pub struct Baseline {
    /// The groups whose median is the level. Never empty.
    pub reference: Vec<usize>,
    pub level: f64,
    /// Every group that lies at the level, `reference` included.
    pub at_level: Vec<usize>,
    /// The groups that lie so far from the level that a reader should be told.
    pub odd: Vec<usize>,
    /// How many of the latest groups, in a row, lie below the level.
    pub low_streak: usize,
    pub scatter: Option<Scatter>,
}

/// A first guess at how far one group lies from the next when nothing changes. Steps, slides and odd groups hardly
/// touch it.
pub fn deviation(groups: &[Group]) -> f64 {
    let latest = &groups[groups.len().saturating_sub(SCATTER_GROUPS)..];
    let within =
        typical_variance(latest.iter()).zip(latest.last()).map_or(0.0, |(variance, last)| variance / last.count);
    let centres = without_spikes(&centres(latest));
    let between = robust_deviation(&moves(&centres)).filter(|_| centres.len() > 3).unwrap_or(0.0);
    between.max(within.sqrt())
}

/// Leaves out each value that lies far from both of its neighbours, where those agree far better with each other. Such
/// a value makes two large moves, and among a few moves those would pass for the usual ones.
fn without_spikes(values: &[f64]) -> Vec<f64> {
    let is_spike = |at: usize| match values.get(at.wrapping_sub(1)..at + 2) {
        Some(&[before, value, after]) => {
            (value - before).abs().min((value - after).abs()) > MIN_SPIKE.max(3.0 * (after - before).abs())
        }
        _ => false,
    };
    // In `100 60 100 85` the second 100 looks like a spike too, but only beside the 60.
    let mut after_spike = false;
    let mut stays = |at: usize| {
        after_spike = !after_spike && values.len() < FEW_GROUPS && is_spike(at);
        !after_spike
    };
    (0..values.len()).filter(|at| stays(*at)).map(|at| values[at]).collect()
}

fn centres(groups: &[Group]) -> Vec<f64> {
    groups.iter().map(|group| group.centre).collect()
}

/// `groups` are in order of time, and at least one. A distance under `threshold` never counts as far. `own` is their
/// [`deviation`], and `usual` that of the other quantities that were measured with them.
pub fn choose(groups: &[Group], threshold: f64, own: f64, usual: f64) -> Baseline {
    let medians: Vec<f64> = groups.iter().map(|group| group.median).collect();
    let deviation = if groups.len() < FEW_GROUPS { usual.clamp(own, 3.0 * own) } else { own };
    // The deviation of a few groups may be far too low, so the band is wider for them.
    let multiple = 4.0 + 12.0 / groups.len() as f64;
    let band = threshold.max(multiple * deviation);
    let mut replay = Replay::new(&medians, threshold, deviation, multiple);
    (1..groups.len()).for_each(|at| replay.add(at));
    replay.settle_doubtful();
    let Replay { at_level, level, .. } = replay;

    // A level that was left behind by a rise is history, and not odd.
    let since = if at_level[0] < GROUPS_TO_RISE { 0 } else { at_level[0] };
    let steady: Vec<f64> =
        at_level[at_level.len().saturating_sub(SCATTER_GROUPS)..].iter().map(|at| groups[*at].centre).collect();
    let moves = moves(&centres(&groups[groups.len().saturating_sub(SCATTER_GROUPS)..]));
    Baseline {
        reference: at_level[..at_level.len().min(LEVEL_GROUPS)].to_vec(),
        odd: (since..groups.len()).filter(|at| (medians[*at] - level).abs() > 1.25 * band).collect(),
        low_streak: medians.iter().rev().take_while(|value| level - **value > threshold.max(2.0 * deviation)).count(),
        scatter: scatter(&steady, &moves, band),
        level,
        at_level,
    }
}

/// The groups so far, sorted by where they lie. Each list holds indices, in order.
struct Replay<'a> {
    medians: &'a [f64],
    threshold: f64,
    deviation: f64,
    /// How many standard errors count as far.
    multiple: f64,
    level: f64,
    at_level: Vec<usize>,
    /// The latest groups in a row that lie far above the level.
    higher: Vec<usize>,
    /// The latest groups in a row that lie below the level, each by too little to be left out alone. They wait outside
    /// the level, so that a small drop or a slide cannot pull it down one group at a time.
    doubtful: Vec<usize>,
}

impl<'a> Replay<'a> {
    fn new(medians: &'a [f64], threshold: f64, deviation: f64, multiple: f64) -> Self {
        let (higher, doubtful) = Default::default();
        Self { medians, threshold, deviation, multiple, level: medians[0], at_level: vec![0], higher, doubtful }
    }

    fn median_of(&self, places: &[usize]) -> f64 {
        median(&places.iter().map(|at| self.medians[*at]).collect::<Vec<_>>()).unwrap_or(self.level)
    }

    fn add(&mut self, at: usize) {
        let (above, band) = (self.medians[at] - self.level, self.threshold.max(self.multiple * self.deviation));
        if above > band {
            self.higher.push(at);
            return self.rise(band);
        }
        self.higher.clear();
        if -above <= self.threshold.max(self.deviation) {
            self.settle_doubtful();
            self.join(&[at]);
        } else if -above <= band {
            self.doubtful.push(at);
        }
    }

    fn join(&mut self, places: &[usize]) {
        let was_open = self.at_level.len() < LEVEL_GROUPS;
        self.at_level.extend(places);
        if was_open {
            self.level = self.median_of(&self.at_level[..self.at_level.len().min(LEVEL_GROUPS)]);
        }
    }

    /// The doubtful groups join the level, unless together they lie far below it.
    fn settle_doubtful(&mut self) {
        let doubtful = std::mem::take(&mut self.doubtful);
        let error = self.deviation * (1.0 / doubtful.len() as f64 + 1.0 / self.at_level.len() as f64).sqrt();
        if !doubtful.is_empty() && self.level - self.median_of(&doubtful) <= self.multiple * error {
            self.join(&doubtful);
        }
    }

    fn rise(&mut self, band: f64) {
        if self.higher.len() > self.at_level.len().min(GROUPS_TO_RISE - 1) {
            // One of the higher groups may be odd itself.
            let middle = self.median_of(&self.higher);
            self.higher.retain(|at| (self.medians[*at] - middle).abs() <= band);
            if self.higher.len() > 1 {
                (self.at_level, self.doubtful) = (std::mem::take(&mut self.higher), Vec::new());
                self.level = self.median_of(&self.at_level);
            }
        }
    }
}

/// The moves from each value to the next, scaled to have the variance of the values themselves.
fn moves(values: &[f64]) -> Vec<f64> {
    values.windows(2).map(|pair| (pair[1] - pair[0]) / std::f64::consts::SQRT_2).collect()
}

/// Estimates the scatter from the groups at the level, or if most groups are off it, from the moves between all groups.
fn scatter(steady: &[f64], all_moves: &[f64], band: f64) -> Option<Scatter> {
    // A larger move is a step, or an odd group.
    let small: Vec<f64> = all_moves.iter().copied().filter(|size| size.abs() <= band / 1.5).collect();
    // Neighbouring moves share a value, which costs a third of their degrees of freedom.
    let (freedom, of_moves) = (steady.len() as f64 - 1.0, (small.len() as f64 - 1.0) * 2.0 / 3.0);
    if of_moves > freedom.max(0.5) {
        return Some(Scatter { variance: squares(&small) / (small.len() as f64 - 1.0), freedom: of_moves });
    }
    let own_moves = mean(&moves(steady).iter().map(|size| size * size).collect::<Vec<_>>())?;
    // A small step or the start of a slide widens the plain variance, and hardly touches the moves.
    Some(Scatter { variance: (squares(steady) / freedom).min(2.0 * own_moves), freedom })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stretches of groups, each with its count and level.
    fn chosen(stretches: &[(usize, f64)]) -> Baseline {
        let levels = stretches.iter().flat_map(|(count, level)| std::iter::repeat_n(*level, *count));
        let group = |level: f64| Group::of(&[level - 0.002, level, level + 0.002]).unwrap();
        let groups: Vec<Group> = levels.map(group).collect();
        choose(&groups, 0.02, deviation(&groups), 0.0)
    }

    #[test]
    fn an_odd_group_is_left_out_wherever_it_stands() {
        for (before, odd) in [(0, -0.4), (1, -0.4), (16, -0.4), (33, -0.4), (1, 0.4), (16, 0.4), (33, 0.4)] {
            let baseline = chosen(&[(before, 0.0), (1, odd), (33 - before, 0.0)]);
            assert_eq!((baseline.level, baseline.odd, baseline.at_level.len()), (0.0, vec![before], 33));
        }
    }

    #[test]
    fn a_drop_never_becomes_the_level_and_a_lasting_rise_does() {
        let dropped = chosen(&[(1, 0.0), (900, -0.15)]);
        assert_eq!((dropped.level, dropped.reference, dropped.low_streak), (0.0, vec![0], 900));
        assert_eq!(chosen(&[(40, 0.0), (6, 0.1)]).level, 0.0);
        let risen = chosen(&[(40, 0.0), (7, 0.1), (50, 0.0)]);
        assert_eq!((risen.level, risen.reference), (0.1, (40..47).collect()));
    }

    #[test]
    fn a_slide_too_slow_to_see_from_night_to_night_leaves_the_level_behind() {
        let slide: Vec<_> = (0..1000).map(|night| (1, -1e-4 * f64::from(night))).collect();
        assert!(chosen(&slide).level > -0.002);
    }
}

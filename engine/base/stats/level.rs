//! Where a sequence of groups steps from one level to another. Values are on a scale where a difference is a share.

use std::collections::BTreeSet;

use super::interval::t_above;
use super::{mean, median, sorted, standard_deviation};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shift {
    /// The first group at the new level.
    pub at: usize,
    /// The medians of the groups' means on each side, as far as the next step.
    pub from: f64,
    pub to: f64,
}

/// The scatter of a group's mean, from what a step hardly touches: the values within groups, and the typical move
/// from one group to the next.
fn scatter(groups: &[Vec<f64>], means: &[f64]) -> Option<f64> {
    let variances = groups.iter().filter_map(|group| Some(standard_deviation(group)?.powi(2) / group.len() as f64));
    let within = mean(&variances.collect::<Vec<_>>()).map(f64::sqrt);
    let moves = sorted(&means.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect::<Vec<_>>());
    // The median size of the difference of two normal values is 0.954 of their standard deviation.
    let between = (moves.len() >= 3).then(|| moves[moves.len() / 2] / 0.954);
    within.into_iter().chain(between).reduce(f64::max).map(|scatter| scatter.max(1e-4))
}

/// The steps larger than `threshold`. `risk` is the chance of finding one where the level is steady.
pub fn steps(groups: &[Vec<f64>], threshold: f64, risk: f64) -> Vec<Shift> {
    let means: Vec<f64> = groups.iter().map(|group| mean(group).unwrap_or(0.0)).collect();
    let Some(scatter) = scatter(groups, &means) else { return Vec::new() };
    let freedom = (means.len() as f64 - 1.0).max(4.0);
    let mut sums = vec![0.0];
    means.iter().for_each(|mean| sums.push(sums[sums.len() - 1] + mean));
    let level = |from: usize, to: usize| (sums[to] - sums[from]) / (to - from) as f64;

    // Each group starts as a level of its own, and the two neighbours that differ least are joined until all differ.
    let mut edges: BTreeSet<usize> = (0..=means.len()).collect();
    let sides = |edges: &BTreeSet<usize>, at| Some([*edges.range(..at).next_back()?, *edges.range(at + 1..).next()?]);
    // For the edge between two levels: whether they differ by more than the threshold, and the t statistic as sortable bits.
    let contrast = |edges: &BTreeSet<usize>, at: usize| {
        let [from, to] = sides(edges, at)?;
        let moved = (level(at, to) - level(from, at)).abs();
        let error = scatter * (1.0 / (at - from) as f64 + 1.0 / (to - at) as f64).sqrt();
        Some((moved > threshold, (moved / error).to_bits(), at))
    };
    let mut queue: BTreeSet<_> = edges.iter().filter_map(|at| contrast(&edges, *at)).collect();
    let bar = t_above(risk / 2.0 / means.len() as f64, freedom);
    loop {
        let small = queue.first().filter(|(large, ..)| !large);
        let weakest = small.into_iter().chain(queue.range((true, 0, 0)..).next()).min_by_key(|(_, t, _)| *t);
        let Some(&(.., at)) = weakest.filter(|(_, t, _)| f64::from_bits(*t) < bar).or(small) else { break };
        let neighbours = sides(&edges, at).unwrap_or_default();
        neighbours.iter().chain([&at]).filter_map(|at| contrast(&edges, *at)).for_each(|old| _ = queue.remove(&old));
        edges.remove(&at);
        queue.extend(neighbours.iter().filter_map(|at| contrast(&edges, *at)));
    }
    let edges: Vec<usize> = edges.into_iter().collect();
    let step = |edge: &[usize]| {
        Some(Shift { at: edge[1], from: median(&means[edge[0]..edge[1]])?, to: median(&means[edge[1]..edge[2]])? })
    };
    edges.windows(3).filter_map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::super::simulation::normal;
    use super::*;

    fn found(seed: u64, drift: f64, levels: &[(usize, f64)]) -> Vec<usize> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let nights = levels.iter().flat_map(|(count, level)| std::iter::repeat_n(*level, *count));
        let night = |level: f64| {
            let level = level + drift * normal(&mut rng);
            (0..3).map(|_| level + 0.003 * normal(&mut rng)).collect()
        };
        steps(&nights.map(night).collect::<Vec<_>>(), 0.02, 0.01).iter().map(|step| step.at).collect()
    }

    #[test]
    fn steps_are_placed_at_the_first_group_of_the_new_level() {
        assert_eq!(found(1, 0.003, &[(8, 0.0), (6, -0.06), (9, 0.0)]), [8, 14]);
        assert_eq!(found(2, 0.003, &[(9, 0.0), (1, -0.08)]), [9]);
        assert_eq!(found(3, 0.0, &[(1, 0.0), (1, -0.1)]), [1]);
        assert_eq!(found(4, 0.0, &[(10, 0.0), (10, -0.01)]), [0usize; 0]);
    }

    #[test]
    fn drift_alone_is_seldom_a_step() {
        let alarms = (0..300).filter(|seed| !found(*seed, 0.01, &[(20, 0.0)]).is_empty()).count();
        assert!(alarms <= 6, "{alarms} of 300");
    }
}

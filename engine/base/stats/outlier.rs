//! Which members of a group fall behind the rest, over many quantities at once.
//!
//! Values are on a scale where higher is better and a difference is a share, such as logarithms. Centres and scatters
//! are medians, so a member that is far off cannot hide by widening them.

use super::change::FALSE_ALARM;
use super::interval::t_above;
use super::{mean, median, standard_deviation};

/// Up to this many members, each is set against the others alone. Beyond it one member hardly moves a median.
const FEW: usize = 12;
/// With few members, a quantity's scatter is blended with that of the other quantities, weighted as this many members.
const BORROWED: f64 = 4.0;
/// Tails a little heavier than the normal's allow for a scatter that is itself an estimate.
const FREEDOM: f64 = 60.0;

/// One quantity.
#[derive(Debug, Clone)]
pub struct MemberValues {
    /// Each member's number, and its repeats, of which there is at least one.
    pub members: Vec<(usize, Vec<f64>)>,
    /// The least distance from the others that counts.
    pub least: f64,
}

struct Levels {
    members: Vec<(usize, f64)>,
    /// How far repeats alone scatter a member's level.
    noise: f64,
}

/// The centre of some members, their scatter, and how many they are.
type Peers = (f64, f64, f64);

impl Levels {
    fn of(across: &MemberValues) -> Self {
        let level = |(member, repeats): &(usize, Vec<f64>)| (*member, median(repeats).unwrap_or(0.0));
        let variance = |(_, repeats): &(usize, Vec<f64>)| {
            // The median of a few values has about 1.4 times the variance of their mean.
            Some(1.4 * standard_deviation(repeats)?.powi(2) / repeats.len() as f64)
        };
        let variances: Vec<f64> = across.members.iter().filter_map(variance).collect();
        Self { members: across.members.iter().map(level).collect(), noise: typical(&variances).sqrt() }
    }

    fn peers(&self, without: Option<usize>) -> Option<Peers> {
        let others = self.members.iter().filter(|(member, _)| Some(*member) != without);
        let levels: Vec<f64> = others.map(|(_, level)| *level).collect();
        let (centre, count) = (median(&levels)?, levels.len() as f64);
        let deviation = median(&levels.iter().map(|level| (level - centre).abs()).collect::<Vec<_>>())?;
        // The factors that make a median deviation a normal standard deviation.
        let factor = if levels.len() == 2 { 2f64.sqrt() } else { 1.4826 * count / (count - 0.8) };
        Some((centre, factor * deviation, count))
    }
}

/// The mean of some variances, with those that dwarf the rest cut down.
fn typical(variances: &[f64]) -> f64 {
    let most = 16.0 * median(variances).unwrap_or(0.0);
    mean(&variances.iter().map(|variance| variance.min(most)).collect::<Vec<_>>()).unwrap_or(0.0)
}

/// For each quantity, the places among its members of those that are behind. Of two members the lower is named if their
/// repeats cannot explain the distance, though nothing says which of the two is the odd one.
pub fn behind(quantities: &[MemberValues]) -> Vec<Vec<usize>> {
    let all: Vec<Levels> = quantities.iter().map(Levels::of).collect();
    let values = all.iter().map(|levels| levels.members.len()).sum::<usize>().max(1);
    let bar = t_above(FALSE_ALARM / values as f64, FREEDOM);
    let mut borrowed = std::collections::HashMap::new();
    let mut usual_variance = |without: Option<usize>| {
        *borrowed.entry(without).or_insert_with(|| {
            let peers = all.iter().filter_map(|levels| levels.peers(without)).filter(|(.., count)| *count > 1.0);
            typical(&peers.map(|(_, scatter, _)| scatter * scatter).collect::<Vec<_>>())
        })
    };
    let of_quantity = |(levels, across): (&Levels, &MemberValues)| {
        let (whole, few) = (levels.peers(None), levels.members.len() <= FEW);
        let is_behind = |at: &usize| {
            let (member, level) = levels.members[*at];
            let without = few.then_some(member);
            let peers = if few { levels.peers(without) } else { whole };
            let Some((centre, scatter, count)) = peers.filter(|(centre, ..)| centre - level >= across.least) else {
                return false;
            };
            // A median deviation is about half as efficient as a standard deviation, so it has half the degrees of freedom.
            let known = if count > 2.0 { (count - 1.0) / 2.0 } else { count - 1.0 };
            let lent = if known > 0.0 { usual_variance(without) } else { 0.0 };
            let variance = (known * scatter * scatter + BORROWED * lent) / (known + BORROWED);
            centre - level > bar * (variance.max(levels.noise.powi(2)) * (1.0 + 1.0 / count)).sqrt()
        };
        (0..levels.members.len()).filter(is_behind).collect()
    };
    all.iter().zip(quantities).map(of_quantity).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(members: &[&[f64]]) -> Vec<usize> {
        let logs = |repeats: &&[f64]| repeats.iter().map(|value| value.ln()).collect();
        behind(&[MemberValues { members: members.iter().map(logs).enumerate().collect(), least: 0.05 }]).remove(0)
    }

    #[test]
    fn those_far_behind_are_named_however_many_they_are() {
        assert_eq!(check(&[&[100.0], &[90.0], &[101.0]]), [1]);
        assert_eq!(check(&[&[100.0], &[50.0], &[100.5], &[60.0], &[99.5]]), [1, 3]);
    }

    #[test]
    fn ahead_slightly_behind_or_within_the_scatter_is_not_behind() {
        let nobody = [0usize; 0];
        assert_eq!(check(&[&[100.0], &[100.0], &[120.0]]), nobody);
        assert_eq!(check(&[&[100.0], &[100.0], &[96.0]]), nobody);
        assert_eq!(check(&[&[100.0], &[93.0], &[86.0]]), nobody);
        assert_eq!(check(&[&[90.0, 100.0, 110.0], &[110.0, 100.0, 90.0], &[80.0, 90.0, 100.0]]), nobody);
        assert_eq!(check(&[&[100.0]]), nobody);
    }
}

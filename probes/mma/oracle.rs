//! The operands, and the answer that they must give. It is computed in plain integers, independently of how a kernel
//! lays out its registers.
//!
//! A launch is `rounds` rounds. Each starts from zero, adds the same product `passes` times, and folds the sums into a
//! running digest, the history. Every factor in that is odd, so one wrong sum in any round always changes the answer of
//! the worker (a warp or subgroup) that computed it.

use std::ops::RangeInclusive;

use super::kernels::{Instruction, Variant};
use crate::probes::memory::pattern::{mix, weigh};

/// The rows of A, or the columns of B.
pub struct Factor {
    pub values: Vec<Vec<i32>>,
    /// For each, a scale for every block along K. Empty in a format without them.
    pub scales: Vec<Vec<i32>>,
    /// For each row of a sparse A, which of its values are stored. The others are zeros. Empty in a dense factor.
    pub stored: Vec<Vec<bool>>,
}

pub struct Operands {
    pub a: Factor,
    pub b: Factor,
}

/// Where a kernel holds one of a worker's sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub lane: usize,
    pub at: usize,
    pub row: usize,
    pub column: usize,
}

/// RDNA 3 and 3.5 round a sum of small integers wrongly if a term is negative (ROCm/rocm-systems#12056).
pub fn operand_range(instruction: Instruction) -> RangeInclusive<i32> {
    if matches!(instruction, Instruction::Cooperative(_)) { 0..=2 } else { -2..=2 }
}

impl Factor {
    fn random(variant: &Variant, lines: usize, random: &mut fastrand::Rng) -> Self {
        let depth = variant.shape().depth();
        let mut table = |length: usize, range: RangeInclusive<i32>| {
            (0..lines).map(|_| (0..length).map(|_| random.i32(range.clone())).collect()).collect()
        };
        let blocks = variant.scale_block().map_or(0, |block| depth / block);
        Self {
            values: table(depth, operand_range(variant.instruction)),
            scales: table(blocks, 1..=2),
            stored: Vec::new(),
        }
    }

    /// Keeps a random half of each chunk: two of its four units, or one of the two that a chunk of tf32 has.
    fn pruned(mut self, chunk: usize, random: &mut fastrand::Rng) -> Self {
        for line in &mut self.values {
            let choose = |_| {
                let mut units = Vec::from_iter((0..chunk.min(4)).map(|unit| unit % 2 == 0));
                random.shuffle(&mut units);
                (0..chunk).map(move |at| units[at * units.len() / chunk])
            };
            let stored = Vec::from_iter((0..line.len() / chunk).flat_map(choose));
            line.iter_mut().zip(&stored).for_each(|(value, is_stored)| *value *= i32::from(*is_stored));
            self.stored.push(stored);
        }
        self
    }

    fn scaled(&self, line: usize) -> impl Iterator<Item = i64> {
        let (values, scales) = (&self.values[line], &self.scales[line]);
        let scale = move |k: usize| scales.get(k * scales.len() / values.len()).unwrap_or(&1);
        values.iter().enumerate().map(move |(k, value)| i64::from(value * scale(k)))
    }
}

impl Operands {
    pub fn random(variant: &Variant, seed: u32) -> Self {
        let (shape, random) = (variant.shape(), &mut fastrand::Rng::with_seed(seed.into()));
        let (a, b) = (Factor::random(variant, shape.rows(), random), Factor::random(variant, shape.columns(), random));
        Self { a: if variant.is_sparse { a.pruned(variant.format.sparse_chunk(), random) } else { a }, b }
    }

    pub fn terms(&self, row: usize, column: usize) -> impl Iterator<Item = i64> {
        self.a.scaled(row).zip(self.b.scaled(column)).map(|(a, b)| a * b)
    }
}

pub struct Oracle {
    variant: &'static Variant,
    /// What one pass adds to each sum.
    gains: Vec<(Place, i64)>,
    /// The most passes for which every partial sum is exact, in whatever order a pass adds its terms.
    pub most_passes: u32,
}

impl Oracle {
    pub fn new(variant: &'static Variant, operands: &Operands, places: Vec<Place>) -> Self {
        let repeats = variant.shape().repeats as i64;
        let total = |place: &Place, each: fn(i64) -> i64| {
            repeats * operands.terms(place.row, place.column).map(each).sum::<i64>()
        };
        let gains: Vec<_> = places.into_iter().map(|place| (place, total(&place, |term| term))).collect();
        let room = |(place, gain): &(Place, i64)| {
            1 + (variant.format.exact_below() - 1 - total(place, i64::abs)) / gain.abs().max(1)
        };
        Self { variant, most_passes: gains.iter().map(room).min().unwrap_or(1) as u32, gains }
    }

    /// A worker's history, before [`answer`] mixes in its index and the nonce. `rounds` is odd.
    pub fn history(&self, rounds: u32, passes: u32) -> u32 {
        let digest = self.gains.iter().fold(0u32, |digest, (place, gain)| {
            let word = self.variant.format.sum_word(gain * i64::from(passes));
            digest.wrapping_add(weigh(word, place.at as u32).wrapping_mul(mix(place.lane as u32) | 1))
        });
        (0..rounds).fold(0, |history: u32, _| history.wrapping_mul(0x9e37_79b9).wrapping_add(digest))
    }
}

/// What a worker leaves in a word that held the nonce.
pub fn answer(history: u32, worker: u32, nonce: u32) -> u32 {
    history.wrapping_mul(mix(worker ^ nonce) | 1).wrapping_add(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probes::mma::kernels::VARIANTS;
    use crate::probes::mma::packing::places;

    #[test]
    fn no_partial_sum_leaves_the_exact_range_for_any_seed() {
        for (variant, seed) in VARIANTS.iter().flat_map(|variant| (0..2).map(move |seed| (variant, seed))) {
            let operands = Operands::random(variant, seed);
            let oracle = Oracle::new(variant, &operands, places(variant));
            assert!(oracle.most_passes >= 8, "{}: {} passes", variant.kernel.name, oracle.most_passes);
            for (place, gain) in &oracle.gains {
                let before_last = gain * i64::from(oracle.most_passes - 1);
                let of_sign = |sign: i64| operands.terms(place.row, place.column).filter(move |term| term * sign > 0);
                let extremes = [1, -1].map(|sign| (before_last + of_sign(sign).sum::<i64>()).abs());
                assert!(extremes.iter().all(|sum| *sum < variant.format.exact_below()));
            }
        }
    }

    #[test]
    fn the_history_depends_on_the_amount_of_work() {
        for variant in VARIANTS.iter() {
            let oracle = Oracle::new(variant, &Operands::random(variant, 7), places(variant));
            let mut histories = [(3, 8), (1, 8), (3, 4), (3, 7), (5, 8)].map(|(r, p)| oracle.history(r, p));
            histories.sort_unstable();
            assert!(histories.is_sorted_by(|a, b| a < b), "{}", variant.kernel.name);
        }
    }
}

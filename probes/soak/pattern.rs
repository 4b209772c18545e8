//! The patterns that a soak writes, and the oracle for them.
//!
//! A pattern is one row of words, repeated in every 64 KiB tile, plus a stamp that is each tile's own. A tile's digest
//! is linear in its words, so the host derives it from the row's digest and the stamp, and keeps pace with a device
//! that rewrites terabytes a second. The kernel also compares each word, which finds what a linear digest could miss,
//! and says where.

use crate::probes::memory::pattern::{TILE_WORDS, counter, mix, word};

const INVERTED: u32 = 1;
const WALKING: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pattern {
    pub seed: u32,
    pub kind: u32,
}

impl Pattern {
    /// Stands for memory whose content is not to be checked.
    pub const UNKNOWN: Self = Self { seed: 0, kind: 4 };

    /// Random words, their complement, a walking one, its complement, and again with a new seed.
    pub fn nth(seed: u32, generation: u32) -> Self {
        Self { seed: mix(seed.wrapping_add(generation / 2)), kind: generation % 4 }
    }

    pub fn name(self) -> &'static str {
        ["random", "inverted random", "walking ones", "walking zeros"][self.kind as usize % 4]
    }

    #[inline(always)]
    pub fn word(self, tile: u32, place: u32) -> u32 {
        self.stamped(mix(tile ^ self.seed), place)
    }

    /// Adds the tile's stamp to an odd number of its words, so that every bit of the stamp reaches the digest: to the
    /// first word alone of a walking pattern, and to all the others of a random one.
    #[inline(always)]
    fn stamped(self, stamp: u32, place: u32) -> u32 {
        let walks = self.kind & WALKING != 0;
        let row = if walks { 1 << (place.wrapping_add(self.seed) % 32) } else { word(self.seed, 0, place) };
        let word = row.wrapping_add(if (place == 0) == walks { stamp } else { 0 });
        if self.kind & INVERTED == 0 { word } else { !word }
    }

    /// Adds what a launch that reads these tiles must add to its checksums.
    pub fn add_to(self, sums: &mut [u32], tiles: std::ops::Range<u32>, nonce: u32) {
        let digest = |stamp| {
            let weighed = (0..TILE_WORDS as u32).map(|place| self.stamped(stamp, place).wrapping_mul(2 * place + 1));
            weighed.fold(0, u32::wrapping_add)
        };
        let unstamped = digest(0);
        let per_stamp = digest(1).wrapping_sub(unstamped);
        for tile in tiles {
            let digest = unstamped.wrapping_add(per_stamp.wrapping_mul(mix(tile ^ self.seed)));
            sums[counter(tile)] = sums[counter(tile)].wrapping_add(digest.wrapping_mul(mix(tile ^ nonce) | 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bit_is_held_both_ways_and_no_two_tiles_are_alike() {
        for generation in [0, 2, 4] {
            let [pattern, next] = [generation, generation + 1].map(|generation| Pattern::nth(7, generation));
            assert!((0..64).all(|place| pattern.word(5, place) == !next.word(5, place)));
            assert!([1, 1 << 16].iter().all(|tile| (0..2).any(|at| pattern.word(0, at) != pattern.word(*tile, at))));
        }
        assert_ne!(Pattern::nth(7, 0), Pattern::nth(7, 4));
    }
}

//! What an array holds, and the oracle for it.
//!
//! An array is a row of 64 KiB tiles. A tile's digest is the sum of its words, each times an odd key made from its
//! place, so any one changed word changes it. A launch's tally is 1,024 counters: each digest, times an odd key made
//! from the tile's index and the nonce, is added to one of them. The host derives the digests from the seed once, and
//! each launch's tally from them. It never reads the device's array.

use rayon::prelude::*;

use super::cpu::widest;
use crate::base::units::format_bytes;
use crate::measure::harness::{Checked, Mismatch, Result, compare};

pub const TILE_WORDS: usize = 16384;
pub const TILE_BYTES: u64 = 4 * TILE_WORDS as u64;
pub const COUNTERS: usize = 1024;
/// From one word to the next, before they are scrambled.
pub const STRIDE: u32 = 0x9e37_79b9;

#[inline(always)]
pub fn mix(x: u32) -> u32 {
    let x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    let x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
    x ^ x >> 16
}

/// Each tile has a base of its own, so nothing repeats below 256 TiB.
#[inline(always)]
pub fn tile_base(seed: u32, tile: u32) -> u32 {
    mix(mix(tile) ^ seed)
}

/// The generator.
#[inline(always)]
pub fn word(seed: u32, tile: u32, place: u32) -> u32 {
    let x = tile_base(seed, tile).wrapping_add(place.wrapping_mul(STRIDE));
    let x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    x ^ x >> 15
}

/// A word's part of its tile's digest. Folding the high half down keeps two errors in the top bit from cancelling,
/// and the constant makes zeros count.
pub fn weigh(word: u32, place: u32) -> u32 {
    (word ^ word >> 16 ^ 0x5bd1_e995).wrapping_mul(2 * place + 1)
}

/// Neighbouring tiles use counters in different cache lines.
pub fn counter(tile: u32) -> usize {
    tile as usize * 33 % COUNTERS
}

#[derive(Clone, Copy)]
struct Tile {
    first_word: u32,
    digest_of_rest: u32,
}

/// The oracle of one array.
#[derive(Clone)]
pub struct Expected(Vec<Tile>);

impl Expected {
    /// For an array whose word at each tile and place is given by `content`.
    pub fn of(bytes: u64, content: impl Fn(u32, u32) -> u32 + Sync) -> Self {
        let tile = |tile: u32| {
            let words = ((bytes - u64::from(tile) * TILE_BYTES).min(TILE_BYTES) / 4) as u32;
            let digest_of_rest = widest(
                #[inline(always)]
                || (1..words).fold(0u32, |sum, place| sum.wrapping_add(weigh(content(tile, place), place))),
            );
            Tile { first_word: content(tile, 0), digest_of_rest }
        };
        Self((0..bytes.div_ceil(TILE_BYTES) as u32).into_par_iter().map(tile).collect())
    }

    pub fn of_pattern(bytes: u64, seed: u32) -> Self {
        Self::of(bytes, |tile, place| word(seed, tile, place))
    }

    /// The counters after a launch, where each began as `nonce`, and `stamp` was added to each tile's first word.
    pub fn tally(&self, nonce: u32, stamp: u32) -> Vec<u32> {
        let mut tally = vec![nonce; COUNTERS];
        for (index, tile) in (0u32..).zip(&self.0) {
            let digest = tile.digest_of_rest.wrapping_add(weigh(tile.first_word.wrapping_add(stamp), 0));
            let sum = &mut tally[counter(index)];
            *sum = sum.wrapping_add(digest.wrapping_mul(mix(index ^ nonce) | 1));
        }
        tally
    }

    pub fn check(&self, found: &[u32], nonce: u32, stamp: u32) -> Result<Checked> {
        let wanted = self.tally(nonce, stamp);
        let describe = |Mismatch { index, expected, found, differing, .. }| {
            let place = format_bytes(index as u64 * TILE_BYTES);
            let further = if self.0.len() > COUNTERS { ", or a multiple of 64 MiB further on" } else { "" };
            format!(
                "{differing} of {} checksums differ from the oracle's. The first is of the 64 KiB at offset \
                 {place}{further}: {found:#010x}, not {expected:#010x}",
                self.0.len().min(COUNTERS),
            )
        };
        let by_tile = || (0..COUNTERS as u32).map(counter);
        compare(by_tile().map(|at| wanted[at]), by_tile().map(|at| found[at]), describe).map(Checked::Right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: u64 = 3 * TILE_BYTES + 16;

    fn rejects(content: impl Fn(u32, u32) -> u32 + Sync) -> bool {
        Expected::of_pattern(BYTES, 7).check(&Expected::of(BYTES, content).tally(5, 0), 5, 0).is_err()
    }

    #[test]
    fn the_oracle_depends_on_every_bit_and_on_position() {
        assert!(!rejects(|tile, place| word(7, tile, place)));
        assert!(rejects(|tile, place| word(7, tile, place) ^ u32::from((tile, place) == (3, 3))));
        assert!(
            rejects(|tile, place| word(7, tile, place) ^ u32::from(tile == 1 && place < 2) << 31),
            "a pair of top bits"
        );
        assert!(rejects(|tile, place| word(7, tile ^ u32::from(tile < 2), place)), "swapped tiles");
        assert!(rejects(|tile, place| word(7, tile, if tile == 0 { place ^ 8192 } else { place })), "swapped halves");
    }

    #[test]
    fn a_stale_tally_or_stamp_fails() {
        let expected = Expected::of_pattern(BYTES, 7);
        assert!(expected.check(&expected.tally(5, 5), 6, 5).is_err());
        assert!(expected.check(&expected.tally(6, 5), 6, 6).is_err());
    }

    #[test]
    fn the_pattern_does_not_repeat_at_four_or_sixteen_gibibytes() {
        assert!([1 << 16, 1 << 18].iter().all(|tile| (0..64).all(|place| word(7, 0, place) != word(7, *tile, place))));
    }
}

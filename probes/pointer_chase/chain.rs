//! One cycle through every node of a buffer, and the oracle for a walk along it.
//!
//! The node at each place of the cycle follows from the seed, so the host knows where any walk ends without following
//! a single link. A node holds the index of the next node's word.

/// A walk is made in legs of this many hops. The node at the start of each leg goes into the checksum of its path.
pub const LEG: u32 = 32;
const LINE_WORDS: u32 = 32;
const GOLDEN: u32 = 0x9e37_79b9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Chain {
    pub nodes: u32,
    stride_words: u32,
    /// Moves a node to some line within its stride, or a large stride would use only a few sets of each cache.
    skew_mask: u32,
    /// 0 for nodes in order.
    seed: u32,
}

/// A bijection of the numbers of this many bits.
fn scramble(x: u32, bits: u32, key: u32) -> u32 {
    let (mask, shift) = ((1 << bits) - 1, bits / 2 + 1);
    let x = x.wrapping_mul(GOLDEN).wrapping_add(key) & mask;
    let x = (x ^ x >> shift).wrapping_mul(0x7feb_352d).wrapping_add(key >> 11) & mask;
    let x = (x ^ x >> shift).wrapping_mul(0x846c_a68b) & mask;
    x ^ x >> shift
}

pub fn extend_checksum(checksum: u32, word: u32) -> u32 {
    checksum.wrapping_mul(GOLDEN).wrapping_add(word)
}

impl Chain {
    /// In random order with a seed, which is not 0. `bytes` holds a stride or more, and is at most 16 GiB.
    pub fn new(bytes: u64, stride: u64, seed: Option<u32>) -> Self {
        let stride_words = (stride / 4) as u32;
        let skew_mask = seed.map_or(0, |_| ((1 << stride_words.ilog2()) - 1) & !(LINE_WORDS - 1));
        Self { nodes: (bytes / stride) as u32, stride_words, skew_mask, seed: seed.unwrap_or(0) }
    }

    /// The first four arguments of its kernels.
    pub fn args(&self) -> [u32; 4] {
        [self.nodes, self.stride_words, self.skew_mask, self.seed]
    }

    pub fn of_args([nodes, stride_words, skew_mask, seed]: [u32; 4]) -> Self {
        Self { nodes, stride_words, skew_mask, seed }
    }

    pub fn bytes(&self) -> u64 {
        4 * u64::from(self.nodes) * u64::from(self.stride_words)
    }

    fn word_of(&self, node: u32) -> u32 {
        node * self.stride_words + (node.wrapping_mul(GOLDEN) >> 7 & self.skew_mask)
    }

    /// The word of the node at a place in the cycle. `scramble` permutes only a power of two, so it is applied to the
    /// first such range of nodes, then the last, then the first again. That mixes any number of nodes without a loop.
    pub fn word(&self, place: u32) -> u32 {
        let mut node = place;
        if self.seed != 0 {
            let bits = self.nodes.ilog2();
            for (first, key) in [(0, self.seed), (self.nodes - (1 << bits), !self.seed), (0, self.seed.wrapping_mul(3))]
            {
                if node >= first && (node - first) >> bits == 0 {
                    node = first + scramble(node - first, bits, key);
                }
            }
        }
        self.word_of(node)
    }

    pub fn place_after(&self, place: u32, hops: u32) -> u32 {
        ((u64::from(place) + u64::from(hops)) % u64::from(self.nodes)) as u32
    }

    /// Writes the links, on the host.
    pub fn link(&self, words: &mut [u32]) {
        let mut next = self.word(0);
        for place in 1..=self.nodes {
            let word = std::mem::replace(&mut next, self.word(if place < self.nodes { place } else { 0 }));
            words[word as usize] = next;
        }
    }

    /// What all of the links add up to, whatever their order.
    pub fn sum(&self) -> u32 {
        (0..self.nodes).fold(0, |sum, node| sum.wrapping_add(self.word_of(node)))
    }

    /// The node that a walk ends on, and the checksum of its path. The end alone would be the same after any number of
    /// whole laps.
    pub fn walked(&self, start: u32, legs: u32, nonce: u32) -> [u32; 2] {
        let word = |leg| self.word(self.place_after(start, leg * LEG));
        [word(legs), (0..legs).fold(nonce, |checksum, leg| extend_checksum(checksum, word(leg)))]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_links_make_one_cycle_through_every_node(nodes in 1..700u64, stride in 4..300u64, seed in 0..u32::MAX) {
            let chain = Chain::new(4 * nodes * stride, 4 * stride, (seed % 4 > 0).then_some(seed));
            let mut words = vec![u32::MAX; (nodes * stride) as usize];
            chain.link(&mut words);
            let walk: Vec<_> = std::iter::successors(Some(chain.word(0)), |at| Some(words[*at as usize])).take(701).collect();
            let slots: HashSet<_> = walk[..nodes as usize].iter().map(|word| u64::from(*word) / stride).collect();
            prop_assert_eq!((slots.len() as u64, walk[nodes as usize]), (nodes, walk[0]));
            prop_assert_eq!(chain.walked(0, 20, 1)[0], walk[20 * LEG as usize]);
        }
    }

    #[test]
    fn a_random_order_has_no_step_for_a_prefetcher_to_learn() {
        let chain = Chain::new(3 << 20, 128, Some(5));
        let steps: HashSet<_> = (1..1001).map(|place| chain.word(place).wrapping_sub(chain.word(place - 1))).collect();
        assert!(steps.len() > 950);
    }

    #[test]
    fn half_the_laps_leave_another_checksum() {
        let chain = Chain::new(4096, 128, Some(5));
        let (whole, half) = (chain.walked(0, 64, 9), chain.walked(0, 32, 9));
        assert!(whole[0] == half[0] && whole[1] != half[1]);
    }
}

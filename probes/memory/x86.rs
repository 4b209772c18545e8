//! The host's `write`, `copy` and `triad` with streaming stores. A plain store on x86 first reads the line that it is
//! about to overwrite, and these do not. Each function fills the whole groups of `out`, and returns how many words those are.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::pattern::{STRIDE, TILE_WORDS, tile_base};

const LANES: usize = 8;
/// A core keeps more cache lines in flight when it runs fewer instructions for each. So a turn of the loop does several
/// vectors, and checks no bounds.
const GROUP_VECTORS: usize = 4;
const GROUP_WORDS: usize = GROUP_VECTORS * LANES;

type Group = [u32; GROUP_WORDS];

/// `inputs` has an item for each group. `vector_at` is called for each vector in order, with its group's item and the place
/// of its first word in the group.
#[inline]
#[target_feature(enable = "avx2")]
fn stream<T: Copy>(
    out: &mut [u32],
    inputs: impl Iterator<Item = T>,
    mut vector_at: impl FnMut(T, usize) -> __m256i,
) -> usize {
    let whole = out.len() / GROUP_WORDS * GROUP_WORDS;
    let Ok(groups) = bytemuck::try_cast_slice_mut::<_, [__m256i; GROUP_VECTORS]>(&mut out[..whole]) else { return 0 };
    for (group, input) in groups.iter_mut().zip(inputs) {
        for (index, to) in group.iter_mut().enumerate() {
            // SAFETY: the cast checked the alignment, and the fence below comes before any other access.
            unsafe { _mm256_stream_si256(to, vector_at(input, index * LANES)) };
        }
    }
    _mm_sfence();
    whole
}

fn groups(words: &[u32]) -> std::slice::Iter<'_, Group> {
    words.as_chunks().0.iter()
}

#[inline(always)]
fn load(words: &Group, place: usize) -> __m256i {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[place..place + LANES]))
}

/// The words of `pattern::word`, made in registers. Made in a buffer first, they left memory idle a third of the time.
#[target_feature(enable = "avx2")]
pub fn write(out: &mut [u32], seed: u32, first_tile: u32) -> usize {
    let splat = |word: u32| _mm256_set1_epi32(word as i32);
    let offsets = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), splat(STRIDE));
    let mut next = offsets;
    stream(out, (0..).step_by(GROUP_WORDS), |first: usize, place| {
        if place == 0 && first.is_multiple_of(TILE_WORDS) {
            next = _mm256_add_epi32(offsets, splat(tile_base(seed, first_tile + (first / TILE_WORDS) as u32)));
        }
        let x = _mm256_mullo_epi32(_mm256_xor_si256(next, _mm256_srli_epi32::<16>(next)), splat(0x7feb_352d));
        next = _mm256_add_epi32(next, splat(STRIDE.wrapping_mul(LANES as u32)));
        _mm256_xor_si256(x, _mm256_srli_epi32::<15>(x))
    })
}

#[target_feature(enable = "avx2")]
pub fn copy(out: &mut [u32], from: &[u32]) -> usize {
    stream(out, groups(from), load)
}

#[target_feature(enable = "avx2")]
pub fn triad(out: &mut [u32], b: &[u32], c: &[u32], scalar: u32) -> usize {
    stream(out, groups(b).zip(groups(c)), |(b, c), place| {
        _mm256_add_epi32(load(b, place), _mm256_mullo_epi32(load(c, place), _mm256_set1_epi32(scalar as i32)))
    })
}

/// For a CPU without AVX2, as many virtual machines have. `make` fills a slice with the words from a place on.
pub fn with_sse2(out: &mut [u32], make: impl Fn(&mut [u32], usize)) -> usize {
    let whole = out.len() / GROUP_WORDS * GROUP_WORDS;
    let Ok(groups) = bytemuck::try_cast_slice_mut::<_, [__m128i; GROUP_WORDS / 4]>(&mut out[..whole]) else { return 0 };
    for (index, group) in groups.iter_mut().enumerate() {
        let mut words = [0; GROUP_WORDS];
        make(&mut words, index * GROUP_WORDS);
        for (to, vector) in group.iter_mut().zip(bytemuck::cast::<_, [__m128i; GROUP_WORDS / 4]>(words)) {
            // SAFETY: the cast checked the alignment, and the fence below comes before any other access.
            unsafe { _mm_stream_si128(to, vector) };
        }
    }
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() };
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sse2_fills_whole_groups_in_order_and_leaves_the_rest() {
        let mut vectors = [bytemuck::cast::<_, __m128i>([0_u32; 4]); 18];
        let out: &mut [u32] = bytemuck::cast_slice_mut(&mut vectors);
        let done = with_sse2(out, |words, first| (first as u32 + 1..).zip(words).for_each(|(word, to)| *to = word));
        assert_eq!((done, out.to_vec()), (64, Vec::from_iter((1..=64).chain([0; 8]))));
    }
}

//! The host's `write`, `copy` and `triad` with AVX2's streaming stores. A plain store on x86 first reads the line that it is
//! about to overwrite, and these do not. Each fills the whole vectors of `out`, and returns how many words those are.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::pattern::{STRIDE, TILE_WORDS, tile_base};

const LANES: usize = 8;

/// `vector_at` is called for each vector in order, with the place of its first word.
#[inline]
#[target_feature(enable = "avx2")]
fn stream(out: &mut [u32], mut vector_at: impl FnMut(usize) -> __m256i) -> usize {
    let whole = out.len() / LANES * LANES;
    let Ok(vectors) = bytemuck::try_cast_slice_mut::<_, __m256i>(&mut out[..whole]) else { return 0 };
    for (index, to) in vectors.iter_mut().enumerate() {
        // SAFETY: the cast checked the alignment, and the fence below comes before any other access.
        unsafe { _mm256_stream_si256(to, vector_at(index * LANES)) };
    }
    _mm_sfence();
    whole
}

#[inline(always)]
fn load(words: &[u32], place: usize) -> __m256i {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[place..place + LANES]))
}

/// The words of `pattern::word`, made in registers. Made in a buffer first, they left memory idle a third of the time.
#[target_feature(enable = "avx2")]
pub fn write(out: &mut [u32], seed: u32, first_tile: u32) -> usize {
    let splat = |word: u32| _mm256_set1_epi32(word as i32);
    let offsets = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), splat(STRIDE));
    let mut next = offsets;
    stream(out, |place| {
        if place % TILE_WORDS == 0 {
            next = _mm256_add_epi32(offsets, splat(tile_base(seed, first_tile + (place / TILE_WORDS) as u32)));
        }
        let x = _mm256_mullo_epi32(_mm256_xor_si256(next, _mm256_srli_epi32::<16>(next)), splat(0x7feb_352d));
        next = _mm256_add_epi32(next, splat(STRIDE.wrapping_mul(LANES as u32)));
        _mm256_xor_si256(x, _mm256_srli_epi32::<15>(x))
    })
}

#[target_feature(enable = "avx2")]
pub fn copy(out: &mut [u32], from: &[u32]) -> usize {
    stream(out, |place| load(from, place))
}

#[target_feature(enable = "avx2")]
pub fn triad(out: &mut [u32], b: &[u32], c: &[u32], scalar: u32) -> usize {
    stream(out, |place| {
        _mm256_add_epi32(load(b, place), _mm256_mullo_epi32(load(c, place), _mm256_set1_epi32(scalar as i32)))
    })
}

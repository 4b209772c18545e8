//! The host's inner steps for quantised weights, in each instruction set: unpack 32 weights, and multiply them by 32 inputs.
//! Compilers do not find these instructions by themselves.
#![allow(unsafe_code)]

use std::array::from_fn;

pub type Bytes = [i8; 32];

/// Running sums. No input is -128, so two products always fit in 16 bits.
pub trait Sums: Copy {
    type Weights: bytemuck::Pod;

    /// Looks up the low nibbles, and then the high ones.
    fn nibbles(self, quants: &[u8; 16], table: &[i8; 16]) -> Self::Weights;

    /// Adds 16 times the two-bit fields of Q6_K, which have a word for each half.
    fn with_tops(self, weights: Self::Weights, tops: [u32; 2]) -> Self::Weights;

    /// Each half has its own scale.
    fn add(self, weights: Self::Weights, x: &Bytes, scales: [i16; 2]) -> Self;

    fn total(self) -> u32;
}

/// For a CPU that has neither AVX2 nor NEON.
#[derive(Clone, Copy)]
pub struct Plain(pub i32);

impl Sums for Plain {
    type Weights = Bytes;

    fn nibbles(self, quants: &[u8; 16], table: &[i8; 16]) -> Bytes {
        from_fn(|at| table[usize::from(quants[at % 16] >> (at / 16 * 4) & 15)])
    }

    fn with_tops(self, weights: Bytes, tops: [u32; 2]) -> Bytes {
        from_fn(|at| weights[at] + 16 * (tops[at / 16] >> (at % 4 * 8 + at % 16 / 4 * 2) & 3) as i8)
    }

    fn add(self, weights: Bytes, x: &Bytes, scales: [i16; 2]) -> Self {
        let term = |at: usize| i32::from(weights[at]) * i32::from(x[at]) * i32::from(scales[at / 16]);
        Self((0..32).map(term).fold(self.0, i32::wrapping_add))
    }

    fn total(self) -> u32 {
        self.0 as u32
    }
}

pub use vector::Vector;

#[cfg(target_arch = "x86_64")]
mod vector {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Bytes, Sums};

    /// One exists only on a CPU that has AVX2.
    #[derive(Clone, Copy)]
    pub struct Vector(__m256i);

    impl Vector {
        pub fn zero() -> Option<Self> {
            is_x86_feature_detected!("avx2").then(|| Self(cast([0; 8])))
        }
    }

    impl Sums for Vector {
        type Weights = __m256i;

        #[inline(always)]
        fn nibbles(self, quants: &[u8; 16], table: &[i8; 16]) -> __m256i {
            // SAFETY: `self` exists, so the CPU has AVX2. The load is of the array's 16 bytes.
            unsafe {
                let quants = _mm_loadu_si128(quants.as_ptr().cast());
                let both = _mm256_srlv_epi64(_mm256_broadcastsi128_si256(quants), cast([0u64, 0, 4, 4]));
                let table = _mm256_broadcastsi128_si256(cast(*table));
                _mm256_shuffle_epi8(table, _mm256_and_si256(both, _mm256_set1_epi8(15)))
            }
        }

        #[inline(always)]
        fn with_tops(self, weights: __m256i, [low, high]: [u32; 2]) -> __m256i {
            // SAFETY: as above.
            unsafe {
                let words = _mm256_set_m128i(_mm_set1_epi32(high as i32), _mm_set1_epi32(low as i32));
                let fields =
                    _mm256_and_si256(_mm256_srlv_epi32(words, cast([0, 2, 4, 6, 0, 2, 4, 6])), _mm256_set1_epi8(3));
                _mm256_add_epi8(weights, _mm256_slli_epi32::<4>(fields))
            }
        }

        #[inline(always)]
        fn add(self, weights: __m256i, x: &Bytes, [low, high]: [i16; 2]) -> Self {
            // SAFETY: as above.
            unsafe {
                // The instruction takes one side as unsigned, so the weights' signs move to the inputs.
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(cast(*x), weights));
                let scales = _mm256_set_m128i(_mm_set1_epi16(high), _mm_set1_epi16(low));
                Self(_mm256_add_epi32(self.0, _mm256_madd_epi16(pairs, scales)))
            }
        }

        #[inline(always)]
        fn total(self) -> u32 {
            cast::<_, [u32; 8]>(self.0).into_iter().fold(0, u32::wrapping_add)
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod vector {
    use std::arch::aarch64::*;

    use bytemuck::cast;

    use super::{Bytes, Sums};

    #[derive(Clone, Copy)]
    pub struct Vector([int32x4_t; 2]);

    impl Vector {
        pub fn zero() -> Option<Self> {
            Some(Self([cast([0; 4]); 2]))
        }
    }

    impl Sums for Vector {
        type Weights = [int8x16_t; 2];

        #[inline(always)]
        fn nibbles(self, quants: &[u8; 16], table: &[i8; 16]) -> Self::Weights {
            // SAFETY: every aarch64 Linux has NEON. Each load is of an array's 16 bytes.
            unsafe {
                let (quants, table) = (vld1q_u8(quants.as_ptr()), vld1q_s8(table.as_ptr()));
                [vqtbl1q_s8(table, vandq_u8(quants, vdupq_n_u8(15))), vqtbl1q_s8(table, vshrq_n_u8::<4>(quants))]
            }
        }

        #[inline(always)]
        fn with_tops(self, mut halves: Self::Weights, tops: [u32; 2]) -> Self::Weights {
            for (half, top) in halves.iter_mut().zip(tops) {
                // SAFETY: as above.
                *half = unsafe {
                    vaddq_s8(*half, vandq_s8(cast(vshlq_u32(vdupq_n_u32(top), cast([4, 2, 0, -2]))), vdupq_n_s8(48)))
                };
            }
            halves
        }

        #[inline(always)]
        fn add(mut self, weights: Self::Weights, x: &Bytes, scales: [i16; 2]) -> Self {
            let x: [int8x16_t; 2] = cast(*x);
            for (half, sums) in self.0.iter_mut().enumerate() {
                let (weights, x, scale) = (weights[half], x[half], scales[half]);
                // SAFETY: as above.
                *sums = unsafe {
                    let pairs = vmlal_high_s8(vmull_s8(vget_low_s8(weights), vget_low_s8(x)), weights, x);
                    vmlaq_n_s32(*sums, vpaddlq_s16(pairs), scale.into())
                };
            }
            self
        }

        #[inline(always)]
        fn total(self) -> u32 {
            cast::<_, [u32; 8]>(self.0).into_iter().fold(0, u32::wrapping_add)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_steps_give_what_the_plain_ones_do() {
        fn steps(zero: impl Sums, seed: u64) -> u32 {
            let mut random = fastrand::Rng::with_seed(seed);
            let weights = zero.nibbles(&from_fn(|_| random.u8(..)), &from_fn(|_| random.i8(..80)));
            let weights = zero.with_tops(weights, from_fn(|_| random.u32(..)));
            zero.add(weights, &from_fn(|_| random.i8(..) | 1), from_fn(|_| random.i16(-2048..2048))).total()
        }
        (0..1000).for_each(|seed| assert_eq!(steps(Vector::zero().unwrap(), seed), steps(Plain(0), seed)));
    }
}

//! The memory kernels for the host: all cores, and vector instructions as wide as the CPU has.
#![allow(unsafe_code)]

use rayon::prelude::*;

use super::pattern::{COUNTERS, TILE_WORDS, counter, mix, word};
use crate::measure::backend::{Launch, Result};

/// A task of 1 MiB costs little to schedule, and is small enough that fast cores can take more tasks than slow ones.
const TASK_TILES: usize = 16;

/// Runs `body`, compiled for AVX2 where an x86 CPU has it. On Arm, NEON is the baseline.
#[inline(always)]
pub fn widest<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2(body) };
    }
    body()
}

/// Fills `out`, with streaming stores on x86. Arm cores need none: they notice by themselves that whole lines are overwritten.
///
/// `kernel` is the AVX2 function of `x86.rs`. `make` is the same in plain code: it fills a slice with the words from a place on.
macro_rules! fill {
    ($out:ident, $kernel:ident($($argument:expr),*), $make:ident) => {{
        #[cfg(target_arch = "x86_64")]
        let done = match is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has AVX2.
            true => unsafe { super::x86::$kernel($out, $($argument),*) },
            false => super::x86::with_sse2($out, $make),
        };
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        $make(&mut $out[done..], done);
    }};
}

#[inline(always)]
fn digest(tile: &[u32]) -> u32 {
    let mut key = u32::MAX;
    tile.iter().fold(0, |sum: u32, word| {
        key = key.wrapping_add(2);
        sum.wrapping_add((word ^ word >> 16 ^ 0x5bd1_e995).wrapping_mul(key))
    })
}

/// Adds `words`, which begin at tile `first_tile`, to a tally.
pub fn add_to_tally(words: &[u32], first_tile: u32, nonce: u32, tally: &mut [u32]) {
    let tiles = words.par_chunks(TILE_WORDS).with_min_len(TASK_TILES);
    let digests: Vec<_> = tiles
        .map(|tile| {
            widest(
                #[inline(always)]
                || digest(tile),
            )
        })
        .collect();
    for (tile, digest) in (first_tile..).zip(digests) {
        let sum = &mut tally[..COUNTERS][counter(tile)];
        *sum = sum.wrapping_add(digest.wrapping_mul(mix(tile ^ nonce) | 1));
    }
}

/// The four words that every memory kernel takes.
struct Args {
    words: usize,
    first_tile: u32,
    seed: u32,
    nonce: u32,
}

fn args(launch: &Launch) -> Result<Args> {
    let [vectors, first_tile, seed, nonce] = launch.words()?;
    Ok(Args { words: 4 * vectors as usize, first_tile, seed, nonce })
}

/// Calls `fill` on each task's part of the launch's output, with the part's offset in words, and then adds the nonce to the
/// first word of each of its tiles. Streaming stores must drain before that, so a part is many tiles.
fn each_output_part(launch: &Launch, fill: impl Fn(&mut [u32], usize) + Sync) -> Result<()> {
    let (args, mut out) = (args(launch)?, launch.buffer(0)?.words_mut()?);
    out[..args.words].par_chunks_mut(TASK_TILES * TILE_WORDS).enumerate().for_each(|(index, part)| {
        fill(part, index * TASK_TILES * TILE_WORDS);
        part.iter_mut().step_by(TILE_WORDS).for_each(|first| *first = first.wrapping_add(args.nonce));
    });
    Ok(())
}

pub fn read(launch: &Launch) -> Result<()> {
    let (args, words) = (args(launch)?, launch.buffer(0)?.words()?);
    add_to_tally(&words[..args.words], args.first_tile, args.nonce, &mut launch.buffer(1)?.words_mut()?);
    Ok(())
}

pub fn read_unchecked(launch: &Launch) -> Result<()> {
    let words = launch.buffer(0)?.words()?;
    words[..args(launch)?.words].par_chunks(TILE_WORDS).with_min_len(TASK_TILES).for_each(|tile| {
        std::hint::black_box(widest(
            #[inline(always)]
            || tile.iter().fold(0, |sum, word| sum ^ word),
        ));
    });
    Ok(())
}

pub fn write(launch: &Launch) -> Result<()> {
    let Args { first_tile, seed, .. } = args(launch)?;
    each_output_part(launch, |out, offset| {
        let first_tile = first_tile + (offset / TILE_WORDS) as u32;
        let make = |mut words: &mut [u32], mut first: usize| {
            while !words.is_empty() {
                let (tile, start) = (first_tile + (first / TILE_WORDS) as u32, first % TILE_WORDS);
                let (in_tile, after) = words.split_at_mut(words.len().min(TILE_WORDS - start));
                in_tile.iter_mut().enumerate().for_each(|(at, to)| *to = word(seed, tile, (start + at) as u32));
                (words, first) = (after, first + in_tile.len());
            }
        };
        fill!(out, write(seed, first_tile), make);
    })
}

pub fn copy(launch: &Launch) -> Result<()> {
    let source: &[u32] = &launch.buffer(1)?.words()?;
    each_output_part(launch, |out, offset| {
        let from = &source[offset..][..out.len()];
        let make = |words: &mut [u32], first: usize| words.copy_from_slice(&from[first..][..words.len()]);
        fill!(out, copy(from), make);
    })
}

pub fn triad(launch: &Launch) -> Result<()> {
    let (source, scaled): (&[u32], &[u32]) = (&launch.buffer(1)?.words()?, &launch.buffer(2)?.words()?);
    let scalar = args(launch)?.seed;
    each_output_part(launch, |out, offset| {
        let (b, c) = (&source[offset..], &scaled[offset..]);
        let make = |words: &mut [u32], first: usize| {
            let inputs = b[first..][..words.len()].iter().zip(&c[first..][..words.len()]);
            words.iter_mut().zip(inputs).for_each(|(to, (b, c))| *to = b.wrapping_add(c.wrapping_mul(scalar)));
        };
        fill!(out, triad(b, c, scalar), make);
    })
}

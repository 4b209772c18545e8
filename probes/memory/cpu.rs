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

/// Calls a function of `avx2.rs` where the CPU has that, and gives the words that it wrote. Arm cores need no streaming
/// stores: they notice by themselves that whole lines are overwritten.
macro_rules! streamed {
    ($kernel:ident($($argument:expr),*)) => {{
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has AVX2.
        let done = if is_x86_feature_detected!("avx2") { unsafe { super::avx2::$kernel($($argument),*) } } else { 0 };
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0_usize;
        done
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
        let done = streamed!(write(out, seed, first_tile));
        for (index, tile) in out.chunks_mut(TILE_WORDS).enumerate() {
            let rest = tile.iter_mut().enumerate().skip(done.saturating_sub(index * TILE_WORDS));
            rest.for_each(|(place, to)| *to = word(seed, first_tile + index as u32, place as u32));
        }
    })
}

pub fn copy(launch: &Launch) -> Result<()> {
    let source: &[u32] = &launch.buffer(1)?.words()?;
    each_output_part(launch, |out, offset| {
        let from = &source[offset..][..out.len()];
        let done = streamed!(copy(out, from));
        out[done..].copy_from_slice(&from[done..]);
    })
}

pub fn triad(launch: &Launch) -> Result<()> {
    let (source, scaled): (&[u32], &[u32]) = (&launch.buffer(1)?.words()?, &launch.buffer(2)?.words()?);
    let scalar = args(launch)?.seed;
    each_output_part(launch, |out, offset| {
        let (b, c) = (&source[offset..], &scaled[offset..]);
        let done = streamed!(triad(out, b, c, scalar));
        for (to, (b, c)) in out[done..].iter_mut().zip(b[done..].iter().zip(&c[done..])) {
            *to = b.wrapping_add(c.wrapping_mul(scalar));
        }
    })
}

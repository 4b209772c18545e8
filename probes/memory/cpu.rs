//! The memory kernels for the host: all cores, and vector instructions as wide as the CPU has.
#![allow(unsafe_code)]

use rayon::prelude::*;

use super::pattern::{COUNTERS, TILE_WORDS, counter, mix, word};
use crate::measure::backend::{Launch, Result};

/// A task of 1 MiB costs little to schedule, and is small enough that fast cores can take more tasks than slow ones.
const TASK_TILES: usize = 16;
const LINE_WORDS: usize = 16;
type Line = [u32; LINE_WORDS];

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

/// Fills a tile line by line. On x86 the stores bypass the cache, since a plain one first reads the line that it is
/// about to overwrite; Arm cores notice whole lines by themselves.
#[inline(always)]
fn stream(out: &mut [u32], line_at: impl Fn(usize) -> Line, word_at: impl Fn(usize) -> u32) {
    let (lines, rest) = out.as_chunks_mut::<LINE_WORDS>();
    for (index, to) in lines.iter_mut().enumerate() {
        let line = line_at(index * LINE_WORDS);
        #[cfg(target_arch = "x86_64")]
        if let Ok(to) = bytemuck::try_cast_slice_mut::<_, std::arch::x86_64::__m128i>(to) {
            for (to, from) in to.iter_mut().zip(bytemuck::cast::<_, [_; 4]>(line)) {
                // SAFETY: the cast checked the alignment, and the fence below comes before any other access.
                unsafe { std::arch::x86_64::_mm_stream_si128(to, from) };
            }
            continue;
        }
        *to = line;
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
    let done = lines.len() * LINE_WORDS;
    (done..).zip(rest).for_each(|(place, to)| *to = word_at(place));
}

#[inline(always)]
fn line(words: &[u32], place: usize) -> Line {
    words[place..].first_chunk().copied().unwrap_or_default()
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

/// Calls `fill` on each tile of the launch's output, with the tile's offset in words, and then adds the nonce to the
/// tile's first word.
fn each_output_tile(launch: &Launch, fill: impl Fn(&mut [u32], usize) + Sync) -> Result<()> {
    let (args, mut out) = (args(launch)?, launch.buffer(0)?.words_mut()?);
    out[..args.words].par_chunks_mut(TILE_WORDS).enumerate().with_min_len(TASK_TILES).for_each(|(index, tile)| {
        fill(tile, index * TILE_WORDS);
        tile[0] = tile[0].wrapping_add(args.nonce);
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
    each_output_tile(launch, |out, offset| {
        let tile = first_tile + (offset / TILE_WORDS) as u32;
        widest(
            #[inline(always)]
            || {
                // The tile is generated in a plain loop, which the compiler vectorises. Generated line by line it is
                // not vectorised, and that limits the rate.
                let (mut words, seed, tile) = ([0; TILE_WORDS], seed, tile);
                for (place, to) in words.iter_mut().enumerate() {
                    *to = word(seed, tile, place as u32);
                }
                stream(out, |place| line(&words, place), |place| words[place]);
            },
        );
    })
}

pub fn copy(launch: &Launch) -> Result<()> {
    let source: &[u32] = &launch.buffer(1)?.words()?;
    each_output_tile(launch, |out, offset| {
        let from = &source[offset..];
        widest(
            #[inline(always)]
            || stream(out, |place| line(from, place), |place| from[place]),
        );
    })
}

pub fn triad(launch: &Launch) -> Result<()> {
    let (source, scaled): (&[u32], &[u32]) = (&launch.buffer(1)?.words()?, &launch.buffer(2)?.words()?);
    let scalar = args(launch)?.seed;
    let sum = |b: u32, c: u32| b.wrapping_add(c.wrapping_mul(scalar));
    each_output_tile(launch, |out, offset| {
        let (b, c) = (&source[offset..], &scaled[offset..]);
        widest(
            #[inline(always)]
            || {
                stream(
                    out,
                    #[inline(always)]
                    |place| {
                        let (b, c) = (line(b, place), line(c, place));
                        std::array::from_fn(|lane| sum(b[lane], c[lane]))
                    },
                    |place| sum(b[place], c[place]),
                );
            },
        );
    })
}

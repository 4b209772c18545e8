//! The matrix-vector product on the host's cores.

use std::array::from_fn;

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use rayon::prelude::*;
use strum::VariantArray;

use super::chain::activation;
use super::cpu_dot::{Bytes, Plain, Sums, Vector};
use super::format::{Format, GROUP_ROWS, TILE_LANES, VECTOR_BYTES};
use crate::measure::backend::{Launch, Result};
use crate::probes::memory::cpu::widest;

/// A task of this many bytes costs little to schedule, and a small product still has one for each core.
const TASK_BYTES: usize = 64 << 10;

/// Takes the arguments that `stepwise::launch` gives.
pub fn multiply(launch: &Launch) -> Result<()> {
    let [groups, format, lanes, start, input, input_vectors, output, nonce] = launch.words()?.map(|word| word as usize);
    let format = Format::VARIANTS[format];
    let (weights, mut outputs) = (launch.buffer(0)?.words()?, launch.buffer(2)?.words_mut()?);
    let mut activations = launch.buffer(3)?.words_mut()?;
    let given = &cast_slice::<_, [i8; 16]>(&activations)[input..][..input_vectors];
    let x: Vec<_> = given.iter().cycle().take(lanes * format.lane_columns() / 16).copied().collect();
    let (x, group_bytes) = (Input::new(format, cast_slice(&x)), format.padded_bytes(lanes));

    let weights = &cast_slice::<_, u8>(&weights)[start * VECTOR_BYTES..][..groups * group_bytes];
    let sums = outputs.as_chunks_mut::<GROUP_ROWS>().0[output..].par_iter_mut().zip(&mut activations[output..]);
    let tasks = weights.par_chunks(group_bytes).zip(sums).with_min_len(TASK_BYTES / group_bytes + 1);
    tasks.for_each(|(group, (sums, word))| {
        *sums = of_group(format, group, &x);
        *word = u32::from_le_bytes(sums.map(|sum| activation(sum, nonce as u32)));
    });
    Ok(())
}

struct Input<'a> {
    bytes: &'a [Bytes],
    /// For f16 and bf16: of each 16 columns, the even ones and then the odd.
    floats: Vec<[[f32; 8]; 2]>,
}

impl<'a> Input<'a> {
    fn new(format: Format, bytes: &'a [Bytes]) -> Self {
        let scale = match format {
            // An f16 whose bits are only shifted into an f32 comes out 2^112 times too small, so the input makes up for it.
            Format::F16 => 2f32.powi(112),
            Format::Bf16 => 1.0,
            _ => return Self { bytes, floats: Vec::new() },
        };
        let floats = |x: &[i8; 16]| from_fn(|odd| from_fn(|at| scale * f32::from(x[2 * at + odd])));
        Self { bytes, floats: cast_slice(bytes).iter().map(floats).collect() }
    }
}

fn of_group(format: Format, group: &[u8], x: &Input) -> [u32; GROUP_ROWS] {
    match Vector::zero() {
        Some(zero) => widest(
            #[inline(always)]
            || with_sums(zero, format, group, x),
        ),
        None => with_sums(Plain(0), format, group, x),
    }
}

#[inline(always)]
fn with_sums<S: Sums>(zero: S, format: Format, group: &[u8], x: &Input) -> [u32; GROUP_ROWS] {
    match format {
        Format::F16 => of_floats(group, &x.floats, |high| (high as i32 >> 3) as u32 & 0x8fff_e000),
        Format::Bf16 => of_floats(group, &x.floats, |high| high & 0xffff_0000),
        Format::Q8_0 => of_quants::<S, 32>(zero, Format::Q8_0, group, x.bytes),
        Format::Q4_0 => of_quants::<S, 16>(zero, Format::Q4_0, group, x.bytes),
        Format::Q4_K => of_quants::<S, 16>(zero, Format::Q4_K, group, x.bytes),
        Format::Q6_K => of_quants::<S, 16>(zero, Format::Q6_K, group, x.bytes),
        Format::Mxfp4 => of_quants::<S, 16>(zero, Format::Mxfp4, group, x.bytes),
    }
}

/// `widen` makes an f32's bits of a word's high half. A tile's sums stay under 2^22, so they are exact, and adding
/// 1.5 × 2^23 leaves them in the low bits.
#[inline(always)]
fn of_floats(group: &[u8], x: &[[[f32; 8]; 2]], widen: impl Fn(u32) -> u32) -> [u32; GROUP_ROWS] {
    const SHIFTER: f32 = 12_582_912.0;
    let mut totals = [[0u32; 8]; GROUP_ROWS];
    for (tile, x) in group.chunks(Format::F16.padded_bytes(TILE_LANES)).zip(x.chunks(TILE_LANES / 2)) {
        for (totals, row) in totals.iter_mut().zip(cast_slice::<_, [u32; 8]>(tile).chunks(x.len())) {
            let mut sums = [SHIFTER; 8];
            for (words, [even, odd]) in row.iter().zip(x) {
                for at in 0..8 {
                    let [low, high] = [f32::from_bits(widen(words[at] << 16)), f32::from_bits(widen(words[at]))];
                    sums[at] += low * even[at] + high * odd[at];
                }
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total = total.wrapping_add(sum.to_bits().wrapping_sub(SHIFTER.to_bits()));
            }
        }
    }
    totals.map(|totals| totals.into_iter().fold(0, u32::wrapping_add))
}

/// Takes a row in blocks of 32 weights, whose quants are `BYTES` long.
#[inline(always)]
fn of_quants<S: Sums, const BYTES: usize>(zero: S, format: Format, group: &[u8], x: &[Bytes]) -> [u32; GROUP_ROWS] {
    let [mut a, mut b, mut c, mut d] = [zero; GROUP_ROWS];
    for (tile, x) in group.chunks(format.padded_bytes(TILE_LANES)).zip(x.chunks(TILE_LANES * VECTOR_BYTES / BYTES)) {
        let (blocks, (quants, fields)) = (x.len(), tile.split_at(GROUP_ROWS * x.len() * BYTES));
        let row = |row: usize| &quants.as_chunks::<BYTES>().0[row * blocks..][..blocks];
        let rows = [row(0), row(1), row(2), row(3)];
        for (block, x) in x.iter().enumerate() {
            let it = Block { format, x, fields, blocks, block };
            (a, b) = (it.add_row(a, 0, &rows[0][block]), it.add_row(b, 1, &rows[1][block]));
            (c, d) = (it.add_row(c, 2, &rows[2][block]), it.add_row(d, 3, &rows[3][block]));
        }
    }
    [a.total(), b.total(), c.total(), d.total()]
}

/// 32 columns of a tile.
struct Block<'a> {
    format: Format,
    x: &'a Bytes,
    /// What follows the tile's quants.
    fields: &'a [u8],
    blocks: usize,
    block: usize,
}

/// Of an f16 that is a positive whole number.
#[inline(always)]
fn whole(bytes: &[u8]) -> i16 {
    let bits = u32::from(u16::from_le_bytes([bytes[0], bytes[1]]));
    (bits & 1023 | 1024).wrapping_shr(25u32.wrapping_sub(bits >> 10)) as i16
}

/// A table of each nibble less `offset`.
const fn less(offset: i8) -> [i8; 16] {
    let (mut table, mut nibble) = ([0; 16], 0);
    while nibble < 16 {
        table[nibble as usize] = nibble - offset;
        nibble += 1;
    }
    table
}

impl Block<'_> {
    #[inline(always)]
    fn add_row<S: Sums>(&self, sums: S, row: usize, quants: &[u8]) -> S {
        let Self { format, x, fields, blocks, block } = *self;
        let nibbles = &quants.as_chunks().0[0];
        let own_scale = || [whole(&fields[8 * block..][..8][2 * row..]); 2];
        match format {
            Format::Q8_0 => sums.add(pod_read_unaligned(quants), x, own_scale()),
            Format::Q4_K => {
                let header = &fields[64 * (block / 8)..][..64][16 * row..][..16];
                let byte = |word: usize| i16::from(header[4 * word + block % 4]);
                let (scale, least) = match block % 8 {
                    0..4 => (byte(1) & 63, byte(2) & 63),
                    _ => (byte(3) & 15 | byte(1) >> 2 & 48, byte(3) >> 4 | byte(2) >> 2 & 48),
                };
                let sums = sums.add(sums.nibbles(nibbles, &const { less(0) }), x, [whole(header) * scale; 2]);
                sums.add(cast([1i8; 32]), x, [-whole(&header[2..]) * least; 2])
            }
            Format::Q6_K => {
                let tops = pod_read_unaligned(&fields[16 * (row / 2 * blocks + block)..][..16][8 * (row % 2)..][..8]);
                let shared = whole(&fields[40 * blocks + block / 8 * 8..][..8][2 * row..]);
                let own = &fields[32 * blocks + 8 * block..][..8][2 * row..];
                let scales = [shared * i16::from(own[0] as i8), shared * i16::from(own[1] as i8)];
                sums.add(sums.with_tops(sums.nibbles(nibbles, &const { less(32) }), tops), x, scales)
            }
            Format::Mxfp4 => {
                let weights = sums.nibbles(nibbles, &[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);
                sums.add(weights, x, [1 << (fields[4 * block..][..4][row] & 7); 2])
            }
            _ => sums.add(sums.nibbles(nibbles, &const { less(8) }), x, own_scale()),
        }
    }
}

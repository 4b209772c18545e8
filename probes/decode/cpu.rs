//! The matrix-vector product on the host's cores. The loops are over short arrays, which the compiler turns into vectors.

use std::array::from_fn;

use rayon::prelude::*;
use strum::VariantArray;

use super::chain::activation;
use super::format::{Format, GROUP_ROWS, TILE_LANES, VECTOR_BYTES};
use crate::measure::backend::{Launch, Result};
use crate::probes::memory::cpu::widest;

/// A task of this many bytes costs little to schedule, and a small product still has one for each core.
const TASK_BYTES: usize = 64 << 10;

/// Sixteen columns.
type Shorts = [i16; 16];
type Sums = [i32; 8];

/// Takes the arguments that `stepwise::launch` gives.
pub fn multiply(launch: &Launch) -> Result<()> {
    let [groups, format, _, lanes, start, input, input_vectors, output, nonce] =
        launch.words()?.map(|word| word as usize);
    let format = Format::VARIANTS[format];
    let (weights, mut outputs) = (launch.buffer(0)?.words()?, launch.buffer(2)?.words_mut()?);
    let mut activations = launch.buffer(3)?.words_mut()?;
    let given = &bytemuck::cast_slice::<_, [i8; 16]>(&activations)[input..][..input_vectors];
    let x = given.iter().cycle().take(lanes * format.lane_columns() / 16).map(|bytes| bytes.map(i16::from));
    let (x, group_bytes): (Vec<Shorts>, _) = (x.collect(), format.padded_bytes(lanes));
    let floats: Vec<[f32; 16]> = match format {
        Format::F16 | Format::Bf16 => x.iter().map(|shorts| shorts.map(f32::from)).collect(),
        _ => Vec::new(),
    };

    let weights = &bytemuck::cast_slice::<_, u8>(&weights)[start * VECTOR_BYTES..][..groups * group_bytes];
    let sums = outputs.as_chunks_mut::<GROUP_ROWS>().0[output..].par_iter_mut().zip(&mut activations[output..]);
    let tasks = weights.par_chunks(group_bytes).zip(sums).with_min_len(TASK_BYTES / group_bytes + 1);
    tasks.for_each(|(group, (sums, word))| {
        *sums = widest(
            #[inline(always)]
            || match format {
                Format::F16 => of_floats(group, &floats, |bits| f32::from_bits(widen_f16(bits)) * F16_SCALE),
                Format::Bf16 => of_floats(group, &floats, |bits| f32::from_bits(u32::from(bits) << 16)),
                Format::Q8_0 => of_quants(Format::Q8_0, group, &x, q8_0),
                Format::Q4_0 => of_quants(Format::Q4_0, group, &x, q4_0),
                Format::Q4_K => of_quants(Format::Q4_K, group, &x, q4_k),
                Format::Q6_K => of_quants(Format::Q6_K, group, &x, q6_k),
                Format::Mxfp4 => of_quants(Format::Mxfp4, group, &x, mxfp4),
            },
        );
        *word = u32::from_le_bytes(sums.map(|sum| activation(sum, nonce as u32)));
    });
    Ok(())
}

/// 2^112, the difference between the exponents' biases.
const F16_SCALE: f32 = f32::from_bits((127 + 112) << 23);

#[inline(always)]
fn widen_f16(bits: u16) -> u32 {
    (i32::from(bits as i16) << 13) as u32 & 0x8fff_ffff
}

/// A tile's sums stay under 2^24, so they are exact.
#[inline(always)]
fn of_floats(group: &[u8], x: &[[f32; 16]], widen: impl Fn(u16) -> f32) -> [u32; GROUP_ROWS] {
    let mut totals = [0u32; GROUP_ROWS];
    for (tile, x) in group.chunks(Format::F16.padded_bytes(TILE_LANES)).zip(x.chunks(TILE_LANES / 2)) {
        for (total, row) in totals.iter_mut().zip(bytemuck::cast_slice::<_, [u16; 16]>(tile).chunks(x.len())) {
            let mut sums = [0.0; 16];
            for (weights, x) in row.iter().zip(x) {
                sums = from_fn(|at| sums[at] + widen(weights[at]) * x[at]);
            }
            let eight: [f32; 8] = from_fn(|at| sums[at] + sums[at + 8]);
            *total = total.wrapping_add(eight.iter().sum::<f32>() as i32 as u32);
        }
    }
    totals
}

/// One row of one lane of a tile.
struct Lane<'a> {
    quants: &'a [u8; 16],
    x: &'a [Shorts],
    /// What follows the tile's quants.
    fields: &'a [u8],
    lanes: usize,
    lane: usize,
    row: usize,
}

impl Lane<'_> {
    /// The f16 field at this offset, which is a positive whole number.
    #[inline(always)]
    fn scale(&self, offset: usize) -> i16 {
        let bits = u16::from_le_bytes([self.fields[offset], self.fields[offset + 1]]);
        ((bits & 1023 | 1024).wrapping_shr(25u32.wrapping_sub(u32::from(bits >> 10)))) as i16
    }

    /// The products of both nibbles of each byte, as `value` reads them.
    #[inline(always)]
    fn nibbles(&self, value: impl Fn(i16) -> i16) -> Shorts {
        let (low, high) = (&self.x[0], &self.x[1]);
        from_fn(|at| {
            value(i16::from(self.quants[at]) & 15) * low[at] + value(i16::from(self.quants[at]) >> 4) * high[at]
        })
    }
}

#[inline(always)]
fn add(sums: &mut Sums, products: Shorts, scale: i16) {
    let scaled: [i32; 16] = from_fn(|at| i32::from(products[at]) * i32::from(scale));
    *sums = from_fn(|at| sums[at].wrapping_add(scaled[2 * at].wrapping_add(scaled[2 * at + 1])));
}

#[inline(always)]
fn of_quants(format: Format, group: &[u8], x: &[Shorts], add_lane: impl Fn(&mut Sums, Lane)) -> [u32; GROUP_ROWS] {
    let (mut sums, each) = ([Sums::default(); GROUP_ROWS], format.lane_columns() / 16);
    for (tile, x) in group.chunks(format.padded_bytes(TILE_LANES)).zip(x.chunks(TILE_LANES * each)) {
        let lanes = x.len() / each;
        let (quants, fields) = tile.split_at(GROUP_ROWS * lanes * VECTOR_BYTES);
        for (row, quants) in quants.as_chunks().0.chunks(lanes).enumerate() {
            let mut own = sums[row];
            for (lane, (quants, x)) in quants.iter().zip(x.chunks_exact(each)).enumerate() {
                add_lane(&mut own, Lane { quants, x, fields, lanes, lane, row });
            }
            sums[row] = own;
        }
    }
    sums.map(|sums| sums.into_iter().fold(0, i32::wrapping_add) as u32)
}

#[inline(always)]
fn q8_0(sums: &mut Sums, it: Lane) {
    add(sums, from_fn(|at| i16::from(it.quants[at] as i8) * it.x[0][at]), it.scale(it.lane / 2 * 8 + 2 * it.row));
}

#[inline(always)]
fn q4_0(sums: &mut Sums, it: Lane) {
    add(sums, it.nibbles(|nibble| nibble - 8), it.scale(8 * it.lane + 2 * it.row));
}

#[inline(always)]
fn q4_k(sums: &mut Sums, it: Lane) {
    let header = 64 * (it.lane / 8) + 16 * it.row;
    let [a, b, c] = [4, 8, 12].map(|word| i16::from(it.fields[header + word + it.lane % 4]));
    let (scale, least) = if it.lane % 8 < 4 { (a & 63, b & 63) } else { (c & 15 | a >> 2 & 48, c >> 4 | b >> 2 & 48) };
    add(sums, it.nibbles(|nibble| nibble), it.scale(header) * scale);
    add(sums, it.nibbles(|_| 1), -it.scale(header + 2) * least);
}

#[inline(always)]
fn q6_k(sums: &mut Sums, it: Lane) {
    let shared_scale = it.scale(40 * it.lanes + it.lane / 8 * 8 + 2 * it.row);
    for half in 0..2 {
        let tops = &it.fields[16 * (it.row / 2 * it.lanes + it.lane) + 8 * (it.row % 2) + 4 * half..][..4];
        let top = u32::from_le_bytes([tops[0], tops[1], tops[2], tops[3]]);
        let high: [u8; 16] = bytemuck::cast([top << 4, top << 2, top, top >> 2].map(u32::to_le_bytes));
        let weight = |at: usize| i16::from(it.quants[at] >> (4 * half) & 15 | high[at] & 48) - 32;
        let scale = it.fields[32 * it.lanes + 8 * it.lane + 2 * it.row + half] as i8;
        add(sums, from_fn(|at| weight(at) * it.x[half][at]), shared_scale * i16::from(scale));
    }
}

#[inline(always)]
fn mxfp4(sums: &mut Sums, it: Lane) {
    let value = |nibble: i16| {
        let size = nibble & 7;
        let size = size.max(2 * size - 4).max(4 * size - 16);
        if nibble > 7 { -size } else { size }
    };
    add(sums, it.nibbles(value), 1 << (it.fields[4 * it.lane + it.row] & 7));
}

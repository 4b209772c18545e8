//! Makes a product's weights, and the keyed sum of their rows that checks it.
//!
//! Each row has an odd key. For any input, the rows' sums times their keys add up to the keyed sum times that input, modulo
//! 2^32. So a check costs two vectors, and one wrong row cannot pass. Every weight and scale is a small whole number.

use std::array::from_fn;
use std::sync::LazyLock;

use half::{bf16, f16};
use rayon::prelude::*;

use super::chain::Product;
use super::format::{Format, GROUP_ROWS, TILE_LANES, VECTOR_BYTES};
use crate::probes::memory::cpu::widest;
use crate::probes::memory::pattern::mix;

/// The values of E2M1, doubled.
const E2M1: [i32; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Each signed byte as an f16, and as a bf16.
static FLOATS: LazyLock<[[[u8; 2]; 256]; 2]> = LazyLock::new(|| {
    let value = |byte: usize| f32::from(byte as i8);
    [
        from_fn(|byte| f16::from_f32(value(byte)).to_le_bytes()),
        from_fn(|byte| bf16::from_f32(value(byte)).to_le_bytes()),
    ]
});

#[inline(always)]
pub fn row_key(row: usize) -> u32 {
    mix(row as u32) | 1
}

/// Fills `groups` with random weights, and gives the keyed sum of their rows, the first of which is `first_row`.
pub fn generate(product: &Product, first_row: usize, seed: u64, groups: &mut [u8]) -> Vec<u32> {
    let (format, zeros) = (product.format, || vec![0u32; product.columns]);
    let add_group = |mut sums: Vec<u32>, (index, group): (usize, &mut [u8])| {
        let first_row = first_row + index * GROUP_ROWS;
        fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed ^ first_row as u64).u64(..)).fill(group);
        let tiles = group.chunks_mut(format.padded_bytes(TILE_LANES));
        for (tile, sums) in tiles.zip(sums.chunks_mut(TILE_LANES * format.lane_columns())) {
            for row in 0..GROUP_ROWS {
                widest(
                    #[inline(always)]
                    || finish_row(format, tile, row, row_key(first_row + row), sums),
                );
            }
        }
        sums
    };
    let parts = groups.par_chunks_mut(product.group_bytes()).enumerate().with_min_len(16).fold(zeros, add_group);
    parts.reduce(zeros, |a, b| a.iter().zip(b).map(|(a, b)| a.wrapping_add(b)).collect())
}

#[inline(always)]
fn add<const N: usize>(sums: &mut [u32], factor: u32, weight: impl Fn(usize) -> i32) {
    for (column, sum) in sums[..N].iter_mut().enumerate() {
        *sum = sum.wrapping_add(factor.wrapping_mul(weight(column) as u32));
    }
}

/// Turns one row of a tile of random bytes into valid weights, and adds them times `key` to the sums of the tile's
/// columns. Random quants are valid as they are.
#[inline(always)]
fn finish_row(format: Format, tile: &mut [u8], row: usize, key: u32, sums: &mut [u32]) {
    let lanes = sums.len() / format.lane_columns();
    let (quants, fields) = tile.split_at_mut(GROUP_ROWS * lanes * VECTOR_BYTES);
    let quants = quants[row * lanes * VECTOR_BYTES..].as_chunks_mut::<VECTOR_BYTES>().0;
    let floats = &FLOATS[usize::from(format == Format::Bf16)];
    // Makes an f16 from 1 to 16 of two random bytes, and gives it times the key.
    let new_scale = |field: &mut [u8]| {
        let scale = field[0] % 16 + 1;
        field[..2].copy_from_slice(&floats[usize::from(scale)]);
        key.wrapping_mul(scale.into())
    };
    let (mut scale, mut least_scale) = (0, 0);
    for (lane, (stored, sums)) in quants.iter_mut().zip(sums.chunks_exact_mut(format.lane_columns())).enumerate() {
        let bytes = *stored;
        let nibble = |half: usize, column: usize| i32::from(bytes[column] >> (4 * half) & 15);
        match format {
            Format::F16 | Format::Bf16 => {
                *stored = bytemuck::cast(from_fn::<_, 8, _>(|column| floats[usize::from(bytes[column])]));
                add::<8>(sums, key, |column| (bytes[column] as i8).into());
            }
            Format::Q8_0 => {
                if lane % 2 == 0 {
                    scale = new_scale(&mut fields[4 * lane + 2 * row..]);
                }
                add::<16>(sums, scale, |column| (bytes[column] as i8).into());
            }
            Format::Q4_0 => {
                scale = new_scale(&mut fields[8 * lane + 2 * row..]);
                for half in 0..2 {
                    add::<16>(&mut sums[16 * half..], scale, |column| nibble(half, column) - 8);
                }
            }
            Format::Q4_K => {
                let (header, block) = (&mut fields[16 * (lane / 8 * GROUP_ROWS + row)..][..16], lane % 8);
                if block == 0 {
                    (scale, least_scale) = (new_scale(header), new_scale(&mut header[2..]));
                }
                let [own, least] = [0, 1].map(|which| match block {
                    0..4 => header[4 + 4 * which + block] % 64,
                    _ => (header[8 + block] >> (4 * which) & 15) + header[4 * which + block] / 64 * 16,
                });
                for half in 0..2 {
                    add::<16>(&mut sums[16 * half..], scale.wrapping_mul(own.into()), |column| nibble(half, column));
                }
                add::<32>(sums, least_scale.wrapping_mul(least.into()), |_| -1);
            }
            Format::Q6_K => {
                if lane % 8 == 0 {
                    scale = new_scale(&mut fields[40 * lanes + lane + 2 * row..]);
                }
                for half in 0..2 {
                    let tops = &fields[16 * (row / 2 * lanes + lane) + 8 * (row % 2) + 4 * half..][..4];
                    let top = |column: usize| i32::from(tops[column % 4] >> (column / 4 * 2) & 3);
                    let own = fields[32 * lanes + 8 * lane + 2 * row + half] as i8;
                    let weight = |column| nibble(half, column) + 16 * top(column) - 32;
                    add::<16>(&mut sums[16 * half..], scale.wrapping_mul(own as u32), weight);
                }
            }
            Format::Mxfp4 => {
                let exponent = &mut fields[4 * lane + row];
                (scale, *exponent) = (key << (*exponent % 4), 128 + *exponent % 4);
                for half in 0..2 {
                    add::<16>(&mut sums[16 * half..], scale, |column| E2M1[nibble(half, column) as usize]);
                }
            }
        }
    }
}

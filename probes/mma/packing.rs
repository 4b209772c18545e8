//! Where each kernel wants its operands, and where it holds its sums.
//!
//! On CUDA one rule serves every tensor format, since a tile's row along K is always 32 bytes. So the packing of fp4,
//! mxfp4 and nvfp4 is the code that int8 and int4 run on older devices; only the scales are their own.

use super::format::Format;
use super::kernels::{Instruction, Shape, Variant};
use super::oracle::{Factor, Operands, Place};

/// The first value goes in the lowest bits.
fn words(format: Format, values: &[i32]) -> Vec<u32> {
    let encoded =
        |values: &[i32]| values.iter().rev().fold(0, |word, value| word << format.bits() | format.encode(*value));
    match format {
        Format::Fp64 => values.iter().flat_map(|value| bytemuck::cast::<_, [u32; 2]>(format.encode(*value))).collect(),
        _ => values.chunks(32 / format.bits()).map(|chunk| encoded(chunk) as u32).collect(),
    }
}

/// One instruction's part of a factor: `lines` rows or columns from `first`, at one step along K.
struct Tile<'a> {
    factor: &'a Factor,
    first: usize,
    lines: usize,
    step: usize,
    steps: usize,
}

impl Tile<'_> {
    fn part<'a>(&self, table: &'a [Vec<i32>], line: usize) -> &'a [i32] {
        let whole = &table[self.first + line];
        &whole[self.step * whole.len() / self.steps..(self.step + 1) * whole.len() / self.steps]
    }

    fn line(&self, format: Format, line: usize) -> Vec<u32> {
        words(format, self.part(&self.factor.values, line))
    }

    /// Register by register, then lane by lane. A quad of lanes holds a line; A's odd registers hold rows 8 to 15.
    fn fragments(&self, format: Format) -> Vec<u32> {
        let halves = self.lines / 8;
        let word = |register: usize, lane: usize| {
            self.line(format, lane / 4 + 8 * (register % halves))[lane % 4 + 4 * (register / halves)]
        };
        (0..2 * halves * 32).map(|at| word(at / 32, at % 32)).collect()
    }

    /// A word for each lane, with a byte for each block along K. A quad's odd lanes hold A's rows 8 to 15.
    fn scales(&self, format: Format) -> Vec<u32> {
        let word = |lane: usize| {
            let scales = self.part(&self.factor.scales, lane / 4 + 8 * (lane % (self.lines / 8)));
            scales.iter().rev().fold(0, |word, scale| word << 8 | u32::from(format.encode_scale(*scale)))
        };
        (0..32).map(word).collect()
    }
}

/// All of A's tiles and then all of B's, each step by step.
fn tiles<'a>(shape: Shape, operands: &'a Operands) -> impl Iterator<Item = Tile<'a>> {
    [&operands.a, &operands.b].into_iter().enumerate().flat_map(move |(side, factor)| {
        let (lines, count, steps) = (shape.tile[side], shape.tiles[side], shape.steps);
        (0..steps * count).map(move |at| Tile { factor, first: at % count * lines, lines, step: at / count, steps })
    })
}

pub fn pack(variant: &Variant, operands: &Operands) -> Vec<u32> {
    let (format, tiles) = (variant.format, || tiles(variant.shape(), operands));
    match variant.instruction {
        Instruction::Wgmma | Instruction::MmaSync => {
            let scales = tiles().filter(|_| format.scale_block().is_some()).flat_map(|tile| tile.scales(format));
            tiles().flat_map(|tile| tile.fragments(format)).chain(scales).collect()
        }
        Instruction::Cooperative(_) | Instruction::Fma => {
            tiles().flat_map(|tile| (0..tile.lines).flat_map(move |line| tile.line(format, line))).collect()
        }
    }
}

/// B once more, for the CUDA kernels that take it as parameters: the upper word of each value.
pub fn parameters(variant: &Variant, packed: &[u32]) -> Vec<u32> {
    let (shape, each) = (variant.shape(), variant.format.bits() / 32);
    match variant.instruction {
        Instruction::Fma => {
            packed.chunks(each).skip(shape.rows() * shape.depth()).map(|value| value[each - 1]).collect()
        }
        _ => Vec::new(),
    }
}

pub fn places(variant: &Variant) -> Vec<Place> {
    let Shape { tile: [m, n, _], tiles: [down, across], .. } = variant.shape();
    let place = |tile: usize, row: usize, column: usize| {
        let (lane, at) = match variant.instruction {
            Instruction::Wgmma | Instruction::MmaSync => {
                (row % 8 * 4 + column / 2, 4 * tile + row / 8 * 2 + column % 2)
            }
            Instruction::Cooperative(_) => (0, (tile * m + row) * n + column),
            Instruction::Fma => (row, tile),
        };
        Place { lane, at, row: tile / across * m + row, column: tile % across * n + column }
    };
    (0..down * across * m * n).map(|at| place(at / (m * n), at / n % m, at % n)).collect()
}

#[cfg(test)]
mod tests {
    //! A model of `mma.sync`, written from the index formulas of the PTX manual, reads what `pack` wrote.

    use super::*;
    use crate::probes::mma::kernels::VARIANTS;

    fn decode(format: Format, register: u32, element: usize) -> f64 {
        const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
        let e2m1 = |bits: u32| E2M1[bits as usize & 7] * if bits & 8 == 0 { 1.0 } else { -1.0 };
        let bits = register >> (element * format.bits());
        match format {
            Format::Int8 => (bits as i8).into(),
            Format::Int4 => ((bits << 4) as i8 >> 4).into(),
            Format::Fp4 if bits & 0b1100_0011 == 0 => e2m1(bits >> 2),
            Format::Mxfp4 | Format::Nvfp4 => e2m1(bits),
            _ => panic!("{bits:#x} is no {format:?}"),
        }
    }

    fn scale(format: Format, register: u32, k: usize) -> f64 {
        let byte = |block: usize| i32::from(register.to_le_bytes()[k / block]);
        match format {
            Format::Mxfp4 => 2f64.powi(byte(32) - 127),
            _ => 2f64.powi((byte(16) >> 3) - 7) * (1.0 + f64::from(byte(16) & 7) / 8.0),
        }
    }

    /// A's tile as rows, or B's as columns, from 4 or 2 registers in each of 32 lanes.
    fn unpack(format: Format, registers: &[u32], scales: Option<&[u32]>) -> Vec<Vec<f64>> {
        let (per_register, is_a) = (32 / format.bits(), registers.len() == 128);
        let mut lines = vec![vec![f64::NAN; 8 * per_register]; registers.len() / 8];
        for (lane, i) in (0..32).flat_map(|lane| (0..registers.len() / 32 * per_register).map(move |i| (lane, i))) {
            let (group, in_group) = (lane >> 2, lane % 4);
            let lower = is_a && ((per_register..2 * per_register).contains(&i) || i >= 3 * per_register);
            let far = i >= if is_a { 2 * per_register } else { per_register };
            let k = in_group * per_register + i % per_register + if far { 4 * per_register } else { 0 };
            let value = decode(format, registers[i / per_register * 32 + lane], i % per_register);
            let scale = scales.map_or(1.0, |scales| scale(format, scales[4 * group + usize::from(lower)], k));
            lines[group + if lower { 8 } else { 0 }][k] = value * scale;
        }
        lines
    }

    #[test]
    fn the_manuals_instruction_gives_the_oracles_sums() {
        let narrow = |variant: &&Variant| variant.format.bits() <= 8 && variant.format != Format::Fp8;
        let variants: Vec<_> =
            VARIANTS.iter().filter(|it| it.instruction == Instruction::MmaSync).filter(narrow).collect();
        assert_eq!(variants.len(), 5);
        for variant in variants {
            let operands = Operands::random(variant, 11);
            let packed = pack(variant, &operands);
            let (a, rest) = packed.split_at(4 * 128);
            let (b, scales) = rest.split_at(8 * 64);
            let mut scales = scales.chunks(32);
            let a: Vec<_> = a.chunks(128).map(|tile| unpack(variant.format, tile, scales.next())).collect();
            let b: Vec<_> = b.chunks(64).map(|tile| unpack(variant.format, tile, scales.next())).collect();
            assert_eq!(scales.next(), None);
            for Place { lane, at, row, column } in places(variant) {
                let (tile, i) = (at / 4, at % 4);
                let (m, n) = ((lane >> 2) + if i < 2 { 0 } else { 8 }, lane % 4 * 2 + (i & 1));
                let step = |step: usize| a[2 * step + tile / 4][m].iter().zip(&b[4 * step + tile % 4][n]);
                let sum: f64 = step(0).chain(step(1)).map(|(a, b)| a * b).sum();
                assert_eq!(sum, operands.terms(row, column).sum::<i64>() as f64, "{}", variant.kernel.name);
            }
        }
    }
}

//! A model of `mma.sync` and `mma.sp`, written from the index formulas of the PTX manual, and the tests that use it.
//!
//! It is first held to what a real GPU gave for random registers, and to the layouts that CUTLASS declares for sm_120.
//! It then reads what `pack` wrote, in the formats that no GPU of ours has too.

use half::{bf16, f16};

use super::format::Format;
use super::kernels::{Instruction, VARIANTS};
use super::oracle::{Operands, Place};
use super::packing::{pack, places};

fn decode(format: Format, bits: u32) -> f64 {
    let float = |bits: u32, exponent_bits: u32, mantissa_bits: u32| {
        let field = |shift: u32, width: u32| f64::from(bits >> shift & ((1 << width) - 1));
        let (exponent, fraction) = (field(mantissa_bits, exponent_bits), field(0, mantissa_bits));
        let significand = fraction / f64::from(1 << mantissa_bits) + exponent.min(1.0);
        let bias = f64::from((1 << (exponent_bits - 1)) - 1);
        (1.0 - 2.0 * field(exponent_bits + mantissa_bits, 1)) * significand * (exponent.max(1.0) - bias).exp2()
    };
    match format {
        Format::Fp16 => f16::from_bits(bits as u16).into(),
        Format::Bf16 => bf16::from_bits(bits as u16).into(),
        Format::Tf32 => f32::from_bits(bits).into(),
        Format::Fp8 => float(bits, 4, 3),
        Format::Int8 => (bits as i8).into(),
        Format::Int4 => ((bits << 4) as i8 >> 4).into(),
        Format::Fp6 if bits & 0b1100_0000 == 0 => float(bits, 3, 2),
        Format::Fp4 if bits & 0b1100_0011 == 0 => float(bits >> 2, 2, 1),
        Format::Mxfp4 | Format::Nvfp4 => float(bits, 2, 1),
        _ => panic!("{bits:#x} is no {format:?}"),
    }
}

/// The registers of one instruction, each for 32 lanes. `metadata` and `scales` are empty where it takes none.
struct Registers<'a> {
    a: &'a [u32],
    b: &'a [u32],
    metadata: &'a [u32],
    scales: [&'a [u32]; 2],
}

#[derive(Clone, Copy)]
struct Model {
    format: Format,
    is_sparse: bool,
}

impl Model {
    fn per_register(self) -> usize {
        32 / self.format.bits()
    }

    fn depth(self) -> usize {
        self.per_register() * if self.is_sparse { 16 } else { 8 }
    }

    /// The row of a lane's `i`th stored element of A, and its place among that row's stored elements.
    fn place_of_a(self, lane: usize, i: usize) -> [usize; 2] {
        let (each, register) = (self.per_register(), i / self.per_register());
        [(lane >> 2) + register % 2 * 8, lane % 4 * each + i % each + register / 2 * 4 * each]
    }

    /// The column and the K of a lane's `i`th element of B.
    fn place_of_b(self, lane: usize, i: usize) -> [usize; 2] {
        let each = self.per_register();
        [lane >> 2, lane % 4 * each + i % each + i / each * 4 * each]
    }

    /// The elements of a chunk, as the manual gives them: 1:2 for tf32, 4:8 in pairs for 4 bits, and otherwise 2:4.
    fn chunk(self) -> usize {
        match self.format.bits() {
            32 => 2,
            4 => 8,
            _ => 4,
        }
    }

    /// The lane and the lowest bit of the four that describe a chunk of a row.
    fn place_of_metadata(self, row: usize, chunk: usize) -> [usize; 2] {
        match self.format.bits() {
            ..=8 => [row % 8 * 4 + chunk / 8 * 2 + row / 8, chunk % 8 * 4],
            _ => [row % 8 * 4 + chunk / 4, row / 8 * 16 + chunk % 4 * 4],
        }
    }

    /// The K of a row's stored element.
    fn expand(self, metadata: &[u32], row: usize, stored: usize) -> usize {
        if !self.is_sparse {
            return stored;
        }
        let (chunk, within) = (stored / (self.chunk() / 2), stored % (self.chunk() / 2));
        let [lane, bit] = self.place_of_metadata(row, chunk);
        let nibble = metadata[lane] as usize >> bit & 15;
        let indices = [nibble & 3, nibble >> 2];
        assert!(indices[0] < indices[1], "{nibble:#06b} is not in order");
        chunk * self.chunk()
            + match (self.chunk(), nibble) {
                (2, 0b0100) => 0,
                (2, 0b1110) => 1,
                (2, _) => panic!("{nibble:#06b} means nothing for tf32"),
                (4, _) => indices[within],
                _ => 2 * indices[within / 2] + within % 2,
            }
    }

    /// With the selectors {0, 0}. `line` is a row of A or a column of B.
    fn scale(self, scales: &[u32], line: usize, k: usize) -> f64 {
        let byte = |count: usize| scales[line % 8 * 4 + line / 8].to_le_bytes()[k * count / self.depth()];
        match self.format {
            Format::Mxfp4 => (f64::from(byte(2)) - 127.0).exp2(),
            Format::Nvfp4 => decode(Format::Fp8, byte(4).into()),
            _ => 1.0,
        }
    }

    /// The four sums of each lane.
    fn run(self, registers: &Registers) -> Vec<[f64; 4]> {
        let (each, mut sides) = (self.per_register(), [16, 8].map(|lines| vec![vec![0.0; self.depth()]; lines]));
        for (side, words) in [registers.a, registers.b].into_iter().enumerate() {
            for (lane, i) in (0..32).flat_map(|lane| (0..words.len() / 32 * each).map(move |i| (lane, i))) {
                let [line, at] = if side == 0 { self.place_of_a(lane, i) } else { self.place_of_b(lane, i) };
                let k = if side == 0 { self.expand(registers.metadata, line, at) } else { at };
                let value = decode(self.format, words[i / each * 32 + lane] >> (i % each * self.format.bits()));
                sides[side][line][k] = value * self.scale(registers.scales[side], line, k);
            }
        }
        let sum = |row: usize, column: usize| sides[0][row].iter().zip(&sides[1][column]).map(|(a, b)| a * b).sum();
        (0..32).map(|lane| [0, 1, 2, 3].map(|i| sum((lane >> 2) + i / 2 * 8, lane % 4 * 2 + i % 2))).collect()
    }
}

/// `tests/oracles/record_sparse.cu` recorded them on an H200.
#[test]
fn it_gives_the_sums_that_a_real_gpu_gave() {
    let recorded = Vec::from_iter(include_str!("../../tests/fixtures/mma-sp-hopper.txt").lines());
    assert_eq!(recorded.len(), 6);
    for (name, words) in recorded.iter().filter_map(|line| line.split_once(' ')) {
        let format = Format::named(name).unwrap();
        let words = Vec::from_iter(words.split(' ').map(|word| u32::from_str_radix(word, 16).unwrap()));
        let registers =
            Registers { a: &words[..128], b: &words[128..256], metadata: &words[256..288], scales: [&[]; 2] };
        for (lane, sums) in (Model { format, is_sparse: true }).run(&registers).into_iter().enumerate() {
            let found = [0, 1, 2, 3].map(|i| words[288 + 32 * i + lane]);
            let value =
                |word: u32| if name.starts_with("int") { f64::from(word as i32) } else { f32::from_bits(word).into() };
            assert_eq!(sums, found.map(value), "lane {lane} of {name}");
        }
    }
}

/// A CuTe layout maps an index to a sum: each of its digits, the lowest first, times that digit's stride.
fn layout(digits: &[(usize, usize)], index: usize) -> usize {
    digits.iter().fold((0, index), |(sum, rest), (size, stride)| (sum + rest % size * stride, rest / size)).0
}

/// The sizes and strides are those of `mma_traits_sm120_sparse.hpp`. They take a lane and a value to a place in a tile,
/// column by column, and count the zeros of A among the values.
#[test]
fn its_layouts_are_those_of_cutlass_for_sm_120() {
    for format in [Format::Fp8, Format::Fp4, Format::Mxfp4, Format::Nvfp4] {
        let (model, wide) = (Model { format, is_sparse: true }, 8 / format.bits());
        for lane in 0..32 {
            for value in 0..32 * wide {
                let a = layout(&[(4, 128 * wide), (8, 1)], lane)
                    + layout(&[(8 * wide, 16), (2, 8), (2, 512 * wide)], value);
                assert_eq!(model.place_of_a(lane, value / 2), [a % 16, a / 16 / 2]);
                let metadata = layout(&[(2, 8), (2, 512 * wide), (8, 1)], lane) + 16 * value;
                let bit = value / model.chunk() * 4;
                assert_eq!(model.place_of_metadata(metadata % 16, metadata / 16 / model.chunk()), [lane, bit]);
            }
            for value in 0..16 * wide {
                let b = layout(&[(4, 32 * wide), (8, 1)], lane) + layout(&[(4 * wide, 8), (4, 128 * wide)], value);
                assert_eq!(model.place_of_b(lane, value), [b % 8, b / 8]);
            }
        }
    }
    // Its scales cover 64 and 32 places. A lane's word is of the row (2, 2, 8):(8, 0, 1), or the column (4, 8):(0, 1).
    for (format, block, [one, two]) in [(Format::Mxfp4, 64, [127, 128]), (Format::Nvfp4, 32, [0x38, 0x40])] {
        for (digits, lines) in [(&[(2, 8), (2, 0), (8, 1)][..], 16), (&[(4, 0), (8, 1)], 8)] {
            for (line, k) in (0..lines).flat_map(|line| (0..128).map(move |k| (line, k))) {
                let byte = |lane, at| if layout(digits, lane) == line && at == k / block { two } else { one };
                let words =
                    Vec::from_iter((0..32).map(|lane| u32::from_le_bytes([0, 1, 2, 3].map(|at| byte(lane, at)))));
                assert_eq!(Model { format, is_sparse: true }.scale(&words, line, k), 2.0);
            }
        }
    }
}

#[test]
fn what_is_packed_gives_the_oracles_sums() {
    let variants = Vec::from_iter(VARIANTS.iter().filter(|it| it.instruction == Instruction::MmaSync));
    assert_eq!(variants.len(), 19);
    for variant in variants {
        let (model, operands) =
            (Model { format: variant.format, is_sparse: variant.is_sparse }, Operands::random(variant, 11));
        let packed = pack(variant, &operands);
        let mut rest = &packed[..];
        let mut tiles = |count, words| Vec::from_iter((0..count).map(|_| rest.split_off(..words).unwrap()));
        let (sparse, scaled) = (usize::from(variant.is_sparse), usize::from(variant.scale_block().is_some()));
        let (a, b, metadata) = (tiles(4, 128), tiles(8, 64 << sparse), tiles(4, 32 * sparse));
        let (a_scales, b_scales) = (tiles(4, 32 * scaled), tiles(8, 32 * scaled));
        assert!(rest.is_empty());
        let run = |tile: usize, step: usize| {
            let (i, j) = (2 * step + tile / 4, 4 * step + tile % 4);
            model.run(&Registers { a: a[i], b: b[j], metadata: metadata[i], scales: [a_scales[i], b_scales[j]] })
        };
        let sums = Vec::from_iter((0..8).map(|tile| [run(tile, 0), run(tile, 1)]));
        for Place { lane, at, row, column } in places(variant) {
            let sum: f64 = sums[at / 4].iter().map(|step| step[lane][at % 4]).sum();
            assert_eq!(sum, operands.terms(row, column).sum::<i64>() as f64, "{}", variant.kernel.name);
        }
    }
}

//! Where each kernel wants its operands, and where it holds its sums.
//!
//! On CUDA one rule serves every tensor format, since a tile's row of A is always 32 bytes. So the packing of fp6, fp4,
//! mxfp4 and nvfp4, dense or sparse, is the code that int8 and int4 run on older devices; only the scales are their own.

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
    fn part<'a, T>(&self, table: &'a [Vec<T>], line: usize) -> &'a [T] {
        let whole = &table[self.first + line];
        &whole[self.step * whole.len() / self.steps..(self.step + 1) * whole.len() / self.steps]
    }

    fn line(&self, format: Format, line: usize) -> Vec<u32> {
        let mut values = self.part(&self.factor.values, line).to_vec();
        if self.is_sparse() {
            let mut stored = self.part(&self.factor.stored, line).iter();
            values.retain(|_| stored.next() == Some(&true));
        }
        words(format, &values)
    }

    fn is_sparse(&self) -> bool {
        !self.factor.stored.is_empty()
    }

    /// For each half of a sparse row, four bits a chunk: the places of its two stored units, the earlier one lower.
    fn pattern(&self, format: Format, line: usize, half: usize) -> u32 {
        let (row, chunk) = (self.part(&self.factor.stored, line), format.sparse_chunk());
        let chunks = row[half * row.len() / 2..][..row.len() / 2].chunks(chunk);
        let places = chunks.flat_map(|stored| (0..4).filter(move |place| stored[place * chunk / 4]));
        places.rev().fold(0, |word, place| word << 2 | place as u32)
    }

    /// A word for each lane. Half a row fills one where operands are narrow; otherwise rows 8 to 15 share it, and two
    /// lanes of a quad are enough.
    fn metadata(&self, format: Format) -> Vec<u32> {
        let word = |lane: usize| match (lane / 4, format.bits()) {
            (row, ..=8) => self.pattern(format, row + 8 * (lane % 2), lane % 4 / 2),
            (row, _) => self.pattern(format, row, lane % 2) | self.pattern(format, row + 8, lane % 2) << 16,
        };
        (0..32).map(word).collect()
    }

    /// Register by register, then lane by lane. A quad of lanes holds a line; A's odd registers hold rows 8 to 15.
    fn fragments(&self, format: Format) -> Vec<u32> {
        let (halves, lines) = (self.lines / 8, Vec::from_iter((0..self.lines).map(|line| self.line(format, line))));
        let word = |register: usize, lane: usize| {
            lines[lane / 4 + 8 * (register % halves)][lane % 4 + 4 * (register / halves)]
        };
        (0..self.lines * lines[0].len()).map(|at| word(at / 32, at % 32)).collect()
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
            let metadata = tiles().filter(Tile::is_sparse).flat_map(|tile| tile.metadata(format));
            tiles().flat_map(|tile| tile.fragments(format)).chain(metadata).chain(scales).collect()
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

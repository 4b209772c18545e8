//! A product of two matrices, for the maker's library to compute.

use super::{Element, Slice};

/// A library's own name for one of its ways to compute a product.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Algorithm(pub(super) [u64; 8]);

/// Row by row, each of K elements and [`Element::row_bytes`] long.
#[derive(Clone)]
pub struct GemmOperand {
    pub values: Slice,
    /// Only for E2M1: an E4M3 for each 16 elements, at [`scale_offset`].
    pub scales: Option<Slice>,
}

/// A linear layer: `output` (M × N) is `input` (M × K) times the transpose of `weights` (N × K). F32 operands are
/// multiplied as tf32, and E4M3 ones are added in the hardware's short accumulator.
#[derive(Clone)]
pub struct Gemm {
    pub operand: Element,
    /// M, N and K.
    pub shape: [u32; 3],
    pub input: GemmOperand,
    pub weights: GemmOperand,
    /// Of [`Element::product`].
    pub output: Slice,
    /// Scratch memory for the library.
    pub workspace: Slice,
    pub algorithm: Algorithm,
}

impl Element {
    pub fn bits(self) -> u64 {
        match self {
            Self::E2m1 => 4,
            Self::E4m3 | Self::I8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 | Self::I32 => 32,
        }
    }

    /// The type of a [`Gemm`]'s output, for operands of this one.
    pub fn product(self) -> Self {
        match self {
            Self::E2m1 | Self::E4m3 => Self::Bf16,
            Self::I8 => Self::I32,
            same => same,
        }
    }

    /// From one row of a [`Gemm`]'s matrix to the next. The fast kernels need each to start at a multiple of 16 bytes.
    pub fn row_bytes(self, elements: u32) -> u64 {
        (u64::from(elements) * self.bits()).div_ceil(128) * 16
    }
}

/// The place of a block's scale, where a row has `blocks` of them. They lie in tiles of 128 rows by 4 blocks, as in the
/// cuBLAS manual's "1D Block Scaling Factors Layout". What pads a tile must be zero.
pub fn scale_offset(row: usize, block: usize, blocks: usize) -> usize {
    let tile = row / 128 * blocks.div_ceil(4) + block / 4;
    512 * tile + row % 32 * 16 + row % 128 / 32 * 4 + block % 4
}

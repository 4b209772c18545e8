//! The weight formats that have kernels, and how a matrix of each lies in memory.
//!
//! Each format has ggml's blocks, scales and size. The bytes are reordered, as engines do when they load a model, so that
//! every load is aligned. A matrix is a run of groups of four rows, and a group is a run of tiles. A tile has 32 lanes,
//! or fewer at the end of a row, and a lane is the columns that one thread takes. A tile holds, in order:
//!
//! 1. for each row, 16 bytes for each lane. With four bits a weight, byte `j` holds columns `j` (low) and `j + 16`;
//! 2. the fields that [`Format`] lists, each for the four rows in turn;
//! 3. padding, up to a multiple of 16 bytes.

use strum::VariantArray;

use crate::base::llm::{Experts, Matrix};

pub const GROUP_ROWS: usize = 4;
pub const TILE_LANES: usize = 32;
pub const VECTOR_BYTES: usize = 16;

/// Kernels know a format by its place in this list.
#[allow(non_camel_case_types)]
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray, strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum Format {
    #[strum(serialize = "f16")]
    F16,
    #[strum(serialize = "bf16")]
    Bf16,
    /// Signed bytes. For each two lanes, an f16 scale.
    Q8_0,
    /// Nibbles less 8. For each lane, an f16 scale.
    Q4_0,
    /// Nibbles. For each eight lanes, ggml's 16 bytes: f16 `d` and `dmin`, and a 6-bit scale and minimum for each lane.
    Q4_K,
    /// Six bits less 32. For each lane, the top two bits of its weights in two words, where bits `2k` and `2k + 1` of
    /// byte `b` are those of column `4k + b`: first for rows 0 and 1 of every lane, and then for rows 2 and 3. Then for
    /// each lane, a signed byte that scales each 16 columns. Then for each eight lanes, an f16 scale.
    Q6_K,
    /// E2M1 nibbles, which count double so that they are whole. For each lane, an exponent of two, plus 128.
    #[strum(serialize = "MXFP4")]
    Mxfp4,
}

impl Format {
    pub const fn lane_columns(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 8,
            Self::Q8_0 => 16,
            Self::Q4_0 | Self::Q4_K | Self::Q6_K | Self::Mxfp4 => 32,
        }
    }

    /// A row's length is a multiple of this.
    pub const fn block_columns(self) -> usize {
        match self {
            Self::Q4_K | Self::Q6_K => 256,
            _ => 32,
        }
    }

    /// Of all four rows, with the lane's share of the scales.
    pub const fn lane_bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 64,
            Self::Q8_0 | Self::Mxfp4 => 68,
            Self::Q4_0 | Self::Q4_K => 72,
            Self::Q6_K => 105,
        }
    }

    pub fn bytes_per_weight(self) -> f64 {
        self.lane_bytes() as f64 / (GROUP_ROWS * self.lane_columns()) as f64
    }

    /// The size of a tile, or of a whole group, of this many lanes.
    pub const fn padded_bytes(self, lanes: usize) -> usize {
        (lanes * self.lane_bytes()).next_multiple_of(VECTOR_BYTES)
    }

    pub fn matrix(self, rows: u64, columns: u64, experts: Option<Experts>) -> Matrix {
        let bytes = (rows as f64 * columns as f64 * self.bytes_per_weight()) as u64;
        Matrix { rows, columns, encoding: self.to_string(), bytes, experts }
    }

    /// The format that replays a matrix: its own, or else the one whose work is most like it.
    pub fn nearest(matrix: &Matrix) -> Self {
        if let Ok(own) = matrix.encoding.parse() {
            return own;
        }
        let (name, weights) = (matrix.encoding.to_uppercase(), (matrix.rows * matrix.columns) as f64);
        let is_like = |format: &&Self| match format {
            Self::Bf16 => false,
            // These look their weights up in a table.
            Self::Mxfp4 => name.starts_with("IQ") || name.contains("FP4"),
            Self::Q4_K => name.ends_with("_K") && matrix.columns.is_multiple_of(256),
            Self::Q6_K => matrix.columns.is_multiple_of(256),
            Self::Q4_0 => !name.starts_with("IQ") && !name.contains("FP4") && !name.ends_with("_K"),
            Self::F16 | Self::Q8_0 => true,
        };
        let distance = |format: &Self| (format.bytes_per_weight() - matrix.bytes as f64 / weights).abs();
        let like = Self::VARIANTS.iter().filter(is_like).copied();
        like.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(Self::F16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_the_size_of_its_ggml_block() {
        let sizes = Format::VARIANTS.iter().map(|format| format.bytes_per_weight() * format.block_columns() as f64);
        assert_eq!(sizes.collect::<Vec<_>>(), [64.0, 64.0, 34.0, 18.0, 144.0, 210.0, 17.0]);
    }

    #[test]
    fn other_types_go_by_the_nearest_in_size_and_kind() {
        for (encoding, bits, nearest) in [
            ("BF16", 16.0, Format::Bf16),
            ("F32", 32.0, Format::F16),
            ("FP8", 8.0, Format::Q8_0),
            ("Q5_K", 5.5, Format::Q4_K),
            ("Q2_K", 2.625, Format::Q4_K),
            ("Q5_1", 6.0, Format::Q6_K),
            ("IQ4_XS", 4.25, Format::Mxfp4),
            ("NVFP4", 4.5, Format::Mxfp4),
            ("AWQ", 4.16, Format::Q4_0),
        ] {
            let bytes = (bits * 512.0) as u64;
            let matrix = Matrix { rows: 16, columns: 256, encoding: encoding.into(), bytes, experts: None };
            assert_eq!(Format::nearest(&matrix), nearest, "{encoding}");
        }
    }
}

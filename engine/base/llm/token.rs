//! The large reads that decoding one token makes, in order. The `decode` probe replays them.

use serde::Serialize;

/// Of a matrix that stands for a set of routed experts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Experts {
    /// How many one token reads.
    pub used: u32,
    pub all: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Matrix {
    /// The outputs of its product. Like `columns` and `bytes`, it is one expert's where there are experts.
    pub rows: u64,
    pub columns: u64,
    /// How it is stored: a ggml type such as `Q4_K` or `BF16`, or else `FP8`, `NVFP4`, `MXFP4`, `AWQ`, `GPTQ`,
    /// packed integers from `INT1` to `INT8`, or a type of safetensors.
    pub encoding: String,
    /// With its scales and zero points.
    pub bytes: u64,
    pub experts: Option<Experts>,
}

/// Each waits for the one before it.
#[derive(Debug, Clone, PartialEq)]
pub enum Read {
    /// Matrices that take the same input, such as a layer's Q, K and V, and so need not wait for each other.
    Products(Vec<Matrix>),
    /// A layer's attention cache, which holds this many bytes for each position.
    Cache { bytes_per_position: u64, window: Option<u64> },
    /// A layer's recurrent state, which is read and then written.
    State { bytes: u64 },
}

/// It leaves out the vectors, such as norms and biases, and the token's row of the embedding.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Token {
    pub reads: Vec<Read>,
}

impl Matrix {
    /// With every expert that a token uses.
    pub fn bytes_per_token(&self) -> u64 {
        self.bytes * self.experts.map_or(1, |of| of.used.into())
    }
}

impl Read {
    /// What it moves with `depth` tokens in the context.
    pub fn bytes(&self, depth: u64) -> u64 {
        match self {
            Self::Products(matrices) => matrices.iter().map(Matrix::bytes_per_token).sum(),
            Self::Cache { bytes_per_position, window } => bytes_per_position * depth.min(window.unwrap_or(depth)),
            Self::State { bytes } => 2 * bytes,
        }
    }
}

impl Token {
    pub fn bytes(&self, depth: u64) -> u64 {
        self.reads.iter().map(|read| read.bytes(depth)).sum()
    }
}

//! Lays a token's reads out as products that the kernels can run: their shapes, weights, inputs and outputs.
//!
//! Each product writes one 32-bit sum for each row to the outputs, and [`activation`] of that sum to the same place in the
//! activations. The products of one step all take the activations of the step before, repeated or cut to their columns.

use std::ops::Range;

use super::format::{Format, GROUP_ROWS, VECTOR_BYTES};
use crate::base::llm::{Experts, Matrix, Read, Token};
use crate::probes::memory::pattern::mix;

/// The first step's input: this many activations, which follow all others and never change.
pub const FIRST_INPUTS: usize = 4096;
/// The input must fit in shared memory. A wider matrix is replayed with shorter rows, and more of them.
const MAX_COLUMNS: u64 = 32_768;
/// Of a recurrent state, which has no rows of its own.
const STATE_COLUMNS: u64 = 4096;
/// Only this many tokens' worth of experts is held, since one token's weights already overflow any cache.
const TOKENS_OF_EXPERTS: u32 = 4;
/// Unless a token reads less than this, in which case the real model's experts might stay in a cache.
const LEAST_UNCACHED_BYTES: u64 = 512 << 20;
const NO_EXPERTS: Experts = Experts { used: 1, all: 1 };

/// An odd signed byte, so that every weight counts and a word of zeros is one that has not been written.
pub fn activation(sum: u32, nonce: u32) -> u8 {
    (sum.wrapping_add(nonce).wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1
}

/// What a device can take in one piece. A larger matrix is cut into several products.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub buffer_bytes: u64,
    pub outputs: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Product {
    pub format: Format,
    pub columns: usize,
    /// Of one expert. A multiple of 16.
    pub rows: usize,
    /// `all` is how many are held. They lie side by side, and a token takes a run of them.
    pub experts: Experts,
    pub buffer: usize,
    /// In that buffer.
    pub offset: u64,
    /// How many steps come before its own.
    pub step: u32,
    pub input: Range<usize>,
    /// The place of its first row in the outputs.
    pub output: usize,
    /// Whether the step before chooses its experts, so that no engine could fetch them any sooner.
    pub is_routed: bool,
}

#[derive(Debug, Default)]
pub struct Chain {
    pub products: Vec<Product>,
    pub buffer_bytes: Vec<u64>,
    pub outputs: usize,
}

impl Product {
    pub fn lanes(&self) -> usize {
        self.columns / self.format.lane_columns()
    }

    pub fn group_bytes(&self) -> usize {
        self.format.padded_bytes(self.lanes())
    }

    pub fn expert_bytes(&self) -> u64 {
        (self.rows / GROUP_ROWS * self.group_bytes()) as u64
    }

    /// Those that a token reads.
    pub fn groups(&self) -> usize {
        self.rows * self.experts.used as usize / GROUP_ROWS
    }

    pub fn expert_choices(&self) -> u32 {
        self.experts.all - self.experts.used + 1
    }

    /// The first of the experts that the token of this nonce takes.
    pub fn first_expert(&self, nonce: u32) -> u32 {
        mix(nonce ^ (self.output / GROUP_ROWS) as u32) % self.expert_choices()
    }
}

/// The nearest width that the kernels have.
pub fn replayed_columns(format: Format, columns: u64) -> u64 {
    columns.div_ceil(columns.div_ceil(MAX_COLUMNS).max(1)).max(1).next_multiple_of(format.block_columns() as u64)
}

/// Weights of one format and width, before they are cut to a device's limits.
struct Part {
    format: Format,
    columns: u64,
    bytes: u64,
    experts: Experts,
}

impl Part {
    fn new(format: Format, columns: u64, bytes: u64, experts: Experts) -> Self {
        Self { format, columns: replayed_columns(format, columns), bytes, experts }
    }

    /// As many as give it the real matrix's bytes.
    fn rows(&self) -> u64 {
        let rows = self.bytes as f64 / (self.columns as f64 * self.format.bytes_per_weight());
        (rows / 16.0).round().max(1.0) as u64 * 16
    }
}

/// Matrices of one format, width and number of experts are joined, as engines join Q, K and V.
fn joined(matrices: &[Matrix], holds_all_experts: bool) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for matrix in matrices.iter().filter(|matrix| matrix.bytes > 0) {
        let Experts { used, all } = matrix.experts.unwrap_or(NO_EXPERTS);
        let held = if holds_all_experts { all } else { all.min(used.saturating_mul(TOKENS_OF_EXPERTS)) };
        let experts = Experts { used: used.max(1), all: held.max(used).max(1) };
        let new = Part::new(Format::nearest(matrix), matrix.columns, matrix.bytes, experts);
        let key = |part: &Part| (part.format, part.columns, part.experts);
        match parts.iter_mut().find(|part| key(part) == key(&new)) {
            Some(same) => same.bytes += new.bytes,
            None => parts.push(new),
        }
    }
    parts
}

impl Chain {
    pub fn new(token: &Token, depth: u64, limits: Limits) -> Self {
        let holds_all_experts = token.bytes(0) < LEAST_UNCACHED_BYTES;
        let (mut chain, mut input, mut had_experts) = (Self::default(), 0..0, false);
        for (step, read) in (0..).zip(token.reads.iter().filter(|read| read.bytes(depth) > 0)) {
            let halves = |columns| vec![Part::new(Format::F16, columns, read.bytes(depth), NO_EXPERTS)];
            let parts = match read {
                Read::Products(matrices) => joined(matrices, holds_all_experts),
                Read::Cache { bytes_per_position, .. } => halves(bytes_per_position / 2),
                Read::State { .. } => halves(STATE_COLUMNS),
            };
            let (first_product, first_output) = (chain.products.len(), chain.outputs);
            parts.iter().for_each(|part| chain.add(part, step, &input, limits));
            let of_experts = chain.products[first_product..].iter_mut().find(|product| product.experts.all > 1);
            let has_experts = of_experts.map(|product| product.is_routed = !had_experts).is_some();
            (input, had_experts) = (first_output..chain.outputs, has_experts);
        }
        let first_input = chain.outputs..chain.outputs + FIRST_INPUTS;
        let first_step = chain.products.iter_mut().filter(|product| product.input.is_empty());
        first_step.for_each(|product| product.input = first_input.clone());
        chain
    }

    fn add(&mut self, part: &Part, step: u32, input: &Range<usize>, limits: Limits) {
        let Part { format, columns, experts, .. } = *part;
        let group_bytes = format.padded_bytes(columns as usize / format.lane_columns()) as u64;
        let fitting = limits.buffer_bytes / (group_bytes * u64::from(experts.all)) * GROUP_ROWS as u64;
        let most = (fitting.min(limits.outputs / u64::from(experts.used)) / 16).max(1) * 16;
        let each = part.rows().div_ceil(part.rows().div_ceil(most)).next_multiple_of(16);
        for first in (0..part.rows()).step_by(each as usize) {
            let rows = each.min(part.rows() - first) as usize;
            let bytes = (rows / GROUP_ROWS) as u64 * group_bytes * u64::from(experts.all);
            if self.buffer_bytes.last().is_none_or(|used| used + bytes > limits.buffer_bytes) {
                self.buffer_bytes.push(0);
            }
            let (buffer, columns) = (self.buffer_bytes.len() - 1, columns as usize);
            let (offset, input, output) = (self.buffer_bytes[buffer], input.clone(), self.outputs);
            self.products.push(Product {
                format,
                columns,
                rows,
                experts,
                buffer,
                offset,
                step,
                input,
                output,
                is_routed: false,
            });
            self.buffer_bytes[buffer] += bytes;
            self.outputs += rows * experts.used as usize;
        }
    }

    /// The weights that one token reads, without their padding.
    pub fn bytes(&self) -> u64 {
        let bytes = |product: &Product| (product.groups() * product.lanes() * product.format.lane_bytes()) as u64;
        self.products.iter().map(bytes).sum()
    }

    /// What a token's chain takes on a device, and what it reads. It is quick even where that is far too much.
    pub fn sizes(token: &Token, depth: u64) -> (u64, u64) {
        let chain = Self::new(token, depth, Limits { buffer_bytes: u64::MAX / 8, outputs: u64::MAX });
        (chain.buffer_bytes.iter().sum::<u64>() + (5 * chain.outputs + FIRST_INPUTS) as u64, chain.bytes())
    }
}

/// An offset or a length in bytes, as kernels count it.
pub fn vectors(bytes: impl TryInto<u64>) -> u32 {
    (bytes.try_into().unwrap_or_default() / VECTOR_BYTES as u64) as u32
}

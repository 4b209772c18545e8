//! Built-in models, by the dimensions in their published config.json.

use super::format::Format;
use crate::base::llm::{Experts, Read, Token};

pub const NAMES: [&str; 5] = ["llama-3.2-1b", "llama-3.1-8b", "qwen2.5-7b", "gpt-oss-20b", "tiny"];

pub struct Shape {
    pub name: &'static str,
    /// The format in which it is usually run.
    pub format: Format,
    layers: usize,
    hidden: u64,
    /// All heads together.
    queries: u64,
    keys: u64,
    feed_forward: u64,
    vocabulary: u64,
    experts: Option<Experts>,
    /// Of every other layer.
    window: Option<u64>,
}

const LLAMA_8B: Shape = Shape {
    name: NAMES[1],
    format: Format::Q4_0,
    layers: 32,
    hidden: 4096,
    queries: 4096,
    keys: 1024,
    feed_forward: 14_336,
    vocabulary: 128_256,
    experts: None,
    window: None,
};

pub static SHAPES: [Shape; 5] = [
    Shape { name: NAMES[0], layers: 16, hidden: 2048, queries: 2048, keys: 512, feed_forward: 8192, ..LLAMA_8B },
    LLAMA_8B,
    Shape {
        name: NAMES[2],
        format: Format::Q8_0,
        layers: 28,
        hidden: 3584,
        queries: 3584,
        keys: 512,
        feed_forward: 18_944,
        vocabulary: 152_064,
        ..LLAMA_8B
    },
    Shape {
        name: NAMES[3],
        format: Format::Mxfp4,
        layers: 24,
        hidden: 2880,
        queries: 4096,
        keys: 512,
        feed_forward: 2880,
        vocabulary: 201_088,
        experts: Some(Experts { used: 4, all: 32 }),
        window: Some(128),
    },
    // For `selftest`: it has experts, a window, and rows that end in part of a tile.
    Shape {
        name: NAMES[4],
        layers: 1,
        hidden: 32,
        queries: 1184,
        keys: 32,
        feed_forward: 32,
        vocabulary: 48,
        experts: Some(Experts { used: 2, all: 4 }),
        window: Some(32),
        ..LLAMA_8B
    },
];

/// The token of a built-in model, in its usual format.
pub fn token_of(name: &str) -> Option<Token> {
    SHAPES.iter().find(|shape| shape.name == name).map(|shape| shape.token(shape.format))
}

impl Shape {
    /// With every matrix in `format` but for the routers, which are f16. In MXFP4 a model with experts has only those in
    /// it, and the rest in Q8_0, as gpt-oss's GGUF files do.
    pub fn token(&self, format: Format) -> Token {
        let matrix = |rows: u64, columns: u64, experts: Option<Experts>| {
            let is_q8 = format == Format::Mxfp4 && self.experts.is_some() && experts.is_none();
            if is_q8 { Format::Q8_0 } else { format }.matrix(rows, columns, experts)
        };
        let Self { hidden, queries, keys, feed_forward, experts, .. } = *self;
        let mut reads = Vec::new();
        for layer in 0..self.layers {
            reads.push(Read::Products(vec![matrix(queries + 2 * keys, hidden, None)]));
            reads.push(Read::Cache { bytes_per_position: 4 * keys, window: self.window.filter(|_| layer % 2 == 0) });
            reads.push(Read::Products(vec![matrix(hidden, queries, None)]));
            reads.extend(experts.map(|of| Read::Products(vec![Format::F16.matrix(of.all.into(), hidden, None)])));
            reads.push(Read::Products(vec![matrix(2 * feed_forward, hidden, experts)]));
            reads.push(Read::Products(vec![matrix(hidden, feed_forward, experts)]));
        }
        reads.push(Read::Products(vec![matrix(self.vocabulary, hidden, None)]));
        Token { reads }
    }
}

//! Language models, as far as their headers tell: what they hold, and what decoding one token reads.
//!
//! [`open`] reads a local model, and [`read`] one from any [`Source`]. Each format's reader makes the same [`Model`],
//! whose methods do the counting. What a reader does not understand goes in [`Model::unknown`]. `docs/model-bytes.md`
//! says what is counted.

mod choose;
mod error;
mod ggml;
mod gguf;
mod hf;
mod json;
mod local;
mod memory;
mod model;
mod packing;
mod source;
mod summary;
mod tensor;
#[cfg(test)]
pub mod tests;
mod token;
mod traffic;
mod weight;

pub use choose::{Pick, read};
pub use error::Error;
pub use ggml::CacheType;
pub use hf::Quant;
pub use json::decode as decode_text;
pub use local::{open, open_as, short_name};
pub use memory::{ContextBound, LargestContext};
pub use model::{Format, Model};
pub use source::{Chunk, Source};
pub use summary::Summary;
pub use token::{Experts, Matrix, Read, Token};
pub use traffic::{BatchBytes, TokenBytes};

//! Language models, as far as their headers tell: what they hold, and what decoding one token reads.

mod token;

pub use token::{Experts, Matrix, Read, Token};

//! Quantities as people write them. GB is 10^9 and GiB 2^30; what could be read two ways is refused.

pub mod arithmetic;
mod format;
mod number;
mod parse;
mod scale;
mod text;

pub use format::{exact_bytes, format_bytes, format_seconds};
pub use number::{format_number, with_unit};
pub use parse::{
    UnitError, convert, is_known, parse_age, parse_byte_count, parse_bytes, parse_in, parse_percent, parse_positive,
    parse_seconds,
};
pub use scale::{Scaled, format_quantity};
pub use text::{capitalised, counted, decode, hex, printable};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

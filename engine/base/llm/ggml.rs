//! ggml's element types, which store values in blocks, and the choice of two of them for an attention cache.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct GgmlType {
    pub id: u32,
    pub name: &'static str,
    pub block_values: u64,
    pub block_bytes: u64,
}

/// From `enum ggml_type` in `ggml.h`, and the blocks in `ggml-common.h`: id, name, values and bytes of a block.
const TYPES: &[(u32, &str, u64, u64)] = &[
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34),
    (9, "Q8_1", 32, 36),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (26, "I32", 1, 4),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56),
    (30, "BF16", 1, 2),
    // ggml has dropped 31 to 33 and 36 to 38, which reorder the blocks of Q4_0 and IQ4_NL. Old files still have them.
    (31, "Q4_0_4_4", 32, 18),
    (32, "Q4_0_4_8", 32, 18),
    (33, "Q4_0_8_8", 32, 18),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (36, "IQ4_NL_4_4", 32, 18),
    (37, "IQ4_NL_4_8", 32, 18),
    (38, "IQ4_NL_8_8", 32, 18),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
    (42, "Q2_0", 64, 18),
    (43, "F8_E4M3", 1, 1),
];

impl GgmlType {
    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|&(id, name, block_values, block_bytes)| Self { id, name, block_values, block_bytes })
    }

    /// In upper or lower case.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name.eq_ignore_ascii_case(name))
    }

    /// A block that is partly filled counts whole.
    pub fn bytes(self, values: u64) -> u64 {
        values.div_ceil(self.block_values).saturating_mul(self.block_bytes)
    }
}

/// What a cache may be kept in: name, values and bytes of a block. The first is the default.
const CACHE_TYPES: [(&str, u64, u64); 10] = [
    ("f16", 1, 2),
    ("bf16", 1, 2),
    ("f32", 1, 4),
    ("fp8", 1, 1),
    ("q8_0", 32, 34),
    ("q5_1", 32, 24),
    ("q5_0", 32, 22),
    ("q4_1", 32, 20),
    ("q4_0", 32, 18),
    ("iq4_nl", 32, 18),
];

/// How the attention cache is stored. It is written as one type, `q8_0`, or as the keys' and the values', `q8_0/q4_0`.
/// The default is `f16`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheType {
    /// Indices into [`CACHE_TYPES`].
    keys: usize,
    values: usize,
}

impl CacheType {
    /// Of this many elements of keys, and of values.
    pub(super) fn bytes(self, keys: u64, values: u64) -> u64 {
        let bytes = |kind: usize, count: u64| count.div_ceil(CACHE_TYPES[kind].1) * CACHE_TYPES[kind].2;
        bytes(self.keys, keys) + bytes(self.values, values)
    }
}

impl FromStr for CacheType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |name: &str| {
            let lower = name.trim().to_ascii_lowercase();
            let usual = match lower.as_str() {
                "fp16" => "f16",
                "fp32" => "f32",
                "fp8_e4m3" | "fp8_e5m2" | "f8_e4m3" => "fp8",
                other => other,
            };
            CACHE_TYPES.iter().position(|kind| kind.0 == usual).ok_or_else(|| {
                format!("`{name}` is not a cache type. Use one of {}", CACHE_TYPES.map(|kind| kind.0).join(", "))
            })
        };
        let (keys, values) = text.split_once('/').unwrap_or((text, text));
        Ok(Self { keys: index(keys)?, values: index(values)? })
    }
}

impl fmt::Display for CacheType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (keys, values) = (CACHE_TYPES[self.keys].0, CACHE_TYPES[self.values].0);
        if keys == values { out.write_str(keys) } else { write!(out, "{keys}/{values}") }
    }
}

impl Serialize for CacheType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

//! The header of one safetensors file: its length in 8 bytes, and then JSON that lists the tensors.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::super::error::{Fault, damaged, unsupported};
use super::super::source::{Source, read_existing};
use super::super::tensor::{Tensor, check_layout, check_shape, elements, fold_experts};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
/// Most headers come whole with the first read.
const FIRST_READ: u64 = 256 << 10;

/// Each with its bits.
const DTYPES: [(&str, u64); 22] = [
    ("F4", 4),
    ("F6_E2M3", 6),
    ("F6_E3M2", 6),
    ("BOOL", 8),
    ("U8", 8),
    ("I8", 8),
    ("F8_E4M3", 8),
    ("F8_E5M2", 8),
    ("F8_E8M0", 8),
    ("F8_E4M3FNUZ", 8),
    ("F8_E5M2FNUZ", 8),
    ("U16", 16),
    ("I16", 16),
    ("F16", 16),
    ("BF16", 16),
    ("U32", 32),
    ("I32", 32),
    ("F32", 32),
    ("U64", 64),
    ("I64", 64),
    ("F64", 64),
    ("C64", 64),
];

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// The entries by name, in the header's order and with any that repeat.
struct Entries(Vec<(String, Entry)>);

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object of tensors")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else {
                let entry = map.next_value().map_err(|error| de::Error::custom(format!("tensor `{name}`: {error}")))?;
                self.0.push((name, entry));
            }
        }
        Ok(self)
    }
}

pub fn read(source: &dyn Source, name: &str) -> Result<Vec<Tensor>, Fault> {
    let mut chunk = read_existing(source, name, 0, FIRST_READ)?;
    let Some(length) = chunk.bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) else {
        damaged!("the header is cut short at byte {}", chunk.file_size);
    };
    if length > MAX_HEADER {
        damaged!("it claims a header of {length} bytes, and safetensors allows {MAX_HEADER}");
    }
    let (data_start, have) = (8 + length, chunk.bytes.len() as u64);
    if have < data_start && data_start <= chunk.file_size {
        chunk.bytes.extend(read_existing(source, name, have, data_start - have)?.bytes);
    }
    let Some(json) = chunk.bytes.get(8..data_start as usize) else {
        damaged!("the header is cut short at byte {} of {data_start}", chunk.file_size);
    };
    let entries = match serde_json::Deserializer::from_slice(json).deserialize_map(Entries(Vec::new())) {
        Ok(Entries(entries)) => entries,
        Err(error) => damaged!("the header's JSON cannot be read: {error}"),
    };
    let offsets: Vec<_> = entries.iter().map(|(_, entry)| entry.data_offsets[0]).collect();
    let tensors = entries.into_iter().map(|(name, entry)| tensor(name, entry)).collect::<Result<Vec<_>, _>>()?;
    check_layout(&tensors, &offsets, data_start, source.locate(name), chunk.file_size)?;
    Ok(fold_experts(&tensors, super::names::place))
}

fn tensor(name: String, Entry { dtype, shape, data_offsets: [start, end] }: Entry) -> Result<Tensor, Fault> {
    let Some(&(encoding, bits)) = DTYPES.iter().find(|(known, _)| *known == dtype) else {
        unsupported!("tensor `{name}` has the unknown type `{dtype}`");
    };
    check_shape(&name, &shape)?;
    let bytes = (elements(&shape) * bits).div_ceil(8);
    if end.checked_sub(start) != Some(bytes) {
        damaged!("tensor `{name}` lies from byte {start} to {end}, and its shape {shape:?} in {dtype} takes {bytes}");
    }
    Ok(Tensor::new(name, shape, encoding, bytes))
}

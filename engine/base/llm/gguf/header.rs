//! The header of one GGUF file: its keys and its tensors. Long values, such as a tokenizer's, are skipped.

use std::collections::BTreeMap;

use super::super::error::{Fault, damaged, unsupported};
use super::super::ggml::GgmlType;
use super::super::source::Source;
use super::super::tensor::{MAX_LAYERS, Tensor, check_layout, check_shape, elements};
use super::cursor::Cursor;

/// Counts above these are taken for damage. Real files have under 200 keys and 5,000 tensors.
const MAX_KEYS: u64 = 4096;
const MAX_TENSORS: u64 = 1 << 16;
const MAX_DIMENSIONS: u64 = 8;
const MAX_NESTING: u32 = 4;
/// The longest name of a key or a tensor, and the longest string that is kept.
const MAX_TEXT: u64 = 512;

const STRING: u64 = 8;
const ARRAY: u64 = 9;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// An integer that is not negative, or a boolean.
    Count(u64),
    /// An array of those, short enough to have one for each layer.
    Counts(Vec<u64>),
    Text(String),
    Other,
}

pub struct Header {
    pub keys: BTreeMap<String, Value>,
    pub tensors: Vec<Tensor>,
}

impl Header {
    pub fn read(source: &dyn Source, name: &str) -> Result<Self, Fault> {
        let cursor = &mut Cursor::open(source, name)?;
        read_version(cursor)?;
        let (tensor_count, key_count) = (cursor.integer(8)?, cursor.integer(8)?);
        if tensor_count > MAX_TENSORS || key_count > MAX_KEYS {
            damaged!("the header claims {tensor_count} tensors and {key_count} keys, more than any model has");
        }
        let mut header = Self { keys: BTreeMap::new(), tensors: Vec::new() };
        for _ in 0..key_count {
            let key = read_name(cursor, "key")?;
            let value =
                cursor.integer(4).and_then(|kind| read_value(cursor, kind, 0)).map_err(|fault| match fault {
                    Fault::Damaged(cause) => Fault::Damaged(format!("{cause}, in the value of `{key}`")),
                    other => other,
                })?;
            if header.keys.insert(key.clone(), value).is_some() {
                damaged!("it has two keys named `{key}`");
            }
        }
        let mut offsets = Vec::new();
        for _ in 0..tensor_count {
            header.tensors.push(header.read_tensor(cursor)?);
            offsets.push(cursor.integer(8)?);
        }
        let alignment = header.count("general.alignment").unwrap_or(32);
        if alignment == 0 || alignment > u32::MAX.into() {
            damaged!("`general.alignment` is {alignment}");
        }
        let data_start = cursor.position.next_multiple_of(alignment);
        check_layout(&header.tensors, &offsets, data_start, source.locate(name), cursor.file_size)?;
        Ok(header)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        if let Value::Count(count) = self.keys.get(key)? { Some(*count) } else { None }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.keys.get(key)? { Some(text) } else { None }
    }

    fn read_tensor(&self, cursor: &mut Cursor) -> Result<Tensor, Fault> {
        let name = read_name(cursor, "tensor")?;
        let dimensions = cursor.integer(4)?;
        if dimensions > MAX_DIMENSIONS {
            damaged!("tensor `{name}` claims {dimensions} dimensions");
        }
        let mut shape = (0..dimensions).map(|_| cursor.integer(8)).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        check_shape(&name, &shape)?;
        let id = match cursor.integer(4)? {
            // Ollama wrote gpt-oss before ggml had a number for MXFP4, and took one that was no longer used.
            4 if self.text("general.architecture") == Some("gptoss") => 39,
            id => id,
        };
        let Some(kind) = GgmlType::all().find(|kind| u64::from(kind.id) == id) else {
            unsupported!(
                "tensor `{name}` has the unknown ggml type {id}. The file is damaged, or is for a fork of llama.cpp \
                 or a newer one than echolock knows"
            );
        };
        let columns = *shape.last().unwrap_or(&1);
        if !columns.is_multiple_of(kind.block_values) {
            damaged!("tensor `{name}` has rows of {columns} values, which are not whole blocks of {}", kind.name);
        }
        let bytes = kind.bytes(elements(&shape));
        Ok(Tensor::new(name, shape, kind.name, bytes))
    }
}

fn read_version(cursor: &mut Cursor) -> Result<(), Fault> {
    if cursor.take(4)? != b"GGUF" {
        damaged!("it does not start with `GGUF`");
    }
    match cursor.integer(4)? as u32 {
        2 | 3 => {}
        swapped if matches!(swapped.swap_bytes(), 2 | 3) => cursor.big_endian = true,
        version => unsupported!("it is GGUF version {version}, and only 2 and 3 can be read. Convert the model again"),
    }
    Ok(())
}

fn read_name(cursor: &mut Cursor, what: &str) -> Result<String, Fault> {
    let start = cursor.position;
    match cursor.text(MAX_TEXT)? {
        Some(name) if !name.is_empty() => Ok(name),
        _ => damaged!("the name of the {what} at byte {start} is empty or impossibly long"),
    }
}

/// The bytes of a value of this type, and whether it is signed. Floats have no such flag, since none is kept.
fn scalar(kind: u64) -> Option<(u64, Option<bool>)> {
    Some(match kind {
        0 | 7 => (1, Some(false)),
        1 => (1, Some(true)),
        2 | 3 => (2, Some(kind == 3)),
        4 | 5 => (4, Some(kind == 5)),
        10 | 11 => (8, Some(kind == 11)),
        6 => (4, None),
        12 => (8, None),
        _ => return None,
    })
}

fn read_value(cursor: &mut Cursor, kind: u64, nesting: u32) -> Result<Value, Fault> {
    match (kind, scalar(kind)) {
        (_, Some((width, signed))) => {
            let bits = cursor.integer(width)?;
            let is_count = signed.is_some_and(|signed| !signed || bits >> (8 * width - 1) == 0);
            Ok(if is_count { Value::Count(bits) } else { Value::Other })
        }
        (STRING, _) => Ok(cursor.text(MAX_TEXT)?.map_or(Value::Other, Value::Text)),
        (ARRAY, _) if nesting < MAX_NESTING => read_array(cursor, nesting + 1),
        (ARRAY, _) => damaged!("arrays are nested more than {MAX_NESTING} deep"),
        _ => damaged!("there is no value type {kind}"),
    }
}

fn read_array(cursor: &mut Cursor, nesting: u32) -> Result<Value, Fault> {
    let (kind, count) = (cursor.integer(4)?, cursor.integer(8)?);
    let width = scalar(kind).map(|(width, _)| width);
    // A string or an array takes at least the 8 bytes of its length.
    cursor.expect(count.saturating_mul(width.unwrap_or(8)))?;
    match width {
        Some(width) if count > MAX_LAYERS => cursor.skip(count * width)?,
        Some(_) => {
            let items = (0..count).map(|_| read_value(cursor, kind, nesting)).collect::<Result<Vec<_>, _>>()?;
            let counts = items.iter().map(|item| if let Value::Count(count) = item { Some(*count) } else { None });
            return Ok(counts.collect::<Option<_>>().map_or(Value::Other, Value::Counts));
        }
        None if kind == STRING => {
            for _ in 0..count {
                let length = cursor.integer(8)?;
                cursor.skip(length)?;
            }
        }
        None => (0..count).try_for_each(|_| read_value(cursor, kind, nesting).map(drop))?,
    }
    Ok(Value::Other)
}

//! A model's JSON files, as editors and Python save them.

use serde::de::DeserializeOwned;

use super::Error;
use super::source::{Source, read_existing};

/// An index of a trillion parameters in small experts takes 40 MB.
const MAX_FILE: u64 = 100 << 20;

/// It is `None` if there is no such file.
pub(super) fn read<T: DeserializeOwned>(source: &dyn Source, name: &str) -> Result<Option<T>, Error> {
    let damaged = |cause: String| Error::Damaged { file: source.locate(name), cause };
    let Some(mut chunk) = source.read(name, 0, 1 << 20)? else { return Ok(None) };
    if chunk.file_size > MAX_FILE {
        return Err(damaged(format!("it has {} bytes, too many for a model's JSON", chunk.file_size)));
    } else if (chunk.bytes.len() as u64) < chunk.file_size {
        chunk = read_existing(source, name, 0, chunk.file_size)?;
    }
    if let Ok(plain) = serde_json::from_slice(&chunk.bytes) {
        return Ok(Some(plain));
    }
    let text = without_python_numbers(&decode(&chunk.bytes));
    serde_json::from_str(&text).map_err(|error| damaged(format!("its JSON cannot be read: {error}")))
}

/// UTF-8, or the UTF-16 that PowerShell writes, without a byte order mark.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// Python writes `Infinity` and `NaN`, as in Mamba's `time_step_limit`, and JSON has neither. They become `null`.
fn without_python_numbers(text: &str) -> String {
    let (mut clean, mut rest) = (String::with_capacity(text.len()), text);
    let (mut in_string, mut escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let number = || ["-Infinity", "Infinity", "NaN"].into_iter().find_map(|word| rest.strip_prefix(word));
        if !in_string && let Some(after) = number() {
            clean.push_str("null");
            rest = after;
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        clean.push(next);
        rest = &rest[next.len_utf8()..];
    }
    clean
}

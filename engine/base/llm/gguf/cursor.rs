//! Reads a GGUF header from front to back, holding one chunk of it. Every read is checked against the file's size.

use super::super::error::{Fault, damaged};
use super::super::source::{Source, read_existing};

/// Chunks double from the first size to the largest, so that a tokenizer of 10 MB takes five requests over a network.
const FIRST_CHUNK: u64 = 512 << 10;
const LARGEST_CHUNK: u64 = 4 << 20;
/// A longer header is taken for damage. The largest tokenizers take a tenth of this.
const MAX_HEADER: u64 = 128 << 20;

pub struct Cursor<'a> {
    source: &'a dyn Source,
    name: &'a str,
    chunk: Vec<u8>,
    chunk_start: u64,
    pub position: u64,
    pub file_size: u64,
    pub big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub fn open(source: &'a dyn Source, name: &'a str) -> Result<Self, Fault> {
        let first = read_existing(source, name, 0, FIRST_CHUNK)?;
        let (chunk, file_size) = (first.bytes, first.file_size);
        Ok(Self { source, name, chunk, chunk_start: 0, position: 0, file_size, big_endian: false })
    }

    /// Refuses `length` more bytes, if the header cannot have them.
    pub fn expect(&self, length: u64) -> Result<(), Fault> {
        let end = self.position.saturating_add(length);
        if end > MAX_HEADER {
            damaged!("a length before byte {} makes the header impossibly long", self.position);
        } else if end > self.file_size {
            damaged!("the header is cut short at byte {}", self.file_size);
        }
        Ok(())
    }

    pub fn skip(&mut self, length: u64) -> Result<(), Fault> {
        self.expect(length)?;
        self.position += length;
        Ok(())
    }

    pub fn take(&mut self, length: u64) -> Result<&[u8], Fault> {
        let start = self.position;
        self.skip(length)?;
        if self.position > self.chunk_start + self.chunk.len() as u64 {
            let wanted = (2 * self.chunk.len() as u64).clamp(FIRST_CHUNK, LARGEST_CHUNK).max(length);
            // An empty string may end the file, and a server refuses a range that starts there.
            self.chunk = if length == 0 { vec![] } else { read_existing(self.source, self.name, start, wanted)?.bytes };
            self.chunk_start = start;
            if (self.chunk.len() as u64) < length {
                damaged!("the header is cut short at byte {}", start + self.chunk.len() as u64);
            }
        }
        Ok(&self.chunk[(start - self.chunk_start) as usize..][..length as usize])
    }

    /// An unsigned integer of `width` bytes, up to 8.
    pub fn integer(&mut self, width: u64) -> Result<u64, Fault> {
        let (big_endian, mut bytes) = (self.big_endian, [0; 8]);
        let own = &mut bytes[..width as usize];
        own.copy_from_slice(self.take(width)?);
        if big_endian {
            own.reverse();
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// A string, or `None` if it is longer than `limit` and was skipped.
    pub fn text(&mut self, limit: u64) -> Result<Option<String>, Fault> {
        match self.integer(8)? {
            length if length > limit => self.skip(length).map(|()| None),
            length => Ok(Some(String::from_utf8_lossy(self.take(length)?).into_owned())),
        }
    }
}

//! Decompression, to a size that the container declares. The output never exceeds it.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::Problem;

/// One byte of LZ4 stands for at most this many.
const LZ4_RATIO: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    /// A raw block, with no frame.
    Lz4,
    Zstd,
    Zlib,
}

impl Codec {
    /// Bytes after the end of a zstd or zlib stream are ignored. After an error, `out` has what came before it.
    pub(super) fn decode(self, stored: &[u8], size: usize, out: &mut Vec<u8>) -> Result<(), Problem> {
        out.clear();
        out.try_reserve_exact(size).map_err(|_| Problem::limit("there is no memory to decode it in"))?;
        let (name, decoded) = match self {
            Self::Lz4 => ("LZ4", lz4(stored, size, out)),
            Self::Zstd => ("zstd", zstd(stored, size, out)),
            Self::Zlib => ("zlib", exactly(flate2::bufread::ZlibDecoder::new(stored), size, out)),
        };
        decoded.map_err(|error| Problem::damaged(format!("its {name} stream is damaged: {error}")))
    }
}

fn lz4(stored: &[u8], size: usize, out: &mut Vec<u8>) -> io::Result<()> {
    out.resize(size.min(stored.len().saturating_mul(LZ4_RATIO)), 0);
    let written = lz4_flex::block::decompress_into(stored, out).map_err(io::Error::other)?;
    out.truncate(written);
    ends_at(size, written)
}

fn zstd(stored: &[u8], size: usize, out: &mut Vec<u8>) -> io::Result<()> {
    // Decoding in one call is faster, but gives no output for a damaged stream.
    let frame = zstd::zstd_safe::find_frame_compressed_size(stored).ok().and_then(|length| stored.get(..length));
    if frame.is_some_and(|frame| zstd::zstd_safe::decompress(out, frame) == Ok(size)) {
        return Ok(());
    }
    out.clear();
    exactly(zstd::stream::read::Decoder::with_buffer(stored)?.single_frame(), size, out)
}

/// Reads a stream until `out` has `size` bytes, where it must end.
pub(super) fn exactly(mut stream: impl Read, size: usize, out: &mut Vec<u8>) -> io::Result<()> {
    stream.by_ref().take(size.saturating_sub(out.len()) as u64).read_to_end(out)?;
    ends_at(size, out.len() + stream.read(&mut [0])?)
}

fn ends_at(size: usize, found: usize) -> io::Result<()> {
    match found == size {
        true => Ok(()),
        false => Err(io::Error::other(format!("it does not decode to the {size} bytes that its header declares"))),
    }
}

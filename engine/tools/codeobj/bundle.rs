//! Clang's offload bundles, in which HIP keeps one module's code for each target, and their compressed form, CCOB.

use super::budget::RECORD_COST;
use super::codec::Codec;
use super::payload::Payload;
use super::span::{Span, number};
use super::walk::{Format, Walk, next_module};
use super::{Kind, Problem, Target};

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const LONGEST_ID: u64 = 1024;

/// The payload of the entry with this id, unless it is the host's, which is empty.
pub fn entry<'a>(id: &[u8], span: Span<'a>, declared_bytes: u64) -> Option<Payload<'a>> {
    if id.starts_with(b"host") || declared_bytes == 0 {
        return None;
    }
    let is_ir = [&b"BC\xc0\xde"[..], b"\x03\x02\x23\x07"].iter().any(|magic| span.bytes.starts_with(magic));
    let kind = match Format::of(&span.bytes[..span.bytes.len().min(4096)]) {
        // SYCL's code for Intel's GPUs.
        _ if memchr::memmem::find(id, b"-spir64").is_some() => Kind::Ir,
        Some(Format::Bare(kind)) => kind,
        _ if is_ir => Kind::Ir,
        _ => Kind::Amdgpu,
    };
    let target = Target::in_triple(&String::from_utf8_lossy(id));
    Some(Payload { target, declared_bytes, ..Payload::plain(kind, span) })
}

/// A version 1 CCOB does not give its length, so it is taken to end where the next one begins. A plain bundle's magic
/// does not count as an end, since it can occur inside the compressed stream.
fn until_the_next(bytes: &[u8]) -> u64 {
    let mut starts = std::iter::successors(Some(0), |at| next_module(bytes, at + 1)).skip(1);
    starts.find(|at| bytes[*at..].starts_with(COMPRESSED_MAGIC)).unwrap_or(bytes.len()) as u64
}

impl<'a> Walk<'a, '_> {
    /// Adds the bundle with which `span` begins, and gives its length.
    pub fn bundle(&mut self, span: &Span<'a>) -> Result<u64, Problem> {
        let count = number::<8>(span.bytes, MAGIC.len()).ok_or_else(|| Problem::damaged("a bundle is cut short"))?;
        let (mut at, mut end) = (MAGIC.len() + 8, 0);
        for _ in 0..count {
            let row = || {
                let [offset, size, id_bytes] = [0, 8, 16].map(|field| number::<8>(span.bytes, at + field));
                let id_bytes = id_bytes.filter(|bytes| (1..=LONGEST_ID).contains(bytes))? as usize;
                let id = span.bytes.get(at + 24..at + 24 + id_bytes)?;
                id.iter().all(u8::is_ascii_graphic).then_some((offset?, size?, id))
            };
            let here = |problem: Problem| problem.at(at as u64);
            let (offset, size, id) =
                row().ok_or_else(|| here(Problem::damaged("a bundle's table of entries is damaged or cut short")))?;
            self.budget.charge_reading(RECORD_COST + id.len()).map_err(here)?;
            if let Some(payload) = entry(id, span.range(offset, size), size) {
                end = end.max(offset.saturating_add(size));
                self.add(payload).map_err(here)?;
            }
            at += 24 + id.len();
        }
        Ok(end.max(at as u64))
    }

    /// Adds the compressed bundle with which `span` begins, and gives its length.
    pub fn compressed_bundle(&mut self, span: &Span<'a>) -> Result<u64, Problem> {
        let bytes = span.bytes;
        let (header_bytes, total, decoded) = match number::<2>(bytes, 4) {
            Some(1) => (20, Some(until_the_next(bytes)), number::<4>(bytes, 8)),
            Some(2) => (24, number::<4>(bytes, 8), number::<4>(bytes, 12)),
            Some(3) => (32, number::<8>(bytes, 8), number::<8>(bytes, 16)),
            _ => return Err(Problem::unsupported("this compressed bundle is newer than version 3")),
        };
        let codec = match number::<2>(bytes, 6) {
            Some(0) => Codec::Zlib,
            Some(1) => Codec::Zstd,
            _ => return Err(Problem::unsupported("this bundle is compressed with neither zlib nor zstd")),
        };
        let (Some(stored), Some(decoded)) = (total.and_then(|total| total.checked_sub(header_bytes)), decoded) else {
            return Err(Problem::damaged("a compressed bundle's header is damaged or cut short"));
        };
        let span = span.range(header_bytes, stored);
        let packed = Some((codec, decoded));
        self.add(Payload { packed, declared_bytes: stored, is_bundle: true, ..Payload::plain(Kind::Amdgpu, span) })?;
        Ok(header_bytes + stored)
    }
}

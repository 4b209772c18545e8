//! NVIDIA's fatbin: one module's code for each target. There is no specification; the layout is that of nvcc's output.

use super::codec::Codec;
use super::payload::Payload;
use super::span::{Span, number};
use super::walk::Walk;
use super::{Kind, Problem, Target};
use crate::base::model::Arch;

pub const MAGIC: &[u8] = b"\x50\xed\x55\xba";
const HEADER_BYTES: u64 = 16;
const MIN_ENTRY_BYTES: u64 = 64;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ARCH_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;

struct PayloadHeader {
    kind: u64,
    header_bytes: u64,
    padded_bytes: u64,
    compressed_bytes: u64,
    sm: u64,
    flags: u64,
    decoded_bytes: u64,
}

impl PayloadHeader {
    fn read(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            kind: number::<2>(bytes, 0)?,
            header_bytes: number::<4>(bytes, 4)?,
            padded_bytes: number::<8>(bytes, 8)?,
            compressed_bytes: number::<4>(bytes, 16)?,
            sm: number::<4>(bytes, 28)?,
            flags: number::<8>(bytes, 40)?,
            decoded_bytes: number::<8>(bytes, 56)?,
        })
    }

    fn target(&self) -> Option<Target> {
        let suffixes = [(ARCH_SPECIFIC, 'a'), (FAMILY_SPECIFIC, 'f')];
        let suffix = suffixes.into_iter().find(|(flag, _)| self.flags & flag != 0).map(|(_, suffix)| suffix);
        (10..1000).contains(&self.sm).then_some(Target::Cuda(Arch { sm: self.sm as u32, suffix }))
    }

    /// `rest` runs from the end of its header to the end of the fatbin.
    fn payload<'a>(&self, rest: &Span<'a>) -> Payload<'a> {
        let codecs = [(LZ4, Codec::Lz4), (ZSTD, Codec::Zstd)];
        let codec = codecs.into_iter().find(|(flag, _)| self.flags & flag != 0).map(|(_, codec)| codec);
        let stored = if codec.is_some() { self.compressed_bytes } else { self.padded_bytes };
        let kind = match self.kind {
            1 => Kind::Ptx,
            2 => Kind::Cubin,
            _ => Kind::Ir,
        };
        Payload {
            target: self.target(),
            packed: codec.map(|codec| (codec, self.decoded_bytes)),
            declared_bytes: stored,
            ..Payload::plain(kind, rest.range(0, stored.min(self.padded_bytes)))
        }
    }
}

impl<'a> Walk<'a, '_> {
    /// Adds the fatbin with which `span` begins, and gives its length.
    pub fn fatbin(&mut self, span: &Span<'a>) -> Result<u64, Problem> {
        let declared = number::<8>(span.bytes, 8).ok_or_else(|| Problem::damaged("a fatbin's header is cut short"))?;
        let end = declared.saturating_add(HEADER_BYTES);
        let mut at = HEADER_BYTES;
        while at < end {
            let rest = span.range(at, end - at);
            let damaged = |reason| Problem::damaged(reason).at(at.min(span.len()));
            let entry =
                PayloadHeader::read(rest.bytes).ok_or_else(|| damaged("a fatbin ends before its last entry"))?;
            if !entry.kind.is_power_of_two() || !(MIN_ENTRY_BYTES..=end - at).contains(&entry.header_bytes) {
                return Err(damaged("a fatbin entry's header is damaged"));
            }
            self.add(entry.payload(&rest.range(entry.header_bytes, u64::MAX))).map_err(|problem| problem.at(at))?;
            let length = entry.header_bytes.saturating_add(entry.padded_bytes);
            if length > rest.len() {
                return Err(damaged("a fatbin entry runs past the end of what holds it"));
            }
            at += length;
        }
        Ok(end)
    }
}

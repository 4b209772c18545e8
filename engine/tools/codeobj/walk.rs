//! Finding the payloads in a container, without decoding any.

use std::sync::LazyLock;

use object::FileKind;
use regex::bytes::Regex;

use super::budget::{Budget, RECORD_COST};
use super::payload::Payload;
use super::span::{Span, number};
use super::{Kind, Problem, bundle, fatbin, ptx};

const EM_CUDA: u64 = 190;
const EM_AMDGPU: u64 = 224;

/// How a fatbin, a bundle and a compressed bundle begin.
static MAGIC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\x50\xed\x55\xba\x01\x00\x10\x00|__CLANG_OFFLOAD_BUNDLE__|CCOB[\x01-\x09]\x00[\x00-\x09]\x00")
        .expect("the pattern is valid")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// One object, with no container.
    Bare(Kind),
    /// Fatbins or bundles, in a row.
    Modules,
    /// ELF, PE or COFF.
    Host,
    Archive,
    /// Any zip file.
    Wheel,
}

impl Format {
    /// From a file's first bytes.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let starts = |magic: &[u8]| bytes.starts_with(magic);
        Some(match number::<2>(bytes, 18) {
            Some(EM_CUDA) if starts(b"\x7fELF") => Self::Bare(Kind::Cubin),
            Some(EM_AMDGPU) if starts(b"\x7fELF") => Self::Bare(Kind::Amdgpu),
            _ if starts(b"\x7fELF") || starts(b"MZ") => Self::Host,
            _ if starts(fatbin::MAGIC) || starts(bundle::MAGIC) || starts(bundle::COMPRESSED_MAGIC) => Self::Modules,
            _ if starts(b"!<arch>\n") || starts(b"!<thin>\n") => Self::Archive,
            _ if starts(b"PK\x03\x04") || starts(b"PK\x05\x06") => Self::Wheel,
            _ if matches!(FileKind::parse(bytes), Ok(FileKind::Coff | FileKind::CoffBig)) => Self::Host,
            _ if ptx::begins(bytes) => Self::Bare(Kind::Ptx),
            _ => return None,
        })
    }
}

pub enum Part<'a> {
    Payload(Payload<'a>),
    /// Its members are inflated one at a time, later.
    Wheel(Span<'a>),
}

pub struct Walk<'a, 'b> {
    pub budget: &'b Budget<'b>,
    pub parts: Vec<Part<'a>>,
    pub problems: Vec<Problem>,
}

impl<'a, 'b> Walk<'a, 'b> {
    pub fn new(budget: &'b Budget<'b>) -> Self {
        Self { budget, parts: Vec::new(), problems: Vec::new() }
    }

    pub fn add_problem(&mut self, span: &Span, problem: Problem) {
        span.locate(problem).add_to(&mut self.problems);
    }

    pub fn enter(&mut self, format: Format, span: &Span<'a>) {
        let walked = span.check_depth().and_then(|()| match format {
            Format::Bare(kind) => self.add(Payload { begins_module: true, ..Payload::plain(kind, span.clone()) }),
            Format::Modules => self.modules(span, Expect::Modules),
            Format::Host => self.host(span),
            Format::Archive => self.archive(span),
            Format::Wheel => {
                self.budget.charge_reading(RECORD_COST).map(|()| self.parts.push(Part::Wheel(span.clone())))
            }
        });
        if let Err(problem) = walked {
            self.add_problem(span, problem);
        }
    }

    /// Adds a payload and charges the budget for it. One that is over the budget is still listed, with the reason.
    pub fn add(&mut self, mut payload: Payload<'a>) -> Result<(), Problem> {
        self.budget.check_cancelled()?;
        self.budget.charge_reading(RECORD_COST + payload.span.place.len())?;
        let size = payload.packed.map_or(payload.span.len(), |(_, size)| size);
        if payload.refused.is_none() {
            payload.refused = self.budget.charge_decoding(size, self.budget.payload_bytes).err();
        }
        self.parts.push(Part::Payload(payload));
        Ok(())
    }

    /// Adds each fatbin and bundle in `span`. After a damaged one it looks for the next. Only a limit is an error.
    pub fn modules(&mut self, span: &Span<'a>, expect: Expect) -> Result<(), Problem> {
        let (mut at, mut searching) = (0, expect == Expect::Anything);
        loop {
            let found = next_module(span.bytes, at);
            let gap = &span.bytes[at..found.unwrap_or(span.bytes.len())];
            if let Some(stray) = (!searching).then(|| gap.iter().position(|byte| *byte != 0)).flatten() {
                self.add_problem(
                    span,
                    Problem::damaged("this is neither a fatbin nor a bundle").at((at + stray) as u64),
                );
            }
            let Some(start) = found else { return Ok(()) };
            self.budget.charge_reading(RECORD_COST).map_err(|problem| problem.at(start as u64))?;
            let module = span.range(start as u64, u64::MAX);
            let before = self.parts.len();
            let walked = match module.bytes[0] {
                b'_' => self.bundle(&module),
                b'C' => self.compressed_bundle(&module),
                _ => self.fatbin(&module),
            };
            if let Some(Part::Payload(first)) = self.parts.get_mut(before) {
                first.begins_module = true;
            }
            searching = expect == Expect::Anything || walked.is_err();
            at = start + walked.as_ref().map_or(1, |length| (*length).clamp(1, module.len()) as usize);
            if let Err(problem) = walked {
                // Among other data, a magic number with no valid header after it is a coincidence, and not damage.
                if expect == Expect::Modules || self.parts.len() > before {
                    self.add_problem(&module, problem);
                }
                if let Some(Part::Payload(last)) = self.parts[before..].last() {
                    at = at
                        .max((last.span.offset - span.offset).saturating_add(last.span.len()).min(span.len()) as usize);
                }
            }
        }
    }
}

/// What a stretch of bytes should hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    /// Fatbins or bundles, with only zeros between them.
    Modules,
    Anything,
}

pub fn next_module(bytes: &[u8], from: usize) -> Option<usize> {
    MAGIC.find_at(bytes, from.min(bytes.len())).map(|found| found.start())
}

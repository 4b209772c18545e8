//! Reading a whole log once, in constant memory.

use std::io::{self, Read};

use super::event;
use super::line::Line;
use super::scanner::Scanner;
use super::source::{self, Source};
use crate::results::record::KernelEvent;

const PACKED: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "compressed with gzip; pipe it in: zcat FILE | echolock kmsg --file -"),
    (b"\xfd7zXZ", "compressed with xz; pipe it in: xzcat FILE | echolock kmsg --file -"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it in: zstdcat FILE | echolock kmsg --file -"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"LPKSHHRH", "a binary journal; pipe it in: journalctl --file FILE | echolock kmsg --file -"),
];

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is {0}")]
    Packed(&'static str),
    #[error("it is not text; give the output of dmesg or journalctl -k")]
    Binary,
    #[error("the kernel log is not watched: {0}")]
    NotWatched(String),
}

/// An event, and its position in its log.
pub struct LoggedEvent {
    pub event: KernelEvent,
    pub line: u64,
    /// Since boot, by the log's own clock.
    pub t_ns: Option<u64>,
    /// A calendar time, as the log spells it.
    pub logged_at: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LineCounts {
    pub lines: u64,
    /// Gaps in the sequence numbers of raw records, and the lines that the log says were skipped.
    pub lost: u64,
    /// It tells of a loss without giving its size.
    pub lost_more: bool,
}

impl LineCounts {
    fn of(scanner: &Scanner) -> Self {
        Self { lines: scanner.lines, lost: scanner.lost, lost_more: scanner.lost_more }
    }
}

fn entries(each: &mut dyn FnMut(LoggedEvent)) -> impl FnMut(u64, Line) {
    |number, line| {
        if let Some(event) = event(&line) {
            each(LoggedEvent { event, line: number, t_ns: line.t_ns, logged_at: line.logged_at });
        }
    }
}

/// A saved log: raw records, `dmesg` or `journalctl` output, a syslog file, or bare messages; in UTF-8, or in the
/// UTF-16 that PowerShell's `>` writes.
pub fn read_saved(input: impl Read, each: &mut dyn FnMut(LoggedEvent)) -> Result<LineCounts, SavedError> {
    scan_saved(input, &mut entries(each))
}

pub(super) fn scan_saved(mut input: impl Read, each: &mut dyn FnMut(u64, Line)) -> Result<LineCounts, SavedError> {
    let mut next = || -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        input.by_ref().take(64 << 10).read_to_end(&mut chunk).map(|_| chunk)
    };
    let mut chunk = next()?;
    if let Some((_, what)) = PACKED.iter().find(|(magic, _)| chunk.starts_with(magic)) {
        return Err(SavedError::Packed(what));
    }
    let wide: Option<fn([u8; 2]) -> u16> = match chunk[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    if wide.is_none() && chunk.iter().filter(|byte| matches!(byte, 1..=6 | 14..=25)).count() * 50 > chunk.len() {
        return Err(SavedError::Binary);
    }
    let mut scanner = Scanner::default();
    while !chunk.is_empty() {
        if let Some(unit) = wide {
            let units: Vec<u16> = chunk.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
            chunk = String::from_utf16_lossy(&units).into_bytes();
        }
        scanner.feed(&chunk, each);
        chunk = next()?;
    }
    scanner.finish(each);
    Ok(LineCounts::of(&scanner))
}

/// What this machine's log holds now.
pub fn read_live(each: &mut dyn FnMut(LoggedEvent)) -> Result<LineCounts, SavedError> {
    scan_live(&mut entries(each))
}

pub(super) fn scan_live(each: &mut dyn FnMut(u64, Line)) -> Result<LineCounts, SavedError> {
    let mut scanner = Scanner::default();
    source::of_this_machine(source::DEVICE.as_ref(), Source::whole_journal)
        .and_then(|mut source| source.drain(usize::MAX, &mut |bytes| scanner.feed(bytes, each)))
        .map_err(SavedError::NotWatched)?;
    scanner.finish(each);
    Ok(LineCounts::of(&scanner))
}

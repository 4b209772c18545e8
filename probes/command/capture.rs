//! Searches a program's output as it comes, in bounded memory however much there is.
//!
//! Output of up to [`WINDOW_BYTES`] is searched whole. More is searched in windows that overlap, so that a match of
//! up to [`OVERLAP_BYTES`] is found whole wherever it falls.

use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use regex::Regex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::base::model::output_pattern;
use crate::base::units::printable;

const WINDOW_BYTES: usize = 4 << 20;
const OVERLAP_BYTES: usize = 64 << 10;
const LOGGED_BYTES: usize = 64 << 10;
const TAIL_LINES: usize = 10;
const TAIL_LINE_CHARS: usize = 200;
/// Enough to see whether a number goes on beyond its group.
const BESIDE_CHARS: usize = 24;

/// Colours and cursor movements (CSI), titles and links (OSC), and the short escapes.
static ESCAPES: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])").ok());

/// The first group of a match, and the text on each side of it that may belong to the same number.
pub(super) struct Found {
    pub before: String,
    pub group: String,
    pub after: String,
}

pub(super) struct Search {
    patterns: Vec<(Regex, Option<Found>)>,
    /// Read, and not yet made text.
    raw: Vec<u8>,
    text: String,
    /// Whether `text` begins with what an earlier window has searched.
    continued: bool,
}

pub(super) struct Captured(Search);

impl Search {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let patterns = patterns.map(|pattern| Ok((output_pattern(pattern)?, None))).collect::<Result<_, String>>()?;
        Ok(Self { patterns, raw: Vec::new(), text: String::new(), continued: false })
    }

    /// Reads to the end of the pipe, or until the program has `ended` and what it wrote is drained: a process that it
    /// left behind may hold the pipe open for ever.
    pub fn read(mut self, mut pipe: impl Read + AsFd, ended: &AtomicBool) -> io::Result<Captured> {
        let mut block = vec![0; 64 << 10];
        let mut left = u64::MAX;
        while left > 0 {
            if left == u64::MAX && ended.load(Ordering::Acquire) {
                left = rustix::io::ioctl_fionread(&pipe)?;
                continue;
            }
            match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 })) {
                Ok(0) | Err(rustix::io::Errno::INTR) => continue,
                polled => polled?,
            };
            let count = pipe.read(&mut block)?;
            self.feed(&block[..count]);
            left = if count == 0 {
                0
            } else if left == u64::MAX {
                left
            } else {
                left.saturating_sub(count as u64)
            };
        }
        Ok(self.finish())
    }

    fn feed(&mut self, bytes: &[u8]) {
        self.raw.extend_from_slice(bytes);
        if self.raw.len() < WINDOW_BYTES {
            return;
        }
        // Cut after a line where one is near, so that no character, escape or CRLF is split.
        let near = self.raw.len() - OVERLAP_BYTES;
        self.decode(
            self.raw[near..].iter().rposition(|byte| *byte == b'\n').map_or(self.raw.len(), |end| near + end + 1),
        );
        self.search(self.text.len().saturating_sub(OVERLAP_BYTES));
        self.continued |= self.text.len() > 3 * OVERLAP_BYTES;
        self.text.drain(..self.text.floor_char_boundary(self.text.len().saturating_sub(3 * OVERLAP_BYTES)));
    }

    fn finish(mut self) -> Captured {
        self.decode(self.raw.len());
        self.search(self.text.len());
        Captured(self)
    }

    fn decode(&mut self, count: usize) {
        let text = String::from_utf8_lossy(&self.raw[..count]);
        let plain = ESCAPES.as_ref().map_or(text.as_ref().into(), |escapes| escapes.replace_all(&text, ""));
        self.text += &plain.replace("\r\n", "\n").replace('\r', "\n");
        self.raw.drain(..count);
    }

    /// Keeps the last match that ends by `end`. One that ends in the first overlap was seen whole in the window before.
    fn search(&mut self, end: usize) {
        let ends = if self.continued { OVERLAP_BYTES } else { 0 }..=end;
        for (regex, found) in &mut self.patterns {
            let last = regex.find_iter(&self.text).filter(|found| ends.contains(&found.end())).last();
            let Some(groups) = last.and_then(|last| regex.captures_at(&self.text, last.start())) else { continue };
            let group = groups.iter().skip(1).flatten().next().map_or(0..0, |group| group.range());
            let start = self.text[..group.start].char_indices().rev().nth(BESIDE_CHARS).map_or(0, |(offset, _)| offset);
            let [field_before, field_after] =
                has_field_beside(regex.as_str(), &self.text, groups.get_match().range(), &group);
            let before = if field_before { "" } else { &self.text[start..group.start] };
            let after = self.text[group.end..].chars().take(if field_after { 0 } else { BESIDE_CHARS }).collect();
            *found = Some(Found { before: before.into(), group: self.text[group].into(), after });
        }
    }
}

/// Whether the pattern matched a separate field just before its group, and one just after it, as `(\d+)` has in
/// `\d+,(\d+),`. The digits beyond such a separator are then not part of the group's number. A wildcard may have matched
/// anything, and a single space may be a thousands separator, so neither counts.
fn has_field_beside(pattern: &str, text: &str, whole: Range<usize>, group: &Range<usize>) -> [bool; 2] {
    const SEPARATORS: [char; 3] = [',', ' ', '_'];
    if [".*", ".+", ".{"].iter().any(|wildcard| pattern.contains(wildcard)) {
        return [false; 2];
    }
    let [before, after] = [whole.start..group.start, group.end..whole.end].map(|side| text.get(side).unwrap_or(""));
    let separator = before.chars().next_back().filter(|last| before.len() > 1 && SEPARATORS.contains(last));
    // Only the separator that began the field can end it: `x ([0-9]+),` must not take 1 from `x 1,234`.
    [separator.is_some(), after != " " && separator.is_some_and(|separator| after.starts_with(separator))]
}

impl Captured {
    pub fn last_match(&self, pattern: &str) -> Option<&Found> {
        self.0.patterns.iter().find(|(regex, _)| regex.as_str() == pattern)?.1.as_ref()
    }

    /// The end of the output, for the run's log.
    pub fn tail(&self) -> &str {
        let text = self.0.text.trim_end();
        &text[text.ceil_char_boundary(text.len().saturating_sub(LOGGED_BYTES))..]
    }

    pub fn last_lines(&self) -> String {
        let shown = |line: &str| {
            let start = line.char_indices().rev().nth(TAIL_LINE_CHARS).map_or(0, |(offset, _)| offset);
            format!("  {}{}", if start > 0 { "…" } else { "" }, printable(&line[start..].replace('\t', " ")))
        };
        let mut lines: Vec<_> =
            self.0.text.lines().rev().filter(|line| !line.trim().is_empty()).take(TAIL_LINES).map(shown).collect();
        lines.reverse();
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(pattern: &str, output: &[u8]) -> Option<String> {
        let mut search = Search::new([pattern].into_iter()).unwrap();
        output.chunks(4096).for_each(|chunk| search.feed(chunk));
        search.finish().last_match(pattern).map(|found| found.group.clone())
    }

    #[test]
    fn colours_bad_bytes_and_carriage_returns_do_not_hide_a_number() {
        let output = b"\xff\xfe 1 tok/s\r\x1b]0;title\x07\x1b[1;32m4\x1b[0m2.5\x1b(B\ttok/s\r\n";
        assert_eq!(group(r"^([0-9.]+)\stok/s$", output).as_deref(), Some("42.5"));
    }

    fn searched(pattern: &str, output: &str) -> Captured {
        let mut search = Search::new([pattern].into_iter()).unwrap();
        search.feed(output.as_bytes());
        search.finish()
    }

    #[test]
    fn a_field_that_the_pattern_matched_is_no_part_of_the_number() {
        for (pattern, output, value) in [
            ("^batch 8 ([-0-9.,e+]+) tok/s", "batch 8 123.4 tok/s", Some(123.4)),
            ("^8,([0-9]+),", "8,41,3", Some(41.0)),
            ("x ([0-9]+),", "x 1,234", None),
            ("^.*,([0-9.]+) tok/s", "1,234.5 tok/s", None),
            (" ([0-9.]+) tok/s", "1 234.5 tok/s", None),
            (r"rate\D+([0-9]+)", "rate -3", None),
            (r"\w+([0-9]+)", "rate123", None),
        ] {
            let captured = searched(pattern, output);
            let Found { before, group, after } = captured.last_match(pattern).unwrap();
            assert_eq!(super::super::number::read(before, group, after).ok(), value, "{pattern}");
        }
    }

    #[test]
    fn the_log_gets_the_end_of_the_output() {
        let captured = searched("x", &("é".repeat(LOGGED_BYTES) + "the end\n"));
        assert!(captured.tail().len() == LOGGED_BYTES - 1 && captured.tail().ends_with("éthe end"));
    }

    #[test]
    fn a_match_across_the_edge_of_a_window_is_whole() {
        for edge in [WINDOW_BYTES, WINDOW_BYTES - OVERLAP_BYTES, WINDOW_BYTES - 3 * OVERLAP_BYTES] {
            let mut output = vec![b'.'; WINDOW_BYTES + OVERLAP_BYTES];
            output[edge - 7..edge + 3].copy_from_slice(b"rate123456");
            assert_eq!(group("rate([0-9]+)", &output).as_deref(), Some("123456"), "{edge}");
        }
    }
}

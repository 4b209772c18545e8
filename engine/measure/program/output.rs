//! A program's output as text, and the parts of it that a run keeps.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use regex::Regex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::base::model::OutputStream;
use crate::base::units::{format_bytes, printable};
use crate::results::record::Event;

/// How much of a stream's start and of its end is recorded.
const HEAD_BYTES: usize = 8 << 10;
const TAIL_BYTES: usize = 24 << 10;

/// How much of a failed program's end goes into the run's log.
const LOGGED_BYTES: usize = 64 << 10;

/// How much of it a message quotes.
const QUOTED_LINES: usize = 10;
const QUOTED_LINE_CHARS: usize = 200;

/// Colours and cursor movements (CSI), titles and links (OSC), and the short escapes.
static ESCAPES: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])").ok());

/// Without terminal escapes, and with a carriage return as the end of a line.
pub fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let plain = ESCAPES.as_ref().map_or(text.as_ref().into(), |escapes| escapes.replace_all(&text, ""));
    plain.replace("\r\n", "\n").replace('\r', "\n")
}

/// Reads to the end of the pipe, or until the program has `ended` and what it wrote is drained: a process that it left
/// behind may hold the pipe open for ever.
pub fn read_until_ended(mut pipe: impl Read + AsFd, ended: &AtomicBool, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut block = vec![0; 64 << 10];
    let mut left = None;
    while left != Some(0) {
        if left.is_none() && ended.load(Ordering::Acquire) {
            left = Some(rustix::io::ioctl_fionread(&pipe)?);
            continue;
        }
        match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 })) {
            Ok(0) | Err(rustix::io::Errno::INTR) => continue,
            polled => polled?,
        };
        let count = pipe.read(&mut block)?;
        take(&block[..count]);
        left = if count == 0 { Some(0) } else { left.map(|left| left.saturating_sub(count as u64)) };
    }
    Ok(())
}

/// The start and the end of a stream of any length.
#[derive(Debug, Clone, Default)]
pub struct Excerpt {
    head: String,
    tail: String,
    bytes: u64,
}

impl Excerpt {
    pub fn push(&mut self, text: &str) {
        if self.bytes == self.head.len() as u64 {
            self.head += &text[..text.floor_char_boundary(HEAD_BYTES - self.head.len())];
        }
        self.bytes += text.len() as u64;
        self.tail += last_bytes(text, 2 * LOGGED_BYTES);
        if self.tail.len() > 4 * LOGGED_BYTES {
            self.tail = last_bytes(&self.tail, 2 * LOGGED_BYTES).to_owned();
        }
    }

    /// All of it, or its start and end with a line that says how much is left out.
    pub fn capped(&self) -> String {
        if self.bytes <= (HEAD_BYTES + TAIL_BYTES) as u64 {
            return self.tail.clone();
        }
        let tail = last_bytes(&self.tail, TAIL_BYTES);
        let left_out = format_bytes(self.bytes - (self.head.len() + tail.len()) as u64);
        format!("{}\n[{left_out} left out]\n{tail}", self.head)
    }

    /// Its record, unless it is empty.
    pub fn event(&self, stream: OutputStream) -> Option<Event> {
        (self.bytes > 0).then(|| Event::Output { stream, text: self.capped(), bytes: self.bytes })
    }

    /// Its end, for the run's log.
    pub fn tail(&self) -> &str {
        last_bytes(self.tail.trim_end(), LOGGED_BYTES)
    }

    /// The last lines of each named stream, to end a message with.
    pub fn quote(streams: &[(&str, &Self)]) -> String {
        let tails = streams.iter().map(|(name, excerpt)| (name, excerpt.last_lines()));
        let tails = tails.filter(|(_, tail)| !tail.is_empty());
        let shown: String = tails.map(|(name, tail)| format!("\nits {name} ended:\n{tail}")).collect();
        if shown.is_empty() { "; it printed nothing".to_owned() } else { shown }
    }

    fn last_lines(&self) -> String {
        let shown = |line: &str| {
            let start = line.char_indices().rev().nth(QUOTED_LINE_CHARS).map_or(0, |(offset, _)| offset);
            format!("  {}{}", if start > 0 { "…" } else { "" }, printable(&line[start..].replace('\t', " ")))
        };
        let lines = self.tail.lines().rev().filter(|line| !line.trim().is_empty());
        let mut lines: Vec<_> = lines.take(QUOTED_LINES).map(shown).collect();
        lines.reverse();
        lines.join("\n")
    }
}

fn last_bytes(text: &str, most: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(most))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_output_keeps_its_start_and_its_end() {
        let mut excerpt = Excerpt::default();
        excerpt.push("the start");
        assert_eq!(excerpt.capped(), "the start");
        (0..5).for_each(|_| excerpt.push(&"é".repeat(LOGGED_BYTES)));
        excerpt.push("the end\n");
        assert!(excerpt.tail().len() == LOGGED_BYTES - 1 && excerpt.tail().ends_with("éthe end"));
        let capped = excerpt.capped();
        assert!(capped.starts_with("the starté") && capped.contains("KiB left out]") && capped.ends_with("the end\n"));
        assert!(capped.len() < HEAD_BYTES + TAIL_BYTES + 30);
    }
}

//! Turns a log's bytes, in whatever pieces they come, into whole messages, and counts the lines that are missing.

use std::sync::LazyLock;

use regex::Regex;

use super::line::{self, Line};

/// The kernel writes at most 8 KiB to a record, and JSON may spell each byte as four. The rest of a line is dropped.
pub(super) const LONGEST_LINE: usize = 64 << 10;

/// How NVIDIA's messages of several lines begin and end. Some logs give each of the lines a prefix of its own.
const LONG_MESSAGES: [(&str, &str); 2] = [("NVRM: The NVIDIA GPU ", "."), ("NVRM: API mismatch: ", "same version.")];

/// What the kernel, journald and rsyslog say when they skip lines. Many parts of the kernel limit their rate on a
/// healthy machine, so only those that may speak of a GPU count.
static SKIPPED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)
          (?<journal>journal.*:\ Missed\ (?<missed>[0-9]+)\ kernel\ messages|/dev/kmsg\ buffer\ overrun)
        | \*\*\ (?<dropped>[0-9]+)\ printk\ messages\ dropped
        | ^printk:\ (?<limited>[0-9]+)\ messages\ suppressed
        | im(?:journal|klog).*\ (?<syslog>[0-9]+)\ messages\ lost
        | ^_*(?:amd|gmc_|kfd|i915|intel_g|xe_|nv_|nvgpu|nvidia|dmar|arm_smmu|aer_)\w*:\ (?<calls>[0-9]+)\ callbacks\ suppressed",
    )
    .expect("a constant pattern")
});

#[derive(Default)]
pub(super) struct Scanner {
    partial: Vec<u8>,
    after_cr: bool,
    pub lines: u64,
    last_seq: Option<u64>,
    pub lost: u64,
    /// A loss was told without its size, and counts as one line.
    pub lost_more: bool,
    /// The last message and the number of its first line, while the next line may continue it.
    open: Option<(u64, Line)>,
}

impl Scanner {
    /// Calls `each` with every message that `bytes` shows to be whole, and its line's number.
    pub fn feed(&mut self, bytes: &[u8], each: &mut dyn FnMut(u64, Line)) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            // A serial console or an old Mac may end a line with CR alone, so the LF of a CRLF is no line of its own.
            if std::mem::replace(&mut self.after_cr, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            // A crash leaves runs of NULs in a log, and the next boot's first line follows them.
            let room = LONGEST_LINE - self.partial.len();
            self.partial.extend(piece.iter().filter(|&&byte| byte != 0).take(room));
            if self.after_cr || piece.ends_with(b"\n") {
                self.end_line(each);
            }
        }
    }

    /// Takes the last message as whole. The kernel writes all the lines of one at once.
    pub fn end_message(&mut self, each: &mut dyn FnMut(u64, Line)) {
        if let Some((number, line)) = self.open.take() {
            each(number, line);
        }
    }

    /// Treats the bytes that are left as a complete line, and the last of its message.
    pub fn finish(&mut self, each: &mut dyn FnMut(u64, Line)) {
        self.end_line(each);
        self.end_message(each);
    }

    fn end_line(&mut self, each: &mut dyn FnMut(u64, Line)) {
        if self.partial.is_empty() {
            return;
        }
        self.lines += 1;
        let bytes = std::mem::take(&mut self.partial);
        let text = String::from_utf8_lossy(&bytes);
        if is_metadata(&text) {
            return;
        }
        let line = line::parse(&text);
        self.count_losses(&line);
        match &mut self.open {
            Some((_, open)) if continues(open, &line, text.starts_with(char::is_whitespace)) => {
                open.message = format!("{}\n{}", open.message, line.message);
            }
            _ => {
                self.end_message(each);
                self.open = Some((self.lines, line));
            }
        }
    }

    fn count_losses(&mut self, line: &Line) {
        if let (Some(last), Some(seq)) = (self.last_seq, line.seq) {
            self.lost = self.lost.saturating_add(seq.saturating_sub(last).saturating_sub(1));
        }
        self.last_seq = line.seq.or(self.last_seq);
        // Raw records show their own gaps, and what the journal missed is no loss of theirs.
        let Some(said) =
            SKIPPED.captures(&line.message).filter(|it| line.seq.is_none() || it.name("journal").is_none())
        else {
            return;
        };
        let count = ["missed", "dropped", "limited", "syslog", "calls"].iter().find_map(|name| said.name(name));
        let count = count.and_then(|count| count.as_str().parse().ok());
        self.lost = self.lost.saturating_add(count.unwrap_or(1));
        self.lost_more |= count.is_none();
    }
}

/// `dmesg` and `journalctl` indent the further lines of a message, and give them no time.
fn continues(open: &Line, next: &Line, is_indented: bool) -> bool {
    let is_unfinished = |(start, end): &(&str, &str)| open.message.starts_with(start) && !open.message.ends_with(end);
    let is_more = next.message.starts_with("NVRM: ") && !next.message.contains("Xid (");
    let has_room = open.message.len() < 2048;
    has_room
        && (is_indented && open.has_time() && !next.has_time() || is_more && LONG_MESSAGES.iter().any(is_unfinished))
}

/// A blank line, or one of the key=value lines that follow a `/dev/kmsg` record.
fn is_metadata(text: &str) -> bool {
    text.trim().is_empty() || text.starts_with(" SUBSYSTEM=") || text.starts_with(" DEVICE=")
}

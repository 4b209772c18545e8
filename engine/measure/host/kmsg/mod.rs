//! The kernel log: followed during a run, or read from a saved file.
//!
//! A log that could not be read is "not watched" and one that overran has "lost" lines. Neither is reported as clean.

mod classify;
mod line;
mod saved;
mod source;
mod watch;
mod xid;

pub use classify::classify;
pub use saved::{LoggedEvent, SavedError, read_live, read_saved};
pub use watch::Watcher;

use crate::results::record::KernelEvent;
use line::Line;

/// The kernel writes at most 8 KiB to a record, and JSON may spell each byte as four. The rest of a line is dropped.
const LONGEST_LINE: usize = 64 << 10;

/// Turns a log's bytes, in whatever pieces they come, into events, and counts the records that are missing.
#[derive(Default)]
struct Scanner {
    partial: Vec<u8>,
    after_cr: bool,
    lines: u64,
    last_seq: Option<u64>,
    lost: u64,
}

impl Scanner {
    /// Calls `each` with every line that `bytes` completes, and its number.
    fn feed(&mut self, bytes: &[u8], each: &mut dyn FnMut(u64, Line)) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            // A serial console or an old Mac may end a line with CR alone, so the LF of a CRLF is no line of its own.
            if std::mem::replace(&mut self.after_cr, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            // A crash leaves runs of NULs in a log, and the next boot's first line follows them.
            let room = LONGEST_LINE - self.partial.len();
            self.partial.extend(piece.iter().filter(|&&byte| byte != 0).take(room));
            if self.after_cr || piece.ends_with(b"\n") {
                self.finish(each);
            }
        }
    }

    /// Treats the bytes that are left as a complete line.
    fn finish(&mut self, each: &mut dyn FnMut(u64, Line)) {
        if self.partial.is_empty() {
            return;
        }
        self.lines += 1;
        let text = String::from_utf8_lossy(&self.partial);
        if !is_metadata(&text) {
            let line = line::parse(&text);
            if let (Some(last), Some(seq)) = (self.last_seq, line.seq) {
                self.lost = self.lost.saturating_add(seq.saturating_sub(last).saturating_sub(1));
            }
            self.last_seq = line.seq.or(self.last_seq);
            each(self.lines, line);
        }
        self.partial.clear();
    }
}

/// A blank line, or one of the key=value lines that follow a `/dev/kmsg` record.
fn is_metadata(text: &str) -> bool {
    text.trim().is_empty() || text.starts_with(" SUBSYSTEM=") || text.starts_with(" DEVICE=")
}

fn event(line: &Line) -> Option<KernelEvent> {
    Some(KernelEvent { priority: line.priority, seq: line.seq, ..classify(&line.message)? })
}

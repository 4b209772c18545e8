//! Text that waits for its reader, and the thread that writes it in order. Adding to it never blocks.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::stream::Stream;
use crate::base::units::{counted, format_bytes};
use crate::run::runner::Stop;

/// Beyond this the oldest text is dropped, since the last lines say how the run ended.
const LIMIT_BYTES: usize = 16 << 20;

/// Text is written in pieces of this size, so that a slow reader can be told from one that has stopped.
const PIECE_BYTES: usize = 1024;

/// At the exit, a reader that takes nothing for this long is given up.
const STALL: Duration = Duration::from_secs(5);

/// The same after a signal, and the longest that even a reader who goes on is then waited for.
const STALL_AFTER_SIGNAL: Duration = Duration::from_secs(1);
const WAIT_AFTER_SIGNAL: Duration = Duration::from_secs(5);

const CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Queue {
    /// The stream whose file it writes. If that is stderr's it may take stdout's text too.
    stream: Stream,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    texts: VecDeque<(Stream, Vec<u8>)>,
    bytes: usize,
    /// The lines that were dropped from the front, and have not been reported yet.
    dropped_lines: usize,
    /// The stream of the text that the thread has taken, and not yet finished.
    writing: Option<Stream>,
    pieces_written: u64,
    given_up: bool,
}

/// How long the exit may wait for readers.
pub struct ExitWait {
    was_signalled: bool,
    signals: Stop,
    began: Instant,
}

impl ExitWait {
    /// A signal that comes from now on counts too.
    pub fn new(was_signalled: bool) -> Self {
        Self { was_signalled, signals: Stop::on_signals().unwrap_or_default(), began: Instant::now() }
    }

    fn has_run_out(&self, stalled: Duration) -> bool {
        match self.was_signalled || self.signals.signal().is_some() {
            true => stalled > STALL_AFTER_SIGNAL || self.began.elapsed() > WAIT_AFTER_SIGNAL,
            false => stalled > STALL,
        }
    }
}

impl Backlog {
    fn push(&mut self, stream: Stream, text: Vec<u8>) {
        self.bytes += text.len();
        self.texts.push_back((stream, text));
        while self.bytes > LIMIT_BYTES && self.texts.len() > 1 {
            let (stream, dropped) = self.pop().unwrap_or((stream, Vec::new()));
            self.dropped_lines += memchr::memchr_iter(b'\n', &dropped).count();
            stream.fail(io::Error::other(format!("its reader fell {} behind", format_bytes(LIMIT_BYTES as u64))));
        }
    }

    fn pop(&mut self) -> Option<(Stream, Vec<u8>)> {
        self.texts.pop_front().inspect(|(_, text)| self.bytes -= text.len())
    }

    /// What the thread of `own` writes next. On stderr, a gap is marked where it is.
    fn next(&mut self, own: Stream) -> Option<(Stream, Vec<u8>)> {
        match std::mem::take(&mut self.dropped_lines) {
            lines @ 1.. if own == Stream::Stderr => {
                let lines = counted(lines, "line");
                Some((own, format!("warning: {lines} left out here, since nothing was reading them\n").into_bytes()))
            }
            _ => self.pop(),
        }
    }

    fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.writing.is_none()
    }
}

impl Queue {
    pub fn start(stream: Stream) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self { stream, backlog: Mutex::default(), changed: Condvar::new() });
        let writer = queue.clone();
        thread::Builder::new().name("output".into()).spawn(move || writer.write_for_ever())?;
        Ok(queue)
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, stream: Stream, text: Vec<u8>) {
        self.backlog().push(stream, text);
        self.changed.notify_all();
    }

    pub fn is_empty(&self) -> bool {
        self.backlog().is_empty()
    }

    fn write_for_ever(&self) {
        let mut backlog = self.backlog();
        loop {
            let next = backlog.next(self.stream);
            backlog.writing = next.as_ref().map(|(stream, _)| *stream);
            let Some((stream, text)) = next else {
                self.changed.notify_all();
                backlog = self.changed.wait(backlog).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            for piece in text.chunks(PIECE_BYTES) {
                drop(backlog);
                stream.write(piece);
                backlog = self.backlog();
                backlog.pieces_written += 1;
            }
        }
    }

    /// Waits until all is written, or `exit_wait` has run out. A stream with text left has then failed.
    pub fn drain(&self, exit_wait: &ExitWait) {
        // A pipe takes more only once a whole page of it has been read, but its unread bytes show any read.
        let position = |backlog: &Backlog| (backlog.pieces_written, rustix::io::ioctl_fionread(self.stream.fd()).ok());
        let mut backlog = self.backlog();
        let (mut last, mut moved_at) = (position(&backlog), Instant::now());
        while !backlog.is_empty() && !backlog.given_up {
            backlog = self.changed.wait_timeout(backlog, CHECK_PERIOD).unwrap_or_else(PoisonError::into_inner).0;
            let now = position(&backlog);
            if now != last {
                (last, moved_at) = (now, Instant::now());
            }
            backlog.given_up = !backlog.is_empty() && exit_wait.has_run_out(moved_at.elapsed());
        }
        for stream in backlog.writing.into_iter().chain(backlog.texts.iter().map(|(stream, _)| *stream)) {
            stream.fail(io::Error::other("nothing is reading it"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_backlog_drops_its_oldest_lines_and_says_how_many() {
        let (mut backlog, line) = (Backlog::default(), |letter| [vec![letter; (1 << 20) - 1], vec![b'\n']].concat());
        (b'a'..=b't').for_each(|letter| backlog.push(Stream::Stderr, line(letter)));
        assert_eq!(backlog.bytes, LIMIT_BYTES);
        let mut written = std::iter::from_fn(|| backlog.next(Stream::Stderr)).map(|(_, text)| text);
        assert!(written.next().unwrap().starts_with(b"warning: 4 lines left out"));
        assert_eq!(written.map(|text| text[0]).collect::<Vec<_>>(), b"efghijklmnopqrst");
    }
}

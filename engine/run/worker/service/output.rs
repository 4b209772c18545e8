//! A service's output: both streams as one, kept as an excerpt, and searched for the line that says it is ready.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use regex::Regex;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::measure::program::{Excerpt, plain_text, read_until_ended};

/// A longer line is taken in pieces.
const LINE_BYTES: usize = 64 << 10;

/// Starts `command`, and gives the stream of its output. Most programs hold their output back when it goes to a pipe,
/// so one whose log is waited for gets a `terminal`.
pub fn spawn(mut command: Command, terminal: bool) -> io::Result<(Child, File)> {
    let (ours, its): (OwnedFd, OwnedFd) = if terminal {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let its = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        (ours, its)
    } else {
        io::pipe().map(|(ours, its)| (ours.into(), its.into()))?
    };
    Ok((command.stdout(its.try_clone()?).stderr(its).spawn()?, ours.into()))
}

pub struct Output(Mutex<Seen>);

struct Seen {
    excerpt: Excerpt,
    /// The last line, which has not ended yet.
    partial: Vec<u8>,
    /// `None` once it has matched.
    pattern: Option<Regex>,
    ready: Sender<Instant>,
}

impl Output {
    /// `ready` gets the time at which `pattern` first matches.
    pub fn new(pattern: Option<Regex>, ready: Sender<Instant>) -> Self {
        Self(Mutex::new(Seen { excerpt: Excerpt::default(), partial: Vec::new(), pattern, ready }))
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error ends the output like its end does: a terminal reports its end as one.
    pub fn read(&self, stream: File, has_ended: &AtomicBool) {
        let _ = read_until_ended(stream, has_ended, |bytes| self.seen().add(bytes));
    }

    pub fn excerpt(&self) -> Excerpt {
        let seen = self.seen();
        let mut excerpt = seen.excerpt.clone();
        excerpt.push(&plain_text(&seen.partial));
        excerpt
    }
}

impl Seen {
    fn add(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(bytes);
        if self.pattern.take_if(|pattern| pattern.is_match(&plain_text(&self.partial))).is_some() {
            let _ = self.ready.send(Instant::now());
        }
        let whole = match self.partial.iter().rposition(|byte| *byte == b'\n') {
            None if self.partial.len() > LINE_BYTES => self.partial.len(),
            end => end.map_or(0, |end| end + 1),
        };
        self.excerpt.push(&plain_text(self.partial.drain(..whole).as_slice()));
    }
}

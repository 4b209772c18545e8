//! Unbuffered writes to stdout and stderr. They bypass `std::io`, whose locks a blocked thread would hold, and which
//! takes a write to a read-only descriptor for a success.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The first failure of each stream.
static FAILURES: [OnceLock<io::Error>; 2] = [OnceLock::new(), OnceLock::new()];

impl Stream {
    pub fn fd(self) -> BorrowedFd<'static> {
        match self {
            Self::Stdout => rustix::stdio::stdout(),
            Self::Stderr => rustix::stdio::stderr(),
        }
    }

    pub fn failure(self) -> Option<&'static io::Error> {
        FAILURES[self as usize].get()
    }

    /// An earlier failure is kept.
    pub fn fail(self, cause: io::Error) {
        let _ = FAILURES[self as usize].set(cause);
    }

    /// Blocks until all is written, or the stream fails.
    pub fn write(self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match rustix::io::write(self.fd(), bytes) {
                Ok(0) => return self.fail(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::INTR) => {}
                // Another process that shares the pipe or terminal has made it non-blocking.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.fd(), PollFlags::OUT)], None),
                Err(cause) => return self.fail(cause.into()),
            }
        }
    }
}

/// Whether stdout and stderr lead to the same file, pipe or terminal.
pub fn are_one_file() -> bool {
    let identity = |stream: Stream| rustix::fs::fstat(stream.fd()).ok().map(|file| (file.st_dev, file.st_ino));
    identity(Stream::Stdout) == identity(Stream::Stderr)
}

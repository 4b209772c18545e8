//! Printing. Results go to stdout and all else to stderr. Unlike `println!`, nothing here panics on a failed write: the
//! first failure of stdout is kept, and [`finish`] reports it.

mod queue;
mod stream;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use super::exit::Exit;
use queue::Queue;
use stream::Stream;

/// The `--format` of a command that prints only text or JSON.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// What a command's stdout is to its user.
#[derive(Clone, Copy, PartialEq)]
pub enum Stdout {
    /// The command has failed if it cannot be written.
    Result,
    /// It only repeats what is in a run directory, so losing it is a warning.
    Summary,
}

/// For stdout and for stderr, once [`never_block`] has been called.
static QUEUES: OnceLock<[Arc<Queue>; 2]> = OnceLock::new();

/// From now on threads do the writing, so that a reader who has stopped cannot hold the caller. For the commands that
/// supervise processes, which must always be able to act on a signal or a deadline.
pub fn never_block() {
    let Ok(stderr) = Queue::start(Stream::Stderr) else { return };
    // With `2>&1` or on a terminal, one queue keeps the order between the two.
    let stdout = if stream::are_one_file() { Ok(stderr.clone()) } else { Queue::start(Stream::Stdout) };
    if let Ok(stdout) = stdout {
        let _ = QUEUES.set([stdout, stderr]);
    }
}

fn queue_of(stream: Stream) -> Option<&'static Queue> {
    QUEUES.get().map(|queues| &*queues[stream as usize])
}

/// Writes to a stream, through its queue if it has one.
struct Printer(Stream);

impl Printer {
    /// Says whether anyone is still reading.
    fn print(&self, bytes: &[u8]) -> bool {
        match queue_of(self.0) {
            Some(queue) => queue.push(self.0, bytes.to_vec()),
            None => self.0.write(bytes),
        }
        self.0.failure().is_none()
    }
}

impl Write for Printer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.print(bytes) { Ok(bytes.len()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints one line of results, and says whether anyone is still reading.
pub fn line(text: impl Display) -> bool {
    Printer(Stream::Stdout).print(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl serde::Serialize) {
    let mut out = io::BufWriter::new(Printer(Stream::Stdout));
    if let Err(cause) = serde_json::to_writer_pretty(&mut out, value) {
        Stream::Stdout.fail(cause.into());
    }
    let _ = writeln!(out);
}

pub fn progress(text: impl Display) {
    to_stderr(&format!("{text}\n"));
}

pub fn warning(text: impl Display) {
    progress(format_args!("warning: {text}"));
}

pub fn error(text: impl Display) {
    progress(format_args!("error: {text}"));
}

/// Adds no newline.
pub fn to_stderr(text: &str) {
    Printer(Stream::Stderr).print(text.as_bytes());
}

/// Whether text for stderr is still waiting for its reader.
pub fn stderr_is_behind() -> bool {
    queue_of(Stream::Stderr).is_some_and(|queue| !queue.is_empty())
}

/// Prints clap's help, version or complaint, and gives its exit code.
pub fn usage(message: &clap::Error) -> Exit {
    let printed = message.print().and_then(|()| io::stdout().flush());
    if message.use_stderr() {
        return Exit::Usage;
    }
    printed.unwrap_or_else(|cause| Stream::Stdout.fail(cause));
    Exit::Ok
}

/// Writes what is still queued, and gives the exit code of a command that would otherwise end with `exit`.
pub fn finish(exit: Exit, stdout: Stdout) -> Exit {
    let exit_wait = QUEUES.get().map(|_| queue::ExitWait::new(matches!(exit, Exit::Signal(_))));
    let drain = |stream| queue_of(stream).zip(exit_wait.as_ref()).map(|(queue, exit_wait)| queue.drain(exit_wait));
    drain(Stream::Stdout);
    // A reader that has closed its pipe, as `head` does, has all that it wants.
    let failure = Stream::Stdout.failure().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe);
    match (failure, stdout) {
        (Some(cause), Stdout::Result) => error(format_args!("cannot write to stdout: {cause}")),
        (Some(cause), Stdout::Summary) => warning(format_args!("cannot write to stdout: {cause}")),
        (None, _) => {}
    }
    drain(Stream::Stderr);
    if failure.is_some() && stdout == Stdout::Result && exit == Exit::Ok { Exit::Usage } else { exit }
}

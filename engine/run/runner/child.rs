//! The supervisor's end of one child. Nothing here blocks on the child, however much or little it writes.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ChildStdin, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::run::worker::{self, Message, ProcessExit, Task};

/// A longer line is cut in pieces, so that a child cannot fill the supervisor's memory.
const RECORD_LIMIT: usize = 8 << 20;
const PRINTED_LIMIT: usize = 16 << 10;

/// The most that one call reads from a pipe, so that a flood cannot keep the supervisor from its timers.
const BATCH_BYTES: u64 = 64 << 10;

/// Dropping it ends the child and all its descendants, without waiting for them.
pub struct Child {
    keeper: process::Child,
    /// The keeper stops its worker when this closes.
    keeper_stdin: Option<ChildStdin>,
    stopped_at: Option<Instant>,
    records: Lines,
    printed: Lines,
    worker: Option<Pid>,
    ended: bool,
}

impl Child {
    pub fn spawn(task: &Task) -> io::Result<Self> {
        let mut line = serde_json::to_vec(task)?;
        line.push(b'\n');
        let mut command = worker::own_binary(worker::KEEPER_COMMAND);
        // In a group of its own, Ctrl-C reaches the supervisor alone.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut keeper = command.spawn()?;
        let records = Lines::new(keeper.stdout.take().map(OwnedFd::from), RECORD_LIMIT)?;
        let printed = Lines::new(keeper.stderr.take().map(OwnedFd::from), PRINTED_LIMIT)?;
        let mut keeper_stdin = keeper.stdin.take();
        // A keeper that died before reading this shows up as an exit.
        let _ = keeper_stdin.as_mut().map(|keeper_stdin| keeper_stdin.write_all(&line));
        Ok(Self { keeper, keeper_stdin, stopped_at: None, records, printed, worker: None, ended: false })
    }

    /// Asks for SIGTERM, a grace period and SIGKILL. [`Message::Exited`] follows in bounded time.
    pub fn stop(&mut self) {
        self.keeper_stdin = None;
        self.stopped_at.get_or_insert_with(Instant::now);
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// What has come since the last call.
    pub fn messages(&mut self) -> Vec<Message> {
        if self.ended {
            return Vec::new();
        }
        let mut messages = Vec::new();
        let mut exit = None;
        for line in self.records.take() {
            match serde_json::from_str(&line).unwrap_or(Message::Printed(line)) {
                Message::Exited(reported) => exit = Some(reported),
                message => {
                    if let Message::Started { pid } = message {
                        self.worker = Pid::from_raw(pid as i32);
                    }
                    messages.push(message);
                }
            }
        }
        let overdue = self.stopped_at.is_some_and(|at| at.elapsed() > worker::STOP_LIMIT + Duration::from_secs(5));
        if exit.is_some() {
            let _ = self.keeper.wait();
        } else if self.records.pipe.is_none() || overdue {
            exit = Some(self.without_keeper());
        }
        messages.extend(self.printed.take().into_iter().map(Message::Printed));
        if let Some(exit) = exit {
            self.ended = true;
            messages.extend(self.printed.take().into_iter().map(Message::Printed));
            messages.push(Message::Exited(exit));
        }
        messages
    }

    /// The keeper was killed or is stuck, so its worker's group is ended from here.
    fn without_keeper(&mut self) -> ProcessExit {
        if let Some(worker) = self.worker {
            let _ = kill_process_group(worker, Signal::KILL);
        }
        let _ = self.keeper.kill();
        let status = self.keeper.wait().ok();
        let (code, signal) = status.map_or((None, None), |status| (status.code(), status.signal()));
        ProcessExit { code, signal, survivors: Vec::new() }
    }
}

/// Sleeps until one of `children` has output, a signal comes, or `limit` has passed.
pub fn wait_for_any<'a>(children: impl IntoIterator<Item = &'a Child>, limit: Duration) {
    let pipes = children.into_iter().filter(|child| !child.ended).flat_map(|child| [&child.records, &child.printed]);
    let mut ready: Vec<_> = pipes.filter_map(|lines| Some(PollFd::new(lines.pipe.as_ref()?, PollFlags::IN))).collect();
    let _ = poll(&mut ready, Timespec::try_from(limit).ok().as_ref());
}

/// A pipe, read as lines without blocking.
struct Lines {
    /// `None` once it has closed.
    pipe: Option<PipeReader>,
    partial: Vec<u8>,
    limit: usize,
}

impl Lines {
    fn new(pipe: Option<OwnedFd>, limit: usize) -> io::Result<Self> {
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pipe: pipe.map(PipeReader::from), partial: Vec::new(), limit })
    }

    fn take(&mut self) -> Vec<String> {
        let Some(pipe) = &self.pipe else { return Vec::new() };
        let known = self.partial.len();
        match pipe.take(BATCH_BYTES).read_to_end(&mut self.partial) {
            Ok(count) if count as u64 == BATCH_BYTES => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        let whole = match self.partial[known..].iter().rposition(|&byte| byte == b'\n') {
            _ if self.pipe.is_none() => self.partial.len(),
            Some(last) => known + last + 1,
            None if self.partial.len() > self.limit => self.partial.len(),
            None => 0,
        };
        let lines = self.partial[..whole].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let lines = lines.map(|line| String::from_utf8_lossy(line).into_owned()).collect();
        self.partial.drain(..whole);
        lines
    }
}

//! The supervisor's end of one child. Nothing here blocks on the child, however much or little it writes.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ChildStdin, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::base::sys::process::descendants_of;
use crate::run::worker::{self, Message, ProcessExit, Task};

/// A longer line is cut in pieces, so that a child cannot fill the supervisor's memory.
const RECORD_LIMIT: usize = 8 << 20;
const PRINTED_LIMIT: usize = 16 << 10;

/// The most that one call reads from a pipe, so that a flood cannot keep the supervisor from its timers.
const BATCH_BYTES: u64 = 64 << 10;

/// Dropping it ends the child and all its descendants, without waiting for them.
pub struct Child {
    reaper: process::Child,
    /// The keeper stops its worker when this closes.
    keeper_stdin: Option<ChildStdin>,
    stopped_at: Option<Instant>,
    records: Lines,
    printed: Lines,
    worker: Option<Pid>,
    /// As the keeper or the reaper has reported it.
    exit: Option<ProcessExit>,
    ended: bool,
}

impl Child {
    pub fn spawn(task: &Task) -> io::Result<Self> {
        let mut line = serde_json::to_vec(task)?;
        line.push(b'\n');
        let mut command = worker::reaper_command();
        // In a group of its own, Ctrl-C reaches the supervisor alone.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut reaper = command.spawn()?;
        let records = Lines::new(reaper.stdout.take().map(OwnedFd::from), RECORD_LIMIT)?;
        let printed = Lines::new(reaper.stderr.take().map(OwnedFd::from), PRINTED_LIMIT)?;
        let mut keeper_stdin = reaper.stdin.take();
        // A keeper that died before reading this shows up as an exit.
        let _ = keeper_stdin.as_mut().map(|keeper_stdin| keeper_stdin.write_all(&line));
        Ok(Self { reaper, keeper_stdin, stopped_at: None, records, printed, worker: None, exit: None, ended: false })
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
        for line in self.records.take() {
            match serde_json::from_str(&line).unwrap_or(Message::Printed(line)) {
                Message::Exited(reported) => _ = self.exit.get_or_insert(reported),
                message => {
                    if let Message::Started { pid } = message {
                        self.worker = Pid::from_raw(pid as i32);
                    }
                    messages.push(message);
                }
            }
        }
        let exit = self.final_exit();
        messages.extend(self.printed.take().into_iter().map(Message::Printed));
        if let Some(exit) = exit {
            self.ended = true;
            messages.extend(self.printed.take().into_iter().map(Message::Printed));
            messages.push(Message::Exited(exit));
        }
        messages
    }

    /// How the worker ended, once the reaper and the keeper have gone too, or can do no more.
    fn final_exit(&mut self) -> Option<ProcessExit> {
        let overdue = self.stopped_at.is_some_and(|at| at.elapsed() > worker::STOP_LIMIT + Duration::from_secs(5));
        let has_survivors = self.exit.as_ref().is_some_and(|exit| !exit.survivors.is_empty());
        let reaper_has_ended = matches!(self.reaper.try_wait(), Ok(Some(_)));
        if self.records.pipe.is_some() && !overdue && !has_survivors {
            if reaper_has_ended {
                self.stop();
            }
            return None;
        }
        if self.records.pipe.is_some() && !reaper_has_ended {
            descendants_of(Pid::from_child(&self.reaper))
                .iter()
                .for_each(|left| _ = kill_process(left.pid, Signal::KILL));
            let _ = self.reaper.kill();
        }
        let status = self.reaper.wait().ok();
        match self.exit.take() {
            Some(exit) if has_survivors || status.is_some_and(|status| status.success()) => Some(exit),
            reported => {
                // With neither of the two left, only the worker's own group can still be found.
                if let Some(worker) = self.worker.filter(|_| reported.is_none()) {
                    let _ = kill_process_group(worker, Signal::KILL);
                }
                let code = status.and_then(|status| status.code()).filter(|code| *code != 0);
                let signal = status.and_then(|status| status.signal());
                Some(ProcessExit { code, signal, of_keeper: true, survivors: Vec::new() })
            }
        }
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

//! The process between a supervisor and its worker. When the worker ends, or the supervisor closes its pipe by
//! choice or by dying, the keeper ends everything below itself.
//!
//! It is a subreaper, so a grandchild that calls `setsid` and loses its parent still descends from it.
//!
//! A keeper can be killed too, so above it stands a reaper: the same code, which ends what its keeper has left.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::ProcessExit;
use crate::base::sys::process::descendants;

/// From SIGTERM to SIGKILL. Nothing may outlive its supervisor by 3 s.
const GRACE: Duration = Duration::from_millis(1500);

/// From SIGKILL to giving up. A driver takes seconds to release a large context, and one that is stuck never does.
const KILL_WAIT: Duration = Duration::from_secs(20);

/// The longest that a keeper takes to end once it is told to.
pub const STOP_LIMIT: Duration = GRACE.saturating_add(KILL_WAIT);

pub struct Keeper {
    /// The worker, or for a reaper the keeper.
    child: Pid,
    /// Readable after any of our signals.
    wake: UnixStream,
    told_to_stop: Arc<AtomicBool>,
    exit: ProcessExit,
}

impl Keeper {
    /// Starts `command` in a process group of its own, and gives its stdin if that is piped.
    pub fn start(command: &mut Command) -> io::Result<(Self, Option<ChildStdin>)> {
        set_child_subreaper(Some(getpid()))?;
        let (wake, waker) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        let told_to_stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP] {
            if signal != SIGCHLD {
                signal_hook::flag::register(signal, told_to_stop.clone())?;
            }
            signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        // `reap` waits for every child.
        let mut child = command.process_group(0).spawn()?;
        Ok((
            Self { child: Pid::from_child(&child), wake, told_to_stop, exit: ProcessExit::default() },
            child.stdin.take(),
        ))
    }

    /// Waits for the worker or the supervisor to end, then leaves nothing behind.
    pub fn keep(mut self) -> ProcessExit {
        let stdin = io::stdin();
        while self.reap() && self.exit == ProcessExit::default() && !self.told_to_stop.load(Ordering::SeqCst) {
            let mut ready = [PollFd::new(&stdin, PollFlags::IN), PollFd::new(&self.wake, PollFlags::IN)];
            // The supervisor sends nothing after the task, so all that can happen on stdin is its end.
            if poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty() {
                break;
            }
        }
        if self.reap() {
            // A stopped process acts on SIGTERM only once it runs again.
            signal_all(&[Signal::TERM, Signal::CONT]);
            self.all_end_within(GRACE, &[]);
        }
        self.kill_all()
    }

    /// As a reaper: waits for the keeper to end, and kills what it has left. A request to stop is passed on to it.
    pub fn wait_for_keeper(mut self) -> ProcessExit {
        while self.reap() && self.exit == ProcessExit::default() {
            if self.told_to_stop.swap(false, Ordering::SeqCst) {
                let _ = kill_process(self.child, Signal::TERM);
            }
            let _ = poll(&mut [PollFd::new(&self.wake, PollFlags::IN)], None);
        }
        self.kill_all()
    }

    fn kill_all(mut self) -> ProcessExit {
        if !self.all_end_within(KILL_WAIT, &[Signal::KILL]) {
            let named = descendants().into_iter().map(|left| format!("{} (pid {})", left.name, left.pid));
            self.exit.survivors = named.collect();
        }
        self.exit
    }

    /// Sends `signals` afresh each time, since a process may fork while it is being killed.
    fn all_end_within(&mut self, limit: Duration, signals: &[Signal]) -> bool {
        let began = Instant::now();
        while self.reap() {
            if began.elapsed() > limit {
                return false;
            }
            if !signals.is_empty() {
                signal_all(signals);
            }
            let _ =
                poll(&mut [PollFd::new(&self.wake, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 }));
        }
        true
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        let _ = self.wake.read(&mut [0; 256]);
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.child => {
                    (self.exit.code, self.exit.signal) = (status.exit_status(), status.terminating_signal());
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

fn signal_all(signals: &[Signal]) {
    for process in descendants() {
        for &signal in signals {
            let _ = kill_process(process.pid, signal);
        }
    }
}

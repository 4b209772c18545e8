//! Hosts over OpenSSH, one connection each. It carries the start script, the binary if needed and the request to
//! the host, and then the records back. When it closes, the run on the host stops.

use std::io::{BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use rustix::process::{Pid, Signal, kill_process_group};

use super::invocation::Invocation;
use super::outcome::{HostOutcome, RecentOutput};
use super::protocol::{Control, Message, RunLocation};
use super::tracker::HostTracker;
use crate::results::record::{Host, HostStatus};
use crate::run::runner::Stop;
use crate::run::ssh::{Greeting, LOGIN_LIMIT, connect, greet, launch, wire};

/// Each connection takes three file descriptors, and the usual limit is 1,024.
const MAX_CONNECTIONS: usize = 200;

/// The delay between two logins. A jump host drops connections when more than ten are logging in at once.
const STAGGER: Duration = Duration::from_millis(50);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long a host may take to send its records after a stop, or to disconnect after its last message.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(60);

/// ssh exits with this if it fails itself, and otherwise with the remote command's code.
const SSH_FAILED: i32 = 255;

/// ssh's message is the only way to tell this failure from others.
const UNKNOWN_HOST_KEY: &str = "Host key verification failed";
const JUMP_HOST_CLOSED: [&str; 2] = ["kex_exchange_identification: Connection closed", "by UNKNOWN port 65535"];

/// What a connection's thread tells the main thread.
enum Update {
    Running,
    Output(String),
    Ended(HostOutcome),
}

pub fn drive(tracker: &mut HostTracker, pending: &[usize], config: Option<&Utf8Path>, stop: &Stop) {
    let hosts: Vec<_> = pending.iter().map(|&index| (index, tracker.host(index).clone())).collect();
    let (invocation, next) = (tracker.invocation.clone(), AtomicUsize::new(0));
    let (updates, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for thread_index in 0..hosts.len().min(MAX_CONNECTIONS) {
            let (updates, hosts, next, invocation) = (updates.clone(), &hosts, &next, &*invocation);
            scope.spawn(move || {
                thread::sleep(STAGGER * thread_index as u32);
                while let Some((index, host)) = hosts.get(next.fetch_add(1, SeqCst)) {
                    let (reached, request_sent) = Default::default();
                    let connection =
                        Connection { index: *index, host, invocation, updates: &updates, reached, request_sent };
                    let outcome =
                        connection.run(config, stop).unwrap_or_else(|why| HostOutcome::new(HostStatus::Down, why));
                    connection.notify(Update::Ended(outcome));
                }
            });
        }
        drop(updates);
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok((index, Update::Running)) => tracker.set(index, HostStatus::Running, None),
                Ok((index, Update::Output(line))) => tracker.relay_output(index, &line),
                Ok((index, Update::Ended(outcome))) => tracker.end(index, outcome),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            tracker.save_when_due();
        }
    });
}

/// The ssh connection to one host.
struct Connection<'a> {
    index: usize,
    host: &'a Host,
    invocation: &'a Invocation,
    updates: &'a Sender<(usize, Update)>,
    /// The start script has sent its first message.
    reached: AtomicBool,
    /// The whole request has been sent.
    request_sent: AtomicBool,
}

impl Connection<'_> {
    fn notify(&self, update: Update) {
        let _ = self.updates.send((self.index, update));
    }

    fn run(&self, config: Option<&Utf8Path>, stop: &Stop) -> Result<HostOutcome, String> {
        if stop.signal().is_some() {
            return Ok(HostOutcome::new(HostStatus::Interrupted, "it was not begun"));
        }
        let mut ssh = connect(config, &self.host.name)?;
        let pipes = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take());
        let (Some(input), Some(output), Some(errors)) = pipes else { return Err("ssh has no pipes".into()) };
        let (stderr_sender, stderr_lines) = mpsc::channel();
        // It is never joined: a connection that ssh keeps for reuse may hold this pipe for hours.
        thread::spawn(move || {
            let mut errors = BufReader::new(errors);
            std::iter::from_fn(|| wire::read_line(&mut errors)).try_for_each(|(line, _)| stderr_sender.send(line))
        });
        let mut recent = RecentOutput::default();
        let (reported, code) = thread::scope(|scope| {
            let exchange = scope.spawn(|| self.exchange_messages(&input, output));
            let code = self.wait_for_exit(
                &mut ssh,
                &input,
                stop,
                || exchange.is_finished(),
                |limit| self.relay_stderr(&stderr_lines, &mut recent, limit),
            );
            (exchange.join().unwrap_or(Ok(None)), code)
        });
        self.relay_stderr(&stderr_lines, &mut recent, 5 * POLL_INTERVAL);
        let of_records = self.invocation.report(self.host).filter(|outcome| outcome.status.is_finished());

        let (reached, request_sent) = (self.reached.load(SeqCst), self.request_sent.load(SeqCst));
        let recent = recent.text_or("it ended without a word");
        Ok(match (reported, code) {
            // Only the controller has the earlier runs, so only its outcome includes the gate's verdict.
            (Ok(Some(outcome)), _) => of_records.filter(|_| outcome.status.is_finished()).unwrap_or(outcome),
            (Err(why), _) => HostOutcome::new(HostStatus::CutOff, why),
            _ if stop.signal().is_some() => HostOutcome::new(HostStatus::Interrupted, "the connection was closed"),
            (_, None) if !reached => HostOutcome::new(HostStatus::Down, "its login did not finish"),
            (_, Some(SSH_FAILED)) if !reached && recent.contains(UNKNOWN_HOST_KEY) => HostOutcome::new(
                HostStatus::Down,
                format!("{recent} Check its key, and any jump host's, with `ssh {}`", self.host.name),
            ),
            (_, Some(SSH_FAILED)) if !reached => HostOutcome::new(HostStatus::Down, recent),
            (_, Some(SSH_FAILED) | None) => {
                HostOutcome::new(HostStatus::CutOff, format!("the connection was lost: {recent}"))
            }
            _ if request_sent => {
                HostOutcome::new(HostStatus::CutOff, format!("echolock ended there before its run did: {recent}"))
            }
            _ => HostOutcome::new(HostStatus::Unusable, recent),
        })
    }

    /// Passes on the host's stderr until it closes, or `limit` has passed.
    fn relay_stderr(&self, stderr_lines: &Receiver<String>, recent: &mut RecentOutput, limit: Duration) {
        let until = Instant::now() + limit;
        while let Some(Ok(line)) =
            until.checked_duration_since(Instant::now()).map(|left| stderr_lines.recv_timeout(left))
        {
            let Some(line) = Some(line.trim()).filter(|line| !line.is_empty()) else { continue };
            // These follow a jump host's own reason, and would push it out.
            if recent.is_empty() || !JUMP_HOST_CLOSED.iter().any(|text| line.contains(text)) {
                recent.push(line);
            }
            // Earlier lines are not shown: they are a login banner, or an error that will become the host's reason.
            if self.request_sent.load(SeqCst) {
                self.notify(Update::Output(line.into()));
            }
        }
    }

    /// Waits for ssh to end, and gives its exit code. It has none if it had to be killed.
    fn wait_for_exit(
        &self,
        ssh: &mut Child,
        input: &ChildStdin,
        stop: &Stop,
        exchange_ended: impl Fn() -> bool,
        mut relay: impl FnMut(Duration),
    ) -> Option<i32> {
        let (began, mut shutdown_began) = (Instant::now(), None);
        loop {
            let poll_began = Instant::now();
            relay(POLL_INTERVAL);
            thread::sleep(POLL_INTERVAL.saturating_sub(poll_began.elapsed()));
            if let Some(ended) = ssh.try_wait().transpose() {
                return ended.ok()?.code();
            }
            let (stopped, request_sent) = (stop.signal().is_some(), self.request_sent.load(SeqCst));
            if shutdown_began.is_none() && (stopped && request_sent || exchange_ended()) {
                let _ = Control::Stop.send(input);
                shutdown_began = Some(Instant::now());
            }
            let stuck = !self.reached.load(SeqCst) && began.elapsed() > LOGIN_LIMIT;
            if stopped && !request_sent || stuck || shutdown_began.is_some_and(|since| since.elapsed() > SHUTDOWN_LIMIT)
            {
                let _ = kill_process_group(Pid::from_child(ssh), Signal::KILL);
            }
        }
    }

    /// Answers the host's messages until it reports its outcome. Failed writes are ignored: the host then ends without
    /// an outcome, and that is reported.
    fn exchange_messages(&self, mut input: &ChildStdin, output: ChildStdout) -> Result<Option<HostOutcome>, String> {
        let mut output = BufReader::new(output);
        let is_ready = greet(input, &mut output, |greeting| match greeting {
            Greeting::Reached => self.reached.store(true, SeqCst),
            Greeting::SendBinary => {
                self.notify(Update::Output(format!("it has no echolock {}, so this one is copied", launch::VERSION)));
            }
            Greeting::Ready => {}
        })?;
        if !is_ready {
            return Ok(None);
        }
        let location = RunLocation::StateFolder(format!("{}-{}", self.invocation.token, self.host.folder));
        let _ = self.invocation.request_line(self.host, location).and_then(|request| input.write_all(&request));
        self.request_sent.store(true, SeqCst);
        self.notify(Update::Running);
        while let Some((line, _)) = wire::read_line(&mut output) {
            match wire::parse(&line) {
                Some(Message::File { name, bytes }) => {
                    self.invocation.store_file(self.host, &name, bytes, &mut output)?
                }
                Some(Message::Ended(outcome)) => {
                    let _ = Control::Received.send(input);
                    return Ok(Some(outcome));
                }
                None => {}
            }
        }
        Ok(None)
    }
}

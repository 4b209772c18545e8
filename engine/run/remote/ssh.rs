//! Hosts over OpenSSH, one connection each. It carries the start script, the binary if need be, the order, and then the
//! records back; when it ends, so does the run.

use std::io::{self, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use rustix::process::{Pid, Signal, kill_process_group};

use super::launch;
use super::protocol::{self, Ending, LastWords, Message, Place};
use super::roster::{Roster, Sitting};
use crate::results::record::{Host, HostStatus};
use crate::run::runner::{Error, Stop};

/// Each takes three descriptors, of the usual 1,024.
const MOST_AT_ONCE: usize = 200;

/// A jump host drops connections when more than ten are logging in at once.
const STAGGER: Duration = Duration::from_millis(50);

const TURN: Duration = Duration::from_millis(100);

/// From starting ssh to hearing from the start script. A login hangs on a home folder that does not answer.
const LOGIN_LIMIT: Duration = Duration::from_secs(180);

/// For a host to stop its step and send what it has, or to hang up when all is said.
const PARTING_LIMIT: Duration = Duration::from_secs(60);

/// What a run of many hosts needs whatever the user's config says: no prompt, no terminal, and none of the extras of
/// an interactive login.
const FIXED: [&str; 4] = ["BatchMode=yes", "RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no"];

/// Limits that OpenSSH lacks by default: how `ssh -G` shows each when it is not set, and what is used then.
const UNLESS_SET: [(&str, &str); 2] =
    [("connecttimeout none", "ConnectTimeout=30"), ("serveraliveinterval 0", "ServerAliveInterval=20")];

fn ssh(config: Option<&Utf8Path>) -> Command {
    let mut command = launch::tool("ssh");
    command.args(config.into_iter().flat_map(|config| ["-F", config.as_str()]));
    command
}

/// The user's settings for a host. No connection is made.
pub fn settings(config: Option<&Utf8Path>, host: &str) -> Result<String, Error> {
    launch::ask(ssh(config).args(["-T", "-G", "--", host]))
}

enum News {
    Running,
    Said(String),
    Ended(Ending),
}

pub fn drive(roster: &mut Roster, due: &[usize], config: Option<&Utf8Path>, stop: &Stop) {
    let hosts: Vec<_> = due.iter().map(|&at| (at, roster.host(at).clone())).collect();
    let (sitting, next) = (roster.sitting.clone(), AtomicUsize::new(0));
    let (tell, news) = mpsc::channel();
    thread::scope(|scope| {
        for lane in 0..hosts.len().min(MOST_AT_ONCE) {
            let (tell, hosts, next, sitting) = (tell.clone(), &hosts, &next, &*sitting);
            scope.spawn(move || {
                thread::sleep(STAGGER * lane as u32);
                while let Some((at, host)) = hosts.get(next.fetch_add(1, SeqCst)) {
                    let (reached, ordered) = Default::default();
                    let visit = Visit { at: *at, host, sitting, tell: &tell, reached, ordered };
                    let ending = visit.make(config, stop).unwrap_or_else(|why| Ending::new(HostStatus::Down, why));
                    visit.tell(News::Ended(ending));
                }
            });
        }
        drop(tell);
        loop {
            match news.recv_timeout(TURN) {
                Ok((at, News::Running)) => roster.set(at, HostStatus::Running, None),
                Ok((at, News::Said(line))) => roster.said(at, &line),
                Ok((at, News::Ended(ending))) => roster.end(at, ending),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            roster.save_when_due();
        }
    });
}

struct Visit<'a> {
    at: usize,
    host: &'a Host,
    sitting: &'a Sitting,
    tell: &'a Sender<(usize, News)>,
    reached: AtomicBool,
    /// The whole order has been sent.
    ordered: AtomicBool,
}

impl Visit<'_> {
    fn tell(&self, news: News) {
        let _ = self.tell.send((self.at, news));
    }

    fn connect(&self, config: Option<&Utf8Path>) -> Result<Child, String> {
        let settings = settings(config, &self.host.name).map_err(|error| error.to_string())?;
        let unset = UNLESS_SET.iter().filter(|(unset, _)| settings.lines().any(|line| line == *unset));
        let options = FIXED.into_iter().chain(unset.map(|(_, option)| *option));
        // Every login shell reads this line alike, fish and csh too.
        let start = format!("exec sh -s -- '{}'", launch::arguments().join("' '"));
        let mut command = ssh(config);
        command.args(options.flat_map(|option| ["-o", option])).args(["-T", "-x", "--", &self.host.name, &start]);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        started.map_err(|error| format!("cannot run ssh: {error}"))
    }

    fn make(&self, config: Option<&Utf8Path>, stop: &Stop) -> Result<Ending, String> {
        if stop.signal().is_some() {
            return Ok(Ending::new(HostStatus::Interrupted, "it was not begun"));
        }
        let mut ssh = self.connect(config)?;
        let pipes = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take());
        let (Some(input), Some(output), Some(errors)) = pipes else { return Err("ssh has no pipes".into()) };
        let (hear, heard) = mpsc::channel();
        // It is never joined: a connection that ssh keeps for reuse may hold this pipe for hours.
        thread::spawn(move || {
            let mut errors = BufReader::new(errors);
            std::iter::from_fn(|| protocol::read_line(&mut errors)).try_for_each(|(line, _)| hear.send(line))
        });
        let mut words = LastWords::default();
        let (told, code) = thread::scope(|scope| {
            let talk = scope.spawn(|| self.converse(&input, output));
            let code = self.attend(
                &mut ssh,
                &input,
                stop,
                || talk.is_finished(),
                |limit| self.relay(&heard, &mut words, limit),
            );
            (talk.join().unwrap_or(Ok(None)), code)
        });
        self.relay(&heard, &mut words, 5 * TURN);
        self.sitting.report(self.host);

        let (reached, ordered) = (self.reached.load(SeqCst), self.ordered.load(SeqCst));
        let words = words.or("it ended without a word");
        Ok(match (told, code) {
            (Ok(Some(ending)), _) => ending,
            (Err(why), _) => Ending::new(HostStatus::CutOff, why),
            _ if stop.signal().is_some() => Ending::new(HostStatus::Interrupted, "the connection was closed"),
            (_, None) if !reached => Ending::new(HostStatus::Down, "its login did not finish"),
            (_, Some(255)) if !reached && words.contains("Host key verification failed") => {
                Ending::new(HostStatus::Down, format!("{words} Check its key with `ssh {}`", self.host.name))
            }
            (_, Some(255)) if !reached => Ending::new(HostStatus::Down, words),
            (_, Some(255) | None) => Ending::new(HostStatus::CutOff, format!("the connection was lost: {words}")),
            _ if ordered => {
                Ending::new(HostStatus::CutOff, format!("echolock ended there before its run did: {words}"))
            }
            _ => Ending::new(HostStatus::Unusable, words),
        })
    }

    /// Passes on the host's stderr until it closes, or `limit` has passed.
    fn relay(&self, heard: &Receiver<String>, words: &mut LastWords, limit: Duration) {
        let until = Instant::now() + limit;
        while let Some(Ok(line)) = until.checked_duration_since(Instant::now()).map(|left| heard.recv_timeout(left)) {
            let Some(line) = Some(line.trim()).filter(|line| !line.is_empty()) else { continue };
            words.hear(line);
            // What comes earlier is a banner, or else will be the reason.
            if self.ordered.load(SeqCst) {
                self.tell(News::Said(line.into()));
            }
        }
    }

    /// Waits for ssh to end, and gives its exit code. It has none if it had to be killed.
    fn attend(
        &self,
        ssh: &mut Child,
        mut input: &ChildStdin,
        stop: &Stop,
        all_said: impl Fn() -> bool,
        mut relay: impl FnMut(Duration),
    ) -> Option<i32> {
        let (began, mut parting) = (Instant::now(), None);
        loop {
            let turn = Instant::now();
            relay(TURN);
            thread::sleep(TURN.saturating_sub(turn.elapsed()));
            if let Some(ended) = ssh.try_wait().transpose() {
                return ended.ok()?.code();
            }
            let (stopped, ordered) = (stop.signal().is_some(), self.ordered.load(SeqCst));
            if parting.is_none() && (stopped && ordered || all_said()) {
                let _ = input.write_all(format!("{}\n", protocol::STOP).as_bytes());
                parting = Some(Instant::now());
            }
            let stuck = !self.reached.load(SeqCst) && began.elapsed() > LOGIN_LIMIT;
            if stopped && !ordered || stuck || parting.is_some_and(|since| since.elapsed() > PARTING_LIMIT) {
                let _ = kill_process_group(Pid::from_child(ssh), Signal::KILL);
            }
        }
    }

    /// Answers the host until it says how it ended. A write that fails shows as its silence.
    fn converse(&self, mut input: &ChildStdin, output: ChildStdout) -> Result<Option<Ending>, String> {
        let _ = input.write_all(launch::SCRIPT.as_bytes());
        let mut output = BufReader::new(output);
        while let Some((line, _)) = protocol::read_line(&mut output) {
            match Message::parse(&line) {
                Some(Message::Reached) => self.reached.store(true, SeqCst),
                Some(Message::SendBinary) => {
                    self.tell(News::Said(format!("it has no echolock {}, so this one is copied", launch::VERSION)));
                    let mut binary = launch::own_binary().map_err(|error| format!("cannot read echolock: {error}"))?;
                    let _ = io::copy(&mut binary, &mut input);
                }
                Some(Message::Ready) => {
                    let place = Place::Own(format!("{}-{}", self.sitting.token, self.host.folder));
                    let _ = self.sitting.order(self.host, place).and_then(|order| input.write_all(&order));
                    self.ordered.store(true, SeqCst);
                    self.tell(News::Running);
                }
                Some(Message::File { name, bytes }) => self.sitting.take_file(self.host, &name, bytes, &mut output)?,
                Some(Message::Ended(ending)) => {
                    let _ = input.write_all(format!("{}\n", protocol::RECEIVED).as_bytes());
                    return Ok(Some(ending));
                }
                None => {}
            }
        }
        Ok(None)
    }
}

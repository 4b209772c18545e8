//! A service on another machine. An echolock there keeps it, and this worker passes the messages on. When the
//! connection closes or falls silent, that echolock ends the service.

use std::io::{BufReader, Write};
use std::process::{ChildStderr, ChildStdin, ChildStdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{Message, POLL, ServiceTask, StopSignals};
use crate::base::sys::now_ns;
use crate::measure::program::{Excerpt, plain_text, read_until_ended};
use crate::run::ssh::{self, LOGIN_LIMIT, wire};

/// Asks the host to stop the service. An empty line only shows that this end is still there.
pub const STOP_LINE: &str = "stop";
const HEARTBEAT: Duration = Duration::from_secs(2);

/// What the echolock on the host is asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoteService {
    pub task: ServiceTask,
    /// The controller's home folder.
    pub home: Option<Utf8PathBuf>,
}

enum Update {
    Reached,
    RequestSent,
    Message(Message),
}

pub fn run(task: &ServiceTask, host: &str, stop: &StopSignals, send: &mut dyn FnMut(Message)) -> Result<(), String> {
    let not_started = |why: String| format!("could not be started on {host}: {why}");
    let request = RemoteService { task: task.clone(), home: std::env::home_dir().and_then(|it| it.try_into().ok()) };
    let request = serde_json::to_string(&request).map_err(|error| not_started(error.to_string()))?;
    let mut ssh = ssh::connect(task.service.ssh_config.as_deref(), host).map_err(not_started)?;
    let (Some(input), Some(output), Some(errors)) = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take()) else {
        return Err(not_started("ssh has no pipes".into()));
    };
    let (input, has_ended, (sender, updates)) = (Arc::new(input), Arc::new(AtomicBool::new(false)), mpsc::channel());
    let (its_input, its_end) = (input.clone(), has_ended.clone());
    thread::spawn(move || exchange_messages(&request, &its_input, output, &sender));
    let errors = thread::spawn(move || read_errors(errors, &its_end));

    let (began, mut is_reached, mut next_line) = (Instant::now(), false, None);
    let (mut failure, mut has_asked) = (None, false);
    loop {
        match updates.recv_timeout(POLL) {
            Ok(Update::Reached) => is_reached = true,
            Ok(Update::RequestSent) => next_line = Some(Instant::now()),
            // The host's clock is not ours.
            Ok(Update::Message(Message::Event { event, .. })) => send(Message::Event { t_ns: now_ns(), event }),
            Ok(Update::Message(Message::Failed(why))) => _ = failure.get_or_insert(format!("on {host} {why}")),
            Ok(Update::Message(Message::Exited(exit))) => {
                let left =
                    (!exit.survivors.is_empty()).then(|| format!("on {host} left {}", exit.survivors.join(", ")));
                let unasked = (!stop.is_stopping()).then(|| format!("on {host} was lost: its worker {exit}"));
                return failure.or(left).or(unasked).map_or(Ok(()), Err);
            }
            Ok(Update::Message(Message::Started { .. })) | Err(RecvTimeoutError::Timeout) => {}
            Ok(Update::Message(message)) => send(message),
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if !is_reached && began.elapsed() > LOGIN_LIMIT {
            return Err(not_started("the login did not finish".into()));
        }
        let is_new_stop = stop.is_asked() && !has_asked;
        if next_line.is_some_and(|at| at <= Instant::now() || is_new_stop) {
            let _ = writeln!(&*input, "{}", if is_new_stop { STOP_LINE } else { "" });
            (next_line, has_asked) = (Some(Instant::now() + HEARTBEAT), has_asked || is_new_stop);
        }
    }
    let _ = ssh.wait();
    has_ended.store(true, SeqCst);
    let said = Excerpt::quote(&[("ssh output", &errors.join().unwrap_or_default())]);
    match failure {
        Some(why) => Err(why),
        None if stop.is_stopping() => Ok(()),
        None if next_line.is_some() => Err(format!("was lost with the connection to {host}{said}")),
        None => Err(format!("could not be started on {host}{said}")),
    }
}

fn exchange_messages(
    request: &str,
    mut input: &ChildStdin,
    output: ChildStdout,
    updates: &Sender<Update>,
) -> Option<()> {
    let mut output = BufReader::new(output);
    match ssh::greet(input, &mut output, |_| _ = updates.send(Update::Reached)) {
        Ok(is_ready) => is_ready.then_some(())?,
        Err(why) => return updates.send(Update::Message(Message::Failed(why))).ok(),
    }
    writeln!(input, "{request}").ok()?;
    updates.send(Update::RequestSent).ok()?;
    loop {
        if let Some(message) = wire::parse(&wire::read_line(&mut output)?.0) {
            updates.send(Update::Message(message)).ok()?;
        }
    }
}

/// A connection that ssh keeps for reuse may hold this pipe for hours, so its end is not waited for.
fn read_errors(errors: ChildStderr, has_ended: &AtomicBool) -> Excerpt {
    let mut excerpt = Excerpt::default();
    let _ = read_until_ended(errors, has_ended, |bytes| excerpt.push(&plain_text(bytes)));
    excerpt
}

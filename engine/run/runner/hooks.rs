//! `setup` and `teardown`: the user's programs around a plan.
//!
//! They do not run below a keeper. What one starts in the background on purpose, such as the server that a teardown
//! brings back, must outlive it. For the same reason their output goes to a file, and not to a pipe that would close.

use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::secrets::Secrets;
use super::{Error, Notice, Observer, Stop, duration};
use crate::base::model::{Finding, Hook, OutputStream, Plan, Severity};
use crate::base::units::format_seconds;
use crate::measure::program::{self, Excerpt, plain_text};
use crate::results::record::Event;

const POLL: Duration = Duration::from_millis(10);

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_millis(1500);

/// How much of the end of a program's output is read.
const OUTPUT_BYTES: u64 = 1 << 20;

/// Runs each `setup` in order, up to the first that fails. Gives what is to be recorded of them.
pub fn set_up(plan: &Plan, stop: &Stop, observer: Observer) -> Result<Vec<Event>, Error> {
    let mut events = Vec::new();
    for hook in &plan.setup {
        observer(Notice::Note(&format!("setup: running {:?}", hook.program.run)));
        let ran = run(hook, Some(stop), plan, &mut events);
        stop.signal().map_or(Ok(()), |signal| Err(Error::Interrupted(signal)))?;
        ran.map_err(|why| Error::Unavailable(format!("setup failed, so nothing was measured: {why}")))?;
    }
    Ok(events)
}

/// Runs every `teardown` in order, whatever fails and whatever signal comes.
pub fn tear_down(plan: &Plan, observer: Observer) -> Vec<Event> {
    let mut events = Vec::new();
    for hook in &plan.teardown {
        observer(Notice::Note(&format!("teardown: running {:?}", hook.program.run)));
        if let Err(why) = run(hook, None, plan, &mut events) {
            let message = format!("The teardown failed, so what the setup changed may not be undone: {why}");
            observer(Notice::Warning(&message));
            events.push(Event::Finding(Finding::new(Finding::TEARDOWN_FAILED, Severity::Fail, message)));
        }
    }
    events
}

/// With `stop`, a signal to echolock or its death ends the program.
fn run(hook: &Hook, stop: Option<&Stop>, plan: &Plan, events: &mut Vec<Event>) -> Result<(), String> {
    let (own, name) = (&hook.program, hook.program.name());
    let (secrets, mut started) = (Secrets::of(plan), program::command_event(own));
    secrets.hide_in_event(&mut started);
    events.push(started);
    let no_file = |error: io::Error| format!("cannot keep the output of {name:?} in a temporary file: {error}");
    let output = tempfile::tempfile().map_err(no_file)?;
    let mut command = own.command(&[]);
    command.stdout(output.try_clone().map_err(no_file)?).stderr(output.try_clone().map_err(no_file)?).process_group(0);
    let mut child = command.spawn().map_err(|error| program::cannot_start(own, &error))?;
    let watcher = stop.and_then(|_| end_if_echolock_dies(&child).ok());
    let failure = wait(&mut child, hook.timeout_s, stop).err();
    if let Some(mut watcher) = watcher {
        let _ = watcher.kill().and_then(|()| watcher.wait());
    }

    let size = output.metadata().map_err(no_file)?.len();
    let mut end = vec![0; size.min(OUTPUT_BYTES) as usize];
    output.read_exact_at(&mut end, size - size.min(OUTPUT_BYTES)).map_err(no_file)?;
    let (mut text, mut excerpt) = (plain_text(&end), Excerpt::default());
    // The program may just have written the key's file.
    Secrets::of(plan).hide_in_text(&mut text);
    excerpt.push(&text);
    events.extend(excerpt.event(OutputStream::Stdout));
    failure.map_or(Ok(()), |what| Err(format!("{name:?} {what}{}", Excerpt::quote(&[("output", &excerpt)]))))
}

/// Starts a shell that ends the process group of `child` if its stdin closes, as it does when echolock is killed.
fn end_if_echolock_dies(child: &Child) -> io::Result<Child> {
    let script = "read -r line; kill -TERM -$0 && sleep 1.5 && kill -KILL -$0";
    let mut watcher = Command::new("sh");
    watcher.args(["-c", script, &child.id().to_string()]).process_group(0);
    watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

fn wait(child: &mut Child, timeout_s: f64, stop: Option<&Stop>) -> Result<(), String> {
    let (began, group) = (Instant::now(), Pid::from_child(child));
    while began.elapsed() < duration(timeout_s) && stop.is_none_or(|stop| stop.signal().is_none()) {
        match child.try_wait().map_err(|error| format!("could not be waited for: {error}"))? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(format!("ended with {status}")),
            None => thread::sleep(POLL),
        }
    }
    let (_, stopped) = (kill_process_group(group, Signal::TERM), Instant::now());
    while stopped.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
        thread::sleep(POLL);
    }
    let _ = kill_process_group(group, Signal::KILL);
    Err(format!("did not end within its timeout of {}, and was stopped", format_seconds(timeout_s)))
}

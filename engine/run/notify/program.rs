//! Runs the user's program for one message: below a keeper, so that it leaves no process behind, and with a time limit.
//!
//! A keeper's tool takes only arguments. So the tool is echolock itself, which sets the folder, the environment and
//! stdin, and then replaces itself with the program.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGTERM;

use crate::base::model::Program;
use crate::run::runner::{self, Stop};

/// The hidden subcommand that leads to [`exec`].
pub const EXEC_COMMAND: &str = "__notify";

/// Two attempts fit in the 90 s that systemd gives a service to stop.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How much of a failed program's output is shown.
const LAST_LINES: usize = 3;
const LINE_CHARS: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Failed(String),
    #[error("was stopped by a signal to echolock")]
    Stopped,
}

#[derive(Serialize, Deserialize)]
struct Request {
    program: Program,
    input: String,
}

pub fn run(program: &Program, variables: BTreeMap<String, String>, input: String, stop: &Stop) -> Result<(), Failure> {
    let mut program = program.clone();
    program.env.extend(variables);
    let not_run = |why: String| Failure::Failed(format!("could not be run: {why}"));
    let request = serde_json::to_string(&Request { program, input }).map_err(|error| not_run(error.to_string()))?;
    let words = vec!["/proc/self/exe".into(), EXEC_COMMAND.into(), request];

    let (began, give_up) = (Instant::now(), Stop::default());
    let ran = thread::scope(|scope| {
        let running = scope.spawn(|| runner::run_tool(words, &give_up));
        while !running.is_finished() {
            if began.elapsed() > TIME_LIMIT || stop.signal().is_some() {
                give_up.request(SIGTERM);
            }
            thread::sleep(POLL_INTERVAL);
        }
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let ran = ran.map_err(not_run)?;
    let last_lines = ran.printed[ran.printed.len().saturating_sub(LAST_LINES)..].iter();
    let output: String = last_lines.map(|line| format!(": {line:.LINE_CHARS$}")).collect();
    match give_up.signal() {
        None if ran.succeeded() => Ok(()),
        None => Err(Failure::Failed(format!("{}{}", ran.ending, output.trim_end_matches('.')))),
        Some(_) if stop.signal().is_some() => Err(Failure::Stopped),
        Some(_) => Err(Failure::Failed(format!("did not end within {} s, and was stopped", TIME_LIMIT.as_secs()))),
    }
}

/// Replaces this process with the program of `request`. It returns only if that cannot be started.
pub fn exec(request: &str) -> io::Result<std::convert::Infallible> {
    let Request { program: Program { run, env, dir }, input } = serde_json::from_str(request)?;
    let (name, args) = run.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input.as_bytes())?;
    drop(writer);
    let mut command = Command::new(if name.contains('/') { dir.join(name) } else { name.into() });
    let error = command.args(args).envs(env).current_dir(&dir).stdin(reader).exec();
    Err(io::Error::new(error.kind(), format!("cannot start {name} in {dir}: {error}")))
}

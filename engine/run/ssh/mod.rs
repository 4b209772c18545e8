//! Starts echolock on another machine over the system's OpenSSH, for a fleet's run or for a service.

pub mod launch;
pub mod wire;

use std::io::{self, BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use camino::Utf8Path;
use serde::{Deserialize, Serialize};

use self::launch::ToolError;
use crate::base::sys;

/// From starting ssh to the start script's first message. A login can hang, as on an NFS home folder that is down.
pub const LOGIN_LIMIT: Duration = Duration::from_secs(180);

/// What echolock needs whatever the user's config says: no prompt, no terminal, and none of the extras of
/// an interactive login.
const FIXED_OPTIONS: [&str; 4] =
    ["BatchMode=yes", "RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no"];

/// Timeouts that OpenSSH lacks by default: the line of `ssh -G` that shows each as unset, and the option that we then
/// add.
const DEFAULT_TIMEOUTS: [(&str, &str); 2] =
    [("connecttimeout none", "ConnectTimeout=30"), ("serveraliveinterval 0", "ServerAliveInterval=20")];

/// What a host says before it has its request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    /// The start script is running.
    Reached,
    /// The host has no echolock of this version, and waits for a copy on stdin.
    SendBinary,
    /// The agent is running, and waits for its request.
    Ready,
}

fn ssh(config: Option<&Utf8Path>) -> Command {
    // The ssh that a ProxyJump starts gets none of our options. With no terminal and no askpass, it cannot prompt either.
    let mut command = Command::new("ssh");
    sys::process::without_terminal(&mut command).env("SSH_ASKPASS", "false");
    command.args(config.into_iter().flat_map(|config| ["-F", config.as_str()]));
    command
}

/// The user's settings for a host. No connection is made.
pub fn settings(config: Option<&Utf8Path>, host: &str) -> Result<String, ToolError> {
    // Under BatchMode, Debian's ssh shows a ServerAliveInterval of 300 s as though the user had set it.
    launch::stdout_of(ssh(config).args(["-o", "BatchMode=no", "-T", "-G", "--", host]), "OpenSSH's client")
}

/// Starts ssh, with all three streams piped. [`greet`] comes next.
pub fn connect(config: Option<&Utf8Path>, host: &str) -> Result<Child, String> {
    let settings = settings(config, host).map_err(|error| error.to_string())?;
    let unset = DEFAULT_TIMEOUTS.iter().filter(|(unset, _)| settings.lines().any(|line| line == *unset));
    let options = FIXED_OPTIONS.into_iter().chain(unset.map(|(_, option)| *option));
    // Every login shell reads this line alike, fish and csh too.
    let start = format!("exec sh -s -- '{}'", launch::arguments().join("' '"));
    let mut command = ssh(config);
    command.args(options.flat_map(|option| ["-o", option])).args(["-T", "-x", "--", host, &start]);
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    started.map_err(|error| format!("cannot run ssh: {error}"))
}

/// Sends the start script, and the binary if the host asks for it. Returns whether the agent now waits for its request.
/// Failed writes are ignored: the host then ends, and its stderr says why.
pub fn greet(
    mut input: impl Write,
    output: &mut impl BufRead,
    mut on_greeting: impl FnMut(Greeting),
) -> Result<bool, String> {
    let _ = input.write_all(launch::SCRIPT.as_bytes());
    while let Some((line, _)) = wire::read_line(output) {
        let Some(greeting) = wire::parse(&line) else { continue };
        on_greeting(greeting);
        match greeting {
            Greeting::Reached => {}
            Greeting::SendBinary => {
                let mut binary = launch::own_binary().map_err(|error| format!("cannot read echolock: {error}"))?;
                let _ = io::copy(&mut binary, &mut input);
            }
            Greeting::Ready => return Ok(true),
        }
    }
    Ok(false)
}

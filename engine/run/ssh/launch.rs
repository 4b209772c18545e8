//! How echolock is started on a host, and how ssh and Slurm's commands are run on the controller.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The hidden subcommand that [`SCRIPT`] ends in.
pub const HOST_COMMAND: &str = "__host";

pub const SCRIPT: &str = include_str!("start.sh");

/// The running binary, even if its file has since been replaced.
const OWN_BINARY: &str = "/proc/self/exe";

pub fn own_binary() -> io::Result<File> {
    File::open(OWN_BINARY)
}

/// The file name for a copy of this build on a host, and its size in bytes.
pub fn copy_name_and_size() -> (String, u64) {
    let (bytes, built) = fs::metadata(OWN_BINARY).map_or((0, 0), |file| (file.len(), file.mtime()));
    (format!("echolock-{VERSION}-{}-{bytes:x}-{built:x}", std::env::consts::ARCH), bytes)
}

/// The first four arguments of [`SCRIPT`]. None holds a quote, or any text of the user's.
pub fn arguments() -> [String; 4] {
    let (name, bytes) = copy_name_and_size();
    [VERSION.into(), format!("Linux {}", std::env::consts::ARCH), name, bytes.to_string()]
}

/// A command in a process group of its own, so that Ctrl-C reaches echolock alone.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.process_group(0);
    command
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{0}")]
    NotStarted(String),
    #[error("{0}")]
    Failed(String),
}

/// Runs a tool and gives its stdout. If it cannot be started, the user is told to install `package`.
pub fn stdout_of(command: &mut Command, package: &str) -> Result<String, ToolError> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command
        .output()
        .map_err(|error| ToolError::NotStarted(format!("cannot run {name}: {error}; this needs {package}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr).lines().collect::<Vec<_>>().join("; ");
    Err(ToolError::Failed(match stderr.trim() {
        "" => format!("{name} ended with {}", output.status),
        stderr if stderr.starts_with(&name) => stderr.to_owned(),
        stderr => format!("{name}: {stderr}"),
    }))
}

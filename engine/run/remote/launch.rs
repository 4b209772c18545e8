//! How echolock is started on a host, and how the outside tools are run here.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::run::runner::Error;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The hidden subcommand that [`SCRIPT`] ends in.
pub const HOST_COMMAND: &str = "__host";

pub const SCRIPT: &str = include_str!("start.sh");

/// This very binary, even if its file has since been replaced.
const OWN_BINARY: &str = "/proc/self/exe";

pub fn own_binary() -> io::Result<File> {
    File::open(OWN_BINARY)
}

/// What a copy of this build is called, and its size.
pub fn copy() -> (String, u64) {
    let (bytes, built) = fs::metadata(OWN_BINARY).map_or((0, 0), |file| (file.len(), file.mtime()));
    (format!("echolock-{VERSION}-{}-{bytes:x}-{built:x}", std::env::consts::ARCH), bytes)
}

/// The first four arguments of [`SCRIPT`]. None holds a quote, or any text of the user's.
pub fn arguments() -> [String; 4] {
    let (name, bytes) = copy();
    [VERSION.into(), format!("Linux {}", std::env::consts::ARCH), name, bytes.to_string()]
}

/// In a group of its own, so that Ctrl-C reaches echolock alone.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.process_group(0);
    command
}

/// What a tool prints. One that is missing is `Unavailable`, and one that complains is `Invalid`.
pub fn ask(command: &mut Command) -> Result<String, Error> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| {
        let package = if name == "ssh" { "OpenSSH's client" } else { "Slurm's commands, as a login node has them" };
        Error::Unavailable(format!("cannot run {name}: {error}; this needs {package}"))
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr).lines().collect::<Vec<_>>().join("; ");
    Err(Error::Invalid(match said.trim() {
        "" => format!("{name} ended with {}", output.status),
        said if said.starts_with(&name) => said.to_owned(),
        said => format!("{name}: {said}"),
    }))
}

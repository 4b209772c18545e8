//! The messages between the controller, which the user started, and the agent on a host. All of the user's text travels
//! in the [`AgentRequest`], as JSON on stdin, so no shell ever reads it.
//!
//! The two ends may be different builds of one version, so nothing here may change how it is serialised.

use std::io::{self, BufRead, Read, Write};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::outcome::HostOutcome;
use crate::base::model::Plan;
use crate::results::record::{self, HostFlags};

/// Begins each message, to tell it from whatever a login script prints.
const MARK: &str = "@echolock ";

/// A longer line is read in pieces.
const LINE_LIMIT: u64 = 64 << 10;

/// The files that a host returns. The controller makes the summary and the reports from them. The manifest is last, so
/// that it never lists a step whose records have not arrived.
pub const RUN_FILES: [&str; 6] = [
    record::PROBE_FILE,
    record::SAMPLES_FILE,
    record::KERNEL_FILE,
    record::STDERR_FILE,
    record::ENV_FILE,
    record::MANIFEST_FILE,
];

/// What the controller asks a host to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentRequest {
    pub plan: Plan,
    pub flags: HostFlags,
    pub retry: bool,
    /// The controller's home folder.
    pub home: Option<Utf8PathBuf>,
    #[serde(rename = "place")]
    pub location: RunLocation,
    /// Part of this run has come back already, so it must not start over.
    pub begun: bool,
}

/// Where a host keeps its run.
#[derive(Debug, Serialize, Deserialize)]
pub enum RunLocation {
    /// Under this name in the user's state folder. The files are sent on stdout.
    #[serde(rename = "own")]
    StateFolder(String),
    /// In this folder, which the controller can read directly.
    #[serde(rename = "shared")]
    SharedFolder(Utf8PathBuf),
}

/// A line that the controller may send over ssh after its request.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Control {
    /// Stop the run. Closing stdin does that too.
    Stop,
    /// Every file has arrived, so the host may remove its copy.
    Received,
}

impl Control {
    pub fn send(self, mut to: impl Write) -> io::Result<()> {
        to.write_all(format!("{self}\n").as_bytes())
    }
}

/// A line that a host sends to the controller.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The start script is running.
    Reached,
    /// The host has no echolock of this version, and waits for a copy on stdin.
    SendBinary,
    /// The agent is running, and waits for its request.
    Ready,
    /// The contents of one of the [`RUN_FILES`] follow this line.
    File {
        name: String,
        bytes: u64,
    },
    Ended(HostOutcome),
}

impl Message {
    pub fn send(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(format!("\n{MARK}{}\n", serde_json::to_string(self)?).as_bytes())?;
        out.flush()
    }

    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.strip_prefix(MARK)?).ok()
    }
}

/// The next line with its newline, if it has one, and its length in bytes. `None` at the end.
pub fn read_line(from: &mut impl BufRead) -> Option<(String, u64)> {
    let mut line = Vec::new();
    let count = from.take(LINE_LIMIT).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
    Some((String::from_utf8_lossy(&line).into_owned(), count as u64))
}

/// The run directory in a host's folder, if one has been made yet.
pub fn run_in(folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().ok()?.flatten().filter(|entry| !entry.file_name().starts_with('.'));
    entries.map(|entry| entry.into_path()).find(|path| !path.is_symlink() && path.join(record::MANIFEST_FILE).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::record::HostStatus;

    /// A host may run any build that has the same version number, so these spellings cannot change.
    #[test]
    fn messages_are_spelt_as_released() {
        let ended = Message::Ended(HostOutcome::new(HostStatus::CutOff, "why"));
        for (message, text) in [
            (Message::Reached, r#""reached""#),
            (Message::SendBinary, r#""send_binary""#),
            (Message::Ready, r#""ready""#),
            (Message::File { name: "env.json".into(), bytes: 7 }, r#"{"file":{"name":"env.json","bytes":7}}"#),
            (ended, r#"{"ended":{"status":"cut_off","reason":"why"}}"#),
        ] {
            let mut sent = Vec::new();
            message.send(&mut sent).unwrap();
            assert_eq!(String::from_utf8(sent).unwrap(), format!("\n@echolock {text}\n"));
        }
        assert_eq!(["stop", "received"].map(str::parse), [Ok(Control::Stop), Ok(Control::Received)]);
        let locations = [RunLocation::StateFolder("a".into()), RunLocation::SharedFolder("/b".into())];
        assert_eq!(serde_json::to_string(&locations).unwrap(), r#"[{"own":"a"},{"shared":"/b"}]"#);
    }
}

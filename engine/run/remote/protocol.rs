//! The messages between the controller, which the user started, and the agent on a host. All of the user's text travels
//! in the [`AgentRequest`], as JSON on stdin, so no shell ever reads it.
//!
//! The two ends may be different builds of one version, so nothing here may change how it is serialised.

use std::io::{self, Write};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::outcome::HostOutcome;
use crate::base::model::Plan;
use crate::results::record::{self, HostFlags};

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

/// A line that a host sends to the controller, once it has its request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The contents of one of the [`RUN_FILES`] follow this line.
    File {
        name: String,
        bytes: u64,
    },
    Ended(HostOutcome),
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
    use crate::run::ssh::{Greeting, wire};

    /// A host may run any build that has the same version number, so these spellings cannot change.
    #[test]
    fn messages_are_spelt_as_released() {
        let ended = Message::Ended(HostOutcome::new(HostStatus::CutOff, "why"));
        let greetings = [Greeting::Reached, Greeting::SendBinary, Greeting::Ready];
        assert_eq!(serde_json::to_string(&greetings).unwrap(), r#"["reached","send_binary","ready"]"#);
        for (message, text) in [
            (Message::File { name: "env.json".into(), bytes: 7 }, r#"{"file":{"name":"env.json","bytes":7}}"#),
            (ended, r#"{"ended":{"status":"cut_off","reason":"why"}}"#),
        ] {
            let mut sent = Vec::new();
            wire::send(&message, &mut sent).unwrap();
            assert_eq!(String::from_utf8(sent).unwrap(), format!("\n@echolock {text}\n"));
        }
        assert_eq!(["stop", "received"].map(str::parse), [Ok(Control::Stop), Ok(Control::Received)]);
        let locations = [RunLocation::StateFolder("a".into()), RunLocation::SharedFolder("/b".into())];
        assert_eq!(serde_json::to_string(&locations).unwrap(), r#"[{"own":"a"},{"shared":"/b"}]"#);
    }
}

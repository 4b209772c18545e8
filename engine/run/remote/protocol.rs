//! What passes between echolock here and echolock on a host. All of the user's text travels in the [`Order`], as JSON
//! on stdin, so no shell ever reads it.

use std::io::{self, BufRead, Read, Write};

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::base::model::{Plan, Severity, StepStatus};
use crate::results::record::{self, HostFlags, HostStatus, StepState, Summary};
use crate::results::store;
use crate::run::runner::DID_NOT_FIT;

/// Tells a message from whatever a login script prints.
const MARK: &str = "@echolock ";

/// A longer line is read in pieces.
const LINE_LIMIT: u64 = 64 << 10;

/// The lines that may follow an order over ssh. The end of stdin stops a run too.
pub const STOP: &str = "stop";
pub const RECEIVED: &str = "received";

/// What comes back; the rest is derived again here. The manifest is last, so it is never ahead of its records.
pub const RUN_FILES: [&str; 6] = [
    record::PROBE_FILE,
    record::SAMPLES_FILE,
    record::KERNEL_FILE,
    record::STDERR_FILE,
    record::ENV_FILE,
    record::MANIFEST_FILE,
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub plan: Plan,
    pub flags: HostFlags,
    pub retry: bool,
    /// The sender's home folder.
    pub home: Option<Utf8PathBuf>,
    pub place: Place,
    /// Part of this run has come back already, so it must not start over.
    pub begun: bool,
}

/// Where a host keeps its run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Under this name in the user's state folder. The files are sent on stdout.
    Own(String),
    /// In a folder that the sender reads for itself.
    Shared(Utf8PathBuf),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The start script runs.
    Reached,
    SendBinary,
    /// echolock runs, and reads its order.
    Ready,
    /// So many bytes follow the line.
    File {
        name: String,
        bytes: u64,
    },
    Ended(Ending),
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

/// The next line with its newline, if it has one, and the bytes that it took. `None` at the end.
pub fn read_line(from: &mut impl BufRead) -> Option<(String, u64)> {
    let mut line = Vec::new();
    let count = from.take(LINE_LIMIT).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
    Some((String::from_utf8_lossy(&line).into_owned(), count as u64))
}

/// The last things that a host said, which are the reason if it then falls silent.
#[derive(Debug, Default)]
pub struct LastWords(Vec<String>);

impl LastWords {
    pub fn hear(&mut self, line: &str) {
        self.0.drain(..self.0.len().saturating_sub(1));
        self.0.push(line.to_owned());
    }

    pub fn or(&self, silence: &str) -> String {
        if self.0.is_empty() { silence.into() } else { self.0.join("; ") }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub status: HostStatus,
    pub reason: Option<String>,
}

impl Ending {
    /// A reason is cut to what one message can hold.
    pub fn new(status: HostStatus, reason: impl std::fmt::Display) -> Self {
        Self { status, reason: Some(reason.to_string().chars().take(2000).collect()) }
    }

    /// Of a run that no supervisor is writing.
    pub fn of_run(dir: &Utf8Path, summary: &Summary) -> Self {
        let did_not_fit = |state: &StepState| state.reason.as_deref().is_some_and(|why| why.starts_with(DID_NOT_FIT));
        let is_open =
            |state: &StepState| matches!(state.status, None | Some(StepStatus::Incomplete)) || did_not_fit(state);
        let open = store::read_manifest(dir, crate::probes::registry())
            .map(|manifest| manifest.steps.into_iter().find(is_open));
        let first = |severity| summary.findings.iter().find(|finding| finding.severity == severity);
        match (open, first(Severity::Fail)) {
            (Err(error), _) => Self::new(HostStatus::Interrupted, error),
            (Ok(Some(state)), _) => {
                let why = state.reason.as_deref().unwrap_or("it was not reached");
                let status = if did_not_fit(&state) { HostStatus::Busy } else { HostStatus::Interrupted };
                Self::new(status, format!("{} is left: {why}", state.step.id))
            }
            (_, Some(finding)) => Self::new(HostStatus::Failed, &finding.message),
            (_, None) => match first(Severity::Warn) {
                Some(warning) => Self::new(HostStatus::Ok, &warning.message),
                None => Self { status: HostStatus::Ok, reason: None },
            },
        }
    }
}

/// The run directory in a host's folder, if it has come as far as one.
pub fn run_in(folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().ok()?.flatten().filter(|entry| !entry.file_name().starts_with('.'));
    entries.map(|entry| entry.into_path()).find(|path| !path.is_symlink() && path.join(record::MANIFEST_FILE).is_file())
}

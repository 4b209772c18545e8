//! What the user's program is told of one change: variables for its environment, and a short text for its stdin.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ending, PlanState};
use crate::report::plain;
use crate::results::record::GateVerdict;

/// The text fits in one page of a pipe, so writing it never waits for a reader.
const TEXT_BYTES: usize = 4000;
const LINE_BYTES: usize = 400;
const MAX_LINES: usize = 6;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    time: Timestamp,
    plan: String,
    host: String,
    verdict: PlanState,
    previous: Option<PlanState>,
    exit_code: Option<u8>,
    dir: Option<Utf8PathBuf>,
    gate: Option<GateVerdict>,
    failed_hosts: Vec<String>,
    lines: Vec<String>,
}

fn cut(mut text: String, most_bytes: usize) -> String {
    if text.len() > most_bytes {
        text.truncate(text.floor_char_boundary(most_bytes - '…'.len_utf8()));
        text.push('…');
    }
    text
}

fn one_line(text: &str) -> String {
    cut(plain(text), LINE_BYTES)
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Message {
    pub fn new(plan: &str, previous: Option<PlanState>, ending: &Ending) -> Self {
        let mut lines: Vec<String> = ending.lines.iter().take(MAX_LINES).map(|line| one_line(line)).collect();
        lines.extend((ending.lines.len() > MAX_LINES).then(|| format!("And {} more.", ending.lines.len() - MAX_LINES)));
        Self {
            time: Timestamp::now(),
            plan: one_line(plan),
            host: one_line(&rustix::system::uname().nodename().to_string_lossy()),
            verdict: ending.verdict,
            previous,
            exit_code: ending.exit_code,
            // Absolute, since the program runs in another folder.
            dir: ending.dir.as_ref().map(|dir| camino::absolute_utf8(dir).unwrap_or_else(|_| dir.clone())),
            gate: ending.gate,
            failed_hosts: ending.failed_hosts.clone(),
            lines,
        }
    }

    pub fn title(&self) -> String {
        let before = self.previous.filter(|previous| *previous != self.verdict);
        let before = or_empty(before.map(|previous| format!(" (was {previous})")));
        format!("{} on {}: {}{before}", self.plan, self.host, self.verdict)
    }

    /// Each is always set, so that none is inherited from an outer echolock, and `set -u` is safe.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let variables = [
            ("VERDICT", self.verdict.to_string()),
            ("PREVIOUS", self.previous.map_or("none".into(), |previous| previous.to_string())),
            ("PLAN", self.plan.clone()),
            ("HOST", self.host.clone()),
            ("RUN_DIR", or_empty(self.dir.as_ref())),
            ("EXIT_CODE", or_empty(self.exit_code)),
            ("GATE", or_empty(self.gate)),
            ("FAILED_HOSTS", self.failed_hosts.join(",")),
            ("TIME", format!("{:.0}", self.time)),
            ("TITLE", self.title()),
        ];
        variables.into_iter().map(|(name, value)| (format!("ECHOLOCK_{name}"), value)).collect()
    }

    /// `missed` are earlier messages that could not be sent by themselves.
    pub fn text(&self, missed: &[Self]) -> String {
        let mut lines = vec![self.title()];
        lines.extend(self.lines.iter().cloned());
        lines.push(format!("{:.0} {}", self.time, one_line(&or_empty(self.dir.as_ref()))).trim_end().to_owned());
        lines.extend(missed.iter().rev().map(|old| format!("Not delivered at {:.0}: {}", old.time, old.title())));
        cut(lines.join("\n"), TEXT_BYTES - 1) + "\n"
    }
}

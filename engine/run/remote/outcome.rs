//! How a host's run ended: its status, and the reason to show for it.

use camino::Utf8Path;
use serde::{Deserialize, Serialize};

use crate::base::model::{Severity, StepStatus};
use crate::results::record::{HostStatus, StepCause, StepState, Summary};
use crate::results::store;

/// A reason is cut to this many characters, so that it fits in one message.
const MAX_REASON_CHARS: usize = 2000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostOutcome {
    pub status: HostStatus,
    pub reason: Option<String>,
}

/// Why `resume` still has a step to run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Unfinished {
    /// It was not reached, or it was cut short.
    Interrupted,
    /// It was skipped because too little memory was free.
    DidNotFit,
}

impl Unfinished {
    fn of(state: &StepState) -> Option<Self> {
        match state.status {
            None | Some(StepStatus::Incomplete) => Some(Self::Interrupted),
            Some(_) => (state.cause == Some(StepCause::DidNotFit)).then_some(Self::DidNotFit),
        }
    }

    fn host_status(self) -> HostStatus {
        match self {
            Self::Interrupted => HostStatus::Interrupted,
            Self::DidNotFit => HostStatus::Busy,
        }
    }
}

impl HostOutcome {
    pub fn new(status: HostStatus, reason: impl std::fmt::Display) -> Self {
        Self { status, reason: Some(reason.to_string().chars().take(MAX_REASON_CHARS).collect()) }
    }

    /// The outcome of the run in `dir`, which must no longer be running.
    pub fn of_run(dir: &Utf8Path, summary: &Summary) -> Self {
        let manifest = match store::read_manifest(dir, crate::probes::registry()) {
            Ok(manifest) => manifest,
            Err(error) => return Self::new(HostStatus::Interrupted, error),
        };
        if let Some((state, cause)) = manifest.steps.iter().find_map(|state| Some((state, Unfinished::of(state)?))) {
            let why = state.reason.as_deref().unwrap_or("it was not reached");
            return Self::new(cause.host_status(), format!("{} is left: {why}", state.step.id));
        }
        let first = |severity| summary.findings.iter().find(|finding| finding.severity == severity);
        match (first(Severity::Fail), first(Severity::Warn)) {
            (Some(failure), _) => Self::new(HostStatus::Failed, &failure.message),
            (None, Some(warning)) => Self::new(HostStatus::Ok, &warning.message),
            (None, None) => Self { status: HostStatus::Ok, reason: None },
        }
    }
}

/// The last two lines that a host printed. They are the reason if it ends without reporting an outcome.
#[derive(Debug, Default)]
pub struct RecentOutput(Vec<String>);

impl RecentOutput {
    pub fn push(&mut self, line: &str) {
        self.0.drain(..self.0.len().saturating_sub(1));
        self.0.push(line.to_owned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lines joined into one, or `default` if there are none.
    pub fn text_or(&self, default: &str) -> String {
        if self.0.is_empty() { default.into() } else { self.0.join("; ") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status_for_step(status: Option<&str>, cause: Option<&str>) -> Option<HostStatus> {
        let state = json!({
            "id": "a/idle/r1", "kind": "probe", "after": [], "entry": "a", "point": 0, "device": 0, "condition": "idle",
            "repeat": 1, "ran_on": 0, "status": status, "reason": "any text", "cause": cause, "shared": false,
        });
        Unfinished::of(&serde_json::from_value(state).unwrap()).map(Unfinished::host_status)
    }

    #[test]
    fn a_host_is_unfinished_if_a_step_was_cut_short_or_did_not_fit() {
        assert_eq!(status_for_step(None, None), Some(HostStatus::Interrupted));
        assert_eq!(status_for_step(Some("incomplete"), None), Some(HostStatus::Interrupted));
        assert_eq!(status_for_step(Some("skipped"), Some("did_not_fit")), Some(HostStatus::Busy));
        assert_eq!(status_for_step(Some("skipped"), None), None);
        assert_eq!(status_for_step(Some("skipped"), Some("from_a_later_version")), None);
    }
}

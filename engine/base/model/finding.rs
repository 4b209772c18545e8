//! What a run has to tell its reader.

use serde::{Deserialize, Serialize};

/// Ordered with the most severe first. Only `Fail` changes the exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Hash, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Fail,
    Warn,
    Note,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// A stable snake_case word for scripts, such as `wrong_answer`.
    pub kind: String,
    pub severity: Severity,
    /// What happened, the likely cause and the next step, on one line. Further lines quote a program's output.
    pub message: String,
}

impl Finding {
    // Any probe may name a kind of its own. These are the kinds that other code looks for.
    pub const CLOCK_STUCK_LOW: &str = "clock_stuck_low";
    pub const INCOMPLETE: &str = "incomplete";
    pub const TEARDOWN_FAILED: &str = "teardown_failed";
    pub const RECORDS_MISSING: &str = "records_missing";
    /// A gate has failed the run.
    pub const REGRESSION: &str = "regression";
    /// The kinds that say why a run stopped early.
    pub const EARLY_STOPS: [&str; 3] = ["deadline", "disk_full", "gpu_busy"];
    pub const SHARED_GPU: &str = "shared_gpu";
    pub const THROTTLED: &str = "throttled";

    pub fn new(kind: &str, severity: Severity, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), severity, message: message.into() }
    }
}

/// How far a result can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Verified,
    /// Measured, with no oracle to check it.
    Unverified,
    Wrong,
    Unsupported,
}

/// Parts a finding's message, or a step's reason, into its sentence and the output that it quotes.
pub fn split_output(message: &str) -> (&str, &str) {
    message.split_once('\n').unwrap_or((message, ""))
}

//! What a run has to tell its reader.

use serde::{Deserialize, Serialize};

use crate::base::lists::some_of;
use crate::base::units::capitalised;

/// The rows of evidence that one finding keeps.
const MAX_EVIDENCE: usize = 10;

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
    /// Of a health rule's finding: the parts of the message, and its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Box<Diagnosis>>,
    /// Of another finding with a list of evidence: the same for a report, with more of that list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Box<Parts>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    /// What happened, in one sentence.
    pub summary: String,
    /// What to do about it. It may be empty.
    pub remedy: String,
    pub evidence: Vec<Evidence>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// A result, a step or a time.
    pub subject: String,
    pub seen: String,
}

impl Evidence {
    /// The first few, for a message.
    pub fn in_a_line(all: &[Self]) -> String {
        some_of(&Vec::from_iter(all.iter().map(|it| format!("{} {}", it.subject, it.seen))), "; ")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// What is wrong, as a clause.
    pub summary: String,
    /// Lines after the first quote a log.
    pub evidence: String,
    pub cure: String,
    pub source: String,
}

impl Finding {
    // Any probe may name a kind of its own. These are the kinds that other code looks for.
    pub const CLOCK_STUCK_LOW: &str = "clock_stuck_low";
    pub const CLOCK_CAPPED: &str = "clock_capped";
    pub const POWER_BRAKE: &str = "power_brake";
    pub const INCOMPLETE: &str = "incomplete";
    pub const TEARDOWN_FAILED: &str = "teardown_failed";
    pub const RECORDS_MISSING: &str = "records_missing";
    pub const EXPECTATION_MISSED: &str = "expectation_missed";
    pub const NOTHING_MEASURED: &str = "nothing_measured";
    /// A gate has failed the run.
    pub const REGRESSION: &str = "regression";
    /// The kinds that say why a run stopped early.
    pub const EARLY_STOPS: [&str; 3] = ["deadline", "disk_full", "gpu_busy"];
    pub const SHARED_GPU: &str = "shared_gpu";
    pub const THROTTLED: &str = "throttled";

    pub fn new(kind: &str, severity: Severity, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), severity, message: message.into(), diagnosis: None, parts: None }
    }

    /// `summary` has no full stop.
    pub fn with_parts(self, summary: &str, mut evidence: Vec<Evidence>, remedy: &str) -> Self {
        let more = evidence.split_off(evidence.len().min(MAX_EVIDENCE)).len();
        evidence.extend((more > 0).then(|| Evidence { subject: format!("and {more} more"), seen: String::new() }));
        Self {
            parts: Some(Box::new(Parts { summary: format!("{summary}."), remedy: remedy.into(), evidence })),
            ..self
        }
    }

    /// With a message that is made of its parts.
    pub fn listing(kind: &str, severity: Severity, summary: &str, evidence: Vec<Evidence>, remedy: &str) -> Self {
        let message = format!("{summary}: {}. {remedy}", Evidence::in_a_line(&evidence));
        Self::new(kind, severity, message).with_parts(summary, evidence, remedy)
    }

    /// A probe's finding with one piece of evidence, a clause. The analysis names the step's entry as its subject.
    pub fn observed(kind: &str, severity: Severity, summary: &str, seen: &str, remedy: &str) -> Self {
        let evidence = vec![Evidence { subject: String::new(), seen: seen.into() }];
        let message = format!("{summary}: {seen}. {remedy}");
        Self::new(kind, severity, message.trim_end()).with_parts(summary, evidence, remedy)
    }

    /// As a report lays it out. A finding that has only a message is its own summary.
    pub fn to_parts(&self) -> Parts {
        match (&self.parts, self.diagnosis.as_deref()) {
            (Some(parts), _) => (**parts).clone(),
            (None, Some(Diagnosis { summary, evidence, cure, source })) => {
                let rows = [("seen", split_output(evidence).0), ("source", source)];
                let evidence =
                    rows.map(|(subject, seen)| Evidence { subject: subject.into(), seen: seen.into() }).into();
                Parts { summary: capitalised(format!("{summary}.")), remedy: cure.clone(), evidence }
            }
            (None, None) => {
                Parts { summary: split_output(&self.message).0.into(), remedy: String::new(), evidence: Vec::new() }
            }
        }
    }

    pub fn diagnosed(kind: &str, severity: Severity, diagnosis: Diagnosis) -> Self {
        let Diagnosis { summary, cure, source, .. } = &diagnosis;
        let (evidence, quoted) = diagnosis.evidence.split_at(split_output(&diagnosis.evidence).0.len());
        let message = capitalised(format!("{summary}. {evidence} {cure} Source: {source}.{quoted}"));
        Self { diagnosis: Some(Box::new(diagnosis)), ..Self::new(kind, severity, message) }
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

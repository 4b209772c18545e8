//! What a health rule comes to.

use crate::base::model::{Diagnosis, Finding, Severity};

/// Why a rule that needs work on the GPU was not checked, in a run that had none of that kind.
pub const NOT_LOADED: &str = "the run had no such load";

pub enum Outcome {
    /// The rule is for other hardware.
    NotApplicable,
    /// What was seen.
    Passed(String),
    /// Why nothing was.
    Unchecked(String),
    Found(Vec<Finding>),
}

impl Outcome {
    /// `found`, or else a pass.
    pub fn of(found: impl IntoIterator<Item = Finding>, seen: impl Into<String>) -> Self {
        let found = Vec::from_iter(found);
        if found.is_empty() { Self::Passed(seen.into()) } else { Self::Found(found) }
    }

    pub fn unchecked(why: impl Into<String>) -> Self {
        Self::Unchecked(why.into())
    }
}

impl From<Finding> for Outcome {
    fn from(finding: Finding) -> Self {
        Self::Found(vec![finding])
    }
}

/// A way in which a board is sick.
pub struct Fault {
    pub code: &'static str,
    pub cure: &'static str,
    /// Where its signature and its cure are from.
    pub source: &'static str,
}

impl Fault {
    /// `summary` is a clause, and `evidence` whole sentences. Lines after its first quote a log.
    pub fn found(&self, severity: Severity, summary: impl Into<String>, evidence: impl Into<String>) -> Finding {
        let (summary, evidence) = (summary.into(), evidence.into());
        Finding::diagnosed(
            self.code,
            severity,
            Diagnosis { summary, evidence, cure: self.cure.into(), source: self.source.into() },
        )
    }
}

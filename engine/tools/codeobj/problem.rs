//! Why a part of a file was not read, and where.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The most problems that are kept for one file or object.
const MAX_PROBLEMS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Damaged,
    /// It may be valid, but reading it would exceed a limit.
    Limit,
    /// It may be valid, but is in a format that we do not read.
    Unsupported,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub cause: Cause,
    pub reason: String,
    pub offset: u64,
    /// The decoded stream that `offset` counts in; null for the file itself.
    pub offset_in: Option<Arc<str>>,
}

impl Problem {
    fn new(cause: Cause, reason: impl fmt::Display) -> Self {
        Self { cause, reason: reason.to_string(), offset: 0, offset_in: None }
    }

    pub(super) fn damaged(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Damaged, reason)
    }

    pub(super) fn limit(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Limit, reason)
    }

    pub(super) fn unsupported(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Unsupported, reason)
    }

    /// The same problem, `offset` bytes further on.
    pub(super) fn at(self, offset: u64) -> Self {
        Self { offset: self.offset.saturating_add(offset), ..self }
    }

    /// Adds it to a list that is not yet full.
    pub(super) fn add_to(self, problems: &mut Vec<Self>) {
        if problems.len() < MAX_PROBLEMS {
            problems.push(self);
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at offset {:#x}", self.offset)?;
        self.offset_in.iter().try_for_each(|stream| write!(f, " of {stream}"))?;
        write!(f, ": {}", self.reason)
    }
}

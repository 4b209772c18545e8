//! The units of a schedule, and how they end.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Readable, and the same whatever happens to other entries.
    pub id: String,
    pub kind: StepKind,
    /// Ids of the steps that must end first.
    pub after: Vec<String>,
    #[serde(flatten)]
    pub cell: Cell,
}

/// One measurement's place in the plan. The steps of a cell are adjacent in a schedule.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    /// The entry's id.
    pub entry: String,
    /// An index into the entry's points.
    pub point: usize,
    /// An index into the entry's devices; 0 where it names none.
    pub device: usize,
    /// One of the entry's `pin_cpus`.
    pub cpu: Option<usize>,
    pub condition: String,
    /// From 1.
    pub repeat: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum StepKind {
    DropCaches,
    LoadWarmup,
    Probe,
    LoadStop,
    Settle,
    /// Each of these two is a cell by itself, of the service's entry. Its repeat counts the starts of that point.
    ServiceStart,
    ServiceStop,
}

impl StepKind {
    /// Whether such a step gives results.
    pub fn measures(self) -> bool {
        matches!(self, Self::Probe | Self::ServiceStart)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepStatus {
    Ok,
    VerifyFailed,
    Error,
    Timeout,
    /// Started, and cut short by a signal, a crash of the supervisor or a loss of power.
    Incomplete,
    Skipped,
    Unsupported,
}

//! The work that a plan gives a probe beside its parameters. Matches on these enums are exhaustive, so the compiler
//! lists what a new kind of work needs.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{Better, MetricSpec};

/// Which kind of [`Work`] a probe takes, and so which keys its entries may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum WorkKind {
    BuiltIn,
    Command,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredWork", into = "StoredWork")]
pub enum Work {
    /// The probe's own kernels.
    #[default]
    BuiltIn,
    Command(Command),
}

/// [`Work`] in a manifest: a key for each kind, of which one at most is set.
#[derive(Serialize, Deserialize)]
struct StoredWork {
    command: Option<Command>,
}

impl From<StoredWork> for Work {
    fn from(StoredWork { command }: StoredWork) -> Self {
        command.map_or(Self::BuiltIn, Self::Command)
    }
}

impl From<Work> for StoredWork {
    fn from(work: Work) -> Self {
        match work {
            Work::BuiltIn => Self { command: None },
            Work::Command(command) => Self { command: Some(command) },
        }
    }
}

impl Work {
    /// The metrics that the plan defines, beside those of the probe.
    pub fn metrics(&self) -> Vec<MetricSpec> {
        match self {
            Self::BuiltIn => Vec::new(),
            Self::Command(command) => Command::metric_specs(&command.metrics),
        }
    }

    /// The host memory that the plan says it takes.
    pub fn host_bytes(&self) -> Option<u64> {
        match self {
            Self::BuiltIn => None,
            Self::Command(command) => command.needs_memory_bytes,
        }
    }

    /// The user's program that it starts.
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::BuiltIn => None,
            Self::Command(command) => Some(&command.program),
        }
    }

    pub fn program_mut(&mut self) -> Option<&mut Program> {
        match self {
            Self::BuiltIn => None,
            Self::Command(command) => Some(&mut command.program),
        }
    }
}

/// A user's program, as an argument list. No shell sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Program {
    pub run: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The folder of the file that names it.
    pub dir: Utf8PathBuf,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    pub metrics: Vec<CommandMetric>,
    /// Patterns that its output must match. With none, its results are unverified.
    pub verify: Vec<(OutputStream, String)>,
    pub needs_memory_bytes: Option<u64>,
}

impl Command {
    /// The one result of a command that names no metric: how long it ran, in seconds. Lower is better.
    pub const WALL_TIME: &str = "wall_time";

    /// The results of a command that names these metrics.
    pub fn metric_specs(metrics: &[CommandMetric]) -> Vec<MetricSpec> {
        if metrics.is_empty() {
            return vec![MetricSpec::lower(Self::WALL_TIME, "s", "How long the program ran").headline()];
        }
        let spec = |metric: &CommandMetric| MetricSpec {
            better: Some(metric.better),
            ..MetricSpec::neutral(&metric.name, &metric.unit, "Read from the program's output").headline()
        };
        metrics.iter().map(spec).collect()
    }
}

/// Compiles a pattern for a command's output, in which `^` and `$` match at each line.
pub fn output_pattern(pattern: &str) -> Result<regex::Regex, String> {
    let why = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    regex::RegexBuilder::new(pattern).multi_line(true).build().map_err(why)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandMetric {
    pub name: String,
    pub pattern: String,
    pub stream: OutputStream,
    pub unit: String,
    pub better: Better,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

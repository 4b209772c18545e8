//! The work of a `command` entry: a program, and how to read its output.

use serde::{Deserialize, Serialize};

use super::{Better, Program};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    pub metrics: Vec<CommandMetric>,
    /// The known tool whose output this is. Its metrics come beside the plan's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<Tool>,
    /// Patterns that its output must match. With none, its results are unverified.
    pub verify: Vec<(OutputStream, String)>,
    pub needs_memory_bytes: Option<u64>,
}

/// The tools that `read` knows. Each is described by a file in `probes/command/tools`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Tool {
    LlamaBench,
    VllmBench,
    Fio,
    Iperf3,
    NcclTests,
    Perftest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandMetric {
    pub name: String,
    #[serde(flatten)]
    pub locator: Locator,
    /// Without one the last value counts, with a warning if the values differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pick: Option<Pick>,
    pub stream: OutputStream,
    pub unit: String,
    pub better: Better,
}

/// Where a metric's number is in the output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Locator {
    Pattern(String),
    /// A JSON Pointer.
    Json(String),
}

impl Locator {
    /// Its key in a plan, and that key's value.
    pub fn as_written(&self) -> (&'static str, &str) {
        match self {
            Self::Pattern(pattern) => ("pattern", pattern),
            Self::Json(pointer) => ("json", pointer),
        }
    }
}

/// Which value counts, where the output has several for one result.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Pick {
    First,
    Last,
    Min,
    Max,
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

/// Compiles a pattern for a program's output, in which `^` and `$` match at each line.
pub fn output_pattern(pattern: &str) -> Result<regex::Regex, String> {
    let why = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    regex::RegexBuilder::new(pattern).multi_line(true).build().map_err(why)
}

/// The named groups that hold a metric's number, and its unit.
pub const VALUE_GROUP: &str = "value";
pub const UNIT_GROUP: &str = "unit";

/// The groups of a metric's pattern that are case keys: every other named one, if one is named `value`.
pub fn case_groups(pattern: &regex::Regex) -> impl Iterator<Item = &str> {
    let has_value = pattern.capture_names().flatten().any(|name| name == VALUE_GROUP);
    pattern.capture_names().flatten().filter(move |name| has_value && ![VALUE_GROUP, UNIT_GROUP].contains(name))
}

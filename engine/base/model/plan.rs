//! A resolved plan: includes read, variables replaced, defaults applied, quantities in normal form. It is stored in
//! the manifest, and is all that `resume` needs.

use std::collections::BTreeMap;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{Backend, Better, Case, DeviceInfo, DeviceSelector, Params};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    pub version: u32,
    /// Text that the device's name must contain.
    pub board: Option<String>,
    pub policy: Policy,
    /// Every condition that an entry runs under, the built-in ones too.
    pub conditions: BTreeMap<String, Condition>,
    pub entries: Vec<Entry>,
    pub reports: Vec<ReportFile>,
}

impl Plan {
    /// Whether the device's name contains the plan's `board`, in any letter case.
    pub fn fits(&self, device: &DeviceInfo) -> bool {
        self.board.as_ref().is_none_or(|board| device.name.to_lowercase().contains(&board.to_lowercase()))
    }
}

/// The settings that hold for the whole plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub order: Order,
    /// Without one, each run draws its own for its data; a shuffled order then uses 0.
    pub seed: Option<u64>,
    pub when_busy: WhenBusy,
    pub max_busy_pct: f64,
    pub wait_limit_s: f64,
    pub deadline_s: Option<f64>,
    /// Without one: 10%, and at least 1 GiB.
    pub memory_floor: Option<Amount>,
    pub on_failure: OnFailure,
    pub sample_every_s: f64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            order: Order::Interleaved,
            seed: None,
            when_busy: WhenBusy::Refuse,
            max_busy_pct: 5.0,
            wait_limit_s: 600.0,
            deadline_s: None,
            memory_floor: None,
            on_failure: OnFailure::Continue,
            sample_every_s: 1.0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Bytes(u64),
    Percent(f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Interleaved,
    Grouped,
    Shuffled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenBusy {
    Refuse,
    Wait,
    Quiet,
    Share,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Continue,
    Stop,
}

/// One `probe` node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub probe: String,
    pub settings: Settings,
    /// One for each combination of swept values; just one without a sweep.
    pub points: Vec<Point>,
    /// Names in [`Plan::conditions`]. Never empty.
    pub under: Vec<String>,
    pub after: Vec<String>,
    pub drop_caches: bool,
    pub declared: Vec<Declared>,
    pub expect: Vec<Expectation>,
}

/// The defaults that an entry may override.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub backend: Backend,
    /// Measured one after another. Empty means the backend's first.
    pub devices: Vec<DeviceSelector>,
    pub repeats: u32,
    /// Without one: 3 × the estimate + 1 min, or 1 h for a command.
    pub timeout_s: Option<f64>,
    pub settle: Option<Settle>,
    pub pin_cpus: Vec<usize>,
    pub scratch_dir: Option<Utf8PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settle {
    Time { seconds: f64 },
    Temperature { below_c: f64, within_s: f64 },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// The swept values as step ids have them: `size=2GiB`. Empty without a sweep.
    #[serde(default)]
    pub label: String,
    pub swept: Case,
    /// Swept values included.
    pub params: Params,
    /// Set for the `command` probe alone.
    pub command: Option<Command>,
}

/// A user's program, as an argument list. No shell sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    pub verify: Vec<(Stream, String)>,
    pub needs_memory_bytes: Option<u64>,
}

/// The name of the probe that runs a [`Command`].
pub const COMMAND: &str = "command";

impl Command {
    /// The one result of a command that names no metric: how long it ran, in seconds. Lower is better.
    pub const WALL_TIME: &str = "wall_time";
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
    pub stream: Stream,
    pub unit: String,
    pub better: Better,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl std::fmt::Display for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(if *self == Self::Stdout { "stdout" } else { "stderr" })
    }
}

/// The name of the condition with no load, to which loaded results are compared.
pub const IDLE: &str = "idle";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub loads: Vec<Load>,
    /// How long the loads run, once on target, before the probe starts.
    pub warmup_s: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    #[serde(flatten)]
    pub kind: LoadKind,
    /// Empty means all allowed CPUs.
    pub cpus: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LoadKind {
    /// Keeps this share of its CPUs busy.
    Cpu {
        percent: f64,
    },
    /// Takes this many bytes, or fills until this percentage of the memory is in use; reads it over and over if `stream`.
    Mem {
        fill: Amount,
        stream: bool,
    },
    /// Checked reads and writes of a file in the scratch folder.
    Io {
        size_bytes: u64,
    },
    /// Checked work on the measured device, for this share of the time.
    Gpu {
        duty_pct: f64,
        size_bytes: u64,
        work: GpuWork,
    },
    Command {
        program: Program,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuWork {
    Memory,
    Matrix,
    /// Each in turn.
    Mixed,
}

/// The figure that a measurement is set against.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub metric: String,
    /// In the metric's unit.
    pub value: f64,
    pub source: Option<String>,
    /// It holds for the results whose case has these values.
    pub select: Case,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub metric: String,
    pub min: Option<Bound>,
    pub max: Option<Bound>,
    /// Makes a percentage one of the same result under this condition, not of the declared figure.
    pub of: Option<String>,
    pub under: Option<String>,
    /// Swept keys and case keys.
    pub select: Case,
    pub source: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// In the metric's unit.
    Value(f64),
    Percent(f64),
}

/// A further report, written inside the run directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportFile {
    pub file: Utf8PathBuf,
    /// Where the template was read from. What it includes or extends is looked for beside it.
    pub template: Utf8PathBuf,
    /// The template's text when the plan was resolved.
    pub source: String,
    /// The text of each file that it includes, extends or imports by a literal name, directly or through another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, String>,
}

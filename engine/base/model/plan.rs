//! A resolved plan: includes read, variables replaced, defaults applied, quantities in normal form. It is stored in
//! the manifest, and is all that `resume` needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::{
    Backend, Case, DeviceInfo, DeviceSelector, Needs, Params, ProbeSpec, Program, Room, ServedModel, ServicePoint,
    Sources, Work, WorkKind,
};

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
    /// Each `probe` node, and then each service that one of those names.
    pub entries: Vec<Entry>,
    /// Run in order before the guard and admission, and after the last step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Hook>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teardown: Vec<Hook>,
    pub reports: Vec<ReportFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// Runs when the plan starts to fail, or passes again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notify: Option<Program>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<Keep>,
    /// The value that each `var` had, for templates. All else has them in place already.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
}

/// A `setup` or a `teardown`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub program: Program,
    pub timeout_s: f64,
}

/// Judges each run against the plan's earlier runs in the same folder.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// The least worsening that is a regression.
    pub threshold_pct: f64,
}

impl Gate {
    pub const DEFAULT: Self = Self { threshold_pct: 2.0 };
}

/// How long the plan's runs are kept, in seconds from their start. `None` is for ever.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Keep {
    /// After this a run loses its records, and keeps its summary and reports.
    pub records_s: Option<f64>,
    pub runs_s: Option<f64>,
}

impl Plan {
    /// The entries that are not services.
    pub fn probes(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| !entry.is_service())
    }

    pub fn services(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_service())
    }

    /// Whether the device's name contains the plan's `board`, in any letter case.
    pub fn fits(&self, device: &DeviceInfo) -> bool {
        self.board.as_ref().is_none_or(|board| device.name.to_lowercase().contains(&board.to_lowercase()))
    }
}

/// The settings that hold for the whole plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub order: StepOrder,
    /// Without a seed, each run draws a random one for its data, and a shuffled order uses 0.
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
            order: StepOrder::Interleaved,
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

impl Amount {
    /// The memory floor on a host of `total_bytes`: `setting`, or else 10% and at least 1 GiB.
    pub fn floor_bytes(setting: Option<Self>, total_bytes: u64) -> u64 {
        match setting {
            Some(Self::Bytes(bytes)) => bytes,
            Some(Self::Percent(percent)) => (total_bytes as f64 * percent / 100.0) as u64,
            None => (total_bytes / 10).max(crate::base::units::GIB),
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepOrder {
    Interleaved,
    Grouped,
    Shuffled,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WhenBusy {
    Refuse,
    Wait,
    Quiet,
    Share,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OnFailure {
    Continue,
    Stop,
}

/// One `probe` node, or one `service`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// Its probe's spec, with the metrics that its own work adds.
    #[serde(rename = "probe")]
    pub spec: Arc<ProbeSpec>,
    pub settings: Settings,
    /// One for each combination of swept values; just one without a sweep.
    pub points: Vec<Point>,
    /// Names in [`Plan::conditions`]. Never empty.
    pub under: Vec<String>,
    pub after: Vec<String>,
    pub drop_caches: bool,
    pub declared: Vec<Declared>,
    pub expect: Vec<Expectation>,
    /// Of the user's kernels in its points.
    #[serde(default, skip_serializing_if = "Sources::is_empty")]
    pub sources: Sources,
}

impl Entry {
    pub fn is_service(&self) -> bool {
        self.spec.work == WorkKind::Service
    }

    /// Whether it belongs beside a server that already holds the GPU: it measures that, or the bandwidth for its ceiling.
    pub fn suits_resident_server(&self) -> bool {
        self.spec.measures_server || self.id.starts_with(super::MODEL_BANDWIDTH)
    }

    /// The points that have steps of their own. Where one step measures them all, the first stands for it.
    pub fn scheduled_points(&self) -> &[Point] {
        if self.spec.sweeps_in_one_step { &self.points[..self.points.len().min(1)] } else { &self.points }
    }

    /// What one step at this point takes, without the loads beside it.
    pub fn needs(&self, point: &Point, room: &Room) -> Needs {
        let own = |point: &Point| {
            let needs = (self.spec.needs)(&point.params, room);
            let needs =
                point.work.kernel().map_or(needs, |it| (self.spec.kernel_needs)(it, &point.params, room, needs));
            Needs { host_bytes: point.work.host_bytes().unwrap_or(needs.host_bytes), ..needs }
        };
        if !self.spec.sweeps_in_one_step {
            return own(point);
        }
        // The time of `needs` is the step's, and what a configuration adds to it comes on top.
        let shared_s = |point: &Point| (self.spec.needs)(&point.params, room).seconds;
        let added = self.points.iter().map(|point| (own(point), shared_s(point)));
        let added = added.map(|(needs, shared_s)| Needs { seconds: needs.seconds - shared_s, ..needs });
        added.fold(Needs { seconds: shared_s(point), ..Needs::default() }, Needs::then)
    }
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
    #[serde(flatten)]
    pub work: Work,
    /// Files whose identity each step records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub track: Vec<Utf8PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ServedModel>,
    /// The services that run beside it, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<ServicePoint>,
}

/// The name of the condition with no load, to which loaded results are compared.
pub const IDLE: &str = "idle";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub loads: Vec<Load>,
    /// How long the loads run, once on target, before the probe starts.
    pub warmup_s: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steady: Option<Steady>,
}

/// Lengthens a warm-up until the temperature has stayed within `range_c` for the whole of its last `warmup_s`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Steady {
    pub range_c: f64,
    pub within_s: f64,
}

impl Condition {
    pub fn longest_warmup_s(&self) -> f64 {
        self.steady.map_or(self.warmup_s, |steady| steady.within_s)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    #[serde(flatten)]
    pub kind: LoadKind,
    /// Empty means all allowed CPUs.
    pub cpus: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum_discriminants(name(LoadName), derive(strum::Display, strum::VariantArray, strum::VariantNames))]
#[strum_discriminants(
    strum(serialize_all = "snake_case"),
    doc = "A load's kind without its settings: the word after `load` in a plan."
)]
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
    /// Requests to an OpenAI-compatible server, without a pause. See [`ProbeSpec::endpoint_client`].
    Endpoint {
        params: Params,
    },
}

impl LoadKind {
    /// The user's program that it starts.
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Command { program } => Some(program),
            Self::Cpu { .. } | Self::Mem { .. } | Self::Io { .. } | Self::Gpu { .. } | Self::Endpoint { .. } => None,
        }
    }

    pub fn program_mut(&mut self) -> Option<&mut Program> {
        match self {
            Self::Command { program } => Some(program),
            Self::Cpu { .. } | Self::Mem { .. } | Self::Io { .. } | Self::Gpu { .. } | Self::Endpoint { .. } => None,
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GpuWork {
    Memory,
    Matrix,
    /// Memory and matrix work in turn.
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
    /// If set, a percentage is of the same result under this condition, and not of the declared figure.
    pub of: Option<String>,
    /// Or of the same result in this other entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of_entry: Option<String>,
    pub under: Option<String>,
    /// Swept keys and case keys.
    pub select: Case,
    pub source: Option<String>,
}

impl Expectation {
    /// The condition or the entry that its percentages are of, as a plan's `of` names either.
    pub fn base(&self) -> Option<&String> {
        self.of.as_ref().or(self.of_entry.as_ref())
    }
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

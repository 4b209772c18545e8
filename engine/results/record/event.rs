//! One line of a stream.

use serde::{Deserialize, Serialize};

use super::{FileIdentity, KernelEvent, Sample, StepCause, ToolVersion};
use crate::base::model::{Case, Clock, Finding, OutputStream, Params, Progress, StepStatus, Value, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    /// `CLOCK_MONOTONIC`, which starts again at each boot.
    pub t_ns: u64,
    /// An index into the manifest's boots. Records are ordered by this, then by `t_ns`.
    #[serde(default)]
    pub boot: u32,
    pub src: Source,
    #[serde(flatten)]
    pub event: Event,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// The step that it belongs to, or fell in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Record {
    pub fn new(t_ns: u64, src: Source, event: Event) -> Self {
        Self { v: super::VERSION, t_ns, boot: 0, src, event, probe: None, backend: None, run_id: None, step: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Probe,
    Runner,
    Sampler,
    Kernel,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    ProbeStart {
        params: Params,
    },
    ProbeEnd {
        status: StepStatus,
        failed_checks: u64,
    },
    /// Where `key` is a metric's name, the limit for those of its results whose case has these `tags`.
    Declared {
        key: String,
        value: Value,
        source: String,
        #[serde(default, skip_serializing_if = "Case::is_empty")]
        tags: Case,
    },
    Measure(Measure),
    /// Stands in the place of a series' summary when the series was wrong or could not be taken.
    Unmeasured {
        name: String,
        unit: String,
        tags: Case,
        verdict: Verdict,
        reason: String,
    },
    /// So much work was done in this time. With the power samples, it gives the metric `name`: joules for each unit.
    Work {
        name: String,
        tags: Case,
        work: f64,
        start_ns: u64,
        end_ns: u64,
    },
    /// What the entry's model reads for the `decode` result whose case has these `tags`.
    TokenReads {
        tags: Case,
        #[serde(flatten)]
        reads: TokenReads,
    },
    Check {
        name: String,
        pass: bool,
        detail: String,
    },
    Feature {
        feature: String,
        requested: bool,
        granted: bool,
        /// Null where it could not be tried.
        effect_observed: Option<bool>,
        evidence: String,
    },
    /// How a launch geometry was chosen: each candidate's median time in nanoseconds.
    Search {
        name: String,
        chosen: String,
        elapsed_ns: std::collections::BTreeMap<String, f64>,
    },
    /// What has become of one configuration, in a step that measures a whole sweep.
    Configuration(Progress),
    /// A user's program is about to start.
    Command {
        run: Vec<String>,
        dir: camino::Utf8PathBuf,
    },
    File(FileIdentity),
    Version(ToolVersion),
    /// What a user's program printed: `bytes` in all, of which `text` may leave out the middle.
    Output {
        stream: OutputStream,
        text: String,
        bytes: u64,
    },
    Finding(Finding),
    Note {
        message: String,
    },
    Error {
        message: String,
    },
    /// A step that is run again starts again: only what follows its last start counts.
    StepStart {},
    StepEnd {
        status: StepStatus,
        duration_s: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<StepCause>,
        /// Another process held the GPU during the step, or another run used its CPUs.
        #[serde(default)]
        shared: bool,
    },
    /// What a load had achieved at the end of its warm-up, or of the probe beside it.
    Load {
        /// Its kind: `cpu`, `mem`, `io`, `gpu`, `command` or `endpoint`.
        load: String,
        achieved: f64,
        target: Option<f64>,
        unit: String,
        on_target: bool,
        detail: String,
    },
    Sample(Box<Sample>),
    KernelEvent(KernelEvent),
    /// A type from a later version.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenReads {
    /// Tokens in the context.
    pub depth: u64,
    /// The least that one step reads, which gives each of `streams` a token.
    pub bytes: u64,
    pub streams: u64,
    pub cache_type: String,
    /// Of the whole model.
    pub tensor_bytes: u64,
}

/// With `rep`, one launch, stamped with the time at which it ended. Without, the median of its series.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub name: String,
    /// Null for an invalid launch.
    pub value: Option<f64>,
    pub unit: String,
    #[serde(default)]
    pub tags: Case,
    /// False for a launch that failed its oracle, and for a summary that had no oracle.
    #[serde(default)]
    pub verified: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rep: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_ns: Option<f64>,
    /// Why a launch's time cannot be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invalid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<Box<SeriesStats>>,
}

/// Of all the launches of a series, those left out of the file too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesStats {
    pub launches: u64,
    pub warmup_launches: u64,
    pub invalid_launches: u64,
    pub min: f64,
    pub p05: f64,
    pub p95: f64,
    pub max: f64,
    pub mean: f64,
    pub sd: Option<f64>,
    /// The value that held over wall time, with the time that other work took the device or the CPU counted in.
    pub sustained: Option<f64>,
    /// The value of the launch at the 99th percentile of time, which for a rate is a low one.
    pub p99: Option<f64>,
    /// When the first counted launch began, and the last one ended.
    pub start_ns: u64,
    pub end_ns: u64,
    pub clock: Clock,
    /// `precision`, `budget` or `count`.
    pub stopped_on: String,
    /// The bytes or operations that one launch counts.
    pub work: Option<f64>,
    /// The driver's reading of the clock while the series ran.
    pub sm_clock_mhz: Option<f64>,
    /// Whether the series kept the device busy, so that a low clock means something.
    pub loaded: bool,
}

/// Where a probe's events go, each with its `t_ns`.
pub type Sink<'a> = &'a mut dyn FnMut(u64, Event);

//! `summary.json`: a run's results and findings, derived from its records.

use serde::{Deserialize, Serialize};

use std::collections::HashSet;
use std::sync::Arc;

use super::{Baseline, Check, GateRecord, KernelLogState, ProgramSummary, RunStatus, TokenReads};
use crate::base::model::{
    Better, Case, CaseRole, DeviceInfo, Finding, MetricRole, Params, ProbeSpec, Severity, StepStatus, Verdict,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub v: u32,
    pub run_id: String,
    pub status: RunStatus,
    pub started: Option<jiff::Timestamp>,
    /// The plan's name.
    pub plan: String,
    /// `env.json` as it stands, or null.
    pub env: serde_json::Value,
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub results: Vec<RunResult>,
    #[serde(flatten)]
    pub about: About,
}

impl Summary {
    /// Whether a finding of severity `fail` makes the exit code 1.
    pub fn failed(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Fail)
    }

    /// Each entry and metric that is unsupported in every case. A step that is unsupported as a whole names no case.
    pub fn unsupported_metrics(&self) -> HashSet<(&String, &String)> {
        let of = |unsupported: bool| {
            let results = self.results.iter().filter(|result| (result.verdict == Verdict::Unsupported) == unsupported);
            results.map(|result| (&result.entry, &result.metric)).collect::<HashSet<_>>()
        };
        &of(true) - &of(false)
    }

    /// Whether it failed for another cause than its gate.
    pub fn failed_by_itself(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Fail && finding.kind != Finding::REGRESSION)
    }
}

/// What surrounded the results.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub description: Option<String>,
    /// The version that started the run; null for the Python echolock.
    pub echolock: Option<String>,
    pub host: Option<String>,
    pub duration_s: Option<f64>,
    pub devices: Vec<DeviceInfo>,
    /// For each of `devices`.
    pub under_load: Vec<UnderLoad>,
    /// The length of `probe.jsonl` when it was summarised.
    pub record_bytes: Option<u64>,
    /// The lengths of `samples.jsonl` and `kernel.jsonl` at that time.
    pub sample_bytes: Option<u64>,
    pub kernel_bytes: Option<u64>,
    /// Null for a plan without a gate, and for a run that did not finish.
    pub gate: Option<GateRecord>,
    pub steps: StepCounts,
    pub features: Vec<Feature>,
    pub programs: Vec<ProgramSummary>,
    pub tunings: Vec<Tuning>,
    /// What the probes remarked on.
    pub notes: Vec<Note>,
    pub kernel_log: KernelLogState,
    pub kernel_events: Vec<KernelEventCount>,
    pub not_watched: Vec<String>,
    /// What the health rules passed, or could not check. What they found is among the findings.
    pub checks: Vec<Check>,
}

/// The fastest of a kernel's configurations that do the same work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub entry: String,
    pub condition: String,
    /// What tells it from the entry's other tunings, such as a swept size. The winner and the ties have the other keys.
    pub case: Case,
    pub winner: Case,
    /// From launches that did not choose it.
    pub duration_us: f64,
    pub ties: Vec<Case>,
    /// The configurations that have a figure, and those that do not.
    pub measured: usize,
    pub failed: usize,
    /// All of this in a few sentences.
    pub text: String,
}

/// How a device ran while it was measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct UnderLoad {
    /// The median while it was busy.
    pub sm_clock_mhz: Option<f64>,
    pub hottest_c: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepCounts {
    pub planned: usize,
    pub ok: usize,
    /// The steps that ended otherwise. Those that never started are in neither.
    pub other: Vec<StepOutcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepOutcome {
    pub step: String,
    pub status: StepStatus,
    pub reason: Option<String>,
}

/// One metric of one entry, in one case and under one condition, over all of its repeats.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub entry: String,
    /// Its entry's spec; in a summary that was read from JSON, its probe's.
    #[serde(rename = "probe")]
    pub spec: Arc<ProbeSpec>,
    pub backend: String,
    pub metric: String,
    pub case: Case,
    pub params: Params,
    pub condition: String,
    pub unit: String,
    /// Of the repeats. Null unless the verdict is `verified` or `unverified`.
    pub median: Option<f64>,
    /// The 95% interval over repeats; null with one.
    pub ci: Option<[f64; 2]>,
    /// The sustained value and the p99 of the launches, each as the median over repeats. Null unless launches were timed.
    #[serde(default)]
    pub sustained: Option<f64>,
    #[serde(default)]
    pub p99: Option<f64>,
    pub repeats: usize,
    /// The launches behind those repeats.
    pub samples: u64,
    pub declared: Option<f64>,
    pub expect: Option<Judgement>,
    pub shared: bool,
    /// Of what was sustained where both results have that, and otherwise of the medians.
    pub vs_idle: Option<Ratio>,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// Each repeat's median, in order.
    #[serde(default)]
    pub values: Vec<f64>,
    pub better: Option<Better>,
    /// The case as a person reads it: `size=256 MiB`.
    #[serde(default)]
    pub case_text: String,
    /// The device's name.
    pub device: Option<String>,
    /// False on the `cpu` backend and on a software adapter.
    pub on_gpu: Option<bool>,
    /// Whether its probe puts the metric on the first screen.
    #[serde(default)]
    pub headline: bool,
    pub declared_source: Option<String>,
    /// The median over the declared figure: 1 is all of it.
    pub share_of_declared: Option<f64>,
    pub typical: Option<Typical>,
    #[serde(default)]
    pub flags: Vec<Flag>,
    /// Of `decode`, in an entry that names its `model`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Ceiling>,
    /// Null unless the plan's gate had earlier runs to judge it by.
    #[serde(default)]
    pub baseline: Option<Baseline>,
}

/// The most tokens a second that the memory allows. Where no bandwidth is known, the last three are null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    #[serde(flatten)]
    pub reads: TokenReads,
    pub bandwidth_gb_s: Option<f64>,
    pub bandwidth_source: Option<String>,
    pub tokens_per_s: Option<f64>,
}

/// A reason to read more of a result than its median.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Flag {
    Throttled,
    /// Held back by the power limit alone, as heavy work is on a healthy board.
    PowerCap,
    TwoModes,
    Drift,
    /// Its repeats disagree too much for it to say anything.
    Imprecise,
}

/// The same for one result in every run, and for no other result of its own run.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResultKey {
    pub entry: String,
    pub metric: String,
    pub case: Case,
    pub condition: String,
}

impl ResultKey {
    /// The key of the same result under another condition.
    pub fn under(self, condition: &str) -> Self {
        Self { condition: condition.to_owned(), ..self }
    }
}

impl RunResult {
    pub fn role(&self) -> Option<MetricRole> {
        self.spec.metric(&self.metric)?.role
    }

    /// The number format of a dense matrix rate, whether our kernel's or a library's.
    pub fn dense_format(&self) -> Option<&str> {
        let key = match self.role()? {
            MetricRole::MatrixRate { format_key } => format_key,
            MetricRole::LibraryRate => "format",
            _ => return None,
        };
        self.case.get(key)?.as_str().filter(|_| !self.is(CaseRole::Sparse))
    }

    /// Whether its launches are uneven on healthy hardware.
    pub fn is_uneven(&self) -> bool {
        self.spec.metric(&self.metric).is_some_and(|metric| metric.uneven)
    }

    /// Whether an owner would want a warning about it: it is on the first screen, or the plan sets it a limit.
    pub fn matters(&self) -> bool {
        self.headline || self.expect.is_some()
    }

    pub fn is(&self, role: CaseRole) -> bool {
        self.spec.case_is(&self.case, role)
    }

    /// Whether its buffer was too small to leave the last-level cache.
    pub fn in_cache(&self) -> bool {
        self.is(CaseRole::InCache)
    }

    /// The metric and its case: `read (size=4 GiB)`.
    pub fn label(&self) -> String {
        if self.case_text.is_empty() { self.metric.clone() } else { format!("{} ({})", self.metric, self.case_text) }
    }

    /// All that tells it from the other results of its run: `dram read (size=4 GiB) under cpu50`.
    pub fn title(&self) -> String {
        match self.condition.as_str() {
            crate::base::model::IDLE => format!("{} {}", self.entry, self.label()),
            condition => format!("{} {} under {condition}", self.entry, self.label()),
        }
    }

    pub fn key(&self) -> ResultKey {
        let Self { entry, metric, case, condition, .. } = self;
        ResultKey { entry: entry.clone(), metric: metric.clone(), case: case.clone(), condition: condition.clone() }
    }

    pub fn missed_expectation(&self) -> bool {
        self.expect.as_ref().is_some_and(|judgement| !judgement.held)
    }
}

/// The expectations that select a result, taken together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    /// The tightest bounds, in the result's unit.
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub held: bool,
    /// As the plan put them: `≥ 82% of declared`.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub ratio: f64,
    pub ci: Option<[f64; 2]>,
}

/// What others have measured on this board.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Typical {
    pub low: f64,
    pub high: f64,
    pub source: String,
}

/// Something that a probe asked of the device, and what came of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub entry: String,
    pub feature: String,
    pub requested: bool,
    pub granted: bool,
    pub effect_observed: Option<bool>,
    pub evidence: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub entry: String,
    pub message: String,
}

/// The kernel's lines of one kind within one step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelEventCount {
    pub category: String,
    pub xid: Option<u32>,
    pub step: Option<String>,
    /// When the first came, in seconds from the start of the run.
    pub at_s: f64,
    pub count: u64,
    /// The first of them.
    pub message: String,
    pub meaning: Option<String>,
}

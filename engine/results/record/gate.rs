//! `gate.json` and `accepted.json`: how a run stood against its history, and its owner's word that its level is intended.

use serde::{Deserialize, Serialize};

use super::ResultKey;

/// The gate's verdict as it was when the run ended. It is stored since the history changes afterwards.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateRecord {
    pub verdict: GateVerdict,
    pub threshold_pct: f64,
    /// How many earlier runs it was judged against.
    pub baselines: usize,
    /// The verdict as a clause: `regression in dram read (-6.5%), against 30 earlier runs`.
    pub text: String,
    /// The results that got worse, the largest change first.
    pub worse: Vec<WorseResult>,
    /// The titles of the undecided results that lie so far down that an owner should look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspect: Vec<String>,
    /// What changed in the environment and the plan: `driver nvidia: 580.65 → 590.10`.
    pub changes: Vec<String>,
    /// The length of `probe.jsonl` when it was judged.
    pub record_bytes: Option<u64>,
    /// For each result that has one. A summary has each with its result, and not here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<(ResultKey, Baseline)>,
}

/// The level of the earlier runs that a result was judged against.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub median: f64,
    /// From that to the result, whichever direction is better.
    pub change_pct: Option<f64>,
    /// By more than the threshold and the noise.
    pub is_better: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GateVerdict {
    Regression,
    NothingCompared,
    Undecided,
    NoRegression,
    /// There is no earlier run of this plan on this device, or none since one was accepted.
    NoBaseline,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorseResult {
    pub title: String,
    pub unit: String,
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change_pct: Option<f64>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub v: u32,
    pub accepted: jiff::Timestamp,
    pub note: Option<String>,
}

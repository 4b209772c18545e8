//! What is kept of a step's records: a [`Series`] for each run of launches, and the probe's remarks.

use std::collections::BTreeSet;

use crate::base::model::{Case, Finding, Progress, Stage, Verdict};
use crate::base::stats::shape::{Drift, Modes};
use crate::results::record::{Event, Feature, ProgramSummary, SeriesStats, Source, TokenReads};

/// The least gap between two modes, and the least drift, that a series keeps. Both are shares of its value.
pub const MIN_MODE_GAP: f64 = 0.08;
pub const MIN_DRIFT: f64 = 0.05;
/// The findings, notes and features kept of each step.
const MAX_REMARKS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LaunchValue {
    pub at_s: f64,
    pub value: f32,
    pub throttled: bool,
}

/// All that was recorded in one step.
#[derive(Debug, Clone, Default)]
pub struct StepRecords {
    pub series: Vec<Series>,
    pub declared: Vec<DeclaredFigure>,
    /// Each with the tags of the `decode` result that it is for.
    pub token_reads: Vec<(Case, TokenReads)>,
    /// How each configuration of a sweep ended.
    pub progress: Vec<Progress>,
    pub features: Vec<Feature>,
    pub findings: Vec<(Source, Finding)>,
    pub notes: Vec<String>,
    pub program: Option<Box<ProgramSummary>>,
    /// The first of each.
    pub error: Option<String>,
    pub failed_check: Option<String>,
}

/// A limit that the probe read from the device, for the results of `metric` whose case has these `tags`.
#[derive(Debug, Clone)]
pub struct DeclaredFigure {
    pub metric: String,
    pub tags: Case,
    pub value: f64,
    pub source: String,
}

#[derive(Debug, Clone)]
pub struct Series {
    pub metric: String,
    pub unit: String,
    pub tags: Case,
    pub value: Option<f64>,
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub launches: u64,
    pub stats: Option<Box<SeriesStats>>,
    pub span: (f64, f64),
    /// How long a launch takes, where the records say.
    pub launch_ns: Option<f64>,
    pub throttling: Option<Box<Throttling>>,
    pub modes: Option<Box<Modes>>,
    pub drift: Option<Drift>,
    pub trace: Vec<LaunchValue>,
}

/// The launches of a series that fell in a period of throttling.
#[derive(Debug, Clone, Default)]
pub struct Throttling {
    pub reasons: BTreeSet<String>,
    pub launches: u64,
    pub first_rep: u64,
    pub last_rep: u64,
    pub lowest_mhz: Option<f64>,
    pub hottest_c: Option<f64>,
}

impl StepRecords {
    pub fn add_remark(&mut self, src: Source, event: Event) {
        match event {
            Event::Declared { key, value, source, tags } => {
                self.declared.extend(value.as_f64().map(|value| DeclaredFigure { metric: key, tags, value, source }));
            }
            Event::TokenReads { tags, reads } => self.token_reads.push((tags, reads)),
            Event::Configuration(progress) if progress.stage != Stage::Started => self.progress.push(progress),
            Event::Check { name, pass: false, detail } => {
                self.failed_check.get_or_insert(format!("{name}: {detail}"));
            }
            Event::Command { run, .. } => self.program.get_or_insert_default().run = run,
            Event::File(file) => self.program.get_or_insert_default().files.push(file),
            Event::Version(version) => self.program.get_or_insert_default().versions.push(version),
            Event::Error { message } => _ = self.error.get_or_insert(message),
            Event::Feature { feature, requested, granted, effect_observed, evidence }
                if self.features.len() < MAX_REMARKS =>
            {
                self.features.push(Feature {
                    entry: String::new(),
                    feature,
                    requested,
                    granted,
                    effect_observed,
                    evidence,
                });
            }
            Event::Finding(finding) => {
                let room =
                    self.findings.iter().filter(|(_, kept)| kept.severity == finding.severity).count() < MAX_REMARKS;
                self.findings.extend(room.then_some((src, finding)));
            }
            Event::Note { message } if self.notes.len() < MAX_REMARKS && src == Source::Probe => {
                self.notes.push(message)
            }
            _ => {}
        }
    }
}

impl Series {
    pub fn new(metric: String, unit: String, tags: Case, at_s: f64) -> Self {
        Self {
            metric,
            unit,
            tags,
            value: None,
            verdict: Verdict::Verified,
            reason: None,
            launches: 0,
            stats: None,
            span: (at_s, at_s),
            launch_ns: None,
            throttling: None,
            modes: None,
            drift: None,
            trace: Vec::new(),
        }
    }
}

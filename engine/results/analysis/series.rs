//! `probe.jsonl`, reduced to one [`Series`] for each run of launches, and filed under its step.

use std::collections::{BTreeSet, HashMap};

use camino::Utf8Path;

use super::legacy;
use super::outline::{Outline, Step};
use super::telemetry::{Track, extreme};
use crate::base::model::{Case, Finding, Registry, StepStatus, Verdict};
use crate::base::stats::shape::{self, Drift, Modes};
use crate::base::stats::{self, Thinned};
use crate::results::record::{self, Event, Feature, Measure, Record, RunStatus, SeriesStats, Source};
use crate::results::store;

/// The launches kept of a series while its shape is judged, and afterwards for plots; and for plots of a whole run.
const JUDGED: usize = 2048;
const PLOTTED: usize = 200;
const PLOTTED_IN_A_RUN: usize = 2_000_000;
/// The findings, notes and features kept of each step.
const MOST_REMARKS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Launch {
    pub at_s: f64,
    pub value: f32,
    pub throttled: bool,
}

/// All that was recorded in one step.
#[derive(Debug, Clone, Default)]
pub struct Heard {
    pub series: Vec<Series>,
    /// Metric, tags, value and source.
    pub declared: Vec<(String, Case, f64, String)>,
    pub features: Vec<Feature>,
    pub findings: Vec<(Source, Finding)>,
    pub notes: Vec<String>,
    /// The first of each.
    pub error: Option<String>,
    pub failed_check: Option<String>,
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
    pub trace: Vec<Launch>,
}

/// The launches of a series that fell in a spell of throttling.
#[derive(Debug, Clone, Default)]
pub struct Throttling {
    pub reasons: BTreeSet<String>,
    pub launches: u64,
    pub first_rep: u64,
    pub last_rep: u64,
    pub lowest_mhz: Option<f64>,
    pub hottest_c: Option<f64>,
}

/// A series whose summary has not come yet.
struct Open {
    series: Series,
    launches: Thinned<(Launch, f64)>,
    rejected: u64,
    /// Its place among the series of its step.
    order: usize,
}

struct Reader<'a> {
    tracks: &'a [Track],
    /// The step that `open` belongs to. Measurements never overlap, so there is only ever one.
    current: usize,
    open: HashMap<String, Open>,
    plot_room: usize,
    legacy: bool,
    registry: &'a Registry,
}

/// Fills in the outline's steps, and says how many lines were not records.
pub fn read(dir: &Utf8Path, outline: &mut Outline, tracks: &[Track], registry: &Registry) -> Result<u64, store::Error> {
    let legacy = outline.plan.is_none();
    let mut index: HashMap<String, usize> = outline.steps.iter().map(|step| step.id.clone()).zip(0..).collect();
    let mut reader = Reader { tracks, current: 0, open: HashMap::new(), plot_room: PLOTTED_IN_A_RUN, legacy, registry };
    let mut records = outline.records(dir, record::PROBE_FILE)?;
    // A finished run's manifest has the last word on each step; otherwise the records may be ahead of it.
    let follow = legacy || outline.status == RunStatus::Running;
    for record in records.by_ref() {
        let record = record?;
        let (at_s, id) = (outline.time_of(&record), record.step.as_deref().unwrap_or_default());
        let known = index.get(id).copied();
        let opens_legacy_step = legacy
            && match (&record.event, known) {
                (Event::StepStart {}, _) => true,
                (Event::ProbeStart { .. }, Some(at)) => !outline.steps[at].heard.series.is_empty(),
                (_, at) => at.is_none() && record.src == Source::Probe,
            };
        let at = if opens_legacy_step {
            index.insert(id.to_owned(), outline.steps.len());
            outline.steps.push(Step { id: id.to_owned(), ..outline.blank_step.clone() });
            outline.steps.len() - 1
        } else if let Some(at) = known {
            at
        } else {
            outline.loose.remark(record.src, record.event);
            continue;
        };
        if at != reader.current && matches!(record.event, Event::Measure(_) | Event::Unmeasured { .. }) {
            reader.close_all(&mut outline.steps);
            reader.current = at;
        }
        if matches!(record.event, Event::StepStart {}) {
            reader.close_all(&mut outline.steps);
        }
        reader.add(&mut outline.steps[at], at_s, record, follow);
    }
    reader.close_all(&mut outline.steps);
    if legacy {
        legacy::tell_steps_apart(&mut outline.steps);
    }
    Ok(records.damaged())
}

impl Heard {
    fn remark(&mut self, src: Source, event: Event) {
        match event {
            Event::Declared { key, value, source, tags } => {
                self.declared.extend(value.as_f64().map(|value| (key, tags, value, source)));
            }
            Event::Check { name, pass: false, detail } => {
                self.failed_check.get_or_insert(format!("{name}: {detail}"));
            }
            Event::Error { message } => _ = self.error.get_or_insert(message),
            Event::Feature { feature, requested, granted, effect_observed, evidence }
                if self.features.len() < MOST_REMARKS =>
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
                    self.findings.iter().filter(|(_, kept)| kept.severity == finding.severity).count() < MOST_REMARKS;
                self.findings.extend(room.then_some((src, finding)));
            }
            Event::Note { message } if self.notes.len() < MOST_REMARKS && src == Source::Probe => {
                self.notes.push(message)
            }
            _ => {}
        }
    }
}

impl Reader<'_> {
    fn add(&mut self, step: &mut Step, at_s: f64, record: Record, follow: bool) {
        if self.legacy && step.spec.name.is_empty() {
            step.spec = self.registry.stored(record.probe.as_deref().unwrap_or_default());
            step.entry.clone_from(&step.spec.name);
            step.backend = record.backend.clone().unwrap_or(std::mem::take(&mut step.backend));
        }
        let span = step.span.get_or_insert((at_s, at_s));
        span.1 = span.1.max(at_s);
        match record.event {
            Event::StepStart {} => {
                (step.span, step.heard) = (Some((at_s, at_s)), Heard::default());
                if follow {
                    (step.status, step.reason, step.shared) = (Some(StepStatus::Incomplete), None, false);
                }
            }
            Event::StepEnd { status, reason, shared, .. } if follow => {
                (step.status, step.reason, step.shared) = (Some(status), reason, shared);
            }
            Event::ProbeStart { params } if self.legacy => step.params = params,
            Event::ProbeEnd { status, .. } if self.legacy => step.status = Some(status),
            Event::Measure(measure) if measure.rep.is_some() => self.launch(step.device, at_s, measure),
            Event::Measure(Measure { name, value, unit, tags, verified, series: stats, invalid, .. }) => {
                let (mut series, rejected) = self.close(name, unit, tags, at_s);
                series.launches = stats.as_ref().map_or(series.launches.max(1), |stats| stats.launches);
                series.stats = stats;
                (series.value, series.verdict, series.reason) = match value {
                    _ if verified && rejected > 0 => (None, Verdict::Wrong, Some(rejection(rejected))),
                    None => (None, Verdict::Unsupported, invalid.or(Some("no launch had a valid time".into()))),
                    Some(_) if verified => (value, Verdict::Verified, None),
                    Some(_) => (value, Verdict::Unverified, Some("no oracle checked it".into())),
                };
                step.heard.series.push(series);
            }
            Event::Unmeasured { name, unit, tags, verdict, reason } => {
                let (series, _) = self.close(name, unit, tags, at_s);
                let verdict = if verdict == Verdict::Wrong { verdict } else { Verdict::Unsupported };
                step.heard.series.push(Series { verdict, reason: Some(reason), trace: Vec::new(), ..series });
            }
            other => step.heard.remark(record.src, other),
        }
    }

    fn launch(&mut self, device: usize, at_s: f64, measure: Measure) {
        let order = self.open.len();
        let open = self.open.entry(key(&measure.name, &measure.tags)).or_insert_with(|| Open {
            series: Series::new(measure.name, measure.unit, measure.tags, at_s),
            launches: Thinned::new(JUDGED),
            rejected: 0,
            order,
        });
        open.series.span.1 = at_s;
        open.series.launches += 1;
        open.rejected += u64::from(!measure.verified && measure.invalid.is_none());
        let Some(value) = measure.value.filter(|_| measure.invalid.is_none()) else { return };
        open.series.launch_ns = measure.elapsed_ns.or(open.series.launch_ns);
        let began_s = at_s - measure.elapsed_ns.unwrap_or(0.0) / 1e9;
        let spells = self.tracks.get(device).map_or(&[][..], |track| track.spells(began_s, at_s));
        open.launches.push((Launch { at_s, value: value as f32, throttled: !spells.is_empty() }, value));
        if let (Some(rep), false) = (measure.rep, spells.is_empty()) {
            let new = || Box::new(Throttling { first_rep: rep, ..Throttling::default() });
            let throttling = open.series.throttling.get_or_insert_with(new);
            (throttling.launches, throttling.last_rep) = (throttling.launches + 1, rep);
            for spell in spells {
                throttling.reasons.extend(spell.reasons.iter().cloned());
                throttling.lowest_mhz = extreme(throttling.lowest_mhz, spell.lowest_mhz, f64::min);
                throttling.hottest_c = extreme(throttling.hottest_c, spell.hottest_c, f64::max);
            }
        }
    }

    /// The series so far, with its shape judged, and how many of its launches were not verified.
    fn close(&mut self, name: String, unit: String, tags: Case, at_s: f64) -> (Series, u64) {
        match self.open.remove(&key(&name, &tags)) {
            Some(open) => self.judge(open),
            None => (Series::new(name, unit, tags, at_s), 0),
        }
    }

    fn judge(&mut self, Open { mut series, launches, rejected, .. }: Open) -> (Series, u64) {
        let values: Vec<f64> = launches.kept().iter().map(|(_, value)| *value).collect();
        series.modes = shape::modes(&values, super::findings::LEAST_MODE_GAP).map(Box::new);
        series.drift = shape::drift(&values, super::findings::LEAST_DRIFT);
        series.value = stats::median(&values);
        // An odd stride keeps both sides of launches that alternate.
        let stride = values.len().div_ceil(PLOTTED) | 1;
        series.trace = launches.kept().iter().step_by(stride).take(self.plot_room).map(|(launch, _)| *launch).collect();
        self.plot_room -= series.trace.len();
        (Series { value: series.value.filter(|_| self.legacy), ..series }, rejected)
    }

    /// Ends the series that have no summary. They give no number, except in a Python run, where that was usual.
    fn close_all(&mut self, steps: &mut [Step]) {
        let mut left: Vec<(String, Open)> = self.open.drain().collect();
        left.sort_by(|a, b| (a.1.order, &a.0).cmp(&(b.1.order, &b.0)));
        let Some(step) = steps.get_mut(self.current) else { return };
        let summarised = step.heard.series.len();
        for (_, open) in left {
            let (series, rejected) = self.judge(open);
            let wrong = |series: &Series| Series {
                value: None,
                verdict: Verdict::Wrong,
                reason: Some(rejection(rejected)),
                ..series.clone()
            };
            let covers = |other: &&mut Series| {
                other.metric == series.metric
                    && series.tags.iter().all(|(key, value)| other.tags.get(key) == Some(value))
            };
            let has_oracle = self.legacy || step.status == Some(StepStatus::VerifyFailed);
            match step.heard.series[..summarised].iter_mut().find(covers).filter(|_| self.legacy) {
                Some(summary) if rejected > 0 => *summary = wrong(summary),
                Some(_) => {}
                None if rejected > 0 && has_oracle => step.heard.series.push(wrong(&series)),
                None => step.heard.series.extend(series.value.is_some().then_some(series)),
            }
        }
    }
}

impl Series {
    fn new(metric: String, unit: String, tags: Case, at_s: f64) -> Self {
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

fn key(name: &str, tags: &Case) -> String {
    if tags.is_empty() { name.to_owned() } else { format!("{name}\0{tags:?}") }
}

fn rejection(launches: u64) -> String {
    format!("the oracle rejected {launches} of its launches")
}

//! What a template is given. `docs/reports.md` documents it; within one `context_version` fields are only added.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, Serde};
use minijinja::{Value, context};

use super::headline;
use super::overview::Overview;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{Entry, Finding, Parts, split_output};
use crate::probes;
use crate::results::analysis::{LaunchValue, Run};
use crate::results::record::RunResult;

const VERSION: u32 = 1;

/// `A`, `B`, `C`: how a run is named in a column.
pub fn run_label(index: usize) -> String {
    ('A'..='Z').nth(index).map_or_else(|| format!("R{}", index + 1), String::from)
}

/// A result as a template holds it: its fields for the template, and its run for the filters.
#[derive(Clone)]
pub struct Shown {
    pub run: Arc<Run>,
    pub run_index: usize,
    index: usize,
    fields: Arc<std::sync::OnceLock<Value>>,
}

impl Deref for Shown {
    type Target = RunResult;

    fn deref(&self) -> &RunResult {
        &self.run.summary.results[self.index]
    }
}

impl std::fmt::Debug for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.title())
    }
}

impl Shown {
    pub fn all(run: &Arc<Run>, run_index: usize) -> impl Iterator<Item = Self> {
        (0..run.summary.results.len()).map(move |index| Self {
            run: run.clone(),
            run_index,
            index,
            fields: Arc::default(),
        })
    }

    /// The value of a case key as a person reads it, or nothing.
    pub fn show(&self, key: &str) -> String {
        let own = self.case.get(key).map(|value| self.spec.show(key, value));
        own.or_else(|| self.spec.implied_value(&self.case, key)).unwrap_or_default()
    }

    /// For each repeat, its launches.
    pub fn launches(&self) -> &[Vec<LaunchValue>] {
        &self.run.launches[self.index]
    }

    /// Made when first asked for, since most results only ever pass through filters.
    fn fields(&self) -> &Value {
        self.fields.get_or_init(|| Value::from(Serde(&**self)))
    }
}

impl Object for Shown {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "label" => Some(self.label().into()),
            "run" => Some(run_label(self.run_index).into()),
            key => self.fields().get_attr(key).ok().filter(|value| !value.is_undefined()),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields().try_iter().into_iter().flatten().collect())
    }
}

pub fn list(results: impl IntoIterator<Item = Shown>) -> Value {
    results.into_iter().map(Value::from_object).collect::<Vec<_>>().into()
}

/// With the parts that a report lays out, whether or not it has them by itself.
fn finding(finding: &Finding) -> Value {
    #[derive(serde::Serialize)]
    struct WithParts<'a> {
        #[serde(flatten)]
        finding: &'a Finding,
        #[serde(flatten)]
        parts: Parts,
        output: &'a str,
    }
    Value::from(Serde(WithParts { finding, parts: finding.to_parts(), output: split_output(&finding.message).1 }))
}

/// The metrics of a section that no earlier one has explained.
fn new_metrics(results: &[Shown], explained: &mut HashSet<(String, String)>) -> Vec<Value> {
    let new = results.iter().filter(|result| result.median.is_some()).filter_map(|result| {
        let help = &result.spec.metric(&result.metric).filter(|it| !it.help.is_empty())?.help;
        explained.insert((result.metric.clone(), help.clone())).then_some((help, result))
    });
    let explain = |(help, alike): (&String, Vec<&Shown>)| {
        let is_built_in =
            probes::registry().find(&alike[0].spec.name).is_some_and(|it| it.metric(&alike[0].metric).is_some());
        // Only a probe's own text is Markdown.
        let help = if is_built_in { Value::from_safe_string(help.clone()) } else { help.as_str().into() };
        context! { name => some_of(&Vec::from_iter(alike.iter().map(|it| it.metric.clone())), ", "), help }
    };
    grouped(new).into_iter().map(explain).collect()
}

fn fields_of(run: &Arc<Run>, index: usize, results: &[Shown]) -> Vec<(Value, Value)> {
    let summary = &run.summary;
    let (verdict, verdict_detail) = headline::verdict(summary);
    let own = context! {
        v => summary.v,
        run_id => summary.run_id.as_str(),
        status => Value::from(Serde(summary.status)),
        started => Value::from(Serde(summary.started)),
        plan => summary.plan.as_str(),
        env => Value::from(Serde(&summary.env)),
        findings => Vec::from_iter(summary.findings.iter().map(finding)),
        overview => Value::from(Serde(Overview::of(summary))),
        variables => Value::from(Serde(run.plan.as_ref().map(|plan| &plan.variables).cloned().unwrap_or_default())),
        results => list(results.iter().cloned()),
        label => run_label(index),
        verdict,
        verdict_detail,
        verdict_reason => headline::reason(summary),
        counts => headline::counts(summary),
    };
    let pairs = |map: Value| {
        let keys: Vec<Value> = map.try_iter().into_iter().flatten().collect();
        keys.into_iter().filter_map(move |key| Some((key.clone(), map.get_item(&key).ok()?)))
    };
    pairs(own).chain(pairs(Value::from(Serde(&summary.about)))).collect()
}

fn sections(runs: &[Arc<Run>], results: Vec<Shown>) -> Vec<Value> {
    let entries = grouped(results.into_iter().map(|result| ((result.entry.clone(), result.spec.name.clone()), result)));
    let mut notes: HashMap<&str, Vec<Value>> = HashMap::new();
    for note in runs.last().iter().flat_map(|run| &run.summary.about.notes) {
        notes.entry(&note.entry).or_default().push(note.message.as_str().into());
    }
    let planned = runs.last().and_then(|run| run.plan.as_ref()).into_iter().flat_map(|plan| &plan.entries);
    let models =
        |entry: &Entry| unique(entry.points.iter().filter_map(|point| Some(point.model.as_ref()?.path.to_string())));
    let models: HashMap<_, _> = planned.map(|entry| (entry.id.as_str(), some_of(&models(entry), ", "))).collect();
    let mut explained = HashSet::new();
    let section = |((entry, probe), results): ((String, String), Vec<Shown>)| {
        let spec = results[0].spec.clone();
        // A probe's own section knows its metrics by name, and the Python echolock had other names.
        let ours = results.iter().all(|result| result.run.summary.about.echolock.is_some());
        let own = (spec.section.is_some() && ours).then(|| format!("probes/{probe}.md.j2"));
        context! {
            summary => if ours { spec.summary } else { "" },
            template => own.unwrap_or("section.md.j2".into()),
            notes => notes.get(entry.as_str()).cloned().unwrap_or_default(),
            model => models.get(entry.as_str()).cloned().unwrap_or_default(),
            metrics => if ours { new_metrics(&results, &mut explained) } else { Vec::new() },
            results => list(results),
            entry,
            probe,
        }
    };
    entries.into_iter().map(section).collect()
}

/// The last run's fields, and beside them what spans all the runs.
pub fn of(runs: &[Arc<Run>]) -> Value {
    let results: Vec<Vec<Shown>> = runs.iter().zip(0..).map(|(run, index)| Shown::all(run, index).collect()).collect();
    let each: Vec<_> =
        runs.iter().zip(&results).zip(0..).map(|((run, results), index)| fields_of(run, index, results)).collect();
    let all: Vec<Shown> = results.into_iter().flatten().collect();
    let spanning = [
        ("context_version", VERSION.into()),
        ("runs", each.iter().cloned().map(Value::from_pairs).collect::<Vec<_>>().into()),
        ("all_results", list(all.iter().cloned())),
        ("sections", sections(runs, all).into()),
    ];
    let last = each.last().cloned().unwrap_or_default();
    Value::from_pairs(last.into_iter().chain(spanning.map(|(name, value): (&str, Value)| (name.into(), value))))
}

//! A Python run's steps. Its manifest lists none, so they are learnt from its records.

use std::collections::{BTreeSet, HashMap};

use crate::base::lists::grouped;
use crate::base::model::{Case, Registry, StepStatus, Value};
use crate::base::stats;
use crate::results::analysis::outline::RecordedStep;
use crate::results::record::{Event, Measure, Record, Source};

/// Gives the steps, each made from `blank`, and the records as today's reader takes them: every step has an id of its
/// own, and every series ends in a summary.
pub fn find(records: Vec<Record>, blank: &RecordedStep, registry: &Registry) -> (Vec<RecordedStep>, Vec<Record>) {
    let (mut found, mut outside) = (Vec::<(RecordedStep, Vec<Record>)>::new(), Vec::new());
    let mut latest: HashMap<String, usize> = HashMap::new();
    for record in records {
        let id = record.step.clone().unwrap_or_default();
        let known = latest.get(&id).copied();
        let opens_step = match (&record.event, known) {
            (Event::StepStart {}, _) => true,
            (Event::ProbeStart { .. }, Some(at)) => found[at].1.iter().any(|it| summary_of(it).is_some()),
            (_, at) => at.is_none() && record.src == Source::Probe,
        };
        if opens_step {
            let own_id = if known.is_some() { format!("{id}#{}", found.len() + 1) } else { id.clone() };
            latest.insert(id.clone(), found.len());
            found.push((RecordedStep { id: own_id, ..blank.clone() }, Vec::new()));
        }
        match latest.get(&id).map(|at| &mut found[*at]) {
            Some((step, own)) => {
                learn(step, &record, registry);
                own.push(Record { step: Some(step.id.clone()), ..record });
            }
            None => outside.push(record),
        }
    }
    found.iter_mut().for_each(|(_, records)| close_series(records));
    number_repeats(&mut found);
    let (steps, records): (_, Vec<_>) = found.into_iter().unzip();
    (steps, outside.into_iter().chain(records.into_iter().flatten()).collect())
}

fn learn(step: &mut RecordedStep, record: &Record, registry: &Registry) {
    if step.spec.name.is_empty() {
        step.spec = registry.stored(record.probe.as_deref().unwrap_or_default());
        step.entry.clone_from(&step.spec.name);
        step.backend = record.backend.clone().unwrap_or(std::mem::take(&mut step.backend));
    }
    match &record.event {
        Event::StepStart {} => step.status = Some(StepStatus::Incomplete),
        Event::StepEnd { status, reason, shared, .. } => {
            (step.status, step.reason, step.shared) = (Some(*status), reason.clone(), *shared);
        }
        Event::ProbeStart { params } => step.params = params.clone(),
        Event::ProbeEnd { status, .. } => step.status = Some(*status),
        _ => {}
    }
}

fn launch_of(record: &Record) -> Option<&Measure> {
    if let Event::Measure(measure @ Measure { rep: Some(_), .. }) = &record.event { Some(measure) } else { None }
}

/// The metric and tags of a record that ends a series.
fn summary_of(record: &Record) -> Option<(&String, &Case)> {
    match &record.event {
        Event::Measure(Measure { name, tags, rep: None, .. }) | Event::Unmeasured { name, tags, .. } => {
            Some((name, tags))
        }
        _ => None,
    }
}

/// A series often had no summary, or one with more tags than its launches. The first gets one, and the launches of the
/// second take its tags.
fn close_series(records: &mut Vec<Record>) {
    let launches = records.iter().enumerate().filter_map(|(at, record)| Some((at, launch_of(record)?)));
    for ((name, tags), places) in grouped(launches.map(|(at, it)| ((it.name.clone(), it.tags.clone()), at))) {
        let summaries = || records.iter().filter_map(summary_of).filter(|(own, _)| **own == name).map(|(_, tags)| tags);
        let covers = |own: &&Case| tags.iter().all(|(key, value)| own.get(key) == Some(value));
        match summaries().find(|own| **own == tags).or_else(|| summaries().find(covers)).cloned() {
            Some(summary_tags) => {
                for at in places {
                    if let Event::Measure(launch) = &mut records[at].event {
                        launch.tags.clone_from(&summary_tags);
                    }
                }
            }
            None => {
                let own: Vec<&Measure> = places.iter().filter_map(|at| launch_of(&records[*at])).collect();
                let last = records[places[places.len() - 1]].clone();
                let summary = summarised(&own).map(|event| Record { event, ..last });
                records.extend(summary);
            }
        }
    }
}

/// The reader turns it into a wrong answer if any of the launches was rejected.
fn summarised(launches: &[&Measure]) -> Option<Event> {
    let valid = || launches.iter().filter(|launch| launch.invalid.is_none());
    let value = stats::median(&valid().filter_map(|launch| launch.value).collect::<Vec<_>>());
    let Measure { name, unit, tags, .. } = launches[0].clone();
    let summary = Measure { name, unit, tags, value, verified: true, ..Measure::default() };
    (value.is_some() || valid().any(|launch| !launch.verified)).then_some(Event::Measure(summary))
}

/// Steps that measured the same thing are its repeats, unless their parameters differ: those then join the case.
fn number_repeats(steps: &mut [(RecordedStep, Vec<Record>)]) {
    let mut first: HashMap<_, &RecordedStep> = HashMap::new();
    let mut differing = BTreeSet::new();
    for (step, records) in steps.iter() {
        for series in records.iter().filter_map(summary_of) {
            let other = *first.entry((&step.spec.name, series)).or_insert(step);
            let differs = |(key, value): &(&String, &Value)| other.params.0.get(*key) != Some(value);
            differing.extend(step.params.0.iter().filter(differs).map(|(key, _)| key.clone()));
        }
    }
    differing.retain(|key| !["seed", "nonce", "repeat", "rep"].contains(&key.as_str()));
    for ((step, _), repeat) in steps.iter_mut().zip(1..) {
        step.repeat = repeat;
        step.case.extend(differing.iter().filter_map(|key| Some((key.clone(), step.params.0.get(key)?.clone()))));
    }
}

//! Findings join the streams. Each says what happened, its likely cause and a next step, once for all its repeats.
//!
//! A warning is for what an owner should act on, that recurs across repeats, in a result that matters. The rest are notes.

mod device;
mod repeats;
mod shapes;
mod steps;
mod throttling;

use std::collections::{HashMap, HashSet};

use super::kernel::KernelEventGroup;
use super::outline::Outline;
use super::results::Group;
use super::telemetry::DeviceTelemetry;
use crate::base::lists::{grouped, some_of};
use crate::base::model::{Evidence, Finding, Severity};
use crate::results::record::{Feature, GateRecord, GateVerdict, Note, Source};

pub use repeats::levels_disagree;

/// How many findings of one kind and severity are kept.
const MAX_PER_KIND: usize = 50;

pub fn find(
    outline: &Outline,
    groups: &mut [Group],
    telemetry: &[DeviceTelemetry],
    kernel: &[KernelEventGroup],
    damaged: u64,
) -> Vec<Finding> {
    let mut found = steps::wrong_answers(outline, groups);
    found.extend(device::kernel_events(outline, kernel));
    found.extend(steps::failures(outline));
    found.extend(recorded(outline));
    // Once `resume` has run every step, an early stop leaves nothing to act on.
    if !found.iter().any(|finding| finding.kind == Finding::INCOMPLETE) {
        let stops = found.iter_mut().filter(|finding| Finding::EARLY_STOPS.contains(&finding.kind.as_str()));
        stops.for_each(|finding| finding.severity = Severity::Note);
    }
    steps::settle_teardown(outline, &mut found);
    found.extend(throttling::find(outline, groups));
    found.extend(shapes::find(outline, groups, telemetry));
    found.extend(repeats::imprecise(groups));
    found.extend(repeats::lost(groups));
    found.extend(device::above_declared(groups));
    found.extend(features(outline).iter().filter_map(without_effect));
    found.extend(device::other_processes(groups, telemetry));
    found.extend(device::not_a_gpu(outline));
    found.extend(steps::untracked_files(outline));
    found.extend(steps::changed_files(outline));
    found.extend(steps::losses(outline, damaged));
    let failed = found.iter().any(|finding| finding.severity == Severity::Fail);
    found.extend(steps::whole_run(outline, groups, failed));
    // A run without a number has failed for a reason of its own, and is nobody's baseline.
    let has_numbers = groups.iter().any(|group| group.result.median.is_some());
    found.extend(
        outline.gate.as_ref().and_then(|it| gate(it, failed)).filter(|it| has_numbers || it.severity == Severity::Fail),
    );
    found
}

/// The most severe first, each once, and at most [`MAX_PER_KIND`] of a kind.
pub fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert((finding.kind.clone(), finding.message.clone())));
    // These may follow from a crash or a wrong answer, which then comes first.
    let effects = [Finding::REGRESSION, Finding::EXPECTATION_MISSED, Finding::NOTHING_MEASURED];
    findings.sort_by_key(|finding| (finding.severity, effects.iter().position(|kind| *kind == finding.kind)));
    let kind = |finding: &Finding| (finding.kind.clone(), finding.severity);
    let mut counts: HashMap<_, (usize, usize)> = HashMap::new();
    findings.iter().for_each(|finding| counts.entry(kind(finding)).or_default().0 += 1);
    findings.retain_mut(|finding| {
        let (total, kept) = counts.entry(kind(finding)).or_default();
        *kept += 1;
        if *kept == MAX_PER_KIND && *total > MAX_PER_KIND {
            finding.message += &format!(" ({} more like it are left out.)", *total - MAX_PER_KIND);
        }
        *kept <= MAX_PER_KIND
    });
    findings
}

/// Drops the full stop of a message, so that it can be quoted inside a sentence.
fn clause(text: &str) -> &str {
    text.trim().trim_end_matches('.')
}

fn gate(gate: &GateRecord, has_other_failure: bool) -> Option<Finding> {
    let changes = match gate.changes.is_empty() {
        true => "No change is on record in the environment or the plan".to_owned(),
        false => format!("Changed since: {}", some_of(&gate.changes, "; ")),
    };
    let (kind, severity, advice) = match gate.verdict {
        GateVerdict::NoRegression => return None,
        GateVerdict::Regression => {
            let remedy = match has_other_failure && gate.worse.iter().all(|result| result.new.is_none()) {
                true => "What got worse gave no figure, so cure the run's other failures first.",
                false => {
                    "It stays red until it is cured, or until \"echolock accept\" is given a run at the new level."
                }
            };
            let summary = format!("Gate: {}", gate.text);
            let evidence = gate.changes.iter().map(|it| Evidence { subject: "changed since".into(), seen: it.clone() });
            let finding = Finding::new(Finding::REGRESSION, Severity::Fail, format!("{summary}. {changes}. {remedy}"));
            return Some(finding.with_parts(&summary, evidence.collect(), remedy));
        }
        GateVerdict::Undecided if !gate.suspect.is_empty() => {
            let advice =
                format!("Run it again with 3 repeats or more, as it is far down in {}.", some_of(&gate.suspect, "; "));
            ("gate_undecided", Severity::Warn, advice)
        }
        GateVerdict::Undecided => ("gate_undecided", Severity::Note, "\"echolock compare\" lists each result.".into()),
        GateVerdict::NothingCompared | GateVerdict::NoBaseline => {
            ("no_baseline", Severity::Note, "Later runs in this folder are judged against this one.".into())
        }
    };
    Some(Finding::new(kind, severity, format!("Gate: {}. {advice}", gate.text)))
}

/// What probes and the supervisor found themselves. A probe's figures differ by repeat, so for each kind the first
/// repeat that has it is kept. Its warning is only a note if it came in just one of several repeats.
fn recorded(outline: &Outline) -> Vec<Finding> {
    let mut found: Vec<Finding> = outline.outside_steps.findings.iter().map(|(_, finding)| finding.clone()).collect();
    let mut by_probes = Vec::new();
    let mut repeats: HashMap<_, HashSet<u32>> = HashMap::new();
    for step in &outline.steps {
        if !step.recorded.series.is_empty() {
            repeats.entry((&step.entry, &step.case)).or_default().insert(step.repeat);
        }
        for (src, finding) in &step.recorded.findings {
            match src {
                // An older version gave a reading for each repeat.
                Source::Probe if step.spec.reading.is_some() && finding.kind.starts_with("bound_by_") => {}
                Source::Probe => {
                    by_probes.push((((&step.entry, &step.case), &finding.kind, finding.severity), (step, finding)))
                }
                _ => found.push(finding.clone()),
            }
        }
    }
    for ((cell, _, severity), all) in grouped(by_probes) {
        let (first, count) = (all[0].0, repeats.get(&cell).map_or(1, HashSet::len));
        let is_one_off = severity == Severity::Warn && count > 1 && all.iter().all(|(step, _)| step.id == first.id);
        found.extend(all.iter().filter(|(step, _)| step.id == first.id).map(|(_, finding)| match is_one_off {
            true => {
                Finding::new(&finding.kind, Severity::Note, format!("In 1 of {count} repeats: {}", finding.message))
            }
            false => with_subject(finding, &first.entry),
        }));
    }
    found
}

/// A probe does not know its entry, so [`Finding::observed`] leaves the subject of its evidence empty.
fn with_subject(finding: &Finding, entry: &str) -> Finding {
    let mut finding = finding.clone();
    let rows = finding.parts.iter_mut().flat_map(|parts| &mut parts.evidence);
    rows.filter(|row| row.subject.is_empty()).for_each(|row| row.subject = entry.into());
    finding
}

/// Each outcome of each feature once, with the evidence of the first repeat that had it.
pub fn features(outline: &Outline) -> Vec<Feature> {
    let all = outline.steps.iter().flat_map(|step| step.recorded.features.iter().map(move |feature| (step, feature)));
    let mut seen = HashSet::new();
    all.filter(|(step, it)| seen.insert((&step.entry, &it.feature, it.requested, it.granted, it.effect_observed)))
        .map(|(step, feature)| Feature { entry: step.entry.clone(), ..feature.clone() })
        .collect()
}

/// Each remark once, where those that differ only in their figures are one.
pub fn notes(outline: &Outline) -> Vec<Note> {
    let all = outline.steps.iter().flat_map(|step| step.recorded.notes.iter().map(move |note| (step, note)));
    let mut first_step = HashMap::new();
    let wording = |note: &str| note.replace(|c: char| c.is_ascii_digit() || c == '.' || c == ',', "");
    let mut seen = HashSet::new();
    all.filter(|(step, note)| *first_step.entry((&step.entry, wording(note))).or_insert(&step.id) == &step.id)
        .filter(|(step, note)| seen.insert((&step.entry, *note)))
        .map(|(step, note)| Note { entry: step.entry.clone(), message: note.clone() })
        .collect()
}

fn without_effect(feature: &Feature) -> Option<Finding> {
    let message = format!(
        "{}: {} was granted but had no effect: {}. The driver accepts the request even where the hardware gains little \
         or nothing by it, so do not count on it here.",
        feature.entry,
        feature.feature,
        clause(&feature.evidence)
    );
    (feature.granted && feature.effect_observed == Some(false))
        .then(|| Finding::new("granted_without_effect", Severity::Note, message))
}

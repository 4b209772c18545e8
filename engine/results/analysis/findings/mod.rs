//! Findings join the streams. Each says what happened, its likely cause and a next step, once for all its repeats.

mod device;
mod launches;
mod steps;

use std::collections::{HashMap, HashSet};

use super::kernel::Cluster;
use super::outline::Outline;
use super::results::Group;
use super::telemetry::Track;
use crate::base::model::{Finding, Severity};
use crate::results::record::{Feature, Note, Source};

pub use launches::{LEAST_DRIFT, LEAST_MODE_GAP};

/// How many findings of one kind and severity are kept, and how many items one of them lists.
const MOST_OF_A_KIND: usize = 50;
const MOST_LISTED: usize = 3;

pub fn find(
    outline: &Outline,
    groups: &mut [Group],
    tracks: &[Track],
    kernel: &[Cluster],
    damaged: u64,
) -> Vec<Finding> {
    let mut found = steps::wrong_answers(outline, groups);
    found.extend(device::kernel_events(outline, kernel));
    found.extend(steps::failures(outline));
    found.extend(recorded(outline));
    found.extend(device::stuck_clocks(outline, groups, tracks));
    found.extend(launches::throttling(outline, groups));
    found.extend(launches::shapes(groups, tracks));
    found.extend(device::above_declared(groups));
    found.extend(features(outline).iter().filter_map(without_effect));
    found.extend(device::neighbours(groups, tracks));
    found.extend(device::not_a_gpu(outline));
    found.extend(steps::losses(outline, damaged));
    let failed = found.iter().any(|finding| finding.severity == Severity::Fail);
    found.extend(steps::whole_run(outline, groups, failed));
    found
}

/// The gravest first, each once, with a flood of one kind cut short.
pub fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert((finding.kind.clone(), finding.message.clone())));
    findings.sort_by_key(|finding| finding.severity);
    let kind = |finding: &Finding| (finding.kind.clone(), finding.severity as u8);
    let mut counts: HashMap<_, (usize, usize)> = HashMap::new();
    findings.iter().for_each(|finding| counts.entry(kind(finding)).or_default().0 += 1);
    findings.retain_mut(|finding| {
        let (total, kept) = counts.entry(kind(finding)).or_default();
        *kept += 1;
        if *kept == MOST_OF_A_KIND && *total > MOST_OF_A_KIND {
            finding.message += &format!(" ({} more like it are left out.)", *total - MOST_OF_A_KIND);
        }
        *kept <= MOST_OF_A_KIND
    });
    findings
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    let shown = items[..items.len().min(MOST_LISTED)].join(separator);
    if items.len() > MOST_LISTED { format!("{shown}{separator}and {} more", items.len() - MOST_LISTED) } else { shown }
}

/// Text from elsewhere, to stand inside a sentence of ours.
fn clause(text: &str) -> &str {
    text.trim().trim_end_matches('.')
}

/// Groups `items` by key, in the order in which the keys first come.
pub fn grouped<K: std::hash::Hash + Eq + Clone, V>(items: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut index = HashMap::new();
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in items {
        let at = *index.entry(key.clone()).or_insert(groups.len());
        if at == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[at].1.push(value);
    }
    groups
}

/// What probes and the supervisor found themselves. A probe's figures differ by repeat, so for each kind the first
/// repeat that has it speaks for the rest.
fn recorded(outline: &Outline) -> Vec<Finding> {
    let mut speaker = HashMap::new();
    let mut found: Vec<Finding> = outline.loose.findings.iter().map(|(_, finding)| finding.clone()).collect();
    for step in &outline.steps {
        for (src, finding) in &step.heard.findings {
            let key = (&step.entry, &step.case, &finding.kind, finding.severity as u8);
            if *src != Source::Probe || *speaker.entry(key).or_insert(&step.id) == &step.id {
                found.push(finding.clone());
            }
        }
    }
    found
}

/// Each outcome of each feature once, with the evidence of the first repeat that had it.
pub fn features(outline: &Outline) -> Vec<Feature> {
    let all = outline.steps.iter().flat_map(|step| step.heard.features.iter().map(move |feature| (step, feature)));
    let mut seen = HashSet::new();
    all.filter(|(step, it)| seen.insert((&step.entry, &it.feature, it.requested, it.granted, it.effect_observed)))
        .map(|(step, feature)| Feature { entry: step.entry.clone(), ..feature.clone() })
        .collect()
}

/// Each remark once, where those that differ only in their figures are one.
pub fn notes(outline: &Outline) -> Vec<Note> {
    let all = outline.steps.iter().flat_map(|step| step.heard.notes.iter().map(move |note| (step, note)));
    let mut speaker = HashMap::new();
    let wording = |note: &str| note.replace(|c: char| c.is_ascii_digit() || c == '.' || c == ',', "");
    all.filter(|(step, note)| *speaker.entry((&step.entry, wording(note))).or_insert(&step.id) == &step.id)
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
        .then(|| Finding::new("granted_without_effect", Severity::Warn, message))
}

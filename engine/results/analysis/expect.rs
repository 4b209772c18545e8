//! The plan's expectations, each judged on every result that it selects: on its median, or with `of=` on what it
//! sustained.

use std::collections::HashMap;

use super::figures::selects;
use super::outline::Outline;
use super::results::Group;
use crate::base::model::{Bound, DECODE, Evidence, Expectation, Finding, Severity, Verdict};
use crate::base::units::{format_number, format_quantity};
use crate::results::record::{Judgement, ResultKey, RunResult};

/// Sets each selected result's `expect`, and gives one finding for each expectation that did not hold.
pub fn judge(outline: &Outline, groups: &mut [Group]) -> Vec<Finding> {
    let figures: HashMap<ResultKey, _> =
        groups.iter().map(|group| (group.result.key(), (group.result.median, group.result.sustained))).collect();
    let device = |group: &Group| outline.devices.get(group.members.first()?.0.device);
    let mut by_entry: HashMap<String, Vec<usize>> = HashMap::new();
    groups.iter().zip(0..).for_each(|(group, at)| by_entry.entry(group.result.entry.clone()).or_default().push(at));

    let mut findings = Vec::new();
    for entry in outline.entries() {
        for expectation in &entry.expect {
            let mut chosen = by_entry.get(&entry.id).cloned().unwrap_or_default();
            chosen.retain(|at| applies(expectation, &groups[*at].result));
            // A share of the memory's declared figure asks nothing of the sizes that stayed in the cache.
            let exempt = |at: &usize| groups[*at].result.in_cache() && groups[*at].result.declared.is_none();
            if is_share(expectation) && expectation.base().is_none() && !chosen.iter().all(exempt) {
                chosen.retain(|at| !exempt(at));
            }
            let mut misses = Vec::new();
            for at in &chosen {
                if let Some(id) = &expectation.of_entry {
                    let others = by_entry.get(id).into_iter().flatten().map(|at| &groups[*at]);
                    let other = counterpart(&groups[*at].result, expectation, others);
                    // Two APIs may number the same GPUs differently.
                    let devices = device(&groups[*at]).zip(other.and_then(device));
                    if let Some((own, other)) =
                        devices.filter(|(a, b)| a.backend != b.backend && a.is_other_gpu_than(b))
                    {
                        let (own, other) = (&own.name, &other.name);
                        let seen = format!("ran on {own}, and {id} on another GPU, {other}: name one by its UUID");
                        misses.push(Evidence { subject: entry.id.clone(), seen });
                    }
                    let whole = other.and_then(|other| other.result.median);
                    let judged = Judged { value: groups[*at].result.median, whole, sustained: false };
                    misses.extend(hold(expectation, judged, &mut groups[*at].result));
                    continue;
                }
                let group = &mut groups[*at];
                let result = &group.result;
                let other = expectation.of.as_ref().map(|condition| figures.get(&result.key().under(condition)));
                let judged = match (other, result.sustained) {
                    (None, _) => Judged { value: result.median, whole: result.declared, sustained: false },
                    (Some(Some((_, whole @ Some(_)))), value @ Some(_)) => {
                        Judged { value, whole: *whole, sustained: true }
                    }
                    (Some(other), _) => {
                        Judged { value: result.median, whole: other.and_then(|it| it.0), sustained: false }
                    }
                };
                misses.extend(hold(expectation, judged, &mut group.result));
            }
            if chosen.is_empty() {
                let unnamed = entry.spec.implied_case.iter().filter(|(key, _)| !expectation.select.contains_key(*key));
                let implied =
                    String::from_iter(unnamed.map(|(key, usual)| format!(" Without {key}, it means {key}={usual}.")));
                let message = format!(
                    "The expectation on {} {}{} selected no result. Check its selectors, and that the step ran.{implied}",
                    entry.id,
                    expectation.metric,
                    selectors(expectation)
                );
                findings.push(Finding::new(Finding::EXPECTATION_MISSED, Severity::Fail, message));
            } else if !misses.is_empty() {
                let source = expectation.source.as_ref().map(|source| format!(" The limit is from: {source}."));
                let source = source.unwrap_or_default();
                let message = format!("Expectation missed: {}.{source}", Evidence::in_a_line(&misses));
                let summary = format!("Expectation missed: {} {}", entry.id, expectation.metric);
                let on_gpu = chosen.iter().any(|at| groups[*at].result.on_gpu != Some(false));
                let cause = if on_gpu { "a cause with \"echolock doctor\"" } else { "other work on the machine" };
                let remedy = format!("Look for {cause}, or correct the plan's limit.{source}");
                let finding = Finding::new(Finding::EXPECTATION_MISSED, Severity::Fail, message);
                findings.push(finding.with_parts(&summary, misses, &remedy));
            }
        }
    }
    findings
}

/// The one of `others` that has the case of `own`, or else the only one that the expectation selects. Two backends
/// may differ in a key such as `instruction`.
fn counterpart<'g, 'a>(
    own: &RunResult,
    expectation: &Expectation,
    others: impl Iterator<Item = &'g Group<'a>>,
) -> Option<&'g Group<'a>> {
    let alike =
        Vec::from_iter(others.filter(|it| it.result.condition == own.condition && applies(expectation, &it.result)));
    alike.iter().find(|it| it.result.case == own.case).or(alike.first().filter(|_| alike.len() == 1)).copied()
}

fn is_share(expectation: &Expectation) -> bool {
    [expectation.min, expectation.max].iter().any(|bound| matches!(bound, Some(Bound::Percent(_))))
}

fn applies(expectation: &Expectation, result: &RunResult) -> bool {
    let under = match (&expectation.under, &expectation.of) {
        (Some(condition), _) => *condition == result.condition,
        // A result is always 100% of itself.
        (None, reference) => reference.as_ref() != Some(&result.condition),
    };
    under && result.metric == expectation.metric && selects(&expectation.select, result)
}

fn selectors(expectation: &Expectation) -> String {
    let under = expectation.under.iter().map(|condition| format!(" under={condition}"));
    expectation.select.iter().map(|(key, value)| format!(" {key}={value}")).chain(under).collect()
}

struct Judged {
    value: Option<f64>,
    /// What a percentage is taken of.
    whole: Option<f64>,
    /// Both are what was sustained, and not medians.
    sustained: bool,
}

/// Judges one result. Says how it missed, if it did.
fn hold(
    expectation: &Expectation,
    Judged { value, whole, sustained }: Judged,
    result: &mut RunResult,
) -> Option<Evidence> {
    let of = expectation.base().map_or("declared", String::as_str);
    let limit = |bound: Option<Bound>| match bound? {
        Bound::Value(value) => Some(value),
        Bound::Percent(percent) => Some(whole? * percent / 100.0),
    };
    let words = |sign: &str, bound: Option<Bound>| match bound? {
        Bound::Value(value) => Some(format!("{sign} {}", format_quantity(value, &result.unit))),
        Bound::Percent(percent) => Some(format!("{sign} {percent}% of {of}")),
    };
    let (min, max) = (limit(expectation.min), limit(expectation.max));
    let text = [words("≥", expectation.min), words("≤", expectation.max)].into_iter().flatten();
    let text = text.collect::<Vec<_>>().join(", ");

    let miss = match (value, whole) {
        (None, _) => {
            let verdict = if result.verdict == Verdict::Wrong { "wrong" } else { "unsupported" };
            Some(format!("is {verdict}{}", result.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default()))
        }
        (_, None) if is_share(expectation) => Some(match &expectation.of {
            Some(condition) => format!("has no result under {condition} to be a share of"),
            None if expectation.of_entry.is_some() => format!("has no one result in {of} to be a share of"),
            None if result.in_cache() => "stayed in the cache, which has no declared figure: use a larger size".into(),
            None if result.metric == DECODE => {
                "has no declared figure to be a share of: give the entry a model that can be read, or a declared line"
                    .into()
            }
            None => "has no declared figure to be a share of: add a declared line to the plan".into(),
        }),
        (Some(value), _) if min.is_some_and(|min| value < min) || max.is_some_and(|max| value > max) => {
            let share = whole.filter(|whole| is_share(expectation) && *whole != 0.0);
            let share = share.map(|whole| format!(" ({}% of {of})", format_number(value / whole * 100.0)));
            let verb = if sustained { "sustains" } else { "is" };
            Some(format!(
                "{verb} {}{}, expected {text}",
                format_quantity(value, &result.unit),
                share.unwrap_or_default()
            ))
        }
        _ => None,
    };
    let tightest = super::telemetry::extreme;
    result.expect = Some(match result.expect.take() {
        None => Judgement { min, max, held: miss.is_none(), text },
        Some(earlier) => Judgement {
            min: tightest(earlier.min, min, f64::max),
            max: tightest(earlier.max, max, f64::min),
            held: earlier.held && miss.is_none(),
            text: format!("{}, {text}", earlier.text),
        },
    });
    miss.map(|seen| Evidence { subject: result.title(), seen })
}

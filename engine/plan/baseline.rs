//! Expectations from a healthy run: each result may fall a little short of its own worst repeat, and no further.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::format;
use crate::base::model::{Better, Bound, Case, Entry, Expectation, Kind, MetricRole, Plan, ProbeSpec, Value};
use crate::base::units::{format_number, format_quantity};
use crate::results::record::{RunResult, Summary};

/// Results at more sizes or times than this, chosen by the probe and not by a sweep, count as a curve.
const MAX_POINTS: usize = 4;

/// Replaces the limits of `plan`, which `summary` is a run of. Those with `of=` compare conditions or entries, and so stay.
pub fn baseline(plan: &mut Plan, summary: &Summary, margin_pct: f64) {
    let mut by_entry: HashMap<&str, BTreeMap<_, Vec<_>>> = HashMap::new();
    for result in &summary.results {
        by_entry.entry(&result.entry).or_default().entry((&result.metric, &result.condition)).or_default().push(result);
    }
    // A time to ready gets no limit from a run, so a service keeps its own.
    for entry in plan.entries.iter_mut().filter(|entry| !entry.is_service()) {
        let spec = &entry.spec;
        let mut expect: Vec<_> = entry.expect.iter().filter(|expect| expect.base().is_some()).cloned().collect();
        let sweeps = swept_values(entry);
        for results in by_entry.remove(entry.id.as_str()).unwrap_or_default().into_values() {
            // A later run may lack an event, and a limit that selects nothing fails.
            if results[0].role() == Some(MetricRole::Event) || is_curve(&results, &sweeps, spec) {
                continue;
            }
            let selectors = selectors(&results, &sweeps, spec);
            for (select, selected) in selections(&results, selectors) {
                let Some((better, limit, source)) = limit(&selected, margin_pct, &summary.run_id) else { continue };
                expect.push(Expectation {
                    metric: results[0].metric.clone(),
                    min: (better == Better::Higher).then_some(Bound::Value(limit)),
                    max: (better == Better::Lower).then_some(Bound::Value(limit)),
                    of: None,
                    of_entry: None,
                    under: (entry.under.len() > 1).then(|| results[0].condition.clone()),
                    select,
                    source: Some(source),
                });
            }
        }
        entry.expect = expect;
    }
}

/// The values of each key that the plan itself varies.
fn swept_values(entry: &Entry) -> BTreeMap<String, BTreeSet<String>> {
    let points = entry.points.iter().flat_map(|point| &point.swept).map(|(key, value)| (&**key, value.to_string()));
    let cpus = entry.settings.pin_cpus.iter().map(|cpu| ("cpu", cpu.to_string()));
    let devices = entry.settings.devices.iter().map(|device| ("device", device.to_string()));
    let mut values: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (key, value) in points.chain(cpus).chain(devices) {
        values.entry(key.to_owned()).or_default().insert(value);
    }
    values
}

/// A curve gets no limits: its sizes depend on the free memory, and its values are noisy near a cache's edge.
fn is_curve(results: &[&RunResult], sweeps: &BTreeMap<String, BTreeSet<String>>, spec: &ProbeSpec) -> bool {
    spec.case_keys.iter().any(|(key, kind)| {
        let values: BTreeSet<_> = results.iter().filter_map(|result| Some(result.case.get(key)?.to_string())).collect();
        matches!(kind, Kind::Bytes | Kind::Size | Kind::Duration)
            && !sweeps.contains_key(key)
            && values.len() > MAX_POINTS
    })
}

/// For each result, the part of its case that tells it from the others and that a plan can spell. The rest is left
/// out, since a selector that a later run does not meet would fail it.
fn selectors(results: &[&RunResult], sweeps: &BTreeMap<String, BTreeSet<String>>, spec: &ProbeSpec) -> Vec<Case> {
    let keys: BTreeSet<_> = results.iter().flat_map(|result| result.case.keys()).collect();
    let varies = |key: &&String| results.iter().any(|result| result.case.get(*key) != results[0].case.get(*key));
    let is_implied = |key: &String| spec.implied_case.iter().any(|(own, _)| own == key);
    let varying: BTreeSet<_> = keys.into_iter().filter(|key| varies(key) || is_implied(key)).collect();
    let is_spelt = |key: &String, value: &Value| match sweeps.get(key) {
        Some(values) => values.contains(&value.to_string()),
        None => spec.case_keys.iter().any(|(name, kind)| {
            let read = kind.read(&format::value(Some(*kind), value).into());
            name == key && read.is_ok_and(|read| read.to_string() == value.to_string())
        }),
    };
    let selector = |result: &&RunResult| {
        let kept = result.case.iter().filter(|(key, value)| varying.contains(key) && is_spelt(key, value));
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    results.iter().map(selector).collect()
}

/// Each distinct selector, and the results that it selects. That may be several, where cases have different keys.
fn selections<'a>(results: &[&'a RunResult], selectors: Vec<Case>) -> Vec<(Case, Vec<&'a RunResult>)> {
    let implied = results.first().map_or(&[][..], |result| result.spec.implied_case);
    let name = |keys: &[&String], case: &Case| {
        let keys = keys.iter().map(|key| key.as_str()).chain(implied.iter().map(|(key, _)| *key));
        keys.map(|key| (key.to_owned(), case.get(key).cloned())).collect::<Vec<_>>()
    };
    let shapes: BTreeSet<Vec<_>> = selectors.iter().map(|select| select.keys().collect()).collect();
    let mut selected: HashMap<_, Vec<_>> = HashMap::new();
    for (keys, result) in shapes.iter().flat_map(|keys| results.iter().map(move |result| (keys, result))) {
        selected.entry(name(keys, &result.case)).or_default().push(*result);
    }
    let take =
        |select: &Case| Some((select.clone(), selected.remove(&name(&select.keys().collect::<Vec<_>>(), select))?));
    selectors.iter().filter_map(take).collect()
}

/// The limit that all of `results` hold, and its source. There is none if one of them has no number or no direction.
fn limit(results: &[&RunResult], margin_pct: f64, run_id: &str) -> Option<(Better, f64, String)> {
    let better = results.first()?.better?;
    // With this sign, greater is better.
    let sign = if better == Better::Higher { 1.0 } else { -1.0 };
    let each = |result: &&RunResult| {
        let median = result.median?;
        let repeats = result.values.iter().map(|value| sign * value);
        let (worst, best) = repeats.fold((sign * median, sign * median), |(low, high), it| (it.min(low), it.max(high)));
        let limit = worst - worst.abs() * margin_pct / 100.0 - (best - worst);
        Some((if worst > 0.0 { limit.max(worst / 10.0) } else { limit }, median))
    };
    let limits: Vec<_> = results.iter().map(each).collect::<Option<_>>()?;
    let (limit, median) = limits.into_iter().min_by(|one, other| one.0.total_cmp(&other.0))?;
    let source = format!("{} in the run {run_id}", format_quantity(median, &results[0].unit));
    // Adding zero turns -0 into 0.
    Some((better, sign * rounded_down(limit) + 0.0, source))
}

/// Rounds down to the digits that a report shows.
fn rounded_down(value: f64) -> f64 {
    let rounded = |value: f64| format_number(value).replace(',', "").parse().unwrap_or(value);
    if rounded(value) <= value { rounded(value) } else { rounded(value - value.abs() * 5e-4).min(value) }
}

//! The figures that a result is set against: what is declared, and what is typical of its board.

use std::collections::HashMap;

use super::outline::Outline;
use super::results::Group;
use crate::base::boards;
use crate::base::model::{Case, CaseRole, DeviceInfo, MetricRole, Value};
use crate::results::record::{RunResult, Typical};

pub fn is_compute(unit: &str) -> bool {
    unit.ends_with("OPS") && !unit.ends_with("IOPS")
}

/// Whether each key has this value in the result's case, or failing that, in its parameters.
pub fn selects(select: &Case, result: &RunResult) -> bool {
    let implied = |case, key: &str| result.spec.implied_value(case, key);
    let has = |(key, wanted): (&String, &Value)| {
        let own = result.case.get(key).or_else(|| result.params.0.get(key));
        implied(select, key).is_some() || own.is_some_and(|own| own == wanted || own.to_string() == wanted.to_string())
    };
    select.iter().all(has)
        && result.spec.implied_case.iter().all(|(key, _)| implied(select, key) == implied(&result.case, key))
}

/// Whether a figure in the table of boards is of this result.
pub fn describes(figure: &boards::Typical, result: &RunResult) -> bool {
    let select = || figure.select.iter().map(|(key, value)| ((*key).to_owned(), (*value).into())).collect();
    // The table's shares of decoding are of CUDA kernels, with an empty context.
    let is_alike = result.role() != Some(MetricRole::DecodeShare)
        || (result.backend == "cuda" && result.case.get("depth").and_then(Value::as_u64) == Some(0));
    figure.probe == result.spec.name && figure.metric == result.metric && is_alike && selects(&select(), result)
}

/// The clock that a healthy load runs near.
pub fn default_clock_mhz(device: &DeviceInfo) -> Option<f64> {
    boards::lookup(device).and_then(|board| Some(board.default_clock_mhz?.value)).or(device.clock_mhz)
}

pub fn attach(outline: &Outline, groups: &mut [Group]) {
    let mut left_cache: HashMap<(String, String), bool> = HashMap::new();
    for result in groups.iter().map(|group| &group.result) {
        *left_cache.entry((result.entry.clone(), result.metric.clone())).or_default() |= !result.in_cache();
    }
    for group in groups {
        let device = group.members.first().and_then(|(step, _)| outline.devices.get(step.device));
        let only_cache = !left_cache[&(group.result.entry.clone(), group.result.metric.clone())];
        let declared =
            planned(group, only_cache).or_else(|| recorded(group)).or_else(|| tabled(&group.result, device?));
        let result = &mut group.result;
        (result.declared, result.declared_source) = declared.filter(|(value, _)| *value > 0.0).unzip();
        result.share_of_declared = result.median.zip(result.declared).map(|(median, declared)| median / declared);
        let board = device.and_then(boards::lookup).filter(|_| !result.in_cache());
        let typical = board.and_then(|board| board.typical.iter().find(|typical| describes(typical, result)));
        result.typical = typical.map(|it| Typical { low: it.low, high: it.high, source: it.source.into() });
    }
}

/// The plan's most specific declared figure. It is assumed to describe DRAM, so a result in the cache gets it only if it
/// selects that result, or if all of the metric's results are in the cache.
fn planned(group: &Group, only_cache: bool) -> Option<(f64, String)> {
    let result = &group.result;
    let meant =
        |select: &Case| !result.in_cache() || only_cache || names_cache(select, result) || select.contains_key("size");
    let figures = group.entry?.declared.iter().filter(|it| it.metric == result.metric && selects(&it.select, result));
    let figure = figures.filter(|it| meant(&it.select)).max_by_key(|it| it.select.len())?;
    Some((figure.value, figure.source.clone().unwrap_or("the plan".into())))
}

/// Whether a selector has the key that tells results in the cache from the rest.
fn names_cache(select: &Case, result: &RunResult) -> bool {
    result.spec.key_of(CaseRole::InCache).is_some_and(|key| select.contains_key(key))
}

fn recorded(group: &Group) -> Option<(f64, String)> {
    let result = &group.result;
    let figures = group.members.first()?.0.recorded.declared.iter().filter(|it| {
        it.metric == result.metric && selects(&it.tags, result) && (!result.in_cache() || names_cache(&it.tags, result))
    });
    figures.max_by_key(|it| it.tags.len()).map(|it| (it.value, it.source.clone()))
}

fn tabled(result: &RunResult, device: &DeviceInfo) -> Option<(f64, String)> {
    let bounded =
        matches!(result.role(), Some(MetricRole::MemoryRead | MetricRole::MemoryTraffic)) && !result.in_cache();
    boards::peak_bandwidth(device).filter(|_| bounded).map(|figure| (figure.value, figure.source.into()))
}

//! The ceiling of an engine's `decode`: the device's bandwidth over what a token of the entry's `model` reads.

use super::figures::selects;
use super::outline::Outline;
use super::results::Group;
use crate::base::boards;
use crate::base::lists::{some_of, unique};
use crate::base::model::{DECODE, Finding, IDLE, MetricRole, Severity};
use crate::base::units::format_quantity;
use crate::results::record::{Ceiling, RunResult};

/// Whether it measured how fast an undisturbed device reads its memory.
pub fn is_bandwidth(result: &RunResult) -> bool {
    result.role() == Some(MetricRole::MemoryRead) && !result.in_cache() && result.condition == IDLE
}

/// In GB/s and with its source: the plan's, this run's, or else the board's.
fn bandwidth(outline: &Outline, group: &Group, all: &[Group]) -> Option<(f64, String)> {
    let step = group.members.first()?.0;
    let planned =
        || Some((group.entry?.points.get(step.point)?.model.as_ref()?.bandwidth_gb_s?, "the plan gives".into()));
    let on_device = |other: &&Group| other.members.first().is_some_and(|(other, _)| other.device == step.device);
    let measured = || {
        let reads = all.iter().filter(|other| is_bandwidth(&other.result)).filter(on_device);
        let (result, value) =
            reads.filter_map(|it| Some((&it.result, it.result.median?))).max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some((value, format!("{} measured", result.entry)))
    };
    let of_board = || {
        let device = outline.devices.get(step.device)?;
        let reported = boards::lookup(device).and_then(|board| board.measured_bandwidth());
        let declared = || Some((boards::peak_bandwidth(device)?.value, "is declared".into()));
        reported.map(|typical| (typical.high, "this board's owners measure".into())).or_else(declared)
    };
    planned().or_else(measured).or_else(of_board)
}

fn ceiling(outline: &Outline, group: &Group, all: &[Group]) -> Option<Ceiling> {
    let recorded = group.members.iter().flat_map(|(step, _)| &step.recorded.token_reads);
    let (_, reads) = recorded.filter(|(tags, _)| selects(tags, &group.result)).max_by_key(|(tags, _)| tags.len())?;
    let (bandwidth_gb_s, bandwidth_source) = bandwidth(outline, group, all).unzip();
    let tokens_per_s = bandwidth_gb_s.filter(|_| reads.bytes > 0).map(|bandwidth| bandwidth * 1e9 / reads.bytes as f64);
    Some(Ceiling { reads: reads.clone(), bandwidth_gb_s, bandwidth_source, tokens_per_s })
}

/// Gives each `decode` result its ceiling, which becomes its declared figure unless the plan declares another.
pub fn attach(outline: &Outline, groups: &mut [Group]) -> Vec<Finding> {
    for at in 0..groups.len() {
        if groups[at].result.metric != DECODE {
            continue;
        }
        let ceiling = ceiling(outline, &groups[at], groups);
        let result = &mut groups[at].result;
        if let Some(Ceiling {
            tokens_per_s: Some(limit), bandwidth_gb_s: Some(rate), bandwidth_source: Some(who), ..
        }) = &ceiling
            && result.declared.is_none()
        {
            let source = format!("the model's ceiling at the {} that {who}", format_quantity(*rate, "GB/s"));
            (result.declared, result.declared_source) = (Some(*limit), Some(source));
            result.share_of_declared = result.median.map(|median| median / limit);
        }
        result.ceiling = ceiling;
    }
    let results = || groups.iter().map(|group| &group.result);
    [without_bandwidth(results()), above_ceiling(results())].into_iter().flatten().collect()
}

fn without_bandwidth<'a>(results: impl Iterator<Item = &'a RunResult>) -> Option<Finding> {
    let lacking = results.filter(|it| it.ceiling.as_ref().is_some_and(|ceiling| ceiling.bandwidth_gb_s.is_none()));
    let entries = unique(lacking.map(|result| result.entry.clone()));
    let message = format!(
        "The model of {} has no ceiling, since no read of this device's memory left the cache. Give the memory entry a \
         larger size, or give model-bandwidth.",
        some_of(&entries, ", ")
    );
    (!entries.is_empty()).then(|| Finding::new("no_bandwidth", Severity::Warn, message))
}

/// Only a note, since an engine can pass the ceiling honestly.
fn above_ceiling<'a>(results: impl Iterator<Item = &'a RunResult>) -> Option<Finding> {
    let above = |result: &RunResult| {
        let share = result.median? / result.ceiling.as_ref()?.tokens_per_s?;
        (share > 1.005).then(|| format!("{} is {:.0}% of it", result.title(), 100.0 * share))
    };
    let above: Vec<_> = results.filter_map(above).collect();
    let message = format!(
        "Above the model's ceiling: {}. Does the engine decode speculatively, keep a smaller cache, or run another \
         model or on other devices?",
        some_of(&above, "; ")
    );
    (!above.is_empty()).then(|| Finding::new("above_ceiling", Severity::Note, message))
}

//! Findings on repeats that disagree, which leave a figure of little use.

use super::super::results::{Group, LevelDisagreement};
use crate::base::lists::{grouped, some_of};
use crate::base::model::{Evidence, Finding, Severity, Verdict};
use crate::base::units::{Scaled, counted};
use crate::results::record::{Flag, RunResult};

/// A figure is useless when half of its interval is this many times its median, and its repeats differ by
/// `MIN_SPREAD`. The interval of two repeats is wide even when they are close, so it cannot decide alone.
const USELESS_MARGIN: f64 = 1.0;
/// The same for a metric that is uneven on healthy hardware.
const USELESS_MARGIN_IF_UNEVEN: f64 = 5.0;
const MIN_SPREAD: f64 = 1.5;

pub fn imprecise(groups: &mut [Group]) -> Vec<Finding> {
    let mut found = Vec::new();
    for result in groups.iter_mut().map(|group| &mut group.result) {
        let Some((least, most)) = useless_range(result) else { continue };
        result.flags.push(Flag::Imprecise);
        let scaled = Scaled::to_fit(most, &result.unit);
        let range = format!("from {} to {}", scaled.number(least), scaled.quantity(most));
        let severity = if result.matters() { Severity::Warn } else { Severity::Note };
        let seen = format!("ranges {range} over {}", counted(result.repeats, "repeat"));
        found.push((severity, Evidence { subject: result.title(), seen }));
    }
    let finding = |(severity, what): (_, Vec<Evidence>)| {
        let advice = match severity {
            Severity::Note => "None of these is a main result.",
            _ => "Do not use such a figure: stop other work on the machine, and run it again with more repeats.",
        };
        Finding::listing("imprecise", severity, "Repeats disagree", what, advice)
    };
    grouped(found).into_iter().map(finding).collect()
}

/// The least and the greatest repeat of a result whose interval is too wide to say anything.
fn useless_range(result: &RunResult) -> Option<(f64, f64)> {
    let ([low, high], median) = (result.ci?, result.median?);
    let [least, most] = [f64::min, f64::max].map(|pick| result.values.iter().copied().reduce(pick));
    let limit = if result.is_uneven() { USELESS_MARGIN_IF_UNEVEN } else { USELESS_MARGIN };
    least
        .zip(most)
        .filter(|(least, most)| *least > 0.0 && most / least >= MIN_SPREAD && (high - low) / 2.0 > limit * median)
}

/// Why a result has fewer repeats than were run, where the probe gave a reason.
pub fn lost(groups: &[Group]) -> Option<Finding> {
    let row = |group: &Group| {
        let lost = group.members.iter().filter(|(_, series)| series.verdict == Verdict::Unsupported);
        let why = lost.clone().find_map(|(_, series)| series.reason.as_deref())?;
        let seen = format!("in {} of {}, as {}", lost.count(), group.members.len(), super::clause(why));
        Some(Evidence { subject: group.result.title(), seen })
    };
    let rows = Vec::from_iter(groups.iter().filter(|group| group.result.median.is_some()).filter_map(row));
    let (summary, advice) = ("Some repeats gave no figure", "The results use only the repeats that gave one.");
    (!rows.is_empty()).then(|| Finding::listing("repeats_lost", Severity::Note, summary, rows, advice))
}

/// One repeat in seven that finds another level is no reason to act; one in three is.
pub fn levels_disagree(LevelDisagreement { entry, found }: &LevelDisagreement) -> Finding {
    let all: usize = found.iter().map(|(_, repeats)| repeats).sum();
    let each: Vec<String> =
        found.iter().map(|(levels, repeats)| format!("{} in {repeats}", levels.join(", "))).collect();
    let message = format!(
        "The repeats of {entry} found different cache levels: {}. The results by level are from the first of these \
         alone. Stop other work on the machine, and run it again with more seconds.",
        some_of(&each, "; ")
    );
    Finding::new(
        "levels_disagree",
        if (all - found[0].1) * 3 >= all { Severity::Warn } else { Severity::Note },
        message,
    )
}

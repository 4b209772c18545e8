//! A comparison as a page: what moved first, then why it may have, then the rest.

use super::document::{Document, arrow, changed, signed};
use super::escape::shortened;
use super::table::Table;
use crate::base::lists::{grouped, some_of};
use crate::base::stats::change::{Call, GROUPS_TO_LEARN_DRIFT};
use crate::base::units::{counted, format_number, format_quantity};
use crate::plan::{self, Effect};
use crate::probes;
use crate::results::analysis::compare::{Compared, Comparison, OnHosts};
use crate::results::analysis::environment::Difference;
use crate::results::analysis::rounds::Member;
use crate::results::record::GateVerdict;
use crate::results::store;

const WORST_FIRST: [Call; 4] = [Call::Worse, Call::Undecided, Call::Better, Call::Same];
/// From this many on, the results that one host lost for one reason share a row.
const LOST_TOGETHER: usize = 6;
/// How many odd baselines are named, the latest first.
const MAX_ODD: usize = 5;

/// The differences between two runs' plans, without their cost. Empty if either manifest cannot be read.
pub fn plan_changes(old: &Member, new: &Member) -> Vec<Difference> {
    let read = |run: &Member| store::read_manifest(&run.path, probes::registry());
    let (Ok(old), Ok(new)) = (read(old), read(new)) else {
        return Vec::new();
    };
    let changes = plan::diff(Some(&old.plan), Some(&new.plan)).into_iter();
    let difference = |change: plan::Change| Difference {
        what: change.entry.map_or(change.what.clone(), |entry| format!("{entry} {}", change.what)),
        old: change.old,
        new: change.new,
    };
    changes.filter(|change| change.effect != Some(Effect::Cost)).map(difference).collect()
}

fn note(row: &Compared) -> String {
    let repeats = row.repeats_needed.map(|repeats| format!("needs {repeats} repeats"));
    let stuck = row.verdict == Call::Undecided && row.margin_pct.is_some();
    let instead = if row.drift_pct.is_some() { "needs more baselines" } else { "too near the threshold to decide" };
    let needs = repeats.or(stuck.then(|| instead.into()));
    row.reason.iter().map(|reason| shortened(reason, 200)).chain(needs).collect::<Vec<_>>().join("; ")
}

fn table(rows: &[&Compared], threshold_pct: f64) -> Table {
    let mut table = Table::new(["Verdict", "Host", "Result"], ["Base", "New", "Change", "Margin", "Drift", "Note"]);
    let loss = |(at, row): (usize, &&Compared)| match row.new {
        None => (None, row.host.clone(), row.reason.clone()),
        Some(_) => (Some(at), None, None),
    };
    for (_, rows) in grouped(rows.iter().enumerate().map(|(at, row)| (loss((at, row)), *row))) {
        let together = rows.len() >= LOST_TOGETHER;
        for row in rows.iter().take(if together { 1 } else { rows.len() }) {
            let shown = |value: Option<f64>| value.map(|it| format_quantity(it, &row.subject.unit)).unwrap_or_default();
            let more = if together { format!(", and {} more", rows.len() - 1) } else { String::new() };
            table.row([
                match row.verdict {
                    Call::Worse => "WORSE".into(),
                    Call::Same if row.change_pct.is_some_and(|change| change.abs() > threshold_pct) => {
                        "not worse".into()
                    }
                    other => other.to_string(),
                },
                row.host.clone().unwrap_or_default(),
                format!("{}{more}", row.subject.title),
                shown(row.base),
                shown(row.new),
                signed(row.change_pct),
                row.margin_pct.map(|margin| format!("±{margin:.1}%")).unwrap_or_default(),
                row.drift_pct.map(|drift| format!("{drift:.1}%")).unwrap_or_default(),
                note(row),
            ]);
        }
    }
    table
}

/// The rows with one verdict, the largest change first. A result that was lost counts as the largest.
pub(super) fn largest_first(comparison: &Comparison, call: Call) -> Vec<&Compared> {
    let mut rows: Vec<&Compared> = comparison.comparisons.iter().filter(|row| row.verdict == call).collect();
    let size = |row: &Compared| row.change_pct.map_or(f64::INFINITY, f64::abs);
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
    rows
}

/// `dram read (-6.5%) and 2 more results`.
fn named(rows: &[&Compared]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let change = match (first.change_pct, first.base.zip(first.new), &first.reason) {
        (None, _, Some(reason)) => shortened(reason, 60),
        (None, Some((base, new)), None) => [base, new].map(|it| format_quantity(it, &first.subject.unit)).join(" to "),
        (change, ..) => signed(change),
    };
    let more = if rows.len() > 1 { format!(" and {}", counted(rows.len() - 1, "more result")) } else { String::new() };
    format!("{} ({change}){more}", first.subject.title)
}

/// What is not known, and what would decide it.
fn open_question(comparison: &Comparison) -> String {
    let mut rows = largest_first(comparison, Call::Undecided);
    rows.sort_by_key(|row| !row.looks_worse);
    let remedy = match rows.first().map(|row| (row.repeats_needed, row.margin_pct.and(row.drift_pct))) {
        Some((Some(repeats), _)) => format!("about {repeats} repeats should"),
        Some((None, Some(_))) => "more baselines may".into(),
        _ => "more repeats and baselines may".into(),
    };
    format!("there is too much noise to tell whether {} got worse; {remedy} decide it", named(&rows))
}

/// The verdict as a clause, for the first line of a run's report.
pub(super) fn clause(comparison: &Comparison) -> String {
    let against = format!("against {}", counted(comparison.baselines.len(), "earlier run"));
    match comparison.verdict {
        GateVerdict::Regression => {
            let is_early = comparison.baselines.len() < GROUPS_TO_LEARN_DRIFT;
            let doubt = if is_early { " (too few to rule out the usual drift from run to run)" } else { "" };
            format!("regression in {}, {against}{doubt}", named(&largest_first(comparison, Call::Worse)))
        }
        GateVerdict::Undecided => format!("undecided {against}: {}", open_question(comparison)),
        GateVerdict::NoRegression => format!("no regression {against}"),
        GateVerdict::NothingCompared => "no baseline yet, as no earlier run has these results".into(),
        GateVerdict::NoBaseline => "no baseline yet for this plan on this device".into(),
    }
}

pub fn comparison(comparison: &Comparison) -> Document {
    let called = |call: Call| comparison.comparisons.iter().filter(move |row| row.verdict == call);
    let counts = WORST_FIRST.map(|call| (called(call).count(), call));
    let counts: Vec<String> =
        counts.iter().filter(|it| it.0 > 0).map(|(count, word)| format!("{count} {word}")).collect();
    let tally = format!("{}, at a threshold of {}%", counts.join(", "), format_number(comparison.threshold_pct));
    let (verdict, detail) = match comparison.verdict {
        GateVerdict::Regression => ("Regression", tally),
        GateVerdict::Undecided => ("Undecided", format!("{}. {tally}", open_question(comparison))),
        GateVerdict::NoRegression => ("No regression", tally),
        GateVerdict::NoBaseline => ("Accepted", format!("{} is the baseline from now on", comparison.new)),
        GateVerdict::NothingCompared => ("Nothing could be compared", "no result has a number on both sides".into()),
    };
    let mut page = Document::new("echolock compare", verdict, detail);
    if comparison.verdict == GateVerdict::NoBaseline {
        return page;
    }
    page.paragraph(format!("{} against {}.", comparison.new, some_of(&comparison.baselines, ", ")));

    let table = |rows: &[&Compared]| table(rows, comparison.threshold_pct);
    let moved: Vec<&Compared> = WORST_FIRST[..3].iter().flat_map(|call| largest_first(comparison, *call)).collect();
    let same: Vec<&Compared> = called(Call::Same).collect();
    // A short list is shown whole. Of a long one only the results that moved are, and the rest is folded away.
    if moved.len() + same.len() < Table::FOLDED_FROM {
        page.table(table(&[moved, same].concat()), false);
    } else {
        let worse = called(Call::Worse).count();
        page.table(table(&moved[..worse]), false);
        page.table(table(&moved[worse..]), true);
        let widest = same.iter().filter_map(|row| row.change_pct).map(f64::abs).reduce(f64::max);
        if let Some(widest) = widest {
            page.paragraph(format!("The same, within {widest:.1}%: {}.", counted(same.len(), "result")));
        }
    }
    if !comparison.added.is_empty() {
        page.paragraph(format!("New, and so not judged: {}.", some_of(&comparison.added, "; ")));
    }
    if !comparison.odd.is_empty() {
        page.paragraph("Odd among the baselines, and left out where they are:");
        let lines = comparison.odd.iter().rev().take(MAX_ODD).map(|odd| {
            let host = odd.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
            format!("{}{host}: {} {}", odd.run, odd.title, signed(odd.change_pct))
        });
        let more = comparison.odd.len().saturating_sub(MAX_ODD);
        page.list(lines.chain((more > 0).then(|| format!("and {more} earlier, which --format json lists"))));
    }
    page.list(comparison.warnings.iter().map(|warning| format!("Warning: {warning}")));

    let sections = [
        ("programs", &comparison.programs, changed as fn(&Difference) -> String),
        ("environment", &comparison.environment, arrow),
        ("plan", &comparison.plan, arrow),
    ];
    for (what, changes, worded) in sections.iter().filter(|(_, changes, _)| !changes.is_empty()) {
        page.heading(format!("Changed in the {what}"));
        page.list(changes.iter().map(|OnHosts { difference, hosts }| match hosts.is_empty() {
            true => worded(difference),
            false => format!("{} (on {})", worded(difference), some_of(hosts, ", ")),
        }));
    }
    if sections.iter().all(|(_, changes, _)| changes.is_empty()) {
        page.paragraph("No change is on record in the environment or the plan.");
    }
    page
}

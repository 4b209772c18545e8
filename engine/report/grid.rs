//! The table of a section: a row for each metric and case, and a column for each condition and run.

use std::collections::HashMap;

use super::context::{Shown, run_label};
use super::document::signed;
use super::headline::TableUnits;
use super::table::Table;
use super::{escape, headline};
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{Better, IDLE, Verdict};
use crate::base::units::Scaled;
use crate::results::record::RunResult;

const UNVERIFIED: &str = "These figures are unverified: nothing checked that the work was right.\n\n";

/// `loaded` says that the table has a column under load, where the median alone can hide what the load took.
fn cell(result: &RunResult, scaled: Scaled, reference: Option<f64>, loaded: bool, all_unverified: bool) -> String {
    let mut text = headline::measured_in(result, scaled);
    if let Some((median, [low, high])) = result.median.filter(|median| *median != 0.0).zip(result.ci) {
        let margin_pct = (high - low) / 2.0 / median.abs() * 100.0;
        text += &if margin_pct > 100.0 { " ± over 100%".into() } else { format!(" ±{margin_pct:.1}%") };
    }
    let change = result.median.zip(reference.filter(|first| *first != 0.0)).map(|(median, first)| median / first - 1.0);
    let timed = [("sustained", result.sustained), ("p99", result.p99)].into_iter().filter(|_| loaded);
    let mut notes: Vec<String> =
        timed.filter_map(|(name, value)| Some(format!("{name} {}", scaled.number(value?)))).collect();
    notes.extend(result.vs_idle.map(|it| format!("{:.2}× idle", it.ratio)));
    notes.extend(change.map(|change| signed(Some(change * 100.0))));
    notes.extend(headline::marks(result, all_unverified));
    notes.extend(result.missed_expectation().then(|| "MISSED".into()));
    if notes.is_empty() { text } else { format!("{text} ({})", notes.join(", ")) }
}

/// As Markdown. `across` is a case key whose values become columns too.
pub fn markdown(results: &[Shown], across: Option<&str>, folded_from: usize) -> String {
    let Some(first) = results.first() else { return String::new() };
    let varies = |of: &dyn Fn(&Shown) -> String| results.iter().any(|result| of(result) != of(first));
    let mut keys = unique(results.iter().flat_map(|result| result.case.keys().map(String::as_str)));
    let fixed = unique(keys.iter().copied().filter(|key| results.len() > 1 && !varies(&|it| it.show(key))));
    keys.retain(|key| !fixed.contains(key) && Some(*key) != across);
    let (many_entries, many_runs) = (varies(&|it| it.entry.clone()), varies(&|it| it.run_index.to_string()));
    let loaded = results.iter().any(|result| result.condition != IDLE);

    let column = |result: &Shown| {
        let named = |key| match result.show(key) {
            number if number.parse::<f64>().is_ok() => format!("{key}={number}"),
            text => text,
        };
        let across = across.map(named).unwrap_or_default();
        (across, if loaded { result.condition.clone() } else { String::new() }, result.run_index)
    };
    let mut columns = unique(results.iter().map(column));
    let groups = unique(columns.iter().map(|(across, condition, _)| (across.clone(), condition.clone())));
    columns.sort_by_cached_key(|it| (groups.iter().position(|group| (&group.0, &group.1) == (&it.0, &it.1)), it.2));
    let title = |(across, condition, run): &(String, String, usize)| {
        let run = if many_runs { run_label(*run) } else { String::new() };
        let parts: Vec<&str> =
            [&run, across, condition].into_iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
        if parts.is_empty() { "Measured".to_owned() } else { parts.join(", ") }
    };
    // Two values may look the same once rounded, so rows are keyed by the exact case.
    let row = |result: &Shown| {
        let mut row = result.key().under("");
        row.case.retain(|key, _| Some(key.as_str()) != across);
        row
    };
    let rows = grouped(results.iter().map(|result| (row(result), result)));

    let unverified = headline::all_unverified(results.iter().map(|result| &**result));
    let units = TableUnits::of(results.iter().map(|result| &**result));
    let uneven = unique(results.iter().map(|result| result.repeats).filter(|repeats| *repeats > 0)).len() > 1;
    let labels = ["Entry", "Metric"].into_iter().chain(keys.iter().copied()).map(str::to_owned).collect::<Vec<_>>();
    let tail = ["Repeats", "Declared", "Of declared"].map(str::to_owned);
    let mut table = Table::new(labels, columns.iter().map(title).chain(tail));
    for (_, members) in rows.iter().filter(|(_, members)| members.iter().any(|it| it.verdict != Verdict::Unsupported)) {
        let lead = members[0];
        let by_column: HashMap<_, &Shown> = members.iter().map(|result| (column(result), *result)).collect();
        let figure = |place: &(String, String, usize)| {
            let result = by_column.get(place)?;
            let earlier = (0..place.2).find_map(|run| by_column.get(&(place.0.clone(), place.1.clone(), run))?.median);
            Some(cell(result, units.scaled(result), earlier, loaded, unverified))
        };
        let declared = lead.declared.filter(|_| members.iter().all(|result| result.declared == lead.declared));
        let (alone, scaled) = (columns.len() == 1, units.scaled(lead));
        let labels = [if many_entries { lead.entry.clone() } else { String::new() }, lead.metric.clone()];
        let tail = [
            if alone && uneven { lead.repeats.to_string() } else { String::new() },
            // The columns may differ in their units.
            declared.map(|it| if alone { scaled.number(it) } else { scaled.quantity(it) }).unwrap_or_default(),
            if alone { headline::share(lead) } else { String::new() },
        ];
        let figures = columns.iter().map(|place| figure(place).unwrap_or_default());
        table.row(labels.into_iter().chain(keys.iter().map(|key| lead.show(key))).chain(figures).chain(tail));
    }
    let fixed: Vec<String> = fixed.iter().map(|key| format!("{key}={}", first.show(key))).collect();
    let preface =
        if fixed.is_empty() { String::new() } else { format!("With {}.\n\n", escape::markdown(&fixed.join(", "))) };
    let metrics = some_of(&unique(results.iter().map(|result| result.metric.clone())), ", ");
    let unverified = if unverified { UNVERIFIED } else { "" };
    format!("{unverified}{preface}{}{}", table.folded(folded_from, &metrics), reasons(results))
}

/// Why results have no number, once for each reason.
fn reasons(results: &[Shown]) -> String {
    let missing = results.iter().filter(|result| result.median.is_none());
    let why = |result: &Shown| {
        (result.verdict == Verdict::Wrong, result.reason.clone().unwrap_or("no reason was recorded".into()))
    };
    let reasons = grouped(missing.map(|result| (why(result), result.label())));
    let line = |((wrong, why), labels): ((bool, String), Vec<String>)| {
        let what = some_of(&unique(labels), ", ");
        format!("\n- {}", escape::markdown(&format!("{}: {what}: {why}", if wrong { "Wrong" } else { "Unsupported" })))
    };
    reasons.into_iter().map(line).collect::<String>() + "\n"
}

/// As Markdown: a row for each case and a column for each metric, with the best in the first metric at the top.
pub fn by_case(results: &[Shown]) -> String {
    let Some(first) = results.first() else { return String::new() };
    let mut keys = unique(results.iter().flat_map(|result| result.case.keys().map(String::as_str)));
    keys.sort_unstable();
    let mut metrics = unique(results.iter().filter(|it| it.median.is_some()).map(|result| result.metric.as_str()));
    metrics.sort_by_key(|metric| first.spec.metrics.iter().position(|known| known.name == *metric));
    let many_runs = results.iter().any(|result| result.run_index != first.run_index);
    let loaded = results.iter().any(|result| result.condition != IDLE);

    let mut rows = grouped(results.iter().map(|it| ((it.run_index, &it.condition, &it.entry, &it.case), it)));
    let sides = unique(rows.iter().map(|((run, condition, ..), _)| (*run, *condition)));
    let rank = |((run, condition, ..), members): &((usize, &String, _, _), Vec<&Shown>)| {
        let lead = members.iter().find(|it| Some(&it.metric.as_str()) == metrics.first());
        let cost = lead.and_then(|it| Some(it.median? * if it.better == Some(Better::Lower) { 1.0 } else { -1.0 }));
        (sides.iter().position(|side| *side == (*run, *condition)), cost.unwrap_or(f64::INFINITY))
    };
    rows.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));

    let unverified = headline::all_unverified(results.iter().map(|result| &**result));
    let units = TableUnits::of(results.iter().map(|result| &**result));
    let labels = ["Run", "Under"].into_iter().chain(keys.iter().copied());
    let mut table = Table::new(labels, metrics.iter().copied().chain(["Note"]));
    for (_, members) in &rows {
        let lead = members[0];
        let figure = |metric: &&str| match members.iter().find(|it| it.metric == *metric && it.median.is_some()) {
            Some(result) if Some(metric) == metrics.first() => {
                cell(result, units.scaled(result), None, loaded, unverified)
            }
            Some(result) => headline::measured_in(result, units.scaled(result)),
            None => String::new(),
        };
        let note = match (lead.verdict, lead.reason.as_deref().unwrap_or_default()) {
            (Verdict::Wrong, why) => format!("WRONG: {why}"),
            (Verdict::Unsupported, why) => why.to_owned(),
            (Verdict::Verified | Verdict::Unverified, _) => String::new(),
        };
        let sides = [many_runs.then(|| run_label(lead.run_index)), loaded.then(|| lead.condition.clone())];
        let case = keys.iter().map(|key| lead.show(key));
        table.row(
            sides
                .map(Option::unwrap_or_default)
                .into_iter()
                .chain(case)
                .chain(metrics.iter().map(figure))
                .chain([note]),
        );
    }
    // A case with no figure at all has its reason in its row.
    let measured_rows = rows.iter().map(|(_, members)| members).filter(|members| members[0].median.is_some());
    let lacking = Vec::from_iter(measured_rows.flatten().map(|result| (*result).clone()));
    let unverified = if unverified { UNVERIFIED } else { "" };
    format!("{unverified}{}{}", table.folded(Table::FOLDED_FROM, &first.entry), reasons(&lacking))
}

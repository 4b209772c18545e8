//! The first screen: a verdict in one line, and a short table of the results that answer "is my number normal?".

use std::cmp::{Ordering, Reverse};
use std::collections::{HashMap, HashSet};

use super::document::signed;
use super::table::Table;
use crate::base::lists::{grouped, unique};
use crate::base::model::{Better, CaseRole, Finding, IDLE, Severity, Verdict};
use crate::base::units::{Scaled, counted};
use crate::results::record::{Flag, GateVerdict, Ratio, RunResult, RunStatus, Summary};

/// How many cases of one metric are shown, and how many of its failures besides.
const MAX_CASES: usize = 4;
const MAX_FAILURES: usize = 8;
const MAX_KINDS: usize = 10;
/// Others' figures come from other machines, so only a result worse than all of them by this share is marked.
const TYPICAL_SLACK: f64 = 0.1;
const SAME_UNIT_WITHIN: f64 = 10.0;

/// The run's verdict, such as `Passed`, and the counts of results that support it.
pub fn verdict(summary: &Summary) -> (&'static str, String) {
    let findings = |severity| summary.findings.iter().filter(|finding| finding.severity == severity).count();
    let word = match summary.status {
        RunStatus::Ok if findings(Severity::Warn) > 0 => "Passed with warnings",
        RunStatus::Ok => "Passed",
        RunStatus::Failed => "Failed",
        RunStatus::Running => "Still running",
        RunStatus::Interrupted => "Incomplete",
    };
    let of_gate =
        summary.about.gate.iter().flat_map(|gate| other_failure(summary).into_iter().chain([gate.text.clone()]));
    (word, Vec::from_iter(of_gate.chain([counts(summary)])).join("; "))
}

/// What failed a run, such as `expectation missed`, unless that was its gate.
fn other_failure(summary: &Summary) -> Option<String> {
    let first = summary.findings.first().filter(|finding| finding.severity == Severity::Fail);
    let first = first.filter(|finding| summary.status == RunStatus::Failed && finding.kind != Finding::REGRESSION)?;
    Some(first.kind.replace('_', " ").replace("gpu", "GPU"))
}

/// The few words that follow the verdict in the title of a run with a gate.
pub fn reason(summary: &Summary) -> Option<String> {
    let gate = summary.about.gate.as_ref()?;
    Some(other_failure(summary).unwrap_or_else(|| match (gate.verdict, &gate.worse[..]) {
        (GateVerdict::Regression, [only]) => format!("regression in {}", only.title),
        (GateVerdict::Regression, worse @ [_, ..]) => format!("regression in {}", counted(worse.len(), "result")),
        (GateVerdict::Undecided, _) => format!("undecided against {}", counted(gate.baselines, "earlier run")),
        _ => gate.text.clone(),
    }))
}

pub fn counts(summary: &Summary) -> String {
    let kinds = [Verdict::Verified, Verdict::Unverified, Verdict::Wrong, Verdict::Unsupported];
    let counts = kinds.iter().filter_map(|verdict| {
        let count = summary.results.iter().filter(|result| result.verdict == *verdict).count();
        (count > 0).then(|| format!("{count} {verdict}"))
    });
    let mut text = match summary.results.len() {
        0 => "no results".to_owned(),
        all => format!("{} ({})", counted(all, "result"), counts.collect::<Vec<_>>().join(", ")),
    };
    let judged = summary.results.iter().filter(|result| result.expect.is_some()).count();
    if judged > 0 {
        let held = judged - summary.results.iter().filter(|result| result.missed_expectation()).count();
        text += &format!(", {held} of {judged} within expectation");
    }
    text
}

pub fn worse_than_typical(result: &RunResult) -> bool {
    match (result.median.filter(|_| result.condition == IDLE), &result.typical, result.better) {
        (Some(median), Some(typical), Some(Better::Higher)) => median < typical.low * (1.0 - TYPICAL_SLACK),
        (Some(median), Some(typical), Some(Better::Lower)) => median > typical.high * (1.0 + TYPICAL_SLACK),
        _ => false,
    }
}

fn failed(result: &RunResult) -> bool {
    result.verdict == Verdict::Wrong || result.missed_expectation()
}

/// The places in `results` of those that belong on the first screen, in order.
///
/// Of a metric with many cases it keeps one of each kind, such as each format; or where they differ only in numbers,
/// the largest, the first and the last. Those with an expectation or a typical figure come first. Of many conditions it
/// keeps idle and the one that cost the most. A failure is always among them.
pub fn choose(results: &[&RunResult]) -> Vec<usize> {
    let mut metrics: HashMap<(&str, &str), Vec<usize>> = HashMap::new();
    for (at, result) in results.iter().enumerate() {
        if failed(result) || result.median.is_some() && (result.headline || result.expect.is_some()) {
            metrics.entry((&result.entry, &result.metric)).or_default().push(at);
        }
    }
    let mut chosen: Vec<usize> = metrics.values().flat_map(|places| choose_of_metric(results, places)).collect();
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

/// The key whose words tell the most cases apart, such as `format`.
fn leading_key<'a>(results: &[&'a RunResult]) -> Option<&'a String> {
    let words = results.iter().flat_map(|it| &it.case).filter_map(|(key, value)| Some((key, value.as_str()?)));
    let counts = grouped(unique(words)).into_iter().map(|(key, words)| (words.len(), Reverse(key)));
    counts.filter(|(count, _)| (2..=MAX_KINDS).contains(count)).max().map(|(_, key)| key.0)
}

fn choose_of_metric(results: &[&RunResult], places: &[usize]) -> Vec<usize> {
    let sign = if results[places[0]].better == Some(Better::Lower) { -1.0 } else { 1.0 };
    let mut cases: Vec<&[usize]> = places.chunk_by(|a, b| results[*a].case == results[*b].case).collect();
    if cases.len() > MAX_CASES {
        let ends = [cases[0], cases[cases.len() - 1]];
        let any = |case: &[usize], has: fn(&RunResult) -> bool| case.iter().any(|at| has(results[*at]));
        let marks = |case: &[usize]| (any(case, |it| it.expect.is_some()), any(case, |it| it.typical.is_some()));
        // The largest is a rate's peak, and a time's worst.
        let rank = |case: &[usize]| (marks(case), any(case, |it| it.is(CaseRole::Sustained)), results[case[0]].median);
        cases.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal));
        let leaders: Vec<&RunResult> = cases.iter().map(|case| results[case[0]]).collect();
        match leading_key(&leaders) {
            Some(key) => {
                let mut seen = HashSet::new();
                // All sparse cases are one more kind, so that none takes the place of a dense one.
                let kind =
                    |it: &RunResult| (!it.is(CaseRole::Sparse)).then(|| it.case.get(key).map(ToString::to_string));
                cases.retain(|case| seen.insert(kind(results[case[0]])));
            }
            None => {
                let marked = cases.iter().take_while(|case| marks(case) != (false, false)).count();
                cases.truncate(marked.clamp(1, MAX_CASES));
                cases.extend(ends.into_iter().filter(|_| marked == 0));
            }
        }
    }
    let conditions = |case: &[usize]| {
        let cost = |at: &usize| {
            results[*at].vs_idle.map_or_else(|| sign * results[*at].median.unwrap_or(0.0), |it| sign * it.ratio)
        };
        let idle = case.iter().copied().find(|at| results[*at].condition == IDLE).unwrap_or(case[0]);
        let worst = case.iter().copied().filter(|at| *at != idle).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        [Some(idle), worst]
    };
    let failures = places.iter().copied().filter(|at| failed(results[*at])).take(MAX_FAILURES);
    cases.into_iter().flat_map(conditions).flatten().chain(failures).collect()
}

/// The median with its unit, or the word that stands in its place.
pub fn measured(result: &RunResult) -> String {
    measured_in(result, scaled(result))
}

pub fn measured_in(result: &RunResult, scaled: Scaled) -> String {
    match (result.median, result.verdict) {
        (Some(median), _) => scaled.quantity(median),
        (None, Verdict::Wrong) => "WRONG".into(),
        (None, _) => "unsupported".into(),
    }
}

/// Whether that can be said once of a table, and not on each row.
pub fn all_unverified<'a>(results: impl Iterator<Item = &'a RunResult> + Clone) -> bool {
    let mut measured = results.filter(|result| result.median.is_some());
    measured.clone().next().is_some() && measured.all(|result| result.verdict == Verdict::Unverified)
}

/// What a reader must know beside the number. `all_unverified` is of its table.
pub fn marks(result: &RunResult, all_unverified: bool) -> Vec<String> {
    let states = [(result.verdict == Verdict::Unverified && !all_unverified, "unverified"), (result.shared, "shared")];
    let states = states.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word.to_owned());
    states.chain(result.flags.iter().map(Flag::to_string)).map(|word| word.replace('_', " ")).collect()
}

/// The unit of [`measured`], for the bare numbers beside it.
pub fn scaled(result: &RunResult) -> Scaled<'_> {
    scaled_to(result.median.unwrap_or(1.0), result)
}

fn scaled_to(value: f64, result: &RunResult) -> Scaled<'_> {
    Scaled::to_fit(value, if result.is(CaseRole::Integers) && result.unit == "TFLOPS" { "TOPS" } else { &result.unit })
}

/// The units of one table. A metric's figures share the unit of the largest, so that 7.685 ms stands beside 10.16 ms, and
/// not 7,685 µs. Those that are far smaller have their own.
pub struct TableUnits<'a>(HashMap<(&'a str, &'a str, &'a str), f64>);

impl<'a> TableUnits<'a> {
    pub fn of(results: impl IntoIterator<Item = &'a RunResult>) -> Self {
        let sizes = grouped(results.into_iter().filter_map(|result| Some((Self::key(result), result.median?.abs()))));
        Self(sizes.into_iter().map(|(key, sizes)| (key, sizes.into_iter().fold(0.0, f64::max))).collect())
    }

    fn key(result: &RunResult) -> (&str, &str, &str) {
        (&result.entry, &result.metric, &result.unit)
    }

    pub fn scaled(&self, result: &'a RunResult) -> Scaled<'a> {
        let is_near = |largest: &&f64| result.median.is_some_and(|median| **largest <= SAME_UNIT_WITHIN * median.abs());
        self.0.get(&Self::key(result)).filter(is_near).map_or(scaled(result), |largest| scaled_to(*largest, result))
    }
}

pub fn range(scaled: Scaled, [low, high]: [f64; 2]) -> String {
    let (low, high) = (scaled.number(low), scaled.number(high));
    if low == high { low } else { format!("{low} – {high}") }
}

pub fn ratio(Ratio { ratio, ci }: Ratio) -> String {
    ci.map_or(format!("{ratio:.2}×"), |[low, high]| format!("{ratio:.3}× ({low:.3} – {high:.3})"))
}

pub fn share(result: &RunResult) -> String {
    result.share_of_declared.map(|share| format!("{:.1}%", share * 100.0)).unwrap_or_default()
}

/// One row for each of `results`. The `brief` form fits a terminal.
pub fn table(results: &[&RunResult], brief: bool) -> Table {
    let figures = [
        "Measured",
        "95% interval",
        "Sustained",
        "p99",
        "To idle",
        "To baseline",
        "Declared",
        "Of declared",
        "Typical",
        "Expectation",
        "Note",
    ];
    let mut table = Table::new(["Entry", "Result", "Under"], figures);
    let loaded = results.iter().any(|result| result.condition != IDLE);
    let mixed = results.iter().any(|result| result.on_gpu == Some(true));
    // An entry with no oracle is marked once, and not at all if no entry has one.
    let by_entry = grouped(results.iter().map(|result| (&result.entry, *result)));
    let unverified =
        HashSet::<_>::from_iter(by_entry.iter().filter(|(_, own)| all_unverified(own.iter().copied())).map(|it| it.0));
    let mut unmarked = if unverified.len() < by_entry.len() { unverified.clone() } else { HashSet::new() };
    let units = TableUnits::of(results.iter().copied());
    for result in results {
        let scaled = units.scaled(result);
        let number = |value| scaled.number(value);
        let typical = result.typical.as_ref().map(|typical| range(scaled, [typical.low, typical.high]));
        let expectation = result.expect.as_ref().map(|judgement| match (judgement.held, brief) {
            (true, true) => "held".to_owned(),
            (false, true) => "MISSED".to_owned(),
            (true, false) => format!("held: {}", judgement.text),
            (false, false) => format!("MISSED: {}", judgement.text),
        });
        let mut marks = marks(result, unverified.contains(&result.entry));
        marks.extend(unmarked.remove(&result.entry).then(|| "this whole entry is unverified".into()));
        marks.extend(worse_than_typical(result).then(|| "worse than typical".into()));
        marks.extend((mixed && result.on_gpu == Some(false)).then(|| "not a GPU".into()));
        table.row([
            result.entry.clone(),
            result.label(),
            if loaded { result.condition.clone() } else { String::new() },
            measured_in(result, scaled),
            result
                .ci
                .map(|ci| if result.flags.contains(&Flag::Imprecise) { "too wide".into() } else { range(scaled, ci) })
                .unwrap_or_default(),
            result.sustained.filter(|_| loaded || !brief).map(number).unwrap_or_default(),
            result.p99.filter(|_| !brief).map(number).unwrap_or_default(),
            result.vs_idle.map(|it| ratio(Ratio { ci: it.ci.filter(|_| !brief), ..it })).unwrap_or_default(),
            signed(result.baseline.and_then(|it| it.change_pct)),
            result.declared.filter(|_| !brief).map(number).unwrap_or_default(),
            share(result),
            typical.unwrap_or_default(),
            expectation.unwrap_or_default(),
            marks.join(", "),
        ]);
    }
    table
}

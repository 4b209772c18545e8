//! The few figures that a report opens with, each against what was promised.

use super::sentence;
use crate::base::lists::grouped;
use crate::base::model::{Better, CaseRole, IDLE, MetricRole};
use crate::base::units::format_quantity;
use crate::report::headline;
use crate::results::record::{RunResult, Summary, Tuning};

const MAX_FIGURES: usize = 3;

/// What an owner asks for first comes first. A name that is not one of these begins with an entry's id.
fn name_and_rank(result: &RunResult) -> (Option<String>, u8) {
    let of = |word: &str, key: &str| result.case.get(key).map(|value| format!(" {word} {value}")).unwrap_or_default();
    match result.role() {
        _ if result.missed_expectation() => (None, 0),
        _ if result.ceiling.is_some() => (None, 1),
        Some(MetricRole::MemoryRead) if !result.in_cache() => {
            (Some(format!("{}memory is read at", if result.on_gpu == Some(false) { "the host's " } else { "" })), 2)
        }
        Some(MetricRole::MatrixRate { format_key }) => {
            (Some(format!("matrix work{} runs at", of("in", format_key))), 3)
        }
        Some(MetricRole::DecodeRate) => (Some(format!("decoding{} reaches", of("at the shapes of", "shape"))), 4),
        _ => (None, if result.declared.is_some() { 5 } else { 6 }),
    }
}

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.1), share * 100.0)
}

fn figure(result: &RunResult) -> String {
    let scaled = headline::scaled(result);
    let promise = match (&result.expect, result.declared.zip(result.share_of_declared), &result.typical) {
        (Some(expected), ..) if !expected.held => format!(", where the plan expects {}", expected.text),
        (_, Some((declared, share)), _) => {
            let what = if result.ceiling.is_some() { "the model's ceiling of" } else { "the declared" };
            format!(", {} of {what} {}", percent(share), scaled.number(declared))
        }
        (_, None, Some(usual)) => format!(", where others have {}", headline::range(scaled, [usual.low, usual.high])),
        (_, None, None) => String::new(),
    };
    let measured = headline::measured(result);
    match name_and_rank(result).0 {
        Some(name) => sentence(&format!("{name} {measured}{promise}")),
        None => format!("{} is {measured}{promise}.", result.title()),
    }
}

fn winner(summary: &Summary, tuning: &Tuning) -> Option<String> {
    let is_its = |it: &&RunResult| {
        (&it.entry, &it.condition) == (&tuning.entry, &tuning.condition)
            && tuning.case.iter().chain(&tuning.winner).all(|(key, value)| it.case.get(key) == Some(value))
    };
    let mut own = summary.results.iter().filter(is_its).peekable();
    let (case, time) = (own.peek()?.spec.show_case(&tuning.winner), format_quantity(tuning.duration_us, "µs"));
    let share = own.find(|it| it.role() == Some(MetricRole::ShareOfRoof)).and_then(|it| it.median);
    let share = share.map(|pct| format!(", at {} of this device's roofline", percent(pct / 100.0))).unwrap_or_default();
    Some(format!("{} is fastest with {case}: {time}{share}.", tuning.entry))
}

/// The rate that a load cost the most.
fn worst_load(summary: &Summary) -> Option<String> {
    let rates = summary.results.iter().filter(|it| it.matters() && it.better == Some(Better::Higher));
    let (result, ratio) = rates.filter_map(|it| Some((it, it.vs_idle?.ratio))).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let (condition, entry, label) = (&result.condition, &result.entry, result.label());
    Some(format!("Under {condition}, {entry} {label} sustains {} of its idle rate, the least of any.", percent(ratio)))
}

pub fn describe(summary: &Summary) -> String {
    let tunings = &summary.about.tunings;
    let is_shown = |it: &&RunResult| {
        let is_tuned = tunings.iter().take(MAX_FIGURES).any(|tuning| tuning.entry == it.entry);
        it.median.is_some() && (it.missed_expectation() || it.better.is_some() && !is_tuned)
    };
    let mut candidates = Vec::from_iter(summary.results.iter().filter(is_shown));
    if !tunings.is_empty() || candidates.iter().any(|it| it.matters()) {
        candidates.retain(|it| it.matters());
    }
    let is_promised = |it: &RunResult| it.declared.is_some() || it.typical.is_some();
    candidates.sort_by_cached_key(|it| {
        let is_loaded = it.condition != IDLE && !it.missed_expectation();
        (is_loaded, name_and_rank(it).1, !is_promised(it), !it.is(CaseRole::Sustained))
    });
    let by_probe = grouped(candidates.into_iter().map(|it| (&it.spec.name, it)));
    let winners = tunings.iter().filter_map(|tuning| winner(summary, tuning));
    let figures = winners.chain(by_probe.into_iter().map(|(_, all)| figure(all[0]))).take(MAX_FIGURES);
    let text = Vec::from_iter(figures.chain(worst_load(summary))).join(" ");
    if text.is_empty() { "No rate or time was measured.".into() } else { text }
}

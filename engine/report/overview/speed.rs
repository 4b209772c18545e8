//! The few figures that a report opens with, each against what was promised.

use std::cmp::Reverse;

use super::sentence;
use crate::base::boards;
use crate::base::lists::grouped;
use crate::base::model::{Better, CaseRole, DeviceInfo, IDLE, MetricRole};
use crate::base::units::counted;
use crate::report::headline;
use crate::results::analysis::describes;
use crate::results::record::{Flag, RunResult, Summary, Tuning};

const MAX_FIGURES: usize = 3;

/// What an owner asks for first comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    MissedLimit,
    Engine,
    Memory,
    Matrix,
    Decode,
    Library,
    Declared,
    Other,
}

fn rank(summary: &Summary, result: &RunResult) -> Rank {
    match result.role() {
        _ if result.missed_expectation() => Rank::MissedLimit,
        _ if result.ceiling.is_some() => Rank::Engine,
        _ if is_under_peak(summary, result) => Rank::Other,
        Some(MetricRole::MemoryRead) if !result.in_cache() => Rank::Memory,
        Some(MetricRole::MatrixRate { .. }) => Rank::Matrix,
        Some(MetricRole::DecodeRate) => Rank::Decode,
        Some(MetricRole::LibraryRate) if only_a_library_peaks(summary, result) => Rank::Matrix,
        Some(MetricRole::LibraryRate) => Rank::Library,
        _ if result.declared.is_some() => Rank::Declared,
        _ => Rank::Other,
    }
}

/// A figure that has no name here is called by its entry and its metric.
fn name(result: &RunResult) -> Option<String> {
    let of = |word: &str, key: &str| result.case.get(key).map(|value| format!(" {word} {value}")).unwrap_or_default();
    Some(match result.role()? {
        _ if result.missed_expectation() || result.ceiling.is_some() => return None,
        MetricRole::MemoryRead if !result.in_cache() => {
            format!("{}memory is read at", if result.on_gpu == Some(false) { "the host's " } else { "" })
        }
        MetricRole::MatrixRate { format_key } => {
            let kind = if result.is(CaseRole::Sparse) { "sparse " } else { "" };
            format!("{kind}matrix work{} runs at", of("in", format_key))
        }
        MetricRole::DecodeRate => format!("decoding{} reaches", of("at the shapes of", "shape")),
        MetricRole::LibraryRate => format!("whole products{} through cuBLASLt reach up to", of("in", "format")),
        _ => return None,
    })
}

fn device_of<'a>(summary: &'a Summary, result: &RunResult) -> Option<&'a DeviceInfo> {
    summary
        .about
        .devices
        .iter()
        .find(|it| Some(&it.name) == result.device.as_ref() && it.backend.to_string() == result.backend)
}

fn only_a_library_peaks(summary: &Summary, result: &RunResult) -> bool {
    device_of(summary, result).is_some_and(DeviceInfo::needs_tcgen05)
}

/// Whether it is our own kernel's matrix rate, on a device whose peak only a library reaches.
fn is_under_peak(summary: &Summary, result: &RunResult) -> bool {
    matches!(result.role(), Some(MetricRole::MatrixRate { .. })) && only_a_library_peaks(summary, result)
}

fn under_peak(summary: &Summary) -> Option<String> {
    let measured = || summary.results.iter().filter(|it| it.median.is_some());
    let entry = &measured().find(|it| is_under_peak(summary, it))?.entry;
    let has_library = measured().any(|it| it.role() == Some(MetricRole::LibraryRate));
    let advice = if has_library { "" } else { "; \"echolock run gemm\" measures that" };
    Some(format!("The rates of {entry} are not this device's peak, which needs tcgen05{advice}."))
}

/// The best rate in the format that the board is sold by.
fn advertised(summary: &Summary) -> Option<String> {
    let with_claim = |result: &'_ RunResult| {
        let claim = boards::lookup(device_of(summary, result)?)?.advertised?;
        Some((claim, result.median?)).filter(|_| describes(&claim, result) && result.condition == IDLE)
    };
    let claimed = summary.results.iter().filter_map(|result| Some((result, with_claim(result)?)));
    let (result, (claim, rate)) = claimed.max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
    let (share, sold) = (percent(rate / claim.high), headline::scaled(result).number(claim.high));
    let (format, measured) = (result.case.get("format")?, headline::measured(result));
    Some(format!(
        "Sparse {format} reaches {measured}{}, {share} of the {sold} that the board is sold as.",
        window(result)
    ))
}

/// A burst may be far above what a card sustains at its power cap, so a rate says which it is.
fn window(result: &RunResult) -> &'static str {
    match result.spec.key_of(CaseRole::Sustained).filter(|key| result.case.contains_key(*key)) {
        None => "",
        Some(_) if result.is(CaseRole::Sustained) => " sustained",
        Some(_) => " in a burst",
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
        (_, None, Some(usual)) => {
            format!(", where such boards give {}", headline::range(scaled, [usual.low, usual.high]))
        }
        (_, None, None) => String::new(),
    };
    let measured = headline::measured(result);
    let doubt = if result.flags.contains(&Flag::Imprecise) { ", but its repeats disagree" } else { "" };
    match name(result) {
        Some(name) => sentence(&format!("{name} {measured}{}{promise}{doubt}", window(result))),
        None => format!("{} is {measured}{promise}{doubt}.", result.title()),
    }
}

fn winner(summary: &Summary, tuning: &Tuning) -> Option<String> {
    let is_its = |it: &&RunResult| {
        (&it.entry, &it.condition) == (&tuning.entry, &tuning.condition)
            && tuning.case.iter().chain(&tuning.winner).all(|(key, value)| it.case.get(key) == Some(value))
    };
    // Both figures are of the winner's row in the tables, and so of the same launches.
    let own = |role| summary.results.iter().filter(is_its).find(|it| it.role() == Some(role));
    let duration = own(MetricRole::Ranked)?;
    let (case, time) = (duration.spec.show_case(&tuning.winner), headline::measured(duration));
    let share = own(MetricRole::ShareOfRoof).and_then(|it| it.median);
    let share = share.map(|pct| format!(", at {} of this device's roofline", percent(pct / 100.0))).unwrap_or_default();
    let ties = match tuning.ties.len() {
        0 => String::new(),
        count => format!(" That ties with {}.", counted(count, "other configuration")),
    };
    Some(format!("{} is fastest with {case}: {time}{share}.{ties}", tuning.entry))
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
        // Of a library's many shapes and formats, the best in 16 bits stands for the device.
        let library_rate = it.median.filter(|_| it.role() == Some(MetricRole::LibraryRate));
        let best_first =
            library_rate.map(|rate| (!matches!(it.dense_format(), Some("fp16" | "bf16")), Reverse(rate as u64)));
        (
            is_loaded,
            rank(summary, it),
            it.is(CaseRole::Sparse),
            !is_promised(it),
            !it.is(CaseRole::Sustained),
            best_first,
        )
    });
    let by_probe = grouped(candidates.into_iter().map(|it| (&it.spec.name, it)));
    let winners = tunings.iter().filter_map(|tuning| winner(summary, tuning));
    let figures = winners.chain(by_probe.into_iter().map(|(_, all)| figure(all[0]))).take(MAX_FIGURES);
    let text = Vec::from_iter(
        figures.chain([under_peak(summary), advertised(summary), worst_load(summary)].into_iter().flatten()),
    )
    .join(" ");
    if text.is_empty() { "No rate or time was measured.".into() } else { text }
}

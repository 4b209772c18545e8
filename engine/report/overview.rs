//! The sentences that open a report: whether the board is healthy, how fast it is, what changed, and what to do.

use serde::Serialize;

use super::headline;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{CaseRole, Diagnosis, Finding, IDLE, MetricRole, Severity, Verdict, WorkKind};
use crate::base::units::counted;
use crate::results::analysis::hardware_faults;
use crate::results::record::{GateVerdict, RunResult, RunStatus, Summary};

const MAX_FIGURES: usize = 3;

#[derive(Serialize)]
pub struct Overview {
    health: String,
    speed: String,
    change: String,
    action: String,
}

impl Overview {
    pub fn of(summary: &Summary) -> Self {
        let faults = faults(summary);
        Self {
            health: health(summary, &faults),
            speed: speed(summary),
            change: change(summary),
            action: action(summary, &faults),
        }
    }
}

/// In any plan but `doctor`'s, a failed step or a wrong answer may be that of the user's own program.
fn faults(summary: &Summary) -> Vec<(&Finding, Diagnosis)> {
    let is_ours = |it: &RunResult| it.on_gpu == Some(true) && it.spec.work == WorkKind::BuiltIn;
    let gpu_was_wrong = summary.results.iter().any(|it| it.verdict == Verdict::Wrong && is_ours(it));
    let mut faults = hardware_faults(summary);
    faults.retain(|(finding, _)| match finding.kind.as_str() {
        "wrong_answer" => gpu_was_wrong,
        "step_failed" | "step_timeout" => false,
        _ => finding.severity != Severity::Note,
    });
    faults
}

fn health(summary: &Summary, faults: &[(&Finding, Diagnosis)]) -> String {
    let gpus = unique(summary.about.devices.iter().filter(|it| it.is_gpu()).map(|it| it.name.clone()));
    let is_loaded = summary.results.iter().any(|it| it.on_gpu == Some(true) && it.verdict == Verdict::Verified);
    let passed = summary.about.checks.iter().filter(|check| check.checked).count();
    let (name, checks) = (some_of(&gpus, " and "), counted(passed, "check"));
    if !faults.is_empty() {
        format!("Not healthy: {}.", some_of(&unique(faults.iter().map(|(_, it)| it.summary.clone())), "; "))
    } else if gpus.is_empty() {
        "No GPU was measured, so this run says nothing of one.".into()
    } else if passed == 0 || !is_loaded {
        format!("This run cannot tell whether {name} is healthy; \"echolock doctor\" can.")
    } else if summary.status == RunStatus::Ok {
        format!("{name} looks healthy: it passed the {checks} that this run could make.")
    } else {
        format!("{name} shows no known fault in {checks}, but the run did not pass.")
    }
}

/// What an owner asks for first comes first.
fn name_and_rank(result: &RunResult) -> (String, u8) {
    let of = |key: &str| result.case.get(key).map(|value| format!(" in {value}")).unwrap_or_default();
    match result.role() {
        Some(MetricRole::MemoryRead) if !result.in_cache() => ("memory is read at".into(), 0),
        Some(MetricRole::MatrixRate { format_key }) => (format!("matrix work{} runs at", of(format_key)), 1),
        Some(MetricRole::DecodeRate) => {
            (format!("decoding{} reaches", of("shape").replacen(" in ", " at the shapes of ", 1)), 2)
        }
        _ => (format!("{} is", result.title()), if result.declared.is_some() { 3 } else { 4 }),
    }
}

fn figure(result: &RunResult) -> String {
    let (name, scaled) = (name_and_rank(result).0, headline::scaled(result));
    let promise = match (result.declared.zip(result.share_of_declared), &result.typical) {
        (Some((declared, share)), _) => {
            let what = if result.ceiling.is_some() { "the model's ceiling of" } else { "the declared" };
            format!(", {:.0}% of {what} {}", share * 100.0, scaled.number(declared))
        }
        (None, Some(usual)) => format!(", where others have {}", headline::range(scaled, [usual.low, usual.high])),
        (None, None) => String::new(),
    };
    format!("{name} {}{promise}", headline::measured(result))
}

fn speed(summary: &Summary) -> String {
    let measured = Vec::from_iter(summary.results.iter().filter(|it| it.median.is_some() && it.better.is_some()));
    let headlines = Vec::from_iter(measured.iter().copied().filter(|it| it.headline));
    let mut candidates = if headlines.is_empty() { measured } else { headlines };
    let is_promised = |it: &RunResult| it.declared.is_some() || it.typical.is_some();
    candidates.sort_by_cached_key(|it| {
        (it.condition != IDLE, name_and_rank(it).1, !is_promised(it), !it.is(CaseRole::Sustained))
    });
    let figures =
        grouped(candidates.into_iter().map(|it| (&it.spec.name, it))).into_iter().map(|(_, all)| figure(all[0]));
    let mut text = Vec::from_iter(figures.take(MAX_FIGURES)).join("; ");
    // An entry's id stays as it was written.
    if ["memory is read", "matrix work", "decoding "].iter().any(|start| text.starts_with(start)) {
        text[..1].make_ascii_uppercase();
    }
    if text.is_empty() { "No rate or time was measured.".into() } else { text + "." }
}

fn change(summary: &Summary) -> String {
    let Some(gate) = &summary.about.gate else {
        return "Not compared. \"echolock compare\" sets it against an earlier run, and a plan with a gate does so itself."
            .into();
    };
    let mut text = format!("{}.", gate.text);
    text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    match (gate.verdict, &gate.changes[..]) {
        (GateVerdict::NoBaseline, _) => text,
        (_, []) => format!("{text} No change is on record in the machine or the plan."),
        (_, changes) => format!("{text} Changed since: {}.", some_of(changes, "; ")),
    }
}

fn action(summary: &Summary, faults: &[(&Finding, Diagnosis)]) -> String {
    let urgent = Vec::from_iter(summary.findings.iter().filter(|it| it.severity != Severity::Note));
    let Some(first) = faults.first().map(|(finding, _)| *finding).or(urgent.first().copied()) else {
        return "Nothing.".into();
    };
    let (parts, cure) = (first.to_parts(), faults.first().map(|(_, it)| it.cure.clone()));
    let text = match cure {
        Some(cure) if parts.remedy.is_empty() => cure,
        Some(_) => parts.remedy,
        None => format!("{} {}", parts.summary, parts.remedy).trim_end().to_owned(),
    };
    match urgent.len() - 1 {
        0 => text,
        more => format!("{text} See the {} below.", counted(more, "other finding")),
    }
}

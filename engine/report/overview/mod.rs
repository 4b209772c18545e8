//! The sentences that open a report: whether the board is healthy, how fast it is, what changed, and what to do.

mod speed;

use serde::Serialize;

use super::document::signed;
use super::headline::worse_than_typical;
use crate::base::lists::{some_of, unique};
use crate::base::model::{Diagnosis, Finding, MetricRole, SUSPECT_ECHOLOCK, Severity, Verdict, WorkKind};
use crate::base::units::{capitalised, counted};
use crate::results::analysis::hardware_faults;
use crate::results::record::{GateVerdict, RunResult, RunStatus, Summary};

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
        let is_main = |it: &&RunResult| {
            matches!(it.role(), Some(MetricRole::MemoryRead | MetricRole::MatrixRate { .. } | MetricRole::LibraryRate))
        };
        let low = summary.results.iter().filter(is_main).find(|it| worse_than_typical(it)).map(RunResult::title);
        Self {
            health: health(summary, &faults, low.as_deref()),
            speed: speed::describe(summary),
            change: change(summary),
            action: action(summary, &faults, low.as_deref()),
        }
    }
}

fn with_full_stop(text: &str) -> String {
    format!("{text}{}", if text.ends_with(['.', '?']) { "" } else { "." })
}

fn sentence(text: &str) -> String {
    capitalised(with_full_stop(text))
}

/// Whether it is a wrong answer from work that has never run on such a device.
fn may_be_ours(result: &RunResult) -> bool {
    result.verdict == Verdict::Wrong && result.reason.as_ref().is_some_and(|reason| reason.contains(SUSPECT_ECHOLOCK))
}

/// In any plan but `doctor`'s, a failed step or a wrong answer may be that of the user's own program.
fn faults(summary: &Summary) -> Vec<(&Finding, Diagnosis)> {
    let is_ours = |it: &RunResult| it.on_gpu == Some(true) && it.spec.work == WorkKind::BuiltIn;
    let gpu_was_wrong =
        summary.results.iter().any(|it| it.verdict == Verdict::Wrong && is_ours(it) && !may_be_ours(it));
    let mut faults = hardware_faults(summary);
    faults.retain(|(finding, _)| match finding.kind.as_str() {
        "wrong_answer" => gpu_was_wrong,
        "step_failed" | "step_timeout" => false,
        _ => finding.severity != Severity::Note,
    });
    faults
}

/// `low` is a main rate that is well under what others report for this board.
fn health(summary: &Summary, faults: &[(&Finding, Diagnosis)], low: Option<&str>) -> String {
    let gpus = unique(summary.about.devices.iter().filter(|it| it.is_gpu()).map(|it| it.name.clone()));
    let is_loaded = summary.results.iter().any(|it| it.on_gpu == Some(true) && it.verdict == Verdict::Verified);
    let passed = summary.about.checks.iter().filter(|check| check.checked).count();
    let (name, checks) = (some_of(&gpus, " and "), counted(passed, "check"));
    if !faults.is_empty() {
        let though = if summary.status == RunStatus::Ok { ", though nothing in the plan failed" } else { "" };
        format!("Not healthy{though}: {}.", some_of(&unique(faults.iter().map(|(_, it)| it.summary.clone())), "; "))
    } else if let Some(wrong) = summary.results.iter().find(|it| may_be_ours(it)) {
        let title = wrong.title();
        format!("In doubt: {title} was wrong, but it has never run on such a GPU, so the fault may be echolock's.")
    } else if gpus.is_empty() {
        "No GPU was measured, so this run says nothing of one.".into()
    } else if let Some(low) = low {
        format!("In doubt: {name} shows no known fault, but {low} is well under what others report.")
    } else if passed == 0 || !is_loaded {
        format!("This run cannot tell whether {name} is healthy; \"echolock doctor\" can.")
    } else if summary.status == RunStatus::Ok {
        format!("{name} looks healthy: it passed the {checks} that this run could make.")
    } else {
        format!("{name} shows no known fault in {checks}, but the run did not pass.")
    }
}

fn change(summary: &Summary) -> String {
    let Some(gate) = &summary.about.gate else {
        return match summary.status {
            RunStatus::Running | RunStatus::Interrupted => "Not compared, since the run is incomplete.".into(),
            _ => "Not compared. \"echolock compare runs runs/latest\" sets the last run against earlier ones, and a plan with a gate does so itself.".into(),
        };
    };
    let better = summary.results.iter().filter_map(|result| {
        let baseline = result.baseline.filter(|it| it.is_better)?;
        Some(format!("{} ({})", result.title(), signed(baseline.change_pct)))
    });
    let better = Some(Vec::from_iter(better)).filter(|all| !all.is_empty());
    let better = better.map(|all| format!(" Better: {}.", some_of(&all, ", "))).unwrap_or_default();
    let is_partial = gate.verdict == GateVerdict::NoRegression && summary.about.steps.ok < summary.about.steps.planned;
    let text = sentence(&format!("{}{}", gate.text, if is_partial { ", in the steps that gave a figure" } else { "" }))
        + &better;
    match (gate.verdict, &gate.changes[..]) {
        (GateVerdict::NoBaseline, _) => text,
        (_, []) => format!("{text} No change is on record in the machine or the plan."),
        (_, changes) => format!("{text} Changed since: {}.", some_of(changes, "; ")),
    }
}

fn action(summary: &Summary, faults: &[(&Finding, Diagnosis)], low: Option<&str>) -> String {
    if faults.is_empty() && summary.results.iter().any(may_be_ours) {
        let advice = "If that passes and the same case is wrong each time, send us the run with \"echolock share\".";
        return format!("Test the board with \"echolock run soak\". {advice}");
    }
    let urgent = Vec::from_iter(summary.findings.iter().filter(|it| it.severity != Severity::Note));
    let Some(first) = faults.first().map(|(finding, _)| *finding).or(urgent.first().copied()) else {
        let look = "Unless you have capped its clock or its power, run \"echolock doctor\" to look for the cause.";
        let is_undecided = summary.about.gate.as_ref().is_some_and(|gate| gate.verdict == GateVerdict::Undecided);
        let otherwise =
            if is_undecided { "If the gate stays undecided, give the plan more repeats." } else { "Nothing." };
        return low.map_or(otherwise, |_| look).into();
    };
    let parts = first.to_parts();
    // The sentences before this one have said what a fault or a regression is.
    let text = match faults.first() {
        Some((_, fault)) if parts.remedy.is_empty() => fault.cure.clone(),
        Some(_) => parts.remedy,
        None if first.kind == Finding::REGRESSION => format!("Find the cause of the regression. {}", parts.remedy),
        None if parts.evidence.is_empty() => format!("{} {}", parts.summary, parts.remedy),
        None => format!("{} (see finding 1). {}", parts.summary.trim_end_matches('.'), parts.remedy),
    };
    let text = with_full_stop(text.trim_end());
    let has_failure = urgent.iter().any(|it| it.severity == Severity::Fail);
    match urgent.len() - 1 {
        0 => text,
        more => format!(
            "{text} See also the {} below.",
            counted(more, if has_failure { "other problem" } else { "other warning" })
        ),
    }
}

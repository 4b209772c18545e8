//! Findings on what was planned and not done. With missed expectations and GPU faults, these decide the exit code.

use std::collections::HashSet;

use super::super::outline::{Outline, RecordedStep};
use super::super::results::Group;
use super::clause;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{
    Entry, Evidence, Finding, MetricRole, ProbeSpec, Severity, StepStatus, Verdict, WRONG_KERNEL_ADVICE, split_output,
};
use crate::base::units::counted;
use crate::results::record::{RunStatus, StepCause};

fn ids(steps: &[&RecordedStep]) -> String {
    some_of(&steps.iter().map(|step| step.id.clone()).collect::<Vec<_>>(), ", ")
}

/// A reason as `: its sentence`, to stand inside a message, and the output that it quotes, to follow the message.
fn quoted(reason: Option<&str>) -> (String, String) {
    let Some((sentence, output)) = reason.map(split_output) else { return Default::default() };
    (format!(": {}", clause(sentence)), if output.is_empty() { String::new() } else { format!("\n{output}") })
}

pub fn wrong_answers(outline: &Outline, groups: &[Group]) -> Vec<Finding> {
    let has_kernel = |entry: &&Entry| entry.points.iter().any(|point| point.work.kernel().is_some());
    let with_kernel: HashSet<_> = outline.entries().iter().filter(has_kernel).map(|entry| &entry.id).collect();
    let advice = |entry, spec: &ProbeSpec| {
        if with_kernel.contains(entry) { WRONG_KERNEL_ADVICE } else { spec.wrong_answer_advice }
    };
    let wrong = groups.iter().map(|group| &group.result).filter(|result| result.verdict == Verdict::Wrong);
    // A configuration's rates follow from its duration, which stands for them.
    let follows = [MetricRole::UnderMemoryRoof, MetricRole::UnderComputeRoof, MetricRole::ShareOfRoof].map(Some);
    let wrong = wrong.filter(|result| !(result.spec.sweeps_in_one_step && follows.contains(&result.role())));
    let wrong = wrong.map(|result| {
        let (why, output) = quoted(result.reason.as_deref());
        ((&result.entry, advice(&result.entry, &result.spec)), (result.title(), why, output))
    });
    let unnamed = outline.steps.iter().filter(|step| {
        (step.status == Some(StepStatus::VerifyFailed) || step.recorded.failed_check.is_some())
            && step.recorded.series.iter().all(|series| series.verdict != Verdict::Wrong)
    });
    let unnamed = unnamed.map(|step| {
        let why = step.recorded.failed_check.clone().or_else(|| step.why()).unwrap_or("a check failed".into());
        let (why, output) = quoted(Some(&why));
        ((&step.entry, advice(&step.entry, &step.spec)), (format!("step {}", step.id), why, output))
    });
    let finding = |((entry, advice), answers): ((_, &str), Vec<(String, String, String)>)| {
        let what = some_of(&Vec::from_iter(answers.iter().map(|(subject, why, _)| format!("{subject}{why}"))), "; ");
        let message = format!("Wrong answer from {what}. No number is given for that work. {advice}{}", answers[0].2);
        let evidence =
            answers.into_iter().map(|(subject, why, _)| Evidence { subject, seen: why.replacen(": ", "", 1) });
        let summary = format!("Wrong answer from {entry}, so no number is given for that work");
        Finding::new("wrong_answer", Severity::Fail, message).with_parts(&summary, evidence.collect(), advice)
    };
    grouped(wrong.chain(unnamed)).into_iter().map(finding).collect()
}

pub fn failures(outline: &Outline) -> Vec<Finding> {
    let ended_badly = outline.steps.iter().filter_map(|step| {
        let (kind, severity, what, next) = match (step.status?, step.measures) {
            (StepStatus::Error, _) if step.cause == Some(StepCause::KernelFault) => {
                ("step_failed", Severity::Fail, "failed", " kernel.jsonl has that line, and those around it.")
            }
            (StepStatus::Error, _) => ("step_failed", Severity::Fail, "failed", " See stderr.log."),
            (StepStatus::Timeout, _) => (
                "step_timeout",
                Severity::Fail,
                "timed out",
                " Raise the timeout if the work is only slow; otherwise look for a hang in the kernel log.",
            ),
            (StepStatus::Skipped, true) => ("step_skipped", Severity::Fail, "did not run", ""),
            _ => return None,
        };
        Some(((&step.entry, kind, severity, what, next), step))
    });
    let finding = |((entry, kind, severity, what, next), steps): (_, Vec<&RecordedStep>)| {
        let (why, output) = quoted(steps[0].why().as_deref());
        let noun = if steps.len() == 1 { "Step" } else { "Steps" };
        let seen = |step: &RecordedStep| split_output(&step.why().unwrap_or_default()).0.to_owned();
        let evidence = steps.iter().map(|step| Evidence { subject: step.id.clone(), seen: seen(step) }).collect();
        let summary = format!("{} of {entry} {what}", counted(steps.len(), "step"));
        let message = format!("{noun} {} {what}{why}.{next}{output}", ids(&steps));
        Finding::new(kind, severity, message).with_parts(&summary, evidence, str::trim(next))
    };
    grouped(ended_badly).into_iter().map(finding).chain(unfinished(outline)).collect()
}

fn unfinished(outline: &Outline) -> Option<Finding> {
    let in_flight: Vec<&RecordedStep> =
        outline.steps.iter().filter(|step| step.status == Some(StepStatus::Incomplete)).collect();
    let unreached: Vec<&RecordedStep> =
        outline.steps.iter().filter(|step| step.status.is_none() && step.span.is_none()).collect();
    let mut parts = Vec::new();
    if !in_flight.is_empty() {
        parts.push(format!("step {} {} in flight", ids(&in_flight), if outline.live { "is" } else { "was" }));
    }
    if !unreached.is_empty() {
        parts.push(format!("{} not reached ({})", counted(unreached.len(), "step"), ids(&unreached)));
    }
    let next = match (outline.live, &outline.plan) {
        (true, _) => "It is still going.",
        (false, Some(_)) => "\"echolock resume\" with this directory finishes it.",
        (false, None) => "Run it again.",
    };
    let message = format!("The run is incomplete: {}. {next}", parts.join(", and "));
    (!parts.is_empty()).then(|| Finding::new(Finding::INCOMPLETE, Severity::Fail, message))
}

/// A teardown's failure is over once a later one has run well. One that never ran left no record, and gets its finding here.
pub fn settle_teardown(outline: &Outline, found: &mut Vec<Finding>) {
    let is_failure = |finding: &Finding| finding.kind == Finding::TEARDOWN_FAILED;
    if !outline.teardown_pending {
        found.retain(|finding| !is_failure(finding));
    } else if !outline.live && !found.iter().any(is_failure) {
        let message = "The teardown has not run, so what the setup changed is not undone. \"echolock resume\" runs it.";
        found.push(Finding::new(Finding::TEARDOWN_FAILED, Severity::Fail, message));
    }
}

/// A file that cannot be identified, as after a typo, would otherwise never be seen to change.
pub fn untracked_files(outline: &Outline) -> Vec<Finding> {
    let files = outline.steps.iter().filter_map(|step| step.recorded.program.as_ref()).flat_map(|it| &it.files);
    let unread =
        unique(files.filter(|file| !file.is_program).filter_map(|file| Some((&file.path, file.error.as_ref()?))));
    let finding = |(path, why)| {
        let message = format!("The tracked file {path} could not be read: {why}. Correct its path in track.");
        Finding::new("tracked_file_unread", Severity::Warn, message)
    };
    unread.into_iter().map(finding).collect()
}

/// A kernel's sources are kept with the run. Its data and its reference's script are read again by each step.
pub fn changed_files(outline: &Outline) -> Vec<Finding> {
    let programs =
        outline.steps.iter().filter(|step| step.spec.sweeps_in_one_step).filter_map(|it| it.recorded.program.as_ref());
    let digests = unique(programs.flat_map(|program| &program.files).map(|file| (&file.path, &file.sha256)));
    let finding = |(path, _)| {
        let message =
            format!("{path} changed during the run, so its repeats did not measure the same thing. Run it again.");
        Finding::new("file_changed", Severity::Warn, message)
    };
    grouped(digests).into_iter().filter(|(_, digests)| digests.len() > 1).map(finding).collect()
}

pub fn losses(outline: &Outline, damaged: u64) -> Vec<Finding> {
    let torn = (damaged > 0).then(|| {
        let message = format!(
            "{} of probe.jsonl could not be read, as after a crash or a loss of power. Every whole record was used.",
            counted(damaged as usize, "line")
        );
        Finding::new("damaged_records", Severity::Warn, message)
    });
    let overrun = outline.kernel_log.lost.filter(|lost| *lost > 0).map(|lost| {
        let message = format!(
            "The kernel log overran, with {} lost, so a fault may have gone unseen. Find what floods it with dmesg.",
            counted(lost as usize, "line")
        );
        Finding::new("kernel_log_lost", Severity::Warn, message)
    });
    let missing = (!outline.lost.is_empty()).then(|| {
        let message =
            format!("Records of this run have been lost: {}. Restore them from a copy.", outline.lost.join("; "));
        Finding::new(Finding::RECORDS_MISSING, Severity::Warn, message)
    });
    torn.into_iter().chain(overrun).chain(missing).collect()
}

/// `failed` says whether another finding already fails the run.
pub fn whole_run(outline: &Outline, groups: &[Group], failed: bool) -> Option<Finding> {
    // `doctor` makes a run with no entry when it can apply no load.
    let has_work = outline.plan.as_ref().is_none_or(|plan| !plan.entries.is_empty());
    if has_work && groups.iter().all(|group| group.result.median.is_none()) {
        let unsupported =
            groups.iter().map(|group| &group.result).find(|result| result.verdict == Verdict::Unsupported);
        let why = unsupported.and_then(|result| result.reason.as_deref()).map(|why| format!(": {}", clause(why)));
        let message = format!("Nothing was measured{}.", why.unwrap_or_default());
        return Some(Finding::new(Finding::NOTHING_MEASURED, Severity::Fail, message));
    }
    let unexplained = outline.plan.is_none() && outline.status != RunStatus::Ok && !failed;
    unexplained.then(|| {
        Finding::new(Finding::INCOMPLETE, Severity::Fail, "The run's manifest does not say that it ended well.")
    })
}

//! A run from its first step to its report. `start` and `resume` both end here.
//!
//! Work that belongs before the first step or after the last goes in [`supervise`], and work that needs the run's
//! summary in [`conclude`].

use super::event_loop::EventLoop;
use super::guard::GuardedDevices;
use super::journal::Journal;
use super::recorder::Recorder;
use super::telemetry::Telemetry;
use super::walker::StepWalker;
use super::watchdog::Watchdog;
use super::{Finished, Notice, Observer, Options, StopReason, scratch};
use crate::base::model::{Finding, Plan, Severity, StepStatus};
use crate::report;
use crate::results::record::{RunStatus, StepState, Summary};

/// All that `start` or `resume` has set up before the first step.
pub struct Prepared {
    pub journal: Journal,
    pub devices: GuardedDevices,
    pub telemetry: Telemetry,
    /// What the checks before the run found, to be recorded first.
    pub findings: Vec<Finding>,
}

/// Runs every step of the manifest that has no status yet.
pub fn supervise(plan: &Plan, prepared: Prepared, options: &Options, observer: Observer) -> Finished {
    let Prepared { mut journal, devices, telemetry, findings } = prepared;
    let not_watched = &mut journal.manifest.not_watched;
    not_watched.extend(devices.not_watched());
    not_watched.sort();
    not_watched.dedup();
    let mut recorder = Recorder::new(plan, journal, observer);
    findings.into_iter().chain(devices.findings()).for_each(|finding| recorder.record_finding(finding));
    recorder.announce_start();

    let mut run = EventLoop::new(recorder, devices, telemetry, Watchdog::new(&plan.policy, options));
    StepWalker::new(plan, options).run_all(&mut run);
    run.stop_telemetry();

    let recorder = &mut run.recorder;
    for warning in scratch::clear_all(recorder.journal.path(), recorder.manifest()) {
        recorder.notify(Notice::Warning(&warning));
    }
    // A stop that came after the last step has left nothing undone.
    let undone = |state: &StepState| matches!(state.status, None | Some(StepStatus::Incomplete));
    let stop_reason = run.watchdog.stop_reason().filter(|_| recorder.manifest().steps.iter().any(undone)).cloned();
    if let Some(finding) = stop_reason.as_ref().and_then(StopReason::finding) {
        recorder.record_finding(finding);
    }
    conclude(&mut recorder.journal, stop_reason)
}

/// Gives the run its final status, and writes its report.
pub fn conclude(journal: &mut Journal, stop_reason: Option<StopReason>) -> Finished {
    let passed = |status| matches!(status, Some(StepStatus::Ok | StepStatus::Unsupported));
    let status = match journal.manifest.steps.iter().all(|state| passed(state.status)) {
        _ if stop_reason.is_some() => RunStatus::Interrupted,
        true => RunStatus::Ok,
        false => RunStatus::Failed,
    };
    journal.close(status);
    let dir = journal.path().to_owned();
    let mut summary = report::finish(&dir);
    let failed = |summary: &Summary| summary.findings.iter().any(|found| found.severity == Severity::Fail);
    // A missed expectation shows only in the analysis, so the status and the report may have to be written again.
    if status == RunStatus::Ok && summary.as_ref().is_ok_and(failed) {
        journal.close(RunStatus::Failed);
        summary = report::finish(&dir);
    }
    let summary = match journal.failure() {
        Some(failure) if stop_reason.is_none() => Err(failure.to_string()),
        _ => summary.map_err(|error| error.to_string()),
    };
    Finished { dir, stop_reason, summary }
}

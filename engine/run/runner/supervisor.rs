//! A run from its first step to its report. `start` and `resume` both end here.
//!
//! Work that belongs before the first step or after the last goes in [`supervise`], and work that needs the run's
//! summary in [`conclude`].

use super::event_loop::EventLoop;
use super::guard::{GuardedDevices, Locking};
use super::journal::Journal;
use super::recorder::Recorder;
use super::secrets::Secrets;
use super::telemetry::Telemetry;
use super::walker::StepWalker;
use super::watchdog::Watchdog;
use super::{Error, Finished, Notice, Observer, Options, StopReason, hooks, scratch, steps};
use crate::base::model::{DeviceInfo, Finding, Plan, Severity, StepStatus};
use crate::report;
use crate::results::record::{Event, RunStatus, StepState, Summary};
use crate::run::missing_programs;

/// All that `start` or `resume` sets up once it has the devices.
pub struct Prepared {
    pub journal: Journal,
    pub telemetry: Telemetry,
    /// What the checks before the run found, to be recorded first.
    pub findings: Vec<Finding>,
}

/// Whether a run is new. A resumed one is not refused for a missing program, which its steps left may not need.
#[derive(Clone, Copy, PartialEq)]
pub enum Invocation {
    New,
    Resumed,
}

/// Runs the plan's `setup`, takes the devices, calls `prepare`, and runs every step of its manifest that has no status
/// yet. Once a `setup` has begun, the `teardown` runs whatever fails.
pub fn supervise(
    plan: &Plan,
    devices: &[DeviceInfo],
    invocation: Invocation,
    options: &Options,
    observer: Observer,
    prepare: impl FnOnce(&GuardedDevices, Observer) -> Result<Prepared, Error>,
) -> Result<Finished, Error> {
    // A later setup may be made by an earlier one, but a teardown must be sure to run.
    let hooks = [("setup", &plan.setup[..plan.setup.len().min(1)]), ("teardown", &plan.teardown)];
    let missing = hooks.into_iter().flat_map(|(what, hooks)| missing_programs::of_hooks(what, hooks));
    missing_programs::refuse(missing.collect()).map_err(Error::Invalid)?;
    let mut guard = GuardedDevices::new(&options.root, devices, &plan.policy);
    if !plan.setup.is_empty() || !plan.teardown.is_empty() {
        // Otherwise a run that is refused would, by its teardown, undo the setup of the run that holds the GPU.
        guard.take(Locking::HoldOnly, &options.stop, observer)?;
    }
    let ready = hooks::set_up(plan, &options.stop, observer).and_then(|events| {
        if invocation == Invocation::New {
            let missing = missing_programs::of_steps(plan);
            missing_programs::refuse(missing.clone()).map_err(Error::Invalid)?;
            missing.iter().for_each(|missing| observer(Notice::Note(&missing.to_string())));
        }
        guard.take(Locking::Hold, &options.stop, observer)?;
        if !measures_only_residents(plan) {
            guard.announce_residents(observer);
        }
        Ok((events, prepare(&guard, observer)?))
    });
    match ready {
        Ok((events, prepared)) => Ok(run_steps(plan, guard, prepared, events, options, observer)),
        Err(error) => {
            hooks::tear_down(plan, observer);
            Err(error)
        }
    }
}

/// Whether every entry measures a server that is already up. That server holds the GPU, and is no reason to refuse.
pub fn measures_only_residents(plan: &Plan) -> bool {
    plan.entries.iter().all(|entry| entry.suits_resident_server())
}

fn run_steps(
    plan: &Plan,
    devices: GuardedDevices,
    Prepared { mut journal, telemetry, findings }: Prepared,
    setup_events: Vec<Event>,
    options: &Options,
    observer: Observer,
) -> Finished {
    let not_watched = &mut journal.manifest.not_watched;
    not_watched.extend(devices.not_watched());
    not_watched.sort();
    not_watched.dedup();
    let mut recorder = Recorder::new(plan, journal, observer);
    setup_events.into_iter().for_each(|event| recorder.record_now(event));
    findings
        .into_iter()
        .chain(devices.findings())
        .chain(Secrets::of(plan).in_plan(plan))
        .for_each(|finding| recorder.record_finding(finding));
    recorder.announce_start();

    let mut run = EventLoop::new(recorder, devices, telemetry, Watchdog::new(&plan.policy, options));
    StepWalker::new(plan, options).run_all(&mut run);
    steps::kill_services(&mut run);
    run.stop_telemetry();

    let recorder = &mut run.recorder;
    let events = hooks::tear_down(plan, &mut |notice| recorder.notify(notice));
    recorder.journal.manifest.teardown_pending = events.iter().any(|event| matches!(event, Event::Finding(_)));
    events.into_iter().for_each(|event| recorder.record_now(event));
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

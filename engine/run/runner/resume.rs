//! Continues a run from its stored plan. A step that ran to its end is never run again, whatever its outcome.

use std::time::Duration;

use camino::Utf8Path;

use super::journal::{self, Journal, StepOutcome};
use super::supervisor::{Invocation, Prepared};
use super::telemetry::Telemetry;
use super::{
    Error, Finished, Notice, Observer, Options, admission, devices, scratch, sizing, start, steps, supervisor,
};
use crate::base::model::{StepKind, StepStatus, WhenBusy};
use crate::probes;
use crate::results::record::{self, Manifest, RunStatus, StepCause, StepState};
use crate::results::store::{self, RunDir};

/// The reason of a step that is left out because it may have crashed the host.
const HOST_WENT_DOWN: &str =
    "the host went down while this step was in flight, perhaps because of it; `echolock resume --retry` runs it again";

#[derive(Debug, Clone, Copy, Default)]
pub struct Resume {
    /// Also run the step that was running when the host went down.
    pub retry: bool,
    /// A deadline for this invocation. The plan's own applied only to the first.
    pub deadline_s: Option<f64>,
}

/// Runs what is left of the run in `path`.
pub fn resume(path: &Utf8Path, how: Resume, options: &Options, observer: Observer) -> Result<Finished, Error> {
    store::read_manifest(path, probes::registry())?;
    // `latest` may come to point elsewhere while this runs.
    let path = &if path.is_symlink() { path.canonicalize_utf8().unwrap_or_else(|_| path.into()) } else { path.into() };
    check_records(path).map_err(|why| Error::Invalid(format!("cannot resume {path}: {why}")))?;
    let dir = RunDir::reopen(path)?;
    let mut manifest = store::read_manifest(path, probes::registry())?;
    check_manifest(&manifest).map_err(|why| Error::Invalid(format!("cannot resume {path}: {why}")))?;
    scratch::clear_all(path, &manifest).iter().for_each(|warning| observer(Notice::Warning(warning)));

    let boot = journal::boot(&options.root);
    let cut_short = store::catch_up(path, &mut manifest)?.map(|(step, in_boot)| {
        let rebooted = manifest.boots.get(in_boot as usize).is_none_or(|then| then.id != boot.id);
        let state = &mut manifest.steps[step];
        if rebooted && steps::may_crash_host(state.step.kind) {
            (state.reason, state.cause) = (Some(HOST_WENT_DOWN.into()), Some(StepCause::HostWentDown));
        }
        (step, StepOutcome { status: StepStatus::Incomplete, reason: state.reason.clone(), cause: state.cause })
    });
    manifest.steps.chunk_by_mut(|one, next| one.step.cell == next.step.cell).for_each(|cell| reopen(cell, how.retry));
    reopen_services(&mut manifest.steps, how.retry);
    for state in manifest.steps.iter().filter(|state| is_left_out(state)) {
        observer(Notice::Warning(&format!("{} is left out: {HOST_WENT_DOWN}", state.step.id)));
    }
    if manifest.steps.iter().all(|state| state.status.is_some()) && cut_short.is_none() && !manifest.teardown_pending {
        observer(Notice::Note("no step is left to run"));
        return Ok(supervisor::conclude(&mut Journal::new(dir, manifest), None));
    }

    for (path, kept) in manifest.plan.entries.iter().flat_map(|entry| &entry.sources) {
        if crate::plan::kernel_source(path).is_ok_and(|now| now != *kept) {
            observer(Notice::Note(&format!("{path} has changed since the run began, which goes on with its own copy")));
        }
    }

    let mut plan = manifest.plan.clone();
    plan.policy.deadline_s = how.deadline_s;
    if options.force {
        plan.policy.when_busy = WhenBusy::Share;
    }
    admission::admit_cpus(&plan)?;
    manifest.devices = devices::find_again(&manifest.devices, &options.stop)?;
    manifest.devices.iter().for_each(|device| observer(Notice::Device { device, why: None }));
    let devices = manifest.devices.clone();
    supervisor::supervise(&plan, &devices, Invocation::Resumed, options, observer, |guard, observer| {
        sizing::admit_steps(&manifest, &sizing::free_on_each(&plan, &devices, guard, &options.root)?, path)?;
        let telemetry = Telemetry::start(options, &mut manifest, observer)?;
        if !path.join(record::ENV_FILE).exists() {
            store::write_json(&path.join(record::ENV_FILE), &start::environment(&plan, &devices, guard, options))?;
        }

        if manifest.boots.last().is_none_or(|last| last.id != boot.id) {
            manifest.boots.push(boot);
        }
        (manifest.status, manifest.ended) = (RunStatus::Running, None);
        manifest.teardown_pending = !plan.teardown.is_empty();
        dir.write_manifest(&manifest)?;
        let mut journal = Journal::new(dir, manifest);
        if let Some((step, outcome)) = cut_short {
            let as_reopened = journal.manifest.steps[step].clone();
            journal.end_step(step, outcome, Duration::ZERO, false);
            journal.manifest.steps[step] = as_reopened;
        }
        Ok(Prepared { journal, telemetry, findings: Vec::new() })
    })
}

/// Reopening would make a lost file anew, and the run would then pass for a whole one.
fn check_records(path: &Utf8Path) -> Result<(), String> {
    if path.join(record::PRUNED_FILE).exists() {
        return Err("it has finished, and its records have been pruned; run the plan again".into());
    }
    match record::STREAM_FILES.into_iter().find(|file| !path.join(file).exists()) {
        Some(file) => Err(format!("it has lost its {file}; restore that from a copy, or run the plan again")),
        None => Ok(()),
    }
}

/// A manifest may have been edited or damaged, so its indices are checked before they are used.
fn check_manifest(manifest: &Manifest) -> Result<(), String> {
    if let Some(entry) = manifest.plan.entries.iter().find(|entry| !entry.spec.can_run()) {
        return Err(format!(
            "this echolock has no probe {}; the run began with {}",
            entry.spec.name, manifest.echolock
        ));
    }
    let estimator = crate::plan::Estimator::new(&manifest.plan);
    let fits = |state: &&StepState| {
        let point = estimator.entry(&state.step).and_then(|entry| entry.points.get(state.step.cell.point));
        point.is_some() && state.ran_on < manifest.devices.len()
    };
    match manifest.steps.iter().find(|state| !fits(state)) {
        Some(state) => Err(format!("its manifest is damaged, as the step {} is not of its plan", state.step.id)),
        None => Ok(()),
    }
}

fn is_left_out(state: &StepState) -> bool {
    state.cause == Some(StepCause::HostWentDown)
}

/// Clears the status of those steps of one cell that are to be run. If the probe is among them all are, since it needs
/// its cache drop and its loads again.
fn reopen(cell: &mut [StepState], retry: bool) {
    use StepStatus::{Error, Incomplete, Skipped, Timeout};
    let is_unserved =
        |state: &StepState| state.cause == Some(StepCause::ServiceDown) && state.step.kind == StepKind::Probe;
    let open = |state: &StepState| matches!(state.status, None | Some(Incomplete | Skipped)) || is_unserved(state);
    let probe = cell.iter().find(|state| state.step.kind == StepKind::Probe);
    let failed = cell.iter().any(|state| matches!(state.status, Some(Error | Timeout)));
    let unprepared = failed && probe.is_some_and(|probe| probe.status == Some(Skipped));
    if cell.iter().any(is_left_out) && !retry || unprepared {
        return;
    }
    let whole = probe.is_some_and(open);
    cell.iter_mut().filter(|state| whole || open(state)).for_each(clear);
}

/// A service is started and stopped again if a measurement beside it is to be run.
fn reopen_services(states: &mut [StepState], retry: bool) {
    for start in 0..states.len() {
        if states[start].step.kind != StepKind::ServiceStart || is_left_out(&states[start]) && !retry {
            continue;
        }
        let stop = steps::stop_of(states, start);
        if states[start..stop].iter().any(|state| state.step.kind == StepKind::Probe && state.status.is_none()) {
            [start, stop].into_iter().for_each(|index| clear(&mut states[index]));
        }
    }
}

fn clear(state: &mut StepState) {
    (state.status, state.duration_s, state.shared) = (None, None, false);
    (state.reason, state.cause) = (None, None);
}

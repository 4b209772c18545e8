//! Starts a new run from a resolved plan. The cheapest checks come first, and all of them come before the run
//! directory is made or any memory is allocated.

use super::devices::Chosen;
use super::guard::GuardedDevices;
use super::journal::Journal;
use super::supervisor::{Invocation, Prepared, measures_only_residents, supervise};
use super::telemetry::Telemetry;
use super::{Error, Finished, NewRun, Notice, Observer, Options, admission, devices, discover, sizing};
use crate::base::model::{DeviceInfo, Finding, Plan, Severity, WhenBusy};
use crate::measure::host;
use crate::results::record::{self, Env};
use crate::results::store::{self, RunDir};

/// Runs `plan` into a new run directory, and tells `observer` how it goes.
pub fn run(mut plan: Plan, new: &NewRun, options: &Options, observer: Observer) -> Result<Finished, Error> {
    if let Some(unknown) = options.inject.keys().find(|id| plan.entries.iter().all(|entry| entry.id != **id)) {
        return Err(Error::Invalid(format!("there is no entry {unknown} to inject a fault into")));
    }
    if options.force {
        plan.policy.when_busy = WhenBusy::Share;
    } else if plan.policy.when_busy == WhenBusy::Refuse && measures_only_residents(&plan) {
        plan.policy.when_busy = WhenBusy::Quiet;
    }
    admission::admit_cpus(&plan)?;
    let chosen = devices::choose(&mut plan, &|backend| discover(backend, &options.stop), observer)?;
    chosen.warnings.iter().for_each(|warning| observer(Notice::Warning(warning)));
    let other_board = devices::match_board(&mut plan, &chosen.devices, new.any_board)?;
    other_board.iter().for_each(|note| observer(Notice::Note(note)));

    let devices = chosen.devices.clone();
    supervise(&plan, &devices, Invocation::New, options, observer, |guard, observer| {
        prepare(&plan, chosen, other_board, guard, new, options, observer)
    })
}

/// Admits the plan's steps, and makes the run directory. `other_board` is a note that the plan is for another board.
fn prepare(
    plan: &Plan,
    chosen: Chosen,
    other_board: Option<String>,
    guard: &GuardedDevices,
    new: &NewRun,
    options: &Options,
    observer: Observer,
) -> Result<Prepared, Error> {
    let mut findings = Vec::new();
    findings.extend(
        chosen
            .why
            .as_ref()
            .filter(|_| !chosen.devices.iter().any(DeviceInfo::is_gpu))
            .map(|why| Finding::new("no_gpu", Severity::Note, format!("The auto backend {why}."))),
    );
    findings.extend(chosen.warnings.iter().map(|warning| Finding::new("device", Severity::Warn, warning)));
    findings.extend(other_board.map(|note| Finding::new("other_board", Severity::Note, note)));

    let free = sizing::free_on_each(plan, &chosen.devices, guard, &options.root)?;
    let mut manifest = sizing::new_manifest(plan, &chosen, &free, &options.root, &new.out);
    sizing::admit_steps(&manifest, &free, &new.out)?;
    let env = match new.health.clone() {
        Some(health) => Env { health: Some(health), ..host::env::read(&options.root, &manifest.devices) },
        None => environment(plan, &manifest.devices, guard, options),
    };
    let telemetry = Telemetry::start(options, &mut manifest, observer)?;
    if let Some(signal) = options.stop.signal() {
        return Err(Error::Interrupted(signal));
    }

    let name = match (&new.condition, manifest.devices.first()) {
        (Some(condition), Some(device)) => format!("{}-{}-{condition}", plan.name, device.backend),
        _ => plan.name.clone(),
    };
    let dir = RunDir::create(&new.out, &name, &mut manifest)?;
    for error in [store::write_json(&dir.path().join(record::ENV_FILE), &env), dir.link_as_latest()] {
        error.unwrap_or_else(|error| observer(Notice::Warning(&error.to_string())));
    }
    Ok(Prepared { journal: Journal::new(dir, manifest), telemetry, findings })
}

/// What `env.json` holds. The log's past is read only for a nightly, since one old fault would mark every short run.
pub fn environment(plan: &Plan, devices: &[DeviceInfo], guard: &GuardedDevices, options: &Options) -> Env {
    let reads_log = plan.gate.is_some() && options.telemetry;
    let log = || host::kmsg::history(&options.root, options.kmsg.as_deref().map(AsRef::as_ref)).ok();
    let health = host::health::of_measured(&options.root, guard.watched(), || reads_log.then(log).flatten());
    Env { health, ..host::env::read(&options.root, devices) }
}

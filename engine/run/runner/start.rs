//! Starts a new run from a resolved plan. The cheapest checks come first, and all of them come before the run
//! directory is made or any memory is allocated.

use std::collections::{BTreeMap, HashSet};

use camino::Utf8Path;

use super::admission::{self, FreeMemory};
use super::devices::Chosen;
use super::guard::GuardedDevices;
use super::journal::{self, Journal};
use super::supervisor::{Invocation, Prepared, measures_only_residents, supervise};
use super::telemetry::Telemetry;
use super::{Error, Finished, NewRun, Notice, Observer, Options, device_sets, devices};
use crate::base::model::{DeviceInfo, Entry, Finding, Load, Needs, Plan, Room, Severity, Step, StepKind, WhenBusy};
use crate::base::sys;
use crate::measure::host;
use crate::plan::{self, Estimator};
use crate::results::record::{self, KernelLogState, Manifest, RunStatus, StepState};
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
    let chosen = devices::choose(&mut plan, &options.stop, observer)?;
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
            .filter(|_| !chosen.devices.iter().any(DeviceInfo::is_gpu))
            .map(|why| Finding::new("no_gpu", Severity::Note, format!("The auto backend {why}."))),
    );
    findings.extend(chosen.warnings.into_iter().map(|warning| Finding::new("device", Severity::Warn, warning)));
    findings.extend(other_board.map(|note| Finding::new("other_board", Severity::Note, note)));

    let mut rooms = BTreeMap::new();
    let free = free_on_each(plan, &chosen.devices, guard, options)?;
    let estimator = Estimator::new(plan);
    for entry in &plan.entries {
        let in_memory = scratch_in_memory(entry, &new.out);
        let services = entry.points.iter().map(|point| estimator.services_bytes(&point.with)).max().unwrap_or(0);
        let room_on = |device: usize| {
            let free = free[device].beside_services(services);
            free.room(&Vec::from_iter(entry.under.iter().map(|name| free.footprint(loads(plan, name), in_memory))))
        };
        let room = |&own: &usize| {
            let used =
                entry.points.iter().flat_map(|it| device_sets::with_peers(entry, &it.params, &chosen.devices, own));
            used.filter(|device| *device != own).map(room_on).fold(room_on(own), device_sets::smaller_room)
        };
        rooms.insert(entry.id.clone(), chosen.by_entry[&entry.id].iter().map(room).collect());
    }
    let pending = |step: Step| {
        let ran_on = chosen.by_entry[&step.cell.entry][step.cell.device];
        StepState { step, ran_on, status: None, duration_s: None, reason: None, cause: None, shared: false }
    };
    let mut manifest = Manifest {
        v: record::VERSION,
        run_id: String::new(),
        status: RunStatus::Running,
        echolock: env!("CARGO_PKG_VERSION").into(),
        started: jiff::Timestamp::now(),
        ended: None,
        // Small enough that a script which reads JSON numbers as doubles gets it exactly.
        seed: plan.policy.seed.unwrap_or_else(|| fastrand::u64(..1 << 53)),
        steps: plan::schedule(plan).into_iter().map(pending).collect(),
        plan: plan.clone(),
        devices: chosen.devices,
        rooms,
        boots: vec![journal::boot(&options.root)],
        kernel_log: KernelLogState::default(),
        not_watched: Vec::new(),
        teardown_pending: !plan.teardown.is_empty(),
    };
    admit_steps(&manifest, &free, &new.out)?;
    let env = host::env::read(&options.root, &manifest.devices);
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

/// The loads of a condition; none for `idle`.
pub fn loads<'a>(plan: &'a Plan, condition: &str) -> &'a [Load] {
    plan.conditions.get(condition).map_or(&[], |condition| &condition.loads)
}

/// The memory that a step was given when the run started.
pub fn room_of(manifest: &Manifest, state: &StepState) -> Room {
    let rooms = manifest.rooms.get(&state.step.cell.entry);
    rooms.and_then(|rooms| rooms.get(state.step.cell.device)).copied().unwrap_or(Room::NOMINAL)
}

/// Whether the entry's scratch folder is on a tmpfs.
pub fn scratch_in_memory(entry: &Entry, out: &Utf8Path) -> bool {
    sys::disk::of(entry.settings.scratch_dir.as_deref().unwrap_or(out)).is_ok_and(|disk| disk.in_memory)
}

pub fn free_on_each(
    plan: &Plan,
    devices: &[DeviceInfo],
    guard: &GuardedDevices,
    options: &Options,
) -> Result<Vec<FreeMemory>, Error> {
    let free =
        |(at, device)| FreeMemory::read(&options.root, device, plan.policy.memory_floor, || guard.free_bytes(at));
    devices.iter().enumerate().map(free).collect::<Result<_, _>>().map_err(Error::Unavailable)
}

/// Refuses the run if any step that is still to come would not fit in what is free now.
pub fn admit_steps(manifest: &Manifest, free: &[FreeMemory], out: &Utf8Path) -> Result<(), Error> {
    admission::admit_disk(out, 0).map_err(Error::Refused)?;
    let estimator = Estimator::new(&manifest.plan);
    let mut admitted = HashSet::new();
    for state in manifest.steps.iter().filter(|state| state.status.is_none() && state.step.kind == StepKind::Probe) {
        let cell = &state.step.cell;
        let entry = estimator.entry(&state.step);
        let Some(entry) = entry.filter(|_| admitted.insert((&cell.entry, cell.point, cell.device, &cell.condition)))
        else {
            continue;
        };
        let with = entry.points.get(cell.point).map_or(&[][..], |point| &point.with);
        let services = Needs { host_bytes: estimator.services_bytes(with), ..Needs::default() };
        let names = || with.iter().map(|service| service.id.as_str()).collect::<Vec<_>>().join(" with ");
        if services.host_bytes > 0 {
            let refusal = |why| Error::Refused(format!("the service {} does not fit: {why}", names()));
            free[state.ran_on].admit(&services, &Needs::default()).map_err(refusal)?;
        }
        let free: Vec<_> = free.iter().map(|free| free.beside_services(services.host_bytes)).collect();
        let probe = estimator.probe(&state.step, &room_of(manifest, state));
        let footprint =
            free[state.ran_on].footprint(loads(&manifest.plan, &cell.condition), scratch_in_memory(entry, out));
        let scratch = entry.settings.scratch_dir.as_deref().unwrap_or(out);
        let used = device_sets::of_step(&estimator, manifest, state);
        let admit = |probe: &Needs| used.iter().try_for_each(|device| free[*device].admit(probe, &footprint.needs));
        let advice =
            || device_sets::size_advice(entry, cell.point, &room_of(manifest, state), |probe| admit(probe).is_ok());
        let mut fits = admit(&probe).map_err(|why| why + &advice().unwrap_or_default());
        if let Some(bytes) = footprint.scratch_bytes(&probe) {
            let unusable = |error| format!("cannot keep scratch files in {scratch}: {error}; name another folder");
            sys::disk::check_writable(scratch).map_err(|error| Error::Invalid(unusable(error)))?;
            fits = fits.and_then(|()| admission::admit_disk(scratch, bytes));
        }
        let beside = if services.host_bytes > 0 { format!(" beside the service {}", names()) } else { String::new() };
        fits.map_err(|why| Error::Refused(format!("{} does not fit{beside}: {why}", state.step.id)))?;
    }
    Ok(())
}

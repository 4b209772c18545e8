//! Fits a plan to the memory that is free: gives each entry its room, and refuses a plan with a step that does not fit.

use std::collections::{BTreeMap, HashSet};

use camino::Utf8Path;

use super::admission::{self, FreeMemory};
use super::devices::Chosen;
use super::guard::GuardedDevices;
use super::{Error, device_sets, journal};
use crate::base::model::{DeviceInfo, Entry, Load, Needs, Plan, Room, Step, StepKind};
use crate::base::sys;
use crate::measure::host::Root;
use crate::plan::{self, Estimator};
use crate::results::record::{self, KernelLogState, Manifest, RunStatus, StepState};

/// The manifest of a run that has yet to start. `free` is for each of the chosen devices.
pub fn new_manifest(plan: &Plan, chosen: &Chosen, free: &[FreeMemory], root: &Root, out: &Utf8Path) -> Manifest {
    let mut rooms = BTreeMap::new();
    let available_bytes = free.first().map(FreeMemory::available_bytes);
    let estimator = Estimator::new(plan);
    for entry in &plan.entries {
        let in_memory = scratch_in_memory(entry, out);
        let services = entry.points.iter().map(|point| estimator.services_bytes(&point.with)).max().unwrap_or(0);
        let room_on = |device: usize| {
            let free = free[device].for_entry(plan, entry, available_bytes).beside_services(services);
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
    Manifest {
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
        devices: chosen.devices.clone(),
        rooms,
        available_bytes,
        boots: vec![journal::boot(root)],
        kernel_log: KernelLogState::default(),
        not_watched: Vec::new(),
        teardown_pending: !plan.teardown.is_empty(),
    }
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
    root: &Root,
) -> Result<Vec<FreeMemory>, Error> {
    let free = |(at, device)| FreeMemory::read(root, device, plan.policy.memory_floor, (guard, at));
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
        let for_entry = |free: &FreeMemory| free.for_entry(&manifest.plan, entry, manifest.available_bytes);
        let free: Vec<_> = free.iter().map(|free| for_entry(free).beside_services(services.host_bytes)).collect();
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

//! Steps that use several devices at once. Their device sets are resolved to indices when the run starts, so that the
//! specs, the guard, the sampler and a later `resume` all see the same devices.

use super::{Error, devices};
use crate::base::model::{DeviceInfo, Discovery, Entry, Needs, Params, Room, write_sets};
use crate::base::units::{MIB, exact_bytes};
use crate::plan::Estimator;
use crate::results::record::{Manifest, StepState};

/// Rewrites the entry's sets as device indices, and returns every device in them. If the plan gives no sets, they are
/// each device alone and then all together, taken from the entry's `device`s or else from the whole backend.
pub fn resolve<'a>(entry: &mut Entry, discovery: &'a Discovery) -> Result<Vec<&'a DeviceInfo>, Error> {
    let Some(key) = entry.spec.sets_param() else { return Ok(Vec::new()) };
    let all = match &entry.settings.devices[..] {
        [] => discovery.devices.iter().collect(),
        named => devices::select(discovery, named)?,
    };
    let mut used = Vec::new();
    for point in &mut entry.points {
        let one = |selector| Ok(devices::select(discovery, std::slice::from_ref(selector))?[0]);
        let given = point.params.device_sets(key);
        let mut sets = given.iter().map(|set| set.iter().map(one).collect()).collect::<Result<Vec<Vec<_>>, Error>>()?;
        if sets.is_empty() {
            sets.extend(all.iter().map(|device| vec![*device]).chain((all.len() > 1).then(|| all.clone())));
        }
        let indices: Vec<Vec<_>> = sets.iter().map(|set| set.iter().map(|device| device.index).collect()).collect();
        point.params.0.insert(key.to_owned(), write_sets(&indices));
        used.extend(sets.into_iter().flatten());
    }
    used.sort_by_key(|device| device.index);
    used.dedup_by_key(|device| device.index);
    Ok(used)
}

/// `own`, and then the other devices that the sets in `params` name, as indices into `devices`.
pub fn with_peers(entry: &Entry, params: &Params, devices: &[DeviceInfo], own: usize) -> Vec<usize> {
    let sets = entry.spec.sets_param().map(|key| params.device_sets(key)).unwrap_or_default();
    let is_peer = |at: &usize| {
        let device = &devices[*at];
        *at != own && device.backend == devices[own].backend && sets.iter().flatten().any(|it| it.matches(device))
    };
    [own].into_iter().chain((0..devices.len()).filter(is_peer)).collect()
}

/// The devices that a step uses, its own first, as indices into the manifest's.
pub fn of_step(estimator: &Estimator, manifest: &Manifest, state: &StepState) -> Vec<usize> {
    let entry = estimator.entry(&state.step);
    match entry.and_then(|entry| Some((entry, entry.points.get(state.step.cell.point)?))) {
        Some((entry, point)) => with_peers(entry, &point.params, &manifest.devices, state.ran_on),
        None => vec![state.ran_on],
    }
}

/// A room that fits in both.
pub fn smaller_room(one: Room, other: Room) -> Room {
    Room {
        host_bytes: one.host_bytes.min(other.host_bytes),
        device_bytes: one.device_bytes.min(other.device_bytes),
        unified: one.unified || other.unified,
        host_only: one.host_only || other.host_only,
    }
}

/// A sentence to end a refusal, with the largest `size` in whole MiB that `fits`. With several devices a user cannot
/// easily work that out from the free memory.
pub fn size_advice(entry: &Entry, point: usize, room: &Room, fits: impl Fn(&Needs) -> bool) -> Option<String> {
    let spec = Some(&entry.spec).filter(|spec| spec.sets_param().is_some() && spec.param("size").is_some())?;
    let mut params = entry.points.get(point)?.params.clone();
    let mib = (0..30).rev().fold(0u64, |mib, bit| {
        params.0.insert("size".into(), ((mib | 1 << bit) * MIB).into());
        if fits(&(spec.needs)(&params, room)) { mib | 1 << bit } else { mib }
    });
    (mib > 0).then(|| format!(". Every set would fit with a size of {}", exact_bytes(mib * MIB)))
}

//! What a run would make of a plan on this machine, worked out without opening a device or making a file.

use camino::Utf8Path;

use super::guard::GuardedDevices;
use super::{Error, devices, sizing};
use crate::base::model::{Backend, DeviceInfo, DeviceKind, Discovery, Plan, Room};
use crate::measure::host::Root;

pub struct DryRun {
    pub devices: Vec<DeviceInfo>,
    /// For each step of the schedule.
    pub rooms: Vec<Room>,
    pub available_bytes: u64,
    pub floor_bytes: u64,
    /// Why the run would be refused for want of memory or disk.
    pub refusal: Option<String>,
}

/// The devices that `backend` would list, if the machine's GPUs are `gpus`.
fn listed(backend: Backend, gpus: &[DeviceInfo]) -> Result<Discovery, Error> {
    let reached = |backend| Vec::from_iter(gpus.iter().filter(|gpu| gpu.backend == backend).cloned());
    let devices = match backend {
        Backend::Auto if !reached(Backend::Cuda).is_empty() => reached(Backend::Cuda),
        Backend::Auto | Backend::Wgpu if !gpus.is_empty() => gpus.to_vec(),
        Backend::Auto | Backend::Cpu => vec![DeviceInfo::new(Backend::Cpu, 0, "the host", DeviceKind::Host)],
        Backend::Cuda | Backend::Wgpu => reached(backend),
    };
    match devices.is_empty() {
        true => Err(Error::Unavailable(format!("there is no {backend} device"))),
        false => Ok(Discovery { backend, devices, why: None, warnings: Vec::new() }),
    }
}

/// `None` if this machine lacks the plan's devices, or is not its board.
pub fn dry_run(plan: &Plan, gpus: &[DeviceInfo], any_board: bool, root: &Root, out: &Utf8Path) -> Option<DryRun> {
    let mut plan = plan.clone();
    let chosen = devices::choose(&mut plan, &|backend| listed(backend, gpus), &mut |_| {}).ok()?;
    devices::match_board(&mut plan, &chosen.devices, any_board).ok()?;
    let guard = GuardedDevices::new(root, &chosen.devices, &plan.policy);
    let free = sizing::free_on_each(&plan, &chosen.devices, &guard, root).ok()?;
    let manifest = sizing::new_manifest(&plan, &chosen, &free, root, out);
    Some(DryRun {
        rooms: manifest.steps.iter().map(|state| sizing::room_of(&manifest, state)).collect(),
        available_bytes: free.first()?.available_bytes(),
        floor_bytes: free.first()?.floor_bytes(),
        refusal: sizing::admit_steps(&manifest, &free, out).err().map(|error| error.to_string()),
        devices: chosen.devices,
    })
}

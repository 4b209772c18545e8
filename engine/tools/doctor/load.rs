//! Fits the built-in plan to the GPUs: it leaves out one that is busy, and an entry for which there is no room.

use std::slice::from_ref;

use super::Request;
use super::examine::Gpu;
use crate::base::model::{Amount, DeviceSelector, Entry, Plan, Policy};
use crate::measure::host::memory;
use crate::plan::{self, BUILTIN, Disk};
use crate::run::plan_file;
use crate::run::runner::{self, Error, GuardedDevices, LOWEST_ADVISED_FLOOR, Locking};

pub fn plan(gpus: &mut [Gpu], request: &Request) -> Result<Plan, Error> {
    let root = &request.options.root;
    let mut plan = plan_file::load(format!("{BUILTIN}doctor.kdl").as_str().into(), &plan::Options::default(), &Disk)
        .map_err(|faults| Error::Invalid(faults.to_string()))?;
    // It must run beside a large model, and none of its steps takes much.
    let default_floor = memory::read(root).map_or(0, |memory| memory.floor_bytes(None));
    plan.policy.memory_floor = (default_floor > LOWEST_ADVISED_FLOOR).then_some(Amount::Bytes(LOWEST_ADVISED_FLOOR));

    let mut entries = std::mem::take(&mut plan.entries);
    for gpu in gpus.iter_mut().filter(|gpu| gpu.not_loaded.is_none()) {
        let at_once = Policy { wait_limit_s: 0.0, ..plan.policy.clone() };
        let mut guard = GuardedDevices::new(root, from_ref(&gpu.info), &at_once);
        if let Some(busy) = guard.check(Locking::Test, &request.options.stop, |_| {})? {
            gpu.not_loaded = Some(busy.refusal.to_string());
            continue;
        }
        let mut has_load = false;
        for entry in entries.iter_mut().filter(|entry| entry.spec.name != "link" || !gpu.info.is_unified()) {
            let mut alone = Entry { after: Vec::new(), ..entry.clone() };
            (alone.settings.backend, alone.settings.devices) = (gpu.info.backend, Vec::new());
            let alone = Plan { entries: vec![alone], ..plan.clone() };
            match runner::dry_run(&alone, from_ref(&gpu.info), false, root, &request.out).and_then(|it| it.refusal) {
                Some(why) => _ = gpu.left_out.get_or_insert(why),
                None => {
                    entry.settings.backend = gpu.info.backend;
                    entry.settings.devices.push(DeviceSelector::Index(gpu.info.index));
                    has_load = true;
                }
            }
        }
        gpu.not_loaded = gpu.left_out.clone().filter(|_| !has_load);
    }
    entries.retain(|entry| !entry.settings.devices.is_empty());
    Ok(Plan { entries, ..plan })
}

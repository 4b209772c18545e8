//! Runs a few probes once on a device that is held as it would be for a run, and keeps no run directory.

use super::admission::FreeMemory;
use super::guard::GuardedDevices;
use super::one_shot::{JobRun, SMALL_JOB_LIMIT, run_jobs};
use super::{Error, Observer, Stop};
use crate::base::model::{DeviceInfo, Job, Needs, Policy, ProbeSpec, Room};
use crate::measure::host::Root;

pub struct SpotCheck {
    /// One for each probe, in order.
    pub runs: Vec<JobRun>,
    /// The memory that was free before them.
    pub room: Room,
    /// Whether another process held the device.
    pub is_shared: bool,
}

/// Each probe comes with its parameters as a user would write them. None may need a scratch folder.
pub fn spot_check(
    device: &DeviceInfo,
    probes: &[(&ProbeSpec, Vec<(&str, &str)>)],
    policy: &Policy,
    stop: &Stop,
    observer: Observer,
) -> Result<SpotCheck, Error> {
    let guard = GuardedDevices::acquire(&Root::live(), std::slice::from_ref(device), policy, stop, observer)?;
    let free = FreeMemory::read(&Root::live(), device, None, (&guard, 0)).map_err(Error::Unavailable)?;
    let room = free.room([]);
    let job = |(spec, given): &(&ProbeSpec, Vec<(&str, &str)>)| {
        let mut params = spec.defaults();
        for (key, text) in given {
            let (name, value) =
                spec.read(key, &(*text).into()).map_err(|why| Error::Invalid(format!("{key}: {why}")))?;
            params.0.insert(name.to_owned(), value);
        }
        free.admit(&(spec.needs)(&params, &room), &Needs::default())
            .map_err(|why| Error::Refused(format!("the {} probe does not fit: {why}", spec.name)))?;
        Ok(Job::built_in(&spec.name, params, device, room))
    };
    let runs = run_jobs(&probes.iter().map(job).collect::<Result<Vec<_>, Error>>()?, SMALL_JOB_LIMIT, stop)?;
    Ok(SpotCheck { runs, room, is_shared: !guard.residents().is_empty() })
}

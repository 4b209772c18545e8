//! Lists devices for the commands that describe or watch a machine, and do not measure it.

use std::thread;

use super::{Error, Stop, devices, discover};
use crate::base::model::{Backend, DeviceInfo, DeviceSelector, Discovery};
use crate::measure::host::{self, Root};

const UNKNOWN_ORDER: &str = "CUDA_VISIBLE_DEVICES counts from the fastest GPU, and only CUDA knows which that is, so this \
                             may be another. Name it by its UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID";

/// What `echolock devices` shows.
pub struct Inventory {
    pub devices: Vec<DeviceInfo>,
    /// The backends that have no device, each with the reason.
    pub unavailable: Vec<(Backend, String)>,
    /// What `auto` takes, unless only one backend was asked for. It is an error if a driver is installed and fails.
    pub auto: Option<Result<Discovery, Error>>,
    pub warnings: Vec<String>,
}

/// The devices of one backend, or else of all, which are asked side by side.
pub fn inventory(only: Option<Backend>, stop: &Stop) -> Result<Inventory, Error> {
    if let Some(backend) = only {
        let Discovery { devices, warnings, .. } = discover(backend, stop)?;
        return Ok(Inventory { devices, unavailable: Vec::new(), auto: None, warnings });
    }
    let (auto, answers) = thread::scope(|scope| {
        let asked = [Backend::Cuda, Backend::Wgpu, Backend::Cpu]
            .map(|backend| scope.spawn(move || (backend, discover(backend, stop))));
        (discover(Backend::Auto, stop), asked.into_iter().flat_map(|asked| asked.join()).collect::<Vec<_>>())
    });
    if let Some(signal) = stop.signal() {
        return Err(Error::Interrupted(signal));
    }
    let (mut devices, mut unavailable) = (Vec::new(), Vec::new());
    for (backend, answer) in answers {
        match answer {
            Ok(found) => devices.extend(found.devices),
            Err(error) => unavailable.push((backend, error.to_string())),
        }
    }
    let warnings = auto.iter().flat_map(|chosen| chosen.warnings.clone()).collect();
    Ok(Inventory { devices, unavailable, auto: Some(auto), warnings })
}

/// The devices that `selectors` name, or else all of the backend's, numbered as a run would number them. For a
/// captured machine they come from its files, and no driver is asked.
pub fn machine_devices(
    root: &Root,
    backend: Backend,
    selectors: &[DeviceSelector],
    mut warn: impl FnMut(String),
) -> Result<Vec<DeviceInfo>, Error> {
    let all = if root.is_live() {
        let found = discover(backend, &Stop::default())?;
        found.warnings.into_iter().for_each(warn);
        found.devices
    } else {
        if host::cuda_order_is_unknown(root) {
            warn(UNKNOWN_ORDER.into());
        }
        let reached =
            |device: &DeviceInfo| matches!(backend, Backend::Auto | Backend::Wgpu) || device.backend == backend;
        host::devices(root).into_iter().filter(reached).collect()
    };
    if all.is_empty() && matches!(backend, Backend::Cuda | Backend::Wgpu) {
        return Err(Error::Unavailable(format!("the captured machine has no {backend} device")));
    }
    if selectors.is_empty() { Ok(all) } else { selectors.iter().map(|selector| find(&all, selector)).collect() }
}

/// Every GPU that has sensors. CUDA is asked only where nothing else can tell which ones `CUDA_VISIBLE_DEVICES` means.
pub fn gpus_to_watch(root: &Root, warn: impl FnOnce(String)) -> Vec<DeviceInfo> {
    let mut all = host::devices(root);
    if host::cuda_order_is_unknown(root) {
        match root.is_live().then(|| discover(Backend::Cuda, &Stop::default())) {
            Some(Ok(cuda)) => _ = all.splice(..all.partition_point(|it| it.backend == Backend::Cuda), cuda.devices),
            _ => warn(UNKNOWN_ORDER.into()),
        }
    }
    all
}

fn find(all: &[DeviceInfo], selector: &DeviceSelector) -> Result<DeviceInfo, Error> {
    match all.iter().filter(|device| selector.matches(device)).collect::<Vec<_>>()[..] {
        [device] => Ok(device.clone()),
        [] if all.is_empty() => Err(Error::Unavailable(format!("there is no device {selector}, nor any other"))),
        [] => Err(Error::Unavailable(format!("there is no device {selector}; there are: {}", devices::names(all)))),
        _ => Err(Error::Invalid(format!("{selector} fits several devices; give more of the UUID"))),
    }
}

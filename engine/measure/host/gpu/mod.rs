//! A GPU's sensors, whichever driver it has. A device is matched to them by UUID or PCI address, never by index.

mod amd;
mod drm;
mod intel;
pub(super) mod jetson;
mod kfd;
pub(super) mod nvidia;

use std::time::Duration;

pub use kfd::amd_processor;

use super::Root;
use super::sensor::Sensor;
use crate::base::model::{DeviceInfo, Value};
use crate::results::record::ProcessKind;

/// How long a driver may take to list its GPUs. Without persistence mode NVML starts each one first, which takes
/// seconds apiece.
const START_LIMIT: Duration = Duration::from_secs(60);

/// A process as a driver lists it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Client {
    pub pid: u32,
    pub kind: ProcessKind,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct GpuMemory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

/// Where a GPU's readings come from. Samples and `env.json` record its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum TelemetrySource {
    Nvml,
    Jetson,
    #[strum(to_string = "jetson+nvml")]
    JetsonAndNvml,
    Amdgpu,
    I915,
    Xe,
    None,
}

#[derive(Clone)]
pub(super) struct Gpu {
    pub source: TelemetrySource,
    pub sm_clock_mhz: Sensor,
    pub mem_clock_mhz: Sensor,
    pub temp_c: Sensor,
    pub power_w: Sensor,
    pub power_scope: Option<String>,
    pub energy_mj: Sensor,
    pub util_gpu_pct: Sensor,
    pub util_mem_pct: Sensor,
    pub memory: Sensor<GpuMemory>,
    pub fan_pct: Sensor,
    pub clock_events: Sensor<Vec<String>>,
    pub clients: Sensor<Vec<Client>>,
    /// What does not change during a run, for `env`.
    pub settings: Vec<(&'static str, Sensor<Value>)>,
}

impl Gpu {
    /// A GPU whose every sensor is missing for `reason`.
    fn without(source: TelemetrySource, reason: &str) -> Self {
        let none = || Sensor::absent(reason);
        Self {
            source,
            sm_clock_mhz: none(),
            mem_clock_mhz: none(),
            temp_c: none(),
            power_w: none(),
            power_scope: None,
            energy_mj: none(),
            util_gpu_pct: none(),
            util_mem_pct: none(),
            memory: Sensor::absent(reason),
            fan_pct: none(),
            clock_events: Sensor::absent(reason),
            clients: Sensor::absent(reason),
            settings: Vec::new(),
        }
    }

    pub fn open(root: &Root, device: &DeviceInfo) -> Self {
        let (root, device) = (root.clone(), device.clone());
        let find = Sensor::new(move || match drm::cards(&root).into_iter().find(|card| card.is(&device)) {
            _ if !device.is_gpu() => Err("not a GPU".into()),
            Some(card) if card.driver == drm::Driver::Amdgpu => Ok(amd::open(&root, &card, &device)),
            Some(card) => Ok(intel::open(&root, &card)),
            None => jetson::open(&root, &device).map_or_else(|| nvidia::open(&root, &device), Ok),
        });
        find.with_timeout(START_LIMIT).read().unwrap_or_else(|reason| Self::without(TelemetrySource::None, &reason))
    }
}

const SHARED_MEMORY: &str = "the GPU shares the host's memory";

fn setting(sensor: Sensor) -> Sensor<Value> {
    sensor.nonzero().and_then(|number| Ok(number.into()))
}

/// The GPUs that the drivers show without any compute API: NVIDIA's as `CUDA_VISIBLE_DEVICES` orders them, then AMD's
/// and Intel's. This is the device list of a captured machine.
pub fn devices(root: &Root) -> Vec<DeviceInfo> {
    let of_root = root.clone();
    let nvidia =
        Sensor::new(move || Ok(jetson::device(&of_root).map_or_else(|| nvidia::devices(&of_root), |one| vec![one])));
    let mut all = nvidia.with_timeout(START_LIMIT).read().unwrap_or_default();
    all.extend(drm::cards(root).iter().map(drm::Card::device));
    for (index, device) in all.iter_mut().enumerate() {
        device.index = index;
    }
    all
}

/// The GPU to watch while `device` is measured, if any. With `--sysroot` the captured GPUs cannot be measured, so a
/// CPU or software device stands in for the captured GPU with the same index.
pub fn watched(root: &Root, device: &DeviceInfo) -> Option<DeviceInfo> {
    match device.is_gpu() {
        true => Some(device.clone()),
        false if root.is_live() => None,
        false => devices(root).into_iter().nth(device.index),
    }
}

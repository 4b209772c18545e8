//! A GPU's sensors, whichever driver it has. A device is matched to them by UUID or PCI address, never by index.

mod amd;
mod amd_metrics;
mod drm;
mod intel;
pub(super) mod jetson;
mod kfd;
pub(super) mod nvidia;

use std::time::Duration;

pub use kfd::amd_processor;
pub use nvidia::cuda_order_is_unknown;

use super::Root;
use super::sensor::Sensor;
use crate::base::model::{DeviceInfo, Value};
use crate::results::record::{GpuDriver, MemoryErrors, ProcessKind};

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

/// What an APU can still allocate: first from the memory that the firmware set aside, then from the host's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ApuMemory {
    pub vram_bytes: u64,
    /// The most of the host's that the driver will still map, however much the host has free.
    pub gtt_bytes: u64,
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
    pub apu_memory: Option<Sensor<ApuMemory>>,
    pub fan_pct: Sensor,
    pub clock_events: Sensor<Vec<String>>,
    pub clients: Sensor<Vec<Client>>,
    /// What does not change during a run, for `env`.
    pub settings: Vec<(&'static str, Sensor<Value>)>,
    /// What its memory has counted against itself.
    pub memory_errors: Sensor<MemoryErrors>,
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
            apu_memory: None,
            fan_pct: none(),
            clock_events: Sensor::absent(reason),
            clients: Sensor::absent(reason),
            settings: Vec::new(),
            memory_errors: Sensor::absent(reason),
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

const NO_ECC: &str = "its memory has no ECC, or that is turned off";
const SHARED_MEMORY: &str = "the GPU shares the host's memory";

/// A GPU that sleeps gives a clock of 0.
fn running(clock_mhz: Sensor) -> Sensor {
    clock_mhz.and_then(|clock| if clock > 0.0 { Ok(clock) } else { Err("the GPU is asleep".into()) })
}

fn setting(sensor: Sensor) -> Sensor<Value> {
    sensor.nonzero().and_then(|number| Ok(number.into()))
}

/// The GPUs that the drivers show without any compute API: NVIDIA's as `CUDA_VISIBLE_DEVICES` orders them, then AMD's
/// and Intel's. This is the device list of a captured machine.
pub fn devices(root: &Root) -> Vec<DeviceInfo> {
    devices_within(root, START_LIMIT).0
}

/// The same, and whether NVIDIA's driver answered in time.
pub fn devices_within(root: &Root, limit: Duration) -> (Vec<DeviceInfo>, bool) {
    let of_root = root.clone();
    let nvidia =
        Sensor::new(move || Ok(jetson::device(&of_root).map_or_else(|| nvidia::devices(&of_root), |one| vec![one])));
    let nvidia = nvidia.with_timeout(limit).read();
    let answered = nvidia.is_ok();
    let mut all = nvidia.unwrap_or_default();
    all.extend(drm::cards(root).iter().map(drm::Card::device));
    for (index, device) in all.iter_mut().enumerate() {
        device.index = index;
    }
    (all, answered)
}

/// The driver of each AMD and Intel GPU.
pub(super) fn drm_drivers(root: &Root) -> Vec<GpuDriver> {
    let driver = |card: drm::Card| if card.driver == drm::Driver::Amdgpu { GpuDriver::Amd } else { GpuDriver::Intel };
    drm::cards(root).into_iter().map(driver).collect()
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

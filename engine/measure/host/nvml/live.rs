//! NVML's answers from the library. Every call here only reads.

use std::sync::{Arc, OnceLock};

use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::{Bits, NvmlError};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;
use nvml_wrapper::{Device, Nvml};
use serde_json::{Value, json};

use super::{NOT_SUPPORTED, Query};
use crate::measure::host::sensor::SensorResult;

pub(in crate::measure::host) type Handle = Arc<Device<'static>>;

/// By name first, through the loader's path; then where container runtimes and WSL put it.
const LIBRARIES: [&str; 4] = [
    "libnvidia-ml.so.1",
    "/usr/local/nvidia/lib64/libnvidia-ml.so.1",
    "/usr/local/nvidia/lib/libnvidia-ml.so.1",
    "/usr/lib/wsl/lib/libnvidia-ml.so.1",
];

/// Never shut down: a thread may still be stuck inside it when the process ends.
fn library() -> SensorResult<&'static Nvml> {
    static NVML: OnceLock<SensorResult<Nvml>> = OnceLock::new();
    let load = || {
        for path in LIBRARIES {
            match Nvml::builder().lib_path(path.as_ref()).init() {
                Err(NvmlError::LibloadingError(_)) => {}
                loaded => return loaded.map_err(explain),
            }
        }
        Err(format!("{} {}", LIBRARIES[0], super::NOT_INSTALLED))
    };
    NVML.get_or_init(load).as_ref().map_err(String::clone)
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::NotSupported => NOT_SUPPORTED.into(),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => "this driver lacks the call".into(),
        NvmlError::GpuLost => "GPU is lost".into(),
        NvmlError::LibRmVersionMismatch => "Driver/library version mismatch".into(),
        other => other.to_string(),
    }
}

pub(super) fn devices() -> SensorResult<Vec<Handle>> {
    let nvml = library()?;
    // One that is lost, or that a device cgroup denies us, must not hide the others.
    let indices = 0..nvml.device_count().map_err(explain)?;
    Ok(indices.filter_map(|index| nvml.device_by_index(index).ok()).map(Arc::new).collect())
}

pub(super) fn unreachable() -> Vec<String> {
    let Ok(nvml) = library() else { return Vec::new() };
    let errors =
        (0..nvml.device_count().unwrap_or(0)).filter_map(|index| Some((index, nvml.device_by_index(index).err()?)));
    let faults = errors.filter(|(_, error)| !matches!(error, NvmlError::NoPermission));
    faults.map(|(index, error)| format!("NVML: GPU {index}: {}", explain(error))).collect()
}

pub(super) fn instances(device: &Handle) -> Vec<Handle> {
    // The count is of slots, and an empty one answers Not Found.
    let slots = 0..device.mig_device_count().unwrap_or(0);
    slots.filter_map(|slot| device.mig_device_by_index(slot).ok()).map(Arc::new).collect()
}

pub(super) fn versions() -> [Option<String>; 2] {
    let Ok(nvml) = library() else { return [None, None] };
    let cuda = nvml.sys_cuda_driver_version().map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    [nvml.sys_driver_version().ok(), cuda.ok()]
}

pub(super) fn answer(device: &Handle, query: Query) -> SensorResult<Value> {
    call(device, query).map_err(explain)
}

fn call(device: &Device, query: Query) -> Result<Value, NvmlError> {
    let watts = |milliwatts: u32| json!(f64::from(milliwatts) / 1e3);
    let link = |generation: u32, width: u32| json!({ "generation": generation, "width": width });
    Ok(match query {
        Query::Name => json!(device.name()?),
        Query::Uuid => json!(device.uuid()?),
        Query::Pci => {
            device.pci_info().map(|at| json!(format!("{:04x}:{:02x}:{:02x}.0", at.domain, at.bus, at.device)))?
        }
        Query::SmClock => json!(device.clock_info(Clock::SM)?),
        Query::MemClock => json!(device.clock_info(Clock::Memory)?),
        Query::Temperature => json!(device.temperature(TemperatureSensor::Gpu)?),
        Query::Power => watts(device.power_usage()?),
        Query::Energy => json!(device.total_energy_consumption()?),
        Query::Utilization => device.utilization_rates().map(|now| json!({ "gpu": now.gpu, "memory": now.memory }))?,
        Query::Memory => {
            device.memory_info().map(|now| json!({ "total": now.total, "used": now.used, "free": now.free }))?
        }
        // An H100 has no fan, and calls the first one an invalid argument.
        Query::Fan => match device.fan_speed(0) {
            Err(NvmlError::InvalidArg) => return Err(NvmlError::NotSupported),
            speed => json!(speed?),
        },
        // The plain call drops the bits that the wrapper has no name for; the strict one returns them in its error.
        Query::ClockEvents => match device.current_throttle_reasons_strict() {
            Err(NvmlError::IncorrectBits(Bits::U64(bits))) => json!(bits),
            known => json!(known?.bits()),
        },
        Query::ComputeProcesses => processes(device.running_compute_processes()?),
        Query::GraphicsProcesses => processes(device.running_graphics_processes()?),
        Query::MaxSmClock => json!(device.max_clock_info(Clock::SM)?),
        Query::DefaultSmClock => json!(device.default_applications_clock(Clock::Graphics)?),
        Query::MaxMemClock => json!(device.max_clock_info(Clock::Memory)?),
        Query::MemoryBus => json!(device.memory_bus_width()?),
        Query::PowerLimit => watts(device.enforced_power_limit()?),
        Query::DefaultPowerLimit => watts(device.power_management_limit_default()?),
        Query::SlowdownTemperature => json!(device.temperature_threshold(TemperatureThreshold::Slowdown)?),
        Query::Vbios => json!(device.vbios_version()?),
        Query::GspFirmware => json!(device.gsp_firmware_version()?),
        Query::Ecc => json!(device.is_ecc_enabled()?.currently_enabled),
        Query::Mig => json!(device.mig_mode()?.current == 1),
        Query::Persistence => json!(device.is_in_persistent_mode()?),
        Query::ComputeMode => json!(format!("{:?}", device.compute_mode()?)),
        Query::Link => link(device.current_pcie_link_gen()?, device.current_pcie_link_width()?),
        Query::MaxLink => link(device.max_pcie_link_gen()?, device.max_pcie_link_width()?),
        Query::Minor => json!(device.minor_number()?),
        Query::EccCorrected => json!(device.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile)?),
        Query::EccUncorrected => json!(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)?),
        Query::RemappedRows => {
            json!(
                count(device, field_id::NVML_FI_DEV_REMAPPED_COR)? + count(device, field_id::NVML_FI_DEV_REMAPPED_UNC)?
            )
        }
        Query::RemapPending => json!(count(device, field_id::NVML_FI_DEV_REMAPPED_PENDING)? > 0),
        Query::RemapFailed => json!(count(device, field_id::NVML_FI_DEV_REMAPPED_FAILURE)? > 0),
        Query::RetirementPending => json!(device.are_pages_pending_retired()?),
    })
}

fn count(device: &Device, field: u32) -> Result<u64, NvmlError> {
    match device.field_values_for(&[FieldId(field)])?.pop().ok_or(NvmlError::NotSupported)??.value? {
        SampleValue::U32(count) => Ok(count.into()),
        SampleValue::U64(count) => Ok(count),
        SampleValue::I64(_) | SampleValue::F64(_) => Err(NvmlError::NotSupported),
    }
}

fn processes(listed: Vec<ProcessInfo>) -> Value {
    let one = |process: ProcessInfo| match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => json!({ "pid": process.pid, "memory_bytes": bytes }),
        UsedGpuMemory::Unavailable => json!({ "pid": process.pid }),
    };
    listed.into_iter().map(one).collect()
}

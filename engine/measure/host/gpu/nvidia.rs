//! An NVIDIA GPU through NVML, without the values that are known to be meaningless.

use std::time::Duration;

use super::{Client, Gpu, GpuMemory, NO_ECC, SHARED_MEMORY, TelemetrySource};
use crate::base::model::{Backend, DeviceInfo, DeviceKind, PciAddress, Value};
use crate::measure::host::Root;
use crate::measure::host::nvml::{self, Handle, Query};
use crate::measure::host::sensor::{Sensor, SensorResult};
use crate::results::record::{MemoryErrors, ProcessKind};

/// By bit, from the lowest, as in `nvml.h`.
const CLOCK_EVENTS: [&str; 11] = [
    "gpu_idle",
    "applications_clocks_setting",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "display_clock_setting",
    "board_limit",
    "reliability",
];

const SETTINGS: [Query; 13] = [
    Query::MaxSmClock,
    Query::DefaultSmClock,
    Query::MaxMemClock,
    Query::MemoryBus,
    Query::PowerLimit,
    Query::DefaultPowerLimit,
    Query::SlowdownTemperature,
    Query::Vbios,
    Query::GspFirmware,
    Query::Ecc,
    Query::Mig,
    Query::Persistence,
    Query::ComputeMode,
];

fn pci(handle: &Handle) -> Option<PciAddress> {
    handle.query(Query::Pci).ok()
}

/// The board that `device` is on, and the handle of `device` itself, which differ for a MIG instance.
pub(in crate::measure::host) fn find(root: &Root, device: &DeviceInfo) -> SensorResult<(Handle, Handle)> {
    let boards = nvml::devices(root)?;
    let is_it = |handle: &Handle| device.uuid.is_some() && handle.uuid() == device.uuid;
    let by_uuid = boards.iter().find_map(|board| {
        let own = if is_it(board) { board.clone() } else { board.instances().into_iter().find(is_it)? };
        Some((board.clone(), own))
    });
    let by_address = || boards.iter().find(|board| device.pci.is_some() && pci(board) == device.pci);
    by_uuid
        .or_else(|| by_address().map(|board| (board.clone(), board.clone())))
        .ok_or_else(|| "NVML has no device with this UUID or PCI address".into())
}

pub(super) fn open(root: &Root, device: &DeviceInfo) -> SensorResult<Gpu> {
    let (board, own) = find(root, device)?;
    Ok(sensors(&board, &own, device.kind == DeviceKind::Integrated))
}

pub(super) fn sensors(board: &Handle, own: &Handle, integrated: bool) -> Gpu {
    let utilization = || own.sensor::<nvml::Utilization>(Query::Utilization);
    let memory = own.sensor(Query::Memory).and_then(|nvml::Memory { total, used, free }| match total {
        0 => Err("the driver answers 0".into()),
        _ => Ok(GpuMemory { total, used, free }),
    });
    let setting = |query| {
        let reject_empty = |value: Value| match value.as_f64() == Some(0.0) || value.as_str() == Some("") {
            true => Err("the driver answers 0".into()),
            false => Ok(value),
        };
        (Query::key(query), board.sensor(query).and_then(reject_empty))
    };
    let own = own.clone();
    let mut gpu = Gpu {
        source: TelemetrySource::Nvml,
        sm_clock_mhz: board.sensor(Query::SmClock).nonzero(),
        mem_clock_mhz: board.sensor(Query::MemClock).nonzero(),
        temp_c: board.sensor(Query::Temperature),
        power_w: board.sensor(Query::Power).nonzero(),
        power_scope: None,
        energy_mj: board.sensor(Query::Energy).nonzero(),
        util_gpu_pct: utilization().and_then(|now| Ok(now.gpu)),
        util_mem_pct: utilization().and_then(|now| now.memory.ok_or_else(|| "NVML: Not Supported".into())),
        memory,
        apu_memory: None,
        fan_pct: board.sensor(Query::Fan),
        clock_events: board.sensor(Query::ClockEvents).and_then(|bits| Ok(clock_event_names(bits))),
        clients: Sensor::new(move || clients(&own)),
        settings: SETTINGS.map(setting).into(),
        memory_errors: memory_errors(board.clone()),
    };
    if integrated {
        gpu.util_mem_pct = Sensor::absent("NVML always answers 0 on an integrated GPU");
        gpu.memory = Sensor::absent(SHARED_MEMORY);
        gpu.power_scope = Some("the GPU rail only".into());
    }
    gpu
}

fn memory_errors(board: Handle) -> Sensor<MemoryErrors> {
    Sensor::new(move || {
        let (count, flag) = (|query| board.query(query).ok(), |query| board.query(query) == Ok(true));
        let errors = MemoryErrors {
            corrected: count(Query::EccCorrected),
            uncorrected: count(Query::EccUncorrected),
            remapped_rows: count(Query::RemappedRows),
            // Before Ampere a GPU retires pages instead.
            remap_pending: flag(Query::RemapPending) || flag(Query::RetirementPending),
            remap_failed: flag(Query::RemapFailed),
        };
        match board.query::<u64>(Query::EccUncorrected) {
            _ if errors != MemoryErrors::default() => Ok(errors),
            Err(why) if board.query(Query::Ecc) == Ok(true) => Err(why),
            _ => Err(NO_ECC.into()),
        }
    })
}

fn clock_event_names(bits: u64) -> Vec<String> {
    let name = |bit: usize| CLOCK_EVENTS.get(bit).map_or_else(|| format!("{:#x}", 1u64 << bit), |name| (*name).into());
    (0..64).filter(|bit| bits >> bit & 1 == 1).map(name).collect()
}

fn clients(handle: &Handle) -> SensorResult<Vec<Client>> {
    let list = |query, kind| -> SensorResult<Vec<Client>> {
        let client = |nvml::Process { pid, memory_bytes }| Client { pid, kind, memory_bytes };
        Ok(handle.query::<Vec<_>>(query)?.into_iter().map(client).collect())
    };
    let mut all = list(Query::ComputeProcesses, ProcessKind::Compute)?;
    let mut graphics = list(Query::GraphicsProcesses, ProcessKind::Graphics).unwrap_or_default();
    graphics.retain(|client| all.iter().all(|compute| compute.pid != client.pid));
    all.extend(graphics);
    Ok(all)
}

fn describe(board: &Handle, own: &Handle, driver: Option<String>) -> DeviceInfo {
    let name =
        own.query(Query::Name).or_else(|_| board.query(Query::Name)).unwrap_or_else(|_| String::from("NVIDIA GPU"));
    // NVML has no query for this.
    let integrated = ["GB10", "Thor", "Orin", "Tegra"].iter().any(|board| name.split(' ').any(|word| word == *board));
    let kind = if integrated { DeviceKind::Integrated } else { DeviceKind::Discrete };
    DeviceInfo {
        uuid: own.uuid(),
        pci: pci(board),
        driver,
        memory_bytes: own.query::<nvml::Memory>(Query::Memory).ok().map(|now| now.total).filter(|&total| total > 0),
        ..DeviceInfo::new(Backend::Cuda, 0, name, kind)
    }
}

/// What `ask` makes of NVML's GPUs, or nothing if the driver is slow to answer.
fn quickly<T: Default + Send + 'static>(root: &Root, ask: fn(Vec<Handle>) -> T) -> T {
    let root = root.clone();
    Sensor::new(move || nvml::devices(&root).map(ask)).with_timeout(Duration::from_secs(5)).read().unwrap_or_default()
}

/// Each GPU with the number that the kernel's driver logs for it. That is its minor number as long as the GPUs were
/// started in order, and unlike NVML's index it is the same in a container.
pub(in crate::measure::host) fn numbered(root: &Root) -> Vec<(u32, PciAddress)> {
    quickly(root, |boards| {
        let number = |(board, index): (&Handle, u32)| Some((board.query(Query::Minor).unwrap_or(index), pci(board)?));
        boards.iter().zip(0..).filter_map(number).collect()
    })
}

/// Whether `CUDA_VISIBLE_DEVICES` picks by index among GPUs of several models. CUDA then counts from the fastest, and
/// only CUDA knows which that is.
pub fn cuda_order_is_unknown(root: &Root) -> bool {
    let has_index = |list: String| list.split(',').any(|entry| entry.trim().parse::<usize>().is_ok());
    std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(has_index)
        && !std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID")
        && quickly(root, |boards| {
            crate::base::lists::unique(boards.iter().filter_map(|it| it.query::<String>(Query::Name).ok())).len() > 1
        })
}

/// The GPUs that CUDA would list, taking its order to be NVML's, as it is among GPUs of one model.
pub(super) fn devices(root: &Root) -> Vec<DeviceInfo> {
    let boards = nvml::devices(root).unwrap_or_default();
    let [driver, _] = nvml::versions(root);
    let describe = |board: &Handle, own: &Handle| describe(board, own, driver.clone());
    let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") else {
        return boards.iter().map(|board| describe(board, board)).collect();
    };
    let named = |entry: &str| {
        let entry = entry.trim().to_lowercase();
        if let Ok(index) = entry.parse::<usize>() {
            return boards.get(index).map(|board| describe(board, board));
        }
        let start = entry.strip_prefix("gpu-").or(entry.strip_prefix("mig-"))?;
        boards.iter().find_map(|board| {
            let mut handles = std::iter::once(board.clone()).chain(board.instances());
            handles.find(|own| own.uuid().is_some_and(|uuid| uuid.starts_with(start))).map(|own| describe(board, &own))
        })
    };
    // As in CUDA, an invalid entry ends the list.
    visible.split(',').map_while(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_event_without_a_name_is_kept() {
        assert_eq!(clock_event_names(0x1024), ["sw_power_cap", "sw_thermal_slowdown", "0x1000"]);
    }
}

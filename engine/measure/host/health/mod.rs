//! Reads what the health rules judge, for `env.json`. Nothing here waits long for a driver that hangs.

mod driver;
mod rdma;

use std::thread;
use std::time::{Duration, SystemTime};

pub use driver::on_bus;

use super::gpu::{Gpu, TelemetrySource};
use super::root::{self, Root, field, integer, integer_field};
use super::sensor::Sensor;
use super::{env, kmsg};
use crate::base::model::{DeviceInfo, DeviceKind};
use crate::results::record::{GpuHealth, GpuReading, Health, KernelEvent, LogHistory, is_throttling};

/// For all that is read of one GPU.
const GPU_LIMIT: Duration = Duration::from_secs(8);
const BUSY_READINGS: usize = 4;
const READING_GAP: Duration = Duration::from_millis(150);

/// The state of `gpus` and of the machine around them. `log` is from [`kmsg::history`], and only its faults that are
/// about them are kept. The whole machine includes the GPUs that no driver lists.
pub fn read(root: &Root, gpus: &[DeviceInfo], log: Option<LogHistory>, is_whole_machine: bool) -> Health {
    let mut health = Health {
        bus: if is_whole_machine { on_bus(root) } else { Vec::new() },
        is_confined: is_confined(root),
        driver: driver::read(root, is_whole_machine),
        rdma: rdma::ports(root),
        crash_record: crash_record(root),
        uptime_s: root.text("proc/uptime").and_then(|text| text.split(' ').next()?.parse().ok()),
        ttm_limit_bytes: ["ttm", "amdttm"].iter().find_map(|module| {
            integer(root.join(format!("sys/module/{module}/parameters/pages_limit")))?
                .checked_mul(4096)
                .filter(|it| *it > 0)
        }),
        log: log.map(|log| of_gpus(root, log, gpus, is_whole_machine)),
        ..Health::default()
    };
    let read = |device: &DeviceInfo| {
        let (root, own) = (root.clone(), device.clone());
        let sensor = Sensor::new(move || Ok(of_gpu(&root, &own))).with_timeout(GPU_LIMIT);
        sensor.read().map_err(|why| format!("the sensors of {}: {why}", device.name))
    };
    let all: Vec<_> = thread::scope(|scope| {
        let readers = Vec::from_iter(gpus.iter().map(|device| scope.spawn(|| read(device))));
        readers.into_iter().flat_map(|reader| reader.join()).collect()
    });
    for gpu in all {
        match gpu {
            Ok(gpu) => health.gpus.push(gpu),
            Err(why) => health.driver.hangs.push(why),
        }
    }
    let is_apu = |gpu: &GpuHealth| {
        gpu.device.info.kind == DeviceKind::Integrated && gpu.device.telemetry == TelemetrySource::Amdgpu.to_string()
    };
    health.linux_firmware = health.gpus.iter().any(is_apu).then(|| linux_firmware(root)).flatten();
    health
}

/// [`read`], for the GPUs among `devices`, if there are any. One that is there through two backends is read once.
pub fn of_measured(root: &Root, devices: &[DeviceInfo], log: impl FnOnce() -> Option<LogHistory>) -> Option<Health> {
    let mut gpus: Vec<DeviceInfo> = Vec::new();
    for device in devices.iter().filter(|device| device.is_gpu()) {
        if gpus.iter().all(|known| known.is_other_gpu_than(device)) {
            gpus.push(device.clone());
        }
    }
    (!gpus.is_empty()).then(|| read(root, &gpus, log(), false))
}

fn of_gpus(root: &Root, mut log: LogHistory, gpus: &[DeviceInfo], is_whole_machine: bool) -> LogHistory {
    if !log.faults.is_empty() {
        let attribution = kmsg::Attribution::new(root);
        log.faults.iter_mut().for_each(|fault| attribution.apply(&mut fault.first));
    }
    log.faults.retain(|fault| {
        let event = &fault.first;
        is_whole_machine && event.driver().is_some()
            || event.is_version_mismatch()
            || event.is_no_memory()
            || gpus.iter().any(|gpu| KernelEvent { fault: true, ..event.clone() }.is_fault_on(gpu))
    });
    log
}

fn of_gpu(root: &Root, device: &DeviceInfo) -> GpuHealth {
    let gpu = Gpu::open(root, device);
    let mut device = env::describe(root, device, &gpu);
    let reading = || GpuReading {
        sm_clock_mhz: gpu.sm_clock_mhz.read().ok(),
        mem_clock_mhz: gpu.mem_clock_mhz.read().ok(),
        power_w: gpu.power_w.read().ok(),
        temp_c: gpu.temp_c.read().ok(),
        util_gpu_pct: gpu.util_gpu_pct.read().ok(),
        clock_event_names: gpu.clock_events.read().ok(),
    };
    let is_throttled = |it: &GpuReading| it.clock_event_names.iter().flatten().any(|name| is_throttling(name));
    let mut readings = vec![reading()];
    while readings.len() < BUSY_READINGS && readings.iter().all(|it| it.is_busy() || is_throttled(it)) {
        thread::sleep(READING_GAP);
        readings.push(reading());
    }
    let mut note = |name: &str, why: Option<String>| device.unavailable.extend(why.map(|why| (name.to_owned(), why)));
    note("sm_clock_mhz", gpu.sm_clock_mhz.read().err());
    note("clock_event_names", gpu.clock_events.read().err());
    let memory_errors = gpu.memory_errors.read();
    note("memory_errors", memory_errors.clone().err());
    GpuHealth { device, readings, memory_errors: memory_errors.ok() }
}

fn is_confined(root: &Root) -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    // A container's first process is its own program.
    let has_init = root.text("proc/1/comm").is_some_and(|name| ["systemd", "init"].contains(&name.as_str()));
    is_set("CUDA_VISIBLE_DEVICES")
        || root.is_live() && (is_set("SLURM_JOB_ID") || !has_init || root.join(".dockerenv").exists())
}

/// The kernel keeps its last words in pstore, and at the next boot systemd moves them to its own folder.
fn crash_record(root: &Root) -> Option<bool> {
    let booted = root.text("proc/stat").and_then(|stat| integer_field(&stat, "btime")).unwrap_or(0);
    let is_new = |entry: &std::fs::DirEntry| {
        let changed = entry.metadata().and_then(|metadata| metadata.modified());
        changed.is_ok_and(|changed| changed >= SystemTime::UNIX_EPOCH + Duration::from_secs(booted))
    };
    let kept = root.join("sys/fs/pstore").read_dir().ok().map(|mut entries| entries.next().is_some());
    let moved = root.join("var/lib/systemd/pstore").read_dir().ok().map(|all| all.flatten().any(|it| is_new(&it)));
    kept.into_iter().chain(moved).reduce(|one, other| one || other)
}

/// From dpkg's and pacman's records, which are plain files.
fn linux_firmware(root: &Root) -> Option<String> {
    const PACKAGES: [&str; 3] = ["linux-firmware-amdgpu", "firmware-amd-graphics", "linux-firmware"];
    let (dpkg, pacman) =
        (root.text("var/lib/dpkg/status").unwrap_or_default(), root::entries(root.join("var/lib/pacman/local")));
    PACKAGES.iter().find_map(|package| {
        let in_dpkg = dpkg.split("\n\n").find(|entry| field(entry, "Package") == Some(package));
        let in_pacman = || {
            let mut versions = pacman.iter().filter_map(|(name, _)| name.strip_prefix(package)?.strip_prefix('-'));
            versions.find(|version| version.starts_with(|first: char| first.is_ascii_digit()))
        };
        in_dpkg.and_then(|entry| field(entry, "Version")).or_else(in_pacman).map(str::to_owned)
    })
}

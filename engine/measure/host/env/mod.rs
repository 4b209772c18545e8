//! The machine as it declares itself, for `env.json`. Nothing here fails: what is unknown is null.

mod cpu;

use std::collections::BTreeMap;
use std::time::Duration;

use super::gpu::{Gpu, TelemetrySource, jetson};
use super::root::{Root, field, integer_field};
use super::sensor::Sensor;
use super::{cgroup, memory, nvml, pcie};
use crate::base::model::DeviceInfo;
use crate::results::record::{DeviceEnv, Env, HostEnv, KernelEnv, MemoryEnv, VERSION};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// The host, and `devices` with their settings and topology.
pub fn read(root: &Root, devices: &[DeviceInfo]) -> Env {
    let mut unavailable = BTreeMap::new();
    let memory = memory::whole_host(root).map_err(|why| unavailable.insert("memory".into(), why.to_string())).ok();
    let cpu = cpu::describe(root);
    if cpu.model.is_none() {
        unavailable.insert("cpu".into(), format!("{} lists no processor", root.join("proc/cpuinfo").display()));
    }
    let devices = devices.iter().map(|device| describe(root, device, &Gpu::open(root, device))).collect();
    let dmi = |name: &str| root.text(&format!("sys/class/dmi/id/{name}"));
    let os = root.text("etc/os-release").unwrap_or_default();
    let hugepages = root.text("sys/kernel/mm/transparent_hugepage/enabled");
    let page_size = match root.is_live() {
        true => Some(rustix::param::page_size() as u64),
        false => {
            root.text("proc/self/smaps").and_then(|maps| integer_field(&maps, "KernelPageSize")?.checked_mul(1024))
        }
    };
    Env {
        v: VERSION,
        host: HostEnv {
            hostname: root.text("proc/sys/kernel/hostname"),
            os: field(&os, "PRETTY_NAME").map(|name| name.trim_matches('"').to_owned()),
            arch: root.text("proc/sys/kernel/arch").or_else(|| root.is_live().then(|| std::env::consts::ARCH.into())),
            model: root.text("sys/firmware/devicetree/base/model").or_else(|| dmi("product_name")),
        },
        cpu,
        memory: MemoryEnv {
            total_bytes: memory.map(|memory| memory.total_bytes),
            available_bytes: memory.map(|memory| memory.available_bytes),
            swap_bytes: memory.map(|memory| memory.swap_total_bytes),
            page_size_bytes: page_size,
            transparent_hugepages: hugepages.and_then(|modes| Some(modes.split_once('[')?.1.split_once(']')?.0.into())),
        },
        kernel: KernelEnv {
            release: root.text("proc/sys/kernel/osrelease"),
            version: root.text("proc/sys/kernel/version"),
            iommu: pcie::iommu(root),
        },
        cgroup: cgroup::limits(root),
        driver: drivers(root),
        firmware: known([
            ("bios", dmi("bios_version")),
            ("bios_date", dmi("bios_date")),
            ("embedded_controller", dmi("ec_firmware_release")),
        ]),
        power_mode: jetson::power_mode(root).or_else(|| root.text("sys/firmware/acpi/platform_profile")),
        devices,
        health: None,
        unavailable,
    }
}

fn known(versions: impl IntoIterator<Item = (&'static str, Option<String>)>) -> BTreeMap<String, String> {
    versions.into_iter().filter_map(|(name, version)| Some((name.to_owned(), version?))).collect()
}

fn drivers(root: &Root) -> BTreeMap<String, String> {
    // A module from the kernel's own tree has no version but the kernel's.
    let module = |name: &str| {
        let in_tree = || root.text("proc/sys/kernel/osrelease").filter(|_| root.join("sys/module").join(name).exists());
        root.text(&format!("sys/module/{name}/version")).or_else(in_tree)
    };
    let of_root = root.clone();
    let [nvidia, cuda] =
        Sensor::new(move || Ok(nvml::versions(&of_root))).with_timeout(READ_TIMEOUT).read().unwrap_or_default();
    // The file begins `# R36 (release), REVISION: 4.3, GCID: …`.
    let l4t = root.text("etc/nv_tegra_release").and_then(|line| {
        let release = line.strip_prefix("# R")?.split(' ').next()?;
        Some(format!("{release}.{}", line.split_once("REVISION: ")?.1.split(',').next()?))
    });
    let others = ["amdgpu", "i915", "xe", "nvgpu"].map(|name| (name, module(name)));
    known([("nvidia", nvidia.or_else(|| module("nvidia"))), ("cuda", cuda), ("l4t", l4t)].into_iter().chain(others))
}

pub(super) fn describe(root: &Root, device: &DeviceInfo, gpu: &Gpu) -> DeviceEnv {
    let (mut settings, mut unavailable) = (BTreeMap::new(), BTreeMap::new());
    if gpu.source == TelemetrySource::None && device.is_gpu() {
        unavailable.extend(gpu.temp_c.read().err().map(|why| ("telemetry".to_owned(), why)));
    }
    for (name, sensor) in gpu.settings.iter().cloned() {
        match sensor.with_timeout(READ_TIMEOUT).read() {
            Ok(value) => settings.extend([(name.to_owned(), value)]),
            Err(why) => unavailable.extend([(name.to_owned(), why)]),
        }
    }
    let pcie = pcie::read(root, device).map_err(|why| unavailable.insert("pcie".into(), why.to_string())).ok();
    DeviceEnv { info: device.clone(), telemetry: gpu.source.to_string(), settings, pcie, unavailable }
}

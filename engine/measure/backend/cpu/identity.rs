//! What the host says of its own CPU.

use std::collections::BTreeMap;
use std::fs;

use crate::base::model::{Backend, DeviceInfo, DeviceKind};
use crate::base::sys::cpus;

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.into_iter().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

/// The sum of the outermost caches that the allowed CPUs use. A chiplet CPU has one for each group of cores.
pub(in crate::measure::backend) fn last_level_cache_bytes() -> Option<u64> {
    let mut caches = BTreeMap::new();
    for cpu in cpus::allowed().ok()? {
        let cache = |index: u32| {
            let folder = format!("/sys/devices/system/cpu/cpu{cpu}/cache/index{index}");
            let read = |name: &str| fs::read_to_string(format!("{folder}/{name}")).ok();
            let kib: u64 = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
            Some((read("shared_cpu_list")?, kib << 10))
        };
        caches.extend((0..8).rev().find_map(cache));
    }
    (!caches.is_empty()).then(|| caches.values().sum())
}

pub(in crate::measure::backend) fn device() -> DeviceInfo {
    // Arm kernels give no model name.
    let name = field("/proc/cpuinfo", "model name").unwrap_or_else(|| format!("{} CPU", std::env::consts::ARCH));
    let memory_kib = field("/proc/meminfo", "MemTotal").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    DeviceInfo {
        memory_bytes: memory_kib.map(|kib| kib << 10),
        cache_bytes: last_level_cache_bytes(),
        units: cpus::allowed().ok().map(|allowed| allowed.len() as u32),
        ..DeviceInfo::new(Backend::Cpu, 0, name, DeviceKind::Host)
    }
}

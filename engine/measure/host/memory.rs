//! How much of the host's memory may be taken.
//!
//! `MemAvailable` is used on unified memory too: CUDA's own figure leaves out page cache that would be
//! reclaimed, and a cgroup does not see CUDA's allocations.

use super::cgroup;
use super::root::{self, Root, integer_field};
use crate::base::model::{Amount, DeviceInfo, DeviceKind};
use crate::base::units::KIB;

#[derive(Debug, thiserror::Error)]
#[error("cannot tell how much memory is free ({0}); is /proc mounted?")]
pub struct MemoryError(String);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    /// RAM, or a smaller cgroup limit.
    pub total_bytes: u64,
    /// What can be taken without swapping or passing a cgroup limit.
    pub available_bytes: u64,
    /// Set only if the limit is smaller than the RAM.
    pub cgroup_limit_bytes: Option<u64>,
    /// The whole host's page cache.
    pub page_cache_bytes: u64,
    pub swap_total_bytes: u64,
    pub swap_used_bytes: u64,
}

impl Memory {
    /// The memory that a run must leave to the host.
    pub fn floor_bytes(&self, setting: Option<Amount>) -> u64 {
        Amount::floor_bytes(setting, self.total_bytes)
    }
}

/// Whether NVIDIA's driver keeps the host memory that a process has freed, for the next one. `MemAvailable` leaves that
/// out, though the kernel takes it back when it runs short (the driver's `nv-vm.c`, from release 590).
pub fn driver_keeps_freed(root: &Root, gpu: &DeviceInfo) -> bool {
    let setting =
        root.text("proc/driver/nvidia/params").map(|params| integer_field(&params, "EnableSystemMemoryPools"));
    let release = || {
        let version = root.text("sys/module/nvidia/version").or_else(|| super::nvml::versions(root)[0].clone())?;
        version.split('.').next()?.parse::<u32>().ok()
    };
    let uses_host_memory = gpu.kind == DeviceKind::Integrated && gpu.name.contains("NVIDIA");
    uses_host_memory && setting.map_or_else(|| release() >= Some(590), |pools| pools > Some(0))
}

/// The memory as this process can use it.
pub fn read(root: &Root) -> Result<Memory, MemoryError> {
    let mut memory = whole_host(root)?;
    if let Some((limit, room)) = cgroup::memory(root) {
        memory.cgroup_limit_bytes = (limit < memory.total_bytes).then_some(limit);
        memory.total_bytes = memory.total_bytes.min(limit);
        memory.available_bytes = memory.available_bytes.min(room);
    }
    Ok(memory)
}

/// The memory without regard to any cgroup.
pub fn whole_host(root: &Root) -> Result<Memory, MemoryError> {
    let path = root.join("proc/meminfo");
    let info = root::read(&path).map_err(MemoryError)?;
    let bytes = |key| integer_field(&info, key).map(|kib| kib.saturating_mul(KIB));
    let needed = |key| bytes(key).ok_or_else(|| MemoryError(format!("{} has no {key}", path.display())));
    let swap_total_bytes = bytes("SwapTotal").unwrap_or(0);
    Ok(Memory {
        total_bytes: needed("MemTotal")?,
        available_bytes: needed("MemAvailable")?,
        cgroup_limit_bytes: None,
        page_cache_bytes: bytes("Cached").unwrap_or(0),
        swap_total_bytes,
        swap_used_bytes: swap_total_bytes.saturating_sub(bytes("SwapFree").unwrap_or(0)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::GIB;
    use crate::measure::host::root::tree;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemTotal: 125829120 kB\nMemFree: 1024 kB\nMemAvailable: 104857600 kB\n");

    #[test]
    fn page_cache_is_spare_and_the_floor_is_not() {
        let (_dir, root) = tree(&[MEMINFO]);
        let memory = read(&root).unwrap();
        assert_eq!((memory.available_bytes, memory.floor_bytes(None)), (100 * GIB, 12 * GIB));
        assert_eq!(memory.floor_bytes(Some(Amount::Percent(50.0))), 60 * GIB);
        assert_eq!(memory.floor_bytes(Some(Amount::Bytes(200 * GIB))), 200 * GIB);
    }

    #[test]
    fn a_smaller_cgroup_limit_stands_for_the_ram() {
        let (_dir, root) = tree(&[
            MEMINFO,
            ("sys/fs/cgroup/memory.max", "4294967296\n"),
            ("sys/fs/cgroup/memory.current", "1073741824\n"),
        ]);
        let memory = read(&root).unwrap();
        assert_eq!((memory.total_bytes, memory.available_bytes), (4 * GIB, 3 * GIB));
        assert_eq!(memory.floor_bytes(None), GIB);
    }
}

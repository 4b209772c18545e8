//! `env.json`: the machine as it declares itself. It holds no environment variable and no kernel command line, either
//! of which may carry a secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Health;
use crate::base::model::{DeviceInfo, Value};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Env {
    pub v: u32,
    pub host: HostEnv,
    pub cpu: CpuEnv,
    pub memory: MemoryEnv,
    pub kernel: KernelEnv,
    pub cgroup: CgroupEnv,
    /// Versions, by name: `nvidia`, `cuda`, `amdgpu`, `l4t`.
    pub driver: BTreeMap<String, String>,
    /// Versions, by name: `bios`, `bios_date`. A GPU's own are with the device.
    pub firmware: BTreeMap<String, String>,
    /// A Jetson's nvpmodel mode, or the ACPI platform profile.
    pub power_mode: Option<String>,
    pub devices: Vec<DeviceEnv>,
    /// Null where no GPU is measured.
    pub health: Option<Health>,
    /// What could not be seen, and why.
    pub unavailable: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostEnv {
    pub hostname: Option<String>,
    pub os: Option<String>,
    pub arch: Option<String>,
    /// The board or product, from the device tree or DMI.
    pub model: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuEnv {
    /// For mixed cores: `10 × Cortex-A725 + 10 × Cortex-X925`.
    pub model: Option<String>,
    pub count: usize,
    /// The CPUs that this process may use.
    pub allowed: Vec<usize>,
    /// One for each model.
    pub cores: Vec<CoreGroup>,
    pub governor: Option<String>,
    /// The CPUs of each NUMA node.
    pub numa_nodes: BTreeMap<String, Vec<usize>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CoreGroup {
    pub model: String,
    pub cpus: Vec<usize>,
    pub max_clock_mhz: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryEnv {
    pub total_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    pub swap_bytes: Option<u64>,
    pub page_size_bytes: Option<u64>,
    pub transparent_hugepages: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelEnv {
    pub release: Option<String>,
    pub version: Option<String>,
    /// `off`, or the modes of its groups: `translated`, `passthrough`, or both joined by `+`.
    pub iommu: Option<String>,
}

/// The tightest limits among this process's cgroup and its ancestors. Null is no limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CgroupEnv {
    pub memory_limit_bytes: Option<u64>,
    pub cpu_limit_cores: Option<f64>,
    pub pids_limit: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceEnv {
    #[serde(flatten)]
    pub info: DeviceInfo,
    /// Where its samples come from.
    #[serde(default)]
    pub telemetry: String,
    /// Firmware and settings, by name: `vbios`, `power_limit_w`, `max_sm_clock_mhz`, `ecc`, `mig`.
    #[serde(default)]
    pub settings: BTreeMap<String, Value>,
    #[serde(default)]
    pub pcie: Option<Pcie>,
    /// The reason for each setting that is left out, and for a null `pcie`.
    #[serde(default)]
    pub unavailable: BTreeMap<String, String>,
}

/// The PCIe links from a GPU to the root complex. An idle link slows down, so only a reading under load can be judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pcie {
    /// The slowest link of `links`, as it runs now.
    pub trained: Option<LinkRate>,
    /// The slowest link of `links`, at the best that both its ends can do.
    pub wired: Option<LinkRate>,
    /// The best that the card can do.
    pub capable: Option<LinkRate>,
    /// From the card up to the root, without those inside the card.
    pub links: Vec<PcieLink>,
    pub numa_node: Option<u32>,
    pub local_cpus: Vec<usize>,
    /// `translated`, `passthrough`, `blocked` or `off`.
    pub iommu: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PcieLink {
    /// The end nearer the GPU.
    pub device: String,
    /// The end nearer the root, which a virtual machine may hide.
    pub port: Option<String>,
    pub trained: Option<LinkRate>,
    pub wired: Option<LinkRate>,
    /// Of both ends, since boot: use differences.
    pub aer: Option<AerCounts>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkRate {
    pub generation: u32,
    pub width: u32,
}

impl LinkRate {
    /// Bytes a second in one direction, after line coding and before packet overhead.
    pub fn bytes_per_s(self) -> f64 {
        let lane_gbit = match self.generation {
            0..=2 => 2.5 * f64::from(self.generation) * 0.8,
            3..=5 => 2f64.powi(self.generation as i32) * 128.0 / 130.0,
            _ => 2f64.powi(self.generation as i32) * 242.0 / 256.0,
        };
        lane_gbit * 1e9 / 8.0 * f64::from(self.width)
    }
}

impl std::fmt::Display for LinkRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.width)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AerCounts {
    pub correctable: u64,
    pub nonfatal: u64,
    pub fatal: u64,
}

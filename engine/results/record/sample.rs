//! The `sample` record: what surrounded a measurement. A missing reading is null, with its reason in `unavailable`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::model::PciAddress;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// In a run, the measured GPUs. Join by `uuid` or `pci`, never by place.
    pub gpu: Vec<GpuSample>,
    pub host: HostSample,
    /// Wall time from the first question to the last answer.
    pub sample_cost_us: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSample {
    /// The `index`, `name`, `uuid` and `pci` are those of the device as its backend lists it.
    pub index: usize,
    pub name: String,
    pub uuid: Option<String>,
    pub pci: Option<PciAddress>,
    /// `nvml`, `amdgpu`, `jetson`, `jetson+nvml`, `i915`, `xe` or `none`.
    pub source: String,
    pub sm_clock_mhz: Option<f64>,
    pub mem_clock_mhz: Option<f64>,
    pub temp_c: Option<f64>,
    pub power_w: Option<f64>,
    /// What `power_w` covers, where that is not the whole card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_scope: Option<String>,
    /// A counter with an arbitrary start: use differences.
    pub energy_mj: Option<f64>,
    pub util_gpu_pct: Option<f64>,
    pub util_mem_pct: Option<f64>,
    pub mem_used_bytes: Option<u64>,
    pub mem_total_bytes: Option<u64>,
    pub fan_pct: Option<f64>,
    /// Why the clock is held down. `gpu_idle`, `applications_clocks_setting`, `sync_boost` and
    /// `display_clock_setting` are not throttling.
    pub clock_event_names: Option<Vec<String>>,
    pub processes: Option<Vec<GpuProcess>>,
    /// The reason for each null, by field.
    pub unavailable: BTreeMap<String, String>,
}

/// Whether a clock event is throttling, and not a setting or rest.
pub fn is_throttling(event: &str) -> bool {
    !["gpu_idle", "idle", "applications_clocks_setting", "sync_boost", "display_clock_setting"].contains(&event)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// Null for a process in another container.
    pub name: Option<String>,
    pub kind: ProcessKind,
    pub memory_bytes: Option<u64>,
    /// This echolock, or one of its descendants.
    pub own: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessKind {
    Compute,
    Graphics,
}

impl std::fmt::Display for GpuProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A process chooses its own name, and this text goes to a terminal.
        let name = self.name.as_deref().unwrap_or("an unnamed process").replace(char::is_control, "?");
        let memory = self.memory_bytes.map(|bytes| format!(", {}", crate::base::units::format_bytes(bytes)));
        write!(f, "{name} (pid {}{})", self.pid, memory.unwrap_or_default())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSample {
    pub mem_total_bytes: Option<u64>,
    pub mem_available_bytes: Option<u64>,
    pub page_cache_bytes: Option<u64>,
    pub swap_used_bytes: Option<u64>,
    /// Of all CPUs together, since the last sample.
    pub cpu_util_pct: Option<f64>,
    /// The mean of `cpu_clocks_mhz`.
    pub cpu_clock_mhz: Option<f64>,
    /// By frequency policy, which is named after its first CPU: `cpu0`.
    pub cpu_clocks_mhz: BTreeMap<String, Option<f64>>,
    /// The share of the last 10 s in which some task waited for the resource.
    pub pressure_cpu_pct: Option<f64>,
    pub pressure_memory_pct: Option<f64>,
    pub pressure_io_pct: Option<f64>,
    /// By thermal zone.
    pub temps_c: BTreeMap<String, Option<f64>>,
    /// By power rail, on boards that monitor them.
    pub rails_w: BTreeMap<String, Option<f64>>,
    /// The reason for each null, by field: `cpu_clock_mhz`, `temps_c.cv0-thermal`.
    pub unavailable: BTreeMap<String, String>,
}

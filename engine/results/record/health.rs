//! What `env.json` holds for the health rules: the state of the GPUs and their driver, and of what surrounds them.

use serde::{Deserialize, Serialize};

use super::{DeviceEnv, KernelEvent};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// In a run, the measured GPUs.
    pub gpus: Vec<GpuHealth>,
    /// Only from `doctor`, whose subject is the whole machine.
    pub bus: Vec<BusGpu>,
    /// A container, a scheduler or `CUDA_VISIBLE_DEVICES` may hide some of those from us.
    pub is_confined: bool,
    pub driver: DriverHealth,
    pub rdma: Vec<RdmaPort>,
    /// Null unless the plan has a gate, or is `doctor`'s.
    pub log: Option<LogHistory>,
    /// Whether the kernel has left a crash record since this boot began. Null if that cannot be read.
    pub crash_record: Option<bool>,
    pub uptime_s: Option<f64>,
    /// `ttm.pages_limit`, in bytes.
    pub ttm_limit_bytes: Option<u64>,
    /// The version of the installed package, on a machine with an AMD APU.
    pub linux_firmware: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuHealth {
    #[serde(flatten)]
    pub device: DeviceEnv,
    /// Taken before any work of ours: one of a GPU that rests, and a few of one that is busy or throttled.
    #[serde(default)]
    pub readings: Vec<GpuReading>,
    /// `device.unavailable` has the reason for a null.
    #[serde(default)]
    pub memory_errors: Option<MemoryErrors>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuReading {
    pub sm_clock_mhz: Option<f64>,
    pub mem_clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub temp_c: Option<f64>,
    pub util_gpu_pct: Option<f64>,
    pub clock_event_names: Option<Vec<String>>,
}

/// From this utilisation on, a low clock is not the device resting.
pub const BUSY_PCT: f64 = 80.0;

impl GpuReading {
    pub fn is_busy(&self) -> bool {
        self.util_gpu_pct.is_some_and(|util| util >= BUSY_PCT)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryErrors {
    /// ECC errors since the driver was loaded.
    pub corrected: Option<u64>,
    pub uncorrected: Option<u64>,
    /// In the GPU's whole life.
    pub remapped_rows: Option<u64>,
    pub remap_pending: bool,
    pub remap_failed: bool,
}

/// A display or compute device of NVIDIA's, AMD's or Intel's on the PCI bus.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BusGpu {
    pub address: String,
    /// `10de:2e12`.
    pub id: String,
    pub driver: Option<String>,
}

impl BusGpu {
    pub fn is_nvidia(&self) -> bool {
        self.id.starts_with("10de")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverHealth {
    /// The versions of NVIDIA's kernel module as it is loaded, and of its libraries as they are installed.
    pub module: Option<String>,
    pub libraries: Option<String>,
    /// Why a driver that is installed does not start, or cannot reach a GPU.
    pub errors: Vec<String>,
    /// The calls that never returned.
    pub hangs: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RdmaPort {
    /// As `ibdev2netdev` names them.
    pub device: String,
    pub interface: Option<String>,
    pub active: bool,
    pub rate_gbit: Option<f64>,
    pub mtu: Option<u64>,
    /// Its IPv4 subnets: `192.168.100.0/24`.
    pub subnets: Vec<String>,
    /// Of its first RoCE v2 address that is IPv4.
    pub gid_index: Option<u32>,
}

/// What the kernel log and the journal say of the time before a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogHistory {
    /// Of this boot, with NVIDIA's lines on a version mismatch, on memory running out and on memory wearing out.
    pub faults: Vec<CountedEvent>,
    /// All of this boot's lines, and those of a GPU's driver that are not in `faults`.
    pub lines: u64,
    pub notices: u64,
    pub lost: u64,
    /// The latest first.
    pub earlier_boots: Vec<BootEnd>,
    /// Why `faults`, or `earlier_boots`, could not be read.
    pub faults_unread: Option<String>,
    pub boots_unread: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CountedEvent {
    pub first: KernelEvent,
    pub count: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootEnd {
    /// Null for a log that would not show a shutdown.
    pub shut_down: Option<bool>,
    /// NVIDIA's `NV_ERR_NO_MEMORY`, if it is among the last lines.
    pub no_memory: Option<String>,
    /// A fault among its last lines.
    pub last_fault: Option<String>,
    /// As the log spells it.
    pub last_time: Option<String>,
}

/// One thing that the health rules looked at, and found nothing wrong with or could not see.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Check {
    pub what: String,
    /// The GPU's name, unless it is about the machine.
    pub device: Option<String>,
    pub checked: bool,
    /// What was seen, or else why nothing was.
    pub detail: String,
}

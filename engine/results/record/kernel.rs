//! The `kernel_event` record: a line of the kernel log that bears on a measurement.

use serde::{Deserialize, Serialize};

use crate::base::model::{Backend, DeviceInfo, DeviceKind, PciAddress};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KernelCategory {
    Xid,
    /// An NVSwitch error.
    Sxid,
    /// Any other complaint of NVIDIA's driver.
    Nvrm,
    /// From nvgpu, amdgpu, i915 or xe.
    Gpu,
    Oom,
    Hang,
    Iommu,
    Mce,
    Pcie,
    /// An over-current alarm.
    Power,
    /// A category from a later version.
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelEvent {
    pub category: KernelCategory,
    pub message: String,
    /// The syslog level, from 0 (emergency) to 7 (debug). Saved logs often lack it, and `seq`.
    pub priority: Option<u8>,
    pub seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
    /// A PCI address as sysfs spells it, or a platform device such as `17000000.gpu`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// What NVIDIA's driver calls the GPU in a line that has no address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_number: Option<u32>,
    /// The machine has several GPUs, and the line does not tell which it is about.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unattributed: bool,
    /// The process that the line names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// Whether work was lost: a device fault or a kill, and not a corrected error or a line that leads up to one.
    #[serde(default)]
    pub fault: bool,
    /// What it means, in a sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuDriver {
    Nvidia,
    Jetson,
    Amd,
    Intel,
}

impl KernelEvent {
    /// The GPU driver that wrote it, if one did.
    pub fn driver(&self) -> Option<GpuDriver> {
        let has = |words: &[&str]| words.iter().any(|word| self.message.contains(word));
        match self.category {
            KernelCategory::Xid | KernelCategory::Nvrm => Some(GpuDriver::Nvidia),
            KernelCategory::Gpu if has(&["nvgpu"]) => Some(GpuDriver::Jetson),
            KernelCategory::Gpu if has(&["amdgpu", "kfd"]) => Some(GpuDriver::Amd),
            KernelCategory::Gpu => Some(GpuDriver::Intel),
            _ => None,
        }
    }

    /// Whether this is a fault of `device`, and so fails the step that it fell in.
    pub fn is_fault_on(&self, device: &DeviceInfo) -> bool {
        if !self.fault || self.unattributed || !device.is_gpu() {
            return false;
        }
        let named = |words: &[&str]| words.iter().any(|word| device.name.contains(word));
        let nvidia = device.backend == Backend::Cuda || named(&["NVIDIA", "Tegra"]);
        let address = self.device.as_deref().and_then(|text| text.parse::<PciAddress>().ok());
        if let (Some(logged), Some(measured)) = (address, device.pci) {
            return logged == measured;
        }
        // One side has no address, so the driver that wrote the line is all there is to go by.
        match self.driver() {
            Some(GpuDriver::Nvidia) => nvidia,
            Some(GpuDriver::Jetson) => nvidia && device.kind == DeviceKind::Integrated,
            Some(GpuDriver::Amd) => named(&["AMD", "Radeon"]),
            Some(GpuDriver::Intel) => named(&["Intel"]),
            None => false,
        }
    }

    pub fn is_version_mismatch(&self) -> bool {
        self.category == KernelCategory::Nvrm && self.message.contains("API mismatch")
    }

    pub fn is_no_memory(&self) -> bool {
        self.driver().is_some()
            && ["NV_ERR_NO_MEMORY", "Not enough memory for"].iter().any(|it| self.message.contains(it))
    }

    pub fn is_memory_wear(&self) -> bool {
        matches!(self.xid, Some(63 | 92))
    }

    /// Whether it is what a driver logs when a program's own kernel faults, or is killed while it hangs.
    pub fn blames_program(&self) -> bool {
        let has = |words: &[&str]| words.iter().any(|word| self.message.contains(word));
        match self.driver() {
            Some(GpuDriver::Amd) => has(&["page fault", "PROTECTION_FAULT"]),
            Some(GpuDriver::Jetson) => has(&["notifier set to 13 ", "notifier set to 31 ", "mmu fault", "MMU FAULT"]),
            _ => matches!(self.xid, Some(13 | 31 | 43 | 109)),
        }
    }

    /// The process that the OOM killer ended, on the one line of its report that says so.
    pub fn oom_victim(&self) -> Option<u32> {
        self.pid.filter(|_| self.category == KernelCategory::Oom && self.fault)
    }
}

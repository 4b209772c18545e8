//! Tells which GPU a line with no PCI address is about.

use crate::base::model::PciAddress;
use crate::measure::host::{Root, gpu};
use crate::results::record::{GpuDriver, KernelEvent};

/// The machine's GPUs, as they were when it was made: a driver does not list one that it has lost.
pub struct Attribution {
    /// With the number that the driver gives each.
    nvidia: Vec<(u32, PciAddress)>,
    others: Vec<GpuDriver>,
}

impl Attribution {
    pub fn new(root: &Root) -> Self {
        Self { nvidia: gpu::nvidia::numbered(root), others: gpu::drm_drivers(root) }
    }

    /// Gives `event` the address of the GPU whose number it has. If it could be about any of several, it is marked so.
    pub fn apply(&self, event: &mut KernelEvent) {
        let Some(driver) = event.driver().filter(|_| event.device.is_none()) else { return };
        let is_several = match driver {
            GpuDriver::Nvidia => self.nvidia.len() > 1,
            _ => self.others.iter().filter(|other| **other == driver).count() > 1,
        };
        match event.gpu_number {
            Some(number) if !self.nvidia.is_empty() => {
                event.device = self.nvidia.iter().find(|(own, _)| *own == number).map(|(_, at)| at.to_string());
                event.unattributed = event.device.is_none();
            }
            _ => event.unattributed = is_several && !event.message.contains("global fatal error"),
        }
    }
}

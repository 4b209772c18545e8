//! The few readings that a worker takes around its launches. Never take one inside a timed region: NVML's energy
//! query lasts up to 2.6 ms on an H100.

use std::time::Duration;

use super::gpu::{self, Gpu};
use super::sensor::Sensor;
use super::{Root, thermal};
use crate::base::model::DeviceInfo;
use crate::results::record::is_throttling;

/// Thermal zones are the sensors that have been seen to hang.
const TEMPERATURE_LIMIT: Duration = Duration::from_millis(500);

/// For a device that is not a GPU, the only reading is the temperature, which is the CPU's.
pub struct Meter {
    gpu: Gpu,
    temp_c: Sensor,
}

impl Meter {
    /// Never fails: what cannot be read is `None`.
    pub fn open(device: &DeviceInfo) -> Self {
        Self::under(&Root::live(), device)
    }

    pub fn under(root: &Root, device: &DeviceInfo) -> Self {
        let watched = gpu::watched(root, device);
        let gpu = Gpu::open(root, watched.as_ref().unwrap_or(device));
        let temp_c = if watched.is_some() { gpu.temp_c.clone() } else { thermal::cpu(root) };
        Self { gpu, temp_c: temp_c.with_timeout(TEMPERATURE_LIMIT) }
    }

    /// The cheapest reading, for a loop that waits on the clock.
    pub fn sm_clock_mhz(&self) -> Option<f64> {
        self.gpu.sm_clock_mhz.read().ok()
    }

    pub fn power_w(&self) -> Option<f64> {
        self.gpu.power_w.read().ok()
    }

    pub fn throttle_reasons(&self) -> Option<Vec<String>> {
        Some(self.gpu.clock_events.read().ok()?.into_iter().filter(|name| is_throttling(name)).collect())
    }

    /// A counter with an arbitrary start.
    pub fn energy_mj(&self) -> Option<f64> {
        self.gpu.energy_mj.read().ok()
    }

    /// The error is the reason why there is no reading.
    pub fn temp_c(&self) -> Result<f64, String> {
        self.temp_c.read()
    }
}

//! What a kernel measures of itself, with its cycle counter and the device's timer.

use bytemuck::{Pod, Zeroable};

use crate::base::model::DeviceInfo;
use crate::measure::backend::{Device, Error, Kernel, Slice};
use crate::measure::harness::{Harness, Result, Stop};

/// As `kernels/stopwatch.cuh` and `shaders/stopwatch.glsl` write it.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Record {
    /// 0 where there is no counter.
    pub cycles: u32,
    pub ticks: i32,
    /// The timer's smallest step in ticks, or 0 if it never moved.
    pub step: u32,
    /// The SM that ran it, or [`UNKNOWN_UNIT`].
    pub unit: u32,
}

pub const UNKNOWN_UNIT: u32 = u32::MAX;
pub const RECORD_BYTES: u64 = size_of::<Record>() as u64;

pub fn tick_ns(device: &DeviceInfo) -> f64 {
    device.limits.get("tick_ns").and_then(|tick| tick.as_f64()).unwrap_or(1.0)
}

impl Record {
    pub fn read(device: &dyn Device, from: &Slice) -> Result<Vec<Self>> {
        Ok(bytemuck::cast_slice(&device.read(from)?).to_vec())
    }

    /// The time that it took, or why that cannot be used.
    pub fn elapsed_ns(&self, device: &DeviceInfo) -> std::result::Result<f64, &'static str> {
        match self.ticks {
            0 => Err("the kernel's two timestamps are equal"),
            ..0 => Err("the kernel's timestamps are reversed"),
            ticks => Ok(f64::from(ticks) * tick_ns(device)),
        }
    }
}

/// The build of a kernel that suits the clocks which a device has.
#[derive(Clone, Copy)]
pub struct Variant {
    pub kernel: &'static Kernel,
    /// Whether it reads the device's timer. Without it, only the whole launch can be timed.
    pub has_timer: bool,
}

impl Variant {
    /// The first of `kernels` that the device can run. Only the very first reads the timer.
    pub fn choose(harness: &Harness, kernels: &'static [Kernel]) -> Result<Self> {
        let mut lacking = String::new();
        for (index, kernel) in kernels.iter().enumerate() {
            match harness.device().prepare(kernel) {
                Ok(()) if index == 0 => return Ok(Self { kernel, has_timer: true }),
                Ok(()) => {
                    harness.note(format!("Whole launches are timed, by the queue's timestamps, since {lacking}."));
                    return Ok(Self { kernel, has_timer: false });
                }
                Err(Error::Unsupported(reason)) => lacking = reason,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Stop::Unsupported(lacking))
    }
}

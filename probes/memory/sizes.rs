//! The sizes of the arrays, and the time and memory that the probe needs for them.

use super::array::VECTOR_BYTES;
use super::{L2_SIZE, SPEC, is_wanted, on_chip};
use crate::base::model::{DeviceInfo, Needs, Params, Room};
use crate::base::units::{GIB, MIB};

/// The cache size to assume where the API does not give it. No GPU that Vulkan drives has a larger one.
const UNKNOWN_CACHE_BYTES: u64 = 128 * MIB;
/// Staging buffers and tallies.
const SPARE_BYTES: u64 = 16 * MIB;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sizes {
    /// Of each array in device memory.
    pub device: u64,
    /// Of each array that crosses to or from the host.
    pub host: u64,
    /// Of each of the two arrays of `compression`.
    pub compression: u64,
}

pub fn whole_vectors(bytes: u64) -> u64 {
    (bytes - bytes % VECTOR_BYTES).max(VECTOR_BYTES)
}

/// The largest power of two that is at most `most`, and at most a `share`th of `free`.
pub fn fitting(most: u64, free: u64, share: u64) -> u64 {
    1 << (free / share).clamp(MIB, most).ilog2()
}

/// `dram` for an array of at least four times the last-level cache, and otherwise `cache`.
pub fn level(device: &DeviceInfo, bytes: u64) -> &'static str {
    if bytes >= 4 * device.cache_bytes.unwrap_or(UNKNOWN_CACHE_BYTES) { "dram" } else { "cache" }
}

impl Sizes {
    pub fn new(params: &Params, room: &Room) -> Self {
        let default = fitting(if room.host_only { GIB } else { 4 * GIB }, room.device_bytes, 4);
        let device = whole_vectors(params.size("size", room.device_bytes).unwrap_or(default));
        let default = fitting(512 * MIB, room.host_bytes, 4).min(device);
        let host = whole_vectors(params.size("host_size", room.host_bytes).unwrap_or(default));
        Self { device, host, compression: device.min(GIB) }
    }
}

pub fn needs(params: &Params, room: &Room) -> Needs {
    let sizes = Sizes::new(params, room);
    let seconds = params.number("seconds").unwrap_or_default();
    // What slow hardware manages, in bytes a second, for the launches that a series makes however short its budget.
    let pace = if room.host_only { 10e9 } else { 200e9 };
    let mut needs = Needs { seconds: 0.5, ..Needs::default() };
    for metric in SPEC.metrics.iter().map(|metric| metric.name.as_str()).filter(|metric| is_wanted(params, metric)) {
        let (series, device, host) = match metric {
            "read" | "read_unchecked" | "write" => (1.0, sizes.device, 0),
            "copy" | "copy_driver" => (1.0, 2 * sizes.device, 0),
            "triad" => (1.0, 3 * sizes.device, 0),
            "read_l2" => {
                (1.0, params.count(L2_SIZE.name).unwrap_or(UNKNOWN_CACHE_BYTES / 3).min(on_chip::MAX_BYTES), 0)
            }
            "read_shared" => (1.0, 0, 0),
            "read_pinned" | "read_pageable" => (1.0, 0, sizes.host),
            "h2d_pinned" | "h2d_pageable" | "d2h_pinned" | "d2h_pageable" => (1.0, sizes.host, sizes.host),
            "contention" => (2.0, sizes.device, sizes.host),
            "compression" => (3.0, 2 * sizes.compression, 0),
            _ => continue,
        };
        needs.seconds += series * (1.2 * seconds + 10.0 * (device + host) as f64 / pace);
        // On unified memory a case's device and host arrays add up, so the largest sum of one case is what counts.
        // An APU with memory of its own has more room on the device, where the host's arrays cannot lie.
        let is_one_pool = room.unified && room.device_bytes <= room.host_bytes;
        let (device, host) = if is_one_pool { (device + host, 0) } else { (device, host) };
        needs.device_bytes = needs.device_bytes.max(device + SPARE_BYTES);
        needs.host_bytes = needs.host_bytes.max(host);
    }
    needs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceKind};

    #[test]
    fn defaults_fit_from_a_small_jetson_to_an_h200() {
        for (free, unified, size) in
            [(3 * GIB, true, 512 * MIB), (15 * GIB, true, 2 * GIB), (139 * GIB, false, 4 * GIB)]
        {
            let room = Room { host_bytes: free, device_bytes: free, unified, host_only: false };
            let needs = needs(&SPEC.defaults(), &room);
            assert_eq!(Sizes::new(&SPEC.defaults(), &room).device, size);
            assert!(needs.device_bytes + needs.host_bytes <= free);
        }
    }

    #[test]
    fn under_four_caches_is_never_dram() {
        let device =
            DeviceInfo { cache_bytes: Some(50 * MIB), ..DeviceInfo::new(Backend::Cuda, 0, "", DeviceKind::Discrete) };
        assert_eq!([level(&device, 200 * MIB - 16), level(&device, 200 * MIB)], ["cache", "dram"]);
    }
}

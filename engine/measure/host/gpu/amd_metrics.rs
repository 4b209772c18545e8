//! amdgpu's binary `gpu_metrics` file, whose layouts are in Linux's `kgd_pp_interface.h`.

use std::fs;
use std::path::PathBuf;

use crate::measure::host::sensor::{Sensor, SensorResult};

// Where layout 3.0, which APUs have from Strix Point on, keeps each.
const GPU_POWER_MW: usize = 124;
const MEMORY_CLOCK_MHZ: usize = 186;
const RESIDENCIES: usize = 228;
/// The cause behind each counter of time spent throttled: PROCHOT, three power limits, and three temperatures.
const RESIDENCY_CAUSES: [&str; 7] =
    ["thermal", "power_limit", "power_limit", "power_limit", "thermal", "thermal", "thermal"];

#[derive(Clone)]
pub(super) struct Metrics(Sensor<Vec<u8>>);

/// A field of `bytes` bytes in layout 3.0.
fn field(metrics: &[u8], offset: usize, bytes: usize) -> SensorResult<f64> {
    let field = metrics.get(offset..offset + bytes).filter(|_| metrics[2..4] == [3, 0]);
    // The driver fills the fields that a chip lacks with ones.
    let field =
        field.filter(|field| field.iter().any(|byte| *byte != u8::MAX)).ok_or("gpu_metrics does not have it")?;
    Ok(field.iter().rev().fold(0.0, |value, byte| value * 256.0 + f64::from(*byte)))
}

impl Metrics {
    pub fn of(file: PathBuf) -> Self {
        Self(Sensor::new(move || fs::read(&file).map_err(|error| format!("{}: {error}", file.display()))))
    }

    pub fn memory_clock_mhz(self) -> Sensor {
        self.0.and_then(|metrics| field(&metrics, MEMORY_CLOCK_MHZ, 2)).nonzero()
    }

    /// Of an APU's GPU alone.
    pub fn gpu_power_w(self) -> Sensor {
        self.0.and_then(|metrics| Ok(field(&metrics, GPU_POWER_MW, 4)? / 1e3))
    }

    pub fn throttling(self) -> Sensor<Vec<String>> {
        let counters = self.0.clone().and_then(|metrics| {
            (0..RESIDENCY_CAUSES.len())
                .map(|at| field(&metrics, RESIDENCIES + 4 * at, 4))
                .collect::<SensorResult<Vec<_>>>()
        });
        let since_last = counters.change(|before, now, _| {
            let risen = RESIDENCY_CAUSES.iter().zip(before.iter().zip(now)).filter(|(_, (before, now))| now > *before);
            Ok(crate::base::lists::unique(risen.map(|(cause, _)| (*cause).to_owned())))
        });
        self.0.and_then(|metrics| throttle_names(&metrics)).or(since_last)
    }
}

/// From `indep_throttle_status`, in the layouts of `gpu_metrics` that have it. Its bits
/// are grouped by cause (`amdgpu_smu.h`).
fn throttle_names(metrics: &[u8]) -> SensorResult<Vec<String>> {
    // RDNA 3 cards raise the hotspot bit even when cold.
    const HOTSPOT: u64 = 1 << 36;
    const CAUSES: [(u64, &str); 3] =
        [(0xffff, "power_limit"), (0xffff << 16, "current_limit"), (0xffff << 32 & !HOTSPOT, "thermal")];
    let offset = match metrics {
        [_, _, 1, 3, ..] => 112,
        [_, _, 2, 2..=4, ..] => 120,
        _ => return Err("this layout of gpu_metrics has no portable throttle status".into()),
    };
    let status = metrics.get(offset..).and_then(<[u8]>::first_chunk).map(|bytes| u64::from_le_bytes(*bytes));
    // The driver fills the fields that a chip lacks with ones.
    let status = status.filter(|&bits| bits != u64::MAX).ok_or("this chip reports no throttle status")?;
    Ok(CAUSES.iter().filter(|(mask, _)| status & mask != 0).map(|(_, name)| (*name).to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttle_causes_are_read_only_from_known_layouts() {
        let metrics =
            |revision: [u8; 2], status: u64| [&[120, 0][..], &revision, &[0; 108], &status.to_le_bytes()].concat();
        assert_eq!(throttle_names(&metrics([1, 3], 1 | 1 << 37)).unwrap(), ["power_limit", "thermal"]);
        assert_eq!(throttle_names(&metrics([1, 3], 1 << 36)), Ok(vec![]));
        assert!(throttle_names(&metrics([1, 3], u64::MAX)).is_err());
        assert!(throttle_names(&metrics([3, 0], 1)).is_err());
        assert!(throttle_names(&metrics([2, 2], 1)).is_err(), "cut short");
    }
}

//! An AMD card or APU, from amdgpu's sysfs files.

use std::fs;
use std::path::{Path, PathBuf};

use super::drm::{self, Card};
use super::{Gpu, GpuMemory, TelemetrySource, kfd, setting};
use crate::base::model::{DeviceInfo, DeviceKind, Value};
use crate::measure::host::root::{self, Root, text};
use crate::measure::host::sensor::{Sensor, SensorResult};

pub(super) fn open(root: &Root, card: &Card, device: &DeviceInfo) -> Gpu {
    let apu = device.kind == DeviceKind::Integrated;
    let status = card.file("power/runtime_status");
    let hwmon = |names, per_unit| Sensor::file(card.hwmon(names), per_unit);
    let clock = |input, table| awake(&status, hwmon(input, 1e6).or(level(card.file(table), current_level)));
    let word = |name| {
        let file = card.file(name);
        Sensor::new(move || root::read(&file).map(Value::Text))
    };
    let metrics = card.file("gpu_metrics");
    let throttling = Sensor::new(move || {
        throttle_names(&fs::read(&metrics).map_err(|error| format!("{}: {error}", metrics.display()))?)
    });
    let (of_root, identity) = (root.clone(), kfd::identify(root, card.pci));
    let clients = drm::clients(drm::usage(root, card)).and_then(move |mut graphics| {
        let mut all = kfd::clients(&of_root, identity);
        graphics.retain(|client| all.iter().all(|compute| compute.pid != client.pid));
        all.extend(graphics);
        Ok(all)
    });
    Gpu {
        source: TelemetrySource::Amdgpu,
        sm_clock_mhz: clock(&["freq1_input"], "pp_dpm_sclk"),
        mem_clock_mhz: clock(&["freq2_input"], "pp_dpm_mclk"),
        temp_c: awake(&status, Sensor::temperature(card.hwmon(&["temp1_input"]))),
        power_w: awake(&status, hwmon(&["power1_average"], 1e6).or(hwmon(&["power1_input"], 1e6))),
        power_scope: apu.then(|| "the whole APU, with its CPU".into()),
        energy_mj: Sensor::absent("amdgpu's hwmon has no energy counter"),
        util_gpu_pct: awake(&status, Sensor::file(card.file("gpu_busy_percent"), 1.0)),
        util_mem_pct: awake(&status, Sensor::file(card.file("mem_busy_percent"), 1.0)),
        // An APU's VRAM is only the firmware's carve-out, and large buffers land in GTT.
        memory: memory(card, if apu { &["vram", "gtt"] } else { &["vram"] }),
        fan_pct: awake(&status, hwmon(&["pwm1"], 2.55)),
        clock_events: awake(&status, throttling),
        clients,
        settings: vec![
            ("max_sm_clock_mhz", setting(level(card.file("pp_dpm_sclk"), highest_level))),
            ("max_mem_clock_mhz", setting(level(card.file("pp_dpm_mclk"), highest_level))),
            ("power_limit_w", setting(hwmon(&["power1_cap"], 1e6))),
            ("default_power_limit_w", setting(hwmon(&["power1_cap_default"], 1e6))),
            ("vbios", word("vbios_version")),
            ("performance_level", word("power_dpm_force_performance_level")),
        ],
    }
}

/// On some kernels a read wakes a suspended card, so a suspended card is not read.
fn awake<T: Send + 'static>(status: &Path, sensor: Sensor<T>) -> Sensor<T> {
    let status = status.to_owned();
    Sensor::new(move || match text(&status).as_deref() {
        Some("suspended") => Err("the card is asleep".into()),
        _ => sensor.read(),
    })
}

fn memory(card: &Card, pools: &[&str]) -> Sensor<GpuMemory> {
    let sum = |what: &str| {
        let files: Vec<_> =
            pools.iter().map(|pool| Sensor::file(card.file(&format!("mem_info_{pool}_{what}")), 1.0)).collect();
        Sensor::new(move || files.iter().map(Sensor::read).sum::<SensorResult<f64>>())
    };
    let used = sum("used");
    sum("total").nonzero().and_then(move |total| {
        let (total, used) = (total as u64, used.read()? as u64);
        Ok(GpuMemory { total, used, free: total.saturating_sub(used) })
    })
}

/// One level of a table whose lines read `1: 800Mhz *`.
fn level(file: PathBuf, pick: fn(&str) -> Option<f64>) -> Sensor {
    Sensor::new(move || pick(&root::read(&file)?).ok_or_else(|| format!("{} shows no level", file.display())))
}

fn megahertz(line: &str) -> Option<f64> {
    line.split_once(':')?.1.to_lowercase().split_once("mhz")?.0.trim().parse::<u32>().ok().map(f64::from)
}

fn current_level(table: &str) -> Option<f64> {
    table.lines().find(|line| line.contains('*')).and_then(megahertz)
}

fn highest_level(table: &str) -> Option<f64> {
    table.lines().filter_map(megahertz).reduce(f64::max)
}

/// From `indep_throttle_status`, in the layouts of `gpu_metrics` that have it (Linux, `kgd_pp_interface.h`). Its bits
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
    fn deep_sleep_is_a_level() {
        let table = "S: 19Mhz *\n0: 500Mhz\n1: 2482Mhz";
        assert_eq!((current_level(table), highest_level(table)), (Some(19.0), Some(2482.0)));
    }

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

//! An AMD card or APU, from amdgpu's sysfs files.

use std::path::{Path, PathBuf};

use super::amd_metrics::Metrics;
use super::drm::{self, Card};
use super::{ApuMemory, Gpu, GpuMemory, TelemetrySource, kfd, running, setting};
use crate::base::model::{DeviceInfo, DeviceKind, Value};
use crate::measure::host::root::{self, Root, integer_field, text};
use crate::measure::host::sensor::{Sensor, SensorResult};
use crate::results::record::MemoryErrors;

/// No card works at under this share of its power limit.
const IDLE_POWER_SHARE: f64 = 0.15;

pub(super) fn open(root: &Root, card: &Card, device: &DeviceInfo) -> Gpu {
    let apu = device.kind == DeviceKind::Integrated;
    let status = card.file("power/runtime_status");
    let hwmon = |names, per_unit| Sensor::file(card.hwmon(names), per_unit);
    let clock = |input, table| running(hwmon(input, 1e6).or(level(card.file(table), current_level)));
    let word = |name| {
        let file = card.file(name);
        Sensor::new(move || root::read(&file).map(Value::Text))
    };
    let metrics = Metrics::of(card.file("gpu_metrics"));
    let (sm_clock_mhz, gpu_power_w) = (clock(&["freq1_input"], "pp_dpm_sclk"), metrics.clone().gpu_power_w());
    let (power_w, power_scope) = match apu && gpu_power_w.read().is_ok() {
        true => (gpu_power_w, Some("the GPU only")),
        false => {
            let whole = hwmon(&["power1_average"], 1e6).or(hwmon(&["power1_input"], 1e6));
            (whole, apu.then_some("the whole APU, with its CPU"))
        }
    };
    let number = |name| setting(Sensor::file(card.file(name), 1.0));
    let (of_root, identity) = (root.clone(), kfd::identify(root, card.pci));
    let clients = drm::clients(drm::usage(root, card)).and_then(move |mut graphics| {
        let mut all = kfd::clients(&of_root, identity);
        graphics.retain(|client| all.iter().all(|compute| compute.pid != client.pid));
        all.extend(graphics);
        Ok(all)
    });
    Gpu {
        source: TelemetrySource::Amdgpu,
        util_gpu_pct: awake(&status, busy_pct(card, sm_clock_mhz.clone(), power_w.clone())),
        sm_clock_mhz: awake(&status, sm_clock_mhz),
        mem_clock_mhz: awake(&status, clock(&["freq2_input"], "pp_dpm_mclk").or(metrics.clone().memory_clock_mhz())),
        temp_c: awake(&status, Sensor::temperature(card.hwmon(&["temp1_input"]))),
        power_w: awake(&status, power_w),
        power_scope: power_scope.map(str::to_owned),
        energy_mj: Sensor::absent("amdgpu's hwmon has no energy counter"),
        util_mem_pct: awake(&status, Sensor::file(card.file("mem_busy_percent"), 1.0)),
        // An APU's VRAM is only the firmware's carve-out, and large buffers land in GTT.
        memory: memory(card, if apu { &["vram", "gtt"] } else { &["vram"] }),
        apu_memory: apu.then(|| {
            let gtt = memory(card, &["gtt"]);
            memory(card, &["vram"])
                .and_then(move |vram| Ok(ApuMemory { vram_bytes: vram.free, gtt_bytes: gtt.read()?.free }))
        }),
        fan_pct: awake(&status, hwmon(&["pwm1"], 2.55)),
        clock_events: awake(&status, metrics.throttling()),
        clients,
        settings: vec![
            ("max_sm_clock_mhz", setting(level(card.file("pp_dpm_sclk"), highest_level))),
            ("max_mem_clock_mhz", setting(level(card.file("pp_dpm_mclk"), highest_level))),
            ("power_limit_w", setting(hwmon(&["power1_cap"], 1e6))),
            ("default_power_limit_w", setting(hwmon(&["power1_cap_default"], 1e6))),
            ("vbios", word("vbios_version")),
            ("mes_firmware", word("fw_version/mes_fw_version")),
            ("performance_level", word("power_dpm_force_performance_level")),
            ("vram_bytes", number("mem_info_vram_total")),
            ("gtt_bytes", number("mem_info_gtt_total")),
        ],
        memory_errors: memory_errors(card.file("ras/umc_err_count")),
    }
}

/// On some chips `gpu_busy_percent` sticks at 100 while the GPU rests (MastaG/linux-cachyos-bc250#3).
fn busy_pct(card: &Card, clock_mhz: Sensor, power_w: Sensor) -> Sensor {
    let (lowest_mhz, limit_w) =
        (level(card.file("pp_dpm_sclk"), lowest_level), Sensor::file(card.hwmon(&["power1_cap"]), 1e6).nonzero());
    let mode = card.file("power_dpm_force_performance_level");
    let rests = move || match (power_w.read(), limit_w.read()) {
        (Ok(power), Ok(limit)) => power < IDLE_POWER_SHARE * limit,
        _ if text(&mode).is_some_and(|mode| mode != "auto") => false,
        _ => lowest_mhz.read().is_ok_and(|lowest| clock_mhz.read().is_ok_and(|clock| clock <= lowest)),
    };
    Sensor::file(card.file("gpu_busy_percent"), 1.0).and_then(move |busy| match busy >= 100.0 && rests() {
        true => Err("gpu_busy_percent is stuck at 100, while the clock or the power shows a GPU at rest".into()),
        false => Ok(busy),
    })
}

/// Only cards with ECC have the file, which reads `ue: 0` and `ce: 0`.
fn memory_errors(file: PathBuf) -> Sensor<MemoryErrors> {
    Sensor::new(move || {
        let counts = text(&file).ok_or(super::NO_ECC)?;
        let (corrected, uncorrected) = (integer_field(&counts, "ce"), integer_field(&counts, "ue"));
        Ok(MemoryErrors { corrected, uncorrected, ..MemoryErrors::default() })
    })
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

/// Deep sleep, whose index is `S`, is below it.
fn lowest_level(table: &str) -> Option<f64> {
    table.lines().find(|line| line.starts_with("0:")).and_then(megahertz)
}

fn highest_level(table: &str) -> Option<f64> {
    table.lines().filter_map(megahertz).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_sleep_is_a_level() {
        let table = "S: 19Mhz *\n0: 500Mhz\n1: 2482Mhz";
        assert_eq!((current_level(table), highest_level(table)), (Some(19.0), Some(2482.0)));
    }
}

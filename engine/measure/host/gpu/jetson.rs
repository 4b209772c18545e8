//! A Jetson's GPU, from devfreq, thermal zones and its INA power monitors.
//!
//! Orin's NVML loads but knows no device, or lists junk pids, so it is never used. Thor's gives utilisation and
//! processes, and no clocks.

use std::path::PathBuf;

use super::{Gpu, SHARED_MEMORY, TelemetrySource, nvidia, setting};
use crate::base::model::{Backend, DeviceInfo, DeviceKind};
use crate::measure::host::root::{self, Root, entries, numbered, text};
use crate::measure::host::sensor::Sensor;
use crate::measure::host::{nvml, thermal};

/// The rails that feed the GPU, the narrowest first.
const GPU_RAILS: [(&str, &str); 3] = [
    ("VDD_GPU", "the GPU rail only (VDD_GPU)"),
    ("VDD_GPU_SOC", "the GPU and the SoC (VDD_GPU_SOC)"),
    ("VDD_CPU_GPU_CV", "the CPU, GPU and vision engines (VDD_CPU_GPU_CV)"),
];

enum Devfreq {
    Nvgpu(PathBuf),
    Thor(PathBuf),
}

fn devfreq(root: &Root) -> Option<Devfreq> {
    entries(root.join("sys/class/devfreq")).into_iter().find_map(|(name, dir)| match name.as_str() {
        "gpu-gpc-0" => Some(Devfreq::Thor(dir)),
        // Other vendors' Arm boards have a `.gpu` too, at other addresses.
        "17000000.gpu" | "17000000.ga10b" | "17000000.gv11b" => Some(Devfreq::Nvgpu(dir)),
        _ => None,
    })
}

pub(super) fn device(root: &Root) -> Option<DeviceInfo> {
    let plain = |name| DeviceInfo::new(Backend::Cuda, 0, name, DeviceKind::Integrated);
    Some(match devfreq(root)? {
        Devfreq::Nvgpu(dir) => plain(if dir.ends_with("17000000.gv11b") { "Xavier" } else { "Orin" }),
        Devfreq::Thor(_) => nvidia::devices(root).into_iter().next().unwrap_or_else(|| plain("NVIDIA Thor")),
    })
}

pub(super) fn open(root: &Root, device: &DeviceInfo) -> Option<Gpu> {
    let (mut gpu, dir) = match devfreq(root).filter(|_| device.kind == DeviceKind::Integrated)? {
        Devfreq::Nvgpu(dir) => {
            let mut gpu = Gpu::without(TelemetrySource::Jetson, "the nvgpu driver does not report it");
            gpu.util_gpu_pct = Sensor::file(dir.join("device/load"), 10.0);
            gpu.mem_clock_mhz = Sensor::file(root.join("sys/kernel/debug/bpmp/debug/clk/emc/rate"), 1e6);
            (gpu, dir)
        }
        Devfreq::Thor(dir) => {
            let only =
                |why| nvml::devices(root).ok().filter(|all| all.len() == 1).and_then(|mut all| all.pop()).ok_or(why);
            let mut gpu = match nvidia::find(root, device).map(|(board, _)| board).or_else(only) {
                Ok(board) => Gpu { source: TelemetrySource::JetsonAndNvml, ..nvidia::sensors(&board, &board, true) },
                Err(why) => Gpu::without(TelemetrySource::Jetson, &why),
            };
            gpu.mem_clock_mhz = Sensor::file(root.join("sys/class/devfreq/bwmgr/cur_freq"), 1e6).or(gpu.mem_clock_mhz);
            (gpu, dir)
        }
    };
    gpu.sm_clock_mhz = Sensor::file(dir.join("cur_freq"), 1e6).or(gpu.sm_clock_mhz);
    gpu.memory = Sensor::absent(SHARED_MEMORY);
    if let Some((_, zone)) = thermal::zones(root).into_iter().find(|(name, _)| name.to_lowercase().starts_with("gpu")) {
        gpu.temp_c = zone.or(gpu.temp_c);
    }
    let rails = rails(root);
    let fed = |(label, scope): &(&str, &str)| Some((rails.iter().find(|rail| rail.0 == *label)?, (*scope).to_owned()));
    if let Some(((_, rail), scope)) = GPU_RAILS.iter().find_map(fed) {
        (gpu.power_w, gpu.power_scope) = (rail.clone(), Some(scope));
    }
    if let Some(dir) = monitors(root, "pwmfan").next() {
        gpu.fan_pct = Sensor::file(dir.join("pwm1"), 2.55);
    }
    if let Some(dir) = monitors(root, "soctherm_oc").next() {
        gpu.clock_events = over_current(dir);
    }
    gpu.settings.retain(|(name, _)| *name != "max_sm_clock_mhz");
    gpu.settings.push(("max_sm_clock_mhz", setting(Sensor::file(dir.join("max_freq"), 1e6))));
    gpu.settings.push(("min_sm_clock_mhz", setting(Sensor::file(dir.join("min_freq"), 1e6))));
    gpu.settings.push(("highest_sm_clock_mhz", setting(highest_step(dir.join("available_frequencies")))));
    gpu.memory_errors = Sensor::absent(super::NO_ECC);
    Some(gpu)
}

/// The highest clock that the firmware offers, whatever the power mode allows.
fn highest_step(file: PathBuf) -> Sensor {
    Sensor::new(move || {
        let steps = root::read(&file)?;
        let highest = steps.split_whitespace().filter_map(|hertz| hertz.parse::<u64>().ok()).max();
        highest.map(|hertz| hertz as f64 / 1e6).ok_or_else(|| format!("{} lists no clock", file.display()))
    })
}

fn monitors(root: &Root, name: &'static str) -> impl Iterator<Item = PathBuf> {
    let all = numbered(root.join("sys/class/hwmon"), "hwmon").into_iter().map(|(_, dir)| dir);
    all.filter(move |dir| text(dir.join("name")).as_deref() == Some(name))
}

/// Gives the event `over_current` if one of the board's over-current alarms has fired since the last sample.
fn over_current(dir: PathBuf) -> Sensor<Vec<String>> {
    let files = (1..=3).map(|alarm| dir.join(format!("oc{alarm}_event_cnt"))).filter(|file| file.exists());
    let counts: Vec<_> = files.map(|file| Sensor::file(file, 1.0)).collect();
    Sensor::new(move || counts.iter().map(Sensor::read).sum::<Result<f64, _>>())
        .change(|before, now, _| Ok((now > before).then(|| "over_current".to_owned()).into_iter().collect()))
}

/// Each monitored power rail, in watts.
pub(in crate::measure::host) fn rails(root: &Root) -> Vec<(String, Sensor)> {
    let mut all = Vec::new();
    for dir in monitors(root, "ina3221") {
        // The channels from 4 up are shunt voltages.
        for channel in 1..=3 {
            let Some(label) = text(dir.join(format!("in{channel}_label"))).filter(|label| label != "NC") else {
                continue;
            };
            let [volts, amperes] =
                ["in", "curr"].map(|kind| Sensor::file(dir.join(format!("{kind}{channel}_input")), 1e3));
            all.push((label, volts.and_then(move |volts| Ok(volts * amperes.read()?))));
        }
    }
    for dir in monitors(root, "ina238") {
        all.push((
            text(dir.join("label")).unwrap_or_else(|| "VIN".into()),
            Sensor::file(dir.join("power1_input"), 1e6),
        ));
    }
    all
}

/// The nvpmodel mode: `MODE_30W (2)`.
pub(in crate::measure::host) fn power_mode(root: &Root) -> Option<String> {
    let status = root.text("var/lib/nvpmodel/status")?;
    let id: u32 = status.split_whitespace().find_map(|word| word.strip_prefix("pmode:"))?.parse().ok()?;
    let modes = root.text("etc/nvpmodel.conf").unwrap_or_default();
    let name = modes.lines().filter(|line| line.trim_start().starts_with('<')).find_map(|line| {
        let value = |key| line.split([' ', '\t', '>']).find_map(|word| word.strip_prefix(key));
        value("NAME=").filter(|_| line.contains("POWER_MODEL") && value("ID=") == Some(&id.to_string()))
    });
    Some(name.map_or_else(|| format!("mode {id}"), |name| format!("{name} ({id})")))
}

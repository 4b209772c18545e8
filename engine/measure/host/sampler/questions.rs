//! What a sample asks, and where each answer goes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::round::Question;
use crate::measure::host::gpu::{Gpu, jetson};
use crate::measure::host::root::{self, Root, field, numbered};
use crate::measure::host::sensor::{Answer, Sensor};
use crate::measure::host::{memory, processes, thermal};
use crate::results::record::{GpuSample, HostSample};

/// The value, or null with the reason filed under each of `fields`.
fn filed<T>(answer: Answer<T>, fields: &[&str], unavailable: &mut BTreeMap<String, String>) -> Option<T> {
    answer.map_err(|why| unavailable.extend(fields.iter().map(|field| ((*field).to_owned(), why.clone())))).ok()
}

/// No sensor resolves more, and a quotient's last digits only lengthen the file.
fn rounded(sensor: Sensor) -> Sensor {
    sensor.and_then(|value| Ok((value * 1e3).round() / 1e3))
}

/// The questions about `gpu`, which is at `place` in a sample's list.
pub(super) fn of_gpu(root: &Root, gpu: Gpu, place: usize) -> Vec<Question> {
    fn question<T: Send + 'static>(
        place: usize,
        name: &'static str,
        sensor: Sensor<T>,
        slot: fn(&mut GpuSample) -> &mut Option<T>,
    ) -> Question {
        Question::new(sensor, move |sample, answer| {
            let gpu = &mut sample.gpu[place];
            *slot(gpu) = filed(answer, &[name], &mut gpu.unavailable);
        })
    }
    let number = |name, sensor, slot| question(place, name, rounded(sensor), slot);
    vec![
        number("sm_clock_mhz", gpu.sm_clock_mhz, |gpu| &mut gpu.sm_clock_mhz),
        number("mem_clock_mhz", gpu.mem_clock_mhz, |gpu| &mut gpu.mem_clock_mhz),
        number("temp_c", gpu.temp_c, |gpu| &mut gpu.temp_c),
        number("power_w", gpu.power_w, |gpu| &mut gpu.power_w),
        number("util_gpu_pct", gpu.util_gpu_pct, |gpu| &mut gpu.util_gpu_pct),
        number("util_mem_pct", gpu.util_mem_pct, |gpu| &mut gpu.util_mem_pct),
        number("fan_pct", gpu.fan_pct, |gpu| &mut gpu.fan_pct),
        question(place, "clock_event_names", gpu.clock_events, |gpu| &mut gpu.clock_event_names),
        Question::new(gpu.memory, move |sample, answer| {
            let gpu = &mut sample.gpu[place];
            let memory = filed(answer, &["mem_used_bytes", "mem_total_bytes"], &mut gpu.unavailable);
            (gpu.mem_used_bytes, gpu.mem_total_bytes) = memory.map(|memory| (memory.used, memory.total)).unzip();
        }),
        question(place, "processes", processes::identify(root, gpu.clients), |gpu| &mut gpu.processes),
        number("energy_mj", gpu.energy_mj, |gpu| &mut gpu.energy_mj),
    ]
}

pub(super) fn of_host(root: &Root) -> Vec<Question> {
    let number = |name: &'static str, sensor, slot: fn(&mut HostSample) -> &mut Option<f64>| {
        Question::new(rounded(sensor), move |sample, answer| {
            *slot(&mut sample.host) = filed(answer, &[name], &mut sample.host.unavailable);
        })
    };
    let each = |map: &'static str, sensors: Vec<(String, Sensor)>, slot: fn(&mut HostSample) -> &mut BTreeMap<_, _>| {
        sensors.into_iter().map(move |(name, sensor)| {
            let path = format!("{map}.{name}");
            Question::new(rounded(sensor), move |sample, answer| {
                let value = filed(answer, &[&path], &mut sample.host.unavailable);
                slot(&mut sample.host).insert(name.clone(), value);
            })
        })
    };
    let pressure = |resource: &str| pressure(root.join("proc/pressure").join(resource));
    let mut all = vec![
        host_memory(root.clone()),
        number("pressure_cpu_pct", pressure("cpu"), |host| &mut host.pressure_cpu_pct),
        number("pressure_memory_pct", pressure("memory"), |host| &mut host.pressure_memory_pct),
        number("pressure_io_pct", pressure("io"), |host| &mut host.pressure_io_pct),
    ];
    all.extend(each("cpu_clocks_mhz", cpu_clocks(root), |host| &mut host.cpu_clocks_mhz));
    all.extend(each("temps_c", thermal::zones(root), |host| &mut host.temps_c));
    all.extend(each("rails_w", jetson::rails(root), |host| &mut host.rails_w));
    all.push(number("cpu_util_pct", cpu_utilisation(root.join("proc/stat")), |host| &mut host.cpu_util_pct));
    all
}

fn host_memory(root: Root) -> Question {
    const FIELDS: [&str; 4] = ["mem_total_bytes", "mem_available_bytes", "page_cache_bytes", "swap_used_bytes"];
    let sensor = Sensor::new(move || memory::whole_host(&root).map_err(|error| error.to_string()));
    Question::new(sensor, |sample, answer| {
        let host = &mut sample.host;
        if let Some(memory) = filed(answer, &FIELDS, &mut host.unavailable) {
            host.mem_total_bytes = Some(memory.total_bytes);
            host.mem_available_bytes = Some(memory.available_bytes);
            host.page_cache_bytes = Some(memory.page_cache_bytes);
            host.swap_used_bytes = Some(memory.swap_used_bytes);
        }
    })
}

fn pressure(file: PathBuf) -> Sensor {
    Sensor::new(move || {
        let stalled = |text: &str| field(field(text, "some")?, "avg10")?.split(' ').next()?.parse().ok();
        stalled(&root::read(&file)?).ok_or_else(|| format!("{} has no average", file.display()))
    })
}

fn cpu_utilisation(stat: PathBuf) -> Sensor {
    let ticks = Sensor::new(move || {
        // Only the first line is wanted, and the guest times after these eight are counted within them.
        let text = root::read(&stat)?;
        let line = field(&text, "cpu").unwrap_or_default();
        let ticks: Vec<f64> = line.split_whitespace().take(8).map_while(|ticks| ticks.parse().ok()).collect();
        let idle = ticks.get(3..5).ok_or_else(|| format!("{} has no CPU times", stat.display()))?;
        Ok((idle.iter().sum::<f64>(), ticks.iter().sum::<f64>()))
    });
    ticks.change(|before, now, _| match now.1 - before.1 {
        all if all > 0.0 => Ok((100.0 * (1.0 - (now.0 - before.0) / all)).clamp(0.0, 100.0)),
        _ => Err("no clock tick has passed".into()),
    })
}

/// One for each frequency policy, and at most 32, spread evenly: on Arm servers a read can wake the core that it asks.
fn cpu_clocks(root: &Root) -> Vec<(String, Sensor)> {
    let cpus = root.join("sys/devices/system/cpu");
    let mut policies = numbered(cpus.join("cpufreq"), "policy");
    if policies.is_empty() {
        policies = numbered(&cpus, "cpu").into_iter().map(|(cpu, dir)| (cpu, dir.join("cpufreq"))).collect();
        policies.retain(|(_, dir)| dir.exists());
    }
    let step = policies.len().div_ceil(32).max(1);
    let clock = |(cpu, dir): (u32, PathBuf)| (format!("cpu{cpu}"), Sensor::file(dir.join("scaling_cur_freq"), 1e3));
    policies.into_iter().step_by(step).map(clock).collect()
}

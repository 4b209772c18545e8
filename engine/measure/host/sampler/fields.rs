//! The fields of a sample, each with the sensor that fills it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::round::SampleField;
use crate::measure::host::gpu::{Gpu, jetson};
use crate::measure::host::root::{self, Root, field, numbered};
use crate::measure::host::sensor::{Sensor, SensorResult};
use crate::measure::host::{memory, processes, thermal};
use crate::results::record::{GpuSample, HostSample};

/// The value, or null with the reason recorded in `unavailable` under each of `fields`.
fn value_or_reason<T>(
    result: SensorResult<T>,
    fields: &[&str],
    unavailable: &mut BTreeMap<String, String>,
) -> Option<T> {
    result.map_err(|why| unavailable.extend(fields.iter().map(|field| ((*field).to_owned(), why.clone())))).ok()
}

/// To three decimals. No sensor is more precise, and further digits only lengthen the file.
fn rounded(sensor: Sensor) -> Sensor {
    sensor.and_then(|value| Ok((value * 1e3).round() / 1e3))
}

/// The fields of `gpu`, which is at `index` in a sample's list of GPUs.
pub(super) fn of_gpu(root: &Root, gpu: Gpu, index: usize) -> Vec<SampleField> {
    fn gpu_field<T: Send + 'static>(
        index: usize,
        name: &'static str,
        sensor: Sensor<T>,
        slot: fn(&mut GpuSample) -> &mut Option<T>,
    ) -> SampleField {
        SampleField::new(sensor, move |sample, result| {
            let gpu = &mut sample.gpu[index];
            *slot(gpu) = value_or_reason(result, &[name], &mut gpu.unavailable);
        })
    }
    let number = |name, sensor, slot| gpu_field(index, name, rounded(sensor), slot);
    vec![
        number("sm_clock_mhz", gpu.sm_clock_mhz, |gpu| &mut gpu.sm_clock_mhz),
        number("mem_clock_mhz", gpu.mem_clock_mhz, |gpu| &mut gpu.mem_clock_mhz),
        number("temp_c", gpu.temp_c, |gpu| &mut gpu.temp_c),
        number("power_w", gpu.power_w, |gpu| &mut gpu.power_w),
        number("util_gpu_pct", gpu.util_gpu_pct, |gpu| &mut gpu.util_gpu_pct),
        number("util_mem_pct", gpu.util_mem_pct, |gpu| &mut gpu.util_mem_pct),
        number("fan_pct", gpu.fan_pct, |gpu| &mut gpu.fan_pct),
        gpu_field(index, "clock_event_names", gpu.clock_events, |gpu| &mut gpu.clock_event_names),
        SampleField::new(gpu.memory, move |sample, result| {
            let gpu = &mut sample.gpu[index];
            let memory = value_or_reason(result, &["mem_used_bytes", "mem_total_bytes"], &mut gpu.unavailable);
            (gpu.mem_used_bytes, gpu.mem_total_bytes) = memory.map(|memory| (memory.used, memory.total)).unzip();
        }),
        gpu_field(index, "processes", processes::identify(root, gpu.clients), |gpu| &mut gpu.processes),
        number("energy_mj", gpu.energy_mj, |gpu| &mut gpu.energy_mj),
    ]
}

pub(super) fn of_host(root: &Root) -> Vec<SampleField> {
    let number = |name: &'static str, sensor, slot: fn(&mut HostSample) -> &mut Option<f64>| {
        SampleField::new(rounded(sensor), move |sample, result| {
            *slot(&mut sample.host) = value_or_reason(result, &[name], &mut sample.host.unavailable);
        })
    };
    let each = |map: &'static str, sensors: Vec<(String, Sensor)>, slot: fn(&mut HostSample) -> &mut BTreeMap<_, _>| {
        sensors.into_iter().map(move |(name, sensor)| {
            let path = format!("{map}.{name}");
            SampleField::new(rounded(sensor), move |sample, result| {
                let value = value_or_reason(result, &[&path], &mut sample.host.unavailable);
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

fn host_memory(root: Root) -> SampleField {
    const FIELDS: [&str; 4] = ["mem_total_bytes", "mem_available_bytes", "page_cache_bytes", "swap_used_bytes"];
    let sensor = Sensor::new(move || memory::whole_host(&root).map_err(|error| error.to_string()));
    SampleField::new(sensor, |sample, result| {
        let host = &mut sample.host;
        if let Some(memory) = value_or_reason(result, &FIELDS, &mut host.unavailable) {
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

/// One for each frequency policy, and at most 32, spread evenly: on Arm servers a read can wake the core whose clock it
/// reads.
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

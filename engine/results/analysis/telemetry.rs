//! `samples.jsonl`, reduced for each device to what the findings and the timeline need.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::Outline;
use crate::base::model::DeviceInfo;
use crate::base::stats::Thinned;
use crate::results::record::{self, BUSY_PCT, Event, GpuSample, ProcessKind};
use crate::results::store;

/// Past this many periods of throttling, each new one extends the last.
const MAX_PERIODS: usize = 50_000;
const MAX_OTHER_PROCESSES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SensorValues {
    pub at_s: f64,
    pub sm_clock_mhz: Option<f64>,
    pub power_w: Option<f64>,
    pub temp_c: Option<f64>,
}

/// A stretch of samples with the same reasons. It reaches halfway to the samples on either side.
#[derive(Debug, Clone)]
pub struct ThrottlePeriod {
    pub from_s: f64,
    pub to_s: f64,
    pub reasons: BTreeSet<String>,
    pub lowest_mhz: Option<f64>,
    pub hottest_c: Option<f64>,
}

pub struct DeviceTelemetry {
    readings: Thinned<SensorValues>,
    /// Taken while the device was busy and gave no reason for throttling.
    pub busy: Thinned<SensorValues>,
    throttle_periods: Vec<ThrottlePeriod>,
    /// Each reading's time and watts. `None` in a run that has no use for them all.
    power: Option<Vec<(f64, f64)>>,
    /// When the last sample was taken, and whether it was throttled.
    last: Option<(f64, bool)>,
    /// Someone has set or locked the clocks.
    pub clocks_set: bool,
    pub reasons_known: bool,
    /// Other compute processes, by pid.
    pub other_processes: BTreeMap<u32, String>,
    /// By field: null once it has been read, else why it has not.
    unseen: BTreeMap<&'static str, Option<String>>,
}

/// One for each of the outline's devices, and at least one.
pub fn read(records: store::Records, outline: &Outline) -> Result<Vec<DeviceTelemetry>, store::Error> {
    let keeps_power = outline.entries().iter().any(|entry| entry.spec.measures_server);
    let mut telemetry: Vec<DeviceTelemetry> =
        (0..outline.devices.len().max(1)).map(|_| DeviceTelemetry::new(keeps_power)).collect();
    let sole = telemetry.len() == 1;
    for record in records {
        let record = record?;
        let Event::Sample(sample) = &record.event else { continue };
        for (at, sensors) in telemetry.iter_mut().enumerate() {
            let device = outline.devices.get(at);
            let own = sample.gpu.iter().find(|gpu| device.is_some_and(|device| is_of(gpu, device)));
            let nameless = || {
                let has_identity = device.is_some_and(|device| device.uuid.is_some() || device.pci.is_some());
                sample.gpu.first().filter(|gpu| sole && !(has_identity && (gpu.uuid.is_some() || gpu.pci.is_some())))
            };
            if let Some(gpu) = own.or_else(nameless) {
                sensors.add(outline.time_of(&record), gpu);
            }
        }
    }
    Ok(telemetry)
}

fn is_of(gpu: &GpuSample, device: &DeviceInfo) -> bool {
    match (&gpu.uuid, &device.uuid, gpu.pci, device.pci) {
        (Some(sampled), Some(measured), ..) => sampled == measured,
        (.., Some(sampled), Some(measured)) => sampled == measured,
        _ => gpu.index == device.index && gpu.name == device.name,
    }
}

/// The lower or higher of two readings, either of which may be missing.
pub fn extreme(a: Option<f64>, b: Option<f64>, pick: fn(f64, f64) -> f64) -> Option<f64> {
    a.into_iter().chain(b).reduce(pick)
}

impl DeviceTelemetry {
    fn new(keeps_power: bool) -> Self {
        Self {
            power: keeps_power.then(Vec::new),
            readings: Thinned::new(600),
            busy: Thinned::new(1024),
            throttle_periods: Vec::new(),
            last: None,
            clocks_set: false,
            reasons_known: false,
            other_processes: BTreeMap::new(),
            unseen: BTreeMap::new(),
        }
    }

    fn add(&mut self, at_s: f64, gpu: &GpuSample) {
        let reading = SensorValues { at_s, sm_clock_mhz: gpu.sm_clock_mhz, power_w: gpu.power_w, temp_c: gpu.temp_c };
        self.readings.push(reading);
        self.power.iter_mut().for_each(|all| all.extend(gpu.power_w.map(|watts| (at_s, watts))));
        let names = || gpu.clock_event_names.iter().flatten();
        let reasons: BTreeSet<String> = names().filter(|name| record::is_throttling(name)).cloned().collect();
        self.reasons_known |= gpu.clock_event_names.is_some();
        self.clocks_set |= names().any(|name| name == "applications_clocks_setting");
        if reasons.is_empty() && gpu.util_gpu_pct.is_some_and(|util| util >= BUSY_PCT) {
            self.busy.push(reading);
        }
        self.add_reasons(reading, reasons);

        let others =
            gpu.processes.iter().flatten().filter(|process| !process.own && process.kind == ProcessKind::Compute);
        for process in others.take(MAX_OTHER_PROCESSES.saturating_sub(self.other_processes.len())) {
            self.other_processes.entry(process.pid).or_insert_with(|| process.to_string());
        }
        let fields = [
            ("sm_clock_mhz", "the clock", gpu.sm_clock_mhz.is_some()),
            ("power_w", "the power", gpu.power_w.is_some()),
            ("temp_c", "the temperature", gpu.temp_c.is_some()),
            ("clock_event_names", "the throttle reasons", gpu.clock_event_names.is_some()),
        ];
        for (field, words, seen) in fields {
            let why = || Some(gpu.unavailable.get(field).map_or("no reading came", String::as_str).to_owned());
            self.unseen.entry(words).or_insert_with(why).take_if(|_| seen);
        }
    }

    fn add_reasons(&mut self, now: SensorValues, reasons: BTreeSet<String>) {
        let (last_s, was_throttled) = self.last.replace((now.at_s, !reasons.is_empty())).unwrap_or((now.at_s, false));
        let halfway = (last_s + now.at_s) / 2.0;
        let full = self.throttle_periods.len() >= MAX_PERIODS;
        match self.throttle_periods.last_mut() {
            Some(period) if !reasons.is_empty() && (full || was_throttled && period.reasons == reasons) => {
                period.to_s = now.at_s;
                period.reasons.extend(reasons);
                period.lowest_mhz = extreme(period.lowest_mhz, now.sm_clock_mhz, f64::min);
                period.hottest_c = extreme(period.hottest_c, now.temp_c, f64::max);
            }
            last => {
                if let Some(period) = last.filter(|_| was_throttled) {
                    period.to_s = halfway;
                }
                if !reasons.is_empty() {
                    let (lowest_mhz, hottest_c) = (now.sm_clock_mhz, now.temp_c);
                    self.throttle_periods.push(ThrottlePeriod {
                        from_s: halfway,
                        to_s: now.at_s,
                        reasons,
                        lowest_mhz,
                        hottest_c,
                    });
                }
            }
        }
    }

    /// The periods of throttling that touch this stretch of time.
    pub fn throttle_periods(&self, from_s: f64, to_s: f64) -> &[ThrottlePeriod] {
        let later = &self.throttle_periods[self.throttle_periods.partition_point(|period| period.to_s < from_s)..];
        &later[..later.partition_point(|period| period.from_s <= to_s)]
    }

    /// The readings of the power in this stretch of time. `None` if the whole run has none.
    pub fn power_w(&self, from_s: f64, to_s: f64) -> Option<Vec<f64>> {
        let all = self.power.as_ref().filter(|all| !all.is_empty())?;
        let later = &all[all.partition_point(|(at_s, _)| *at_s < from_s)..];
        Some(later.iter().take_while(|(at_s, _)| *at_s <= to_s).map(|(_, watts)| *watts).collect())
    }

    pub fn readings(&self) -> Vec<SensorValues> {
        self.readings.kept().to_vec()
    }

    /// What no sample of this GPU could read, each with its reason.
    pub fn unread_sensors(&self, device: &DeviceInfo) -> Vec<String> {
        if !device.is_gpu() {
            return vec![format!("a GPU's clock, power and temperature: {} is not a GPU", device.name)];
        }
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (what, why) in self.unseen.iter().filter_map(|(what, why)| Some((*what, why.as_deref()?))) {
            by_reason.entry(why).or_default().push(what);
        }
        if self.readings.seen() == 0 {
            by_reason.insert("no sample was taken", vec!["the clock, power, temperature and throttle reasons"]);
        }
        by_reason.into_iter().map(|(why, what)| format!("{} of {}: {why}", what.join(", "), device.name)).collect()
    }
}

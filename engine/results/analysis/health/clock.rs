//! The rules on a GPU's clock: stuck low, or held down by the hardware.

use super::super::figures::default_clock_mhz;
use super::outcome::{Fault, NOT_LOADED, Outcome};
use super::subject::Gpu;
use crate::base::lists::unique;
use crate::base::model::{Finding, LOW_CLOCK_SHARE, Severity};
use crate::base::stats::median;
use crate::base::units::format_number;
use crate::results::record::{GpuReading, is_throttling};

/// Stuck boards run at 513 to 799 MHz, and the caps that owners set are all above this.
const GB10_STUCK_BELOW_MHZ: f64 = 850.0;
/// A stuck GB10 draws less than this. Any other GPU draws less than this share of its limit, and a capped one more.
const GB10_STUCK_BELOW_W: f64 = 40.0;
const STUCK_POWER_SHARE: f64 = 0.35;
/// Some drivers declare only a peak clock, which healthy work is often far under.
const LOW_SHARE_OF_PEAK: f64 = 0.35;

const HOT_C: f64 = 85.0;

const STUCK: Fault = Fault {
    code: Finding::CLOCK_STUCK_LOW,
    cure: "Look for a locked clock (\"nvidia-smi -rgc\" releases one) or a power-saving mode. Failing that, shut down, \
           unplug the mains for a minute, and start again.",
    source: "Blackwellboy/model-serving-minefield#55; thatcooperguy/NVCheckup",
};
const STUCK_GB10: Fault =
    Fault { cure: "A reboot does not clear it: shut down, unplug the mains for a minute, and start again.", ..STUCK };
const POWER_BRAKE: Fault = Fault {
    code: Finding::POWER_BRAKE,
    cure: "The server asks for it, not the GPU: check the power supplies, their cables and the BMC's log.",
    source: "NVIDIA/NVSentinel#1668",
};
const THROTTLED: Fault = Fault {
    code: Finding::THROTTLED,
    cure: "Check the fan, the airflow and the room, and then the power supply and its cables.",
    source: "NVIDIA's nvml.h, on clock event reasons",
};

fn reasons(reading: &GpuReading) -> impl Iterator<Item = &String> {
    reading.clock_event_names.iter().flatten()
}

/// The readings at which it was busy and not throttled, and whether one of them alone can be trusted. A sample may
/// show a clock that is still rising, but a series reads it after its warm-up.
fn at_work(gpu: &Gpu) -> (Vec<GpuReading>, bool) {
    let is_calm = |(from_s, to_s): (f64, f64)| {
        gpu.sensors.iter().all(|sensors| sensors.throttle_periods(from_s - 1.0, to_s + 1.0).is_empty())
    };
    let series = gpu.groups.iter().flat_map(|group| &group.members).filter(|(_, series)| is_calm(series.span));
    let own = series.filter_map(|(_, series)| series.stats.as_ref().filter(|stats| stats.loaded)?.sm_clock_mhz);
    let mut all = Vec::from_iter(own.map(|clock| GpuReading { sm_clock_mhz: Some(clock), ..GpuReading::default() }));
    let has_series = !all.is_empty();
    all.extend(gpu.sensors.iter().flat_map(|sensors| sensors.busy.kept()).map(|it| GpuReading {
        sm_clock_mhz: it.sm_clock_mhz,
        power_w: it.power_w,
        temp_c: it.temp_c,
        ..GpuReading::default()
    }));
    // A desktop can keep AMD's or Intel's GPU busy at a low clock, so only NVIDIA's is judged by others' work.
    let by_others = gpu.busy_readings().iter().filter(|_| gpu.is_read_through("nvml") || gpu.is_read_through("jetson"));
    let explains = |reading: &GpuReading, name: &str| match name {
        "sw_power_cap" if gpu.is_board("gb10") => reading.power_w.is_none_or(|watts| watts >= GB10_STUCK_BELOW_W),
        _ => name == "gpu_idle" || is_throttling(name),
    };
    all.extend(by_others.filter(|reading| !reasons(reading).any(|name| explains(reading, name))).cloned());
    all.retain(|reading| reading.sm_clock_mhz.is_some_and(|clock| clock > 0.0));
    (all, has_series)
}

/// How its owner has capped it, if they have.
fn owners_cap(gpu: &Gpu, clock_mhz: f64, power_w: Option<f64>) -> Option<String> {
    let is_set = gpu.sensors.iter().any(|sensors| sensors.clocks_set)
        || gpu.readings().iter().flat_map(reasons).any(|name| name == "applications_clocks_setting");
    let level = gpu.setting("performance_level").and_then(|it| it.as_str()).filter(|level| *level != "auto");
    let mode = gpu.number("max_sm_clock_mhz").filter(|most| gpu.is_read_through("jetson") && clock_mhz >= 0.9 * most);
    let limit = gpu.number("power_limit_w").filter(|_| !gpu.is_board("gb10"));
    let drawn = power_w.zip(limit).filter(|(watts, limit)| *watts >= STUCK_POWER_SHARE * limit);
    (is_set.then(|| "its clocks are set by hand, which \"nvidia-smi -rgc\" and \"nvidia-smi -rac\" undo".to_owned()))
        .or(level.map(|level| format!("its performance level is set to {level}")))
        .or(mode.map(|_| "its power mode allows no more, as \"nvpmodel -q\" shows".to_owned()))
        .or(drawn.map(|(watts, _)| format!("its clock seems locked: it drew {watts:.0} W, which a stuck GPU does not")))
}

pub fn under_load(gpu: &Gpu) -> Outcome {
    let (readings, has_series) = at_work(gpu);
    let typical = |readings: &[&GpuReading], read: fn(&GpuReading) -> Option<f64>| {
        median(&Vec::from_iter(readings.iter().filter_map(|reading| read(reading))))
    };
    let Some(usual) = typical(&Vec::from_iter(&readings), |it| it.sm_clock_mhz) else {
        if let Some(first @ GpuReading { sm_clock_mhz: Some(clock), .. }) = gpu.busy_readings().first()
            && let Some(reason) = reasons(first).next()
        {
            return Outcome::Passed(format!("{} MHz while busy, for the reason {reason}", format_number(*clock)));
        }
        return match gpu.sensors.iter().any(|it| !it.throttle_periods(f64::MIN, f64::MAX).is_empty()) {
            true => Outcome::Passed("it gave a reason whenever it lowered its clock".into()),
            false if gpu.groups.is_empty() => Outcome::unchecked(NOT_LOADED),
            false => Outcome::unchecked(gpu.why_no("sm_clock_mhz").map_or(NOT_LOADED, String::as_str)),
        };
    };
    let Some(default) = gpu.default_clock_mhz() else {
        return Outcome::unchecked(format!(
            "it ran at {} MHz, and declares no clock to hold that against",
            format_number(usual)
        ));
    };
    let is_peak = default_clock_mhz(gpu.info).is_none() && gpu.number("default_sm_clock_mhz").is_none();
    let limit = match is_peak && !gpu.is_read_through("jetson") {
        _ if gpu.is_board("gb10") => GB10_STUCK_BELOW_MHZ,
        true => LOW_SHARE_OF_PEAK * default,
        false => LOW_CLOCK_SHARE * default,
    };
    let low = Vec::from_iter(readings.iter().filter(|reading| reading.sm_clock_mhz < Some(limit)));
    let is_always = low.len() == readings.len() && (low.len() > 1 || has_series);
    let is_often = low.len() >= 3 && low.len() * 4 >= readings.len();
    let what = if is_peak { "maximum" } else { "default" };
    let against =
        |clock| format!("{} MHz while busy, against a {what} of {} MHz", format_number(clock), format_number(default));
    let Some(clock) = typical(&low, |it| it.sm_clock_mhz).filter(|_| is_always || is_often) else {
        return Outcome::Passed(against(usual.round()));
    };
    if let Some(cap) = owners_cap(gpu, clock, typical(&low, |it| it.power_w)) {
        let message = format!("{} ran at {}, since {cap}.", gpu.name, against(clock.round()));
        return Finding::new(Finding::CLOCK_CAPPED, Severity::Note, message).into();
    }
    let state = [(typical(&low, |it| it.temp_c), "°C"), (typical(&low, |it| it.power_w), "W")];
    let state =
        Vec::from_iter(state.iter().filter_map(|(value, unit)| Some(format!("{:.0} {unit}", (*value)?)))).join(" and ");
    let knows_reasons =
        gpu.sensors.iter().any(|it| it.reasons_known) || gpu.readings().iter().any(|it| it.clock_event_names.is_some());
    let evidence = format!(
        "It ran at {}{}, and {}.",
        against(clock.round()),
        if state.is_empty() { state } else { format!(", at {state}") },
        match low.iter().flat_map(|reading| reasons(reading)).any(|name| name == "sw_power_cap") {
            true => "gave its power cap as the reason, which so little power cannot reach",
            false if knows_reasons => "gave no throttle reason",
            false => "its throttle reasons could not be read",
        },
    );
    let fault = if gpu.is_board("gb10") { STUCK_GB10 } else { STUCK };
    fault.found(Severity::Warn, format!("{} is stuck at a low clock", gpu.name), evidence).into()
}

/// Throttling during the run's own launches has a finding that names them. This adds what was seen outside them.
pub fn throttling(gpu: &Gpu) -> Outcome {
    let periods = gpu.sensors.iter().flat_map(|sensors| sensors.throttle_periods(f64::MIN, f64::MAX));
    let seen = unique(periods.flat_map(|period| &period.reasons).chain(gpu.readings().iter().flat_map(reasons)));
    let clock = gpu.readings().first().and_then(|reading| reading.sm_clock_mhz);
    let at = clock.map(|clock| format!(", at {} MHz", format_number(clock))).unwrap_or_default();
    if let Some(brake) = seen.iter().find(|name| name.contains("power_brake")) {
        let summary = format!("{} is held down by the power brake", gpu.name);
        return POWER_BRAKE.found(Severity::Warn, summary, format!("It gives the throttle reason {brake}{at}.")).into();
    }
    let is_fault = |name: &&String| name.contains("thermal") || *name == "hw_slowdown";
    let before = gpu.readings();
    // At rest, some laptops give the software's reason whatever their temperature.
    let is_hot =
        |first: &GpuReading, name: &str| first.is_busy() || name.starts_with("hw_") || first.temp_c > Some(HOT_C);
    let lasts = |name: &&String| before.len() > 1 && before.iter().all(|it| reasons(it).any(|other| other == *name));
    let lasting =
        before.first().and_then(|first| reasons(first).filter(is_fault).filter(lasts).find(|it| is_hot(first, it)));
    match (lasting, seen.iter().copied().find(is_fault)) {
        (Some(name), _) => {
            let heat = before[0].temp_c.map(|degrees| format!(" and {degrees:.0} °C")).unwrap_or_default();
            let evidence = format!("Before any work of ours it gave the throttle reason {name}{at}{heat}.");
            THROTTLED.found(Severity::Warn, format!("{} is throttled", gpu.name), evidence).into()
        }
        (_, Some(name)) if gpu.groups.is_empty() => {
            Outcome::Passed(format!("it gave {name}, but not while hot or for long"))
        }
        (_, Some(_)) => Outcome::NotApplicable,
        _ => match gpu.why_no("clock_event_names").filter(|_| gpu.sensors.iter().all(|it| !it.reasons_known)) {
            Some(why) => Outcome::unchecked(why),
            None => Outcome::Passed("no power brake, and no slowdown for heat".into()),
        },
    }
}

//! Findings on the launches within a series, which one median would hide.

use super::super::figures::{default_clock_mhz, is_compute};
use super::super::outline::{Outline, Step};
use super::super::results::Group;
use super::super::series::{LEAST_DRIFT, LEAST_MODE_GAP, Series, Throttling};
use super::super::telemetry::{DeviceTelemetry, extreme};
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{Finding, IDLE, LOW_CLOCK_SHARE, Severity};
use crate::base::units::{format_number, format_quantity};

/// The host's timing is noisier than the device's, so there a gap or a drift must be this many times as large.
const HOST_FACTOR: f64 = 3.0;
/// Modes closer than this may be two steps of a coarse timer.
const LEAST_GAP_NS: f64 = 3000.0;
const POWER_CAP: &str = "sw_power_cap";

pub fn throttling(outline: &Outline, groups: &mut [Group]) -> Vec<Finding> {
    let mut throttle_periods = Vec::new();
    for group in groups.iter_mut().filter(|group| group.result.median.is_some()) {
        let hit = |(step, series): &(&'_ Step, &'_ Series)| {
            Some((step.repeat, step.device, series.launches, series.throttling.clone()?))
        };
        let hits: Vec<_> = group.members.iter().filter_map(hit).collect();
        let Some((repeat, device, launches, first)) = hits.first() else { continue };
        let mut all = Throttling::default();
        for (.., throttling) in &hits {
            all.reasons.extend(throttling.reasons.iter().cloned());
            all.lowest_mhz = extreme(all.lowest_mhz, throttling.lowest_mhz, f64::min);
            all.hottest_c = extreme(all.hottest_c, throttling.hottest_c, f64::max);
        }
        // A card is built to run matrix work at its power cap, and touches it in other work with little loss of clock.
        let default = outline.devices.get(*device).and_then(default_clock_mhz);
        let deep = all.lowest_mhz.zip(default).is_some_and(|(lowest, default)| lowest < LOW_CLOCK_SHARE * default);
        let by_design =
            all.reasons.iter().all(|reason| reason == POWER_CAP) && (is_compute(&group.result.unit) || !deep);
        group.result.flags.push(if by_design { "power_cap" } else { "throttled" }.into());
        let which = format!(
            "{}, launches {} to {} of {launches} in repeat {repeat}{}",
            group.result.title(),
            first.first_rep,
            first.last_rep,
            if hits.len() > 1 { format!(" and some in {} more", hits.len() - 1) } else { String::new() }
        );
        throttle_periods.push((
            (all.reasons.iter().cloned().collect::<Vec<_>>(), by_design),
            (group.result.entry.clone(), which, all),
        ));
    }
    grouped(throttle_periods)
        .into_iter()
        .map(|((reasons, by_design), hits)| throttled(&reasons, by_design, &hits))
        .collect()
}

fn throttled(reasons: &[String], by_design: bool, hits: &[(String, String, Throttling)]) -> Finding {
    let lowest = hits.iter().filter_map(|(.., all)| all.lowest_mhz).reduce(f64::min);
    let hottest = hits.iter().filter_map(|(.., all)| all.hottest_c).reduce(f64::max);
    let depth = lowest.map(|clock| format!(", down to {} MHz", format_number(clock))).unwrap_or_default()
        + &hottest.map(|temperature| format!(", at up to {temperature:.0} °C")).unwrap_or_default();
    if by_design {
        let entries: Vec<String> = unique(hits.iter().map(|hit| hit.0.clone()));
        let message = format!(
            "The GPU reached its power cap ({POWER_CAP}) in {}{depth}: {}. That is normal under heavy load, and the \
             launches are kept.",
            some_of(&entries, ", "),
            hits[0].1
        );
        return Finding::new("power_cap", Severity::Note, message);
    }
    let any = |words: &[&str]| reasons.iter().any(|reason| words.iter().any(|word| reason.contains(word)));
    let next = if any(&["thermal", "prochot", "temp"]) {
        "The device is too hot: check its fan, its airflow and the room, or settle by temperature between steps."
    } else if any(&["brake", "hw_slowdown", "over_current", "overcurrent"]) {
        "The hardware cut the clock to protect itself: check the power supply, its cables and the cooling."
    } else {
        "A power limit or power mode holds it down: compare the limit in env.json with the board's default."
    };
    let which: Vec<String> = hits.iter().map(|hit| hit.1.clone()).collect();
    let message = format!(
        "Throttled by {}{depth}: {}. The launches are kept. {next}",
        reasons.join(" and "),
        some_of(&which, "; ")
    );
    Finding::new("throttled", Severity::Warn, message)
}

fn on_host(series: &Series) -> bool {
    series.stats.as_ref().is_some_and(|stats| stats.clock == "host")
}

fn two_modes(series: &Series) -> Option<String> {
    let modes = series.modes.as_ref()?;
    let gap = modes.high / modes.low - 1.0;
    let material = match (on_host(series), modes.in_blocks) {
        (false, true) => true,
        (true, false) => false,
        _ => gap >= HOST_FACTOR * LEAST_MODE_GAP,
    };
    let resolved = series.launch_ns.is_none_or(|launch_ns| launch_ns * gap >= LEAST_GAP_NS);
    let pattern = match modes.switches {
        1 => "switching once".to_owned(),
        switches if modes.in_blocks => format!("in {} blocks", switches + 1),
        _ => "launch by launch".to_owned(),
    };
    let (low, high) = (format_number(modes.low), format_quantity(modes.high, &series.unit));
    (material && resolved)
        .then(|| format!("runs at {low} ({:.0}% of launches) and {high}, {pattern}", modes.low_share * 100.0))
}

fn drift(series: &Series) -> Option<String> {
    let drift = series.drift.filter(|_| series.modes.is_none())?;
    let moved = drift.to / drift.from - 1.0;
    let (from, to) = (format_number(drift.from), format_quantity(drift.to, &series.unit));
    (!on_host(series) || moved.abs() >= HOST_FACTOR * LEAST_DRIFT)
        .then(|| format!("moves from {from} to {to} ({:+.0}%)", moved * 100.0))
}

/// Whether throttling, which is told of by itself, accounts for a change of rate.
fn explained(step: &Step, series: &Series, telemetry: &[DeviceTelemetry]) -> bool {
    let near = telemetry
        .get(step.device)
        .is_some_and(|sensors| !sensors.throttle_periods(series.span.0, series.span.1).is_empty());
    // Matrix work meets the power cap within a fraction of a second, which the sampler can miss.
    let change = series.modes.as_ref().map(|modes| modes.low / modes.high).or(series.drift.map(|it| it.to / it.from));
    near || is_compute(&series.unit) && change.is_some_and(|ratio| (0.8..1.0).contains(&ratio))
}

pub fn shapes(groups: &mut [Group], telemetry: &[DeviceTelemetry]) -> Vec<Finding> {
    type Describe = fn(&Series) -> Option<String>;
    let kinds: [(&str, Describe); 2] = [("two_modes", two_modes), ("drift", drift)];
    let mut seen = Vec::new();
    // A figure that describes the device, with no better or worse, may take any shape.
    for group in groups.iter_mut().filter(|group| group.result.median.is_some() && group.result.better.is_some()) {
        for (kind, describe) in kinds {
            let hits: Vec<_> =
                group.members.iter().filter_map(|(step, series)| Some((step, series, describe(series)?))).collect();
            // The host's scheduler disturbs a series now and then, so one that the host timed must show it in most repeats.
            let Some((_, first, _)) = hits.first() else { continue };
            if on_host(first) && hits.len() * 2 <= group.members.len() {
                continue;
            }
            group.result.flags.push(kind.into());
            let Some((.., what)) = hits.iter().find(|(step, series, _)| !explained(step, series, telemetry)) else {
                continue;
            };
            let result = &group.result;
            // What the host times while the device rests, such as its own waking, follows the host's scheduler.
            let hosts_own = on_host(first) && first.stats.as_ref().is_some_and(|stats| !stats.loaded);
            let disturbed = hosts_own || result.shared || result.condition != IDLE || result.on_gpu == Some(false);
            let repeats = format!(", in {} of {} repeats", hits.len(), group.members.len());
            let repeats = if group.members.len() > 1 { repeats.as_str() } else { "" };
            seen.push(((kind, disturbed), format!("{} {what}{repeats}", result.title())));
        }
    }
    let finding = |((kind, disturbed), what): ((&str, bool), Vec<String>)| {
        let (title, next) = match (kind, disturbed) {
            ("two_modes", true) => {
                ("Two modes", "No one median describes it. Other work on the machine is the likely cause.")
            }
            ("two_modes", false) => (
                "Two modes",
                "No one median describes it, and no throttling was seen. A power state or another client may be \
                 switching: see the plot of launches, and run again after a power cycle.",
            ),
            (_, true) => ("Drift", "Other work on the machine is the likely cause."),
            (_, false) => (
                "Drift",
                "Its median depends on how long it ran. Heat or a clock still settling is likely: see the timeline, and \
                 add a settle or more seconds.",
            ),
        };
        let severity = if disturbed { Severity::Note } else { Severity::Warn };
        Finding::new(kind, severity, format!("{title}: {}. {next}", some_of(&what, "; ")))
    };
    grouped(seen).into_iter().map(finding).collect()
}

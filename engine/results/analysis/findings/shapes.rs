//! Findings on two modes or a drift among the launches of a series, which one median would hide.

use super::super::figures::is_compute;
use super::super::outline::{Outline, RecordedStep};
use super::super::results::Group;
use super::super::series::{MIN_DRIFT, MIN_MODE_GAP, Series};
use super::super::telemetry::DeviceTelemetry;
use crate::base::lists::grouped;
use crate::base::model::{Better, Clock, Evidence, Finding, IDLE, Severity};
use crate::base::units::Scaled;
use crate::results::record::{Flag, RunResult};

/// The host's timing is noisier than the device's, so there a gap or a drift must be this many times as large.
const HOST_FACTOR: f64 = 3.0;
/// Modes closer than this may be two steps of a coarse timer.
const MIN_GAP_NS: f64 = 3000.0;
/// A single repeat shows that two modes recur if it passes between them this often.
const MIN_SWITCHES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Shape {
    TwoModes,
    Drift,
}

/// What a shape most likely comes from, which decides its severity and advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Cause {
    OtherWork,
    /// It came once, or is a change for the better.
    Chance,
    Device {
        is_gb10: bool,
    },
}

pub fn find(outline: &Outline, groups: &mut [Group], telemetry: &[DeviceTelemetry]) -> Vec<Finding> {
    let mut seen = Vec::new();
    // A figure that describes the device, with no better or worse, may take any shape.
    for group in groups.iter_mut().filter(|group| group.result.median.is_some() && group.result.better.is_some()) {
        for shape in [Shape::TwoModes, Shape::Drift] {
            let describe = if shape == Shape::TwoModes { two_modes } else { drift };
            let hits: Vec<_> =
                group.members.iter().filter_map(|(step, series)| Some((*step, *series, describe(series)?))).collect();
            // The host's scheduler disturbs a series now and then, so one that the host timed must show it in most repeats.
            if hits.first().is_none_or(|(_, first, _)| on_host(first) && hits.len() * 2 <= group.members.len()) {
                continue;
            }
            group.result.flags.push(if shape == Shape::TwoModes { Flag::TwoModes } else { Flag::Drift });
            let (result, repeats) = (&group.result, group.members.len());
            let hits: Vec<_> = hits.iter().filter(|(step, series, _)| !explained(step, series, telemetry)).collect();
            // A minor result, or one that is uneven on healthy hardware, gets the flag and no finding.
            let Some((step, series, what)) = hits.first().filter(|_| result.matters() && !result.is_uneven()) else {
                continue;
            };
            let switches_often = || series.modes.as_ref().is_none_or(|modes| modes.switches >= MIN_SWITCHES);
            let recurs = if repeats > 1 { hits.len() > 1 } else { switches_often() };
            let cause = match outline.devices.get(step.device) {
                _ if is_disturbed(result, series) => Cause::OtherWork,
                _ if !recurs || shape == Shape::Drift && improves(result, series) => Cause::Chance,
                device => Cause::Device { is_gb10: device.is_some_and(|device| device.name.contains("GB10")) },
            };
            let repeats = if repeats > 1 { format!(", in {} of {repeats} repeats", hits.len()) } else { String::new() };
            seen.push(((shape, cause), Evidence { subject: result.title(), seen: format!("{what}{repeats}") }));
        }
    }
    grouped(seen).into_iter().map(|((shape, cause), what)| finding(shape, cause, what)).collect()
}

fn finding(shape: Shape, cause: Cause, what: Vec<Evidence>) -> Finding {
    let advice = match (shape, cause) {
        (_, Cause::OtherWork) => "Other work on the machine is the likely cause.",
        (_, Cause::Chance) => "There is nothing to do about it.",
        (Shape::TwoModes, Cause::Device { is_gb10: true }) => {
            "No one median describes it, and no throttling was seen. Owners report this as a stuck power state: shut \
             down, unplug the mains for a minute, and start again."
        }
        (Shape::TwoModes, Cause::Device { is_gb10: false }) => {
            "No one median describes it, and no throttling was seen. Look for another client of the GPU, such as a \
             display, and at the clock in the timeline."
        }
        (Shape::Drift, Cause::Device { .. }) => {
            "Its median depends on how long it ran. Heat or a clock still settling is likely: see the timeline, and \
             add a settle or more seconds."
        }
    };
    let title = match shape {
        Shape::TwoModes => "Two modes: the same work runs at two different speeds",
        Shape::Drift => "Drift: the speed changed while it was measured",
    };
    let severity = if matches!(cause, Cause::Device { .. }) { Severity::Warn } else { Severity::Note };
    let message = format!("{title}. {advice} Seen in: {}.", Evidence::in_a_line(&what));
    Finding::new(shape.into(), severity, message).with_parts(title, what, advice)
}

fn is_disturbed(result: &RunResult, series: &Series) -> bool {
    // What the host times while the device rests, such as its own waking, follows the host's scheduler.
    let hosts_own = on_host(series) && series.stats.as_ref().is_some_and(|stats| !stats.loaded);
    hosts_own || result.shared || result.condition != IDLE || result.on_gpu == Some(false)
}

fn improves(result: &RunResult, series: &Series) -> bool {
    series.drift.is_some_and(|drift| (drift.to > drift.from) == (result.better == Some(Better::Higher)))
}

fn on_host(series: &Series) -> bool {
    series.stats.as_ref().is_some_and(|stats| stats.clock == Clock::Host)
}

fn two_modes(series: &Series) -> Option<String> {
    let modes = series.modes.as_ref()?;
    let gap = modes.high / modes.low - 1.0;
    let material = match (on_host(series), modes.in_blocks) {
        (false, true) => true,
        (true, false) => false,
        _ => gap >= HOST_FACTOR * MIN_MODE_GAP,
    };
    let resolved = series.launch_ns.is_none_or(|launch_ns| launch_ns * gap >= MIN_GAP_NS);
    let pattern = match modes.switches {
        1 => "switching once".to_owned(),
        switches if modes.in_blocks => format!("in {} blocks", switches + 1),
        _ => "launch by launch".to_owned(),
    };
    let scaled = Scaled::to_fit(modes.high, &series.unit);
    let (low, high) = (scaled.number(modes.low), scaled.quantity(modes.high));
    (material && resolved)
        .then(|| format!("runs at {low} ({:.0}% of launches) and {high}, {pattern}", modes.low_share * 100.0))
}

fn drift(series: &Series) -> Option<String> {
    let drift = series.drift.filter(|_| series.modes.is_none())?;
    let moved = drift.to / drift.from - 1.0;
    let scaled = Scaled::to_fit(drift.to, &series.unit);
    let (from, to) = (scaled.number(drift.from), scaled.quantity(drift.to));
    (!on_host(series) || moved.abs() >= HOST_FACTOR * MIN_DRIFT)
        .then(|| format!("moves from {from} to {to} ({:+.0}%)", moved * 100.0))
}

/// Whether throttling, which has a finding of its own, accounts for a change of rate.
fn explained(step: &RecordedStep, series: &Series, telemetry: &[DeviceTelemetry]) -> bool {
    let near = telemetry
        .get(step.device)
        .is_some_and(|sensors| !sensors.throttle_periods(series.span.0, series.span.1).is_empty());
    // Matrix work meets the power cap within a fraction of a second, which the sampler can miss.
    let change = series.modes.as_ref().map(|modes| modes.low / modes.high).or(series.drift.map(|it| it.to / it.from));
    near || is_compute(&series.unit) && change.is_some_and(|ratio| (0.8..1.0).contains(&ratio))
}

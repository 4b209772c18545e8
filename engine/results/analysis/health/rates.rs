//! The rules on what a GPU achieved, against what its model should at the clock that it had. They find a board that is
//! sick, and leave the last few percent to a plan's own limits.

use super::super::results::Group;
use super::outcome::{Fault, NOT_LOADED, Outcome};
use super::subject::Gpu;
use crate::base::boards;
use crate::base::model::{CaseRole, Finding, MetricRole, Severity, Value};
use crate::base::stats::median;
use crate::base::units::{format_number, format_quantity, with_unit};

/// The least that passes: of what healthy boards of the model read, or failing that of the peak that the driver implies.
const OF_USUAL_READ: f64 = 0.8;
const OF_PEAK_READ: f64 = 0.65;
/// Down to this share of its default clock, a GPU still keeps its memory busy.
const SATURATING_CLOCK_SHARE: f64 = 0.8;
/// A shorter pass over memory is mostly the cost of its launch.
const SHORTEST_PASS_S: f64 = 1e-4;
const OF_USUAL_DECODE: f64 = 0.65;
/// The slow state loses 3.3 times.
const SLOW_MODE_RATIO: f64 = 2.0;
const OF_MATRIX_LIMIT: f64 = 0.7;

const SLOW_MEMORY: Fault = Fault {
    code: "memory_slow",
    cure: "Look for a lowered memory clock or a power-saving mode. Failing that, power the machine off and on.",
    source: "the figures of healthy boards in echolock's docs/boards.md",
};
const SLOW_DECODE: Fault = Fault {
    code: "decode_slow",
    cure: "Shut down, unplug the mains for a minute, and start again. If it comes back, update the firmware.",
    source: "tonyd2wild/DeepSeek-V4.1-Flash-vLLM-DGX-Spark#1",
};
const SLOW_MATRIX: Fault = Fault {
    code: "matrix_slow",
    cure: "Look for an MPS limit, or other work on the GPU. Failing that, power the machine off and on.",
    source: "NVIDIA's dense rate for the architecture",
};
const SLOW_LINK: Fault = Fault {
    code: "link_below_wiring",
    cure: "Reseat the card and any riser, and check the slot's speed and lane sharing in the firmware.",
    source: "the link's speed and width in Linux's sysfs",
};

/// The result with the highest `score`, or why there is none.
fn best<'a>(
    all: impl Iterator<Item = &'a Group<'a>>,
    score: impl Fn(&Group) -> Option<f64>,
) -> Result<(&'a Group<'a>, f64), Outcome> {
    let all = Vec::from_iter(all);
    let scored = all.iter().filter_map(|group| Some((*group, score(group)?)));
    let why = || all.iter().find_map(|group| group.result.reason.as_deref()?.lines().next()).unwrap_or(NOT_LOADED);
    scored.max_by(|one, other| one.1.total_cmp(&other.1)).ok_or_else(|| Outcome::unchecked(why()))
}

/// Its clock while `groups` were measured, as a share of its default.
fn clock_share<'a>(gpu: &Gpu, groups: impl IntoIterator<Item = &'a Group<'a>>) -> f64 {
    let series = groups.into_iter().flat_map(|group| &group.members);
    let clocks = Vec::from_iter(series.filter_map(|(_, series)| series.stats.as_ref()?.sm_clock_mhz));
    median(&clocks).zip(gpu.default_clock_mhz()).map_or(1.0, |(clock, default)| (clock / default).min(1.0))
}

fn verdict(group: &Group, is_low: bool, seen: String, fault: &Fault, summary: String) -> Outcome {
    match is_low {
        false => Outcome::Passed(seen),
        true if group.result.shared => Outcome::unchecked(format!("{seen}, but another process was on the GPU")),
        true => fault.found(Severity::Warn, summary, format!("It gave {seen}.")).into(),
    }
}

pub fn read(gpu: &Gpu) -> Outcome {
    let usual = gpu.board.and_then(|board| board.measured_bandwidth()).map(|usual| (usual.low, OF_USUAL_READ));
    let peak = boards::peak_bandwidth(gpu.info).map(|peak| (peak.value, OF_PEAK_READ));
    let is_long = |group: &Group| {
        let bytes = group.members.iter().filter_map(|(_, series)| series.stats.as_ref()?.work).next();
        bytes.zip(usual.or(peak)).is_none_or(|(bytes, (rate, _))| bytes / (rate * 1e9) >= SHORTEST_PASS_S)
    };
    let in_memory = gpu.results(MetricRole::MemoryRead).filter(|group| !group.result.in_cache() && is_long(group));
    let (group, rate) = match best(in_memory, |group| group.result.median) {
        Ok(best) => best,
        Err(none) => return none,
    };
    let gave = format_quantity(rate, &group.result.unit);
    let Some((expected, share)) = usual.or(peak).filter(|_| !gpu.info.name.contains("MIG")) else {
        return Outcome::unchecked(format!("it read {gave}, and no figure is known for this model"));
    };
    let against = if usual.is_some() { "healthy boards give" } else { "its peak is" };
    let seen = format!("{gave}, where {against} {}", format_number(expected));
    let is_low = rate < share * expected * (clock_share(gpu, [group]) / SATURATING_CLOCK_SHARE).min(1.0);
    match gpu
        .env
        .power_mode
        .as_ref()
        .filter(|mode| is_low && gpu.is_read_through("jetson") && !mode.starts_with("MAXN"))
    {
        Some(mode) => Outcome::unchecked(format!("{seen}, but the power mode {mode} may lower the memory's clock")),
        None => verdict(group, is_low, seen, &SLOW_MEMORY, format!("{} reads its memory slowly", gpu.name)),
    }
}

pub fn decode(gpu: &Gpu) -> Outcome {
    let summary = format!("{} is in a slow state for matrix-vector work", gpu.name);
    for group in gpu.results(MetricRole::DecodeRate) {
        let mut modes = group.members.iter().filter_map(|(_, series)| series.modes.as_ref());
        if let Some(modes) = modes.find(|it| it.in_blocks && it.high >= SLOW_MODE_RATIO * it.low) {
            let (low, high) = (format_number(modes.low), with_unit(modes.high, &group.result.unit));
            return verdict(group, true, format!("{low} for a while, and then {high}"), &SLOW_DECODE, summary);
        }
    }
    let usual = |group: &Group| group.result.typical.as_ref().map(|typical| typical.low);
    let has_usual = gpu.results(MetricRole::DecodeShare).any(|group| usual(group).is_some());
    let judged = gpu.results(MetricRole::DecodeShare).filter(|group| usual(group).is_some() == has_usual);
    let (group, share) = match best(judged, |group| group.result.median) {
        Ok(best) => best,
        Err(none) => return none,
    };
    let gave = format!("{:.0}% of a plain read's bandwidth", share * 100.0);
    let Some(usual) = usual(group) else {
        return Outcome::unchecked(format!("it gave {gave}, and no figure is known for this model and backend"));
    };
    let is_low = share < OF_USUAL_DECODE * usual * clock_share(gpu, gpu.results(MetricRole::DecodeRate));
    verdict(group, is_low, format!("{gave}, where healthy boards give {:.0}%", usual * 100.0), &SLOW_DECODE, summary)
}

pub fn matrix(gpu: &Gpu) -> Outcome {
    let has = |group: &Group, key: &str, values: &[&str]| {
        group.result.case.get(key).and_then(Value::as_str).is_some_and(|value| values.contains(&value))
    };
    let is_peak = |group: &&Group| {
        let is_dense_16_bit = has(group, "format", &["fp16", "bf16"]) && !group.result.is(CaseRole::Sparse);
        is_dense_16_bit && (gpu.info.sm != Some(90) || has(group, "instruction", &["wgmma"]))
    };
    let (group, rate) = match best(gpu.results(MetricRole::MatrixRatePerClock).filter(is_peak), |it| it.result.median) {
        Ok(best) => best,
        Err(Outcome::Unchecked(why)) if why == NOT_LOADED => {
            let rates = gpu.results(MetricRole::MatrixRate { format_key: "format" });
            return best(rates.filter(is_peak), |it| it.result.median).map_or_else(
                |none| none,
                |(_, rate)| Outcome::unchecked(format!("it gave {} TFLOPS, at an unknown clock", format_number(rate))),
            );
        }
        Err(none) => return none,
    };
    let gave = format!("{} operations for each unit and clock", format_number(rate));
    let Some(limit) = group.result.declared.filter(|_| !gpu.info.needs_tcgen05()) else {
        return Outcome::unchecked(format!("it gave {gave}, and no limit is known for that instruction here"));
    };
    // With sums in fp32, a GeForce has half of its architecture's rate.
    let limit = if gpu.info.name.contains("GeForce") { limit / 2.0 } else { limit };
    let (seen, is_low) = (format!("{gave}, of a limit of {}", format_number(limit)), rate < OF_MATRIX_LIMIT * limit);
    match gpu.board {
        None if is_low => Outcome::unchecked(format!("{seen}, but some models are sold with less")),
        _ => verdict(group, is_low, seen, &SLOW_MATRIX, format!("{} does matrix work slowly for its clock", gpu.name)),
    }
}

/// The `link` probe judges the link by itself. Without it, a link is judged only while the GPU is busy, as it slows at rest.
pub fn link(gpu: &Gpu) -> Outcome {
    let by_probe = |kind: &str| gpu.recorded.iter().find(|finding| finding.kind == kind);
    let warns = |finding: &&Finding| finding.kind.starts_with("link_") && finding.severity != Severity::Note;
    if gpu.info.is_unified() || gpu.recorded.iter().any(warns) {
        return Outcome::NotApplicable;
    }
    let after_colon = |finding: &Finding| {
        let (_, evidence) = finding.message.split_once(": ").unwrap_or_default();
        evidence.trim_end_matches('.').to_owned()
    };
    if let Some(finding) = by_probe("link_delivers").or(by_probe("link_short")) {
        return Outcome::Passed(after_colon(finding));
    }
    let pcie = gpu.state.and_then(|state| state.device.pcie.as_ref()).filter(|_| !gpu.busy_readings().is_empty());
    match (by_probe("link_unjudged"), pcie.and_then(|pcie| pcie.trained.zip(pcie.wired))) {
        (Some(finding), _) => Outcome::Unchecked(after_colon(finding)),
        (_, Some((trained, wired))) if trained.bytes_per_s() < wired.bytes_per_s() => {
            let evidence = format!("While the GPU is busy it runs at {trained}, and it is wired for {wired}.");
            SLOW_LINK.found(Severity::Warn, format!("the link of {} is below its wiring", gpu.name), evidence).into()
        }
        (_, Some((trained, _))) => Outcome::Passed(format!("{trained} while busy, as it is wired")),
        (_, None) => Outcome::unchecked(NOT_LOADED),
    }
}

/// Whether the run's work shows the GPU at its usual speed.
pub fn are_normal(gpu: &Gpu) -> bool {
    [read, decode, matrix, super::clock::under_load].iter().all(|rule| matches!(rule(gpu), Outcome::Passed(_)))
}

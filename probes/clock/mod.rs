//! The clock that the SMs really run at, from their own cycle counters.

mod count;
mod findings;

use count::{COUNT, CycleCount};
use findings::Trace;

use std::sync::LazyLock;

use super::memory::sizes::fitting;
use super::stopwatch::{Variant, tick_ns};
use super::{Probe, Run};
use crate::base::model::{Backend, Case, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::stats;
use crate::base::units::{GIB, MIB};
use crate::measure::harness::{Budget, Conversion, Harness, Result, Series, tags};
use crate::results::analysis::default_clock_mhz;

const LOADS: [&str; 2] = ["idle", "memory"];
/// Kernels count the array's words in 32 bits.
const MAX_BYTES: u64 = 8 * GIB;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice { run, kernels: || COUNT.iter().collect(), selftest: &[("size", "1MiB"), ("seconds", "1ms")] },
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "The clock that the SMs really run at, idle and under a memory load, beside the driver's figure",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: vec![
        ParamSpec { name: "seconds", kind: Kind::Seconds, default: Some("1"), help: "The length of each trace" },
        ParamSpec {
            name: "load",
            kind: Kind::List(&Kind::Choice(&LOADS)),
            default: None,
            help: "What the SMs do meanwhile. By default each in turn",
        },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "Of the array that the memory load reads. By default 512 MiB (16 MiB on a CPU), or what fits",
        },
    ],
    metrics: vec![
        // A healthy clock moves with the load. `findings` judges its level.
        MetricSpec::higher(
            "sm_clock",
            "MHz",
            "The clock that the median SM (a GPU's core) really ran at: its cycles over time",
        )
        .headline()
        .uneven(),
        MetricSpec::neutral("sm_clock_slowest", "MHz", "The clock of the slowest SM"),
        MetricSpec::neutral("sm_clock_fastest", "MHz", "The clock of the fastest SM"),
        MetricSpec::neutral("driver_clock", "MHz", "What the driver reported during the trace"),
        MetricSpec::neutral("sms_seen", "SMs", "How many SMs were measured"),
        MetricSpec::neutral("timer_step", "ns", "The least that the device's timer moves by"),
        MetricSpec::neutral("load_read", "GB/s", "What the memory load read, in its last launch"),
    ],
    case_keys: vec![("load".into(), Kind::Choice(&LOADS))],
    needs,
    ..ProbeSpec::named("clock")
});

fn load_bytes(params: &Params, room: &Room) -> u64 {
    let usual = fitting(if room.host_only { 16 * MIB } else { 512 * MIB }, room.device_bytes, 4);
    params.size("size", room.device_bytes).unwrap_or(usual).min(MAX_BYTES)
}

fn needs(params: &Params, room: &Room) -> Needs {
    let loads = LOADS.iter().filter(|load| params.selects("load", load)).count() as f64;
    let seconds = 1.0 + loads * (0.2 + params.number("seconds").unwrap_or_default());
    Needs { seconds, device_bytes: load_bytes(params, room) + 16 * MIB, ..Needs::default() }
}

fn trace(harness: &Harness, variant: Variant, tags: &Case, loaded: bool) -> Result<()> {
    let (params, info) = (harness.params(), harness.info());
    let count = CycleCount::new(harness, variant, loaded.then(|| load_bytes(params, &harness.job.room)))?;
    let budget = Budget::Whole(params.number("seconds").unwrap_or_default());
    let series = Series { metric: "sm_clock", tags: tags.clone(), conversion: Conversion::Reported, budget, loaded };
    let measured = harness.measure(&series, &count)?;

    let unit_clocks = count.unit_clocks.take();
    let units = unit_clocks.by_unit.iter().filter_map(|(unit, rates)| Some((*unit, stats::median(rates.kept())?)));
    let mut units: Vec<_> = units.collect();
    units.sort_by(|a, b| a.1.total_cmp(&b.1));
    let step_ns = unit_clocks.step.map(|step| f64::from(step) * tick_ns(info));
    let derived = [
        ("sm_clock_slowest", units.first().map(|unit| unit.1)),
        ("sm_clock_fastest", units.last().map(|unit| unit.1)),
        ("driver_clock", measured.stats.sm_clock_mhz),
        ("sms_seen", (!units.is_empty()).then_some(units.len() as f64)),
        ("timer_step", step_ns),
        ("load_read", (loaded && count.launch_ns() > 0.0).then(|| count.bytes() as f64 / count.launch_ns())),
    ];
    for (metric, value) in derived {
        value.map_or(Ok(()), |value| harness.derive(metric, tags, value, &[&measured]))?;
    }
    let trace = Trace {
        loaded,
        median: measured.median,
        lowest: measured.stats.min,
        highest: measured.stats.max,
        launches: measured.stats.launches,
        driver: measured.stats.sm_clock_mhz,
        default: default_clock_mhz(info),
        slowest: units.first().copied(),
        step_ns,
    };
    for finding in trace.findings().into_iter().filter(|_| info.is_gpu()) {
        harness.report(finding);
    }
    Ok(())
}

fn run(harness: &Harness) -> Result<()> {
    let (variant, info) = (Variant::choose(harness, &*COUNT)?, harness.info());
    if let Some(default) = default_clock_mhz(info) {
        harness.declare("sm_clock", &Case::new(), default, "the device's default clock, which is not its maximum");
    }
    if !info.is_gpu() {
        harness.note("A software adapter has no SMs: what it gives as its cycle counter is a clock of the host.");
    }
    for load in LOADS.into_iter().filter(|load| harness.params().selects("load", load)) {
        let tags = tags([("load", load.into())]);
        harness.case(&["sm_clock"], &tags, || trace(harness, variant, &tags, load == "memory"));
    }
    Ok(())
}

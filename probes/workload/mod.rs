//! A configurable saxpy: what an access pattern and a launch geometry cost, as a share of the device's own peak.

pub mod bottleneck;
mod config;
mod kernels;
mod occupancy;
mod saxpy;

use std::cell::Cell;
use std::sync::LazyLock;

use bottleneck::KernelFigures;
use config::WorkloadConfig;
use saxpy::Saxpy;

use super::memory::pass::Pass;
use super::memory::sizes::level;
use super::{Probe, Run};
use crate::base::model::{
    Backend, Case, CaseRole, DeviceInfo, DeviceKind, Finding, Kind, MetricRole, MetricSpec, ParamSpec, PointFigures,
    ProbeSpec, ROOF_SIZE, Room, Severity,
};
use crate::base::units::format_quantity;
use crate::measure::backend::{Batch, Device, Memory};
use crate::measure::harness::{Budget, Checked, Conversion, Harness, Measured, Result, Series, Stop, Trial, tags};
use crate::tools::occupancy::{Demand, Limits};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: kernels::all,
        selftest: &[("elements", "66000"), ("stride", "3"), ("peak_size", "260KiB"), ("seconds", "2ms")],
    },
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "saxpy with a chosen access pattern and grid, as a share of the device's peak, and why it is no faster",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
        ParamSpec {
            name: "pattern",
            kind: Kind::Choice(&["streaming", "strided"]),
            default: None,
            help: "Whether neighbouring threads take neighbouring addresses. By default `strided` if a stride is given",
        },
        ParamSpec {
            name: "stride",
            kind: Kind::Count(1, 1 << 16),
            default: None,
            help: "From one thread's access to the next's, in accesses. By default 8 where `pattern` is `strided`",
        },
        ParamSpec {
            name: "width",
            kind: Kind::Choice(&["4", "8", "16"]),
            default: Some("16"),
            help: "The bytes of one access",
        },
        ParamSpec {
            name: "elements",
            kind: Kind::Count(4, 1 << 30),
            default: None,
            help: "Floats in each array. By default 2^28 (2^26 on a CPU), or what fits",
        },
        ParamSpec { name: "block", kind: Kind::Count(1, 1024), default: Some("256"), help: "Threads in a block" },
        ParamSpec {
            name: "grid",
            kind: Kind::Count(1, 1 << 20),
            default: None,
            help: "Blocks, which loop until the work is done. By default enough for one access a thread",
        },
        ParamSpec {
            name: ROOF_SIZE,
            kind: Kind::Size,
            default: None,
            help: "Of each array of the triad that gives `peak`. By default 1 GiB (256 MiB on a CPU), or what fits",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.3"),
            help: "The longest that a series is measured",
        },
    ],
    metrics: vec![
        MetricSpec::higher(
            "bandwidth",
            "GB/s",
            "Useful bytes: x and y read, and y written, at the places that the kernel asks for",
        )
        .headline()
        .role(MetricRole::UnderMemoryRoof),
        MetricSpec::neutral("share_of_peak", "%", "`bandwidth` over `peak`").headline().role(MetricRole::ShareOfRoof),
        MetricSpec::lower("duration", "µs", "The time of one launch"),
        MetricSpec::higher(
            "peak",
            "GB/s",
            "The `memory` probe's `triad`, measured once in each repeat for all the points",
        )
        .role(MetricRole::MemoryRoof),
        MetricSpec::neutral(
            "theoretical_occupancy",
            "%",
            "The warps that an SM can hold of this kernel, over the most that it holds",
        ),
        MetricSpec::neutral(
            "achieved_occupancy",
            "%",
            "The mean of the warps that an SM with work did hold, over the most",
        ),
        MetricSpec::neutral("units_used", "%", "The SMs or cores that had work"),
    ],
    case_keys: vec![("memory".into(), Kind::Choice(&["dram", "cache"]))],
    case_roles: &[(CaseRole::InCache, "memory", "cache")],
    needs: config::needs,
    reading: Some(reading),
    ..ProbeSpec::named("workload")
});

const OCCUPANCY: [&str; 3] = ["theoretical_occupancy", "achieved_occupancy", "units_used"];
/// The most iterations of a thread's loop. Each takes up to a microsecond, and a desktop's driver resets a GPU that one
/// kernel holds for a few seconds.
const MAX_TURNS: f64 = 2e6;
/// The same through Vulkan: amdgpu ends a job after 2 s, and an APU's memory is slower to answer.
const MAX_SHADER_TURNS: f64 = 3e5;
const WATCHED_LAUNCHES: usize = 5;
/// For a device that does not say what it holds: the threads that keep one unit busy, and the units of a small GPU.
const THREADS_PER_UNIT: f64 = 1024.0;
const FEW_UNITS: u32 = 8;

/// A saxpy whose value is its achieved occupancy.
struct OccupancyTrial {
    saxpy: Saxpy,
    warps_per_unit: u32,
    /// The launch's blocks, where only some are sampled.
    sampled_from: Option<u32>,
    most_units: Cell<usize>,
}

impl Trial for OccupancyTrial {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        self.saxpy.batch(nonce)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let checked = self.saxpy.check(device, nonce)?;
        let warp_times = self
            .saxpy
            .warp_times
            .as_ref()
            .map(|(warp_times, _)| device.read(warp_times))
            .transpose()?
            .unwrap_or_default();
        let Some(found) = occupancy::read(&warp_times, self.sampled_from) else { return Ok(checked) };
        self.most_units.update(|most| most.max(found.units));
        Ok(checked.reporting(Ok(100.0 * found.warps_per_unit / f64::from(self.warps_per_unit))))
    }
}

/// The warps that a unit holds, and the share of them that this kernel can have. A CPU's core holds one task.
fn capacity(harness: &Harness, config: &WorkloadConfig) -> Result<(u32, f64)> {
    if harness.info().kind == DeviceKind::Host {
        return Ok((1, 1.0));
    }
    let registers = harness
        .device()
        .kernel_resources()
        .and_then(|it| it.compiled(kernels::saxpy(config.width, false)))
        .map(|it| it.registers);
    let known = Limits::of_device(harness.info()).ok().zip(registers.ok());
    let (limits, registers) = known.ok_or_else(|| {
        Stop::Unsupported("the API tells neither a kernel's registers nor the warps that a unit holds".into())
    })?;
    Ok((limits.max_warps_per_sm(), limits.occupancy(&Demand::new(config.block, registers, 0)).occupancy))
}

/// Measures occupancy in launches of its own, so that the timestamps do not lower the bandwidth.
fn measure_occupancy(harness: &Harness, config: &WorkloadConfig, saxpy: &Saxpy, tags: &Case) -> Result<()> {
    let (warps_per_unit, theoretical) = capacity(harness, config)?;
    let mut saxpy = saxpy.clone();
    let (blocks, info) = (config.blocks(config.bytes), harness.info());
    let every = if info.is_gpu() { occupancy::blocks_per_sample(blocks, info.units.unwrap_or(FEW_UNITS)) } else { 1 };
    saxpy.warp_times = Some((harness.device().alloc(Memory::Device, occupancy::WARP_TIMES_BYTES)?.whole(), every));
    let watched =
        OccupancyTrial { saxpy, warps_per_unit, sampled_from: (every > 1).then_some(blocks), most_units: Cell::new(0) };
    let series = Series::new("achieved_occupancy", tags, Conversion::Reported, config.seconds);
    let achieved = harness.measure(&Series { budget: Budget::Launches(WATCHED_LAUNCHES), ..series }, &watched)?;
    harness.derive("theoretical_occupancy", tags, 100.0 * theoretical, &[&achieved])?;
    let units_used = harness.info().units.map(|units| watched.most_units.get() as f64 / f64::from(units));
    units_used.map_or(Ok(()), |used| harness.derive("units_used", tags, 100.0 * used, &[&achieved]))
}

fn peak(harness: &Harness, config: &WorkloadConfig, tags: &Case) -> Result<Measured> {
    let triad = Pass::triad(harness, config.peak_bytes)?.tuned(harness, "peak", config.seconds / 2.0)?;
    harness.measure(&Series::new("peak", tags, triad.conversion(), config.seconds), &triad)
}

fn would_be_reset(device: &DeviceInfo, config: &WorkloadConfig) -> bool {
    device.is_gpu() && config.turns() > if device.backend == Backend::Cuda { MAX_TURNS } else { MAX_SHADER_TURNS }
}

fn measure(harness: &Harness, config: WorkloadConfig, tags: &Case) -> Result<()> {
    if would_be_reset(harness.info(), &config) {
        let why = "a launch could hold the GPU until its driver resets it: give it more threads or fewer elements";
        return Err(Stop::Unsupported(why.into()));
    }
    let saxpy = Saxpy::new(harness, config)?;
    let bytes = saxpy.useful_bytes();
    let bandwidth =
        harness.measure(&Series::new("bandwidth", tags, Conversion::Bytes(bytes), config.seconds), &saxpy)?;
    harness.derive("duration", tags, bytes as f64 / bandwidth.median / 1e3, &[&bandwidth])?;
    harness.case(&OCCUPANCY, tags, || measure_occupancy(harness, &config, &saxpy, tags));
    Ok(())
}

fn reading(figures: &PointFigures) -> Option<Finding> {
    let median = |metric: &str| figures.medians.get(metric).copied();
    let share_of = |metric: &str| median(metric).map(|percent| percent / 100.0);
    let (bandwidth, duration_us, share) = (median("bandwidth")?, median("duration")?, share_of("share_of_peak")?);
    // The size may have been fitted to the machine, so it is worked back from the results.
    let config = WorkloadConfig::new(figures.params, &Room::NOMINAL);
    let config =
        WorkloadConfig { bytes: (bandwidth * duration_us * 1e3 / 3.0) as u64 * u64::from(config.stride), ..config };
    let room = f64::from(figures.device.units.unwrap_or(FEW_UNITS)) * THREADS_PER_UNIT;
    let bottleneck = KernelFigures {
        memory: Some(share / config.useful_share()),
        useful: Some(config.useful_share()),
        achieved_occupancy: share_of("achieved_occupancy"),
        theoretical_occupancy: share_of("theoretical_occupancy"),
        units_used: share_of("units_used"),
        threads_launched: Some(config.threads() / room),
        duration_s: Some(duration_us / 1e6),
        ..KernelFigures::default()
    }
    .bottleneck();
    let cached = if figures.in_cache { ", from arrays that the cache helps with" } else { "" };
    let (percent, peak) = (100.0 * share, format_quantity(bandwidth / share, "GB/s"));
    let doubt = if share > 1.0 { " A share over 100% is in doubt, and so is this reading." } else { "" };
    let message = format!("{config}, reaches {percent:.1}% of the peak of {peak}{cached}. {}{doubt}", bottleneck.text);
    Some(Finding::new(bottleneck.bound.kind(), Severity::Note, message))
}

fn run(harness: &Harness) -> Result<()> {
    let config = WorkloadConfig::new(harness.params(), &harness.job.room);
    let at = |bytes| tags([("memory", level(harness.info(), bytes).into())]);
    let (peak_tags, tags) = (at(config.peak_bytes), at(config.bytes));
    if harness.job.measures_roof {
        harness.case(&["peak"], &peak_tags, || peak(harness, &config, &peak_tags));
    }
    harness.case(&["bandwidth"], &tags, || measure(harness, config, &tags));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_block_is_never_given_a_launch_that_could_reach_amdgpus_two_seconds() {
        let radeon = DeviceInfo::new(Backend::Wgpu, 0, "AMD Radeon 8060S", DeviceKind::Integrated);
        let one_block = WorkloadConfig { grid: Some(1), ..WorkloadConfig::new(&SPEC.defaults(), &Room::NOMINAL) };
        assert!(!would_be_reset(&radeon, &one_block));
        let narrow = WorkloadConfig { width: 4, ..one_block };
        assert!(
            would_be_reset(&radeon, &narrow)
                && !would_be_reset(&DeviceInfo { backend: Backend::Cuda, ..radeon }, &narrow)
        );
    }
}

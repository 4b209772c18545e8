//! The user's own kernel: every launch checked, set against the device's roofline, and tuned by a sweep.

mod bench;
mod buffers;
mod build;
mod compare;
mod data;
mod figures;
pub mod guest;
mod npy;
mod origin;
mod reference;
mod roofs;
mod sample;
mod sweep;
mod trial;
mod watchdog;

use std::sync::LazyLock;

use bench::{SOFTWARE_EVICT_BYTES, USUAL_EVICT_BYTES};
use buffers::{GUARD_BYTES, Recipe};
use build::Builder;
use sweep::Sweeper;

use super::{Probe, Run};
use crate::base::model::{
    Backend, Entry, FLOP_FORMATS, Kind, MetricRole, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, ROOF, ROOF_SIZE,
    Reference, Room, SourceKind, UserKernel, WRONG_KERNEL_ADVICE, WorkKind,
};
use crate::base::units::MIB;
use crate::measure::harness::{Harness, Result, Stop};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: || vec![&compare::COMPARE],
        selftest: &[("seconds", "1ms"), ("launches", "3"), ("evict_size", "64KiB")],
    },
};

const DURATION: &str = "duration";
const BANDWIDTH: &str = "bandwidth";
const THROUGHPUT: &str = "throughput";
const BEST: &str = "best_duration";
const PEAK_BANDWIDTH: &str = "peak_bandwidth";
const PEAK_THROUGHPUT: &str = "peak_throughput";

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Your own CUDA or WGSL kernel: every launch checked, set against the roofline, and tuned by a sweep",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: vec![
        ParamSpec {
            name: "cache",
            kind: Kind::Choice(&["cold", "warm"]),
            default: Some("cold"),
            help: "Whether a launch finds the cache emptied, or holding its buffers",
        },
        ParamSpec {
            name: "launches",
            kind: Kind::Count(1, 100_000),
            default: None,
            help: "The fewest timed launches of each configuration. By default 50 in the first repeat, and 20 in the others",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.5"),
            help: "How long the sweep is measured, if `launches` take less. Its configurations share it",
        },
        ParamSpec {
            name: "launch_timeout",
            kind: Kind::Duration,
            default: Some("10s"),
            help: "After this long, a launch counts as hung. A reference kernel gets ten times as long",
        },
        ParamSpec {
            name: "evict_size",
            kind: Kind::Bytes,
            default: None,
            help: "What is read to empty the cache. By default 4 × its size, or 256 MiB where that is unknown",
        },
        ParamSpec {
            name: ROOF,
            kind: Kind::Choice(&["memory", "l2", "shared"]),
            default: None,
            help: "Where `bytes` are read from, which decides `peak_bandwidth`. By default `memory`",
        },
        ParamSpec {
            name: ROOF_SIZE,
            kind: Kind::Size,
            default: None,
            help: "Of the read that gives `peak_bandwidth`. By default 2 GiB or what fits, or a third of L2",
        },
    ],
    metrics: vec![
        MetricSpec::lower(DURATION, "µs", "The time of one launch").headline().role(MetricRole::Ranked),
        MetricSpec::higher(BANDWIDTH, "GB/s", "`bytes` over `duration`").headline().role(MetricRole::UnderMemoryRoof),
        MetricSpec::higher(THROUGHPUT, "TFLOPS", "`flops` over `duration`")
            .headline()
            .role(MetricRole::UnderComputeRoof),
        MetricSpec::neutral(
            "share_of_roofline",
            "%",
            "How near the kernel is to the limit: the greater of `bandwidth` and `throughput`, each over its peak",
        )
        .headline()
        .role(MetricRole::ShareOfRoof),
        MetricSpec::neutral("registers", "", "The registers of each thread"),
        MetricSpec::neutral(
            "spills",
            "B",
            "Local memory of each thread: spilled registers, and arrays that are not in registers",
        ),
        MetricSpec::neutral("shared_memory", "B", "The shared memory of each block, static and dynamic"),
        MetricSpec::neutral(
            "occupancy",
            "%",
            "The warps that an SM can hold of this kernel, over the most that it holds",
        ),
        MetricSpec::lower(BEST, "µs", "The time of the sweep's winner, measured again")
            .headline()
            .role(MetricRole::Best),
        MetricSpec::neutral(
            PEAK_BANDWIDTH,
            "GB/s",
            "How fast this device can read its memory, or its L2 or shared memory if `roof` names that",
        )
        .role(MetricRole::MemoryRoof),
        MetricSpec::neutral(
            PEAK_THROUGHPUT,
            "TFLOPS",
            "The rate of this device's fastest instruction for the `format` of `flops`",
        )
        .role(MetricRole::ComputeRoof),
    ],
    case_keys: vec![("format".into(), Kind::Choice(&FLOP_FORMATS))],
    needs: |params, _| Needs { seconds: 2.0 + 1.5 * params.number("seconds").unwrap_or_default(), ..Needs::default() },
    kernel_needs,
    work: WorkKind::Kernel,
    time_is_known: false,
    sweeps_in_one_step: true,
    wrong_answer_advice: WRONG_KERNEL_ADVICE,
    ..ProbeSpec::named("kernel")
});

/// The bytes of one working copy of a kernel's buffers.
fn copy_bytes(kernel: &UserKernel) -> u64 {
    kernel.buffer_bytes().map(|bytes| bytes + 2 * GUARD_BYTES).sum()
}

/// What one configuration takes on one device.
pub fn footprint(kernel: &UserKernel, params: &Params, room: &Room) -> Needs {
    let stored = Recipe::all(kernel).into_iter().zip(kernel.buffer_bytes());
    let stored: u64 = stored.map(|(recipe, bytes)| recipe.stored_arrays() * (bytes + 2 * GUARD_BYTES)).sum();
    let evict =
        params.count("evict_size").unwrap_or(if room.host_only { SOFTWARE_EVICT_BYTES } else { USUAL_EVICT_BYTES });
    // A program's outputs may be of a wider type than the kernel's.
    let files = if let Some(Reference::Program(_)) = kernel.reference { 2 * copy_bytes(kernel) } else { 0 };
    Needs {
        seconds: 0.1,
        host_bytes: 2 * kernel.buffer_bytes().max().unwrap_or(0),
        device_bytes: stored + copy_bytes(kernel) + evict,
        disk_bytes: 16 * MIB + files,
    }
}

fn kernel_needs(kernel: &UserKernel, params: &Params, room: &Room, step: Needs) -> Needs {
    let roof = kernel.bytes.map_or(0, |_| roofs::read_bytes(params, room));
    step.then(footprint(kernel, params, room)).then(Needs { device_bytes: roof + 16 * MIB, ..Needs::default() })
}

/// Why no configuration of an entry can run, as far as that shows without a device or a C++ compiler.
pub fn check(entry: &Entry) -> std::result::Result<(), String> {
    let (builder, mut first) = (Builder::without_device(&entry.sources), None);
    for kernel in entry.points.iter().filter_map(|point| point.work.kernel()) {
        match kernel.codes().all(|code| code.kind() != SourceKind::Cuda).then(|| builder.build(kernel)) {
            Some(Err(refusal)) => _ = first.get_or_insert(refusal.reason),
            Some(Ok(_)) | None => return Ok(()),
        }
    }
    first.map_or(Ok(()), Err)
}

fn require_backend(harness: &Harness, kernel: &UserKernel) -> Result<()> {
    let (needed, file) = (kernel.code.kind().backend(), kernel.code.file.file_name().unwrap_or_default());
    match harness.info().backend {
        own if own == needed => Ok(()),
        own => Err(Stop::Unsupported(format!("{file} runs on the {needed} backend, and this is {own}"))),
    }
}

fn run(harness: &Harness) -> Result<()> {
    let job = harness.job;
    let sample = job.sweep.points.is_empty().then(|| sample::sweep(harness.device().language(), &job.params));
    let (points, sources) =
        sample.as_ref().map_or((&job.sweep.points, &job.sources), |(points, sources)| (points, sources));
    points.iter().filter_map(|point| point.work.kernel()).try_for_each(|kernel| require_backend(harness, kernel))?;
    if job.sweep.earlier.is_empty() {
        origin::record(harness, points, sources);
    }
    Sweeper::new(harness, points, Builder::new(sources, job)).run()
}

//! Bandwidth of device memory, and between it and the host. Other probes build on its arrays and passes.

pub mod array;
mod compression;
mod contention;
pub mod cpu;
pub mod kernels;
pub mod on_chip;
pub mod pass;
pub mod pattern;
pub mod sizes;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::LazyCell;
use std::rc::Rc;
use std::sync::LazyLock;

use array::Array;
use on_chip::Reread;
use pass::{Operation, Pass};
use pattern::Expected;
use sizes::Sizes;

use super::{Probe, Run};
use crate::base::model::{Backend, Case, CaseRole, Kind, MetricRole, MetricSpec, ParamSpec, Params, ProbeSpec};
use crate::measure::backend::Memory;
use crate::measure::harness::{Budget, Harness, Result, Series, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: kernels::all,
        selftest: &[("size", "1040KiB"), ("l2_size", "80KiB"), ("seconds", "2ms")],
    },
};

pub const L2_SIZE: ParamSpec = ParamSpec {
    name: "l2_size",
    kind: Kind::Bytes,
    default: None,
    help: "What is read from L2, from 16 KiB to its size. By default a third of it; Vulkan does not tell its size, and needs this",
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Bandwidth of device memory, L2, shared memory and host transfers; contention with the CPU; compression",
    manual: include_str!("spec.md"),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "Of each array in device memory; `triad` has three. By default 4 GiB (1 GiB on a CPU), or what fits",
        },
        ParamSpec {
            name: "host_size",
            kind: Kind::Size,
            default: None,
            help: "Of each array in host memory. By default 512 MiB, or `size` if that is less",
        },
        L2_SIZE,
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.5"),
            help: "The longest that a series is measured",
        },
        ParamSpec {
            name: "metrics",
            kind: Kind::List(&Kind::Choice(&CASES)),
            default: None,
            help: "Which to measure. By default all but `read_unchecked`",
        },
        ParamSpec {
            name: "sample",
            kind: Kind::Path,
            default: None,
            help: "A file of your own data, for `compression`",
        },
    ],
    metrics: vec![
        MetricSpec::higher(
            "read",
            "GB/s",
            "How fast a kernel reads device memory, which bounds a language model's decoding",
        )
        .headline()
        .role(MetricRole::MemoryRead),
        MetricSpec::higher("write", "GB/s", "A kernel writes device memory").headline().role(MetricRole::MemoryTraffic),
        MetricSpec::higher("copy", "GB/s", "A kernel copies; bytes read plus bytes written")
            .headline()
            .role(MetricRole::MemoryTraffic),
        MetricSpec::higher(
            "triad",
            "GB/s",
            "A kernel reads two arrays and writes a third (a = b + s × c); the bytes of all three count",
        )
        .headline()
        .role(MetricRole::MemoryTraffic),
        MetricSpec::higher(
            "copy_driver",
            "GB/s",
            "The driver's own copy in device memory; bytes read plus bytes written",
        ),
        MetricSpec::higher("read_unchecked", "GB/s", "`read` without its checksum, to price the check; unverified"),
        MetricSpec::higher("read_l2", "GB/s", "A kernel reads data that stays in the L2 cache")
            .role(MetricRole::OnChipRead),
        MetricSpec::higher("read_shared", "GB/s", "A kernel reads shared memory, on all units together")
            .role(MetricRole::OnChipRead),
        MetricSpec::higher("read_pinned", "GB/s", "A kernel reads pinned host memory"),
        MetricSpec::higher("read_pageable", "GB/s", "A kernel reads ordinary host memory"),
        // Transfers share the host's memory and its PCIe switches with whatever else the host does.
        MetricSpec::higher("h2d_pinned", "GB/s", "The driver copies from pinned host memory").headline().uneven(),
        MetricSpec::higher("h2d_pageable", "GB/s", "The driver copies from ordinary host memory"),
        MetricSpec::higher("d2h_pinned", "GB/s", "The driver copies to pinned host memory").headline().uneven(),
        MetricSpec::higher("d2h_pageable", "GB/s", "The driver copies to ordinary host memory"),
        MetricSpec::higher("contention", "ratio", "`contention_gpu` over `contention_alone`"),
        MetricSpec::higher("contention_alone", "GB/s", "The GPU's read, just before the CPU's readers start"),
        MetricSpec::higher("contention_gpu", "GB/s", "The GPU's read beside the CPU's readers"),
        MetricSpec::higher("contention_cpu", "GB/s", "The CPU's read of host memory meanwhile, on all cores"),
        MetricSpec::higher("contention_total", "GB/s", "The GPU's and the CPU's together"),
        MetricSpec::higher("compression", "ratio", "Read of compressible over plain memory, by `data`"),
        MetricSpec::higher("compression_read", "GB/s", "The reads behind `compression`, by `data` and `allocation`"),
        MetricSpec::lower(
            "read_energy",
            "J/GB",
            "Energy of `read`, where the device has a counter and `seconds` is 0.4 or more",
        ),
    ],
    case_keys: vec![
        ("memory".into(), Kind::Choice(&["dram", "cache"])),
        ("data".into(), Kind::Choice(&["zeros", "random", "sample"])),
        ("allocation".into(), Kind::Choice(&["plain", "compressible"])),
    ],
    case_roles: &[(CaseRole::InCache, "memory", "cache")],
    needs: sizes::needs,
    ..ProbeSpec::named("memory")
});

/// What `metrics` selects from, in running order.
const CASES: [&str; 16] = [
    "read",
    "read_unchecked",
    "write",
    "copy",
    "copy_driver",
    "triad",
    "read_l2",
    "read_shared",
    "read_pinned",
    "read_pageable",
    "h2d_pinned",
    "h2d_pageable",
    "d2h_pinned",
    "d2h_pageable",
    "contention",
    "compression",
];

fn is_wanted(params: &Params, case: &str) -> bool {
    params.selects("metrics", case) && (case != "read_unchecked" || !params.list("metrics").is_empty())
}

type Oracle<'a> = LazyCell<Rc<Expected>, Box<dyn FnOnce() -> Rc<Expected> + 'a>>;

/// Each case makes its own arrays and frees them, so no case can overwrite what another checks. They share only the
/// oracles, which take the longest to make.
struct Cases<'a> {
    harness: &'a Harness<'a>,
    sizes: Sizes,
    seconds: f64,
    seed: u32,
    of_device: Oracle<'a>,
    of_host: Oracle<'a>,
}

impl Cases<'_> {
    fn pass(&self, case: &'static str) -> Result<Pass> {
        let (device, seed, Sizes { device: bytes, host, .. }) = (self.harness.device(), self.seed, self.sizes);
        let filled = |memory, bytes| Array::of_pattern(device, memory, bytes, seed);
        let blank = |memory, bytes| Array::new(device, memory, bytes);
        let in_device = |work, subject| Pass::new(device, work, &subject, &self.of_device);
        let with_host = |work, subject| Pass::new(device, work, &subject, &self.of_host);
        let host_memory = if case.ends_with("pinned") { Memory::Pinned } else { Memory::Staged };
        let pass = match case {
            "read" => in_device(Operation::Read, filled(Memory::Device, bytes)?),
            "read_unchecked" => in_device(Operation::ReadUnchecked, filled(Memory::Device, bytes)?),
            "write" => in_device(Operation::Write(seed), blank(Memory::Device, bytes)?),
            "copy" => in_device(Operation::Copy(filled(Memory::Device, bytes)?), blank(Memory::Device, bytes)?),
            "copy_driver" => {
                in_device(Operation::Transfer(filled(Memory::Device, bytes)?), blank(Memory::Device, bytes)?)
            }
            "triad" => Pass::triad(self.harness, bytes),
            "read_pinned" => with_host(Operation::Read, filled(Memory::Pinned, host)?),
            "read_pageable" => with_host(Operation::Read, filled(Memory::Pageable, host)?),
            "h2d_pinned" | "h2d_pageable" => {
                with_host(Operation::Transfer(filled(host_memory, host)?), blank(Memory::Device, host)?)
            }
            _ => {
                let to = blank(host_memory, host)?;
                with_host(Operation::Transfer(filled(Memory::Device, host)?), to)
            }
        };
        pass?.tuned(self.harness, case, self.seconds / 2.0)
    }

    fn measure(&self, case: &'static str, tags: &Case) -> Result<()> {
        let (harness, seconds) = (self.harness, self.seconds);
        match case {
            "contention" => contention::measure(harness, || self.pass("read"), self.sizes.host, tags, seconds),
            "compression" => compression::measure(harness, self.sizes.compression, seconds),
            "read_l2" | "read_shared" => {
                let reread = match case {
                    "read_l2" => Reread::of_l2(harness, harness.params().count(L2_SIZE.name), seconds)?,
                    _ => Reread::of_shared(harness, seconds)?,
                };
                harness.measure(&Series::new(case, tags, reread.conversion(), seconds), &reread).map(drop)
            }
            "read" | "read_unchecked" => {
                let pass = self.pass(case)?;
                // This series never stops early, since the energy counter moves only a few times a second.
                let series =
                    Series { budget: Budget::Whole(seconds), ..Series::new(case, tags, pass.conversion(), seconds) };
                match harness.measure_with_energy(&series, &pass)? {
                    (read, Some(joules)) if case == "read" => {
                        harness.derive("read_energy", tags, joules * 1e9, &[&read])
                    }
                    _ => Ok(()),
                }
            }
            _ => {
                let pass = self.pass(case)?;
                let loaded = !case.contains("2d_") && !case.contains("2h_");
                harness
                    .measure(&Series { loaded, ..Series::new(case, tags, pass.conversion(), seconds) }, &pass)
                    .map(drop)
            }
        }
    }
}

fn run(harness: &Harness) -> Result<()> {
    let (params, seed) = (harness.params(), harness.nonce());
    let sizes = Sizes::new(params, &harness.job.room);
    let oracle = |bytes| -> Oracle { LazyCell::new(Box::new(move || Rc::new(Expected::of_pattern(bytes, seed)))) };
    let seconds = params.number("seconds").unwrap_or_default();
    let cases = Cases { harness, sizes, seconds, seed, of_device: oracle(sizes.device), of_host: oracle(sizes.host) };
    for case in CASES.into_iter().filter(|case| is_wanted(params, case)) {
        let level = |bytes| tags([("memory", sizes::level(harness.info(), bytes).into())]);
        let tags = match case {
            "read" | "read_unchecked" | "write" | "copy" | "copy_driver" | "triad" | "contention" => {
                level(sizes.device)
            }
            // A GPU may cache the host's memory too.
            "read_pinned" | "read_pageable" => level(sizes.host),
            _ => Case::new(),
        };
        harness.case(&[case], &tags, || cases.measure(case, &tags));
    }
    Ok(())
}

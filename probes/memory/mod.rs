//! Bandwidth of device memory, and between it and the host. Other probes build on its arrays and passes.

pub mod array;
mod compression;
mod contention;
mod cpu;
pub mod kernels;
pub mod pass;
pub mod pattern;
pub mod sizes;

use std::cell::LazyCell;
use std::rc::Rc;

use array::Array;
use pass::{Pass, Work};
use pattern::Expected;
use sizes::Sizes;

use super::{Probe, Run};
use crate::base::model::{Backend, Better, Case, Kind, MetricSpec, ParamSpec, Params, ProbeSpec, one_process};
use crate::measure::backend::Memory;
use crate::measure::harness::{Budget, Harness, Result, Series, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice { run, kernels: kernels::all, selftest: &[("size", "1040KiB"), ("seconds", "2ms")] },
};

pub static SPEC: ProbeSpec = ProbeSpec {
    name: "memory",
    summary: "Bandwidth of device memory and of host transfers, contention with the CPU, and compression",
    manual: include_str!("spec.md"),
    section: None,
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: &[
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
    metrics: METRICS,
    case_keys: &[
        ("memory", Kind::Choice(&["dram", "cache"])),
        ("data", Kind::Choice(&["zeros", "random", "sample"])),
        ("allocation", Kind::Choice(&["plain", "compressible"])),
    ],
    needs: sizes::needs,
    parts: one_process,
};

const fn bandwidth(name: &'static str, headline: bool, help: &'static str) -> MetricSpec {
    MetricSpec { name, unit: "GB/s", better: Some(Better::Higher), headline, help }
}

const METRICS: &[MetricSpec] = &[
    bandwidth("read", true, "A kernel reads device memory"),
    bandwidth("write", true, "A kernel writes device memory"),
    bandwidth("copy", true, "A kernel copies; bytes read plus bytes written"),
    bandwidth("triad", true, "a = b + s × c; bytes read plus bytes written"),
    bandwidth("copy_driver", false, "The driver's own copy in device memory; bytes read plus bytes written"),
    bandwidth("read_unchecked", false, "`read` without its checksum, to price the check; unverified"),
    bandwidth("read_pinned", false, "A kernel reads pinned host memory"),
    bandwidth("read_pageable", false, "A kernel reads ordinary host memory"),
    bandwidth("h2d_pinned", true, "The driver copies from pinned host memory"),
    bandwidth("h2d_pageable", false, "The driver copies from ordinary host memory"),
    bandwidth("d2h_pinned", true, "The driver copies to pinned host memory"),
    bandwidth("d2h_pageable", false, "The driver copies to ordinary host memory"),
    MetricSpec { unit: "ratio", ..bandwidth("contention", false, "`contention_gpu` over `contention_alone`") },
    bandwidth("contention_alone", false, "The GPU's read, just before the CPU's readers start"),
    bandwidth("contention_gpu", false, "The GPU's read beside the CPU's readers"),
    bandwidth("contention_cpu", false, "The CPU's read of host memory meanwhile, on all cores"),
    bandwidth("contention_total", false, "The GPU's and the CPU's together"),
    MetricSpec {
        unit: "ratio",
        ..bandwidth("compression", false, "Read of compressible over plain memory, by `data`")
    },
    bandwidth("compression_read", false, "The reads behind `compression`, by `data` and `allocation`"),
    MetricSpec {
        name: "read_energy",
        unit: "J/GB",
        better: Some(Better::Lower),
        headline: false,
        help: "Energy of `read`, where the device has a counter and `seconds` is 0.4 or more",
    },
];

/// What `metrics` selects from, in running order.
const CASES: [&str; 14] = [
    "read",
    "read_unchecked",
    "write",
    "copy",
    "copy_driver",
    "triad",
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
            "read" => in_device(Work::Read, filled(Memory::Device, bytes)?),
            "read_unchecked" => in_device(Work::ReadUnchecked, filled(Memory::Device, bytes)?),
            "write" => in_device(Work::Write(seed), blank(Memory::Device, bytes)?),
            "copy" => in_device(Work::Copy(filled(Memory::Device, bytes)?), blank(Memory::Device, bytes)?),
            "copy_driver" => in_device(Work::Transfer(filled(Memory::Device, bytes)?), blank(Memory::Device, bytes)?),
            "triad" => Pass::triad(self.harness, bytes),
            "read_pinned" => with_host(Work::Read, filled(Memory::Pinned, host)?),
            "read_pageable" => with_host(Work::Read, filled(Memory::Pageable, host)?),
            "h2d_pinned" | "h2d_pageable" => {
                with_host(Work::Transfer(filled(host_memory, host)?), blank(Memory::Device, host)?)
            }
            _ => {
                let to = blank(host_memory, host)?;
                with_host(Work::Transfer(filled(Memory::Device, host)?), to)
            }
        };
        pass?.tuned(self.harness, case, self.seconds / 2.0)
    }

    fn measure(&self, case: &'static str, tags: &Case) -> Result<()> {
        let (harness, seconds) = (self.harness, self.seconds);
        match case {
            "contention" => contention::measure(harness, || self.pass("read"), self.sizes.host, tags, seconds),
            "compression" => compression::measure(harness, self.sizes.compression, seconds),
            "read" | "read_unchecked" => {
                let pass = self.pass(case)?;
                // The whole budget, since the energy counter needs time.
                let series =
                    Series { budget: Budget::Whole(seconds), ..Series::new(case, tags, pass.gauge(), seconds) };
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
                harness.measure(&Series { loaded, ..Series::new(case, tags, pass.gauge(), seconds) }, &pass).map(drop)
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

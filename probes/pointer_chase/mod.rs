//! The latency of dependent loads, by size and kind of memory, and the caches that it implies.

mod cases;
mod chain;
mod kernels;
mod levels;
mod sizes;
mod walk;

use super::{Probe, Run};
use crate::base::model::{Backend, Better, Kind, MetricSpec, ParamSpec, ProbeSpec, one_process};

const MEMORIES: [&str; 4] = ["device", "pinned", "pageable", "file"];
const ORDERS: [&str; 2] = ["random", "sequential"];

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: cases::run,
        kernels: kernels::all,
        selftest: &[("sizes", "48KiB"), ("tlb_size", "1MiB"), ("seconds", "1ms")],
    },
};

pub static SPEC: ProbeSpec = ProbeSpec {
    name: "pointer_chase",
    summary: "Latency of dependent loads from the first cache to DRAM, in device, host and file-backed memory",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: &[
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "The largest size. By default 512 MiB (1 GiB on a CPU), or what fits",
        },
        ParamSpec {
            name: "sizes",
            kind: Kind::List(&Kind::Bytes),
            default: None,
            help: "Just these sizes, in every kind of memory. By default a ladder from 4 KiB to `size`",
        },
        ParamSpec {
            name: "stride",
            kind: Kind::Bytes,
            default: Some("128B"),
            help: "From one node to its neighbour: whole words, and 16 B or more",
        },
        ParamSpec {
            name: "memory",
            kind: Kind::List(&Kind::Choice(&MEMORIES)),
            default: None,
            help: "Where the chain lies. By default each in turn",
        },
        ParamSpec {
            name: "order",
            kind: Kind::List(&Kind::Choice(&ORDERS)),
            default: None,
            help: "How the chain is linked. By default both ways",
        },
        ParamSpec {
            name: "tlb_size",
            kind: Kind::Size,
            default: None,
            help: "The widest span of `tlb_latency`. By default `size` if given, else 8 GiB (1 GiB on a CPU) or what fits",
        },
        ParamSpec {
            name: "metrics",
            kind: Kind::List(&Kind::Choice(&["latency", "tlb_latency"])),
            default: None,
            help: "Which to measure, each with what follows from it. By default both",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.05"),
            help: "The longest that one size is measured",
        },
    ],
    metrics: &[
        time("latency", "ns", true, "Of one dependent load, by `memory`, `order`, `size` and `stride`"),
        time("latency_cycles", "cycles", false, "The same, by the SM's cycle counter"),
        time("level_latency", "ns", true, "Of each `level` of device memory: a plateau in the random curve"),
        extent(
            "cache_size",
            true,
            "The largest size that is at most three quarters of the way from this `level` to the next",
        ),
        time("tlb_latency", "ns", false, "Of 8,192 cached lines in random order, spread over `size` at `stride`"),
        extent("tlb_reach", false, "The widest span before `tlb_latency` rises by 15%"),
    ],
    case_keys: &[
        ("memory", Kind::Choice(&MEMORIES)),
        ("order", Kind::Choice(&ORDERS)),
        ("size", Kind::Size),
        ("stride", Kind::Bytes),
        ("level", Kind::Choice(&levels::NAMES)),
    ],
    needs: sizes::needs,
    parts: one_process,
};

const fn time(name: &'static str, unit: &'static str, headline: bool, help: &'static str) -> MetricSpec {
    MetricSpec { name, unit, better: Some(Better::Lower), headline, help }
}

const fn extent(name: &'static str, headline: bool, help: &'static str) -> MetricSpec {
    MetricSpec { name, unit: "MiB", better: None, headline, help }
}

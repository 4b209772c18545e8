//! The latency of dependent loads, by size and kind of memory, and the caches that it implies.

mod cases;
mod chain;
mod kernels;
mod levels;
mod sizes;
mod walk;

use std::sync::LazyLock;

use super::{Probe, Run};
use crate::base::model::{Backend, Kind, MetricRole, MetricSpec, ParamSpec, ProbeSpec};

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

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Latency of dependent loads from the first cache to DRAM, in device, host and file-backed memory",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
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
    metrics: vec![
        // At the edge of a cache a launch hits or misses by turns, and the two halves of an H100's L2 differ.
        MetricSpec::lower(
            "latency",
            "ns",
            "The wait for one load whose address came from the last, by `memory`, `order`, `size` and `stride`",
        )
        .headline()
        .uneven(),
        MetricSpec::lower("latency_cycles", "cycles", "The same, by the SM's cycle counter"),
        MetricSpec::lower(
            "level_latency",
            "ns",
            "The latency of each cache and of DRAM: a plateau in the curve of random loads",
        )
        .headline()
        .role(MetricRole::PerLevel),
        MetricSpec::neutral("cache_size", "MiB", "The cache's size, estimated from where the latency rises")
            .headline()
            .role(MetricRole::PerLevel),
        MetricSpec::lower(
            "tlb_latency",
            "ns",
            "The latency of cached lines that are spread over `size`, which shows the cost of address translation",
        )
        .uneven(),
        MetricSpec::neutral("tlb_reach", "MiB", "The widest span before `tlb_latency` rises by 15%"),
    ],
    case_keys: vec![
        ("memory".into(), Kind::Choice(&MEMORIES)),
        ("order".into(), Kind::Choice(&ORDERS)),
        ("size".into(), Kind::Size),
        ("stride".into(), Kind::Bytes),
        ("level".into(), Kind::Choice(&levels::NAMES)),
    ],
    needs: sizes::needs,
    ..ProbeSpec::named("pointer_chase")
});

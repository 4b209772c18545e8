//! Minutes to days of checked memory and matrix work: does the rate hold, and does the data?

mod course;
mod cpu;
mod damage;
mod field;
mod pattern;
mod work;

use super::memory::pattern::TILE_BYTES;
use super::{Probe, Run};
use crate::base::model::{Backend, Better, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room, one_process};
use crate::base::units::MIB;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: work::run,
        kernels: || vec![&field::KERNEL],
        selftest: &[("size", "192KiB"), ("duration", "10ms")],
    },
};

const fn metric(name: &'static str, unit: &'static str, better: Option<Better>, help: &'static str) -> MetricSpec {
    MetricSpec { name, unit, better, headline: true, help }
}

const fn detail(name: &'static str, unit: &'static str, better: Option<Better>, help: &'static str) -> MetricSpec {
    MetricSpec { headline: false, ..metric(name, unit, better, help) }
}

const HIGHER: Option<Better> = Some(Better::Higher);
const LOWER: Option<Better> = Some(Better::Lower);

static SPEC: ProbeSpec = ProbeSpec {
    name: "soak",
    summary: "Long, checked memory and matrix work: the rate over time, throttling, and wrong bits with their addresses",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: &[
        ParamSpec { name: "duration", kind: Kind::Duration, default: Some("10m"), help: "How long to keep it up" },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "The memory to cover. By default nearly all that a card has free, or 80% of what the host can spare",
        },
        ParamSpec {
            name: "matrix",
            kind: Kind::Flag,
            default: Some("true"),
            help: "Whether matrix work takes half of the time",
        },
        ParamSpec {
            name: "stop_at_first",
            kind: Kind::Flag,
            default: Some("false"),
            help: "Whether to stop at the first wrong answer, or go on and count them",
        },
    ],
    metrics: &[
        metric("bandwidth", "GB/s", HIGHER, "Of the memory work, bytes read plus bytes written"),
        metric("throughput", "TFLOPS", HIGHER, "Of the matrix work"),
        metric("sustained", "ratio", HIGHER, "The rate in the last quarter over that of the best window, by `work`"),
        metric("first_throttle", "s", HIGHER, "When each `reason` for throttling was first seen, if it was"),
        detail("throttled", "%", LOWER, "The share of the time throttled by anything but the power cap"),
        metric("temperature", "°C", None, "In the last quarter"),
        metric("power", "W", None, "In the last quarter"),
        detail("sm_clock", "MHz", None, "In the last quarter"),
        metric("busy", "%", None, "The share of the time that the device spent in checked launches"),
        metric("covered", "GiB", None, "The memory under soak"),
        detail("passes", "passes", None, "How many times all of it was checked"),
        detail("wrong_words", "words", LOWER, "Given only if there were any; a finding has their addresses and bits"),
        detail("bandwidth_at", "GB/s", None, "`bandwidth` in the twentieth of the run that ends `at` this time"),
        detail("throughput_at", "TFLOPS", None, "`throughput` in the twentieth of the run that ends `at` this time"),
    ],
    case_keys: &[("work", Kind::Choice(&["memory", "matrix"])), ("reason", Kind::Text), ("at", Kind::Duration)],
    needs,
    parts: one_process,
};

/// The reports, the matrices, and staging.
const SPARE_BYTES: u64 = 16 * MIB;

/// In whole tiles.
fn covered_bytes(params: &Params, room: &Room) -> u64 {
    let free = room.device_bytes.saturating_sub(SPARE_BYTES);
    // Unified memory has failed allocations with much still available, and frozen the host. A card keeps room for its
    // context and its page tables.
    let default = if room.unified { free / 5 * 4 } else { free - free / 50 - (free / 4).min(768 * MIB) };
    (params.size("size", free).unwrap_or(default) / TILE_BYTES).max(1) * TILE_BYTES
}

fn needs(params: &Params, room: &Room) -> Needs {
    let bytes = covered_bytes(params, room);
    let pace = if room.host_only { 1e9 } else { 20e9 };
    let seconds = params.number("duration").unwrap_or_default() + 1.0 + bytes as f64 / pace;
    Needs { seconds, device_bytes: bytes.saturating_add(SPARE_BYTES), ..Needs::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::GIB;

    #[test]
    fn by_default_it_covers_most_of_what_is_free_and_all_of_it_still_fits() {
        for (free, unified, least) in [(3 * GIB, true, 0.79), (4 * GIB, false, 0.78), (78 * GIB, false, 0.96)] {
            let room = Room { host_bytes: free, device_bytes: free, unified, host_only: false };
            let mut params = SPEC.defaults();
            assert!(covered_bytes(&params, &room) as f64 >= least * free as f64);
            params.0.insert("size".into(), "100%".into());
            assert!(needs(&params, &room).device_bytes <= free);
        }
    }
}

//! Minutes to days of checked memory and matrix work: does the rate hold, and does the data?

mod cpu;
mod pattern;
mod segments;
mod trend;
mod work;
mod wrong_words;

use std::sync::LazyLock;

use super::memory::pattern::TILE_BYTES;
use super::{Probe, Run};
use crate::base::model::{Backend, Kind, MetricRole, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::units::MIB;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: work::run,
        kernels: || vec![&*segments::KERNEL],
        selftest: &[("size", "192KiB"), ("duration", "10ms")],
    },
};

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Long, checked memory and matrix work: the rate over time, throttling, and wrong bits with their addresses",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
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
    metrics: vec![
        MetricSpec::higher("bandwidth", "GB/s", "The rate of the memory work, in bytes read plus bytes written")
            .headline(),
        MetricSpec::higher("throughput", "TFLOPS", "The rate of the matrix work").headline(),
        MetricSpec::higher(
            "sustained",
            "ratio",
            "The rate in the last quarter over that of the best window, by `work`",
        )
        .headline(),
        MetricSpec::higher("first_throttle", "s", "When each `reason` for throttling was first seen, if it was")
            .headline()
            .role(MetricRole::Event),
        MetricSpec::lower("throttled", "%", "The share of the time throttled by anything but the power cap"),
        MetricSpec::neutral("temperature", "°C", "The temperature in the last quarter of the run").headline(),
        MetricSpec::neutral("power", "W", "The power in the last quarter of the run").headline(),
        MetricSpec::neutral("sm_clock", "MHz", "The clock in the last quarter of the run"),
        MetricSpec::neutral("busy", "%", "The share of the time that the device spent in checked launches").headline(),
        MetricSpec::neutral("covered", "GiB", "The memory under soak").headline(),
        MetricSpec::neutral("passes", "passes", "How many times all of it was checked"),
        MetricSpec::lower(
            "wrong_words",
            "words",
            "Words of memory that were wrong, if any. A finding has their addresses and bits",
        ),
        MetricSpec::neutral("bandwidth_at", "GB/s", "`bandwidth` in the twentieth of the run that ends `at` this time"),
        MetricSpec::neutral(
            "throughput_at",
            "TFLOPS",
            "`throughput` in the twentieth of the run that ends `at` this time",
        ),
    ],
    case_keys: vec![
        ("work".into(), Kind::Choice(&["memory", "matrix"])),
        ("reason".into(), Kind::Text),
        ("at".into(), Kind::Duration),
    ],
    needs,
    ..ProbeSpec::named("soak")
});

/// The reports, the matrices, and staging.
const SPARE_BYTES: u64 = 16 * MIB;

/// The bytes of memory to soak, in whole tiles.
fn covered_bytes(params: &Params, room: &Room) -> u64 {
    let free = room.device_bytes.saturating_sub(SPARE_BYTES);
    // On unified memory, allocations have failed and frozen the host with much still available, so a fifth is left
    // free. A card keeps room for its context and its page tables.
    // An APU has some of each.
    let shared = if room.unified { free.min(room.host_bytes) } else { 0 };
    let own = free - shared;
    let default = shared / 5 * 4 + own - own / 50 - (own / 4).min(768 * MIB);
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

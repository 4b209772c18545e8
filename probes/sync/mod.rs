//! What it costs the host to hand work to a device, and to learn that it has ended.

mod cases;
mod work;

use std::sync::LazyLock;

use super::{Probe, Run};
use crate::base::model::{Backend, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::units::MIB;
use crate::measure::backend::CALIBRATE_CLOCK;

const MODES: [&str; 4] = ["blocking", "yield", "spin", "auto"];
const NODES: Kind = Kind::Count(1, 100_000);
/// A display's watchdog ends a kernel after about two seconds.
const LONGEST_KERNEL_S: f64 = 1.0;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run: cases::run,
        kernels: || vec![&*work::SPIN, &*CALIBRATE_CLOCK],
        selftest: &[("modes", "spin"), ("kernels", "50us"), ("nodes", "10"), ("seconds", "1ms")],
    },
};

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "How late the host wakes after a kernel, by its way of waiting, and what a launch and a graph cost",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: vec![
        ParamSpec {
            name: "modes",
            kind: Kind::List(&Kind::Choice(&MODES)),
            default: None,
            help: "The ways of waiting, each in a process of its own. By default all; on wgpu, all but `auto`",
        },
        ParamSpec {
            name: "kernels",
            kind: Kind::List(&Kind::Duration),
            default: Some("50us,1ms,10ms,60ms"),
            help: "The lengths of the kernels that are waited for, up to 1 s",
        },
        ParamSpec { name: "nodes", kind: Kind::List(&NODES), default: Some("100,1000,4000"), help: "Of each graph" },
        ParamSpec {
            name: "metrics",
            kind: Kind::List(&Kind::Choice(&["wake_lag", "launch", "graph"])),
            default: None,
            help: "Which to measure, each with what goes with it. By default all",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.3"),
            help: "How long a series is measured. A kernel is waited for at least 5 times, and at most 200",
        },
    ],
    metrics: vec![
        MetricSpec::lower(
            "wake_lag",
            "µs",
            "From the end of a `kernel` of that length to the host's waking, by `mode`",
        )
        .headline()
        .uneven(),
        MetricSpec::lower("launch", "µs", "From submitting an all but empty kernel to waking after it, by `mode`")
            .headline()
            .uneven(),
        MetricSpec::lower("submit", "µs", "The part of `launch` that the submitting call takes"),
        MetricSpec::lower("graph", "µs", "From submitting a chain of this many `nodes` to waking after it"),
        MetricSpec::lower("graph_submit", "µs", "The part of `graph` that the submitting call takes"),
        MetricSpec::neutral("calibration_error", "µs", "The most by which `wake_lag` can be off"),
        MetricSpec::neutral("wait_cpu", "%", "How much of one CPU the waiting thread used"),
    ],
    case_keys: vec![("mode".into(), Kind::Choice(&MODES)), ("kernel".into(), Kind::Duration), ("nodes".into(), NODES)],
    needs,
    parts: |params, backend| modes(params, backend.has_auto_wait()),
    ..ProbeSpec::named("sync")
});

/// The modes to measure. Where the driver has no `auto` mode of its own, that is measured only if it is asked for.
fn modes(params: &Params, has_auto: bool) -> Vec<String> {
    let is_usual = |mode: &str| mode != "auto" || has_auto || !params.list("modes").is_empty();
    MODES.into_iter().filter(|mode| params.selects("modes", mode) && is_usual(mode)).map(String::from).collect()
}

/// The numbers of a list, rising, and each once.
fn numbers(params: &Params, key: &str) -> impl Iterator<Item = f64> {
    let most = if key == "kernels" { LONGEST_KERNEL_S } else { f64::MAX };
    let given: Vec<_> = params.list(key).iter().filter_map(|item| Some(item.as_f64()?.min(most))).collect();
    let mut numbers = crate::base::stats::sorted(&given);
    numbers.dedup();
    numbers.into_iter()
}

fn needs(params: &Params, _: &Room) -> Needs {
    let seconds = params.number("seconds").unwrap_or_default();
    let waits: f64 = numbers(params, "kernels").map(|kernel_s| seconds.max(cases::MIN_WAITS * kernel_s)).sum();
    let graphs: f64 = numbers(params, "nodes").map(|nodes| seconds + nodes * 1e-4).sum();
    let processes = modes(params, true).len() as f64;
    Needs { seconds: processes * (0.5 + 2.5 * seconds + waits) + graphs, device_bytes: 64 * MIB, ..Needs::default() }
}

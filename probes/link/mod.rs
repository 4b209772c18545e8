//! Transfers between the host and the device by size, and whether the link is what holds them back.

mod curve;
#[cfg(test)]
mod tests;
mod transfers;
mod verdict;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use curve::Curve;
use transfers::{BothWays, OneWay, Transfers};
use verdict::Evidence;

use super::memory::pattern::Expected;
use super::memory::sizes::fitting;
use super::{Probe, Run};
use crate::base::model::{Backend, Case, Kind, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room};
use crate::base::sys::cpus;
use crate::base::units::{GIB, KIB, MIB};
use crate::measure::backend::Memory;
use crate::measure::harness::{Budget, Conversion, Harness, Measured, Result, Series, Trial, WarmUp, tags};
use crate::measure::host::Root;
use crate::measure::host::pcie::{self, NoLink};
use crate::results::record::Pcie;

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels: Vec::new,
        selftest: &[("slab", "5004B"), ("size", "16KiB"), ("seconds", "1ms")],
    },
};

const MEMORIES: [&str; 2] = ["pinned", "pageable"];
const DIRECTIONS: [&str; 3] = ["h2d", "d2h", "both"];
const SMALLEST: u64 = 4 * KIB;
/// A short series has launches of fewer transfers, since it needs several however slow pageable memory is.
const LAUNCH_BYTES_PER_SECOND: f64 = 1.7e9;
const LEAST_LAUNCH_BYTES: u64 = 16 * MIB;

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Host transfers by size, and a verdict on whether the PCIe link holds them back",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: vec![
        ParamSpec {
            name: "slab",
            kind: Kind::Bytes,
            default: None,
            help: "The size of your engine's transfers, which is measured first and judged",
        },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "The largest transfer of the sweep. By default 1 GiB, or what fits",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.08"),
            help: "About how long each series is measured, in 3 to 100 launches",
        },
    ],
    metrics: vec![
        MetricSpec::higher("slab_bandwidth", "GB/s", "`bandwidth` at `slab`, the size of your engine's transfers")
            .headline()
            .uneven(),
        MetricSpec::higher("peak", "GB/s", "The best `bandwidth` of any size").headline().uneven(),
        MetricSpec::higher(
            "bandwidth",
            "GB/s",
            "The rate of transfers in a row, to the device (h2d), from it (d2h), or both ways together",
        )
        .uneven(),
        MetricSpec::lower("fixed_cost", "µs", "The overhead of one transfer").uneven(),
        MetricSpec::lower("half_size", "KiB", "The size that reaches half of `peak`").uneven(),
        MetricSpec::lower("link_errors", "errors", "New errors in the link's counters, where sysfs has them"),
    ],
    case_keys: vec![
        ("size".into(), Kind::Bytes),
        ("memory".into(), Kind::Choice(&MEMORIES)),
        ("direction".into(), Kind::Choice(&DIRECTIONS)),
    ],
    needs,
    ..ProbeSpec::named("link")
});

fn sweep(largest: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(SMALLEST), |size| size.checked_mul(4))
        .take_while(move |size| *size < largest)
        .chain([largest])
}

/// The `slab` parameter, rounded up to a multiple of 4 bytes.
fn slab(params: &Params) -> Option<u64> {
    Some((params.number("slab")? as u64).min(u64::MAX / 16).next_multiple_of(4))
}

/// The transfers of each size, in running order: the slab first, then the sweep.
fn transfers_by_size(params: &Params, room: &Room) -> Vec<Transfers> {
    let free = room.host_bytes.min(room.device_bytes);
    let default = fitting(if room.host_only { 64 * MIB } else { GIB }, free, 5);
    let (largest, slab) = (params.size("size", free).unwrap_or(default).max(SMALLEST) / 4 * 4, slab(params));
    let sizes = slab.into_iter().chain(sweep(largest).filter(|size| Some(*size) != slab));
    let in_time = (params.number("seconds").unwrap_or_default() * LAUNCH_BYTES_PER_SECOND) as u64;
    sizes.map(|size| Transfers::new(size, largest.min(in_time.max(LEAST_LAUNCH_BYTES)))).collect()
}

fn needs(params: &Params, room: &Room) -> Needs {
    let (by_size, seconds) = (transfers_by_size(params, room), params.number("seconds").unwrap_or_default());
    // Each direction has an array on each side, and pageable copies need staging buffers.
    let bytes = by_size.iter().map(|transfers| transfers.array_bytes()).max().unwrap_or_default().saturating_mul(2);
    let bytes = bytes.saturating_add(32 * MIB);
    let seconds = by_size.iter().map(|transfers| 9.0 * seconds + transfers.bytes() as f64 / 0.2e9).sum();
    Needs { seconds, host_bytes: bytes, device_bytes: bytes, disk_bytes: 0 }
}

fn way(memory: &str, direction: &str) -> Case {
    tags([("memory", memory.into()), ("direction", direction.into())])
}

struct Measurements<'a> {
    harness: &'a Harness<'a>,
    /// By memory and direction, then by size.
    measured: BTreeMap<(&'static str, &'static str), BTreeMap<u64, Measured>>,
    loaded: Option<std::result::Result<Pcie, NoLink>>,
}

impl Measurements<'_> {
    fn measure(
        &mut self,
        transfers: Transfers,
        memory: &'static str,
        seed: u32,
        expected: &Rc<Expected>,
        is_last: bool,
    ) {
        let (harness, device) = (self.harness, self.harness.device());
        let host = if memory == "pinned" { Memory::Pinned } else { Memory::Staged };
        let seconds = harness.params().number("seconds").unwrap_or_default();
        let ways = [[host, Memory::Device], [Memory::Device, host]];
        let [h2d, d2h] = ways.map(|ends| OneWay::new(device, ends, transfers, seed, expected));
        for direction in DIRECTIONS {
            let mut case = way(memory, direction);
            case.insert("size".into(), transfers.size.into());
            let measured = harness.case(&["bandwidth"], &case, || {
                let (h2d, d2h) = (h2d.as_ref().map_err(Clone::clone)?, d2h.as_ref().map_err(Clone::clone)?);
                let both = BothWays([h2d, d2h]);
                let (trial, bytes): (&dyn Trial, _) = match direction {
                    "h2d" => (h2d, transfers.bytes()),
                    "d2h" => (d2h, transfers.bytes()),
                    _ => (&both, 2 * transfers.bytes()),
                };
                let series = Series::new("bandwidth", &case, Conversion::Bytes(bytes), seconds);
                let budget = warm_budget(harness, trial, seconds)?;
                let measured = harness.measure(&Series { budget, loaded: false, ..series }, trial)?;
                if is_last && (memory, direction) == ("pinned", "both") {
                    self.loaded = Some(read_under_load(harness, h2d)?);
                }
                Ok(measured)
            });
            self.measured.entry((memory, direction)).or_default().extend(measured.map(|it| (transfers.size, it)));
        }
    }

    fn curve(&self, way: (&'static str, &'static str)) -> Curve {
        Curve(self.measured[&way].iter().map(|(size, measured)| (*size, measured.median)).collect())
    }

    fn derive(&self, evidence: &Evidence) -> Result<()> {
        let harness = self.harness;
        for (memory, direction) in MEMORIES.into_iter().flat_map(|memory| DIRECTIONS.map(|it| (memory, it))) {
            let (curve, case) = (self.curve((memory, direction)), way(memory, direction));
            let by_size = &self.measured[&(memory, direction)];
            let from: Vec<_> = by_size.values().collect();
            if let Some(slab) = evidence.slab.and_then(|slab| by_size.get(&slab)) {
                harness.restate("slab_bandwidth", &case, slab);
            }
            if let Some(best) = by_size.values().max_by(|a, b| a.median.total_cmp(&b.median)) {
                harness.restate("peak", &case, best);
            }
            let figures = [
                ("fixed_cost", curve.fixed_cost_ns().map(|ns| ns / 1e3)),
                ("half_size", curve.half_size().map(|bytes| bytes / KIB as f64)),
            ];
            for (metric, value) in figures {
                value.map(|value| harness.derive(metric, &case, value, &from)).transpose()?;
            }
            if let Some(link) = evidence.trained() {
                let limit = verdict::line_rate(link) * if direction == "both" { 2.0 } else { 1.0 };
                let source = format!("the line rate of PCIe {link}, as trained under load");
                ["slab_bandwidth", "peak"].iter().for_each(|metric| harness.declare(metric, &case, limit, &source));
            }
        }
        let counts = evidence.new_errors().into_iter().map(|(_, it)| it.correctable + it.nonfatal + it.fatal);
        let from: Vec<_> = self.measured.values().flat_map(BTreeMap::values).collect();
        let errors = counts.reduce(u64::saturating_add);
        errors.map_or(Ok(()), |count| harness.derive("link_errors", &Case::new(), count as f64, &from))
    }
}

/// Warms up, and gives as many launches as fill `seconds`. The warm-up has a fixed length: copy engines have no clock
/// to wait for, and sixty series cannot each wait for steady times on a busy host.
fn warm_budget(harness: &Harness, trial: &dyn Trial, seconds: f64) -> Result<Budget> {
    let warmed = harness.warm_up(trial, WarmUp::For(seconds / 2.0))?;
    Ok(Budget::Launches((seconds * warmed.launches as f64 / warmed.seconds).clamp(3.0, 100.0) as usize))
}

/// Reads the link while transfers keep it awake.
fn read_under_load(harness: &Harness, load: &dyn Trial) -> Result<std::result::Result<Pcie, NoLink>> {
    let info = harness.info();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| pcie::read(&Root::live(), info));
        while !reader.is_finished() {
            load.attempt(harness.device(), harness.nonce())?;
        }
        Ok(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Pins the issuing thread to the GPU's NUMA node. Pinned memory comes from that thread's node, and with a distant one
/// the probe would measure the path between the nodes instead of the link.
fn pin_to_gpu_node(harness: &Harness, pcie: &Pcie) {
    let allowed = cpus::allowed().unwrap_or_default();
    let near: Vec<_> = allowed.iter().copied().filter(|cpu| pcie.local_cpus.contains(cpu)).collect();
    if near.is_empty() && !pcie.local_cpus.is_empty() {
        harness.note("The transfers were issued from a CPU that is not on the GPU's NUMA node.");
    } else if !near.is_empty() && near.len() < allowed.len() && cpus::pin(&near).is_ok() {
        harness.note("The transfers were issued from the CPUs of the GPU's NUMA node. pin-cpus measures from another.");
    }
}

fn run(harness: &Harness) -> Result<()> {
    harness.device().alloc(Memory::Pinned, SMALLEST)?;
    let (params, idle) = (harness.params(), pcie::read(&Root::live(), harness.info()).ok());
    idle.iter().for_each(|pcie| pin_to_gpu_node(harness, pcie));
    let (by_size, slab) = (transfers_by_size(params, &harness.job.room), slab(params));
    if let Some(slab) = slab.filter(|slab| Some(*slab) != params.count("slab")) {
        harness.note(format!("The slab is rounded up to whole words: {slab} bytes."));
    }
    let mut measurements = Measurements { harness, measured: BTreeMap::new(), loaded: None };
    for (index, transfers) in by_size.iter().enumerate() {
        let seed = harness.nonce();
        let expected = Rc::new(Expected::of_pattern(transfers.array_bytes(), seed));
        for memory in MEMORIES {
            measurements.measure(*transfers, memory, seed, &expected, index + 1 == by_size.len());
        }
    }
    // A curve with a hole in it, where a transfer was wrong or failed, supports no verdict.
    let is_whole = measurements.measured.values().all(|sizes| sizes.len() == by_size.len());
    let Some(loaded) = measurements.loaded.take().filter(|_| is_whole) else { return Ok(()) };
    let [h2d, d2h, pageable] =
        [("pinned", "h2d"), ("pinned", "d2h"), ("pageable", "h2d")].map(|way| measurements.curve(way));
    let evidence = Evidence { idle, loaded, slab, h2d, d2h, pageable };
    measurements.derive(&evidence)?;
    evidence.loaded.iter().for_each(|pcie| harness.note(verdict::describe(pcie)));
    evidence.verdicts().into_iter().for_each(|it| harness.report(it));
    Ok(())
}

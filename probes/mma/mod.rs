//! Matrix throughput by format and instruction, checked bit for bit.

mod burst;
mod format;
mod kernels;
mod limits;
mod oracle;
mod packing;
mod product;

use burst::Burst;
use format::Format;
use kernels::{INSTRUCTIONS, Instruction, VARIANTS, Variant};
pub use product::Product;
use product::{LAUNCH_NS, peak_launch_ns};

use std::sync::LazyLock;

use super::{Probe, Run};
use crate::base::model::{
    Backend, Case, CaseRole, Kind, MetricRole, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room,
};
use crate::base::stats;
use crate::base::units::MIB;
use crate::measure::backend::{self, Device, Language};
use crate::measure::harness::{Budget, Harness, Measured, Result, Series, Stop, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice { run, kernels: kernels::all, selftest: &[("seconds", "2ms"), ("burst", "2ms")] },
};

const WINDOWS: [&str; 2] = ["burst", "sustained"];

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Matrix throughput by format and instruction, in a burst and sustained",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: vec![
        ParamSpec {
            name: "formats",
            kind: Kind::List(&Kind::Choice(&format::NAMES)),
            default: None,
            help: "Which to measure. By default all but `int4`, which is only checked",
        },
        ParamSpec {
            name: "instructions",
            kind: Kind::List(&Kind::Choice(&INSTRUCTIONS)),
            default: None,
            help: "By default all that the device has in a burst, and each format's fastest when sustained",
        },
        ParamSpec {
            name: "windows",
            kind: Kind::List(&Kind::Choice(&WINDOWS)),
            default: None,
            help: "By default both",
        },
        ParamSpec { name: "seconds", kind: Kind::Seconds, default: Some("2"), help: "Of each sustained series" },
        ParamSpec {
            name: "burst",
            kind: Kind::Duration,
            default: Some("150ms"),
            help: "Of each burst, with its rests",
        },
    ],
    metrics: vec![
        MetricSpec::higher(
            "throughput",
            "TFLOPS",
            "The rate of dense matrix products. A multiply-add is two operations",
        )
        .headline()
        .role(MetricRole::MatrixRate { format_key: "format" }),
        MetricSpec::higher(
            "per_clock",
            "ops/SM/clock",
            "Operations per SM or compute unit per cycle, which no power cap changes",
        )
        .role(MetricRole::MatrixRatePerClock),
        MetricSpec::lower(
            "energy",
            "J/TFLOP",
            "Of sustained work, where the device has a counter and `seconds` is 0.4 or more",
        ),
    ],
    case_keys: vec![
        ("format".into(), Kind::Choice(&format::NAMES)),
        ("instruction".into(), Kind::Choice(&INSTRUCTIONS)),
        ("window".into(), Kind::Choice(&WINDOWS)),
    ],
    case_roles: &[
        (CaseRole::Sustained, "window", "sustained"),
        (CaseRole::Integers, "format", "int8"),
        (CaseRole::Integers, "format", "int4"),
    ],
    needs,
    ..ProbeSpec::named("mma")
});

fn formats(params: &Params) -> impl Iterator<Item = Format> {
    let by_default = |format: &Format| *format != Format::Int4 || !params.list("formats").is_empty();
    Format::ALL.into_iter().filter(|format| params.selects("formats", format.name())).filter(by_default)
}

fn needs(params: &Params, _: &Room) -> Needs {
    let time = |window, key, more| match params.selects("windows", window) {
        true => more * params.number(key).unwrap_or_default() + 0.1,
        false => 0.0,
    };
    let each = time("burst", "burst", 2.0) + time("sustained", "seconds", 1.1);
    Needs { seconds: 1.5 + each * formats(params).count() as f64, device_bytes: 16 * MIB, ..Needs::default() }
}

/// For each instruction that the device has for a format, its largest shape; the fastest instruction first.
fn available(device: &dyn Device, format: Format, wanted: impl Fn(&str) -> bool) -> Result<Vec<&'static Variant>> {
    let mut found: Vec<&Variant> = Vec::new();
    let mut lacking = format!("no chosen instruction of this API takes {}", format.name());
    // The host has no matrix kernel, and `prepare` gives the reason for that.
    let language = device.language();
    let in_language = |it: &&Variant| language == Language::Host || it.kernel.is_written_in(language);
    let of_format = VARIANTS.iter().filter(|it| it.format == format && wanted(it.instruction.name()));
    for variant in of_format.filter(in_language) {
        if found.iter().all(|known| known.instruction.name() != variant.instruction.name()) {
            match device.prepare(&variant.kernel) {
                Ok(()) => found.push(variant),
                Err(backend::Error::Unsupported(reason)) => lacking = reason,
                Err(error) => return Err(error.into()),
            }
        }
    }
    if found.is_empty() && language == Language::Shader && (format.is_blackwell() || format == Format::Tf32) {
        lacking = format!("Vulkan's cooperative matrices have no {}", format.name());
    }
    if found.is_empty() && format.is_blackwell() && matches!(device.info().sm, Some(100..120)) {
        lacking = format!("this device has {} only through `tcgen05`, which echolock does not use", format.name());
    }
    if found.is_empty() { Err(Stop::Unsupported(lacking)) } else { Ok(found) }
}

/// The device's fastest fp16 matrix work, or plain fp32 where it has none, for loads and other probes.
pub fn matrix_work(device: &dyn Device, seed: u32) -> Result<Product> {
    matrix_work_lasting(device, seed, LAUNCH_NS)
}

/// [`matrix_work`] in launches of about this length.
pub fn matrix_work_lasting(device: &dyn Device, seed: u32, launch_ns: f64) -> Result<Product> {
    let variants = available(device, Format::Fp16, |_| true).or_else(|_| available(device, Format::Fp32, |_| true))?;
    Product::new(device, variants[0], seed, launch_ns)
}

/// The device's fastest instruction for a format, by its name, in launches that suit a series of `seconds`.
pub fn fastest_work(device: &dyn Device, format: &str, seed: u32, seconds: f64) -> Result<Product> {
    let format = Format::ALL.into_iter().find(|known| known.name() == format);
    let variants = available(device, format.ok_or(Stop::Unsupported("there is no such format".into()))?, |_| true)?;
    Product::new(device, variants[0], seed, peak_launch_ns(device).min(seconds * 1.6e8))
}

struct Cases<'a> {
    harness: &'a Harness<'a>,
    /// Whether bursts have rests between their launches. The first burst finds that out.
    rests: Option<bool>,
}

impl Cases<'_> {
    fn measure(&mut self, variant: &'static Variant, window: &str, tags: &Case) -> Result<()> {
        let harness = self.harness;
        let seconds = harness.params().number(if window == "burst" { "burst" } else { "seconds" }).unwrap_or_default();
        let launch_ns = peak_launch_ns(harness.device());
        let product = Product::new(harness.device(), variant, harness.nonce(), launch_ns.min(seconds * 1.6e8))?;
        let series = Series::new("throughput", tags, product.conversion(), seconds);
        let measured = if window == "burst" {
            let wake = || burst::holds_clock_at_rest(harness, &product, seconds.min(0.2) / 2.0);
            let rests = *self.rests.insert(self.rests.map_or_else(wake, Ok)?);
            harness.measure(&Series { loaded: !rests, ..series }, &Burst { product: &product, rests })?
        } else {
            let (measured, joules) =
                harness.measure_with_energy(&Series { budget: Budget::Whole(seconds), ..series }, &product)?;
            joules.map(|joules| harness.derive("energy", tags, joules * 1e12, &[&measured])).transpose()?;
            measured
        };
        self.per_clock(&product, &measured, tags, window)
    }

    /// Derives the operations per unit per cycle. A launch's whole time is converted to cycles at the clock that the
    /// kernel measured. A shader measures none, so there the driver's clock is used, and only when sustained: it lags
    /// too much for a burst.
    fn per_clock(&self, product: &Product, measured: &Measured, tags: &Case, window: &str) -> Result<()> {
        let (info, cycles) = (self.harness.info(), product.take_cycles());
        let counted = &cycles[cycles.len().saturating_sub(measured.stats.launches as usize)..];
        let by_driver = measured.stats.sm_clock_mhz.filter(|mhz| window == "sustained" && *mhz > 0.0);
        let rate = stats::median(counted).map(|cycles| product.operations() / cycles);
        let Some((rate, units)) = rate.or(by_driver.map(|mhz| measured.median * 1e6 / mhz)).zip(info.units) else {
            return Ok(());
        };
        if let Some(limit) = info.sm.and_then(|sm| limits::per_clock(sm, product.variant.format)) {
            self.harness.declare("per_clock", tags, limit, limits::SOURCE);
        }
        self.harness.derive("per_clock", tags, rate / f64::from(units), &[measured])
    }
}

/// Checks int4 against its oracle, and gives no rate, since recent devices only emulate it.
fn check_only(harness: &Harness, variant: &'static Variant) -> Result<()> {
    Product::new(harness.device(), variant, harness.nonce(), LAUNCH_NS)?;
    harness.note("int4 matched its oracle, with the packing that mxfp4 and nvfp4 use. It has no rate.");
    Ok(())
}

fn run(harness: &Harness) -> Result<()> {
    let params = harness.params();
    let mut variants = Vec::new();
    for format in formats(params) {
        harness.case(&["throughput"], &tags([("format", format.name().into())]), || {
            let found = available(harness.device(), format, |name| params.selects("instructions", name))?;
            if format == Format::Int4 {
                return check_only(harness, found[0]);
            }
            variants.extend(found.into_iter().enumerate().map(|(rank, variant)| (variant, rank == 0)));
            Ok(())
        });
    }
    let mut cases = Cases { harness, rests: None };
    // Every burst comes first, while the device is cool.
    for window in WINDOWS.into_iter().filter(|window| params.selects("windows", window)) {
        let takes_all = window == "burst" || !params.list("instructions").is_empty();
        for (variant, _) in variants.iter().filter(|(_, fastest)| *fastest || takes_all) {
            let (format, instruction) = (variant.format.name().into(), variant.instruction.name().into());
            let tags = tags([("format", format), ("instruction", instruction), ("window", window.into())]);
            harness.case(&["throughput"], &tags, || cases.measure(variant, window, &tags));
        }
    }
    let cooperative = variants.iter().any(|(variant, _)| matches!(variant.instruction, Instruction::Cooperative(_)));
    let and_cooperative = if cooperative { ", and from 0 to 2 in cooperative matrices" } else { "" };
    harness.note(format!("Operands are random integers from -2 to 2{and_cooperative}. Power depends on them."));
    harness.info().sm.and_then(limits::remark).into_iter().for_each(|remark| harness.note(remark));
    if cases.rests == Some(false) && harness.info().is_gpu() {
        harness.note("The clock falls when the device rests, so a burst here is a short run without rests.");
    }
    Ok(())
}

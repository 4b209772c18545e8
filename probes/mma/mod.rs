//! Matrix throughput by format and instruction, checked bit for bit.

pub mod format;
#[cfg(test)]
mod instruction_model;
mod kernels;
mod limits;
mod oracle;
mod packing;
mod product;

use format::Format;
use kernels::{INSTRUCTIONS, Instruction, VARIANTS, Variant};
use product::{LAUNCH_NS, peak_launch_ns};
pub use product::{Product, caveat};

use std::sync::LazyLock;

use super::windows::{self, BURST, REST, WINDOWS, Windows};
use super::{Probe, Run};
use crate::base::model::{
    Backend, Case, CaseRole, Kind, MetricRole, MetricSpec, Needs, ParamSpec, Params, ProbeSpec, Room,
};
use crate::base::stats;
use crate::base::units::MIB;
use crate::measure::backend::{self, Device, Language};
use crate::measure::harness::{Harness, Measured, Result, Stop, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice { run, kernels: kernels::all, selftest: &[("seconds", "2ms"), ("burst", "2ms")] },
};

const DENSE: &str = "dense";
const SPARSE: &str = "2:4";

pub static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Matrix throughput by format and instruction, dense and sparse, in a burst and sustained",
    manual: include_str!("spec.md"),
    section: Some(include_str!("section.md.j2")),
    backends: &[Backend::Cuda, Backend::Wgpu],
    params: [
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
            name: "sparsity",
            kind: Kind::List(&Kind::Choice(&[DENSE, SPARSE])),
            default: None,
            help: "By default both",
        },
    ]
    .into_iter()
    .chain(windows::PARAMS)
    .collect(),
    metrics: vec![
        MetricSpec::higher(
            "throughput",
            "TFLOPS",
            "The rate of matrix products. A multiply-add is two operations, and a sparse rate counts the zeros too",
        )
        .headline()
        .role(MetricRole::MatrixRate { format_key: "format" }),
        MetricSpec::higher(
            "per_clock",
            "ops/SM/clock",
            "Operations per SM or compute unit per cycle, which no power cap changes",
        )
        .role(MetricRole::MatrixRatePerClock),
        windows::energy_metric(),
    ],
    case_keys: vec![
        ("format".into(), Kind::Choice(&format::NAMES)),
        ("instruction".into(), Kind::Choice(&INSTRUCTIONS)),
        ("window".into(), Kind::Choice(&WINDOWS)),
        ("sparsity".into(), Kind::Choice(&[DENSE, SPARSE])),
    ],
    case_roles: &[
        (CaseRole::Sustained, "window", "sustained"),
        (CaseRole::Integers, "format", "int8"),
        (CaseRole::Integers, "format", "int4"),
        (CaseRole::Sparse, "sparsity", SPARSE),
    ],
    implied_case: &[("sparsity", DENSE)],
    needs,
    ..ProbeSpec::named("mma")
});

fn formats(params: &Params) -> impl Iterator<Item = Format> {
    let by_default = |format: &Format| *format != Format::Int4 || !params.list("formats").is_empty();
    Format::ALL.into_iter().filter(|format| params.selects("formats", format.name())).filter(by_default)
}

/// Whether each chosen kind of product is sparse. The dense comes first.
fn sparsities(params: &Params) -> impl Iterator<Item = bool> {
    [false, true].into_iter().filter(|is_sparse| params.selects("sparsity", if *is_sparse { SPARSE } else { DENSE }))
}

fn has_kernel(format: Format, is_sparse: bool) -> bool {
    VARIANTS.iter().any(|it| (it.format, it.is_sparse) == (format, is_sparse))
}

fn needs(params: &Params, _: &Room) -> Needs {
    let cases = sparsities(params).flat_map(|is_sparse| formats(params).filter(move |it| has_kernel(*it, is_sparse)));
    let seconds = 1.5 + windows::estimated_seconds(params) * cases.count() as f64;
    Needs { seconds, device_bytes: 16 * MIB, ..Needs::default() }
}

/// For each instruction that the device has for a format, its largest shape; the fastest instruction first.
fn available(
    device: &dyn Device,
    format: Format,
    is_sparse: bool,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<&'static Variant>> {
    let (mut found, name, language) = (Vec::<&Variant>::new(), format.name(), device.language());
    let mut lacking = format!("no chosen instruction of this API takes {name}");
    // The host has no matrix kernel, and `prepare` gives the reason for that.
    let in_language = |it: &&Variant| language == Language::Host || it.kernel.is_written_in(language);
    let of_kind = VARIANTS.iter().filter(|it| (it.format, it.is_sparse) == (format, is_sparse));
    for variant in of_kind.filter(|it| wanted(it.instruction.name())).filter(in_language) {
        if device.info().sm.is_some_and(|sm| variant.spills_on(sm)) {
            lacking = "`mma.sp` has no fp8 on this architecture".into();
        } else if found.iter().all(|known| known.instruction.name() != variant.instruction.name()) {
            match device.prepare(&variant.kernel) {
                Ok(()) => found.push(variant),
                Err(backend::Error::Unsupported(reason)) => lacking = reason,
                Err(error) => return Err(error.into()),
            }
        }
    }
    let is_shader = language == Language::Shader;
    Err(Stop::Unsupported(match () {
        _ if !found.is_empty() => return Ok(found),
        _ if !has_kernel(format, is_sparse) => format!("echolock has no sparse kernel for {name}"),
        _ if is_shader && is_sparse => "Vulkan has no sparse matrices".into(),
        _ if is_shader && (format.is_blackwell() || format == Format::Tf32) => {
            format!("Vulkan's cooperative matrices have no {name}")
        }
        _ if format.is_blackwell() && device.info().needs_tcgen05() => {
            format!("this device has {name} only through tcgen05, which only the gemm probe reaches")
        }
        _ => lacking,
    }))
}

fn fastest_dense(device: &dyn Device, format: Format) -> Result<&'static Variant> {
    Ok(available(device, format, false, |_| true)?[0])
}

/// The device's fastest fp16 matrix work, or plain fp32 where it has none, for loads and other probes.
pub fn matrix_work(device: &dyn Device, seed: u32) -> Result<Product> {
    matrix_work_lasting(device, seed, LAUNCH_NS)
}

/// [`matrix_work`] in launches of about this length.
pub fn matrix_work_lasting(device: &dyn Device, seed: u32, launch_ns: f64) -> Result<Product> {
    let variant = fastest_dense(device, Format::Fp16).or_else(|_| fastest_dense(device, Format::Fp32))?;
    Product::new(device, variant, seed, launch_ns)
}

/// The device's fastest instruction for a format, by its name, in launches that suit a series of `seconds`.
pub fn fastest_work(device: &dyn Device, format: &str, seed: u32, seconds: f64) -> Result<Product> {
    let format = Format::named(format).ok_or(Stop::Unsupported("there is no such format".into()))?;
    lasting(device, fastest_dense(device, format)?, seed, seconds)
}

fn lasting(device: &dyn Device, variant: &'static Variant, seed: u32, seconds: f64) -> Result<Product> {
    Product::new(device, variant, seed, peak_launch_ns(device).min(seconds * 1.6e8))
}

/// Derives the operations per unit per cycle. A launch's whole time is converted to cycles at the clock that the kernel
/// measured. A shader measures none, so there the driver's clock is used, and only when sustained: it lags too much for
/// a burst.
fn per_clock(harness: &Harness, product: &Product, measured: &Measured, tags: &Case, window: &str) -> Result<()> {
    let (info, cycles) = (harness.info(), product.take_cycles());
    let counted = &cycles[cycles.len().saturating_sub(measured.stats.launches as usize)..];
    let by_driver = measured.stats.sm_clock_mhz.filter(|mhz| window != BURST && *mhz > 0.0);
    let rate = stats::median(counted).map(|cycles| product.operations() / cycles);
    let Some((rate, units)) = rate.or(by_driver.map(|mhz| measured.median * 1e6 / mhz)).zip(info.units) else {
        return Ok(());
    };
    if let Some((limit, source)) = info.sm.and_then(|sm| limits::per_clock(sm, product.variant)) {
        harness.declare("per_clock", tags, limit, source);
    }
    harness.derive("per_clock", tags, rate / f64::from(units), &[measured])
}

/// Checks int4 against its oracle, and gives no rate, since recent devices only emulate it.
fn check_only(harness: &Harness, variant: &'static Variant) -> Result<()> {
    Product::new(harness.device(), variant, harness.nonce(), LAUNCH_NS)?;
    let kind = if variant.is_sparse { "Sparse" } else { "Dense" };
    harness.note(format!("{kind} int4 matched its oracle, with the packing that mxfp4 and nvfp4 use. It has no rate."));
    Ok(())
}

/// A dense case has no `sparsity`.
fn case_of(format: Format, is_sparse: bool) -> Case {
    let mut case = tags([("format", format.name().into())]);
    case.extend(is_sparse.then(|| ("sparsity".into(), SPARSE.into())));
    case
}

/// The variants to measure, each with whether it is the fastest of its format. What the device lacks is recorded.
fn chosen_variants(harness: &Harness) -> Vec<(&'static Variant, bool)> {
    let (params, mut variants, mut lacking) = (harness.params(), Vec::new(), Vec::new());
    for (is_sparse, format) in sparsities(params).flat_map(|it| formats(params).map(move |format| (it, format))) {
        // Beside the dense results, it goes without saying that these have no sparse one.
        if lacking.contains(&format) || !has_kernel(format, is_sparse) && params.selects("sparsity", DENSE) {
            continue;
        }
        let found = harness.case(&["throughput"], &case_of(format, is_sparse), || {
            let found = available(harness.device(), format, is_sparse, |name| params.selects("instructions", name))?;
            if format == Format::Int4 { check_only(harness, found[0]).map(|()| Vec::new()) } else { Ok(found) }
        });
        lacking.extend(found.is_none().then_some(format));
        variants.extend(found.into_iter().flatten().enumerate().map(|(rank, variant)| (variant, rank == 0)));
    }
    variants
}

fn run(harness: &Harness) -> Result<()> {
    let (params, variants, windows) = (harness.params(), chosen_variants(harness), Windows::new(harness));
    for window in windows::chosen(params) {
        let takes_all = window == BURST || !params.list("instructions").is_empty();
        for (variant, _) in variants.iter().filter(|(_, fastest)| *fastest || takes_all) {
            let mut case = case_of(variant.format, variant.is_sparse);
            case.extend(tags([("instruction", variant.instruction.name().into()), ("window", window.into())]));
            harness.case(&["throughput"], &case, || {
                let product = lasting(harness.device(), variant, harness.nonce(), windows::seconds(params, window))?;
                // Sparse work draws more power. With the usual rest, an H100 loses 4% of its clock.
                let rest = if variant.is_sparse { 2.0 * REST } else { REST };
                let measured = match window {
                    BURST => windows.measure_burst(&case, &product, rest)?,
                    _ => windows.measure_sustained(&case, &product)?,
                };
                per_clock(harness, &product, &measured, &case, window)
            });
        }
    }
    if variants.is_empty() {
        return Ok(());
    }
    let cooperative = variants.iter().any(|(variant, _)| matches!(variant.instruction, Instruction::Cooperative(_)));
    let and_cooperative = if cooperative { ", and from 0 to 2 in cooperative matrices" } else { "" };
    harness.note(format!("Operands are random integers from -2 to 2{and_cooperative}. Power depends on them."));
    if variants.iter().any(|(variant, _)| variant.is_sparse) {
        harness
            .note("Sparse rates are counted as NVIDIA does, with the zeros that are skipped: half is real arithmetic.");
    }
    harness.info().sm.and_then(limits::remark).into_iter().for_each(|remark| harness.note(remark));
    Ok(())
}

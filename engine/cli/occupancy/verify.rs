//! `occupancy --verify`: the calculation against the CUDA driver's, for every kernel that echolock has.

use serde::Serialize;

use crate::base::model::Compiled;
use crate::base::model::DeviceInfo;
use crate::cli::exit::{Exit, OrExit, Outcome};
use crate::cli::output::{self, Format};
use crate::measure::backend::{self, Calculator, Kernel};
use crate::probes::PROBES;
use crate::tools::codeobj::{self, Options};
use crate::tools::occupancy::{Agreement, Limits};

#[derive(Serialize)]
struct Verified {
    name: &'static str,
    #[serde(flatten)]
    compiled: Compiled,
    #[serde(flatten)]
    agreement: Agreement,
}

#[derive(Serialize)]
struct Report<'a> {
    device: &'a str,
    limits: Limits,
    /// Null for an architecture that the table lacks.
    table_agrees: Option<bool>,
    cases: u64,
    differing: u64,
    kernels: Vec<Verified>,
    /// Kernels that this device or its driver cannot load.
    unsupported: Vec<&'static str>,
}

/// The driver does not tell how many a kernel uses, and its PTX does.
fn barriers(kernel: &Kernel, sm: u32) -> Option<u32> {
    let module = codeobj::read(kernel.ptx_for(sm).ok()?.text.as_bytes(), &Options::default())?;
    module.objects.first()?.kernels.iter().find(|found| found.name == kernel.name)?.barriers
}

fn verify(calculator: &Calculator, limits: &Limits, kernel: &'static Kernel) -> backend::Result<Verified> {
    let compiled = calculator.load(kernel, limits.shared_bytes_per_block_optin)?;
    let agreement =
        limits.verify(&compiled, barriers(kernel, limits.sm).unwrap_or(1), calculator.blocks_per_sm(kernel)?)?;
    Ok(Verified { name: &kernel.name, compiled, agreement })
}

pub fn run(device: &DeviceInfo, format: Format) -> Outcome {
    let limits = Limits::of_device(device).or_exit(Exit::Unavailable)?;
    let calculator = Calculator::open(device).or_exit(Exit::Unavailable)?;
    let (mut kernels, mut unsupported) = (Vec::new(), Vec::new());
    let ours = PROBES.iter().flat_map(|probe| probe.kernels()).chain([&*backend::PAUSE]);
    for kernel in ours.filter(|kernel| !kernel.ptx.is_empty()) {
        match verify(&calculator, &limits, kernel) {
            Err(backend::Error::Unsupported(_)) => unsupported.push(kernel.name.as_str()),
            verified => kernels.push(verified.or_exit(Exit::Failed)?),
        }
    }
    let report = Report {
        device: &device.name,
        limits,
        table_agrees: Limits::of_sm(limits.sm).ok().map(|table| table == limits),
        cases: kernels.iter().map(|kernel| kernel.agreement.cases).sum(),
        differing: kernels.iter().map(|kernel| kernel.agreement.differing).sum(),
        kernels,
        unsupported,
    };
    match format {
        Format::Json => output::json(&report),
        Format::Text => print(&report),
    }
    Ok(Exit::failed_if(report.differing > 0 || report.cases == 0 || report.table_agrees == Some(false)))
}

fn print(report: &Report) {
    for Verified { name, compiled, agreement } in report.kernels.iter().filter(|kernel| kernel.agreement.differing > 0)
    {
        output::line(format_args!(
            "{name} ({} registers, {} bytes static, at most {} threads): {} of {} cases differ",
            compiled.registers,
            compiled.static_shared_bytes,
            compiled.max_threads,
            agreement.differing,
            agreement.cases
        ));
        for case in &agreement.examples {
            output::line(format_args!(
                "  {} threads, {} bytes dynamic: {} blocks, and the driver says {}",
                case.block, case.dynamic_shared_bytes, case.ours, case.driver
            ));
        }
    }
    let table = match report.table_agrees {
        Some(true) => "its limits are the table's",
        Some(false) => "its limits DIFFER from the table's; --format json has them",
        None => "the table lacks it",
    };
    output::line(format_args!("{} (sm_{}): {table}", report.device, report.limits.sm));
    output::line(format_args!(
        "{} of {} cases equal the driver's, over {} kernels; {} more are for other devices",
        report.cases - report.differing,
        report.cases,
        report.kernels.len(),
        report.unsupported.len()
    ));
}

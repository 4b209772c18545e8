//! `occupancy --verify`: the calculation against the CUDA driver's, for every kernel that echolock has.

use crate::base::model::DeviceInfo;
use crate::cli::exit::{Exit, Outcome};
use crate::cli::output::{self, Format};
use crate::cli::supervise::refusal;
use crate::run::runner::Stop;
use crate::tools::occupancy_check::{self, Error, KernelCheck, Report};

pub fn run(device: &DeviceInfo, format: Format) -> Outcome {
    let report = occupancy_check::check(device, &Stop::default()).map_err(|error| match error {
        Error::Runner(error) => refusal(error),
        Error::Kernel(why) => Exit::Failed.because(why),
    })?;
    match format {
        Format::Json => output::json(&report),
        Format::Text => print(&report),
    }
    Ok(Exit::failed_if(!report.passed()))
}

fn print(report: &Report) {
    for KernelCheck { name, compiled, agreement } in
        report.kernels.iter().filter(|kernel| kernel.agreement.differing > 0)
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

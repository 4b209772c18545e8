//! The health rules, which every run of a GPU is held to. They judge the machine's state as `env.json` has it, and the
//! run's own work. A rule that cannot see what it needs says so, and never passes.

mod boards;
mod clock;
mod driver;
mod errors;
mod faults;
mod log;
mod outcome;
mod rates;
mod rdma;
mod subject;

pub use faults::hardware_faults;
pub use outcome::NOT_LOADED;

use super::outline::Outline;
use super::results::Group;
use super::telemetry::DeviceTelemetry;
use crate::base::model::Finding;
use crate::results::record::{Check, Env};
use outcome::Outcome;
use subject::{Gpu, Machine};

enum Rule {
    OfMachine(fn(&Machine) -> Outcome),
    OfGpu(fn(&Gpu) -> Outcome),
}

/// What each rule checks, in the order in which they are shown. Its problems have their codes, cures and sources beside it.
const RULES: &[(&str, Rule)] = &[
    ("a driver for each GPU", Rule::OfMachine(driver::is_bound)),
    ("the driver's module against its libraries", Rule::OfMachine(driver::versions)),
    ("the driver's answers", Rule::OfMachine(driver::answers)),
    ("the kernel log of this boot", Rule::OfMachine(log::this_boot)),
    ("how earlier boots ended", Rule::OfMachine(log::earlier_boots)),
    ("the RDMA ports", Rule::OfMachine(rdma::ports)),
    ("the RDMA link's bandwidth and latency", Rule::OfMachine(rdma::speed)),
    ("the clock under load", Rule::OfGpu(clock::under_load)),
    ("throttling", Rule::OfGpu(clock::throttling)),
    ("the memory's bandwidth", Rule::OfGpu(rates::read)),
    ("the decode rate", Rule::OfGpu(rates::decode)),
    ("the matrix rate", Rule::OfGpu(rates::matrix)),
    ("the PCIe link", Rule::OfGpu(rates::link)),
    ("memory errors", Rule::OfGpu(errors::memory)),
    ("the firmware", Rule::OfGpu(boards::gb10_firmware)),
    ("the firmware", Rule::OfGpu(boards::strix_halo_firmware)),
    ("the page size", Rule::OfGpu(boards::page_size)),
    ("the kernel's version", Rule::OfGpu(boards::strix_halo_kernel)),
    ("the memory that the GPU may use", Rule::OfGpu(boards::strix_halo_memory)),
    ("the power mode", Rule::OfGpu(boards::jetson_power_mode)),
];

/// What the rules find, and what they pass or cannot check.
pub fn judge(outline: &Outline, groups: &[Group], telemetry: &[DeviceTelemetry]) -> (Vec<Finding>, Vec<Check>) {
    let env: Env = serde::Deserialize::deserialize(&outline.env).unwrap_or_default();
    let machine = env.health.as_ref().map(|health| Machine { env: &env, health });
    let gpus = subject::gpus(&env, outline, groups, telemetry);
    let (mut findings, mut checks) = (Vec::new(), Vec::new());
    let mut note = |what: &str, gpu: Option<&Gpu>, outcome| {
        let check =
            |checked, detail| Check { what: what.into(), device: gpu.map(|it| it.name.clone()), checked, detail };
        match outcome {
            Outcome::NotApplicable => {}
            Outcome::Passed(detail) => checks.push(check(true, detail)),
            Outcome::Unchecked(why) => checks.push(check(false, why)),
            Outcome::Found(found) => findings.extend(found),
        }
    };
    for (what, rule) in RULES {
        match rule {
            Rule::OfMachine(rule) => machine.iter().for_each(|machine| note(what, None, rule(machine))),
            Rule::OfGpu(rule) => gpus.iter().for_each(|gpu| note(what, Some(gpu), rule(gpu))),
        }
    }
    // A run of an older version has no state to judge, and only its clock is.
    (findings, if machine.is_some() { checks } else { Vec::new() })
}

//! The rule on what a GPU's memory has counted against itself.

use super::outcome::{Fault, Outcome};
use super::subject::Gpu;
use crate::base::model::Severity;
use crate::base::units::counted;

/// A card in service gathers a few of each. NVIDIA keeps 8 spare rows for each bank.
const MANY_ROWS: u64 = 8;
const MANY_CORRECTED: u64 = 1000;

const SOURCE: &str = "NVIDIA/NVSentinel#1748; NVIDIA's guide to GPU memory error management";
const REMAP_FAILED: Fault =
    Fault { code: "remap_failed", cure: "Take the GPU out of service, and have it replaced.", source: SOURCE };
const REMAP_PENDING: Fault = Fault {
    code: "remap_pending",
    cure: "Stop its work and reset the GPU, or reboot. The failing row is in use until then.",
    source: SOURCE,
};
const UNCORRECTED: Fault = Fault {
    code: "ecc_uncorrected",
    cure: "Reset the GPU or reboot, and then test its memory with \"echolock run soak\". If more come, have it replaced.",
    source: SOURCE,
};
pub const WEARING: Fault = Fault {
    code: "memory_wearing",
    cure: "Test its memory with \"echolock run soak\". If the counts keep growing, have the GPU replaced.",
    source: SOURCE,
};

pub fn memory(gpu: &Gpu) -> Outcome {
    let Some(errors) = gpu.state.and_then(|state| state.memory_errors) else {
        return gpu.why_no("memory_errors").map_or(Outcome::NotApplicable, Outcome::unchecked);
    };
    let counts = [
        (errors.uncorrected, "uncorrected ECC error"),
        (errors.corrected, "corrected ECC error"),
        (errors.remapped_rows, "remapped row"),
    ];
    let seen = Vec::from_iter(counts.iter().filter_map(|(count, noun)| Some(counted((*count)?, noun)))).join(", ");
    let (fault, severity, what) = match errors {
        _ if errors.remap_failed => (REMAP_FAILED, Severity::Fail, "has a failing row that could not be remapped"),
        _ if errors.remap_pending => (REMAP_PENDING, Severity::Fail, "has a failing row whose remap is pending"),
        _ if errors.uncorrected > Some(0) => (UNCORRECTED, Severity::Fail, "has had errors that ECC could not correct"),
        _ if errors.remapped_rows >= Some(MANY_ROWS) || errors.corrected >= Some(MANY_CORRECTED) => {
            (WEARING, Severity::Warn, "is wearing out")
        }
        _ if errors.remapped_rows > Some(0) || errors.corrected > Some(0) => {
            (WEARING, Severity::Note, "has had a few errors, which were mended")
        }
        _ => return Outcome::Passed(seen),
    };
    let flags = [(errors.remap_failed, "a remap as failed"), (errors.remap_pending, "a remap as pending")];
    let flag = flags.iter().find(|(is_set, _)| *is_set).map(|(_, what)| format!("marks {what}"));
    let said = Vec::from_iter(flag.into_iter().chain((!seen.is_empty()).then(|| format!("counts {seen}"))));
    let evidence = format!("The driver {}.", said.join(", and "));
    fault.found(severity, format!("the memory of {} {what}", gpu.name), evidence).into()
}

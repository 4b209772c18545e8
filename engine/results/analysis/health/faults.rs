//! Which of a run's findings are about the hardware. `doctor` and a report's first sentence both go by these.

use crate::base::model::{Diagnosis, Finding, Severity};
use crate::results::record::Summary;

const POWER_CYCLE: &str = "Power the machine off and on, and run this again.";
const RESEAT: &str = "Reseat the card and any riser, and check the slot's settings in the firmware.";

/// The findings of any run that are about the hardware, and have no diagnosis of their own: kind, summary and cure.
const OF_HARDWARE: [(&str, &str, &str); 12] = [
    ("wrong_answer", "the GPU gave a wrong answer", "Undo any overclock, and test it with \"echolock run soak\"."),
    ("gpu_fault", "the GPU faulted under load", POWER_CYCLE),
    ("step_timeout", "the GPU hung under load", POWER_CYCLE),
    ("stuck_process", "a process is stuck in the GPU's driver", POWER_CYCLE),
    ("step_failed", "work on the GPU failed", POWER_CYCLE),
    (Finding::THROTTLED, "the GPU is throttled under load", "Check the cooling, the power supply and the power limit."),
    (
        Finding::CLOCK_STUCK_LOW,
        "the GPU is stuck at a low clock",
        "Shut down, unplug the mains for a minute, and start again.",
    ),
    ("clock_disagrees", "the GPU runs slower than its driver says", POWER_CYCLE),
    ("clock_uneven", "a part of the GPU runs at a low clock", "Check the cooling and the power supply."),
    ("link_below_wiring", "the PCIe link is below its wiring", RESEAT),
    ("link_errors", "the PCIe link has errors", RESEAT),
    (
        "link_short",
        "the PCIe link carries far less than it should",
        "Check the host's memory, and what shares the slot.",
    ),
];

/// A step that failed for one of these was kept from running, and says nothing of the hardware.
const KEPT_FROM_RUNNING: [&str; 5] =
    ["out of memory", "out_of_memory", "memory floor", "exclusive", "busy or unavailable"];

fn diagnosis(finding: &Finding) -> Option<Diagnosis> {
    let of_hardware = || {
        let (_, summary, cure) = OF_HARDWARE.iter().find(|(kind, ..)| *kind == finding.kind)?;
        let is_excused = KEPT_FROM_RUNNING.iter().any(|it| finding.message.to_lowercase().contains(it));
        (finding.severity != Severity::Note && !(finding.kind == "step_failed" && is_excused)).then(|| Diagnosis {
            summary: (*summary).into(),
            evidence: finding.message.clone(),
            cure: (*cure).into(),
            source: "this run's own checked load".into(),
        })
    };
    finding.diagnosis.as_deref().cloned().or_else(of_hardware)
}

/// Every step is taken for echolock's own work on a GPU. A finding that only follows from another is left out.
pub fn hardware_faults(summary: &Summary) -> Vec<(&Finding, Diagnosis)> {
    let has = |kind: &str| summary.findings.iter().any(|it| it.kind == kind && it.severity != Severity::Note);
    let follows_from_another = |finding: &&Finding| match finding.kind.as_str() {
        Finding::THROTTLED => has(Finding::POWER_BRAKE) && finding.message.contains("power_brake"),
        "step_failed" => has("gpu_fault"),
        _ => false,
    };
    summary.findings.iter().filter(|it| !follows_from_another(it)).filter_map(|it| Some((it, diagnosis(it)?))).collect()
}

//! The rules on the GPUs' driver: that there is one, that its parts agree, and that it answers.

use super::outcome::{Fault, Outcome};
use super::subject::Machine;
use crate::base::model::{PciAddress, Severity};
use crate::base::units::counted;
use crate::results::record::BusGpu;

const SOURCE: &str = "thatcooperguy/NVCheckup";
const NO_DRIVER: Fault = Fault {
    code: "gpu_without_driver",
    cure: "Install the driver's module for the running kernel, or boot the kernel before it. With Secure Boot on, the \
           module must be signed.",
    source: SOURCE,
};
const NOT_LISTED: Fault = Fault {
    code: "gpu_not_listed",
    cure: "Power the machine off and on. The kernel log, read as root, says why the driver could not start it.",
    source: SOURCE,
};
const MISMATCH: Fault = Fault {
    code: "driver_mismatch",
    cure: "Reboot, so that the new module is loaded. If they still differ, reinstall the driver as one version.",
    source: SOURCE,
};
const FAILS: Fault = Fault {
    code: "driver_fails",
    cure: "Reboot. If it still fails, \"echolock kmsg\" shows what the driver logged, and reinstalling it is the next step.",
    source: SOURCE,
};
const HANGS: Fault = Fault {
    code: "driver_hangs",
    cure: "Reboot, and if that hangs too, power the machine off and on.",
    source: SOURCE,
};
const LOST: Fault = Fault {
    code: "gpu_lost",
    cure: "Power the machine off and on, and check the GPU's power, cooling and slot.",
    source: "NVIDIA's nvml.h, on its error codes",
};

fn is_listed(machine: &Machine, gpu: &BusGpu) -> bool {
    // A GPU that gives no address may be any.
    let address = gpu.address.parse::<PciAddress>().ok();
    machine.health.gpus.iter().any(|it| it.device.info.pci.is_none() || it.device.info.pci == address)
}

/// The GPUs on the bus that no compute driver has taken. One that is handed to a virtual machine has a driver.
fn unbound<'a>(machine: &Machine<'a>) -> Vec<&'a BusGpu> {
    let is_unbound = |gpu: &&BusGpu| match gpu.driver.as_deref() {
        _ if is_listed(machine, gpu) => false,
        // An integrated GPU beside a card is often left without one on purpose.
        None => gpu.is_nvidia() || machine.health.gpus.is_empty(),
        Some(driver) => driver == "nouveau" && machine.health.driver.libraries.is_some(),
    };
    machine.health.bus.iter().filter(is_unbound).collect()
}

pub fn is_bound(machine: &Machine) -> Outcome {
    let health = machine.health;
    if health.bus.is_empty() {
        return Outcome::NotApplicable;
    }
    let kernel =
        machine.env.kernel.release.as_ref().map(|release| format!(" The kernel is {release}.")).unwrap_or_default();
    let mut found = Vec::from_iter(unbound(machine).into_iter().map(|gpu| {
        let driver =
            gpu.driver.as_ref().map_or("no driver".into(), |name| format!("{name}, which runs no compute work"));
        let evidence = format!("{} is on the bus at {}, with {driver}.{kernel}", gpu.id, gpu.address);
        // NVIDIA's driver passes over an old card for the display, beside those that it runs.
        let working = Vec::from_iter(health.bus.iter().filter(|it| it.is_nvidia() && is_listed(machine, it)));
        let is_spare = !working.is_empty() && working.iter().all(|other| other.id != gpu.id);
        NO_DRIVER.found(if is_spare { Severity::Note } else { Severity::Fail }, "a GPU has no driver", evidence)
    }));
    let answers = health.driver.errors.is_empty() && health.driver.hangs.is_empty();
    let unlisted =
        health.bus.iter().filter(|gpu| answers && gpu.driver.as_deref() == Some("nvidia") && !is_listed(machine, gpu));
    let unlisted = Vec::from_iter(unlisted.map(|gpu| gpu.address.as_str()));
    let seen =
        format!("the driver has {} at {}, and does not list that", counted(unlisted.len(), "GPU"), unlisted.join(", "));
    match (unlisted.is_empty(), health.is_confined) {
        (false, true) if found.is_empty() => {
            return Outcome::unchecked(format!("{seen}, as it would not in a container or a job"));
        }
        (false, false) => found.push(NOT_LISTED.found(
            Severity::Fail,
            "a GPU is missing from the driver's list",
            format!("On the bus, {seen}."),
        )),
        _ => {}
    }
    Outcome::of(found, format!("{} on the bus", counted(health.bus.len(), "GPU")))
}

fn says_mismatch(error: &str) -> bool {
    error.to_lowercase().contains("mismatch")
}

pub fn versions(machine: &Machine) -> Outcome {
    let (driver, summary) =
        (&machine.health.driver, "NVIDIA's kernel module and its libraries are of different versions");
    let mut logged = machine.health.log.iter().flat_map(|log| &log.faults).map(|fault| &fault.first);
    let (severity, evidence) = match (&driver.module, &driver.libraries) {
        (Some(module), Some(libraries)) if module != libraries => {
            (Severity::Fail, format!("The loaded module is {module}, and the libraries are {libraries}."))
        }
        versions => {
            match (driver.errors.iter().find(|it| says_mismatch(it)), logged.find(|it| it.is_version_mismatch())) {
                (Some(error), _) => (Severity::Fail, format!("It says: {error}.")),
                (_, Some(line)) => (Severity::Warn, format!("The module has turned a program away.\n{}", line.message)),
                (None, None) => {
                    return match versions {
                        (Some(module), Some(_)) => Outcome::Passed(format!("both are {module}")),
                        (Some(_), None) => Outcome::unchecked("the libraries were not found"),
                        (None, Some(_)) => Outcome::unchecked("the module's version cannot be read"),
                        (None, None) => Outcome::NotApplicable,
                    };
                }
            }
        }
    };
    MISMATCH.found(severity, summary, evidence).into()
}

pub fn answers(machine: &Machine) -> Outcome {
    let (health, mut found) = (machine.health, Vec::new());
    if !health.driver.hangs.is_empty() {
        let evidence = format!("It gave no answer to: {}.", health.driver.hangs.join("; "));
        found.push(HANGS.found(Severity::Fail, "the GPU's driver hangs", evidence));
    }
    for gpu in &health.gpus {
        let is_lost =
            |why: &&String| ["is lost", "fallen off", "reset"].iter().any(|it| why.to_lowercase().contains(it));
        let has_no_clock =
            gpu.device.unavailable.get("sm_clock_mhz").filter(|why| why.to_lowercase().contains("unknown error"));
        found.extend(gpu.device.unavailable.values().find(is_lost).or(has_no_clock).map(|why| {
            LOST.found(Severity::Fail, format!("{} no longer answers", gpu.device.info.name), format!("{why}."))
        }));
    }
    // These have a rule of their own, or come from a library that is left over on a machine with another make of GPU.
    let is_explained = health.gpus.is_empty() && !unbound(machine).is_empty()
        || matches!(versions(machine), Outcome::Found(_))
        || !health.bus.iter().any(BusGpu::is_nvidia) && health.driver.module.is_none() && !health.bus.is_empty();
    // These keep us from the GPU, and say nothing of its health.
    let is_denied =
        |error: &&String| ["permission", "blocked", "too old"].iter().any(|it| error.to_lowercase().contains(it));
    let (denied, errors): (Vec<_>, Vec<_>) = health.driver.errors.iter().filter(|_| !is_explained).partition(is_denied);
    if !errors.is_empty() {
        let errors = Vec::from_iter(errors.into_iter().map(String::as_str)).join("; ");
        found.push(FAILS.found(Severity::Fail, "the GPU's driver does not work", format!("It says: {errors}.")));
    }
    match denied.first() {
        Some(why) if found.is_empty() => Outcome::unchecked(*why),
        _ if found.is_empty() && health.gpus.is_empty() => Outcome::NotApplicable,
        _ => Outcome::of(found, format!("it lists {}", counted(health.gpus.len(), "GPU"))),
    }
}

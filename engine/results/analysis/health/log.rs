//! The rules on what the kernel logged before the run, in this boot and at the end of earlier ones.

use super::errors::WEARING;
use super::outcome::{Fault, Outcome};
use super::subject::Machine;
use crate::base::model::{Finding, Severity};
use crate::base::units::counted;
use crate::results::record::{BootEnd, CountedEvent, KernelEvent};

/// A machine that has stayed up this long since it went down is not warned of that.
const RECENT_S: f64 = 7.0 * 86400.0;

const GPU_FAULT: Fault = Fault {
    code: "gpu_fault_logged",
    cure: "Reboot. If it comes back, update the driver, and check the GPU's power and cooling. \"echolock kmsg\" lists \
           every line.",
    source: "the GPU driver's source; for an Xid, NVIDIA's catalogue of them",
};
const PROGRAM_FAULT: Fault = Fault {
    code: "program_fault_logged",
    cure: "Look at the program that was running, which \"echolock kmsg\" names. Suspect the GPU only if programs that work elsewhere fault here.",
    source: "NVIDIA's catalogue of Xid errors",
};
const FIRMWARE_TIMEOUT: Fault = Fault {
    code: "firmware_timeout",
    cure: "Shut down, unplug the mains for a minute, and start again. After an upgrade, reinstall the driver so that its \
           module and firmware are of one version.",
    source: "thatcooperguy/NVCheckup; NVIDIA/open-gpu-kernel-modules#1342",
};
const MEMORY_RAN_OUT: Fault = Fault {
    code: "memory_ran_out",
    cure: "Leave the host at least 4 GiB: load a smaller model or context, or lower the engine's share of the memory.",
    source: "NVIDIA/open-gpu-kernel-modules#1358",
};
const POWER_OFF: Fault = Fault {
    code: "power_off",
    cure: "If nobody cut the power, check the supply and the cooling. Owners of a GB10 that powers off under load cap its \
           clock, with \"nvidia-smi -lgc 0,2000\".",
    source: "agjs/gb10-clock-cap",
};
const KERNEL_CRASH: Fault = Fault {
    code: "kernel_crash",
    cure: "Read the kernel's last words, which systemd-pstore keeps, and update the kernel or the driver that they name.",
    source: "Linux's documentation of pstore",
};

/// The GPU that a line is about, as far as can be told.
fn subject(machine: &Machine, event: &KernelEvent) -> String {
    let (gpus, as_fault) = (&machine.health.gpus, KernelEvent { fault: true, ..event.clone() });
    let known = gpus.iter().map(|gpu| &gpu.device.info).find(|gpu| as_fault.is_fault_on(gpu));
    match (known, &event.device, event.gpu_number) {
        (Some(gpu), ..) => gpu.label(gpus.len() > 1),
        (_, Some(address), _) => format!("the GPU at {address}"),
        (_, _, Some(number)) => format!("the driver's GPU{number}"),
        _ => "a GPU".into(),
    }
}

fn logged(machine: &Machine, CountedEvent { first: event, count }: &CountedEvent) -> Finding {
    let meaning = event.explanation.as_deref().unwrap_or("The driver reported a fault.");
    let evidence = format!("{meaning} The log has it {}.\n{}", counted(*count, "time"), event.message);
    let names_firmware = ["GSP", "_kgsp", "SEC2", "FSP"].iter().any(|word| event.message.contains(word));
    let gpu = subject(machine, event);
    let (fault, severity, summary) = match event {
        _ if event.is_no_memory() => (MEMORY_RAN_OUT, Severity::Note, "the driver has run short of memory".into()),
        _ if event.is_memory_wear() => (WEARING, Severity::Warn, format!("the memory of {gpu} is wearing out")),
        _ if event.blames_program() => (PROGRAM_FAULT, Severity::Note, format!("a program has faulted on {gpu}")),
        _ if names_firmware => {
            (FIRMWARE_TIMEOUT, Severity::Warn, format!("the firmware of {gpu} has failed to answer"))
        }
        _ => (GPU_FAULT, Severity::Warn, format!("the kernel has logged a fault of {gpu} since the boot")),
    };
    fault.found(severity, summary, evidence)
}

pub fn this_boot(machine: &Machine) -> Outcome {
    let Some(log) = &machine.health.log else { return Outcome::NotApplicable };
    let found = Vec::from_iter(
        log.faults.iter().filter(|fault| !fault.first.is_version_mismatch()).map(|it| logged(machine, it)),
    );
    match (&log.faults_unread, log.lost) {
        (Some(why), _) => Outcome::unchecked(why),
        (_, lost @ 1..) if found.is_empty() => {
            Outcome::unchecked(format!("it shows no fault of a GPU, but has lost {}", counted(lost, "line")))
        }
        _ => {
            let lesser =
                format!("; \"echolock kmsg\" shows {} of a GPU's driver", counted(log.notices, "lesser complaint"));
            let lesser = if log.notices > 0 { &lesser } else { "" };
            Outcome::of(found, format!("no fault of a GPU in {}{lesser}", counted(log.lines, "line")))
        }
    }
}

pub fn earlier_boots(machine: &Machine) -> Outcome {
    let (health, Some(log)) = (machine.health, &machine.health.log) else { return Outcome::NotApplicable };
    let is_cut = |end: &BootEnd| end.shut_down == Some(false) || end.shut_down.is_none() && end.no_memory.is_some();
    let count = log.earlier_boots.iter().filter(|end| is_cut(end)).count();
    let Some((back, end)) = log.earlier_boots.iter().enumerate().find(|(_, end)| is_cut(end)) else {
        return match &log.boots_unread {
            Some(why) => Outcome::unchecked(why),
            None if log.earlier_boots.iter().all(|end| end.shut_down.is_none()) => Outcome::unchecked(
                "the log would not show a shutdown: it has only the kernel's lines, or ends in a suspend",
            ),
            None => Outcome::Passed(format!("{} shut down in order", counted(log.earlier_boots.len(), "boot"))),
        };
    };
    let which = if back == 0 { "the last boot".into() } else { format!("the boot that was {} boots ago", back + 1) };
    let at = end.last_time.as_ref().map(|time| format!(" at {time}")).unwrap_or_default();
    let others = if count > 1 {
        format!(" In all, {count} of the last {} end so.", log.earlier_boots.len())
    } else {
        String::new()
    };
    let ends = format!("The log of {which} ends{at} with no shutdown.{others}");
    // A server is often switched off from afar, so once says nothing of it.
    let is_server = !health.gpus.is_empty() && health.gpus.iter().all(|gpu| !gpu.device.info.is_unified());
    let is_recent = (back == 0 || count > 1) && health.uptime_s.is_none_or(|uptime| uptime < RECENT_S);
    let severity = |warns| if is_recent && warns { Severity::Warn } else { Severity::Note };
    let finding = match (&end.no_memory, health.crash_record.filter(|_| back == 0)) {
        (Some(line), _) => {
            let evidence = format!("{ends} Just before that, the driver could not allocate memory.\n{line}");
            MEMORY_RAN_OUT.found(severity(true), "the machine froze when its memory ran out", evidence)
        }
        (_, Some(true)) => {
            KERNEL_CRASH.found(severity(true), "the kernel has crashed", format!("{ends} pstore holds a record."))
        }
        (_, record) => {
            let evidence = if record.is_some() { format!("{ends} pstore holds no crash.") } else { ends };
            let last = end.last_fault.as_ref().map(|line| format!(" A fault of a GPU came shortly before.\n{line}"));
            let evidence = evidence + &last.unwrap_or_default();
            POWER_OFF.found(severity(!is_server || count > 1), "the machine has lost power, or frozen", evidence)
        }
    };
    finding.into()
}

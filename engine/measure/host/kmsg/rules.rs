//! The kinds of line that bear on a measurement. Patterns follow the format strings in the drivers' sources, whose
//! prefixes change between releases, and never the level: Xids and GPU resets are logged as mere information.

use crate::results::record::KernelCategory::{self, Gpu, Hang, Iommu, Mce, Nvrm, Oom, Pcie, Power, Sxid, Xid};

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub category: KernelCategory,
    pub fault: bool,
    pub pattern: &'static str,
    pub explanation: &'static str,
}

const fn fault(category: KernelCategory, pattern: &'static str, explanation: &'static str) -> Rule {
    Rule { category, fault: true, pattern, explanation }
}

const fn notice(category: KernelCategory, pattern: &'static str, explanation: &'static str) -> Rule {
    Rule { category, fault: false, pattern, explanation }
}

// Each of these begins a pattern with the names under which a driver logs, and ends it with `$rest` in any letter case.
macro_rules! nvidia {
    ($($rest:expr),+) => { concat!(r"(NVRM|nvidia[-_](modeset|uvm|drm))[: \]].*(?i-u:(", $($rest),+, "))") };
}
macro_rules! amd {
    ($($rest:expr),+) => { concat!(r"(amdgpu|\bkfd\b).*(?i-u:(", $($rest),+, "))") };
}
macro_rules! intel {
    ($($rest:expr),+) => { concat!(r"(i915|(^|[ \[])xe)[ \]].*(?i-u:(", $($rest),+, "))") };
}
macro_rules! complaint {
    () => {
        r"fail|error|assert|time[d ]*out|mismatch|\bfault|fatal|crash|unable|cannot|can't|invalid|illegal|not enough"
    };
}

/// The start of any line from a GPU's driver.
pub(super) const NVIDIA_DRIVER: &str = nvidia!("");
pub(super) const OTHER_DRIVER: &str = concat!(amd!(""), "|", intel!(""), r"|nvgpu:|^(nouveau|radeon) ");

/// The first rule that matches a message classifies it.
pub(super) const RULES: &[Rule] = &[
    notice(Sxid, r"SXid \(PCI:", "An NVSwitch reported an error."),
    fault(Xid, r"NVRM: (GPU[0-9]+ )?Xid \([^)]*\): *[0-9]+", "The driver reported a GPU error."),
    fault(
        Nvrm,
        nvidia!(r"fallen off the bus|GPU (is |was )?lost|NV_ERR_GPU_IS_LOST"),
        "The GPU no longer answers; check its power, cooling and slot.",
    ),
    fault(Nvrm, nvidia!("global fatal error"), "The driver has given up on every GPU, and needs a reboot."),
    fault(Nvrm, nvidia!("(RmInitAdapter|rm_init_adapter) failed"), "The driver could not start the GPU."),
    fault(
        Nvrm,
        nvidia!(
            r"RC watchdog|heartbeat timed out|waiting for GPU progress|NV_ERR_RESET_REQUIRED",
            r"|\b(GSP|SEC2|FSP)\b[-a-z: ]{0,30}time[d ]*out\b|time[d ]*out[[:print:]]* waiting for [[:print:]]*(GSP|SEC2|FSP)"
        ),
        "The GPU or its firmware stopped answering.",
    ),
    notice(Nvrm, r"NVRM: API mismatch", "A program's NVIDIA libraries are of another version than the kernel module."),
    notice(
        Nvrm,
        nvidia!("NV_ERR_NO_MEMORY|out of memory"),
        "The driver could not allocate memory. On GB10 this precedes some freezes, and also appears in healthy runs.",
    ),
    notice(Nvrm, nvidia!(complaint!(), "|NV_ERR_"), "NVIDIA's driver reported a problem."),
    // Before the GPU drivers' rules, since these lines carry the name of the driver whose device is at fault.
    fault(
        Iommu,
        r"DMAR: ?\[(DMA (Read|Write)|INTR-REMAP)|DMAR: DRHD: handling fault|AMD-Vi: Event logged|Event logged \[IO_PAGE_FAULT|Unhandled context fault|smmu.*(event 0x[0-9a-f]+ received|event: [CF]_[A-Z]|Unexpected global fault|Blocked unknown Stream ID)",
        "A device tried to reach memory that the IOMMU had not mapped for it.",
    ),
    fault(
        Pcie,
        r"PCIe Bus Error: severity=Uncorrect|AER: .*Uncorrect(ed|able).* error (message )?received|DPC: (containment event|.*error detected|ERR_(NON)?FATAL)|AER: .*(recovery failed|can't recover)",
        "A PCIe link had an error that it could not correct; check the slot, riser and cable.",
    ),
    notice(
        Pcie,
        r"PCIe Bus Error: severity=|AER: .*error (message )?received|AER: aer_status:",
        "A PCIe link corrected an error. Many of these cost bandwidth, and point to the slot, riser or cable.",
    ),
    fault(
        Gpu,
        r"nvgpu: .*\[ERR\].*(?i-u:failed initiali[sz]ation|unable to recover|quiesce|(power ?on|boot(strap)?) fail)",
        "The Jetson's GPU could not be started or recovered, and needs a reboot.",
    ),
    fault(
        Gpu,
        r"nvgpu: .*\[ERR\].*(?i-u:mmu[ _]fault|error notifier set|timeout|timed out|exception|recovery)",
        "The Jetson's GPU faulted, and the work on it was stopped.",
    ),
    notice(Gpu, r"nvgpu: .*(\[ERR\]|(?i-u:fail))", "The Jetson's GPU driver reported an error."),
    notice(Power, r"soctherm.*OC ALARM", "The board drew too much current, and lowered its clocks."),
    fault(
        Gpu,
        amd!(
            r"ring [[:graph:]]+ (timeout|reset|test failed)|starting [[:graph:]]+ ring reset|\[(gfx|mm)hub[0-9]*\] [[:print:]]*page fault",
            r"|VMC page fault|VM_L2_PROTECTION_FAULT|GPU fault detected|illegal [a-z ]+ command stream",
            r"|GPU reset(\([0-9]+\))? (begin|succeeded|failed|end)|GPU recovery failed|VRAM is lost|device wedged",
            r"|MES(\([0-9]+\))? failed to respon|failed to (remove|add) hardware queue|unrecoverable state",
            r"|preemption (failed|time out)|is hung|hanged state|device lost from bus|uncorrectable hardware error",
            r"|fatal error during GPU init|hw_init of IP block [[:print:]]*failed|not enough memory for command submission"
        ),
        "The AMD GPU hung or faulted, and the work on it was lost.",
    ),
    notice(Gpu, amd!(complaint!()), "AMD's driver reported a problem."),
    fault(
        Gpu,
        concat!(
            intel!(
                r"GPU hang|resetting [[:graph:]]+ for|engine reset|timedout job|job timed out|wedged|engine memory CAT error",
                r"|failed to reset|reset (request )?(timed out|failed)|reset required|cancelling all in-flight",
                r"|no response for request|timed out wait for G2H|TLB invalidation (response timed out|fence timeout)"
            ),
            r"|\[drm\] GPU HANG|Fence expiration time out i915"
        ),
        "The Intel GPU hung or faulted, and the work on it was lost.",
    ),
    notice(Gpu, intel!(complaint!()), "Intel's driver reported a problem."),
    notice(Gpu, concat!(r"^(nouveau|radeon) .*(?i-u:(", complaint!(), "))"), "The GPU's driver reported a problem."),
    fault(Oom, r"[Oo]ut of memory[^:]*: Killed process [0-9]+", "Memory ran out, and the kernel killed a process."),
    notice(
        Oom,
        r"invoked oom-killer:|oom-kill:constraint=|[Oo]ut of memory: Kill process|Out of memory and no killable",
        "Memory ran out, and the kernel looked for a process to kill.",
    ),
    notice(
        Hang,
        r"INFO: task .* blocked (in I/O wait )?for more than",
        "A task has been stuck in the kernel, usually on a disk or in a driver.",
    ),
    notice(
        Hang,
        r"BUG: soft lockup|[Hh]ard LOCKUP|BUG: workqueue lockup|detected (expedited )?stalls|self-detected stall|kthread starved for",
        "A CPU was stuck in the kernel, so timings taken then are suspect.",
    ),
    notice(
        Mce,
        r"\[Hardware Error\]|EDAC [^:]*: [0-9]+ [CU]E |Memory failure: 0x|MCE: Killing",
        "The CPU, memory or firmware reported a hardware error.",
    ),
];

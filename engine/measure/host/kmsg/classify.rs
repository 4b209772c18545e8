//! Which kind of line a kernel message is. Patterns follow the kernel's format strings, whose prefixes change between
//! releases, and never the level: Xids and GPU resets are logged as mere information.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::xid;
use crate::base::model::PciAddress;
use crate::results::record::{KernelCategory, KernelEvent};

struct Rule {
    category: KernelCategory,
    fault: bool,
    pattern: &'static str,
    explanation: &'static str,
}

const fn fault(category: KernelCategory, pattern: &'static str, explanation: &'static str) -> Rule {
    Rule { category, fault: true, pattern, explanation }
}

const fn notice(category: KernelCategory, pattern: &'static str, explanation: &'static str) -> Rule {
    Rule { category, fault: false, pattern, explanation }
}

/// The first rule that matches a line classifies it.
const RULES: &[Rule] = {
    use KernelCategory::*;
    &[
        notice(Sxid, r"SXid \(PCI:", "An NVSwitch reported an error."),
        fault(Xid, r"NVRM: (GPU[0-9]+ )?Xid \([^)]*\): *[0-9]+", "The driver reported a GPU error."),
        fault(Nvrm, r"NVRM: .*fallen off the bus", "The GPU no longer answers; check its power, cooling and slot."),
        fault(Nvrm, r"NVRM: .*(RmInitAdapter|rm_init_adapter) failed", "The driver could not start the GPU."),
        fault(Nvrm, r"NVRM: .*(RC watchdog|Heartbeat timed out)", "The GPU or its firmware stopped answering."),
        notice(
            Nvrm,
            r"NVRM: .*(NV_ERR_NO_MEMORY|Out of memory)",
            "The driver could not allocate memory. On GB10 this precedes some freezes, and also appears in healthy runs.",
        ),
        notice(
            Nvrm,
            r"NVRM: .*(?i-u:fail|error|assert|timed? ?out|mismatch|\bfault|fatal|crash|unable|cannot|can't|invalid|NV_ERR_)",
            "NVIDIA's driver reported a problem.",
        ),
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
            r"nvgpu: .*\[ERR\].*(?i-u:mmu[ _]fault|error notifier set|timeout|timed out|exception|recovery)",
            "The Jetson's GPU faulted, and the work on it was stopped.",
        ),
        notice(Gpu, r"nvgpu: .*\[ERR\]", "The Jetson's GPU driver reported an error."),
        fault(
            Gpu,
            r"amdgpu.*([Rr]ing [^ ]+ (timeout|reset)|Starting [^ ]+ ring reset|\[(gfx|mm)hub[0-9]*\] .*page fault|VMC page fault|VM_L2_PROTECTION_FAULT|GPU fault detected|GPU reset(\([0-9]+\))? (begin|succeeded|failed|end)|GPU [Rr]ecovery [Ff]ailed|MES(\([0-9]+\))? failed to respond|VRAM is lost|device wedged|device lost from bus|ring [^ ]+ test failed|uncorrectable hardware error)",
            "The AMD GPU hung or faulted, and the work on it was lost.",
        ),
        fault(
            Gpu,
            r"(i915|(^|[ \[])xe)[ \]].*(GPU HANG|Resetting [^ ]+ for|reset due to GPU hang|Engine reset|Timedout job|wedged|Engine memory (CAT|cat) error|Fence expiration time out|Failed to reset)|\[drm\] GPU HANG",
            "The Intel GPU hung or faulted, and the work on it was lost.",
        ),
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
    ]
};

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a constant pattern")
}

static KINDS: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(RULES.iter().map(|rule| rule.pattern)).expect("constant patterns"));
static XID: LazyLock<Regex> = LazyLock::new(|| regex(r"Xid \([^)]*\): *([0-9]+)"));
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?:^|[ (\[=]|PCI:)((?:[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2})|[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7])",
    )
});
static PLATFORM_DEVICE: LazyLock<Regex> = LazyLock::new(|| regex(r"nvgpu: ([0-9a-f]+\.[a-z0-9]+)"));

/// Each way in which a line names a process. A name may hold spaces, colons and brackets.
static PROCESS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        r"Killed process (?<pid>[0-9]+)(, UID [0-9]+,)?( \((?<name>.*?)\)( total-vm|,|$))?",
        r"task=(?<name>.*),pid=(?<pid>[0-9]+)",
        r", pid=(?<pid>[0-9]+)(, name=(?<name>[^,]*))?",
        r"INFO: task (?<name>.*):(?<pid>[0-9]+) blocked",
        r"stuck for [0-9]+s! \[(?<name>.*):(?<pid>[0-9]+)\]",
        r" in (?<name>[^\[]*) \[(?<pid>[0-9]+)\]$",
    ]
    .map(regex)
});

fn device(message: &str) -> Option<String> {
    // In a root port's report, the last address is that of the device at fault.
    let mut addresses = ADDRESS.captures_iter(message).filter_map(|found| found[1].parse::<PciAddress>().ok());
    let address = if message.contains(" received") { addresses.last() } else { addresses.next() };
    address.map(String::from).or_else(|| Some(PLATFORM_DEVICE.captures(message)?[1].to_owned()))
}

/// The event for `message`, without its priority and sequence number; `None` for a harmless line.
pub fn classify(message: &str) -> Option<KernelEvent> {
    let rule = &RULES[KINDS.matches(message).into_iter().next()?];
    let xid = XID.captures(message).filter(|_| rule.category == KernelCategory::Xid);
    let xid = xid.and_then(|found| found[1].parse().ok());
    let process = PROCESS.iter().find_map(|pattern| pattern.captures(message));
    let part = |name| Some(process.as_ref()?.name(name)?.as_str());
    Some(KernelEvent {
        category: rule.category,
        message: message.to_owned(),
        priority: None,
        seq: None,
        xid,
        device: device(message),
        pid: part("pid").and_then(|pid| pid.parse().ok()),
        process: part("name").map(str::to_owned),
        fault: rule.fault && xid.is_none_or(xid::is_fault),
        explanation: Some(xid.map_or_else(|| rule.explanation.to_owned(), xid::explain)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceInfo, DeviceKind};

    #[test]
    fn lines_are_known_by_their_kind() {
        for (category, line) in [
            ("xid", "NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 999, pid=1, name=Out of memory, new"),
            ("nvrm", "NVRM: krcWatchdog_IMPL: RC watchdog: GPU is probably locked!  Notify Timeout Seconds: 7"),
            ("nvrm", "NVRM: GPU0 nvAssertFailedNoLog: Assertion failed: status == NV_OK @ kernel_gsp.c:1"),
            ("nvrm", "NVRM: API mismatch: the client has the version 580.95, but"),
            ("gpu", "amdgpu 0000:03:00.0: [mmhub0] no-retry page fault (src_id:0 ring:0 vmid:3 pasid:32770)"),
            ("gpu", "amdgpu 0000:03:00.0: amdgpu: MES(1) failed to respond to msg=MISC (WAIT_REG_MEM)"),
            ("gpu", "amdgpu 0000:03:00.0: amdgpu: Ring gfx_0.0.0 reset failed"),
            ("gpu", "i915 0000:00:02.0: [drm] worker[77] context reset due to GPU hang"),
            ("gpu", "xe 0000:03:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:03:00.0 as wedged."),
            ("iommu", "amdgpu 0000:03:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000e address=0x0 flags=0x0]"),
            ("hang", "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 3-.... } 6 jiffies"),
            ("hang", "rcu: rcu_sched kthread starved for 5250 jiffies! g1 f0x0"),
            ("hang", "BUG: workqueue lockup - pool cpus=1 node=0 flags=0x0 nice=0 stuck for 59s!"),
            ("mce", "{1}[Hardware Error]: event severity: corrected"),
            ("mce", "EDAC MC1: 12 UE memory scrubbing error on DIMM#0"),
            ("none", "NVRM: GPU at PCI:0000:01:00: GPU-11111111-2222-3333-4444-555555555555"),
            ("none", "NVRM: GPU Board Serial Number: 1650000000000"),
            ("none", "NVRM: using the default page size"),
            ("none", "amdgpu 0000:03:00.0: amdgpu: SMU is resumed successfully!"),
            ("none", "pcieport 0000:00:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+"),
            ("none", "oom_reaper: reaped process 4110 (worker), now anon-rss:0kB"),
        ] {
            assert_eq!(classify(line).map_or("none".into(), |event| event.category.to_string()), category, "{line}");
        }
    }

    #[test]
    fn only_a_fault_on_the_measured_gpu_is_its_fault() {
        let gpu = |backend, name, pci: &str| DeviceInfo {
            pci: pci.parse().ok(),
            ..DeviceInfo::new(backend, 0, name, DeviceKind::Integrated)
        };
        let gb10 = gpu(Backend::Cuda, "NVIDIA GB10", "0000000F:01:00.0");
        let orin = gpu(Backend::Cuda, "Orin", "0000:00:00.0");
        let radeon = gpu(Backend::Wgpu, "AMD Radeon 8060S", "0000:c5:00.0");
        for (expected, device, line) in [
            (true, &gb10, "NVRM: Xid (PCI:000f:01:00): 119, pid=7, name=a, Timeout"),
            (false, &gb10, "NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus."),
            (false, &gb10, "NVRM: Xid (PCI:000f:01:00): 45, pid=7, name=a, Ch 00000001"),
            (false, &gb10, "NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)"),
            (true, &gb10, "pcieport 000f:00:00.0: AER: Uncorrectable (Fatal) error message received from 000f:01:00.0"),
            (false, &gb10, "pcieport 000f:00:00.0: AER: Correctable error message received from 000f:01:00.0"),
            (false, &gb10, "arm-smmu-v3 arm-smmu-v3.1.auto: event 0x10 received:"),
            (true, &orin, "nvgpu: 17000000.gpu  set_err:143  [ERR]  error notifier set to 31 for ch 479"),
            (true, &radeon, "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout, signaled seq=1"),
            (false, &gb10, "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout, signaled seq=1"),
            (true, &radeon, "DMAR: [DMA Read NO_PASID] Request device [c5:00.0] fault addr 0xfff00000"),
        ] {
            assert_eq!(classify(line).unwrap().is_fault_on(device), expected, "{line}");
        }
    }

    #[test]
    fn a_kill_is_counted_once_and_names_its_victim() {
        let kill = classify("Memory cgroup out of memory: Killed process 41 (a (b) c) total-vm:8kB").unwrap();
        assert_eq!((kill.oom_victim(), kill.process.as_deref()), (Some(41), Some("a (b) c")));
        assert_eq!(classify("oom-kill:constraint=CONSTRAINT_MEMCG,task=a,pid=41,uid=0").unwrap().oom_victim(), None);
        let xid = classify("NVRM: Xid (PCI:0000:01:00): 31, pid=9, name=VLLM::Engine Cor, Ch 8").unwrap();
        assert_eq!((xid.pid, xid.process.as_deref(), xid.oom_victim()), (Some(9), Some("VLLM::Engine Cor"), None));
    }
}

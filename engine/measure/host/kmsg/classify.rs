//! Makes an event of a kernel message: its kind, and the device and the process that it names.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::rules::{NVIDIA_DRIVER, OTHER_DRIVER, RULES, Rule};
use super::xid;
use crate::base::model::PciAddress;
use crate::results::record::{KernelCategory, KernelEvent};

/// The syslog level of an error.
const ERROR_LEVEL: u8 = 3;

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
static GPU_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:NVRM: GPU|nvidia-modeset: .*GPU:)([0-9]+)\b"));
static DRIVERS: LazyLock<[Regex; 2]> = LazyLock::new(|| [NVIDIA_DRIVER, OTHER_DRIVER].map(regex));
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

/// For a message that a GPU's driver logged as an error, in words that no rule has.
fn by_level(message: &str, priority: Option<u8>) -> Option<Rule> {
    priority.filter(|level| *level <= ERROR_LEVEL)?;
    let category = match &*DRIVERS {
        [nvidia, _] if nvidia.is_match(message) => KernelCategory::Nvrm,
        [_, other] if other.is_match(message) => KernelCategory::Gpu,
        _ => return None,
    };
    Some(Rule { category, fault: false, pattern: "", explanation: "The GPU's driver reported an error." })
}

/// The event for `message`, without its sequence number; `None` for a harmless line.
pub fn classify(message: &str, priority: Option<u8>) -> Option<KernelEvent> {
    let listed = KINDS.matches(message).into_iter().next().map(|at| RULES[at]);
    let rule =
        listed.filter(|_| !message.contains("Heartbeat not timed out")).or_else(|| by_level(message, priority))?;
    let xid = XID.captures(message).filter(|_| rule.category == KernelCategory::Xid);
    let xid = xid.and_then(|found| found[1].parse().ok());
    let process = PROCESS.iter().find_map(|pattern| pattern.captures(message));
    let part = |name| Some(process.as_ref()?.name(name)?.as_str());
    let is_coded = matches!(rule.category, KernelCategory::Xid | KernelCategory::Sxid);
    let by_its_words = xid::says_fatal(message).filter(|_| is_coded);
    Some(KernelEvent {
        category: rule.category,
        message: message.to_owned(),
        priority,
        seq: None,
        xid,
        device: device(message),
        gpu_number: GPU_NUMBER.captures(message).and_then(|found| found[1].parse().ok()),
        unattributed: false,
        pid: part("pid").and_then(|pid| pid.parse().ok()),
        process: part("name").map(str::to_owned),
        fault: by_its_words.unwrap_or(rule.fault && xid.is_none_or(xid::is_fault)),
        explanation: Some(xid.map_or_else(|| rule.explanation.to_owned(), |xid| xid::explain(xid, by_its_words))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceInfo, DeviceKind};

    fn classify(message: &str) -> Option<KernelEvent> {
        super::classify(message, None)
    }

    #[test]
    fn lost_gpus_and_dead_firmware_are_faults_in_each_spelling_of_the_sources() {
        for line in [
            "NVRM: GPU is lost, skipping nvidia_ioctl",
            "NVRM: GPU0 rpcSendMessage: GPU lost, skipping RPC",
            "NVRM: _kgspRpcRecvPoll: GSP RM heartbeat timed out",
            "NVRM: _kgspRpcRecvPoll: LibOS heartbeat timed out",
            "NVRM: _kgspLogXid119: ********************************* GSP Timeout ***",
            "NVRM: ksec2WaitForGspTargetMaskReleased: SEC2 GSP Boot:Timeout waiting for GSP target mask release.",
            "NVRM: ksec2PollForResponse_IMPL: SEC2 command timed out",
            "NVRM: kfspPollForQueueEmpty: Timed out waiting for FSP command queue to be empty.",
            "nvidia-uvm: uvm_global.c:1 [pid:7] Encountered a global fatal error: Reset required",
            "NVRM: Xid (PCI:0000:01:00): 45, pid=1, name=nonfatal, LINK_EVT Fatal XC0",
            "NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            "[drm:amdgpu_cs_ioctl [amdgpu]] *ERROR* Not enough memory for command submission!",
            "amdgpu 0000:03:00.0: amdgpu: hw_init of IP block <smu> failed -62",
            "amdgpu: cp queue preemption time out.",
            "Fence expiration time out i915-0000:00:02.0:worker[77]:2a!",
            "xe 0000:03:00.0: [drm] *ERROR* GT0: Timed out wait for G2H, fence 7, action 5503, done no",
            "xe 0000:03:00.0: [drm] *ERROR* GT0: GuC reset timed out, GDRST=0x8",
        ] {
            assert!(classify(line).is_some_and(|event| event.fault), "{line}");
        }
    }

    #[test]
    fn what_says_that_it_is_harmless_or_only_complains_is_no_fault() {
        for line in [
            "NVRM: Xid (PCI:0000:01:00): 999, pid=1, name=Fatal, TREX Non-fatal XC0",
            "NVRM: Xid (PCI:0000:01:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
            "NVRM: nvAssertFailed: Assertion failed: timeoutUs != 0 @ kernel_gsp.c:1",
            "[drm:dc_dmub_srv_wait_idle [amdgpu]] *ERROR* Error waiting for DMUB idle: status=3",
            "i915 0000:00:02.0: [drm] *ERROR* Atomic update failure on pipe A",
            "nouveau 0000:01:00.0: gr: failed to construct context",
        ] {
            assert!(classify(line).is_some_and(|event| !event.fault), "{line}");
        }
        assert_eq!(classify("NVRM: _kgspIsHeartbeatTimedOut: Heartbeat not timed out, diff 1 timeout 5200"), None);
        let odd = "amdgpu 0000:03:00.0: amdgpu: SMU: I'm not done with your previous command";
        assert_eq!([3, 6].map(|level| super::classify(odd, Some(level)).is_some()), [true, false]);
    }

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

//! What each of NVIDIA's Xid numbers means. The meanings are those of the driver's `nverror.h`; the usual causes are a
//! judgement.

use std::sync::LazyLock;

use regex::Regex;

/// A process's name matches too, so that a word within it is passed over.
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"name=[^,]*|(?i-u:\b(?<harmless>non[- ]?fatal\b|to 0x0 \(None\))|\b(?<fatal>fatal)\b)")
        .expect("a constant pattern")
});

/// Whether the line calls itself fatal, if it says either. A recovery action that changes to none says that it is not.
pub(super) fn says_fatal(message: &str) -> Option<bool> {
    let mut words = SEVERITY.captures_iter(message);
    words.find_map(|word| word.name("harmless").map(|_| false).or(word.name("fatal").map(|_| true)))
}

pub(super) fn explain(xid: u32, says_fatal: Option<bool>) -> String {
    let meaning = match xid {
        144..=150 if says_fatal == Some(false) => "an NVLink reported an error that it recovered from",
        154 if says_fatal == Some(false) => "the GPU no longer needs a recovery action",
        8 => "the GPU stopped making progress, usually in a very long kernel or through a driver bug",
        13 => "a program used a bad address or instruction, which is usually that program's bug",
        31 => "a program touched GPU memory that it had not mapped, which is usually that program's bug",
        32 => "the command stream reached the GPU corrupted, through a driver bug or a poor PCIe link",
        38 => "the driver's firmware reported an error",
        43 => "a program's channel was stopped after a fault, and the GPU itself is sound",
        45 => "a program's channel was torn down early, after an earlier Xid or because the program was killed",
        48 => "GPU memory had a double-bit error that ECC could not correct, so reset the GPU and test its memory",
        61 => "a microcontroller in the GPU hit a breakpoint, which is a firmware fault that calls for a reset",
        62 => "a microcontroller in the GPU halted, which is a firmware fault that calls for a reset",
        63 => "a failing row or page of GPU memory was marked, and is taken out of use at the next reset",
        64 => "a failing row or page of GPU memory could not be marked, so the card may need replacing",
        68 => "the video decoder raised an exception",
        69 => "an engine was given an invalid command, by a program or by the driver",
        74 => "an NVLink failed, so check its bridge or switch",
        79 => "the GPU has fallen off the bus, usually for lack of power, from heat or through a poor PCIe contact",
        92 => "ECC is correcting many single-bit errors, so GPU memory may be wearing out",
        94 => "a memory error was contained, and only the process that it hit must start again",
        95 => "a memory error was not contained, so every process is affected and the GPU needs a reset",
        109 => "a context switch timed out, through a program or a driver bug",
        119 => "the GPU's system processor (GSP) did not answer, which is a firmware fault that calls for a reset",
        120 => "the GPU's system processor (GSP) reported an error, which is a firmware fault that calls for a reset",
        121 => "the chip-to-chip link between CPU and GPU reported errors",
        140 => "an ECC error could not be recovered from, so reset the GPU and test its memory",
        143 => "the GPU failed to initialise, which usually points to the hardware",
        144..=150 => "an NVLink reported an error, so check the link and its switch",
        154 => "the driver changed the recovery action that the GPU needs, because of an earlier Xid",
        158 => "the GPU timed out fatally, which usually points to the hardware",
        167 => "the PCIe link timed out fatally, so check the slot, riser and cable",
        171 => "the double-bit error of an Xid 48 was in the GPU's DRAM",
        172 => "the double-bit error of an Xid 48 was in the GPU's SRAM",
        176 => "the PCIe link had too many correctable errors, so check the slot, riser and cable",
        _ => "the driver reported a GPU error that echolock has no entry for; NVIDIA's Xid catalogue lists it",
    };
    format!("Xid {xid}: {meaning}.")
}

/// False for the few that report on the GPU's health, or on a kill, without any work having gone wrong.
pub(super) fn is_fault(xid: u32) -> bool {
    !matches!(xid, 45 | 63 | 92)
}

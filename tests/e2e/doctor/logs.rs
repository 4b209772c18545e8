//! The faults that only the kernel log and the journal show.

use super::check;
use crate::machines::{add, machine};
use crate::rig::entry;

const NO_MEMORY: &str = "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)";
const MLX5: &str = "mlx5_core 0000:01:00.0: mlx5_pcie_event:326: Detected insufficient power on the PCIe slot (27W).";

/// A journal of two boots, the first of which ends with `last`.
fn journal(last: &str) -> String {
    format!(
        "Mar 03 04:00:00 spark systemd[1]: Started vllm.service.\nMar 03 04:10:11 spark {last}\n\
         -- Boot 0123456789abcdef0123456789abcdef --\nMar 03 08:00:00 spark kernel: {MLX5}\n"
    )
}

#[track_caller]
fn on_gb10(log: &str, tree: &str, expected: &str, words: &[&str]) {
    let board = machine("gb10");
    add(&board, tree);
    board.write("log", log);
    check(&board, "--kmsg log", expected, words);
}

#[test]
fn how_an_earlier_boot_ended_tells_a_power_off_from_a_freeze_and_a_crash() {
    let cut = journal("vllm[9]: Avg generation throughput: 30 tokens/s");
    on_gb10(&journal("systemd-journald[3]: Journal stopped"), "", "healthy", &["1 boot shut down in order"]);
    on_gb10(&journal("kernel: PM: suspend entry (deep)"), "", "healthy", &["ends in a suspend"]);
    on_gb10(&cut, "", "sick, warn power_off", &["Mar 03 04:10:11", "-lgc"]);
    on_gb10(&cut, "[proc]\nuptime = 2000000.00 1.00", "healthy, note power_off", &[]);
    on_gb10(&cut, "[sys/fs/pstore]\ndmesg-efi-1 = Panic", "sick, warn kernel_crash", &[]);
    on_gb10(&journal(&format!("kernel: {NO_MEMORY}")), "", "sick, warn memory_ran_out", &["NV_ERR_NO_MEMORY"]);
}

#[test]
fn the_faults_of_this_boot_are_told_from_a_programs_own() {
    for (line, expected) in [
        (MLX5, "healthy"),
        ("NVRM: Xid (PCI:000f:01:00): 92, High single-bit ECC error rate", "sick, warn memory_wearing"),
        ("amdgpu 0000:03:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24)", "healthy, note program_fault_logged"),
        (NO_MEMORY, "healthy, note memory_ran_out"),
        ("NVRM: Xid (PCI:000f:01:00): 31, pid=7, name=python, MMU Fault", "healthy, note program_fault_logged"),
        ("NVRM: Xid (PCI:000f:01:00): 79, GPU has fallen off the bus.", "sick, warn gpu_fault_logged"),
        (
            "NVRM: Xid (PCI:000f:01:00): 119, Timeout after 6s of waiting for RPC response from GPU0 GSP!",
            "sick, warn firmware_timeout",
        ),
        ("NVRM: ksec2PrepareBootCommands_GB20B: SEC2 secure boot partition timed out.", "sick, warn firmware_timeout"),
        ("NVRM: API mismatch: the client has the version 580.126.09, but", "sick, warn driver_mismatch"),
    ] {
        on_gb10(&format!("[   12.000001] {line}\n"), "", expected, &[]);
    }
}

#[test]
fn a_log_that_is_not_whole_or_not_there_is_never_called_clean() {
    on_gb10(include_str!("../../fixtures/kernel-logs/lost-journald.log"), "", "healthy", &["has lost 3120 lines"]);
    on_gb10("", "", "healthy", &["the log is empty"]);
    check(&machine("gb10"), "", "healthy", &["give a saved one with --kmsg", "has no journal"]);
    machine("gb10").run("doctor --sysroot root --kmsg missing").exits(2).says("cannot read --kmsg missing");
}

#[test]
fn a_nightly_is_told_of_the_power_off_too() {
    let board = machine("gb10");
    board.write("log", journal("vllm[9]: serving"));
    board.write("plan.kdl", format!("gate\ndefaults {{ repeats 1; }}\n{}", entry("a", "true", "")));
    board.run("plan plan.kdl --backend cpu --sysroot root --kmsg log").exits(0).says("has lost power");
}

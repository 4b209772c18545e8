//! Each fault that shows in a machine's state, beside the healthy state that is nearest to it.

use serde_json::{Value, json};

use super::check;
use crate::machines::{add, answer, machine};
use crate::sandbox::Sandbox;

fn gb10(tree: &str, answers: Value) -> Sandbox {
    let board = machine("gb10");
    add(&board, tree);
    answer(&board, 0, answers);
    board
}

fn busy_at(clock: u32, events: u32) -> Value {
    json!({"sm_clock_mhz": clock, "power_w": 14.0, "utilization": {"gpu": 96}, "clock_events": events})
}

#[test]
fn boards_at_rest_are_healthy() {
    for name in ["gb10", "orin", "thor", "amd-card"] {
        check(&machine(name), "", "healthy", &["a captured machine cannot be put under load"]);
    }
}

#[test]
fn a_gb10_is_stuck_only_when_busy_and_far_under_any_cap() {
    for clock in [513, 799] {
        let words = [&format!("{clock} MHz"), "14 W", "no throttle reason", "unplug the mains"];
        check(&gb10("", busy_at(clock, 0)), "", "sick, warn clock_stuck_low", &words);
    }
    check(&gb10("", json!({"sm_clock_mhz": 208})), "", "healthy", &[]);
    check(&gb10("", busy_at(2000, 0)), "", "unknown", &["2,000 MHz while busy"]);
    check(&gb10("", busy_at(700, 2)), "", "unknown", &["set by hand"]);
    check(&gb10("", busy_at(900, 0)), "", "unknown", &[]);
    check(&gb10("", busy_at(611, 4)), "", "sick, warn clock_stuck_low", &["gave its power cap as the reason"]);
}

#[test]
fn any_run_of_a_sick_board_has_the_same_finding() {
    let board = gb10("", busy_at(611, 0));
    board.run("run command --backend cpu --sysroot root --force -- true").exits(0).says("is stuck at a low clock");
    assert_eq!(board.summary()["findings"][0]["kind"], "clock_stuck_low");
}

#[test]
fn old_gb10_firmware_is_named() {
    let bios = |version| gb10(&format!("[sys/class/dmi/id]\nbios_version = {version}"), json!({}));
    check(&bios("GX10DGX.0104.2026.0326.1657"), "", "sick, warn old_firmware", &["GX10DGX.0104", "fwupdmgr"]);
    check(&bios("GX10DGX.0105.2026.0505.1153"), "", "healthy", &[]);
    check(&gb10("", json!({"vbios": "9A.0B.1E.00.00"})), "", "sick, warn old_firmware", &[]);
}

#[test]
fn large_pages_are_a_fault_only_from_driver_590() {
    let with = |page_kib: u32| {
        let board = gb10(&format!("[proc]\nself/smaps = KernelPageSize: {page_kib} kB"), json!({}));
        board.write("root/nvml.json", board.read("root/nvml.json").replace("580.126.09", "590.48.01"));
        board
    };
    check(&with(64), "", "sick, warn large_pages_bug", &["Xid 31", "590.48.01"]);
    check(&with(4), "", "healthy", &[]);
}

#[test]
fn a_driver_that_is_missing_or_out_of_step_is_found_without_its_help() {
    let on_bus = "[sys/bus/pci/devices/000f:01:00.0]\nvendor = 0x10de\ndevice = 0x2e12\nclass = 0x030000\n";
    let dead = |tree: &str, error: &str| {
        let board = gb10(&format!("{on_bus}{tree}"), json!({}));
        board.write("root/nvml.json", json!({"devices": {"error": error}}).to_string());
        board
    };
    check(&dead("", "Driver Not Loaded"), "", "sick, fail gpu_without_driver", &["10de:2e12", "Secure Boot"]);
    let loaded = "uevent = DRIVER=nvidia\n[]\nsys/module/nvidia/version = 580.95.05\n";
    let upgraded = format!("{loaded}usr/lib/aarch64-linux-gnu/libnvidia-ml.so.580.126.09 = ELF");
    let mismatch = "Driver/library version mismatch";
    check(&dead(&upgraded, mismatch), "", "sick, fail driver_mismatch", &["580.95.05", "580.126.09", "Reboot"]);
    check(&dead(loaded, mismatch), "", "sick, fail driver_mismatch", &[]);
    check(&dead(loaded, "Unknown Error"), "", "sick, fail driver_fails", &["Unknown Error"]);
    let unlisted = gb10(&format!("{on_bus}{loaded}"), json!({}));
    unlisted.write("root/nvml.json", json!({"driver": "580.95.05", "devices": []}).to_string());
    check(&unlisted, "", "sick, fail gpu_not_listed", &["000f:01:00.0"]);
    check(&dead("uevent = DRIVER=vfio-pci", "Insufficient Permissions"), "", "unknown", &[]);
    check(&gb10("", json!({"sm_clock_mhz": {"error": "GPU is lost"}})), "", "sick, fail gpu_lost", &[]);
}

#[test]
fn a_card_in_a_server_is_judged_by_its_own_state() {
    let sound = json!({"ecc_corrected": 0, "ecc_uncorrected": 0, "remapped_rows": 0, "remap_pending": false});
    for (answers, expected) in [
        (json!({}), "healthy"),
        (json!({"ecc_corrected": 3, "remapped_rows": 1}), "healthy, note memory_wearing"),
        (json!({"remapped_rows": 12}), "sick, warn memory_wearing"),
        (json!({"ecc_uncorrected": 2}), "sick, fail ecc_uncorrected"),
        (json!({"remap_pending": true}), "sick, fail remap_pending"),
        (json!({"remap_failed": true}), "sick, fail remap_failed"),
        (json!({"clock_events": 0x88}), "sick, warn power_brake"),
        (busy_at(1100, 0x40), "sick, warn throttled"),
        (json!({"clock_events": 0x48, "temp_c": 99}), "sick, warn throttled"),
        (json!({"clock_events": 0x20}), "healthy"),
        (busy_at(345, 0), "sick, warn clock_stuck_low"),
        (busy_at(345, 1), "unknown"),
        (json!({"sm_clock_mhz": 1095, "power_w": 300, "utilization": {"gpu": 99}, "clock_events": 0}), "unknown"),
        (json!({"sm_clock_mhz": {"error": "Unknown Error"}}), "sick, fail gpu_lost"),
    ] {
        let server = machine("server");
        answer(&server, 3, sound.clone());
        answer(&server, 3, answers);
        check(&server, "--device 1 --device 3", expected, &[]);
        check(&server, "--device 1", "healthy", &[]);
    }
}

#[test]
fn a_strix_halo_needs_its_kernel_its_firmware_and_its_memory() {
    let gpu = "[sys/bus/pci/devices/0000:c5:00.0]";
    let halo = |tree: &str| {
        let board = machine("amd-apu");
        add(
            &board,
            &format!("[proc]\nsys/kernel/osrelease = 6.18.4-arch1\n{gpu}\nmem_info_gtt_total = 128849018880\n{tree}"),
        );
        board
    };
    let package = |date| format!("[]\nvar/lib/dpkg/status = Package: linux-firmware\\nVersion: {date}-1");
    for (tree, expected) in [
        ("".into(), "healthy"),
        ("[proc]\nsys/kernel/osrelease = 6.18.3".into(), "sick, warn old_kernel"),
        ("[proc]\nsys/kernel/osrelease = 7.0.0-rc1".into(), "healthy"),
        (package(20251125), "sick, warn bad_firmware"),
        (package(20260110), "healthy"),
        ("fw_version/mes_fw_version = 0x00000083".into(), "sick, warn bad_firmware"),
        (format!("fw_version/mes_fw_version = 0x00000080\n{}", package(20251125)), "healthy"),
        ("[sys/module/ttm]\nparameters/pages_limit = 2097152".into(), "sick, warn small_gpu_memory"),
        ("mem_info_gtt_total = 65536000000".into(), "healthy, note small_gpu_memory"),
    ] {
        check(&halo(&tree), "", expected, &[]);
    }
}

#[test]
fn a_jetson_in_its_super_mode_must_offer_the_super_clocks() {
    let jetson = |mode: &str, highest: u64| {
        let board = machine("orin");
        let clocks = format!("[sys/class/devfreq/17000000.gpu]\navailable_frequencies = 306000000 {highest}");
        add(&board, &format!("[]\netc/nvpmodel.conf = < POWER_MODEL ID=2 NAME={mode} >\n{clocks}"));
        board
    };
    check(&jetson("MAXN_SUPER", 624_750_000), "", "sick, warn jetson_capped", &["624.8", "1,020"]);
    check(&jetson("MAXN_SUPER", 1_020_000_000), "", "healthy", &[]);
    check(&jetson("15W", 624_750_000), "", "healthy", &[]);
    let in_low_mode = jetson("15W", 1_300_500_000);
    add(&in_low_mode, "[sys/class/devfreq/17000000.gpu]\nmax_freq = 612000000\ndevice/load = 990");
    check(&in_low_mode, "", "unknown", &["612 MHz while busy"]);
}

#[test]
fn the_two_ports_of_a_cable_need_one_mtu_and_two_subnets() {
    // Each port is its rate, its MTU, the third byte of its subnet, and its GID index.
    let joined = |ports: [(u32, u32, u8, u32); 2]| {
        let (mut tree, mut routes) =
            (String::new(), "Iface Destination Gateway Flags RefCnt Use Metric Mask".to_owned());
        for (at, (rate, mtu, subnet, gid)) in ports.into_iter().enumerate() {
            tree += &format!(
                "[sys/class/infiniband/roce{at}/ports/1]\nstate = 4: ACTIVE\nrate = {rate} Gb/sec (2X NDR)\n\
                 gid_attrs/ndevs/0 = en{at}\ngids/{gid} = 0000:0000:0000:0000:0000:ffff:c0a8:640a\n\
                 gid_attrs/types/{gid} = RoCE v2\n[sys/class/net]\nen{at}/mtu = {mtu}\n"
            );
            routes += &format!("\\nen{at} 00{subnet:02X}A8C0 00000000 0001 0 0 0 00FFFFFF");
        }
        gb10(&format!("{tree}[proc]\nnet/route = {routes}"), json!({}))
    };
    let first = (200, 9000, 100, 3);
    check(&joined([first, (200, 9000, 101, 3)]), "", "healthy", &["200 Gb/s and an MTU of 9000", "two-sparks"]);
    check(&joined([first, (200, 1500, 101, 3)]), "", "sick, warn rdma_mtu", &["en1 has an MTU of 1500"]);
    check(&joined([(200, 1500, 100, 3), (200, 1500, 101, 3)]), "", "healthy, note rdma_mtu", &[]);
    check(&joined([first, first]), "", "sick, warn rdma_subnet", &["192.168.100.0/24"]);
    check(&joined([first, (25, 1500, 101, 3)]), "", "healthy, note rdma_rate", &["25 Gb/s"]);
    check(&joined([(25, 9000, 100, 3), (25, 9000, 101, 3)]), "", "sick, warn rdma_rate", &[]);
    check(&joined([first, (200, 9000, 101, 5)]), "", "healthy, note rdma_gid_index", &["en1 has it at 5"]);
    assert!(!joined([first, first]).run("doctor --sysroot root --share").exits(1).stdout.contains("192.168"));
}

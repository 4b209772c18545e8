//! What `doctor` prints and leaves, and how it bears a driver that is dead, hangs or is busy.

use serde_json::json;

use super::{check, outline};
use crate::cuda::{on, with_stand_in};
use crate::machines::{add, answer, machine};
use crate::sandbox::{Ran, Sandbox};

#[test]
fn it_ends_in_one_sentence_and_leaves_an_ordinary_run() {
    let board = machine("gb10");
    answer(&board, 0, json!({"sm_clock_mhz": 611, "utilization": {"gpu": 96}}));
    let ran = board.run("doctor --sysroot root").exits(1);
    let run = board.path("runs/latest").read_link().unwrap();
    let text = ran.stdout.replace(run.to_str().unwrap(), "RUN").replace(env!("CARGO_PKG_VERSION"), "VERSION");
    insta::assert_snapshot!("stuck_gb10", text);
    board.run("report runs/latest").exits(0).says("is stuck at a low clock");
}

#[test]
fn what_is_shared_holds_nothing_personal() {
    let board = machine("amd-apu");
    add(&board, "[proc]\nsys/kernel/hostname = annas-box.example.org\nsys/kernel/osrelease = 6.17.0-annas-box");
    add(&board, "[sys/bus/pci/devices/0000:65:00.0]\nvendor = 0x10de\ndevice = 0x2684\nclass = 0x030000");
    board.write("log", "Mar 03 04:10:11 annas-box kernel: NVRM: Xid (PCI:0000:65:00): 79, name=annas-job, GPU has fallen off the bus.\n");
    let whole = board.path("root");
    for (sysroot, format) in [("root", "text"), (whole.to_str().unwrap(), "json")] {
        let line = ["doctor", "--share", "--sysroot", sysroot, "--kmsg", "log", "--format", format];
        let ran = Ran::of(board.command(&line).env("USER", "anna")).exits(1).says("Xid 79").says("10de:2684");
        for personal in ["anna", "example.org", "0000:", "root/", "runs/", "/sys/"] {
            assert!(!(ran.stdout.clone() + &ran.stderr).contains(personal), "{personal} in {}", ran.stdout);
        }
        assert_eq!(ran.stdout.starts_with("```text\n") && ran.stdout.ends_with(".\n```\n"), format == "text");
    }
}

#[test]
fn with_no_gpu_it_does_not_know() {
    let sandbox = Sandbox::new();
    sandbox.write("root/proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 7000000 kB\n");
    check(&sandbox, "", "unknown", &["no GPU was found"]);
    machine("gb10").run("doctor --sysroot root --device 7").exits(4).says("there is no device 7");
}

#[test]
fn a_driver_that_does_not_start_crashes_or_hangs_is_the_problem() {
    let sandbox = with_stand_in();
    for (init, backend, code) in
        [("999", "cuda", "driver_fails"), ("crash", "auto", "driver_fails"), ("hang", "auto", "driver_hangs")]
    {
        let line = format!("doctor --backend {backend} --format json");
        let report = on(&sandbox, "gb10", &format!("CUDA_INIT={init}"), &line).exits(1).json();
        assert!(outline(&report).starts_with(&format!("sick, fail {code}")), "{report:#}");
    }
}

#[test]
fn work_that_does_nothing_is_a_wrong_answer() {
    let sandbox = with_stand_in();
    // Little free memory makes the array small. The oracle of a full one takes the tests' build half of the step's timeout.
    sandbox.set_available_gib(6.0);
    let gpu =
        json!({"name": "NVIDIA GB10", "uuid": "GPU-c0c0c0c0-c0c0-c0c0-c0c0-c0c063000000", "compute_processes": []});
    sandbox.set("nvml.json", json!({"devices": [gpu]}).to_string());
    let line = "doctor --sysroot machine --format json";
    let report = on(&sandbox, "gb10", "CUDA_SERIAL=99 CUDA_WORK=none", line).exits(1).json();
    assert!(outline(&report).starts_with("sick, fail wrong_answer"), "{report:#}");
    assert_eq!(sandbox.statuses(), "verify_failed skipped skipped skipped");
}

#[test]
fn beside_a_busy_or_a_large_server_it_says_what_it_left_out() {
    let sandbox = with_stand_in();
    let run = |utilisation: u32, available_gib: f64| {
        let gpu = json!({
            "name": "NVIDIA GB10", "uuid": "GPU-c0c0c0c0-c0c0-c0c0-c0c0-c0c001000000", "sm_clock_mhz": 2400,
            "utilization": {"gpu": utilisation}, "clock_events": 0, "compute_processes": [{"pid": 4242}],
        });
        sandbox.set_available_gib(available_gib);
        sandbox.set("nvml.json", json!({"devices": [gpu]}).to_string());
        on(&sandbox, "gb10", "CUDA_SERIAL=1", "doctor --sysroot machine").exits(0)
    };
    run(96, 100.0).says("2,400 MHz while busy").says("Unknown: nothing wrong was found").says("as it is 96% busy");
    assert!(!sandbox.read("calls.log").contains("cuLaunchKernel"));
    run(0, 3.0).says("there is too little free memory").says("under the memory floor");
}

#[test]
fn its_load_is_estimated_at_under_a_minute_on_a_gb10() {
    let schedule = machine("gb10").run("plan doctor --dry-run --sysroot root --format json").exits(0).json();
    assert!(schedule["estimated_seconds"].as_f64().unwrap() < 30.0 && schedule["refused"].is_null(), "{schedule}");
}

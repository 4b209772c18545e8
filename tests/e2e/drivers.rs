//! Finding devices: with no CUDA driver, and with a stand-in that is too old, is broken or works in part.

use std::sync::{Mutex, PoisonError};

use serde_json::json;

use crate::machines::assert_holds;
use crate::sandbox::{Ran, Sandbox};

const MEASURE: &str = "run memory -- --size 1MiB --seconds 1ms --metrics read";

fn with_driver() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_library("libcuda.so.1", include_str!("../fixtures/cuda.c"));
    // A toolkit's link to the real driver would be found first.
    std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libcuda.so")).unwrap();
    sandbox
}

/// Every stand-in gives its devices the same UUIDs, and echolock lets only one run measure a GPU, so they take turns.
pub fn run(sandbox: &Sandbox, settings: &str, line: &str) -> Ran {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let ran =
        Ran::of(&mut sandbox.shell(&format!("env -u CUDA_VISIBLE_DEVICES LD_LIBRARY_PATH=. {settings} $0 {line}")));
    assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);
    ran
}

#[test]
fn without_a_gpu_auto_measures_the_host_and_a_named_backend_is_refused() {
    // On a machine that has the driver, the variable stands in for its absence.
    let (sandbox, none) = (Sandbox::new(), "CUDA_VISIBLE_DEVICES= VK_DRIVER_FILES=none VK_ICD_FILENAMES=none");
    for line in
        ["run memory --backend cuda", "selftest --backend cuda", "build --backend cuda", "devices --backend cuda"]
    {
        run(&sandbox, none, line).exits(4).says("CUDA");
    }
    run(&sandbox, none, "run memory --backend vulkan").exits(4).says("Vulkan");
    assert!(!sandbox.path("runs").exists());

    let listed = run(&sandbox, none, "devices --format json").exits(0).json();
    let unavailable = json!([{"backend": "cuda"}, {"backend": "wgpu"}]);
    assert_holds(
        &listed,
        json!({"devices": [{"kind": "host"}], "unavailable": unavailable, "auto": {"backend": "cpu"}}),
    );
    run(&sandbox, none, MEASURE).exits(0).says("found no GPU");
}

#[test]
fn a_driver_that_is_there_and_fails_is_never_passed_over() {
    let sandbox = with_driver();
    for (settings, remedy) in [
        ("CUDA_VERSION=11080", "it has CUDA 11.8, and echolock needs 12.2. Install driver 535"),
        ("CUDA_INIT=803", "after a driver update, reboot"),
        ("CUDA_INIT=crash", "was killed by SIGABRT"),
    ] {
        for line in [MEASURE, "selftest", "build"] {
            run(&sandbox, settings, line).exits(4).says(remedy);
        }
        run(&sandbox, settings, "devices").exits(4).says(remedy).says("host");
        assert!(!sandbox.path("runs").exists());
    }
    run(&sandbox, "CUDA_INIT=803", &MEASURE.replace("memory", "memory --backend cpu")).exits(0);
}

#[test]
fn a_gpu_is_listed_under_its_own_ordinal_and_one_before_turing_is_not() {
    let sandbox = with_driver();
    let listed = run(&sandbox, "", "devices --backend cuda --format json").exits(0).json();
    let gb10 = json!({"index": 1, "name": "NVIDIA GB10", "sm": 121, "kind": "integrated", "memory_clock_mhz": null});
    assert_holds(&listed["devices"], json!([gb10]));
    run(&sandbox, "", "devices").exits(0).says("000f:01:00.0  GPU-c1c1c1c1-").says("auto takes cuda");
    run(&sandbox, "", "build --device 0").exits(4).says("there is no device 0");
    run(&sandbox, "", "build --device GPU-c1c1").exits(4).says("NVIDIA GB10 cannot be opened");
    run(&sandbox, "", "selftest memory").exits(1).says("FAILED without a fault: NVIDIA GB10 cannot be opened");
}

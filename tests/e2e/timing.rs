//! `sync` and `clock` from the command line to the report, on lavapipe and on a stand-in for CUDA whose timer
//! can be made to misbehave.

use serde_json::json;

use crate::cuda::with_stand_in;
use crate::drivers::run;
use crate::sandbox::Sandbox;

#[test]
fn each_way_of_waiting_has_its_own_process_on_each_pinned_cpu() {
    let (sandbox, cpu) = (Sandbox::new(), rustix::thread::sched_getcpu());
    let params = "--kernels 50us,10ms --nodes 3,100 --seconds 2ms";
    sandbox.run(&format!("run sync --backend wgpu --pin-cpus {cpu} -- {params}")).exits(0);
    assert_eq!(sandbox.records("probe_start").len(), 3);
    for mode in ["blocking", "yield", "spin"] {
        let launch = sandbox.verified("launch", json!({"mode": mode, "cpu": cpu}));
        assert!(sandbox.verified("submit", json!({"mode": mode})) <= launch);
        for kernel in [50e-6, 0.01] {
            sandbox.verified("wake_lag", json!({"mode": mode, "kernel": kernel, "cpu": cpu}));
            sandbox.verified("calibration_error", json!({"mode": mode, "kernel": kernel}));
        }
    }
    [3, 100].iter().for_each(|nodes| _ = sandbox.verified("graph", json!({"mode": "spin", "nodes": nodes})));
    assert!(sandbox.records("feature").iter().any(|record| record["feature"] == "blocking_wait"));
    assert!(sandbox.read("runs/latest/report.md").contains("wake_lag by kernel"));
}

#[test]
fn the_clock_is_traced_idle_and_under_load() {
    let sandbox = Sandbox::new();
    sandbox.run("run clock --backend wgpu -- --size 2MiB --seconds 30ms").exits(0);
    for load in ["idle", "memory"] {
        // Both of lavapipe's clocks count the host's nanoseconds, so the true answer is known.
        let mhz = sandbox.verified("sm_clock", json!({"load": load}));
        assert!((mhz / 1000.0 - 1.0).abs() < 0.05, "{mhz} MHz");
        sandbox.verified("timer_step", json!({"load": load}));
    }
    sandbox.verified("load_read", json!({"load": "memory"}));
    assert!(sandbox.read("runs/latest/report.md").contains("each launch"));
}

#[test]
fn the_cpu_has_neither() {
    for probe in ["sync", "clock"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("run {probe} --backend cpu")).exits(1).says("cpu");
        assert_eq!(sandbox.measured(), "");
    }
}

#[test]
fn launches_that_block_and_load_lazily_deadlock_nothing() {
    let line = "run sync --backend cuda --timeout 1m -- --kernels 1ms --nodes 100,4000 --seconds 2ms";
    let sandbox = with_stand_in();
    run(&sandbox, "CUDA_LAUNCH_BLOCKING=1 CUDA_MODULE_LOADING=LAZY", line).exits(0);
    for mode in ["blocking", "yield", "spin", "auto"] {
        sandbox.verified("launch", json!({"mode": mode}));
        assert!(
            sandbox.verified("wake_lag", json!({"mode": mode})) < 60e6,
            "the hour between the clocks is calibrated"
        );
    }
    sandbox.verified("graph", json!({"nodes": 4000}));
    assert!(sandbox.summary()["notes"].to_string().contains("CUDA_LAUNCH_BLOCKING=1 is set"));
}

const IDLE_CLOCK: &str = "run clock --backend cuda -- --load idle --seconds 0.5";

#[test]
fn equal_or_reversed_timestamps_are_invalid_with_the_reason() {
    for timer in ["equal", "reversed"] {
        let sandbox = with_stand_in();
        run(&sandbox, &format!("TIMER={timer}"), IDLE_CLOCK)
            .exits(1)
            .says("every launch is invalid")
            .says(&format!("timestamps are {timer}"));
        let launches = sandbox.records("measure");
        assert!(launches.len() > 2 && launches.iter().all(|it| it["value"].is_null() && it["invalid"].is_string()));
        assert_eq!(sandbox.measured(), "");
    }
}

#[test]
fn warm_up_outlasts_a_clock_that_ramps_for_a_second() {
    let sandbox = with_stand_in();
    run(&sandbox, "TIMER=ramp", IDLE_CLOCK).exits(0);
    let launches = sandbox.records("measure").into_iter().filter(|record| record["rep"].is_number());
    assert_eq!(launches.map(|launch| launch["value"].as_f64().unwrap()).reduce(f64::min), Some(2400.0));
    let clock = sandbox.result("sm_clock", json!({}));
    assert_eq!((clock["declared"].as_f64(), sandbox.verified("sms_seen", json!({}))), (Some(2418.0), 48.0));
    assert!(sandbox.summary()["findings"].to_string().contains("The clock shows no variance at all: "));
    assert!(sandbox.summary()["findings"].to_string().contains("launches, and the timer moves in steps of 32 ns"));
}

#[test]
fn a_series_that_is_throttled_throughout_is_kept_and_marked() {
    let sandbox = with_stand_in();
    let gpu = json!({
        "name": "NVIDIA GB10", "uuid": "GPU-c1c1c1c1-c1c1-c1c1-c1c1-c1c1c1c1c1c1", "pci": "0000000F:01:00.0",
        "clock_events": 0x40, "compute_processes": [], "graphics_processes": [],
    });
    sandbox.set_available_gib(100.0);
    sandbox.set("nvml.json", json!({"devices": [gpu]}).to_string());
    let line = "run clock --backend cuda --sysroot machine -- --load idle --seconds 2.5";
    run(&sandbox, "", line).exits(0).says("hw_thermal_slowdown");
    let clock = sandbox.result("sm_clock", json!({}));
    assert_eq!((clock["median"].as_f64(), &clock["flags"]), (Some(2400.0), &json!(["throttled"])));
}

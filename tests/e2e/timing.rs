//! `sync` and `clock` from the command line to the report, on lavapipe.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn each_way_of_waiting_has_its_own_process_on_each_pinned_cpu() {
    let (sandbox, cpu) = (Sandbox::new(), echolock::sys::cpus::allowed().unwrap()[0]);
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
    assert!(sandbox.read("runs/latest/report.md").contains("wake\\_lag by kernel"));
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

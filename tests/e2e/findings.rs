//! What the findings make of launches, samples and kernel lines together.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};
use crate::staged::{H100, Staged, normal};

/// The findings of one step of `probe` on `device`, each as `severity kind: message`.
fn findings(device: &str, probe: &str, work: impl FnOnce(&mut Staged)) -> Vec<String> {
    let sandbox = Sandbox::new();
    Staged::new(sandbox.path("run"), device, 1).entry("it", probe, json!({})).step("it", "idle", 1, work).save();
    let summary = sandbox.run("report run --format json").exits(0).json();
    let line = |it: &Value| format!("{} {}: {}", it["severity"], it["kind"], it["message"]).replace('"', "");
    summary["findings"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn only(found: &[String], parts: &[&str]) {
    assert!(found.len() == 1 && parts.iter().all(|part| found[0].contains(part)), "{found:#?}");
}

/// 200 launches around `level`, with 0.3% noise.
fn launches(level: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..200).map(|at| level(at) * (1.0 + 0.003 * normal(&mut rng))).collect()
}

fn read(run: &mut Staged, level: impl Fn(usize) -> f64) {
    run.series("read", "GB/s", &json!({"memory": "dram"}), &launches(level));
}

/// The second half of the launches is slower, and taken under `reason`.
fn held_down(run: &mut Staged, metric: &str, unit: &str, reason: &str, clock: u32) {
    let values = launches(|at| if at < 100 { 990.0 } else { 880.0 });
    run.launches(metric, unit, &json!({}), 0, &values[..100]);
    (run.gpu["clock_event_names"], run.gpu["sm_clock_mhz"], run.gpu["temp_c"]) =
        (json!([reason]), json!(clock), json!(88));
    run.launches(metric, unit, &json!({}), 100, &values[100..]);
    run.summarise(metric, unit, &json!({}), &values);
}

#[test]
fn a_healthy_run_has_no_finding_even_after_resting_at_a_low_clock() {
    let found = findings(H100, "memory", |run| {
        let busy = run.gpu.clone();
        (run.gpu["sm_clock_mhz"], run.gpu["util_gpu_pct"]) = (json!(345), json!(0));
        run.gpu["clock_event_names"] = json!(["gpu_idle"]);
        run.launches("write", "GB/s", &json!({}), 0, &launches(|_| 3290.0));
        run.gpu = busy;
        read(run, |_| 3230.0);
    });
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_busy_cool_gb10_at_799_mhz_is_stuck_and_at_2281_is_healthy() {
    let at = |clock: u32| {
        findings("NVIDIA GB10", "memory", |run| {
            (run.gpu["sm_clock_mhz"], run.manifest["devices"][0]["clock_mhz"]) = (json!(clock), json!(3003));
            read(run, |_| 235.0);
        })
    };
    only(
        &at(799),
        &["warn clock_stuck_low", "799 MHz", "2,418 MHz", "45 °C", "no throttle reason", "unplug the mains"],
    );
    assert_eq!(at(2281), [""; 0]);
}

#[test]
fn alternating_blocks_of_63_and_94_ms_are_two_modes() {
    let blocks = launches(|at| if at / 20 % 2 == 0 { 63.0 } else { 94.0 });
    let found = findings("NVIDIA GB10", "memory", |run| run.series("decode", "ms", &json!({}), &blocks));
    only(&found, &["warn two_modes", "runs at 62.96 (50% of launches) and 94.04 ms", "in 10 blocks", "No one median"]);
}

#[test]
fn two_stored_runs_of_a_healthy_h200_get_no_warning() {
    let sandbox = Sandbox::new();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/healthy-h200.tar.xz");
    Ran::of(std::process::Command::new("python3").args(["-m", "tarfile", "-e", archive]).current_dir(sandbox.path("")))
        .exits(0);
    for run in ["20261225T162910Z-quick", "20261225T162945Z-quick"] {
        sandbox.run(&format!("report {run}")).exits(0).says("**Passed**");
    }
}

#[test]
fn a_slope_is_drift() {
    let found = findings(H100, "memory", |run| read(run, |at| 3200.0 - 2.0 * at as f64));
    only(&found, &["warn drift", "(-9%)", "Heat"]);
}

#[test]
fn throttling_names_its_reason_and_its_launches_and_the_power_cap_under_matrix_work_is_a_note() {
    let hot = findings(H100, "memory", |run| held_down(run, "read", "GB/s", "hw_thermal_slowdown", 1100));
    only(&hot, &["warn throttled", "hw_thermal_slowdown", "1,100 MHz", "88 °C", "launches 109 to 199 of 200", "fan"]);
    let capped = findings(H100, "mma", |run| held_down(run, "throughput", "TFLOPS", "sw_power_cap", 1700));
    only(&capped, &["note power_cap", "normal"]);
}

#[test]
fn a_figure_above_the_declared_limit_is_a_finding_unless_it_is_the_cache_s() {
    only(
        &findings(H100, "memory", |run| read(run, |_| 3500.0)),
        &["warn above_declared", "104% of the declared 3,352"],
    );
    let cached = |run: &mut Staged| run.series("read", "GB/s", &json!({"memory": "cache"}), &[5500.0]);
    assert_eq!(findings(H100, "memory", cached), [""; 0]);
}

#[test]
fn a_feature_granted_without_effect_and_a_neighbour_are_named() {
    let feature = findings(H100, "memory", |run| {
        read(run, |_| 3200.0);
        let fields = json!({
            "type": "feature", "feature": "compression", "requested": true, "granted": true, "effect_observed": false,
            "evidence": "1.01× on zeros",
        });
        run.record("probe", fields);
    });
    only(&feature, &["note granted_without_effect", "compression", "1.01× on zeros"]);
    let neighbour = findings(H100, "memory", |run| {
        run.gpu["processes"] = json!([{"pid": 42, "name": "vllm", "kind": "compute", "own": false}]);
        run.step["shared"] = json!(true);
        read(run, |_| 1500.0);
    });
    only(&neighbour, &["warn shared_gpu", "vllm (pid 42)", "stop it"]);
}

#[test]
fn a_kernel_event_names_its_step_and_fails_the_run_only_as_a_fault_of_the_measured_gpu() {
    let xid_on = |device: &str| {
        findings(H100, "memory", |run| {
            read(run, |_| 3200.0);
            let fields = json!({
                "type": "kernel_event", "category": "xid", "xid": 79, "device": device, "fault": true,
                "message": "GPU has fallen off the bus",
            });
            (0..3).for_each(|_| run.record("kernel", fields.clone()));
        })
    };
    only(&xid_on("0000:01:00.0"), &["fail gpu_fault", "Xid 79", "during step it/idle/1", "fallen off the bus"]);
    only(&xid_on("0000:02:00.0"), &["warn kernel_event", "during step it/idle/1"]);
}

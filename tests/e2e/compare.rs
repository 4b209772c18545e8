//! The regression gate. Its error rates are held by the simulations in `engine/base/stats`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::staged::{H100, Staged, normal};

/// Three repeats within 0.1% of `level`.
pub fn steady(level: f64) -> Vec<f64> {
    vec![level * 0.999, level, level * 1.001]
}

/// A run with a rate and a time, left open to changes.
pub fn night(sandbox: &Sandbox, dir: &str, day: u32, read: f64, wait: f64) -> Staged {
    let mut run = Staged::new(sandbox.path(dir), H100, day);
    run.results("dram", &[("read", "GB/s", steady(read)), ("wait", "ms", steady(wait))]);
    run
}

fn verdicts(sandbox: &Sandbox, runs: &str, code: i32) -> String {
    let json = sandbox.run(&format!("compare {runs} --format json")).exits(code).json();
    let row = |row: &Value| format!("{} {}", row["metric"].as_str().unwrap(), row["verdict"].as_str().unwrap());
    json["comparisons"].as_array().unwrap().iter().map(row).collect::<Vec<_>>().join(", ")
}

#[test]
fn it_knows_which_direction_is_better_and_what_is_too_small_to_count() {
    let sandbox = Sandbox::new();
    for (dir, read, wait) in
        [("base", 3000.0, 10.0), ("up", 3150.0, 10.5), ("down", 2850.0, 9.5), ("near", 2970.0, 10.1)]
    {
        night(&sandbox, dir, 1, read, wait).save();
    }
    assert_eq!(verdicts(&sandbox, "base up", 1), "read better, wait worse");
    assert_eq!(verdicts(&sandbox, "base down", 1), "read worse, wait better");
    assert_eq!(verdicts(&sandbox, "base near --strict", 0), "read same, wait same");
    assert_eq!(verdicts(&sandbox, "base base", 0), "read same, wait same");
    assert_eq!(verdicts(&sandbox, "base down --threshold 10%", 0), "read same, wait same");
    let row = &sandbox.run("compare base down --format json").json()["comparisons"][0];
    assert_eq!((&row["entry"], &row["case"], &row["condition"]), (&json!("dram"), &json!({}), &json!("idle")));
    assert!((row["change_pct"].as_f64().unwrap() + 5.0).abs() < 1e-9);
}

#[test]
fn many_steady_launches_do_not_decide_what_the_repeats_leave_open() {
    let sandbox = Sandbox::new();
    for (dir, repeats) in [("base", [100.0, 106.0, 94.0]), ("new", [94.0, 100.0, 88.0])] {
        let mut run = Staged::new(sandbox.path(dir), H100, 1);
        run.entry("dram", "memory", json!({}));
        for (repeat, value) in (1..).zip(repeats) {
            run.step("dram", "idle", repeat, |run| run.series("read", "GB/s", &json!({}), &[value; 500]));
        }
        run.save();
    }
    assert_eq!(verdicts(&sandbox, "base new", 0), "read undecided");
    sandbox.run("compare base new --strict").exits(1).says("undecided").says(" repeats");
}

/// One build against five earlier runs of itself, with 1% drift between runs, far above the noise within one.
#[test]
fn drift_between_nights_is_no_regression_and_a_speed_up_exits_0() {
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(17);
    for day in 0..12 {
        let drift = 1.0 + 0.01 * normal(&mut rng);
        night(&sandbox, &format!("n{day}"), day, 3000.0 * drift, 10.0 / drift).save();
    }
    for last in 5..12 {
        let runs: Vec<String> = (last - 5..=last).map(|day| format!("n{day}")).collect();
        let ran = sandbox.run(&format!("compare {}", runs.join(" "))).exits(0);
        assert!(!ran.stdout.contains("drift from run to run"));
    }
    night(&sandbox, "fast", 20, 3600.0, 8.0).save();
    night(&sandbox, "slow", 20, 2400.0, 10.0).save();
    assert_eq!(verdicts(&sandbox, "n0 n1 n2 n3 n4 fast", 0), "read better, wait better");
    assert!(verdicts(&sandbox, "n0 n1 n2 n3 n4 slow", 1).starts_with("read worse"));
    sandbox.run("compare n0 fast").exits(0).says("With 1 baseline, the drift from run to run is unknown");
}

#[test]
fn a_result_that_vanished_or_turned_wrong_is_a_regression() {
    let sandbox = Sandbox::new();
    night(&sandbox, "base", 1, 3000.0, 10.0).save();
    for (day, dir) in [(2, "gone"), (3, "gone-again")] {
        Staged::new(sandbox.path(dir), H100, day).results("dram", &[("wait", "ms", steady(10.0))]).save();
    }
    for verdict in ["wrong", "unsupported"] {
        let mut run = Staged::new(sandbox.path(verdict), H100, 2);
        run.results("dram", &[("wait", "ms", steady(10.0))]);
        run.step("dram", "idle", 4, |run| run.unmeasured("read", verdict, "tile 7")).save();
    }
    assert_eq!(verdicts(&sandbox, "base gone", 1), "wait same, read worse");
    sandbox.run("compare base wrong").exits(1).says("turned wrong: tile 7");
    sandbox.run("compare base unsupported").exits(1).says("vanished: tile 7");
    sandbox.run("compare gone base").exits(0).says("New, and so not judged: dram read");
    assert_eq!(verdicts(&sandbox, "wrong base", 0), "read better, wait same");
    assert_eq!(verdicts(&sandbox, "base gone gone-again", 0), "wait same");
}

#[test]
fn runs_with_nothing_in_common_fail_and_other_devices_are_refused() {
    let sandbox = Sandbox::new();
    night(&sandbox, "base", 1, 3000.0, 10.0).save();
    Staged::new(sandbox.path("other"), H100, 2).results("else", &[("read", "GB/s", steady(1.0))]).save();
    sandbox.run("compare base other").exits(1).says("Nothing could be compared");
    Staged::new(sandbox.path("gb10"), "NVIDIA GB10", 2).results("dram", &[("read", "GB/s", steady(240.0))]).save();
    sandbox.run("compare base gb10").exits(2).says("NVIDIA GB10").says("--any-device");
    sandbox.run("compare base gb10 --any-device").exits(1).says("device: NVIDIA H100 80GB HBM3 → NVIDIA GB10");
    sandbox.run("compare base nowhere").exits(2).says("nowhere is not a run directory");
    sandbox.run("compare base").exits(2);
    sandbox.run("compare base base --threshold 100%").exits(2);
}

#[test]
fn it_lists_what_changed_and_warns_of_a_shared_side() {
    let sandbox = Sandbox::new();
    night(&sandbox, "base", 1, 3000.0, 10.0).save();
    let mut new = night(&sandbox, "new", 2, 2700.0, 10.0);
    new.env["driver"]["nvidia"] = json!("590.10");
    new.env["devices"][0]["driver"] = json!("590.10");
    new.env["kernel"]["release"] = json!("6.11.0 | <b>");
    new.env["firmware"]["bios"] = json!("1.5");
    new.env["power_mode"] = json!("quiet");
    new.env["devices"][0]["pcie"]["trained"]["generation"] = json!(1);
    new.manifest["plan"]["entries"][0]["points"][0]["params"]["size"] = json!(1 << 30);
    new.manifest["steps"][0]["shared"] = json!(true);
    new.save();
    insta::assert_snapshot!("compare_text", sandbox.run("compare base new").exits(1).stdout);
    insta::assert_snapshot!("compare_markdown", sandbox.run("compare base new --format markdown").exits(1).stdout);
    sandbox.run("compare new base").exits(0).says("Only a baseline was shared");
}

#[test]
fn units_are_converted_and_values_need_not_be_positive() {
    let sandbox = Sandbox::new();
    let base = [("wait", "ms", steady(1000.0)), ("lag", "ms", vec![0.0; 3]), ("skew", "ms", steady(-5.0))];
    let new = [("wait", "s", steady(1.0)), ("lag", "ms", steady(3.0)), ("skew", "ms", steady(-6.0))];
    Staged::new(sandbox.path("base"), H100, 1).results("dram", &base).save();
    Staged::new(sandbox.path("new"), H100, 2).results("dram", &new).save();
    assert_eq!(verdicts(&sandbox, "base new", 1), "wait same, lag worse, skew better");
}

#[test]
fn a_folder_of_runs_or_a_kept_summary_is_a_baseline_and_the_records_outrank_a_summary() {
    let sandbox = Sandbox::new();
    for day in 1..=3 {
        night(&sandbox, &format!("runs/2026010{day}T020000Z-nightly"), day, 3000.0, 10.0).save();
    }
    std::os::unix::fs::symlink("20260103T020000Z-nightly", sandbox.path("runs/latest")).unwrap();
    let json = sandbox.run("compare runs runs/latest --format json").exits(0).json();
    assert_eq!(json["baselines"], json!(["20260101T020000Z-nightly", "20260102T020000Z-nightly"]));
    let json = sandbox.run("compare runs runs/20260102T020000Z-nightly --format json").exits(0).json();
    assert_eq!(json["baselines"], json!(["20260101T020000Z-nightly"]));
    sandbox.run("compare runs runs/20260101T020000Z-nightly").exits(1).says("nothing could be compared");
    night(&sandbox, "one/20260101T020000Z-nightly", 1, 3000.0, 10.0).save();
    sandbox.run("compare one one/20260101T020000Z-nightly").exits(1).says("nothing could be compared");
    sandbox.run("compare runs/latest runs").exits(2).says("runs holds several runs");

    sandbox.run("report runs/latest --format json --out kept.json").exits(0);
    assert!(sandbox.path("runs/latest/summary.json").is_file());
    night(&sandbox, "runs/latest", 3, 200.0, 10.0).save();
    assert_eq!(verdicts(&sandbox, "kept.json runs/latest", 1), "read worse, wait same");
}

#[test]
fn real_runs_of_a_program_are_compared() {
    let plan = "var \"rate\" \"100\"\ndefaults { backend \"cpu\"; repeats 2; }\nprobe \"command\" id=\"serve\" {\n\
                run \"echo\" \"rate ${rate}\"\nmetric \"rate\" pattern=\"rate (.*)\" unit=\"tok/s\" better=\"higher\"\n}";
    let sandbox = Sandbox::new();
    sandbox.write("plan.kdl", plan);
    sandbox.run("plan plan.kdl --out old").exits(0);
    sandbox.run("plan plan.kdl --out new --set rate=80").exits(0);
    sandbox.run("compare old/latest new/latest").exits(1).says("-20.0%").says("Changed in the plan").says("rate 80");
}

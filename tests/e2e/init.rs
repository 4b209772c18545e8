//! `init`, for a board and from a run.

use serde_json::json;

use crate::machines::machine;
use crate::sandbox::Sandbox;

/// Prints what the file `speed` holds, after the batch.
const DECODE: &str = r#"probe "command" id="decode" {
    run "sh" "-c" "echo ${batch}$(cat speed) tokens/s in 20 ms"
    sweep "batch" 1 8
    metric "speed" pattern="([0-9.]+) tokens/s" unit="tok/s"
    metric "wait" pattern="([0-9.]+) ms" unit="ms"
}"#;

#[test]
fn a_known_board_gets_its_own_plan_in_either_syntax() {
    let sandbox = machine("gb10");
    assert_eq!(sandbox.run("init --sysroot root").exits(0).stdout, "echolock.kdl\n");
    sandbox.run("init --sysroot root plans/spark.toml").exits(0);
    sandbox.run("diff echolock.kdl plans/spark.toml --exit-code").exits(0);
    sandbox.run("diff gb10-nightly echolock.kdl").exits(0).says("description").says("1 change in");
    assert!(sandbox.read("echolock.kdl").contains("// Text that the device's name must contain.\nboard \"GB10\""));
}

#[test]
fn any_other_device_gets_what_is_known_of_it() {
    let thor = machine("thor");
    thor.run("init --sysroot root -").exits(0).says("declared \"read\" \"273 GB/s\"").says("min=\"234 GB/s\"");
    let card = machine("amd-card");
    card.run("init --sysroot root").exits(0).says("0 expectations");
    assert!(card.read("echolock.kdl").contains("backend \"wgpu\""));
    assert!(!card.run("check echolock.kdl").exits(0).says("The gate fails").stdout.contains("keep"));
    Sandbox::new().run("init --backend cpu").exits(0).says("is not a GPU");
}

#[test]
fn nothing_is_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.kdl", "// mine");
    std::os::unix::fs::symlink("target.kdl", sandbox.path("link.kdl")).unwrap();
    for file in ["mine.kdl", "link.kdl"] {
        sandbox.run(&format!("init --backend cpu {file}")).exits(2).says("never overwrites");
    }
    assert!(sandbox.read("mine.kdl") == "// mine" && !sandbox.path("target.kdl").exists());
}

#[test]
fn limits_from_a_run_pass_its_like_and_fail_a_slower_one() {
    let sandbox = Sandbox::with_plan("", DECODE);
    sandbox.write("speed", "00");
    sandbox.run("plan plan.kdl").exits(0);
    sandbox.run("init --from runs/latest ci/limits.kdl").exits(0).says("4 expectations");
    let plan = sandbox.read("ci/limits.kdl");
    assert!(plan.contains("expect \"speed\" min=\"720 tok/s\" batch=8 source=\"800 tok/s in the run 2"), "{plan}");
    assert!(plan.contains("expect \"wait\" max=\"22 ms\"") && plan.contains("${batch}"), "{plan}");
    sandbox.run("plan ci/limits.kdl").exits(0);

    sandbox.write("speed", "0");
    sandbox.run("plan ci/limits.kdl").exits(1).says("Expectation missed");
    sandbox.run("init --from runs/latest again.kdl").exits(2).says("it failed");
    assert!(!sandbox.path("again.kdl").exists());
}

#[test]
fn a_run_of_one_probe_becomes_a_plan_without_its_unsupported_cases() {
    let sandbox = Sandbox::new();
    sandbox.run("run memory --backend cpu -- --size 1MiB --seconds 5ms --metrics read,h2d_pinned").exits(0);
    sandbox.run("init --from runs/latest --margin 50% p.toml").exits(0).says("1 expectation").says("repeats");
    assert!(sandbox.read("p.toml").contains("{ metric = \"read\", min = \""));
    sandbox.run("init --from runs/latest/summary.json").exits(2).says("holds no plan");
}

#[test]
fn a_curve_gets_no_limits_and_a_few_sizes_get_one_each() {
    let chase = |id: &str, sizes: &str| {
        let params = "seconds=\"1ms\" metrics=\"latency\" memory=\"device\" order=\"random\"";
        format!("probe \"pointer_chase\" id=\"{id}\" {{ params {params} sizes=\"{sizes}\"; }}\n")
    };
    let sandbox = Sandbox::with_plan("", &(chase("few", "4KiB,8KiB") + &chase("curve", "4KiB,8KiB,12KiB,16KiB,20KiB")));
    sandbox.run("plan plan.kdl").exits(0);
    let plan = sandbox.run("init --from runs/latest -").exits(0).stdout;
    let limits: Vec<_> = plan.lines().filter(|line| line.contains("expect \"latency\" max=")).collect();
    assert!(limits.len() == 2 && limits[1].contains("size=\"8KiB\""), "{plan}");
}

#[test]
fn a_run_with_a_stuck_clock_is_refused() {
    let sandbox = Sandbox::with_plan("", DECODE);
    sandbox.write("speed", "00");
    sandbox.run("plan plan.kdl").exits(0);
    let mut manifest = sandbox.manifest();
    let device = manifest["devices"][0].as_object_mut().unwrap();
    device.extend([("name".into(), json!("NVIDIA GB10")), ("kind".into(), json!("integrated"))]);
    sandbox.write("runs/latest/manifest.json", manifest.to_string());
    let mut sample = sandbox.json_lines("runs/latest/samples.jsonl").remove(0);
    sample["gpu"] = json!([{ "sm_clock_mhz": 799, "util_gpu_pct": 96, "clock_event_names": [] }]);
    sandbox.write("runs/latest/samples.jsonl", format!("{sample}\n").repeat(5));
    sandbox.run("init --from runs/latest").exits(2).says("clock was stuck low").says("799 MHz");
    assert!(!sandbox.path("echolock.kdl").exists());
}

//! A plan's `gate`, over real runs of a program whose rate is set.

use crate::sandbox::{Ran, Sandbox};

const PLAN: &str = r#"
plan "nightly"
var "rate" "100"
gate threshold="5%"
defaults { backend "cpu"; repeats 2; }
probe "command" id="serve" {
    run "echo" "rate ${rate}"
    metric "rate" pattern="rate (.*)" unit="tok/s"
}
probe "command" id="other" {
    run "echo" "rate 7"
    metric "rate" pattern="rate (.*)" unit="tok/s"
}
"#;

fn night(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.run(&format!("plan plan.kdl --no-telemetry {flags}"))
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap()
}

#[test]
fn every_output_carries_the_verdict_until_the_new_level_is_accepted() {
    let sandbox = Sandbox::new();
    sandbox.write("plan.kdl", PLAN);
    let report = |flags: &str| sandbox.run(&format!("report runs/latest {flags}")).exits(0);
    night(&sandbox, "").exits(0).says("Passed: no baseline yet");
    assert_eq!(sandbox.json("runs/latest/summary.json")["findings"][0]["severity"], "note");
    night(&sandbox, "--set rate=96").exits(0).says("Passed: no regression against 1 earlier run");
    report("--format prometheus").says("echolock_run_gate_ok{plan=\"nightly\"} 1");
    night(&sandbox, "--only other").exits(0);

    for _ in 0..2 {
        night(&sandbox, "--set rate=49")
            .exits(1)
            .says("Failed: regression in serve rate (-50.0%)")
            .says("echolock accept");
    }
    assert_eq!(sandbox.json("runs/latest/manifest.json")["status"], "failed");
    assert!(first_line(&sandbox.read("runs/latest/report.md")).contains("failed, regression in serve rate"));
    assert!(first_line(&report("--template pr-comment").stdout).contains("failed, regression in serve rate"));
    report("").says("| serve rate | 98 tok/s | 49 tok/s | -50.0% |");
    report("--format junit").says("classname=\"gate\">\n            <failure message=\"Gate: regression");
    report("--format prometheus").says("run_gate_ok{plan=\"nightly\"} 0").says("verdict=\"regression\"} 1");
    sandbox.run("compare runs runs/latest --threshold 5%").exits(1).says("-50.0%");

    sandbox.write("runs/latest/gate.json", "{");
    report("").says("regression in serve rate");
    std::fs::remove_file(sandbox.path("runs/latest/summary.json")).unwrap();
    report("").says("**Failed**").says("verdict on this run is missing");

    night(&sandbox, "--only other").exits(0);
    sandbox.run("accept runs/latest").exits(0);
    night(&sandbox, "--set rate=49").exits(1);
    sandbox.run("accept runs/latest").exits(0);
    report("").says("regression in serve rate");
    night(&sandbox, "--set rate=49").exits(0).says("no regression against 1 earlier run");
}

#[test]
fn a_result_that_the_plan_no_longer_asks_for_is_no_regression() {
    let sandbox = Sandbox::new();
    let with_sweep =
        |values: &str| PLAN.replace("\"rate 7\"", &format!("\"rate ${{batch}}\"; sweep \"batch\" {values}"));
    sandbox.write("plan.kdl", with_sweep("1 8"));
    night(&sandbox, "").exits(0);
    sandbox.write("plan.kdl", with_sweep("1 4"));
    night(&sandbox, "").exits(0).says("no regression against 1 earlier run");
}

#[test]
fn limits_are_drafted_from_a_regression_only_once_it_is_accepted() {
    let sandbox = Sandbox::new();
    sandbox.write("plan.kdl", PLAN);
    night(&sandbox, "").exits(0);
    night(&sandbox, "--set rate=49").exits(1);
    sandbox.run("init --from runs/latest -").exits(2).says("it failed");
    sandbox.run("accept runs/latest").exits(0);
    sandbox.run("init --from runs/latest -").exits(0).says("49 tok/s in the run");
}

#[test]
fn the_nodes_read_alike_in_both_syntaxes_and_a_weaker_gate_is_marked() {
    let sandbox = Sandbox::new();
    let kdl = "gate\nnotify { run \"./tell.sh\"; }\nkeep records=\"30d\" runs=\"730d\"\nprobe \"memory\"\n";
    sandbox.write("a.kdl", kdl);
    let toml = "[gate]\n[notify]\nrun = [\"./tell.sh\"]\n[keep]\nrecords = \"30d\"\nruns = \"730d\"\n[[probe]]\nname = \"memory\"\n";
    sandbox.write("a.toml", toml);
    assert_eq!(sandbox.run("diff a.kdl a.toml --format json").json()["changes"], serde_json::json!([]));
    for (gate, now) in [("gate \"off\"", "gate"), ("gate threshold=\"9%\"", "9%")] {
        sandbox.write("b.kdl", format!("include \"a.kdl\"\n{gate}\n"));
        sandbox.run("diff a.kdl b.kdl --format json").says("loosened").says(now);
    }
    for (line, why) in [("gate threshold=\"100%\"", "below 100%"), ("keep", "no age"), ("notify", "needs a program")] {
        sandbox.write("c.kdl", format!("probe \"memory\"\n{line}\n"));
        sandbox.run("check c.kdl").exits(2).says(why);
    }
}

#[test]
fn a_large_undecided_drop_warns_and_a_failed_night_blames_no_baseline() {
    let sandbox = Sandbox::new();
    sandbox.write("plan.kdl", PLAN.replace("repeats 2", "repeats 1"));
    night(&sandbox, "").exits(0);
    night(&sandbox, "--set rate=36").exits(0).says("Passed with warnings").says("far down in serve rate");
    let failed =
        night(&sandbox, "--only serve --set rate=none").exits(1).says("Failed: step failed; nothing was measured");
    assert!(!failed.stdout.contains("baseline"), "{}", failed.stdout);
}

#[test]
fn a_regression_stays_red_through_a_night_too_noisy_to_decide() {
    let sandbox = Sandbox::new();
    sandbox
        .write("plan.kdl", PLAN.replace(r#""echo" "rate ${rate}""#, r#""sh" "-c" "head -1 rates; sed -i 1d rates""#));
    sandbox.write("rates", [100, 100, 80, 80, 60, 104, 100, 100].map(|rate| format!("rate {rate}\n")).concat());
    night(&sandbox, "").exits(0);
    night(&sandbox, "").exits(1);
    night(&sandbox, "").exits(1);
    assert_eq!(
        sandbox.json("runs/latest/gate.json")["worse"][0]["reason"].as_str().map(|it| it.contains("not cured")),
        Some(true)
    );
    night(&sandbox, "").exits(0);
}

#[test]
fn a_run_that_its_gate_did_not_fail_names_what_did() {
    let sandbox = Sandbox::new();
    sandbox
        .write("plan.kdl", PLAN.replace("run \"echo\" \"rate 7\"", "run \"echo\" \"rate 7\"; expect \"rate\" min=8"));
    night(&sandbox, "").exits(1).says("Failed: expectation missed; no baseline yet");
    let report = sandbox.read("runs/latest/report.md");
    assert_eq!(first_line(&report), "# nightly: failed, expectation missed");
    assert!(report.contains("**What to do:** Expectation missed: other rate (see finding 1). Look for "), "{report}");
}

#[test]
fn a_crash_comes_before_the_expectation_that_it_leaves_without_a_result() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plan.kdl",
        PLAN.replace("run \"echo\" \"rate 7\"", "run \"sh\" \"-c\" \"exit 3\"; expect \"rate\" min=8"),
    );
    night(&sandbox, "").exits(1).says("Failed: step failed; ");
    let report = sandbox.read("runs/latest/report.md");
    assert_eq!(first_line(&report), "# nightly: failed, step failed");
    assert!(report.contains("sh -c 'exit 3'"), "{report}");
}

#[test]
fn a_result_lost_to_a_wrong_answer_is_not_offered_for_accepting() {
    let sandbox = Sandbox::new();
    let checked = "run \"echo\" \"rate 7 ${answer}\"; verify stdout=\"right\"";
    let plan = PLAN.replace("run \"echo\" \"rate 7\"", checked).replace("rate (.*)", "rate ([0-9]+)");
    sandbox.write("plan.kdl", plan + "var \"answer\" \"right\"\n");
    night(&sandbox, "").exits(0);
    let failed = night(&sandbox, "--set answer=other").exits(1).says("cure the run's other failures first");
    assert!(!failed.stdout.contains("echolock accept"), "{}", failed.stdout);
}

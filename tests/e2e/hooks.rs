//! `setup` and `teardown`, and programs that are missing.

use rustix::process::{Signal, kill_process};

use crate::rig::{HELD, entry, until};
use crate::sandbox::Sandbox;

/// A `setup` or a `teardown` that notes itself in the file `ran`.
fn hook(kind: &str, script: &str, more: &str) -> String {
    format!("{kind} {{\nrun \"sh\" \"-c\" \"echo {kind} >> ran; {script}\"\n{more}\n}}\n")
}

fn around(setup: &str, step: &str, teardown: &str) -> Sandbox {
    Sandbox::with_plan("", &[hook("setup", setup, ""), entry("a", step, ""), hook("teardown", teardown, "")].concat())
}

#[test]
fn setup_comes_before_the_guard_and_admission_and_teardown_after_a_refusal_too() {
    let sandbox = around("cp -r paused/. machine", "true", "true");
    sandbox.set_gpu(0, false, 40);
    sandbox.tool("cp -r machine paused").exits(0);
    sandbox.set_gpu(90, true, 40);
    sandbox.set_available_gib(1.0);
    for line in ["check plan.kdl", "plan plan.kdl --dry-run", "diff plan.kdl plan.kdl"] {
        sandbox.run(line).exits(0);
    }
    assert_eq!(sandbox.ran(), "");
    sandbox.run("plan plan.kdl --sysroot machine").exits(0);
    assert_eq!(sandbox.ran(), "setup a teardown");

    let sandbox = around("true", "true", "true");
    sandbox.set_gpu(90, true, 40);
    sandbox.run("plan plan.kdl --sysroot machine").exits(3);
    assert_eq!(sandbox.ran(), "setup teardown");
}

#[test]
fn teardown_runs_after_a_failure_and_its_own_failure_fails_the_run() {
    for (sandbox, exit, why, ran) in [
        (around("echo denied; false", "true", "true"), 4, "\n  denied", "setup teardown"),
        (around("true", "false", "true"), 1, "1 step of a failed", "setup a teardown"),
        (around("true", "true", "false"), 1, "The teardown failed", "setup a teardown"),
    ] {
        sandbox.run("plan plan.kdl").exits(exit).says(why);
        assert_eq!(sandbox.ran(), ran);
    }
    let slow = Sandbox::with_plan("", &(hook("setup", "sleep 600", "timeout \"200ms\"") + &entry("a", "true", "")));
    slow.run("plan plan.kdl").exits(4).says("timeout of 200 ms");
    until("no process is left", || slow.processes().is_empty());
}

#[test]
fn teardown_runs_after_a_signal_and_resume_runs_both_again() {
    let sandbox = around("true", HELD, "true");
    let run = sandbox.start_held("plan plan.kdl");
    run.signal(Signal::TERM);
    run.finish().exits(143);
    sandbox.write("release", "");
    sandbox.run("resume runs/latest").exits(0);
    assert_eq!(sandbox.ran(), "setup a teardown setup a teardown");

    let sandbox = around(HELD, "true", "true");
    let run = sandbox.start_held("plan plan.kdl");
    run.signal(Signal::INT);
    run.finish().exits(130);
    assert_eq!(sandbox.ran(), "setup teardown");
}

#[test]
fn a_run_that_finds_the_gpu_locked_leaves_the_other_s_setup_alone() {
    let sandbox = around("true", HELD, "true");
    sandbox.set_gpu(0, false, 40);
    let _first = sandbox.start_held("plan plan.kdl --sysroot machine");
    sandbox.run("plan plan.kdl --sysroot machine").exits(3);
    assert_eq!(sandbox.ran(), "setup a");
}

#[test]
fn a_server_that_teardown_brings_back_stays_up() {
    let sandbox =
        around("true", "true", "(until [ -e go ]; do sleep 0.05; done; echo serving; touch served; exec sleep 60) &");
    sandbox.run("plan plan.kdl").exits(0);
    sandbox.write("go", "");
    sandbox.wait_for("served");
    sandbox.processes().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
}

#[test]
fn a_missing_program_is_found_before_the_first_step_unless_an_earlier_one_may_make_it() {
    let first = entry("a", "cp /bin/true made", "");
    for missing in [
        "probe \"command\" { run \"no-such-tool\"; }",
        "service \"s\" { run \"no-such-tool\"; ready log=\"up\"; }\nprobe \"memory\" { with \"s\"; }",
        "condition \"c\" { load \"command\" run=\"no-such-tool\"; }\nprobe \"memory\" { under \"c\"; }",
        "teardown { run \"no-such-tool\"; }",
    ] {
        let sandbox = Sandbox::with_plan("", &format!("{first}{missing}"));
        sandbox.run("check plan.kdl").exits(0).says("warning").says("no-such-tool");
        sandbox.run("plan plan.kdl").exits(2).says("lacks: no-such-tool");
        assert_eq!(sandbox.ran(), "");
    }
    let sandbox = Sandbox::with_plan("", &(first + "probe \"command\" { run \"./made\"; after \"a\"; }"));
    assert_eq!(sandbox.run("check plan.kdl --format json").exits(0).json()["warnings"][0]["code"], "missing_program");
    sandbox.run("plan plan.kdl").exits(0);
    let by_setup = hook("setup", "cp /bin/true made", "") + "probe \"command\" { run \"./made\"; }";
    Sandbox::with_plan("", &by_setup).run("plan plan.kdl").exits(0);
}

#[test]
fn sigkill_ends_a_setup_and_resume_runs_a_teardown_that_was_cut_short_or_failed() {
    let sandbox = around("touch held; sleep 600; true", "true", "true");
    sandbox.start_held("plan plan.kdl").signal(Signal::KILL);
    until("no process is left", || sandbox.processes().is_empty());

    let sandbox = around("true", "true", &format!("{HELD}; test -e cured"));
    drop(sandbox.start_held("plan plan.kdl"));
    sandbox.write("release", "");
    sandbox.run("report runs/latest").says("The teardown has not run");
    sandbox.run("resume runs/latest").exits(1).says("The teardown failed");
    sandbox.write("cured", "");
    sandbox.run("resume runs/latest").exits(0);
    sandbox.run("resume runs/latest").exits(0).says("no step is left");
    assert_eq!(sandbox.ran(), "setup a teardown setup teardown setup teardown");
}

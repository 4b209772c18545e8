//! `plan` and `run`: the run directory, the outcomes of steps, and what is refused.

use std::fs;
use std::process::Stdio;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::rig::{HELD, entry};
use crate::sandbox::{Ran, Sandbox};

const SMALL_READ: &str = "params size=\"1MiB\" seconds=\"5ms\" metrics=\"read\"";

fn memory(id: &str, more: &str) -> String {
    format!("probe \"memory\" id=\"{id}\" {{\n{SMALL_READ}\n{more}\n}}\n")
}

#[test]
fn a_run_leaves_a_whole_directory_and_prints_it_last() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run memory --backend cpu --repeat 2 -- --size 1MiB --seconds 5ms --metrics read").exits(0);
    let dir = ran.stdout.lines().last().unwrap();
    assert!(dir.starts_with("runs/2") && dir.ends_with("Z-memory-cpu-idle"), "{dir}");
    assert_eq!(sandbox.path(dir).canonicalize().unwrap(), sandbox.path("runs/latest").canonicalize().unwrap());
    for file in ["env.json", "kernel.jsonl", "stderr.log", "report.md"] {
        assert!(sandbox.path(dir).join(file).is_file(), "{file}");
    }
    assert_eq!((sandbox.manifest()["status"].as_str(), sandbox.statuses().as_str()), (Some("ok"), "ok ok"));
    assert_eq!(sandbox.summary()["results"][0]["verdict"], "verified");
    assert_eq!(sandbox.json_lines("runs/latest/samples.jsonl")[0]["type"], "sample");
    for record in sandbox.records("measure") {
        assert_eq!([&record["src"], &record["probe"], &record["backend"]], ["probe", "memory", "cpu"]);
        assert_eq!(record["run_id"], dir.trim_start_matches("runs/"));
        assert!(record["step"].is_string() && record["t_ns"].is_u64() && record["v"] == 1);
    }
    assert!(!ran.stderr.contains('\x1b') && !ran.stderr.contains('\r'));
}

#[test]
fn a_wrong_answer_a_crash_and_a_hang_each_cost_one_step() {
    let entries = ["flip", "idle", "crash", "good"].map(|id| memory(id, "")).concat();
    let sandbox = Sandbox::with_plan("", &(memory("hang", "timeout \"300ms\"") + &entries));
    let faults = "--inject hang=hang --inject flip=flipped_bit --inject idle=skipped_launch --inject crash=crash";
    sandbox.run(&format!("plan plan.kdl {faults}")).exits(1).says("SIGABRT").says("timeout of 300 ms");
    assert_eq!(sandbox.statuses(), "timeout verify_failed verify_failed error ok");
    assert_eq!(sandbox.measured(), "good");
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_step_that_never_returns_and_ignores_sigterm_is_killed() {
    let stuck = entry("stuck", "trap '' TERM; setsid sleep 100 & sleep 100", "timeout \"500ms\"");
    let sandbox = Sandbox::with_plan("", &(stuck + &entry("next", "true", "")));
    sandbox.run("plan plan.kdl").exits(1);
    assert_eq!((sandbox.statuses(), sandbox.processes()), ("timeout ok".into(), vec![]));
}

#[test]
fn what_comes_after_a_failure_is_skipped_with_the_reason() {
    let body = [entry("a", "false", ""), entry("b", "true", "after \"a\""), entry("c", "true", "after \"b\"")];
    let body = body.concat() + &entry("d", "true", "");
    let sandbox = Sandbox::with_plan("", &body);
    sandbox.run("plan plan.kdl").exits(1).says("comes after a, which failed");
    assert_eq!(sandbox.statuses(), "error skipped skipped ok");

    let sandbox = Sandbox::with_plan("on-failure \"stop\"", &body);
    sandbox.run("plan plan.kdl").exits(1).says("on-failure is stop");
    assert_eq!((sandbox.statuses(), sandbox.ran()), ("error skipped skipped skipped".into(), "a".into()));
}

#[test]
fn a_missed_expectation_fails_the_run_though_every_step_held() {
    let sandbox = Sandbox::with_plan("", &memory("m", "expect \"read\" min=\"900000 GB/s\""));
    sandbox.run("plan plan.kdl").exits(1);
    assert_eq!((sandbox.manifest()["status"].as_str(), sandbox.statuses().as_str()), (Some("failed"), "ok"));
}

#[test]
fn another_board_is_refused_or_run_without_its_figures() {
    let sandbox =
        Sandbox::with_plan("", &("board \"GB10\"\n".to_owned() + &memory("m", "expect \"read\" min=\"900000 GB/s\"")));
    sandbox.run("plan plan.kdl").exits(4).says("--any-board");
    assert!(!sandbox.path("runs").exists());
    sandbox.run("plan plan.kdl --any-board").exits(0).says("expectations are left out");
}

#[test]
fn bad_input_is_named_and_leaves_no_run() {
    let sandbox = Sandbox::with_plan("repeets 2", &memory("m", ""));
    sandbox.write("file", "mine");
    for (line, code, says) in [
        ("plan plan.kdl", 2, "plan.kdl:4:1"),
        ("run memry", 2, "memory"),
        ("run memory --backend cpu -- --gib many", 2, "many"),
        ("run memory --backend cpu -- --gib 100000", 3, "use a smaller size"),
        ("run memory --backend cpu --device 7", 4, "there is no device 7"),
        ("run memory --backend cpu --kmsg nowhere", 2, "nowhere"),
        ("run memory --backend cpu --sysroot nowhere", 2, "nowhere"),
        ("run memory --backend cpu --out file", 2, "file"),
        ("grid memory --backend cpu --conditions io --scratch-dir file/below", 2, "file/below"),
        ("grid memory --backend cpu --conditions idle,cpu500", 2, "cpu500"),
        ("resume .", 2, "not a run directory"),
    ] {
        sandbox.run(line).exits(code).says(says);
        assert!(!sandbox.path("runs").exists(), "{line}");
    }
    assert_eq!(sandbox.read("file"), "mine");
}

#[test]
fn auto_says_that_it_found_no_gpu_and_a_named_backend_is_not_replaced() {
    let sandbox = Sandbox::new();
    let without_gpu = |line: &str| {
        let mut command = sandbox.command(&line.split(' ').collect::<Vec<_>>());
        let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("VK_DRIVER_FILES", "/none"), ("VK_ICD_FILENAMES", "/none")];
        Ran::of(command.envs(hidden))
    };
    without_gpu("run command --backend cuda -- true").exits(4);
    without_gpu("run command --backend wgpu -- true").exits(4);
    without_gpu("run command -- true").exits(0).says("found no GPU").says("measures the host");
}

#[test]
fn runs_that_start_together_each_get_a_directory() {
    let sandbox = Sandbox::with_plan("", &format!("plan \".. a b\"\n{}", entry("a", "true", "")));
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| sandbox.run("plan plan.kdl").exits(0))));
    let runs = fs::read_dir(sandbox.path("runs")).unwrap().flatten();
    assert_eq!(runs.filter(|run| run.file_name() != "latest" && run.path().join("report.md").exists()).count(), 4);
}

#[test]
fn a_closed_stdout_and_stderr_stop_nothing() {
    let sandbox = Sandbox::with_plan("", &(entry("a", "true", "") + &entry("b", "true", "")));
    let mut child =
        sandbox.command(&["plan", "plan.kdl"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    assert_eq!((child.wait().unwrap().code(), sandbox.measured()), (Some(0), "a b".into()));
    Ran::of(&mut sandbox.shell("exec \"$0\" plan plan.kdl <&- >&- 2>&-")).exits(0);
    assert_eq!((sandbox.measured(), sandbox.records("step_end").len()), ("a b".into(), 2));
}

#[test]
fn a_run_outlasts_the_replacement_of_its_binary() {
    let sandbox = Sandbox::with_plan("", &(entry("a", HELD, "") + &entry("b", "true", "")));
    fs::hard_link(env!("CARGO_BIN_EXE_echolock"), sandbox.path("echolock")).unwrap();
    let run = sandbox.start_command(&mut sandbox.shell("exec ./echolock plan plan.kdl"));
    sandbox.wait_for("held");
    fs::rename(sandbox.write("newer", "not a program"), sandbox.path("echolock")).unwrap();
    sandbox.write("release", "");
    run.finish().exits(0);
}

#[test]
fn what_a_child_prints_goes_to_the_log_and_is_no_record() {
    let load = r#"load "command" { run "sh" "-c" "echo '{\"Failed\":\"forged\"}'; echo grumble >&2; sleep 100"; }"#;
    let body = format!("condition \"noisy\" {{\n{load}\nwarmup \"0s\"\n}}\n{}", entry("a", "true", "under \"noisy\""));
    let sandbox = Sandbox::with_plan("", &body);
    sandbox.run("plan plan.kdl").exits(0);
    let log = sandbox.read("runs/latest/stderr.log");
    assert!(log.contains("forged") && log.contains("grumble"), "{log}");
}

#[test]
fn loads_and_pinning_keep_to_the_allowed_cpus() {
    let before = sched_getaffinity(None).unwrap();
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| before.is_set(*cpu)).collect();
    let only = *allowed.last().unwrap();
    let other = if allowed.len() > 1 { allowed[0] } else { only + 1 };
    let sandbox = Sandbox::with_plan(
        "",
        &format!(
            "condition \"c\" {{\nload \"cpu\" percent=20 cpus=\"{other}\"\n}}\n{}",
            entry("a", "true", "under \"c\"")
        ),
    );
    // Affinity is the thread's own, and its children inherit it.
    let mut alone = CpuSet::new();
    alone.set(only);
    sched_setaffinity(None, &alone).unwrap();
    let refusal = format!("asks for CPU {other}, but the allowed CPUs here are {only}");
    sandbox.run("plan plan.kdl").exits(2).says(&refusal);
    sandbox.run(&format!("run memory --backend cpu --pin-cpus {other}")).exits(2).says(&refusal);

    let line =
        format!("grid memory --backend cpu --conditions cpu20 --pin-cpus {only} -- size=1MiB seconds=5ms metrics=read");
    sandbox.run(&line).exits(0);
    assert_eq!(sandbox.summary()["results"][0]["case"]["cpu"], only);
    assert!(sandbox.records("load")[0]["detail"].as_str().unwrap().contains("of 1 CPU"));
    sched_setaffinity(None, &before).unwrap();
}

#[test]
fn a_run_without_telemetry_says_what_it_did_not_watch() {
    let sandbox = Sandbox::new();
    sandbox.run("run command --backend cpu --no-telemetry -- true").exits(0);
    let manifest = sandbox.manifest();
    assert!(manifest["kernel_log"]["watched"] == false && manifest["kernel_log"]["lost"].is_null());
    assert_eq!(manifest["not_watched"][0], "sensors: turned off by --no-telemetry");
    assert_eq!(sandbox.read("runs/latest/samples.jsonl"), "");
}

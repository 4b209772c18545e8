//! Whole runs on machines that have misled other tools.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::machines::machine;
use crate::rig::entry;
use crate::sandbox::{Ran, Sandbox};

const SMALL_READ: &str = "size=1MiB seconds=5ms metrics=read";

fn finding(summary: &Value, kind: &str) -> Option<String> {
    let found = summary["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    found.map(|finding| finding["message"].as_str().unwrap().to_owned())
}

#[test]
fn a_probe_runs_on_every_replayed_board_with_its_telemetry() {
    for (name, source) in [("gb10", "nvml"), ("orin", "jetson"), ("thor", "jetson"), ("amd-apu", "amdgpu")] {
        let board = machine(name);
        board.run(&format!("run memory --backend cpu --sysroot root --force -- {SMALL_READ}")).exits(0);
        let gpu = &board.json_lines("runs/latest/samples.jsonl")[0]["gpu"][0];
        assert!(gpu["source"].as_str().unwrap().contains(source) && gpu["sm_clock_mhz"].is_number(), "{name}: {gpu}");
        assert_eq!(board.measured(), "memory");
    }
}

#[test]
fn a_run_that_measured_nothing_fails() {
    let sandbox = Sandbox::new();
    sandbox.run("run memory --backend cpu -- size=1MiB seconds=5ms metrics=compression").exits(1);
    assert!(finding(&sandbox.summary(), "nothing_measured").is_some() && sandbox.measured().is_empty());
}

#[test]
fn lines_that_the_ring_overwrote_are_counted_and_never_called_clean() {
    let overrun = "echo '6,10,1000,-;before' >> kmsg; echo '6,18,2000,-;after' >> kmsg; sleep 0.3";
    let sandbox = Sandbox::with_plan("", &entry("a", overrun, ""));
    sandbox.write("kmsg", "");
    sandbox.run("plan plan.kdl --kmsg kmsg").exits(0);
    assert_eq!(sandbox.manifest()["kernel_log"]["lost"], 7);
    assert!(finding(&sandbox.summary(), "kernel_log_lost").unwrap().contains("7 lines lost"));
}

#[test]
fn a_user_without_root_measures_and_is_told_what_was_not_seen() {
    // Outside the checkout, which another user may be unable to enter.
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
    let program = home.path().join("echolock");
    // A copy written by this process could still be open in a child that another test is forking.
    Ran::of(Command::new("install").arg(env!("CARGO_BIN_EXE_echolock")).arg(&program)).exits(0);
    let mut command = Command::new(program);
    command.args(format!("grid memory --backend cpu --conditions idle,cpu10 -- {SMALL_READ}").split(' '));
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let ran = Ran::of(command.current_dir(home.path())).exits(0);
    let manifest: Value =
        serde_json::from_slice(&fs::read(home.path().join("runs/latest/manifest.json")).unwrap()).unwrap();
    let log = &manifest["kernel_log"];
    match log["reason"].as_str() {
        Some(why) => assert!(log["watched"] == false && log["lost"].is_null() && ran.stderr.contains(why), "{log}"),
        None => assert!(log["watched"] == true && log["source"].is_string(), "{log}"),
    }
}

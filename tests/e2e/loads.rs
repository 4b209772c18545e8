//! Loads, `grid`, and the steps around a measurement.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, kill_process};

use crate::rig::{HELD, entry};
use crate::sandbox::{Ran, Sandbox};

fn under(loads: &str, script: &str) -> Sandbox {
    let condition = format!("condition \"busy\" {{\n{loads}\nwarmup \"0s\"\n}}\n");
    Sandbox::with_plan("", &(condition + &entry("a", script, "under \"busy\"") + &entry("b", "true", "")))
}

#[test]
fn a_grid_sets_each_loaded_result_against_idle() {
    let sandbox = Sandbox::new();
    let line = "grid memory --backend cpu --conditions idle,cpu30 -- size=1MiB seconds=5ms metrics=read";
    assert!(sandbox.run(line).exits(0).stdout.trim_end().ends_with("-memory-cpu-grid"));
    let results = &sandbox.summary()["results"];
    assert_eq!([&results[0]["condition"], &results[1]["condition"]], ["idle", "cpu30"]);
    let ratio = results[1]["sustained"].as_f64().unwrap() / results[0]["sustained"].as_f64().unwrap();
    assert!((results[1]["vs_idle"]["ratio"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-3);
}

/// With one CPU the issuing thread does the work itself.
#[test]
fn a_series_on_one_shared_core_has_a_sustained_rate_and_a_tail() {
    let sandbox = Sandbox::new();
    let cpu = (0..).find(|cpu| rustix::thread::sched_getaffinity(None).unwrap().is_set(*cpu)).unwrap();
    let grid = "grid memory --backend cpu --conditions idle,cpu100 -- size=1MiB seconds=5ms metrics=read,copy";
    Ran::of(&mut sandbox.shell(&format!("exec taskset -c {cpu} \"$0\" {grid}"))).exits(0);
    let series = sandbox.records("measure").into_iter().filter(|record| record["series"].is_object());
    let figures = |record: serde_json::Value| {
        ["min", "p99", "sustained", "max"].map(|key| record["series"][key].as_f64().unwrap())
    };
    let series = Vec::from_iter(series.map(figures));
    assert_eq!(series.len(), 4);
    for [min, p99, sustained, max] in series {
        assert!((min..=max).contains(&p99) && (0.0..=max).contains(&sustained), "{min} {p99} {sustained} {max}");
    }
}

#[test]
fn every_kind_of_load_reports_what_it_achieved_before_the_probe_starts() {
    let loads = r#"load "cpu" percent=10
        load "mem" size="16MiB" stream=#true
        load "io" size="1MiB"
        load "gpu" duty=20 size="256KiB" work="memory"
        load "command" { run "sh" "-c" "echo >> turns; sleep 0.05"; }"#;
    let sandbox = under(loads, "while [ $(wc -l < turns) -lt 2 ]; do sleep 0.05; done");
    sandbox.run("plan plan.kdl").exits(0);
    let (reports, start) = (sandbox.records("load"), &sandbox.records("probe_start")[0]);
    let before = reports.iter().filter(|report| report["t_ns"].as_u64() < start["t_ns"].as_u64());
    assert_eq!(
        before.map(|report| report["load"].as_str().unwrap()).collect::<Vec<_>>(),
        ["command", "cpu", "gpu", "io", "mem"]
    );
    assert!(reports.len() == 10 && reports.iter().all(|report| report["on_target"] == true));
    assert_eq!(reports[4]["achieved"], f64::from(16 << 20));
    assert_eq!(sandbox.processes(), []);
    let mut files = fs::read_dir(sandbox.path("runs/latest")).unwrap().flatten();
    assert!(files.all(|file| !file.file_name().to_string_lossy().contains("scratch")));
}

#[test]
fn a_fill_to_a_percentage_counts_what_was_in_use() {
    for (available_gib, takes) in [(24.0 + 1.0 / 32.0, 32 << 20), (20.0, 0)] {
        let sandbox = under("load \"mem\" percent=80", "true");
        sandbox.set_available_gib(available_gib);
        sandbox.run("plan plan.kdl --sysroot machine").exits(0);
        assert!((sandbox.records("load")[0]["achieved"].as_f64().unwrap() - f64::from(takes)).abs() < 64.0);
    }
}

#[test]
fn a_load_that_cannot_start_keeps_its_probe_from_running() {
    for (program, says) in [("false", "exit status: 1"), ("./plan.kdl", "cannot start ./plan.kdl")] {
        let sandbox = under(&format!("load \"command\" {{ run \"{program}\"; }}"), "true");
        sandbox.run("plan plan.kdl").exits(1).says(says);
        assert_eq!((sandbox.statuses(), sandbox.ran()), ("error skipped ok ok".into(), "b".into()));
    }
}

#[test]
fn a_load_that_dies_leaves_no_number_for_its_step() {
    let sandbox = under("load \"cpu\" percent=10", HELD);
    let run = sandbox.start_held("plan plan.kdl");
    kill_process(sandbox.load_process(), Signal::KILL).unwrap();
    run.finish().exits(1).says("the cpu load died: it was killed by SIGKILL");
    assert_eq!((sandbox.statuses(), sandbox.measured()), ("ok error ok ok".into(), "b".into()));
}

#[test]
fn a_load_that_stalls_misses_its_target() {
    let sandbox = under("load \"mem\" size=\"1MiB\"", &format!("{HELD}; sleep 5.2"));
    let run = sandbox.start_held("plan plan.kdl");
    kill_process(sandbox.load_process(), Signal::STOP).unwrap();
    sandbox.write("release", "");
    run.finish().exits(1).says("the mem load missed its target");
    assert_eq!((sandbox.measured(), sandbox.processes()), ("b".into(), vec![]));
}

/// The machine has no `drop_caches` file, so the step has to use `sudo`, which here is a stand-in that runs `script`.
fn drop_caches_through(script: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::with_plan("", &entry("a", "true", "drop-caches"));
    sandbox.set_available_gib(100.0);
    let sudo = sandbox.write("bin/sudo", format!("#!/bin/sh\necho \"$1 $2 $(cat)\" > asked\n{script}\n"));
    fs::set_permissions(sudo, Permissions::from_mode(0o755)).unwrap();
    let ran =
        Ran::of(&mut sandbox.shell("PATH=\"$PWD/bin:$PATH\" exec \"$0\" plan plan.kdl --sysroot machine")).exits(0);
    assert_eq!(sandbox.read("asked"), "-n tee 3\n");
    (sandbox, ran)
}

#[test]
fn a_cache_drop_is_measured_or_recorded_as_not_done() {
    let outcome = |sandbox: &Sandbox| {
        let feature = &sandbox.records("feature")[0];
        (feature["granted"].as_bool().unwrap(), feature["effect_observed"].as_bool())
    };
    let (sandbox, _) = drop_caches_through("sed -i 's/^Cached:.*/Cached: 9 kB/' machine/proc/meminfo");
    assert_eq!(outcome(&sandbox), (true, Some(true)));
    let (sandbox, _) = drop_caches_through("true");
    assert_eq!(outcome(&sandbox), (true, Some(false)));
    let (sandbox, ran) = drop_caches_through("echo 'sudo: a password is required' >&2; exit 1");
    ran.says("warning: drop-caches was not done").says("a password is required");
    assert_eq!((outcome(&sandbox), sandbox.statuses()), ((false, None), "unsupported ok".into()));
}

#[test]
fn the_cache_of_a_resident_process_is_left_alone_unless_forced() {
    let sandbox = Sandbox::with_plan("when-busy \"quiet\"", &entry("a", "true", "drop-caches"));
    sandbox.set_gpu(0, true, 40);
    sandbox.set("proc/sys/vm/drop_caches", "");
    sandbox.run("plan plan.kdl --sysroot machine").exits(0).says("page cache of vllm (pid 4242)");
    assert_eq!(sandbox.read("machine/proc/sys/vm/drop_caches"), "");
    sandbox.run("plan plan.kdl --sysroot machine --force").exits(0);
    assert_eq!(sandbox.read("machine/proc/sys/vm/drop_caches"), "3\n");
}

#[test]
fn settling_waits_for_a_time_or_a_temperature() {
    let sandbox = Sandbox::with_plan("settle \"200ms\"", &entry("a", "true", ""));
    sandbox.run("plan plan.kdl").exits(0);
    assert!(sandbox.manifest()["steps"][1]["duration_s"].as_f64().unwrap() >= 0.2);

    let entries =
        entry("a", "true", "settle below=\"55C\" within=\"200ms\"") + &entry("b", "true", "") + &entry("c", "true", "");
    let sandbox = Sandbox::with_plan("settle below=\"55C\" within=\"10m\"", &entries);
    sandbox.set_gpu(0, false, 70);
    let run = sandbox.start("plan plan.kdl --sysroot machine");
    sandbox.wait_for_stderr("b/idle/r1 ok");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(sandbox.ran(), "a b");
    sandbox.set_gpu(0, false, 50);
    run.finish().exits(0).says("still at 70 °C after 200 ms");
}

#[test]
fn a_steady_warm_up_lasts_until_the_temperature_has_levelled() {
    let plan = |within: &str| {
        let warmup = format!("warmup steady=\"1C\" for=\"500ms\" within=\"{within}\"");
        let condition = format!("condition \"hot\" {{\nload \"mem\" size=\"1MiB\"\n{warmup}\n}}\n");
        let sandbox = Sandbox::with_plan("", &(condition + &crate::rig::entry("a", "true", "under \"hot\"")));
        sandbox.set_gpu(0, false, 40);
        sandbox
    };
    let level = plan("1m");
    level.run("plan plan.kdl --sysroot machine").exits(0);
    assert!(level.read("runs/latest/probe.jsonl").contains("The temperature levelled at 40 °C"));

    let (rising, mut temp_c) = (plan("1500ms"), 40);
    let run = rising.start("plan plan.kdl --sysroot machine");
    crate::rig::until("the probe has run", || {
        temp_c = 40 + (temp_c - 39) % 47;
        rising.set_gpu(0, false, temp_c);
        !rising.ran().is_empty()
    });
    run.finish().exits(0).says("did not level off");
}

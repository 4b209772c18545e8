//! Runs that are cut short, and `resume`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{HELD, entry, until};
use crate::sandbox::{Ran, Sandbox};

/// `a`, then `b` which runs `script`, then `c`.
fn three_entries(defaults: &str, script: &str) -> Sandbox {
    Sandbox::with_plan(defaults, &[entry("a", "true", ""), entry("b", script, ""), entry("c", "true", "")].concat())
}

#[track_caller]
fn assert_none_lives_on(sandbox: &Sandbox) {
    let killed = Instant::now();
    while !sandbox.processes().is_empty() {
        assert!(killed.elapsed() < Duration::from_secs(3), "{:?} outlived the supervisor", sandbox.processes());
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_signal_keeps_the_partial_run_with_its_report_and_resume_finishes_it() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        let sandbox = three_entries("", HELD);
        // The tests themselves may have been started with SIGHUP ignored.
        let run = sandbox.start_command(&mut sandbox.shell("exec env --default-signal=HUP \"$0\" plan plan.kdl"));
        sandbox.wait_for("held");
        run.signal(signal);
        assert!(run.finish().exits(code).says("echolock resume").stdout.lines().last().unwrap().starts_with("runs/"));
        assert_eq!((sandbox.statuses(), sandbox.measured()), ("ok incomplete -".into(), "a".into()));
        assert_eq!((sandbox.manifest()["status"].as_str(), sandbox.processes()), (Some("interrupted"), vec![]));

        fs::remove_file(sandbox.path("plan.kdl")).unwrap();
        sandbox.write("release", "");
        sandbox.run("resume runs/latest").exits(0);
        sandbox.run("resume runs/latest").exits(0).says("no step is left");
        assert_eq!((sandbox.ran(), sandbox.measured()), ("a b b c".into(), "a b c".into()));
    }
}

#[test]
fn under_nohup_a_hangup_stops_nothing_and_a_live_run_cannot_be_resumed() {
    let sandbox = three_entries("", HELD);
    let run = sandbox.start_command(&mut sandbox.shell("trap '' HUP; exec \"$0\" plan plan.kdl"));
    sandbox.wait_for("held");
    run.signal(Signal::HUP);
    sandbox.run("resume runs/latest").exits(3).says("still being written");
    sandbox.write("release", "");
    run.finish().exits(0);
}

#[test]
fn the_deadline_leaves_the_rest_for_resume() {
    let sandbox = Sandbox::with_plan("deadline \"500ms\"", &(entry("a", HELD, "") + &entry("b", "sleep 0.6", "")));
    sandbox.run("plan plan.kdl").exits(1).says("the deadline of 500 ms passed");
    assert!(sandbox.statuses().ends_with('-'));
    sandbox.write("release", "");
    sandbox.run("resume runs/latest").exits(0);
}

#[test]
fn a_grandchild_in_its_own_session_that_ignores_sigterm_ends_with_the_supervisor() {
    let sandbox = three_entries("", &format!("trap '' TERM; (setsid sleep 100 &); {HELD}"));
    let run = sandbox.start_held("plan plan.kdl");
    run.signal(Signal::KILL);
    assert_none_lives_on(&sandbox);
}

#[test]
fn a_failed_write_stops_the_run_and_keeps_what_was_written() {
    let sandbox = Sandbox::with_plan("", &entry("a", "true", "repeats 40"));
    // A limit on file size fails writes as a full disk does. The manifest is under it, and the records outgrow it.
    let limited = "exec prlimit --fsize=24000 \"$0\" plan plan.kdl";
    Ran::of(&mut sandbox.shell(limited)).exits(1).says("probe.jsonl");
    let done = sandbox.statuses().matches("ok").count();
    assert!(done > 0 && done < 40, "{done}");
    sandbox.run("resume runs/latest").exits(0);
    assert_eq!(sandbox.summary()["results"][0]["repeats"], 40);
    assert!(sandbox.ran().split(' ').count() <= 41);
}

#[test]
fn after_a_loss_of_power_the_step_in_flight_is_named_and_run_again_only_with_retry() {
    let sandbox = three_entries("", HELD);
    sandbox.set_available_gib(100.0);
    sandbox.set("proc/sys/kernel/random/boot_id", "first\n");
    drop(sandbox.start_held("plan plan.kdl --sysroot machine"));
    assert_none_lives_on(&sandbox);
    for stream in ["probe.jsonl", "samples.jsonl", "kernel.jsonl"] {
        let mut file = OpenOptions::new().append(true).open(sandbox.path("runs/latest").join(stream)).unwrap();
        file.write_all(&[&b"{\"v\":1,\"t_ns\":12"[..], &[0; 4096]].concat()).unwrap();
    }
    sandbox.run("report runs/latest").says("incomplete").says("b/idle/r1");

    sandbox.set("proc/sys/kernel/random/boot_id", "second\n");
    sandbox.write("release", "");
    for _ in 0..2 {
        sandbox.run("resume runs/latest --sysroot machine").exits(1).says("--retry");
        assert_eq!((sandbox.ran(), sandbox.statuses()), ("a b c".into(), "ok incomplete ok".into()));
        assert_eq!(sandbox.manifest()["steps"][1]["cause"], "host_went_down");
        // Version 0.1.0 wrote only the reason.
        let mut manifest = sandbox.manifest();
        manifest["steps"][1].as_object_mut().unwrap().remove("cause");
        sandbox.write("runs/latest/manifest.json", manifest.to_string());
    }
    sandbox.run("resume runs/latest --sysroot machine --retry").exits(0);
    assert_eq!((sandbox.ran(), sandbox.measured()), ("a b c b".into(), "a b c".into()));

    let stream = sandbox.read("runs/latest/probe.jsonl");
    let records = stream.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let starts: Vec<_> =
        records.filter(|record| record["type"] == "step_start").map(|start| start["boot"].clone()).collect();
    assert_eq!(starts, [0, 0, 1, 1]);
}

#[test]
fn resume_refuses_another_device_or_driver_and_changes_nothing() {
    let sandbox = three_entries("", HELD);
    drop(sandbox.start_held("plan plan.kdl"));
    let manifest = sandbox.manifest();
    for (field, code, says) in
        [("/devices/0/name", 4, "the device"), ("/devices/0/driver", 4, "driver"), ("/steps/0/entry", 2, "damaged")]
    {
        let mut changed = manifest.clone();
        *changed.pointer_mut(field).unwrap() = "another".into();
        sandbox.write("runs/latest/manifest.json", changed.to_string());
        sandbox.run("resume runs/latest").exits(code).says(says);
        assert_eq!((sandbox.manifest(), sandbox.ran()), (changed, "a b".into()));
    }
}

fn plan_to_kill() -> Sandbox {
    let loads =
        "load \"io\" size=\"64KiB\"\nload \"command\" { run \"setsid\" \"-w\" \"sleep\" \"100\"; }\nwarmup \"0s\"";
    let stray = "(setsid sleep 100 &); sleep 0.03";
    let entries =
        [entry("a", stray, ""), entry("b", stray, "under \"busy\""), entry("c", stray, ""), entry("d", stray, "")];
    let sandbox = Sandbox::with_plan(
        "scratch-dir \"scratch\"",
        &format!("condition \"busy\" {{\n{loads}\n}}\n{}", entries.concat()),
    );
    sandbox.write("scratch/mine", "");
    sandbox
}

/// When to kill: a delay after a number of records have been written. With a delay alone, every kill would come before
/// the run's start on a loaded machine.
#[derive(Debug, Clone, Copy)]
struct Moment {
    records: usize,
    delay: Duration,
}

fn records_written(sandbox: &Sandbox) -> usize {
    fs::read_to_string(sandbox.path("runs/latest/probe.jsonl")).map_or(0, |stream| stream.lines().count())
}

/// Says whether the kill left a run with steps to go.
fn kill_and_resume(after: Moment) -> bool {
    let sandbox = plan_to_kill();
    let run = sandbox.start("plan plan.kdl");
    let ended = || sandbox.path("runs/latest/summary.json").exists();
    until("the moment comes", || records_written(&sandbox) >= after.records || ended());
    std::thread::sleep(after.delay);
    drop(run);
    assert_none_lives_on(&sandbox);
    let mut runs = fs::read_dir(sandbox.path("runs")).into_iter().flatten().flatten();
    let Some(name) = runs.find_map(|run| run.file_name().into_string().ok().filter(|name| name.ends_with("-plan")))
    else {
        assert_eq!(sandbox.ran(), "");
        return false;
    };
    let stream = sandbox.read(&format!("runs/{name}/probe.jsonl"));
    let ended = |id: &&str| {
        stream
            .lines()
            .any(|line| line.contains("step_end") && line.contains(&format!("\"{id}/")) && line.ends_with("/r1\"}"))
    };
    let finished: Vec<_> = ["a", "b", "c", "d"].into_iter().filter(ended).collect();
    let measured = |summary: Value| {
        let results = summary["results"].as_array().unwrap().iter().filter(|result| result["median"].is_number());
        results.map(|result| result["entry"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    // The step that was running may have recorded its result just before the kill.
    let reported = measured(sandbox.run(&format!("report runs/{name} --format json")).json());
    assert!(reported.len() <= finished.len() + 1, "{after:?}: {reported:?}");
    assert_eq!(reported.iter().take(finished.len()).collect::<Vec<_>>(), finished, "{after:?}");

    sandbox.run(&format!("resume runs/{name}")).exits(0);
    assert_eq!(measured(sandbox.json(&format!("runs/{name}/summary.json"))), ["a", "b", "c", "d"], "{after:?}");
    assert!(finished.iter().all(|id| sandbox.ran().matches(id).count() == 1), "{after:?}: {}", sandbox.ran());
    let scratch: Vec<_> =
        fs::read_dir(sandbox.path("scratch")).unwrap().flatten().map(|left| left.file_name()).collect();
    assert_eq!(scratch, ["mine"]);
    finished.len() < 4
}

#[test]
fn a_kill_at_any_of_100_moments_leaves_no_process_and_loses_no_step() {
    let whole = plan_to_kill();
    whole.run("plan plan.kdl").exits(0);
    let most = records_written(&whole) as isize;
    let lane = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        // One kill in ten comes while the run is starting, before any record.
        let mut moment = || Moment {
            records: random.isize(-most / 10..=most).max(0) as usize,
            delay: Duration::from_millis(60).mul_f64(random.f64().powi(2)),
        };
        (0..20).filter(|_| kill_and_resume(moment())).count()
    };
    let mid_run: usize = std::thread::scope(|scope| {
        [1, 2, 3, 4, 5].map(|seed| scope.spawn(move || lane(seed))).into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    assert!(mid_run >= 40, "only {mid_run} kills fell inside a run");
}

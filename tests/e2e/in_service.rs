//! Runs on a board that is in service: the guard, the memory floor, the disk and the kernel log.

use crate::rig::{HELD, entry};
use crate::sandbox::Sandbox;

const ON_MACHINE: &str = "plan plan.kdl --sysroot machine";

fn one_entry(defaults: &str) -> Sandbox {
    Sandbox::with_plan(defaults, &entry("a", "true", ""))
}

fn shared(sandbox: &Sandbox) -> Vec<bool> {
    sandbox.summary()["results"].as_array().unwrap().iter().map(|result| result["shared"] == true).collect()
}

#[test]
fn each_mode_meets_a_resident_process_in_its_own_way() {
    let modes = [("refuse", 0, 3), ("wait", 0, 3), ("quiet", 0, 0), ("quiet", 90, 3), ("share", 90, 0)];
    for (mode, util_pct, code) in modes {
        let sandbox = one_entry(&format!("when-busy \"{mode}\"\nwait-limit \"100ms\""));
        sandbox.set_gpu(util_pct, true, 40);
        let ran = sandbox.run(ON_MACHINE).exits(code);
        if code == 0 {
            assert_eq!(shared(&sandbox), [true]);
        } else {
            ran.says(if util_pct == 0 { "vllm (pid 4242)" } else { "90% busy" });
            assert!(!sandbox.path("runs").exists() && sandbox.ran().is_empty());
        }
    }
}

#[test]
fn a_busy_gpu_is_refused_up_to_the_limit_that_is_given() {
    let sandbox = one_entry("");
    sandbox.set_gpu(30, false, 40);
    sandbox.run(ON_MACHINE).exits(3).says("30% busy");
    sandbox.run(&format!("{ON_MACHINE} --max-busy 40")).exits(0);
    assert_eq!(shared(&sandbox), [false]);
}

#[test]
fn a_run_waits_for_a_process_to_leave() {
    let sandbox = one_entry("when-busy \"wait\"");
    sandbox.set_gpu(0, true, 40);
    let run = sandbox.start(ON_MACHINE);
    sandbox.wait_for_stderr("waiting");
    sandbox.set_gpu(0, false, 40);
    run.finish().exits(0);
    assert_eq!(shared(&sandbox), [false]);
}

#[test]
fn a_quiet_run_starts_no_step_while_the_server_works() {
    let sandbox = Sandbox::with_plan(
        "when-busy \"quiet\"\nwait-limit \"100ms\"",
        &(entry("a", HELD, "") + &entry("b", "true", "")),
    );
    sandbox.set_gpu(0, true, 40);
    let run = sandbox.start_held(ON_MACHINE);
    sandbox.set_gpu(90, true, 40);
    sandbox.write("release", "");
    run.finish().exits(1).says("did not fall quiet");
    assert_eq!(sandbox.statuses(), "ok -");
    sandbox.set_gpu(0, true, 40);
    sandbox.run("resume runs/latest --sysroot machine").exits(0);
}

#[test]
fn two_runs_never_measure_one_gpu_even_by_force() {
    let sandbox = Sandbox::with_plan("", &entry("a", HELD, ""));
    sandbox.set_gpu(0, false, 40);
    let first = sandbox.start_held(ON_MACHINE);
    let second = "run command --backend cpu --sysroot machine --out other --force -- true";
    sandbox.run(second).exits(3).says("another echolock run");
    sandbox.write("release", "");
    first.finish().exits(0);
    sandbox.run(second).exits(0);
}

#[test]
fn a_process_that_comes_and_goes_within_a_step_is_a_warning() {
    let entries = [entry("a", "true", ""), entry("b", HELD, ""), entry("c", "true", "")].concat();
    let sandbox = Sandbox::with_plan("sample-every \"100ms\"", &entries);
    sandbox.set_gpu(0, false, 40);
    let run = sandbox.start_held(ON_MACHINE);
    sandbox.set_gpu(0, true, 40);
    sandbox.wait_for_stderr("vllm (pid 4242) arrived");
    sandbox.set_gpu(0, false, 40);
    std::thread::sleep(std::time::Duration::from_millis(500));
    sandbox.write("release", "");
    run.finish().exits(0);
    assert_eq!(shared(&sandbox), [false, true, false]);
}

#[test]
fn a_probe_and_a_load_that_fit_only_apart_are_refused_before_either_allocates() {
    let body = "condition \"full\" {\nload \"mem\" size=\"8GiB\"\n}\n".to_owned()
        + &entry("first", "true", "")
        + &entry("a", "true", "needs-memory \"16GiB\"\nunder \"full\"");
    let sandbox = Sandbox::with_plan("memory-floor \"1GiB\"", &body);
    sandbox.set_available_gib(20.0);
    sandbox.run(ON_MACHINE).exits(3).says("24 GiB (8 GiB of it for the loads)");
    assert!(!sandbox.path("runs").exists() && sandbox.ran().is_empty());
}

#[test]
fn page_cache_counts_as_free() {
    for (size, code) in [("60GiB", 0), ("120GiB", 3)] {
        let sandbox = Sandbox::with_plan("", &entry("a", "true", &format!("needs-memory \"{size}\"")));
        sandbox.set_available_gib(115.0);
        sandbox.run(ON_MACHINE).exits(code);
    }
}

#[test]
fn a_default_size_comes_out_of_what_is_free_above_the_floor() {
    let sandbox = Sandbox::with_plan("", "probe \"memory\" {\nparams seconds=\"5ms\" metrics=\"read\"\n}\n");
    sandbox.set_available_gib(12.0 + 1.0 / 8.0);
    sandbox.run(ON_MACHINE).exits(0);
    let series = sandbox.records("measure").into_iter().find(|measure| measure["series"].is_object()).unwrap();
    assert!(series["series"]["work"].as_f64().unwrap() <= f64::from(128 << 20));
}

#[test]
fn under_the_floor_the_loads_stop_and_no_later_step_starts() {
    let condition = "condition \"full\" {\nload \"mem\" size=\"8MiB\"\nwarmup \"0s\"\n}\n".to_owned();
    let sandbox = Sandbox::with_plan("", &(condition + &entry("a", HELD, "under \"full\"") + &entry("b", "true", "")));
    sandbox.set_available_gib(20.0);
    let run = sandbox.start_held(ON_MACHINE);
    sandbox.set_available_gib(11.0);
    run.finish().exits(1).says("fell to 11 GiB, under the memory floor of 12 GiB");
    assert_eq!((sandbox.statuses(), sandbox.measured()), ("ok error ok skipped".into(), String::new()));
    assert_eq!(sandbox.processes(), []);
    assert_eq!(sandbox.manifest()["steps"][3]["cause"], "did_not_fit");

    sandbox.run("resume runs/latest --sysroot machine").exits(3);
    sandbox.set_available_gib(20.0);
    sandbox.run("resume runs/latest --sysroot machine").exits(1);
    assert_eq!(sandbox.ran(), "a b");
}

#[test]
fn a_plan_that_would_fill_the_disk_is_refused() {
    let condition = "condition \"disk\" {\nload \"io\" size=\"900TiB\"\n}\n".to_owned();
    let sandbox = Sandbox::with_plan("", &(condition + &entry("a", "true", "under \"disk\"")));
    sandbox.run("plan plan.kdl").exits(3).says("leaves 1 GiB");
}

#[test]
fn only_a_fault_of_our_gpu_or_our_process_fails_the_step_that_it_fell_in() {
    let logs = |id, line: &str| entry(id, &format!("echo \\\"{line}\\\" >> kmsg; sleep 0.3"), "");
    let entries = [
        logs("other_gpu", "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."),
        logs("our_gpu", "NVRM: Xid (PCI:000f:01:00): 31, pid=7, name=echolock, MMU Fault"),
        logs("other_process", "Out of memory: Killed process 1 (init) total-vm:1kB oom_score_adj:0"),
        logs("our_process", "Out of memory: Killed process $PPID (echolock) total-vm:1kB"),
    ];
    let sandbox = Sandbox::with_plan("", &entries.concat());
    sandbox.set_gpu(0, false, 40);
    sandbox.write("kmsg", "NVRM: Xid (PCI:000f:01:00): 48, from before the run\n");
    sandbox.run(&format!("{ON_MACHINE} --kmsg kmsg")).exits(1);
    assert_eq!(
        (sandbox.statuses(), sandbox.measured()),
        ("ok error ok error".into(), "other_gpu other_process".into())
    );
    let events = sandbox.json_lines("runs/latest/kernel.jsonl");
    let entries: Vec<_> =
        events.iter().map(|event| event["step"].as_str().unwrap().split('/').next().unwrap()).collect();
    assert_eq!(entries.join(" "), sandbox.ran());
}

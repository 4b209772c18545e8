//! Runs side by side on the cpu backend or a software adapter.

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::rig::{HELD, entry};
use crate::sandbox::{CPU_LOCK_DIR, Ran, Sandbox};

fn shared(sandbox: &Sandbox, out: &str) -> Vec<bool> {
    let summary = sandbox.json(&format!("{out}/latest/summary.json"));
    summary["results"].as_array().unwrap().iter().map(|result| result["shared"] == true).collect()
}

#[test]
fn both_runs_are_marked_for_the_steps_that_overlap() {
    for backend in ["cpu", "wgpu"] {
        let entries = [entry("a", "true", ""), entry("b", HELD, ""), entry("c", "true", "")];
        let sandbox = Sandbox::with_plan("", &entries.concat());
        let first = sandbox.start_held("plan plan.kdl");
        let second = format!("run command --backend {backend} --out other -- true");
        sandbox.run(&second).exits(0).says("Another echolock run used the same CPUs beside 1 of 1 result");
        sandbox.write("release", "");
        first.finish().exits(0).says("used the same CPUs beside 1 of 3 results");
        assert_eq!((shared(&sandbox, "runs"), shared(&sandbox, "other")), (vec![false, true, false], vec![true]));

        sandbox.run(&second).exits(0);
        assert_eq!(shared(&sandbox, "other"), [false]);
    }
}

#[test]
fn runs_share_only_if_they_have_a_cpu_in_common() {
    let set = sched_getaffinity(None).unwrap();
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect();
    let (own, other) = (allowed[0], allowed[allowed.len() - 1]);
    let memory = "-- size=1MiB seconds=5ms metrics=read";
    for (second, expected) in [
        (format!("taskset -c {other} \"$0\" run memory --backend cpu --out other {memory}"), own == other),
        (format!("\"$0\" run command --backend cpu --out other --pin-cpus {other} -- true"), own == other),
        // Its work still runs on every CPU.
        (format!("\"$0\" run memory --backend cpu --out other --pin-cpus {other} {memory}"), true),
    ] {
        let sandbox = Sandbox::with_plan("", &entry("a", HELD, ""));
        let first = sandbox.start_command(&mut sandbox.shell(&format!("exec taskset -c {own} \"$0\" plan plan.kdl")));
        sandbox.wait_for("held");
        Ran::of(&mut sandbox.shell(&second)).exits(0);
        sandbox.write("release", "");
        first.finish().exits(0);
        assert_eq!([shared(&sandbox, "runs")[0], shared(&sandbox, "other")[0]], [expected; 2], "{second}");
    }
}

#[test]
fn a_run_that_cannot_see_others_says_so_and_goes_on() {
    let sandbox = Sandbox::with_plan("", &entry("a", "true", ""));
    let mut command = sandbox.command(&["plan", "plan.kdl"]);
    Ran::of(command.env(CPU_LOCK_DIR, sandbox.path("plan.kdl"))).exits(0).says("same CPUs cannot be seen");
}

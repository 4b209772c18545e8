//! The processes that stand above a worker are killed.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{HELD, entry, until};
use crate::sandbox::Sandbox;

/// Leaves a process in a session of its own that ignores SIGTERM.
const STRAY: &str = "trap '' TERM; (setsid sleep 100 &)";

fn named(sandbox: &Sandbox, word: &str) -> Vec<Pid> {
    let has_word = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(word));
    sandbox.processes().into_iter().filter(has_word).collect()
}

fn parent(pid: Pid) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()).unwrap()
}

/// `a` is held beside a load, and each has left a stray.
fn under_load() -> Sandbox {
    let load = format!("load \"command\" {{ run \"sh\" \"-c\" \"{STRAY}; touch loaded; sleep 100\"; }}");
    let entries = entry("a", &format!("{STRAY}; {HELD}"), "under \"busy\"") + &entry("b", "true", "");
    Sandbox::with_plan("", &format!("condition \"busy\" {{\n{load}\nwarmup \"0s\"\n}}\n{entries}"))
}

#[test]
fn a_killed_keeper_or_reaper_fails_its_step_and_leaves_no_process() {
    let check = |of_load: bool, reaper: bool| {
        let sandbox = under_load();
        let run = sandbox.start_held("plan plan.kdl");
        sandbox.wait_for("loaded");
        let is_load = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap().trim() == "1000";
        let keeper = parent(named(&sandbox, "__worker").into_iter().find(|pid| is_load(pid) == of_load).unwrap());
        kill_process(if reaper { parent(keeper) } else { keeper }, Signal::KILL).unwrap();
        let who = if of_load { "the command load died: it" } else { "its worker" };
        run.finish().exits(1).says(&format!("{who} was stopped because its keeper process was killed by SIGKILL"));
        assert_eq!((sandbox.statuses(), sandbox.processes()), ("ok error ok ok".into(), vec![]));
    };
    std::thread::scope(|scope| {
        for (of_load, reaper) in [(false, false), (true, false), (false, true), (true, true)] {
            scope.spawn(move || check(of_load, reaper));
        }
    });
}

#[test]
fn nothing_outlives_a_kill_of_every_process_named_echolock() {
    let sandbox = under_load();
    let _run = sandbox.start_held("plan plan.kdl");
    sandbox.wait_for("loaded");
    let all = named(&sandbox, "echolock");
    assert_eq!(all.len(), 5, "a supervisor, two keepers and two workers");
    // Stopped first, so that none can act on the death of another.
    for signal in [Signal::STOP, Signal::KILL] {
        all.iter().for_each(|pid| _ = kill_process(*pid, signal));
    }
    until("no process is left", || sandbox.processes().is_empty());
}

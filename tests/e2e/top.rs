//! `top` in a real pseudo-terminal, which tmux provides and reads back.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::machines::{answer, machine};
use crate::rig::{HELD, entry, until};
use crate::sandbox::{Ran, Sandbox};

/// An 80×24 terminal with a tmux server of its own, in which a shell runs `top` and notes how it left things.
struct Terminal<'a> {
    sandbox: &'a Sandbox,
    /// A socket's path must be short.
    server: tempfile::TempDir,
}

impl<'a> Terminal<'a> {
    fn open(sandbox: &'a Sandbox, args: &str) -> Self {
        let terminal = Self { sandbox, server: tempfile::tempdir().unwrap() };
        let top = format!(
            "sh -c 'echo $$ > pid; exec \"$@\"' - '{}' top --every 50ms {args}",
            env!("CARGO_BIN_EXE_echolock")
        );
        sandbox.write("log", "");
        let _ = std::fs::remove_file(sandbox.path("ended"));
        sandbox.write(
            "session",
            format!("stty -g > before; echo prompt; PATH=$PWD:$PATH {top}; echo $? > code; stty -g > after; touch ended; read x"),
        );
        terminal.tmux("-f /dev/null new-session -d -x 80 -y 24 sh session");
        terminal
    }

    fn command(&self, line: &str) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.arg("-uS").arg(self.server.path().join("socket")).args(line.split(' '));
        tmux.current_dir(self.sandbox.path("")).env_remove("CUDA_VISIBLE_DEVICES");
        tmux
    }

    fn tmux(&self, line: &str) -> String {
        Ran::of(&mut self.command(line)).exits(0).stdout
    }

    /// Waits until the screen has all of `texts`, and gives it.
    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        let mut screen = String::new();
        until(&format!("the screen shows {texts:?}"), || {
            let before = std::mem::replace(&mut screen, self.tmux("capture-pane -p"));
            if before != screen {
                println!("{screen}");
            }
            texts.iter().all(|text| screen.contains(text))
        });
        screen
    }

    fn top(&self) -> Pid {
        Pid::from_raw(self.sandbox.read("pid").trim().parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn is_restored_after_exit(&self, code: i32) {
        self.sandbox.wait_for("ended");
        assert_eq!(self.sandbox.read("code").trim(), code.to_string());
        assert_eq!(self.sandbox.read("after"), self.sandbox.read("before"));
        assert_eq!(self.shows(&["prompt"]).trim(), "prompt");
        until("the cursor is back", || self.tmux("display -p #{alternate_on}#{cursor_flag}").trim() == "01");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.command("kill-server").output();
    }
}

#[test]
fn it_shows_each_gpu_as_it_changes_and_survives_a_resize() {
    let server = machine("server");
    answer(&server, 0, json!({"max_sm_clock_mhz": 1980, "fan_pct": 35}));
    let terminal = Terminal::open(&server, "--sysroot root --kmsg log");
    let meters =
        ["GPU 0: NVIDIA H100", "97%", "70.0 / 80 GiB", "70.5 / 700 W", "30 °C", "35%", "1980 / 1980 MHz", "2619 MHz"];
    terminal.shows(&meters);
    terminal.shows(&["sw_power_cap", "4194301   compute      70 GiB", "Kernel log: 0 events", "q quit", "▇▇▇▇"]);

    answer(&server, 0, json!({"temp_c": 88, "power_w": {"error": "GPU is lost"}}));
    let mut log = OpenOptions::new().append(true).open(server.path("log")).unwrap();
    writeln!(log, "4,1,1,-;NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus.").unwrap();
    terminal.shows(&["88 °C", "n/a: NVML: GPU is lost", "Xid 79"]);

    terminal.tmux("send-keys Right");
    terminal.shows(&["GPU 1: NVIDIA H100", "31 °C", "Throttle  none"]);
    for (size, text) in [("-x 20 -y 5", "q quit"), ("-x 2 -y 1", "q"), ("-x 200 -y 60", &"─".repeat(170))] {
        terminal.tmux(&format!("resize-window {size}"));
        terminal.shows(&[text]);
    }
    terminal.tmux("resize-window -x 80 -y 24");
    terminal.tmux("send-keys Left");
    terminal.shows(&["GPU 0: NVIDIA H100", "88 °C", "Xid 79", "q quit"]);
}

#[test]
fn what_a_board_lacks_has_a_reason_and_a_process_name_stays_text() {
    let gb10 = machine("gb10");
    answer(&gb10, 0, json!({"compute_processes": [{"pid": 4242}]}));
    gb10.write("root/proc/4242/comm", "a\x1b[2Jb\n");
    let terminal = Terminal::open(&gb10, "--sysroot root --kmsg missing");
    terminal.shows(&[
        "NVIDIA GB10",
        "Fan       n/a: NVML: Not Supported",
        "GPU rail only",
        "Host RAM",
        "not watched",
        "[2Jb",
    ]);
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let gb10 = machine("gb10");
    for (keys, signal, code) in [("q", None, 0), ("C-c", None, 130), ("x", Some(Signal::TERM), 143)] {
        let terminal = Terminal::open(&gb10, "--sysroot root --kmsg log");
        terminal.shows(&["q quit"]);
        terminal.tmux(&format!("send-keys {keys}"));
        signal.inspect(|signal| kill_process(terminal.top(), *signal).unwrap());
        terminal.is_restored_after_exit(code);
    }
    let terminal = Terminal::open(&gb10, "--sysroot root --kmsg log");
    terminal.shows(&["q quit"]);
    drop(terminal);
    until("it has ended with its terminal", || gb10.processes().is_empty());
    gb10.run("top --sysroot root").exits(2).says("needs a terminal");
    gb10.run("top nothing.cu").exits(2).says("no run or kernel nothing.cu");
}

#[test]
fn it_follows_a_run_from_before_its_start_to_its_verdict() {
    let metric = "metric \"rate\" pattern=\"([0-9.]+)\" unit=\"tok/s\" better=\"higher\"";
    let sandbox = Sandbox::with_plan(
        "",
        &(entry("first", "echo 41.5", metric) + &entry("second", &format!("{HELD}; exit 3"), "")),
    );
    sandbox.write("runs/notes", "");
    let terminal = Terminal::open(&sandbox, "runs --kmsg log");
    terminal.shows(&["no run yet"]);
    let run = sandbox.start_held("plan plan.kdl");
    let screen = terminal.shows(&["1/2 steps", "running second/idle/r1", "first rate", "41.5 tok/s"]);
    assert!(!screen.contains("FAIL"), "{screen}");
    sandbox.write("release", "");
    run.finish().exits(1);
    terminal.shows(&["2/2 steps", "Failed", "FAIL Step second"]);
}

/// A stand-in for ncu, which waits while the file `hold` exists.
const NCU: &str = r#"#!/bin/sh
[ "$1" = --help ] && exit
while [ -e hold ]; do sleep 0.1; done
echo '"ID","Kernel Name","CC","sm__maximum_warps_per_active_cycle_pct","sm__warps_active.avg.pct_of_peak_sustained_active","launch__occupancy_limit_registers"'
echo '"","","","%","%","block"'
echo '"0","saxpy(float *)","9.0","50","'$(cat achieved)'","4"'
"#;

#[test]
fn it_profiles_a_kernel_draws_its_warp_slots_and_ends_the_profiler_with_itself() {
    let gb10 = machine("gb10");
    std::fs::set_permissions(gb10.write("ncu", NCU), PermissionsExt::from_mode(0o755)).unwrap();
    gb10.write("achieved", "12.5");
    let terminal = Terminal::open(&gb10, "--sysroot root --kmsg log --force --profile-every 1h -- true");
    let screen = terminal.shows(&[
        "saxpy",
        "theoretical 50%",
        "barred by registers",
        "Processes",
        "Kernel log",
        "p profile now",
    ]);
    // Each has one more in the legend.
    assert_eq!(['■', '□', '·'].map(|slot| screen.matches(slot).count() - 1), [8, 24, 32]);

    gb10.write("achieved", "104");
    terminal.tmux("send-keys p");
    terminal.shows(&["achieved 104%!", "impossible"]);

    gb10.write("hold", "");
    terminal.tmux("send-keys p");
    terminal.shows(&["profiling…", "achieved 104%!"]);
    terminal.tmux("send-keys q");
    terminal.is_restored_after_exit(0);
    drop(terminal);
    until("the profiler has gone", || gb10.processes().is_empty());
}

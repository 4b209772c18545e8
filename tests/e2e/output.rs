//! Output that cannot be written, or that nobody reads.

use std::fs;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{HELD, entry, until};
use crate::sandbox::{Ran, Sandbox};

const WITH_OUT: [&str; 4] = ["report runs/latest", "history", "compare runs/latest runs/latest", "fleet runs/latest"];

fn with_a_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("run memory --backend cpu --repeat 2 -- --size 1MiB --seconds 5ms --metrics read").exits(0);
    sandbox
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A pipe that holds all that it can, as empty lines.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
    writer.write_all(&vec![b'\n'; size]).unwrap();
    (reader, writer)
}

fn start(sandbox: &Sandbox, stdout: impl Into<Stdio>, stderr: impl Into<Stdio>) -> Child {
    sandbox.command(&["plan", "plan.kdl"]).stdout(stdout).stderr(stderr).spawn().unwrap()
}

fn exit_code(child: &mut Child) -> Option<i32> {
    until("the run ends", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

#[test]
fn a_result_that_cannot_be_printed_is_an_error_and_a_closed_pipe_is_not() {
    let sandbox = with_a_run();
    let others =
        ["env --backend cpu", "sample --backend cpu", "probes", "check", "init - --from runs/latest", "man", "--help"];
    for line in WITH_OUT.into_iter().chain(others) {
        let full = format!("exec \"$0\" {line} >/dev/full");
        Ran::of(&mut sandbox.shell(&full)).exits(2).says("error: cannot write to stdout: No space left");

        let closed = std::io::pipe().unwrap().1;
        let ran = Ran::of(sandbox.command(&line.split(' ').collect::<Vec<_>>()).stdout(closed)).exits(0);
        assert!(!ran.stderr.contains("error"), "{line}: {}", ran.stderr);
    }
    Ran::of(&mut sandbox.shell("exec \"$0\" history 1</dev/null")).exits(2).says("error: cannot write to stdout");
}

#[test]
fn a_run_keeps_its_own_exit_code_when_stdout_is_full() {
    for (script, code) in [("true", 0), ("false", 1)] {
        let sandbox = Sandbox::with_plan("", &entry("a", script, ""));
        for line in ["plan plan.kdl", "resume runs/latest"] {
            let ran = Ran::of(&mut sandbox.shell(&format!("exec \"$0\" {line} >/dev/full")));
            ran.exits(code).says("warning: cannot write to stdout");
        }
    }
}

#[test]
fn under_a_file_size_limit_out_leaves_the_old_file_and_no_other() {
    let sandbox = with_a_run();
    sandbox.write("out/page.md", "old");
    std::os::unix::fs::symlink("page.md", sandbox.path("out/link.md")).unwrap();
    for (line, name) in WITH_OUT.into_iter().flat_map(|line| [(line, "page.md"), (line, "link.md")]) {
        let limited = format!("exec prlimit --fsize=20 \"$0\" {line} --out out/{name}");
        Ran::of(&mut sandbox.shell(&limited)).exits(2).says("File too large");
        assert_eq!(names_in(&sandbox, "out"), ["link.md", "page.md"], "{line}");
        assert_eq!(sandbox.read("out/page.md"), "old", "{line}");
    }
    sandbox.run("history --out out/link.md").exits(0);
    assert!(sandbox.path("out/link.md").is_symlink() && sandbox.read("out/page.md").contains("read"));
    Ran::of(&mut sandbox.shell("echo first >log; exec 3<log; \"$0\" history --out /dev/stdout >log; cat <&3"))
        .says("read");
}

#[test]
fn a_users_program_still_gets_sigxfsz() {
    let sandbox = Sandbox::with_plan("", &entry("a", "ulimit -f 1; exec head -c 9999 /dev/zero > big", ""));
    sandbox.run("plan plan.kdl").exits(1).says("SIGXFSZ");
}

#[test]
fn a_stderr_that_nobody_reads_holds_no_run_past_its_deadline() {
    let sandbox = Sandbox::with_plan("deadline \"500ms\"", &entry("a", HELD, ""));
    let (_unread, stderr) = full_pipe();
    let mut run = start(&sandbox, fs::File::create(sandbox.path("stdout")).unwrap(), stderr);
    assert_eq!(exit_code(&mut run), Some(1));
    assert_eq!(sandbox.summary()["status"], "interrupted");
    assert!(sandbox.read("stdout").lines().last().unwrap().starts_with("runs/"));
}

#[test]
fn a_stdout_and_stderr_that_nobody_reads_hold_no_run_past_sigterm() {
    let sandbox = Sandbox::with_plan("", &entry("a", HELD, ""));
    let ((_unread, stdout), (_also_unread, stderr)) = (full_pipe(), full_pipe());
    let mut run = start(&sandbox, stdout, stderr);
    sandbox.wait_for("held");
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert_eq!(exit_code(&mut run), Some(143));
    assert_eq!((sandbox.summary()["status"].as_str(), sandbox.processes()), (Some("interrupted"), vec![]));
}

#[test]
fn a_slow_reader_gets_every_line_in_order() {
    let sandbox = Sandbox::with_plan("", &["a", "b", "c"].map(|id| entry(id, "true", "")).concat());
    let (mut reader, writer) = full_pipe();
    let mut run = start(&sandbox, writer.try_clone().unwrap(), writer);
    // A byte at a time frees no room in the pipe. It goes on for longer than a reader that has stopped is waited for.
    let mut after_the_report = 0;
    until("the run has ended long since", || {
        reader.read_exact(&mut [0]).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        after_the_report += usize::from(sandbox.path("runs/latest/report.md").exists());
        after_the_report > 60
    });
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert_eq!(exit_code(&mut run), Some(0));
    let places = ["device:", "[1/3] a/", "[2/3] b/", "[3/3] c/", "Passed", "\nruns/"].map(|part| text.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{}", text.trim());
}

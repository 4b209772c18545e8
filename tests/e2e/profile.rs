//! `profile`, on what the real ncu printed on an H100, replayed by a stand-in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::rig::until;
use crate::sandbox::{Ran, Sandbox};

const RECORDED: &str = include_str!("../fixtures/ncu/h100.csv");

/// Notes its arguments, and gives the file `answer` as its log.
const NCU: &str = r#"[ "$1" = --help ] && { echo --pipeline-boost-state; exit; }
echo "$@" > ncu-args; while [ "$1" != --log-file ]; do shift; done; cat answer > "$2"
[ -e hold ] && { touch held; sleep 600; }; ! grep -q ==ERROR== answer"#;

/// Includes `tile.cuh`, and fails on a source that says `mistake`.
const NVCC: &str = r#"while [ "$1" != -MF ]; do shift; done; echo 'kernel : kernel.cu tile.cuh' > "$2"
! grep mistake kernel.cu"#;

fn tool(sandbox: &Sandbox, name: &str, script: &str) {
    let path = sandbox.write(&format!("bin/{name}"), format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

fn with_ncu(answer: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    tool(&sandbox, "ncu", NCU);
    sandbox.write("answer", answer);
    sandbox
}

/// It sees the sandbox's tools alone, and no GPU.
fn profile(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(&["profile"]);
    command.args(line.split_whitespace()).env("PATH", sandbox.path("bin"));
    command.env("CUDA_HOME", sandbox.path("")).env("CUDA_VISIBLE_DEVICES", "");
    command
}

fn run(sandbox: &Sandbox, line: &str) -> Ran {
    Ran::of(&mut profile(sandbox, line))
}

/// The recording, with `change` made to each value by its metric's name.
fn edited(change: impl Fn(&str, &str) -> String) -> String {
    let table = &RECORDED[RECORDED.find("\"ID\"").unwrap()..];
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line[1..line.len() - 1].split("\",\"").collect()).collect();
    let line = |(at, row): (usize, &Vec<&str>)| {
        let cells = rows[0]
            .iter()
            .zip(row)
            .map(|(metric, cell)| if at < 2 { (*cell).to_owned() } else { change(metric, cell) });
        format!("\"{}\"\n", cells.collect::<Vec<_>>().join("\",\""))
    };
    rows.iter().enumerate().map(line).collect()
}

fn with_value(metric: &str, value: &str) -> String {
    edited(|name, cell| if name.contains(metric) { value } else { cell }.to_owned())
}

#[test]
fn the_recorded_kernels_are_each_read_for_what_they_are() {
    let sandbox = with_ncu(RECORDED);
    insta::assert_snapshot!(run(&sandbox, "-- ./four --size 3").exits(0).stdout);
    let args = sandbox.read("ncu-args");
    assert!(args.contains("--clock-control none") && args.contains("--pipeline-boost-state dynamic"), "{args}");
    assert!(args.ends_with(" ./four --size 3\n"), "{args}");

    let found = run(&sandbox, "--format json -- ./four").exits(0).json();
    let kernels = found["kernels"].as_array().unwrap();
    let named = |name: &str| kernels.iter().find(|it| it["name"].as_str().unwrap().starts_with(name)).unwrap();
    for (name, bound) in
        [("streaming", "memory"), ("strided", "stride"), ("starved", "under_fed"), ("tiled", "compute")]
    {
        assert_eq!(named(name)["reading"]["bound"], bound);
    }
    assert_eq!((&named("streaming")["launches"], &named("tiled")["limiters"][0]), (&2.into(), &"shared".into()));
    assert_eq!(run(&sandbox, "--raw -- ./four").exits(0).stdout, RECORDED);
}

#[test]
fn a_saved_profile_reads_the_same_from_another_locale_and_a_spreadsheet() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.csv", RECORDED);
    let german = edited(|metric, cell| match metric.contains("__") {
        true => cell.replace(',', "_").replace('.', ",").replace('_', "."),
        false => cell.to_owned(),
    });
    sandbox.write("german.csv", &german);
    sandbox.write("excel.csv", format!("\u{feff}{}", german.replace("\",\"", "\";\"").replace('\n', "\r\n")));
    let plain = run(&sandbox, "plain.csv").exits(0).stdout;
    assert_eq!(run(&sandbox, "german.csv").exits(0).stdout, plain);
    assert_eq!(run(&sandbox, "excel.csv").exits(0).stdout, plain);

    sandbox.write("cut.csv", &RECORDED[..RECORDED.len() - 400]);
    run(&sandbox, "cut.csv").exits(2).says("cut short");
    sandbox.write("other.csv", "a,b\n1,2\n");
    run(&sandbox, "other.csv").exits(2).says("holds no launches");
}

#[test]
fn an_impossible_value_is_shown_and_flagged_and_a_missing_counter_explained() {
    let over = with_ncu(&with_value("sm__warps_active.avg.pct", "104.00"));
    run(&over, "-- ./four").exits(0).says("104.0%  ! impossible");
    let gb10 = with_ncu(&with_value("dram", "n/a"));
    run(&gb10, "-- ./four").exits(0).says("DRAM                   not counted").says("no DRAM counters");
}

#[test]
fn each_failure_has_its_exit_code_and_its_remedy() {
    for (said, code, remedy) in [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access", 4, "again with --sudo"),
        ("==ERROR== Insufficient driver version to profile on device 0.", 4, "is newer than the driver"),
        ("==ERROR== Profiling is not supported on device 0.", 4, "--list-chips"),
        ("==WARNING== No kernels were profiled.", 1, "cudaGetLastError"),
        ("==ERROR== The application returned an error code (3).", 1, "error code (3)"),
        (&format!("==ERROR== The application returned an error code (1).\n{RECORDED}"), 1, "a run that failed"),
    ] {
        run(&with_ncu(said), "-- ./four").exits(code).says(remedy);
    }
    let bare = Sandbox::new();
    run(&bare, "-- ./four").exits(4).says("ncu is neither on PATH");
    run(&bare, "kernel.cu").exits(2).says("cannot read kernel.cu");
    run(&bare, "--new").exits(0);
    run(&bare, "kernel.cu").exits(4).says("nvcc is neither on PATH");
    run(&bare, "./four").exits(2).says("echolock profile -- ./four");
}

#[test]
fn sudo_is_used_only_when_asked_for() {
    let sandbox = with_ncu(RECORDED);
    tool(&sandbox, "sudo", r#"printf '%s\n' "$*" >> sudo-args; [ "$1" = -n ] && shift; exec "$@""#);
    run(&sandbox, "-- ./four").exits(0);
    assert!(!sandbox.path("sudo-args").exists());
    run(&sandbox, "--sudo -- ./four").exits(0).says("Bound by memory");
    assert!(sandbox.read("sudo-args").starts_with("true\n-n env PATH="));
}

#[test]
fn the_starter_compiles_with_the_real_nvcc_and_is_never_overwritten() {
    let sandbox = with_ncu(RECORDED);
    run(&sandbox, "--new").exits(0);
    let nvcc = std::env::var("CUDA_BIN").expect("tests/run sets CUDA_BIN");
    let path = format!("{}:{nvcc}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    // NVIDIA's wheels keep their libraries where nvcc does not look.
    let line = format!("kernel.cu --nvcc-flag -arch=sm_121a --nvcc-flag -L{nvcc}/../lib");
    assert_eq!(Ran::of(profile(&sandbox, &line).env("PATH", &path)).exits(0).stderr, "");

    sandbox.write("kernel.cu", "int main() { return mistake; }\n");
    run(&sandbox, "--new").exits(2).says("is left as it is");
    Ran::of(profile(&sandbox, &line).env("PATH", &path)).exits(2).says("kernel.cu(1): error").says("does not compile");
}

#[test]
fn a_watch_shows_the_change_outlives_a_compile_error_and_leaves_no_process() {
    let sandbox = with_ncu(&with_value("gpu__time_duration", "200000"));
    tool(&sandbox, "nvcc", NVCC);
    sandbox.write("kernel.cu", "");
    sandbox.write("tile.cuh", "");
    let watch = sandbox.start_command(&mut profile(&sandbox, "kernel.cu --watch"));
    let rests =
        |times| until("it waits for a save", || sandbox.read("stderr").matches("Ctrl-C ends it").count() == times);
    rests(1);
    sandbox.write("kernel.cu", "a mistake");
    rests(2);
    sandbox.write("answer", with_value("gpu__time_duration", "150000"));
    fs::rename(sandbox.write("kernel.cu~", "mended"), sandbox.path("kernel.cu")).unwrap();
    rests(3);
    sandbox.write("hold", "");
    sandbox.write("tile.cuh", "a header is watched too");
    sandbox.wait_for("held");
    watch.signal(Signal::INT);
    watch.finish().exits(130).says("a mistake\nerror: kernel.cu does not compile").says("150 µs  (-25.0%, was 200 µs)");
    assert_eq!(sandbox.processes(), []);
}

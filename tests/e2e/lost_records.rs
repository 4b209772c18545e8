//! A run directory that has lost files is never taken for a whole one, and loses no more by being read.

use std::fs;

use crate::sandbox::{Ran, Sandbox};

/// A finished run of the release, in `run`.
fn stored() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/run-0.1.0")).unwrap().flatten() {
        sandbox.write(&format!("run/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    sandbox.run("report run").exits(0);
    sandbox
}

fn remove(sandbox: &Sandbox, file: &str) {
    fs::remove_file(sandbox.path("run").join(file)).unwrap();
}

fn cut_records(sandbox: &Sandbox) {
    let records = sandbox.read("run/probe.jsonl");
    sandbox
        .write("run/probe.jsonl", records.split_inclusive('\n').take(records.lines().count() / 2).collect::<String>());
}

fn report(sandbox: &Sandbox) -> Ran {
    let before = ["summary.json", "report.md"].map(|file| fs::read(sandbox.path("run").join(file)).ok());
    let ran = sandbox.run("report run");
    assert!(before == ["summary.json", "report.md"].map(|file| fs::read(sandbox.path("run").join(file)).ok()));
    ran
}

#[test]
fn the_summary_stands_in_for_lost_records_and_is_kept() {
    for file in ["probe.jsonl", "kernel.jsonl", "samples.jsonl", "manifest.json", "env.json", "cut"] {
        let sandbox = stored();
        let results = sandbox.json("run/summary.json")["results"].take();
        if file == "cut" {
            cut_records(&sandbox)
        } else {
            remove(&sandbox, file)
        }
        let ran =
            report(&sandbox).exits(0).says("Records of this run have been lost").says(&file.replace("cut", "probe"));
        assert!(!ran.stdout.contains("**Passed**") && !ran.stdout.contains("cuda"), "{}", ran.stdout);
        assert_eq!(sandbox.run("report run --format json").json()["results"], results);
    }
}

#[test]
fn a_hole_in_the_records_is_a_loss_too() {
    let sandbox = stored();
    let records = sandbox.read("run/probe.jsonl");
    let hole = |line: &str| if line.contains("\"measure\"") { "\0".repeat(line.len()) } else { line.to_owned() };
    sandbox.write("run/probe.jsonl", records.split_inclusive('\n').map(hole).collect::<String>());
    report(&sandbox).exits(0).says("fewer launches than it had");
}

#[test]
fn without_a_summary_what_is_lost_is_not_vouched_for() {
    let without_summary = |lose: &dyn Fn(&Sandbox)| {
        let sandbox = stored();
        remove(&sandbox, "summary.json");
        lose(&sandbox);
        report(&sandbox)
    };
    without_summary(&cut_records).exits(0).says("**Failed**").says("missing from probe.jsonl");
    without_summary(&|it| remove(it, "probe.jsonl")).exits(0).says("**Failed**");
    without_summary(&|it| remove(it, "kernel.jsonl")).exits(0).says("Unknown: the kernel log");
    without_summary(&|it| remove(it, "manifest.json")).exits(2).says("has lost its manifest.json");
}

#[test]
fn resume_does_not_make_a_lost_file_anew() {
    let sandbox = stored();
    remove(&sandbox, "kernel.jsonl");
    sandbox.run("resume run").exits(2).says("has lost its kernel.jsonl");
    assert!(!sandbox.path("run/kernel.jsonl").exists());
}

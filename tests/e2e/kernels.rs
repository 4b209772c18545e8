//! `build` and `selftest`, on the CPU and on lavapipe.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::rig::until;
use crate::sandbox::{Ran, Sandbox};

fn words<'a>(list: &'a Value, key: &str) -> BTreeSet<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

fn every_fault_is_caught(backend: &str, at_least: &[&str]) {
    let sandbox = Sandbox::new();
    let all = sandbox.run(&format!("selftest --backend {backend} --scratch-dir . --format json")).json();
    let with = |caught: bool| all["cases"].as_array().unwrap().iter().filter(move |case| case["caught"] == caught);
    assert_eq!(with(false).chain(all["failures"].as_array().unwrap()).collect::<Vec<_>>(), [] as [&Value; 0]);
    let caught: Value = with(true).cloned().collect();
    assert_eq!(
        Vec::from_iter(words(&caught, "fault")),
        ["flipped_bit", "half_work", "skipped_launch", "swapped_blocks"]
    );
    assert!(at_least.iter().all(|metric| words(&caught, "metric").contains(metric)), "{caught}");
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 0, "it leaves nothing behind");
}

#[test]
fn every_oracle_rejects_every_fault_on_the_cpu() {
    every_fault_is_caught("cpu", &["read", "write", "copy", "triad"]);
}

#[test]
fn every_oracle_rejects_every_fault_on_lavapipe() {
    every_fault_is_caught(
        "wgpu",
        &["read", "triad", "read_l2", "read_shared", "read_pinned", "h2d_pageable", "d2h_pinned", "contention"],
    );
}

#[test]
fn a_selftest_that_can_try_nothing_fails() {
    let sandbox = Sandbox::new();
    sandbox.run("selftest command --backend cpu").exits(1).says("no fault could be tried");
    sandbox.run("selftest memroy").exits(2).says("memory");
    sandbox.run("selftest --backend cpu --scratch-dir missing").exits(2).says("missing");
    sandbox.run("selftest memory --backend cpu").exits(0).says("faults were caught").says("unsupported: ");
}

#[test]
fn an_interrupted_selftest_leaves_no_process_and_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("scratch/other", "");
    let files = || sandbox.path("scratch").read_dir().unwrap().count();
    let selftest = sandbox.start("selftest --backend wgpu --scratch-dir scratch");
    until("a probe is being tested", || files() > 1);
    selftest.signal(Signal::TERM);
    selftest.finish().exits(143);
    assert_eq!(files(), 1);
    until("its workers have gone", || sandbox.processes().is_empty());
}

#[test]
fn every_kernel_that_a_backend_has_loads() {
    for backend in ["cpu", "wgpu"] {
        let built = Sandbox::new().run(&format!("build --backend {backend} --format json")).exits(0).json();
        let memory = built["kernels"].as_array().unwrap().iter().filter(|kernel| kernel["probe"] == "memory");
        assert!(memory.filter(|kernel| kernel["status"] == "loaded").count() >= 4, "{built}");
    }
}

#[test]
fn an_architecture_is_checked_with_or_without_an_assembler() {
    let sandbox = Sandbox::new();
    let build = |args: &str| Ran::of(&mut sandbox.shell(&format!("PATH=$PWD $0 build {args}")));
    let built = build("--arch SM_121a --format json").exits(0).says("ptxas is not on PATH").json();
    assert!(words(&built["kernels"], "status").is_subset(&["fits", "unsupported"].into()));
    build("--arch sm_70").exits(2).says("--backend wgpu");
    build("--arch gfx1151").exits(2).says("sm_121a");
    build("--arch sm_90 --backend cuda").exits(2);

    let assembler = |complaint: &str| {
        let script = format!("#!/bin/sh\necho 'tools, release 12.0, V12'\necho \"{complaint}\" >&2\nexit 255\n");
        std::fs::set_permissions(sandbox.write("ptxas", script), PermissionsExt::from_mode(0o755)).unwrap();
    };
    assembler("ptxas x.ptx, line 9; error : Unknown symbol");
    build("--arch sm_90").exits(1).says("Unknown symbol");
    assembler("ptxas x.ptx, line 9; fatal : Unsupported .version 8.2; current version is '8.0'");
    build("--arch sm_90").exits(0).says("this ptxas is too old");
    assembler("ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'");
    build("--arch sm_121a").exits(4).says("newer CUDA toolkit");
}

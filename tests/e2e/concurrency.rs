//! The `concurrency` probe and the runner's sets of devices, on the CPU named twice and on two lavapipes.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

const SMALL: &str = "--size 1MiB --seconds 20ms";

/// Runs with a second copy of the Vulkan driver, which the loader lists as a second device.
fn with_two_lavapipes(sandbox: &Sandbox, line: &str) -> Ran {
    let first = std::env::var("VK_DRIVER_FILES").expect("tests/setup names lavapipe in VK_DRIVER_FILES");
    let first = first.split(':').next().unwrap();
    let mut manifest: Value = serde_json::from_slice(&fs::read(first).unwrap()).unwrap();
    let library = std::path::PathBuf::from(manifest["ICD"]["library_path"].as_str().unwrap());
    fs::copy(&library, sandbox.path("second.so")).unwrap();
    manifest["ICD"]["library_path"] = json!(sandbox.path("second.so"));
    let both = format!("{first}:{}", sandbox.write("second.json", manifest.to_string()).display());
    let mut command = sandbox.command(&line.split_whitespace().collect::<Vec<_>>());
    Ran::of(command.env("VK_DRIVER_FILES", &both).env("VK_ICD_FILENAMES", &both))
}

/// The values of a case key among a metric's results.
fn cases(sandbox: &Sandbox, metric: &str, key: &str) -> String {
    let summary = sandbox.summary();
    let results = summary["results"].as_array().unwrap().iter().filter(|result| result["metric"] == metric);
    results.map(|result| result["case"][key].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// Launches as short as [`SMALL`]'s may really take turns, and then the set must say so instead of giving a figure.
#[track_caller]
fn assert_overlapped_or_invalid(sandbox: &Sandbox, sets: usize) {
    let invalid = sandbox.records("finding").iter().filter(|it| it["kind"] == "no_overlap").count();
    assert_eq!(
        (sandbox.medians("efficiency").len(), sandbox.medians("overlap").len()),
        (sets - invalid, sets - invalid)
    );
}

/// The share of a launch during which the timestamps prove that both members were running. Under 50% the set has no
/// `overlap` figure, and its finding gives the share instead.
fn proven_overlap(sandbox: &Sandbox) -> f64 {
    sandbox.medians("overlap").first().copied().unwrap_or_else(|| {
        let finding = sandbox.records("finding").into_iter().find(|finding| finding["kind"] == "no_overlap").unwrap();
        let (_, rest) = finding["message"].as_str().unwrap().split_once("the timestamps prove ").unwrap();
        rest.split_once('%').unwrap().0.parse::<f64>().unwrap() / 100.0
    })
}

/// Asserts that the launches of a set ran at the same time.
///
/// A launch must last many of the scheduler's time slices, so that two overlap even when they share one core. Other work
/// on the host lowers the share that can be proven, so the bound is low and there are several attempts. Launches that
/// run one after the other have a share of exactly 0 in every attempt.
#[track_caller]
fn assert_overlaps(run: impl Fn(&Sandbox) -> Ran) {
    let mut shares = Vec::new();
    let overlapped = (0..5).any(|_| {
        let sandbox = Sandbox::new();
        run(&sandbox).exits(0);
        assert_overlapped_or_invalid(&sandbox, 1);
        let share = proven_overlap(&sandbox);
        shares.push(share);
        share >= 0.2
    });
    assert!(overlapped, "the launches did not overlap in any attempt: {shares:?}");
}

#[test]
fn the_members_of_a_set_run_at_the_same_time_on_the_cpu() {
    let line = "run concurrency --backend cpu -- --devices 0,0 --size 1MiB --seconds 400ms --peer false";
    assert_overlaps(|sandbox| sandbox.run(line));
}

#[test]
fn the_members_of_a_set_run_at_the_same_time_on_vulkan() {
    // One large read. Many small ones take the tests' build as long to issue as to run, which proves no overlap.
    let line = "run concurrency --backend wgpu -- --devices 0,1 --size 64MiB --seconds 100ms --peer false";
    assert_overlaps(|sandbox| with_two_lavapipes(sandbox, line));
}

#[test]
fn a_device_may_be_named_twice() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("run concurrency --backend cpu -- --devices 0,0 --devices 0 {SMALL}")).exits(0);
    assert_eq!(
        (cases(&sandbox, "aggregate", "devices"), cases(&sandbox, "peer_copy", "route")),
        ("0 0,0".into(), "direct".into())
    );
    assert_eq!((sandbox.medians("read").len(), sandbox.medians("agreement").len()), (1, 1));
    assert_overlapped_or_invalid(&sandbox, 1);
}

#[test]
fn by_default_it_takes_each_device_then_all_and_copies_between_them() {
    let sandbox = Sandbox::new();
    with_two_lavapipes(&sandbox, &format!("run concurrency --backend wgpu -- --work memory,matrix,copy {SMALL}"))
        .exits(0);
    assert_eq!(cases(&sandbox, "aggregate", "devices"), "0 1 0,1 0 1 0,1");
    assert_eq!(cases(&sandbox, "aggregate_matrix", "devices"), "0 1 0,1");
    assert_eq!(["from", "to", "route"].map(|key| cases(&sandbox, "peer_copy", key)), ["0 1", "1 0", "staged staged"]);
    assert_overlapped_or_invalid(&sandbox, 3);
}

#[test]
fn the_guard_and_the_sampler_cover_every_device_of_a_set_and_no_other() {
    let sandbox = Sandbox::new();
    let set_gpus = |second_holds: Value| {
        let gpu = |index: u32, processes: Value| {
            json!({"name": format!("Card {index}"), "uuid": format!("GPU-aaaa000{index}"), "pci": format!("0000:0{index}:00.0"),
                   "utilization": {"gpu": 0}, "graphics_processes": [], "compute_processes": processes})
        };
        sandbox.set("nvml.json", json!({"devices": [gpu(0, json!([])), gpu(1, second_holds)]}).to_string());
    };
    sandbox.set_available_gib(100.0);
    sandbox.set("proc/4242/comm", "vllm\n");
    let run = |set| {
        with_two_lavapipes(
            &sandbox,
            &format!("run concurrency --backend wgpu --sysroot machine -- --devices {set} {SMALL}"),
        )
    };
    set_gpus(json!([{"pid": 4242}]));
    run("0,1").exits(3).says("Card 1 is not free").says("vllm");
    run("0").exits(0);
    set_gpus(json!([]));
    run("0,1").exits(0);
    let sample = sandbox.json_lines("runs/latest/samples.jsonl").remove(0);
    assert_eq!([0, 1].map(|at| sample["gpu"][at]["name"].clone()), ["Card 0", "Card 1"]);
}

#[test]
fn a_set_that_does_not_fit_is_refused_with_the_size_that_would() {
    let sandbox = Sandbox::new();
    sandbox.set_available_gib(12.25);
    let run = |size: &str| {
        let sets = "--devices 0,0,0,0 --seconds 1ms --peer false";
        sandbox.run(&format!("run concurrency --backend cpu --sysroot machine -- {sets} --size {size}"))
    };
    run("1GiB").exits(3).says("would fit with a size of 32MiB");
    run("33MiB").exits(3);
    run("32MiB").exits(0);
}

#[test]
fn a_set_that_cannot_be_read_or_names_no_device_is_an_error() {
    let run = |set: &str| Sandbox::new().run(&format!("run concurrency --backend cpu -- --devices {set}"));
    run("0,,1").exits(2).says("is not an index");
    run("0,7").exits(4).says("there is no device 7");
    run(&["0"; 65].join(",")).exits(2).says("at most 64 devices");
}

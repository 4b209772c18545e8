//! The `memory` probe from the command line to the report, on the CPU and on lavapipe.

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

const IN_DEVICE: [(&str, u64); 4] = [("read", 1), ("write", 1), ("copy", 2), ("triad", 3)];

fn result(sandbox: &Sandbox, metric: &str) -> Value {
    let summary = sandbox.summary();
    summary["results"].as_array().unwrap().iter().find(|result| result["metric"] == metric).expect(metric).clone()
}

/// Asserts that `metric` is verified, and that each launch's rate is just these bytes over its time.
#[track_caller]
fn assert_moved(sandbox: &Sandbox, metric: &str, bytes: u64) {
    assert_eq!(result(sandbox, metric)["verdict"], "verified", "{metric}");
    let records = sandbox.records("measure").into_iter().filter(|record| record["name"] == metric);
    let (launches, summaries): (Vec<_>, Vec<_>) = records.partition(|record| record["rep"].is_number());
    assert_eq!(summaries[0]["series"]["work"].as_f64(), Some(bytes as f64), "{metric}");
    assert!(!launches.is_empty());
    for launch in launches.iter().filter(|launch| launch["invalid"].is_null()) {
        let moved = launch["value"].as_f64().unwrap() * launch["elapsed_ns"].as_f64().unwrap();
        assert!((moved / bytes as f64 - 1.0).abs() < 1e-9, "{launch}");
    }
}

/// Not a whole number of tiles, blocks or pages.
const RAGGED: u64 = (1 << 20) + 48;

fn measure(backend: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&format!("run memory --backend {backend} -- --size {RAGGED}B --seconds 2ms")).exits(0);
    assert!(sandbox.path(ran.stdout.lines().last().unwrap()).join("report.md").is_file());
    IN_DEVICE.iter().for_each(|(metric, arrays)| assert_moved(&sandbox, metric, arrays * RAGGED));
    assert_eq!(result(&sandbox, "read")["on_gpu"], false);
    sandbox
}

#[test]
fn the_cpu_measures_its_memory_and_says_what_needs_a_gpu() {
    let transfer = result(&measure("cpu"), "h2d_pinned");
    assert_eq!((transfer["verdict"].as_str(), &transfer["median"]), (Some("unsupported"), &Value::Null));
}

#[test]
fn lavapipe_measures_transfers_too_and_is_labelled_as_software() {
    let sandbox = measure("wgpu");
    for metric in ["read_pinned", "read_pageable", "h2d_pinned", "h2d_pageable", "d2h_pinned", "d2h_pageable"] {
        assert_moved(&sandbox, metric, RAGGED);
    }
    assert!(sandbox.read("runs/latest/report.md").contains("software adapter"));
}

#[test]
fn a_size_that_cannot_fit_is_refused_with_the_remedy() {
    let sandbox = Sandbox::new();
    sandbox.run("run memory --backend cpu -- --gib 100000").exits(3).says("use a smaller size");
    assert!(!sandbox.path("runs").exists());
}

#[test]
#[ignore = "gigabytes need the optimised build, which `tests/run install` makes and then runs this on"]
fn sizes_past_31_and_32_bits_are_counted_exactly_and_checked_to_their_last_word() {
    let optimised = std::env::var("ECHOLOCK_OPTIMISED").expect("ECHOLOCK_OPTIMISED names a release binary");
    for (backend, bytes) in [("cpu", 1 << 31), ("cpu", (1 << 32) + 16), ("wgpu", (1u64 << 32) + 16)] {
        let sandbox = Sandbox::new();
        let run = |flags: &str| {
            let line =
                format!("run memory --backend {backend} {flags} -- --size {bytes}B --seconds 1ms --metrics read");
            Ran::of(std::process::Command::new(&optimised).args(line.split_whitespace()).current_dir(sandbox.path("")))
        };
        run("--timeout 10m").exits(0);
        assert_moved(&sandbox, "read", bytes);
        // This fault is in the array's very last word.
        run("--timeout 10m --inject memory=flipped_bit").exits(1);
        assert_eq!(result(&sandbox, "read")["verdict"], "wrong");
    }
}

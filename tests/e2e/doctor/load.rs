//! The faults that show only under work, in staged runs.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::staged::{H100, Staged};

const GB10: &str = "NVIDIA GB10";

/// The warnings of one step of `probe` at this clock, and then each rate that was judged and passed.
fn judged(device: &str, probe: &str, clock: u32, work: impl FnOnce(&mut Staged)) -> String {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("run"), device, 1);
    run.env["devices"][0]["sm"] = json!(if device == H100 { 90 } else { 121 });
    run.env["devices"][0]["telemetry"] = json!("nvml");
    run.env["health"] = json!({"gpus": [run.env["devices"][0]]});
    run.gpu["sm_clock_mhz"] = json!(clock);
    run.entry("it", probe, json!({})).step("it", "idle", 1, work).save();
    let summary = sandbox.run("report run --format json").exits(0).json();
    let all = |key: &str| summary[key].as_array().unwrap().iter();
    let warnings = all("findings").filter(|it| it["diagnosis"].is_object()).map(|it| it["kind"].as_str().unwrap());
    let is_rate = |what: &&str| what.ends_with("rate") || what.ends_with("bandwidth");
    let passed =
        all("checks").filter(|it| it["checked"] == true).map(|it| it["what"].as_str().unwrap()).filter(is_rate);
    Vec::from_iter(warnings.chain(passed)).join(", ")
}

#[test]
fn a_read_is_held_against_healthy_boards_at_the_present_clock() {
    let read = |device, clock, rate: f64, memory: &str, shared: bool| {
        judged(device, "memory", clock, |run| {
            run.step["shared"] = json!(shared);
            run.series("read", "GB/s", &json!({"memory": memory}), &[rate; 40]);
        })
    };
    assert_eq!(read(GB10, 2400, 225.0, "dram", false), "the memory's bandwidth");
    assert_eq!(read(GB10, 2400, 120.0, "dram", false), "memory_slow");
    assert_eq!(read(GB10, 2400, 120.0, "dram", true), "", "another process may be the cause");
    assert_eq!(read(GB10, 2400, 120.0, "cache", false), "");
    assert_eq!(read(H100, 1980, 2200.0, "dram", false), "memory_slow");
    assert_eq!(read(H100, 1200, 2200.0, "dram", false), "the memory's bandwidth");
    assert_eq!(read("NVIDIA Unheard Of", 1980, 1.0, "dram", false), "");
}

#[test]
fn the_hidden_slow_state_shows_in_decode_whether_it_stays_or_comes_in_blocks() {
    let case = json!({"shape": "llama-3.2-1b", "format": "Q4_0", "depth": 0});
    let decode = |share: f64, tokens: fn(usize) -> f64| {
        judged(GB10, "decode", 2400, |run| {
            let noisy = Vec::from_iter((0..200).map(|at| tokens(at) + (at % 7) as f64 * 0.1));
            run.series("tokens", "tok/s", &case, &noisy);
            run.series("share", "ratio", &case, &[share]);
        })
    };
    assert_eq!(decode(0.8, |_| 270.0), "the decode rate");
    assert_eq!(decode(0.24, |_| 82.0), "decode_slow");
    assert_eq!(decode(0.8, |at| if at / 40 % 2 == 0 { 270.0 } else { 82.0 }), "decode_slow");
}

#[test]
fn the_typical_share_of_decoding_is_not_held_against_a_long_context() {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("run"), GB10, 1);
    run.entry("it", "decode", json!({})).step("it", "idle", 1, |run| {
        for (depth, share) in [(0, 0.8), (32768, 0.4)] {
            run.series("share", "ratio", &json!({"shape": "llama-3.2-1b", "format": "Q4_0", "depth": depth}), &[share]);
        }
    });
    run.save();
    let summary = sandbox.run("report run --format json").exits(0).json();
    let has_typical = summary["results"].as_array().unwrap().iter().map(|it| it["typical"].is_object());
    assert_eq!(Vec::from_iter(has_typical), [true, false]);
}

#[test]
fn matrix_work_is_judged_per_clock_so_that_a_cap_passes_and_a_stuck_board_does_not() {
    let matrix = |device, clock, instruction: &str, limit: u32, per_clock: f64| {
        let case: Value = json!({"format": "fp16", "instruction": instruction, "window": "sustained"});
        judged(device, "mma", clock, |run| {
            run.record(
                "probe",
                json!({"type": "declared", "key": "per_clock", "value": limit, "source": "s", "tags": case}),
            );
            run.series("per_clock", "ops/SM/clock", &case, &[per_clock; 40]);
        })
    };
    assert_eq!(matrix(GB10, 2000, "mma.sync", 1024, 1010.0), "the matrix rate");
    assert_eq!(matrix(GB10, 611, "mma.sync", 1024, 1010.0), "clock_stuck_low, the matrix rate");
    assert_eq!(matrix(GB10, 2400, "mma.sync", 1024, 500.0), "matrix_slow");
    assert_eq!(matrix("NVIDIA GeForce RTX 5090", 2400, "mma.sync", 1024, 500.0), "the matrix rate");
    assert_eq!(matrix("NVIDIA L40", 2400, "mma.sync", 1024, 500.0), "", "it is sold with half");
    assert_eq!(matrix(H100, 1980, "mma.sync", 4096, 2500.0), "", "its peak needs wgmma");
}

//! Every device probe on the stand-in CUDA driver, as an H100 and as a GB10: the calls that it makes, and that work
//! which did nothing gives no number. The stand-in models each kernel, so a wrong argument or grid fails its oracle.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::sandbox::{Ran, Sandbox};

/// Each probe with small sizes. A budget of 1 ns gives a series the fewest launches that it may have.
const PROBES: [(&str, &str); 13] = [
    ("memory", "--size 272KiB --l2-size 80KiB --seconds 1ns"),
    ("pointer_chase", "--sizes 48KiB --tlb-size 1MiB --seconds 1ns"),
    ("file_page", "--size 320KiB --seconds 1ns"),
    ("file_load", "--size 400001B --window 256KiB --piece 64KiB --threads 2 --loads 1"),
    ("sync", "--kernels 50us --nodes 10 --seconds 1ns"),
    ("clock", "--size 1MiB --seconds 1ns"),
    ("mma", "--seconds 1ns --burst 1ns"),
    ("gemm", "--shapes 24x40x96,best --size 16KiB --search 1ns --seconds 1ns --burst 1ns"),
    ("decode", "--shapes tiny --depths 48 --size 64KiB --seconds 1ns"),
    ("link", "--slab 5004B --size 16KiB --seconds 1ns"),
    ("concurrency", "--size 272KiB --work memory,matrix,copy --seconds 1ns"),
    ("soak", "--size 192KiB --duration 20ms"),
    ("workload", "--elements 66000 --stride 3 --peak-size 260KiB --seconds 1ns"),
];

/// A sandbox whose `libcuda.so.1` opens devices and runs kernels. `cuda-launches.c` lists its settings.
pub fn with_stand_in() -> Sandbox {
    let sandbox = Sandbox::new();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cuda-launches.c");
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o"]).arg(sandbox.path("libcuda.so.1")).arg("-lm");
    Ran::of(&mut cc).exits(0);
    // A toolkit's link to the real driver would be found first.
    std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libcuda.so")).unwrap();
    std::os::unix::fs::symlink("libcuda.so.1", sandbox.path("libcublasLt.so.13")).unwrap();
    sandbox
}

/// Runs a command on GPUs that no other test has, and leaves the driver's calls in `calls.log`.
pub fn on(sandbox: &Sandbox, cards: &str, settings: &str, line: &str) -> Ran {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let serial = (std::process::id() << 8) + RUNS.fetch_add(1, Ordering::Relaxed);
    sandbox.write("calls.log", "");
    let driver = format!("LD_LIBRARY_PATH=. CUDA_CARDS={cards} CUDA_SERIAL={serial} CUDA_LOG=calls.log {settings}");
    Ran::of(&mut sandbox.shell(&format!("env -u CUDA_VISIBLE_DEVICES {driver} $0 {line}")))
}

fn run_probe(sandbox: &Sandbox, card: &str, settings: &str, probe: &str) -> Ran {
    let (_, params) = PROBES.iter().find(|(name, _)| *name == probe).unwrap();
    let line = format!("run {probe} --backend cuda --no-telemetry -- {params}");
    match probe {
        // Launches that are said to last for hours overlap, however slow the host is to issue them.
        "concurrency" => on(sandbox, &format!("{card},{card}"), &format!("{settings} CUDA_SLOWDOWN=1000000000"), &line),
        _ => on(sandbox, card, settings, &line),
    }
}

/// The calls in a log, the sizes allocated and copied, and each kernel's module and geometries. It leaves out how often
/// each came, which depends on the host's speed.
fn outline(log: &str) -> String {
    let (mut calls, mut sizes) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<u64>>::new());
    let mut launches = BTreeMap::<_, BTreeSet<_>>::new();
    for line in log.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let value = |key: &str| words.iter().find_map(|word| word.strip_prefix(key));
        let memory = |at: usize| words[at].split('#').next().unwrap();
        calls.insert(words[0]);
        let what = match words[0] {
            "cuLaunchKernel" => {
                let [blocks, threads] =
                    ["grid=", "block="].map(|key| value(key).unwrap().strip_suffix(",1,1").unwrap());
                assert_eq!(value("shared=") == Some("0"), words[1] != "decode_chain");
                let geometry = [threads, blocks].map(|count| count.parse::<u32>().unwrap());
                launches.entry((words[1], words[2])).or_default().insert(geometry);
                continue;
            }
            "cuMemAlloc_v2" => "device memory".to_owned(),
            "cuMemHostAlloc" => "pinned memory".to_owned(),
            "cuMemCreate" => "compressible memory".to_owned(),
            "cuMemHostRegister_v2" => format!("registered {}", words[1]),
            "cuMemcpyAsync" => format!("copy from {} to {}", memory(3), memory(1)),
            _ => continue,
        };
        sizes.entry(what).or_default().insert(value("bytes=").unwrap().parse().unwrap());
    }
    let mut text = format!("  calls: {}\n", Vec::from_iter(calls).join(" "));
    sizes.iter().for_each(|(what, bytes)| writeln!(text, "  {what}: {bytes:?}").unwrap());
    for ((kernel, target), geometries) in launches {
        let geometries = Vec::from_iter(geometries.iter().map(|[threads, blocks]| format!("{blocks}×{threads}")));
        writeln!(text, "  {kernel} of {target}: {}", geometries.join(" ")).unwrap();
    }
    text
}

/// Runs every probe, holds that each has figures and all of them verified, and outlines its calls.
fn calls_of_every_probe(card: &str) -> String {
    let (sandbox, mut text) = (with_stand_in(), String::new());
    for (probe, _) in PROBES {
        run_probe(&sandbox, card, "", probe).exits(0);
        let (summary, log) = (sandbox.summary(), sandbox.read("calls.log"));
        let figures = summary["results"].as_array().unwrap().iter().filter(|result| result["median"].is_number());
        let verdicts: BTreeSet<_> = figures.map(|result| result["verdict"].as_str().unwrap()).collect();
        assert_eq!(verdicts, ["verified"].into(), "{probe}");
        let count = |calls: &[&str]| log.lines().filter(|line| calls.iter().any(|call| line.starts_with(call))).count();
        let allocated = count(&["cuMemAlloc", "cuMemHostAlloc", "cuMemCreate", "cuMemHostRegister"]);
        assert_eq!(allocated, count(&["cuMemFree", "cuMemAddressFree", "cuMemHostUnregister"]), "{probe} leaks");
        write!(text, "{probe}\n{}", outline(&log)).unwrap();
    }
    text
}

#[test]
fn an_h100_gets_wgmma_and_no_kernel_reads_its_hosts_pageable_memory() {
    let calls = calls_of_every_probe("h100");
    assert!(calls.contains("wgmma_fp16 of sm_90a: 132×256") && !calls.contains("sm_12"), "{calls}");
    assert!(calls.contains("registered file") && calls.contains("cuCtxEnablePeerAccess"), "{calls}");
    insta::assert_snapshot!("h100", calls);
}

#[test]
fn a_gb10_gets_the_fp4_module_and_reads_a_file_in_place() {
    let calls = calls_of_every_probe("gb10");
    assert!(calls.contains("mma_nvfp4 of sm_121a: 48×512") && !calls.contains("wgmma"), "{calls}");
    assert!(!calls.contains("registered file") && !calls.contains("sm_120a"), "{calls}");
    insta::assert_snapshot!("gb10", calls);
}

#[test]
fn only_unified_memory_is_read_where_the_host_has_it() {
    let sandbox = with_stand_in();
    for (card, verdict, path) in [("h100", "unsupported", "registered"), ("gb10", "verified", "mapped")] {
        on(&sandbox, card, "", "run memory --backend cuda -- --size 64KiB --seconds 1ns --metrics read,read_pageable");
        assert_eq!(sandbox.result("read_pageable", json!({}))["verdict"], verdict, "{card}");
        run_probe(&sandbox, card, "", "file_page").exits(0);
        sandbox.verified("resident_sequential", json!({"path": path}));
    }
}

#[test]
fn work_that_did_nothing_is_wrong_and_gives_no_number() {
    let sandbox = with_stand_in();
    for (card, (probe, _)) in ["h100", "gb10"].into_iter().flat_map(|card| PROBES.map(|probe| (card, probe))) {
        run_probe(&sandbox, card, "CUDA_WORK=none", probe).exits(1).says("Wrong answer");
        assert!(sandbox.read("calls.log").contains("cuLaunchKernel"), "{probe} on {card}");
        assert_eq!(sandbox.measured(), "", "{probe} on {card}");
        assert!(sandbox.records("measure").iter().all(|record| record["verified"] != true), "{probe} on {card}");
    }
}

/// A pause keeps the device busy while the host queues the timed launch, which is all that lies between the inner
/// events. The outer ones tell how long the batch waited for its turn.
#[test]
fn poisoning_and_checking_lie_outside_the_timed_part() {
    let sandbox = with_stand_in();
    on(&sandbox, "h100", "", "run memory --backend cuda -- --size 64KiB --seconds 1ns --metrics write").exits(0);
    let log = sandbox.read("calls.log");
    let calls = log.lines().map(|line| line.strip_prefix("cuLaunchKernel ").unwrap_or(line).split(' ').next().unwrap());
    let last_launch = "pause cuEventRecord cuMemsetD32Async cuMemsetD32Async pause cuEventRecord write_1 cuEventRecord \
                       read_8 cuEventRecord cuStreamSynchronize cuMemcpyDtoHAsync_v2 cuStreamSynchronize cuMemFree_v2";
    assert!(Vec::from_iter(calls).join(" ").contains(last_launch), "{log}");
}

#[test]
fn selftest_catches_every_fault_in_every_probe() {
    let (sandbox, line) = (with_stand_in(), "selftest --backend cuda --scratch-dir . --format json");
    // With a slowdown, `mma` would rest for hours between the launches of a burst. Without one, `concurrency` may find
    // that its two members did not overlap, and then has only its other cases.
    let found = on(&sandbox, "gb10", "", line).exits(0).json();
    let caught = found["cases"].as_array().unwrap().iter().filter(|case| case["caught"] == true);
    let probes: BTreeSet<_> = caught.map(|case| case["probe"].as_str().unwrap()).collect();
    // This also holds `PROBES` to the list of all that have an oracle. `kernel` needs a plan: see `own_kernel`.
    assert_eq!(probes, PROBES.map(|(probe, _)| probe).into_iter().chain(["kernel"]).collect());
}

#[test]
fn a_read_that_cannot_stay_in_l2_is_refused() {
    let line = "run memory --backend cuda --no-telemetry -- --metrics read_l2 --l2-size 25MiB";
    on(&with_stand_in(), "gb10", "", line).exits(1).says("from 16 KiB to 24 MiB here, and not 25 MiB");
}

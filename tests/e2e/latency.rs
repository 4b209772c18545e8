//! `pointer_chase` and `file_page` from the command line to the report, on the CPU and on lavapipe.

use serde_json::json;

use crate::sandbox::Sandbox;

const FILE: &str = "--size 3MiB --seconds 2ms";
const RESIDENT: [&str; 3] = ["resident_sequential", "resident_random", "resident_again"];
const COLD: [&str; 2] = ["cold_row", "cold_parallel"];

fn chase(backend: &str, memories: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let params = "--sizes 5000B,1MiB --tlb-size 2MiB --seconds 2ms";
    sandbox.run(&format!("run pointer_chase --backend {backend} --scratch-dir disk -- {params}")).exits(0);
    for (memory, order) in memories.iter().flat_map(|memory| [(memory, "random"), (memory, "sequential")]) {
        for size in [5000, 1 << 20] {
            sandbox.verified("latency", json!({"memory": memory, "order": order, "size": size, "stride": 128}));
        }
    }
    sandbox.verified("tlb_latency", json!({"size": 2 << 20, "stride": 256}));
    assert!(sandbox.read("runs/latest/report.md").contains("latency by size"));
    assert_eq!(sandbox.path("disk").read_dir().unwrap().count(), 0);
    sandbox
}

#[test]
fn the_cpu_walks_its_memory_and_a_file_and_says_what_it_lacks() {
    let sandbox = chase("cpu", &["device", "file"]);
    assert_eq!(sandbox.result("latency", json!({"memory": "pinned"}))["verdict"], "unsupported");
    assert_eq!(sandbox.result("latency_cycles", json!({}))["verdict"], "unsupported");
}

#[test]
fn lavapipe_walks_every_kind_of_memory_and_counts_cycles() {
    let sandbox = chase("vulkan", &["device", "pinned", "pageable", "file"]);
    sandbox.verified("latency_cycles", json!({"memory": "device", "order": "random", "size": 5000}));
}

#[test]
fn a_size_that_no_chain_fits_is_named_and_the_others_still_run() {
    let sandbox = Sandbox::new();
    let params = "--sizes 4KiB,64KiB --stride 4KiB --memory device --metrics latency --seconds 1ms";
    sandbox.run(&format!("run pointer_chase --backend cpu -- {params}")).exits(0);
    sandbox.verified("latency", json!({"size": 65536, "stride": 4096}));
    assert!(sandbox.result("latency", json!({"size": 4096}))["reason"].to_string().contains("two strides of 4 KiB"));
}

fn eviction(sandbox: &Sandbox) -> serde_json::Value {
    sandbox.records("feature").into_iter().find(|record| record["feature"] == "eviction").unwrap()
}

#[test]
fn a_file_is_read_resident_then_cold_then_resident_by_the_path_that_the_device_has() {
    for (backend, flag, resident, cold) in [
        ("cpu", "", "mapped", "mapped"),
        ("cpu", "--staged", "staged", "staged"),
        ("wgpu", "", "registered", "staged"),
        ("wgpu", "--staged", "staged", "staged"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("run file_page --backend {backend} --scratch-dir disk -- {FILE} {flag}")).exits(0);
        RESIDENT.iter().for_each(|metric| _ = sandbox.verified(metric, json!({"path": resident})));
        COLD.iter().for_each(|metric| _ = sandbox.verified(metric, json!({"path": cold})));
        let series: Vec<_> = sandbox.records("measure").into_iter().filter(|record| record["rep"].is_null()).collect();
        let order: Vec<_> = series.iter().map(|record| record["name"].as_str().unwrap()).collect();
        assert_eq!(order, [RESIDENT[0], RESIDENT[1], COLD[0], COLD[1], RESIDENT[2]]);
        assert_eq!(series[0]["series"]["work"].as_f64(), Some(1228.0 * 2560.0), "whole rows are counted");
        assert_eq!(eviction(&sandbox)["effect_observed"], true);
        assert_eq!(sandbox.path("disk").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_file_that_stays_in_memory_gives_no_cold_figure() {
    let sandbox = Sandbox::new();
    sandbox.write("small", [1; 4096]);
    sandbox.run(&format!("run file_page --backend cpu -- {FILE} --evict-file small")).exits(0);
    COLD.iter().for_each(|metric| assert!(sandbox.result(metric, json!({}))["median"].is_null()));
    assert_eq!(eviction(&sandbox)["effect_observed"], false);
    assert!(sandbox.summary()["findings"].to_string().contains("granted_without_effect"));
    sandbox.verified("resident_again", json!({}));
    sandbox
        .run(&format!("run file_page --backend cpu -- {FILE} --evict-file gone"))
        .exits(1)
        .says("gone cannot be read");
}

#[test]
fn tmpfs_is_refused_with_the_remedy() {
    let (sandbox, memory) = (Sandbox::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let line = format!("run file_page --backend cpu --scratch-dir {} -- {FILE}", memory.path().display());
    sandbox.run(&line).exits(1).says("is a tmpfs").says("--scratch-dir");
    assert_eq!(sandbox.measured(), "");
}

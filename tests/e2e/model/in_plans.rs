//! `model` in an entry: the ceiling as the declared figure, in the report, and in what reads a plan.

use serde_json::json;

use super::*;
use crate::cuda::{on, with_stand_in};
use crate::mock_server::{MockServer, STEADY};
use crate::rig::entry;

fn bench(more: &str) -> String {
    entry("bench", "head -n 4 bench.jsonl", &format!("read \"llama-bench\"\nmodel \"{FILE}\"\n{more}"))
}

fn plan(body: &str) -> Sandbox {
    with_model(Sandbox::with_plan("", body))
}

#[test]
fn the_ceiling_at_each_depth_is_declared_judged_and_plotted() {
    let sandbox = plan(&bench("model-bandwidth \"1520 GB/s\"\nexpect \"decode\" min=\"75%\""));
    sandbox.run("plan plan.kdl").exits(0);
    for depth in [0, 8192] {
        assert_near(&sandbox.result("decode", json!({"depth": depth}))["declared"], ceiling(1520.0, depth));
    }
    assert!(sandbox.result("prefill", json!({}))["declared"].is_null());
    let report = sandbox.read("runs/latest/report.md");
    assert!(report.contains("ceiling at the 1,520 GB/s that the plan gives"), "{report}");
    assert!(sandbox.read("runs/latest/plots/bench-decode-and-its-ceiling-by-depth.svg").contains("engine"));
    for run in ["runs/latest", "runs/latest/summary.json"] {
        sandbox.run(&format!("model {FILE} --bandwidth 1520GB/s --against {run}")).exits(0).says("90% of the ceiling");
    }
    // The run holds all that its ceilings need.
    std::fs::remove_file(sandbox.path(FILE)).unwrap();
    sandbox.run("report runs/latest").exits(0).says("90.0%");
}

#[test]
fn a_slow_engine_fails_and_one_over_the_ceiling_gets_only_a_note() {
    let sandbox =
        plan(&format!("var \"rate\" \"\"\n{}", bench("model-bandwidth \"${rate}\"\nexpect \"decode\" min=\"75%\"")));
    sandbox.run("plan plan.kdl --set rate=4701GB/s").exits(1).says("(29.1% of declared)");
    sandbox.run("plan plan.kdl --set rate=1000GB/s").exits(0).says("Above the model's ceiling");
    let findings = sandbox.summary()["findings"].clone();
    assert!(findings.as_array().unwrap().iter().all(|finding| finding["severity"] == "note"), "{findings}");
}

#[test]
fn the_bandwidth_is_the_run_s_own_and_an_entry_is_added_if_none_measures_it() {
    let sandbox = with_model(with_stand_in());
    sandbox.write("plan.kdl", bench(""));
    sandbox.run("plan plan.kdl --dry-run --only bench").exits(0).says("model-bandwidth/idle/r1");
    let dram = "probe \"memory\" id=\"dram\" { params size=\"96MiB\" metrics=\"read\" seconds=\"1ns\"; }";
    sandbox.write("plan.kdl", format!("defaults {{ repeats 1; }}\n{}{dram}", bench("")));
    on(&sandbox, "gb10", "", "plan plan.kdl --backend cuda --no-telemetry").exits(0);
    let (read, decode) = (sandbox.verified("read", json!({"memory": "dram"})), sandbox.result("decode", json!({})));
    assert_near(&decode["declared"], ceiling(read, 0));
    assert!(decode["declared_source"].as_str().unwrap().ends_with("that dram measured"));
    assert!(!sandbox.manifest().to_string().contains("model-bandwidth"));
}

#[test]
fn an_endpoint_s_depth_is_its_prompt_and_its_streams_share_the_weights() {
    let server = MockServer::start(STEADY);
    let sandbox = with_model(Sandbox::new());
    let toml = format!(
        "[defaults]\nbackend = \"cpu\"\nrepeats = 1\n[[probe]]\nname = \"endpoint\"\nmodel = \"{FILE}\"\n\
         model-cache = \"q8_0\"\nmodel-bandwidth = \"2 TB/s\"\nsweep = {{ concurrency = [1, 2] }}\n\
         params = {{ url = \"{}\", prompt-tokens = 1024, output-tokens = 8, requests = 1 }}\n",
        server.url
    );
    sandbox.write("plan.toml", toml);
    sandbox.run("plan plan.toml").exits(0);
    for streams in [1, 2] {
        let declared = &sandbox.result("decode", json!({"concurrency": streams}))["declared"];
        assert_near(declared, ceiling(2000.0, streams * 1024 * 17 / 32));
    }
}

#[test]
fn a_model_that_is_missing_or_is_not_the_engine_s_gives_no_ceiling() {
    let sandbox = plan(&bench("model-bandwidth \"1520 GB/s\""));
    sandbox.write("bench.jsonl", BENCH.replace("4517937152", "3000000000"));
    sandbox.run("plan plan.kdl").exits(0).says("llama-bench measured llama-8b-q4.gguf (2.79 GiB)");
    assert!(sandbox.result("decode", json!({}))["declared"].is_null());
    std::fs::remove_file(sandbox.path(FILE)).unwrap();
    sandbox.run("plan plan.kdl").exits(0).says("decode has no ceiling: cannot read");
}

#[test]
fn a_resumed_run_keeps_its_model() {
    let sandbox = plan(&(entry("first", crate::rig::HELD, "") + &bench("model-bandwidth \"1520 GB/s\"")));
    let running = sandbox.start_held("plan plan.kdl");
    running.signal(rustix::process::Signal::INT);
    running.finish().exits(130);
    sandbox.write("release", "");
    sandbox.run("resume runs/latest").exits(0);
    assert_near(&sandbox.result("decode", json!({"depth": 0}))["declared"], ceiling(1520.0, 0));
}

#[test]
fn check_refuses_a_model_that_would_do_nothing_and_diff_shows_a_change() {
    for (body, cause) in [
        (entry("a", "true", "model \"m\""), "this entry has none"),
        (entry("a", "true", "model-cache \"q8_0\""), "needs a model"),
        (bench("model-cache \"q9\""), "not a cache type"),
        (bench("").replace(FILE, "hf:a/b"), "does not use the network"),
        (bench("expect \"prefill\" min=\"75%\""), "a percentage of nothing"),
        ("probe \"file_load\" { model \"m\"; }".into(), "params model=PATH"),
    ] {
        let ran = Sandbox::with_plan("", &body).run("check plan.kdl").says(cause);
        assert_ne!(ran.code, Some(0));
    }
    let sandbox = Sandbox::new();
    sandbox.write("old.kdl", bench(""));
    sandbox.write("new.kdl", bench("model-cache \"q8_0\"").replace(FILE, "new.gguf"));
    sandbox.run("diff old.kdl new.kdl").says("new.gguf").says("model-cache");
}

#[test]
fn the_added_entry_runs_beside_a_server_that_holds_the_gpu() {
    let server = MockServer::start(STEADY);
    let params = format!("params url=\"{}\" output-tokens=8 requests=1", server.url);
    let sandbox = plan(&format!("probe \"endpoint\" {{ {params}; model \"{FILE}\"; }}"));
    sandbox.set_gpu(0, true, 40);
    // With so little above the floor, the array that fits stays in the cache.
    sandbox.set_available_gib(12.025);
    sandbox.run("plan plan.kdl --sysroot machine").exits(0).says("no read of this device's memory left the cache");
    assert_eq!(sandbox.result("read", json!({}))["entry"], "model-bandwidth");
    let decode = sandbox.result("decode", json!({}));
    assert!(decode["shared"] == false && decode["declared"].is_null() && decode["ceiling"]["depth"] == 512, "{decode}");
}

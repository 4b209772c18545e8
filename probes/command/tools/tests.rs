//! The readers against output that cannot be made here. `tests/e2e/tools.rs` runs the real programs.

use super::*;

macro_rules! sample {
    ($file:literal) => {
        include_str!(concat!("../../../tests/fixtures/output/", $file))
    };
}

/// The results of one metric, each as `CASE=VALUE`.
fn read(tool: Tool, output: &str, metric: &str) -> String {
    let results = definition(tool).results(output).unwrap().into_iter().filter(|result| result.metric == metric);
    let show =
        |it: Measured| it.case.values().map(|key| format!("{key},")).collect::<String>() + &format!("{:.2}", it.value);
    results.map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_definition_reads_and_its_results_name_its_metrics() {
    for tool in Tool::VARIANTS {
        let own: Definition = toml::from_str(text_of(*tool)).unwrap_or_else(|error| panic!("{tool}: {error}"));
        assert!(own.result.iter().all(|rule| own.metric.contains_key(&rule.metric)) && !own.rows.is_empty(), "{tool}");
    }
}

#[test]
fn nccl_tests_gives_each_size_and_its_own_check() {
    let (nccl, output) = (definition(Tool::NcclTests), sample!("nccl-tests.txt"));
    assert_eq!(
        read(Tool::NcclTests, output, "latency"),
        "out,16384,38.20 in,16384,37.90 out,65536,66.10 in,65536,65.40 out,268435456,11326.40 in,268435456,11374.40"
    );
    assert!(read(Tool::NcclTests, &output.replace("11326.4", "1.2e+07"), "latency").contains(",12000000.00"));
    assert!(nccl.has_checked(output) && nccl.wrong_data_in(output).is_none());
    assert!(!nccl.has_checked(&output.replace("       0", "     N/A")));
    for wrong in [output.replace("0.99       0", "0.99      12"), output.replace("23.60       0", "23.60       3")] {
        assert!(nccl.wrong_data_in(&wrong).is_some());
    }
    assert!(nccl.error_in("spark-a: Test NCCL failure common.cu:1213 'unhandled system error'").is_some());
    assert_eq!(version("mpirun", output).unwrap().version, "2.17.6 with NCCL 22803");
}

#[test]
fn perftest_is_read_in_either_of_its_units() {
    let output = sample!("ib_write_bw.txt");
    assert_eq!(read(Tool::Perftest, output, "bandwidth"), "65536,95.24");
    let binary = output.replace("Gb/sec", "MB/sec").replace("95.24", "11353.49");
    assert_eq!(read(Tool::Perftest, &binary, "bandwidth"), "65536,95.24");
    let latency = |metric| read(Tool::Perftest, sample!("ib_write_lat.txt"), metric);
    assert_eq!(
        ["latency", "latency_mean", "latency_p99", "bandwidth"].map(latency),
        ["2,1.47", "2,1.50", "2,1.93", ""]
    );
}

#[test]
fn vllm_bench_fails_if_any_request_did() {
    let (vllm, output) = (definition(Tool::VllmBench), sample!("vllm-bench-serve.txt"));
    assert_eq!(read(Tool::VllmBench, output, "throughput"), "640.00");
    assert_eq!(read(Tool::VllmBench, output, "ttft"), "mean,210.50 median,180.25 p99,900.00");
    assert!(vllm.error_in(output).is_none());
    assert!(vllm.error_in(&output.replace("                         0\n", "                         7\n")).is_some());
    let offline = "Throughput: 5.10 requests/s, 3264.00 total tokens/s, 652.80 output tokens/s";
    assert_eq!(read(Tool::VllmBench, offline, "throughput"), "652.80");
    let latency = "Avg latency: 1.25 seconds\n50% percentile latency: 1.2 seconds";
    assert_eq!(read(Tool::VllmBench, latency, "latency"), "mean,1250.00 median,1200.00");
}

#[test]
fn a_csv_cell_may_hold_a_line_break_and_a_log_line_a_quote() {
    let rows = ["\"two\r\nlines\",0,128,0,30.5", "loading,\"model", "", "\"one\",0,128,4096,20.5"];
    let output = format!("cpu_info,n_prompt,n_gen,n_depth,avg_ts\r\n{}\r\n", rows.join("\r\n"));
    let rates = definition(Tool::LlamaBench).results(&output).unwrap();
    assert_eq!(rates.iter().map(|rate| rate.value).collect::<Vec<_>>(), [30.5, 20.5]);
}

#[test]
fn a_version_is_found_where_a_program_prints_one() {
    for (program, output, expected) in [
        ("llama-bench", "build: 3c585b3 (9222)", Some("llama.cpp build 9222 (3c585b3)")),
        ("", "b9222-3c585b3", Some("llama.cpp build 9222 (3c585b3)")),
        ("", "vllm-0.14.1-abcdef", Some("vLLM 0.14.1")),
        ("./bin/bench", "bench version 1.2.3\n", Some("bench 1.2.3")),
        ("./bench.sh", "CUDA version 12.4\nbench v2.1.0", Some("bench.sh 2.1.0")),
        ("./bench", "12 tokens/s", None),
    ] {
        assert_eq!(version(program, output).map(|it| format!("{} {}", it.tool, it.version)).as_deref(), expected);
    }
}

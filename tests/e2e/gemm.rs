//! The `gemm` probe on the stand-in driver and cuBLASLt, and what reports make of sparse and library rates.

use serde_json::json;

use crate::cuda::{on, with_stand_in};
use crate::sandbox::{Ran, Sandbox};
use crate::staged::Staged;

const BRIEF: &str = "--search 1ns --seconds 1ns --burst 1ns";
/// A driver of CUDA 12 cannot run the stand-in's `libcublasLt.so.13`, and nothing else is to be found.
const NO_LIBRARY: &str = "CUDA_VERSION=12020 PATH=. HOME=. CUDA_HOME=. VIRTUAL_ENV=. CONDA_PREFIX=.";

fn write_model(sandbox: &Sandbox) {
    let config = json!({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16", "vocab_size": 100,
        "num_hidden_layers": 3, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1,
    });
    sandbox.write("small/config.json", config.to_string());
}

fn run_gemm(sandbox: &Sandbox, card: &str, settings: &str, params: &str) -> Ran {
    on(sandbox, card, settings, &format!("run gemm --backend cuda --no-telemetry -- {BRIEF} {params}"))
}

#[test]
fn without_the_library_it_is_unsupported_and_a_python_environments_copy_will_do() {
    let sandbox = with_stand_in();
    let gemm = r#"probe "gemm" { params formats="bf16" shapes="8x8x32" search="1ns" seconds="1ns" burst="1ns"; }"#;
    let memory = r#"probe "memory" { params size="64KiB" seconds="1ns" metrics="read"; }"#;
    sandbox.write("plan.kdl", format!("defaults {{ backend \"cuda\"; repeats 1; }}\n{memory}\n{gemm}"));
    on(&sandbox, "h100", NO_LIBRARY, "plan plan.kdl --no-telemetry").exits(0).says("Passed: ");
    assert!(sandbox.result("throughput", json!({}))["reason"].as_str().unwrap().contains("has PyTorch"));

    let wheel = sandbox.path("venv/lib/python3.12/site-packages/nvidia/cublas/lib");
    std::fs::create_dir_all(&wheel).unwrap();
    std::os::unix::fs::symlink(sandbox.path("libcuda.so.1"), wheel.join("libcublasLt.so.12")).unwrap();
    on(&sandbox, "h100", &format!("{NO_LIBRARY} VIRTUAL_ENV=venv"), "plan plan.kdl --no-telemetry").exits(0);
    sandbox.verified("throughput", json!({"shape": "8x8x32", "data": "normal", "window": "sustained"}));
}

/// The rows are odd, the columns end inside a vector, and nvfp4's scales cross a tile in both directions.
#[test]
fn every_format_is_right_at_an_awkward_shape_and_wrong_without_its_last_step() {
    let (sandbox, params) = (with_stand_in(), "--shapes 3x133x96 --size 64KiB --windows burst");
    for (settings, code, verdict) in [("", 0, "verified"), ("CUBLAS_FAULT=last_step", 1, "wrong")] {
        for data in ["normal", "integers"] {
            run_gemm(&sandbox, "gb10", settings, &format!("{params} --data {data}")).exits(code);
            let summary = sandbox.summary();
            let verdicts = summary["results"].as_array().unwrap().iter().map(|result| &result["verdict"]);
            assert_eq!(Vec::from_iter(verdicts), [verdict; 6], "{data}");
        }
    }
    sandbox.run("report runs/latest").says("are not the exact sum, the first in row 0").says("suspect echolock");
    sandbox.run("report runs/latest").says("**Health:** In doubt").says("echolock share");
    run_gemm(&sandbox, "h100", "", &format!("{params} --formats nvfp4,fp8")).exits(0);
    assert_eq!(sandbox.result("throughput", json!({"format": "nvfp4"}))["verdict"], "unsupported");
}

#[test]
fn a_few_missing_terms_are_caught_where_the_bound_on_normal_data_would_pass_them() {
    // At this depth the bound is at least 27, and the 16 missing terms have a standard deviation of 4.
    let (sandbox, params) = (with_stand_in(), "--shapes 2x16x8192 --size 16KiB --formats fp8 --data normal");
    run_gemm(&sandbox, "h100", "CUBLAS_FAULT=last_step", params).exits(1).says("are not the exact sum");
    sandbox.run("report runs/latest").says("**Health:** Not healthy");
}

#[test]
fn the_searches_take_the_fastest_algorithm_and_the_highest_rate() {
    let sandbox = with_stand_in();
    run_gemm(&sandbox, "h100", "", "--formats fp16 --shapes best --size 40KiB --data integers --windows burst")
        .exits(0);
    let searches = sandbox.records("search");
    // The stand-in's products have a fixed cost, so the largest is the most efficient, though it takes the longest.
    assert_eq!([&searches[0]["chosen"], &searches[1]["chosen"]], ["64x64x128", "suggestion 2"]);
    sandbox.verified("throughput", json!({"shape": "best"}));
    sandbox.run("report runs/latest").says("In fp16, the best of 15 shapes that fit in 40 KiB was 64x64x128.");
}

#[test]
fn a_models_prefill_is_its_tokens_over_the_time_of_its_products() {
    let sandbox = with_stand_in();
    write_model(&sandbox);
    run_gemm(&sandbox, "h100", "", "--model small/config.json --tokens 8 --formats bf16 --data normal --windows burst")
        .exits(0);
    let median = |metric, shape: &str| sandbox.result(metric, json!({"shape": shape}))["median"].as_f64().unwrap();
    let seconds = |[n, k]: [u32; 2]| f64::from(2 * 8 * n * k) / median("throughput", &format!("8x{n}x{k}")) / 1e12;
    let layer: f64 = [[64, 32], [32, 32], [96, 32], [32, 48]].map(seconds).iter().sum();
    assert!((median("prefill", "small") * 3.0 * layer / 8.0 - 1.0).abs() < 1e-9);

    run_gemm(&sandbox, "h100", "", "--shapes 512x4096").exits(2).says("such as 512x4096x4096");
    run_gemm(&sandbox, "h100", "", "--model absent.gguf").says("absent.gguf");
}

/// A run with a read, `mma` at these dense and sparse rates, and perhaps `gemm`.
fn stage((name, sm): (&str, u32), format: &str, mma: [f64; 2], gemm: Option<f64>) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut run = Staged::new(sandbox.path("a"), name, 1);
    run.manifest["devices"][0]["sm"] = json!(sm);
    run.results("dram", &[("read", "GB/s", vec![245.0])]).entry("mma", "mma", json!({}));
    run.step("mma", "idle", 1, |run| {
        let mut tags = json!({"format": format, "instruction": "mma.sync", "window": "burst"});
        run.series("throughput", "TFLOPS", &tags, &mma[..1]);
        tags["sparsity"] = json!("2:4");
        run.series("throughput", "TFLOPS", &tags, &mma[1..]);
    });
    if let Some(rate) = gemm {
        let tags = json!({"format": format, "shape": "8192x8192x8192", "data": "normal", "window": "burst"});
        run.entry("gemm", "gemm", json!({}))
            .step("gemm", "idle", 1, |run| run.series("throughput", "TFLOPS", &tags, &[rate]));
    }
    run.save();
    sandbox
}

fn matrix_rate_of_model(sandbox: &Sandbox) -> serde_json::Value {
    write_model(sandbox);
    sandbox.run("model small/config.json --from a --format json").exits(0).json()["matrix_rate"]["value"].clone()
}

#[test]
fn a_gb10_is_told_whether_it_reaches_its_petaflop_and_no_ceiling_is_sparse() {
    let sandbox = stage(("NVIDIA GB10", 121), "nvfp4", [500.0, 1010.0], None);
    let report = sandbox.run("report a --format html").says("Matrix work in nvfp4 runs at 500 TFLOPS in a burst");
    report
        .says("Sparse nvfp4 reaches 1,010 TFLOPS in a burst, 101% of the 1,000 that the board is sold as.")
        .says("nvfp4 500 from");
    let typical = sandbox.run("report a --format json").json()["results"].as_array().unwrap()[1..].to_vec();
    assert_eq!([&typical[0]["typical"]["low"], &typical[1]["typical"]["low"]], [498.0, 1022.0]);

    let sandbox = stage(("NVIDIA GB10", 121), "bf16", [120.0, 240.0], Some(95.0));
    assert_eq!(matrix_rate_of_model(&sandbox), 120.0);
}

#[test]
fn where_mma_is_not_the_peak_the_report_and_the_prefill_ceiling_take_the_librarys_rate() {
    let sandbox = stage(("NVIDIA Thor", 110), "bf16", [60.0, 120.0], Some(130.0));
    let report = sandbox.run("report a").says("273. Whole products in bf16 through cuBLASLt reach up to 130 TFLOPS");
    report.says("The rates of mma are not this device's peak, which needs tcgen05.");
    assert_eq!(matrix_rate_of_model(&sandbox), 130.0);

    let sandbox = stage(("NVIDIA Thor", 110), "bf16", [60.0, 120.0], None);
    sandbox.run("report a").says("echolock run gemm");
    assert_eq!(matrix_rate_of_model(&sandbox), json!(null));

    let sandbox = with_stand_in();
    write_model(&sandbox);
    let answer = on(&sandbox, "thor", NO_LIBRARY, "model small/config.json --backend cuda --size 64KiB").exits(0);
    answer.says("The matrix rate could not be measured: cuBLASLt was not found");
}

//! The `decode` probe on the CPU and on lavapipe. `cuda.rs` has it on the stand-in driver.

use serde_json::json;

use crate::model_files::published;
use crate::sandbox::Sandbox;

const BRIEF: &str = "--size 64KiB --seconds 1ns";

#[test]
fn every_fault_is_caught_in_every_format() {
    for backend in ["cpu", "wgpu"] {
        let found = Sandbox::new().run(&format!("selftest decode --backend {backend} --format json")).exits(0).json();
        let caught = |case: &&serde_json::Value| case["metric"] == "tokens" && case["caught"] == true;
        assert_eq!(found["cases"].as_array().unwrap().iter().filter(caught).count(), 7 * 4, "{backend}");
    }
}

#[test]
fn a_models_own_file_gives_the_shapes_and_the_bytes() {
    let sandbox = Sandbox::new();
    published::small().write(sandbox.path("small.gguf"));
    sandbox.run(&format!("run decode --backend cpu -- --model small.gguf --depths 0,512 {BRIEF}")).exits(0);
    let answer = sandbox.run("model small.gguf --bandwidth 10GB/s --depth 0,512 --format json");
    let answer = answer.exits(0).json();
    for (index, depth) in [0, 512].into_iter().enumerate() {
        let median = |metric| sandbox.verified(metric, json!({"shape": "small", "depth": depth}));
        let counted = answer["depths"][index]["bytes_per_token"].as_f64().unwrap();
        let replayed = 1e9 * median("bandwidth") / median("tokens");
        assert!((replayed / counted - 1.0).abs() < 0.01, "{replayed} bytes were replayed, of {counted}");
    }
}

#[test]
fn a_file_is_told_from_a_built_in_shape_and_what_is_not_exact_is_said() {
    let sandbox = Sandbox::new();
    published::small().write(sandbox.path("tiny.gguf"));
    let line = format!("run decode --backend cpu -- --model tiny.gguf --shapes tiny --formats Q4_K {BRIEF}");
    sandbox.run(&line).exits(0).says("rows of 1184 weights are replayed as the same bytes in rows of 1280");
    for shape in ["tiny", "tiny (file)"] {
        sandbox.verified("tokens", json!({"shape": shape}));
        assert_eq!(sandbox.result("share", json!({"shape": shape}))["verdict"], "unsupported");
    }
}

#[test]
fn a_file_that_is_no_model_fails_the_step_with_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.gguf", "GGUF\x03\0\0\0");
    sandbox.run(&format!("run decode --backend cpu -- --model cut.gguf {BRIEF}")).exits(1).says("cut.gguf");
    assert_eq!(sandbox.measured(), "");
}

#[test]
fn a_model_that_does_not_fit_is_refused_before_anything_is_made() {
    let line = format!("run decode --backend cpu -- --shapes llama-3.1-8b --depths 16000000 {BRIEF}");
    Sandbox::new().run(&line).exits(3).says("TiB");
}

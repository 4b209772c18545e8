//! What the command says of a model, and where it takes the hardware's figures from.

use serde_json::json;

use super::*;
use crate::cuda::{on, with_stand_in};
use crate::staged::Staged;

const MIXTRAL: &str = r#"{"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000, "max_position_embeddings": 32768,
    "num_local_experts": 8, "num_experts_per_tok": 2, "tie_word_embeddings": false, "torch_dtype": "bfloat16"}"#;

#[test]
fn the_ceiling_is_the_bandwidth_over_the_bytes_at_each_depth() {
    let sandbox = with_model(Sandbox::new());
    let ask =
        |more: &str| sandbox.run(&format!("model {FILE} --bandwidth 240GB/s --format json {more}")).exits(0).json();
    let answer = ask("--depth 0,32k");
    assert_eq!((&answer["architecture"], &answer["tensor_bytes"]), (&json!("llama"), &json!(TENSOR_BYTES)));
    for (at, depth) in answer["depths"].as_array().unwrap().iter().zip([0, 32_768]) {
        assert_eq!([&at["depth"], &at["bytes_per_token"]], [depth, TOKEN_BYTES + depth * CACHE_BYTES]);
        assert_eq!([&at["head_bytes"], &at["cache_bytes"]], [HEAD_BYTES, depth * CACHE_BYTES]);
        assert_near(&at["ceiling_tokens_per_s"], ceiling(240.0, depth));
        assert!(at["prefill_ceiling_tokens_per_s"].is_null());
    }
    assert!(answer["fits"].is_null() && answer["bandwidth"]["origin"] == "flag");
    assert_eq!(ask("--depth 32 --cache-type q8_0")["depths"][0]["cache_bytes"], 17 * CACHE_BYTES);
    // Two operations for each of the layers' weights, and for each of a query's 8,192 products with 256.5 positions.
    let flops = 2.0 * 32.0 * (218_103_808.0 + 8192.0 * 256.5);
    assert_near(&ask("--flops 100TFLOPS")["depths"][0]["prefill_ceiling_tokens_per_s"], 100e12 / flops);
}

#[test]
fn it_says_whether_the_model_fits_and_up_to_what_context() {
    let sandbox = with_model(Sandbox::new());
    let ask = |memory: &str| sandbox.run(&format!("model {FILE} --bandwidth 1TB/s --memory {memory}")).exits(0);
    ask("4GiB").says("It does not fit in 4 GiB: its tensors alone take 4.21 GiB");
    ask(&format!("{}B", TENSOR_BYTES + 5000 * CACHE_BYTES))
        .says("up to a context of 5,000 tokens")
        .says("does not fit");
    ask("80GiB").says("all of its trained context of 131,072 tokens");
}

#[test]
fn a_board_gives_what_its_owners_measure_and_shows_the_declared_figure_beside_it() {
    let sandbox = with_model(Sandbox::new());
    insta::assert_snapshot!("board", sandbox.run(&format!("model {FILE} --board DGX-Spark")).exits(0).stdout);
    sandbox.run(&format!("model {FILE} --board gb11")).exits(2).says("gb10, jetson-orin");
}

#[test]
fn a_batch_of_a_model_with_experts_has_a_range() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", MIXTRAL);
    let line = "model config.json --quant q8_0 --bandwidth 240GB/s --depth 0 --batch 1,4";
    let answer = sandbox.run(&format!("{line} --format json")).exits(0).json();
    let experts = 32 * 2 * 3 * 4096 * 14_336 / 32 * 34u64;
    let (token, [one, four]) = (&answer["depths"][0], [0, 1].map(|at| &answer["batches"][at]));
    let bytes = token["bytes_per_token"].as_f64().unwrap();
    assert_eq!(
        (&token["experts_bytes"], &one["low_ceiling_tokens_per_s"]),
        (&json!(experts), &token["ceiling_tokens_per_s"])
    );
    assert_near(&four["high_ceiling_tokens_per_s"], 4.0 * 240e9 / bytes);
    assert_near(&four["low_ceiling_tokens_per_s"], 4.0 * 240e9 / (bytes + 3.0 * experts as f64));
    sandbox.run(line).exits(0).says("2 of 8 experts").says("A range runs from");
    // A prompt of 512 tokens may read all 8 experts, where one token reads 2.
    let line = format!("{line} --flops 100TFLOPS");
    let low = &sandbox.run(&format!("{line} --format json")).exits(0).json()["depths"][0];
    assert_near(&low["low_prefill_ceiling_tokens_per_s"], 512.0 * 240e9 / (bytes + 3.0 * experts as f64));
    sandbox.run(&line).exits(0).says("a prompt reads most of the experts");
}

#[test]
fn what_is_not_understood_is_named_and_stays_text() {
    let sandbox = Sandbox::new();
    write_model(&sandbox, &["odd\x1b[31m"]);
    let ran = sandbox.run(&format!("model {FILE} --board h100")).exits(0).says("Not understood: the tensors `odd");
    assert!(!ran.stdout.contains('\x1b'));
}

#[test]
fn by_default_the_device_is_measured_and_wrong_work_gives_no_ceiling() {
    let sandbox = with_model(with_stand_in());
    let line = format!("model {FILE} --backend cuda --size 64KiB --format json");
    let answer = on(&sandbox, "gb10", "", &line).exits(0).json();
    assert!(["bandwidth", "matrix_rate", "memory"].iter().all(|figure| answer[figure]["origin"] == "measured"));
    assert_near(
        &answer["depths"][0]["ceiling_tokens_per_s"],
        ceiling(answer["bandwidth"]["value"].as_f64().unwrap(), 0),
    );
    assert_eq!(answer["declared_bandwidth"]["value"], 273.0);
    assert!(
        answer["caveats"].to_string().contains("small enough for the device's cache") && answer["fits"].is_boolean()
    );
    assert_eq!(on(&sandbox, "gb10", "CUDA_WORK=none", &line).exits(1).says("gave a wrong answer").stdout, "");
    sandbox
        .run(&format!("model {FILE} --backend cpu --size 1MiB"))
        .exits(0)
        .says("measured here on cpu")
        .says("not a GPU");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_run_gives_its_bandwidth_and_what_the_decode_probe_reached_for_this_model() {
    let sandbox = with_model(Sandbox::new());
    let mut run = Staged::new(sandbox.path("run"), "NVIDIA H200", 1);
    run.entry("dram", "memory", json!({})).step("dram", "idle", 1, |run| {
        run.series("read", "GB/s", &json!({"memory": "dram"}), &[4700.0; 3]);
        run.series("read", "GB/s", &json!({"memory": "cache"}), &[9000.0; 3]);
    });
    let (own, other) = (format!("/gone/{FILE}"), "/gone/other.gguf".to_owned());
    // The last is of a file that had this name, and half the size.
    for (id, path, rate, size) in [("own", &own, 400.0, 1.0), ("other", &other, 999.0, 1.0), ("old", &own, 800.0, 0.5)]
    {
        run.entry(id, "decode", json!({"points": [{"swept": {}, "params": {"model": path}}]}));
        run.step(id, "idle", 1, |run| {
            run.series("tokens", "tok/s", &json!({"depth": 0}), &[rate; 3]);
            run.series("bandwidth", "GB/s", &json!({"depth": 0}), &[rate * size * TOKEN_BYTES as f64 / 1e9; 3]);
        });
    }
    run.save();
    let line = format!("model {FILE} --from run --against bench.jsonl");
    let answer = sandbox.run(&format!("{line} --format json")).exits(0).json();
    assert_near(&answer["depths"][0]["ceiling_tokens_per_s"], ceiling(4700.0, 0));
    assert_eq!((&answer["bandwidth"]["origin"], &answer["reached"][0]["tokens_per_s"]), (&json!("run"), &json!(400.0)));
    sandbox.run(&line).exits(0).says("29% of the ceiling and 81% of what this hardware really reaches");
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    let sandbox = with_model(Sandbox::new());
    sandbox.run("run command --backend cpu -- true").exits(0);
    for (line, cause) in [
        ("gone.gguf".to_owned(), "cannot read gone.gguf"),
        (format!("{FILE} --bandwidth 240"), "has no unit"),
        (format!("{FILE} --bandwidth 0GB/s"), "more than zero"),
        (format!("{FILE} --bandwidth 1GB/s --board gb10"), "cannot be used with"),
        (format!("{FILE} --board gb10 --backend cpu"), "cannot be used with"),
        (format!("{FILE} --depth deep"), "whole number of tokens"),
        (format!("{FILE} --depth 0,32,768"), "may be one depth or two: write 32768"),
        (format!("{FILE} --depth 4,096"), "no comma in it"),
        ("Qwen/Qwen3-8B".into(), "For the model hub, write hf:Qwen/Qwen3-8B"),
        (format!("{FILE} --quant q4_k"), "only for a config.json"),
        (format!("{FILE} --from runs/latest"), "has no read of the device's memory"),
        (format!("{FILE} --against runs/latest"), "no decode or prefill rate"),
        (format!("{FILE} --against gone"), "gone: No such file"),
    ] {
        sandbox.run(&format!("model {line}")).exits(2).says(cause);
    }
}

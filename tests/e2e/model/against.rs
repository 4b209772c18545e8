//! `--against`, on llama-bench's output.

use serde_json::Value;

use super::*;
use crate::sandbox::Ran;

const TABLE: &str = "ggml_cuda_init: found 1 CUDA devices:
| model                          |       size |     params | backend    | ngl | fa |            test |                  t/s |
| ------------------------------ | ---------: | ---------: | ---------- | --: | -: | --------------: | -------------------: |
| llama 8B Q4_0                  |   4.21 GiB |     8.03 B | CUDA       |  -1 |  1 |          pp2048 |    11448.96 ± 745.00 |
| llama 8B Q4_0                  |   4.21 GiB |     8.03 B | CUDA       |  -1 |  1 |            tg64 |        323.97 ± 1.84 |
| llama 8B Q4_0                  |   4.21 GiB |     8.03 B | CUDA       |  -1 |  1 |    tg64 @ d8192 |        274.52 ± 1.10 |
| llama 8B BF16                  |  14.96 GiB |     8.03 B | CUDA       |  -1 |  1 |            tg64 |        210.62 ± 0.50 |

build: 3c585b3 (9222)
";

fn against(output: impl AsRef<[u8]>, more: &str) -> Ran {
    let sandbox = with_model(Sandbox::new());
    sandbox.write("output", output);
    sandbox.run(&format!("model {FILE} --against output {more}"))
}

#[test]
fn each_form_of_the_output_gives_the_same_shares_and_other_models_are_left_out() {
    let rows: Vec<Value> = BENCH.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let fields = ["model_filename", "model_size", "n_prompt", "n_gen", "n_depth", "avg_ts"];
    let cells = |row: &Value| fields.map(|field| format!("\"{}\"", row[field].to_string().trim_matches('"'))).join(",");
    let csv = rows.iter().fold(fields.join(","), |csv, row| format!("{csv}\r\n{}", cells(row)));
    let from_powershell = format!("\u{feff}{TABLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = serde_json::to_vec_pretty(&rows).unwrap();
    for output in [BENCH.into(), json, csv.replace(',', ";").into(), csv.into(), TABLE.into(), from_powershell] {
        let found = &against(output, "--bandwidth 4701GB/s --format json").exits(0).json()["against"];
        assert_near(&found["share_of_ceiling"], 323.97 / ceiling(4701.0, 0));
        assert_near(&found["results"][1]["share_of_ceiling"], 274.52 / ceiling(4701.0, 8192));
        assert!(found["results"][2]["metric"] == "prefill" && found["left_out"] != 0, "{found}");
    }
}

#[test]
fn it_ends_in_one_sentence_and_over_the_ceiling_is_only_a_question() {
    for (bandwidth, sentence) in [
        ("4701GB/s", "324 tok/s, 29% of the ceiling, so tuning can still pay, with at most 3.4 times the rate."),
        ("1520GB/s", "90% of the ceiling, so tuning has little left to gain"),
        ("1000GB/s", "137% of the ceiling: does it decode speculatively"),
    ] {
        let printed = against(BENCH, &format!("--bandwidth {bandwidth}")).exits(0).stdout;
        assert!(printed.lines().last().unwrap().contains(sentence), "{printed}");
    }
}

#[test]
fn the_cache_is_the_one_that_llama_bench_used() {
    let output = BENCH.replace("\"f16\"", "\"q8_0\"");
    let found = against(output, "--bandwidth 4701GB/s --format json").exits(0).json();
    assert_near(&found["against"]["results"][1]["ceiling_tokens_per_s"], ceiling(4701.0, 8192 * 17 / 32));
}

#[test]
fn output_of_another_model_is_noticed() {
    let other: String = BENCH.split_inclusive('\n').skip(4).collect();
    against(&other, "--board h100").exits(0).says("of another model, llama-8b-bf16.gguf (14.96 GiB)");
    assert!(against(&other, "--board h100 --format json").json()["against"]["share_of_ceiling"].is_null());
    against(BENCH.replace("4517937152", "3000000000"), "--board h100").exits(2).says("of other models than this one");
    against("[\n  {\n    \"avg_ts\": 3", "--board h100").exits(2).says("its JSON is cut short");
    against(&BENCH[..BENCH.len() - 200], "--board h100").exits(2).says("output: ");
}

#[test]
fn a_config_takes_only_the_tests_of_its_quantisation() {
    let sandbox = with_model(Sandbox::new());
    let config = r#"{"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "torch_dtype": "bfloat16"}"#;
    sandbox.write("config.json", config);
    for (quant, rate) in [("q4_k", "324 tok/s"), ("bf16", "210.6 tok/s")] {
        let line = format!("model config.json --quant {quant} --board h100 --against bench.jsonl");
        sandbox.run(&line).exits(0).says(&format!("The engine decodes {rate}")).says("Left out: 4 results");
    }
}

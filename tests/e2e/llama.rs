//! The real llama.cpp, with a small model of random weights.

use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::lan::{PATH, on_own_network};
use crate::model_files::gguf::{F32, array, string};
use crate::model_files::published;
use crate::sandbox::{Ran, Sandbox, tools};

/// The built-in plan, cut down to the model here.
pub const SMALL: &str =
    "--set short=96 --set long=128 --set output=8 --set context=1024 --set memory=100MiB --set bandwidth=1TB/s";
const WORDS: u64 = 1000;
/// `<unk>`, `<s>`, `</s>` and the 256 bytes, which come before the words.
const SPECIAL: u64 = 259;
const WIDTH: u64 = 512;
const LAYERS: u64 = 4;

/// A llama model in GGUF. It only ever picks whole words, so its output is valid UTF-8.
fn model() -> Vec<u8> {
    let (i32_type, f32_type, text_type, list_type) = (5, 6, 8, 9);
    let list = |kind, item: &dyn Fn(u64) -> Vec<u8>| {
        array(kind, SPECIAL + WORDS, &(0..SPECIAL + WORDS).flat_map(item).collect::<Vec<_>>())
    };
    let token = |id: u64| match id {
        0..3 => (["<unk>", "<s>", "</s>"][id as usize].to_owned(), if id == 0 { 2i32 } else { 3 }),
        3..SPECIAL => (format!("<0x{:02X}>", id - 3), 6),
        _ => (format!("▁w{id}"), 1),
    };
    let mut model = published::llama(F32, [LAYERS, WIDTH, SPECIAL + WORDS, 8192], [8, 8], WIDTH);
    model.raw("tokenizer.ggml.model", text_type, string("llama"));
    model.raw("tokenizer.ggml.tokens", list_type, list(text_type, &|id| string(&token(id).0)));
    model.raw("tokenizer.ggml.scores", list_type, list(f32_type, &|_| vec![0; 4]));
    model.raw("tokenizer.ggml.token_type", list_type, list(i32_type, &|id| token(id).1.to_le_bytes().to_vec()));

    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..1 << 16).flat_map(|_| (rng.f32() * 0.4 - 0.2).to_le_bytes()).collect();
    let (mut file, row_bytes) = (model.header().0, 4 * WIDTH as usize);
    for (name, shape, _) in &model.tensors {
        // Every row is of `WIDTH` floats. The head's rows for the special tokens are zero.
        let zero_rows = if name == "output.weight" { SPECIAL } else { 0 };
        file.resize(file.len() + row_bytes * zero_rows as usize, 0);
        for _ in zero_rows..shape.iter().product::<u64>() / WIDTH {
            file.extend_from_slice(&noise[4 * rng.usize(..60_000)..][..row_bytes]);
        }
    }
    file
}

/// Puts llama.cpp into the folder `bin`, and `model.gguf` beside that. llama.cpp gets one thread: its threads spin while
/// they wait for one another, which is very slow beside other tests.
pub fn install(sandbox: &Sandbox) {
    sandbox.write("model.gguf", model());
    let real = tools().join("llama/bin");
    assert!(real.is_dir(), "llama.cpp is not installed: run tests/setup, with micromamba");
    for name in ["llama-bench", "llama-server"] {
        sandbox.program(&format!("bin/{name}"), &format!("exec '{}/{name}' -t 1 \"$@\"", real.display()));
    }
}

fn with_llama(sandbox: &Sandbox, line: &str) -> Ran {
    install(sandbox);
    let mut command: Command = sandbox.command(&line.split_whitespace().collect::<Vec<_>>());
    Ran::of(command.env("PATH", format!("{}:{PATH}", sandbox.path("bin").display())))
}

#[test]
fn the_decode_rate_agrees_with_the_server_s_own_timings() {
    on_own_network(|| {
        // Its clock starts at the first token, so that one is not counted.
        let timings = Regex::new(r"  eval time = +([0-9.]+) ms / +400 tokens").unwrap();
        for api in ["chat", "completions"] {
            let body = format!(
                r#"service "llama" {{
                    run "llama-server" "-m" "model.gguf" "--port" "8080" "-c" "2048"
                    ready http="http://127.0.0.1:8080/health"
                }}
                probe "endpoint" {{ with "llama"; params url="http://127.0.0.1:8080" prompt-tokens=256 output-tokens=400 api="{api}"; }}"#
            );
            let sandbox = Sandbox::with_plan("", &body);
            with_llama(&sandbox, "plan plan.kdl").exits(0).says("Passed");
            let log = sandbox.records("output").pop().unwrap()["text"].as_str().unwrap().to_owned();
            let mut own: Vec<_> = timings.captures_iter(&log).map(|it| 399e3 / it[1].parse::<f64>().unwrap()).collect();
            own.sort_by(f64::total_cmp);
            assert_eq!(own.len(), 3, "{log}");
            let measured = sandbox.medians("decode")[0];
            eprintln!("{api}: {measured} tok/s, and {} by the server's timings", own[1]);
            assert!((measured / own[1] - 1.0).abs() < 0.03, "{measured} against {own:?}");
            assert!(!sandbox.summary()["findings"].to_string().contains("prompt_length"));
        }
    });
}

#[test]
fn the_plan_for_llama_cpp_runs_and_records_what_ran() {
    on_own_network(|| {
        let sandbox = Sandbox::new();
        with_llama(&sandbox, &format!("plan llama-cpp --backend cpu {SMALL}")).exits(0);
        for case in [json!({"depth": 0}), json!({"depth": 128}), json!({"prompt_tokens": 128, "concurrency": 4})] {
            assert!(sandbox.result("decode", case.clone())["share_of_declared"].is_number());
            assert!(sandbox.result("prefill", case)["median"].is_number());
        }
        let report = sandbox.read("runs/latest/report.md");
        assert!(report.contains("llama.cpp build ") && report.contains("model.gguf"), "{report}");
    });
}

#[test]
fn llama_bench_is_read_in_each_of_its_formats() {
    let body = r#"probe "command" {
        run "llama-bench" "-m" "${model}" "-p" "8,16" "-n" "4" "-pg" "4,4" "-d" "0,8" "-r" "1" "-o" "${format}"
        sweep "format" "md" "json" "jsonl" "csv"
        read "llama-bench"
    }
    var "model" "model.gguf""#;
    let sandbox = Sandbox::with_plan("", body);
    with_llama(&sandbox, "plan plan.kdl").exits(0);
    assert_eq!(["prefill", "decode", "prefill_and_decode"].map(|metric| sandbox.medians(metric).len()), [16, 8, 8]);
    for format in ["md", "json", "jsonl", "csv"] {
        assert_eq!(sandbox.result("prefill", json!({"format": format, "depth": 8, "n_prompt": 16}))["unit"], "tok/s");
    }
    for (index, output) in sandbox.records("output").iter().filter(|it| it["stream"] == "stdout").enumerate() {
        sandbox.write(&index.to_string(), output["text"].as_str().unwrap());
        sandbox
            .run(&format!("model model.gguf --bandwidth 1TB/s --against {index}"))
            .exits(0)
            .says("The engine decodes");
    }
    with_llama(&sandbox, "plan plan.kdl --set model=none.gguf").exits(1).says("failed to load model");
}

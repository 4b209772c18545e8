//! GGUFs held against the `gguf` package, llama.cpp and published figures.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::model_files::gguf::{BF16, Gguf, Q4_0, Q4_K};
use super::model_files::published::*;
use super::{at, counted, open_gguf};
use crate::base::llm::{CacheType, open};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each with the `model_type` under which transformers has the same shapes.
pub fn models() -> [(&'static str, Gguf); 13] {
    [
        ("llama", llama_8b(Q4_K)),
        ("qwen2", qwen2_7b()),
        ("gemma2", gemma2_2b()),
        ("gemma3", gemma3()),
        ("cohere2", cohere2()),
        ("mixtral", mixtral_8x7b()),
        ("qwen3_moe", qwen3_15b_a2b()),
        ("gpt_oss", gpt_oss_120b()),
        ("glm4_moe_lite", glm_4_7_flash()),
        ("glm4_moe", glm_4_5_air()),
        ("qwen3_next", qwen3_next_80b()),
        ("mamba2", mamba2_7b()),
        ("lfm2", lfm2()),
    ]
}

/// One of the programs that `tests/setup` installs.
fn tool(path: &str) -> Command {
    let tools = std::env::var_os("ECHOLOCK_TOOLS").map_or(Path::new(ROOT).join("target/tools"), PathBuf::from);
    Command::new(tools.join(path))
}

/// Its standard output and standard error.
fn output(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}. Run tests/setup"));
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {errors}");
    [out, errors]
}

fn gguf_package() -> Command {
    let mut python = tool("python/bin/python");
    python.arg(Path::new(ROOT).join("tests/oracles/gguf_bytes.py"));
    python
}

#[test]
fn bytes_agree_with_the_gguf_package() {
    let folder = tempdir().unwrap();
    let paths = models().map(|(name, file)| file.write(folder.path().join(name)));
    let expected: [Value; 13] = serde_json::from_str(&output(gguf_package().arg("read").args(&paths))[0]).unwrap();
    for (path, expected) in paths.iter().zip(expected) {
        let model = open(path).unwrap();
        let read = at(&model, 0);
        let ours = json!({
            "tensors": model.tensor_bytes(), "weights": read.weights_bytes, "experts": read.experts_bytes,
            "head": read.head_bytes,
        });
        assert_eq!((ours, model.unknown, model.notes), (expected, vec![], vec![]), "{path:?}");
    }
}

#[test]
fn every_type_that_the_gguf_package_writes_has_its_size_in_both_byte_orders() {
    for order in ["LITTLE", "BIG"] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("types.gguf");
        let [written, _] = output(gguf_package().arg("write").arg(&path).arg(order));
        let mut expected: BTreeMap<&str, u64> = serde_json::from_str(&written).unwrap();
        assert!(expected.len() >= 34);
        // The package still gives this block two f32 scales. ggml's has two in f16.
        expected.insert("Q8_1", 3 * 512 / 32 * (2 + 2 + 32));
        let encodings = counted(&open(&path).unwrap()).encodings;
        assert_eq!(encodings.iter().map(|share| (share.name, share.bytes)).collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn the_cache_and_the_state_are_those_that_llama_cpp_allocates() {
    const CONTEXT: u64 = 8192;
    let caches = Regex::new(r"llama_kv_cache: size = +([\d.]+) MiB \( *(\d+) cells, +(\d+) layers").unwrap();
    let states = Regex::new(r"llama_memory_recurrent: size = +([\d.]+) MiB").unwrap();
    let (folder, mib) = (tempdir().unwrap(), |bytes: u64| bytes as f64 / f64::from(1 << 20));
    for (name, file) in models() {
        let (path, cache) = (file.write(folder.path().join(name)), if name == "qwen2" { "q8_0" } else { "f16" });
        // It loads no weights, and logs what it would allocate.
        let mut fit = tool("llama/bin/llama-fit-params");
        fit.args(["-v", "--fit-print", "on", "-fa", "on", "-ctk", cache, "-ctv", cache, "-c", &CONTEXT.to_string()]);
        fit.arg("-m").arg(&path);
        // It exits without waiting for its logging thread, so on a busy machine the log may be cut short.
        let [_, log] = (0..10).map(|_| output(&mut fit)).find(|[_, log]| log.contains("graph splits")).unwrap();
        let (model, cache) = (open(&path).unwrap(), cache.parse::<CacheType>().unwrap());
        let (mut position_mib, mut full, mut windowed) = (0.0, 0, 0);
        for found in caches.captures_iter(&log) {
            let [size, cells, layers] = found.extract().1.map(|number| number.parse::<f64>().unwrap());
            position_mib += size / cells;
            // A window's cells are more than the window, to leave room for a batch.
            *if cells < CONTEXT as f64 { &mut windowed } else { &mut full } += layers as usize;
        }
        let (ours, layers) = (model.resident(1, 1, cache), counted(&model).layers);
        assert_eq!((layers.full_attention, layers.windowed), (full, windowed), "{name}");
        assert!((mib(ours.cache_bytes) - position_mib).abs() < 1e-5, "{name}: {ours:?}, {position_mib}");
        let state_mib = states.captures(&log).map_or(0.0, |found| found[1].parse().unwrap());
        assert!((mib(ours.state_bytes) - state_mib).abs() < 0.006, "{name}: {ours:?}, {state_mib}");
    }
}

/// The sizes are those in llama.cpp's `benches/dgx-spark/dgx-spark.md`. The bytes a token were worked out apart from
/// this code.
#[test]
fn published_models_have_their_published_sizes() {
    let figures = |file: Gguf, digits: usize| {
        let model = open_gguf(&file).unwrap();
        let [shallow, deep] = [0, 32768].map(|depth| at(&model, depth).bytes_per_token as f64 / 1e9);
        let gib = model.tensor_bytes() as f64 / f64::from(1 << 30);
        format!("{gib:.2} GiB, {shallow:.digits$} and {deep:.digits$} GB")
    };
    assert_eq!(figures(qwen2_7b(), 3), "7.54 GiB, 7.514 and 9.393 GB");
    assert_eq!(figures(gpt_oss_120b(), 3), "59.02 GiB, 3.594 and 4.807 GB");
    assert_eq!(figures(glm_4_7_flash(), 1), "29.65 GiB, 3.8 and 5.6 GB");
    assert!(figures(llama_8b(BF16), 2).contains(" 15.01 "));
    // What llama-bench gives as `model_size` and `model_n_params`.
    let q4_0 = counted(&open_gguf(&llama_8b(Q4_0)).unwrap());
    assert_eq!((q4_0.tensor_bytes, q4_0.parameters), (4_517_937_152, 8_030_261_248));
}

//! A libFuzzer target for `engine/base/llm`, built from its sources and the little that those import. `run` builds it
//! so. Built plainly, it replays the inputs that it is given, or with `--seeds FOLDER` writes the first inputs.
//!
//! An input is a GGUF header, a config.json, or a safetensors header followed by its config.json.
#![allow(dead_code, unused_imports, unexpected_cfgs, unsafe_code)]
#![cfg_attr(fuzzing, no_main)]

#[path = "../../engine/base/llm/tests/exercise.rs"]
mod exercise;
#[path = "../../engine/base/lists.rs"]
mod lists;
#[path = "../../engine/base/llm/mod.rs"]
mod llm;
#[path = "../e2e/model_files/mod.rs"]
mod model_files;
#[path = "../../engine/base/units/text.rs"]
mod units;

mod base {
    pub(crate) use crate::{lists, llm, units};
}

use exercise::{InMemory, exercise};
use model_files::{published, safetensors};

fn try_input(bytes: &[u8]) {
    let header_length = bytes.first_chunk().map_or(0, |length| u64::from_le_bytes(*length)) as usize;
    let config = bytes.get(header_length.saturating_add(8)..).unwrap_or(bytes);
    _ = exercise(&InMemory { header: bytes, file_size: 1 << 50, config }, "model").map_err(|error| error.to_string());
}

/// # Safety
/// `data` points at `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the caller's promise.
    try_input(unsafe { std::slice::from_raw_parts(data, size) });
    0
}

fn seeds() -> Vec<Vec<u8>> {
    use published::*;
    let ggufs = [small(), gpt_oss_120b(), glm_4_7_flash(), qwen3_next_80b(), lfm2()].map(|mut file| {
        file.tensors.truncate(40);
        file.counts(&[("block_count", 2)]).tokenizer(3).header().0
    });
    let (config, tensors) = safetensors::small();
    let checkpoint = [safetensors::header(&tensors).0, config.to_string().into()].concat();
    let configs = include_str!("../fixtures/models/transformers.jsonl").lines().map(|line| {
        let mut config = serde_json::from_str::<serde_json::Value>(line).unwrap()["config"].take();
        config["num_hidden_layers"] = 4.into();
        config.to_string().into()
    });
    ggufs.into_iter().chain([checkpoint]).chain(configs).collect()
}

#[cfg(not(fuzzing))]
fn main() {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, folder] if flag == "--seeds" => {
            (0..).zip(seeds()).for_each(|(index, seed)| std::fs::write(format!("{folder}/{index}"), seed).unwrap());
        }
        paths => paths.iter().for_each(|path| try_input(&std::fs::read(path).unwrap())),
    }
}

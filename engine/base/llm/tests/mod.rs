//! Tests of the readers and of the counting, on sparse files.

mod counting;
mod damage;
mod exercise;
mod files;
mod gguf_oracles;
mod mixes;
#[path = "../../../../tests/e2e/model_files/mod.rs"]
pub mod model_files;
mod quantised;
mod transformers;
mod unknown;

use model_files::gguf::Gguf;
use model_files::safetensors::{Tensor, write_folder};
use serde_json::Value;
use tempfile::tempdir;

use super::{CacheType, Error, Model, Summary, TokenBytes, open, open_as};

fn open_gguf(file: &Gguf) -> Result<Model, Error> {
    open(file.write(tempdir().unwrap().path().join("m.gguf")))
}

fn open_safetensors(config: &Value, tensors: &[Tensor]) -> Result<Model, Error> {
    open(write_folder(tempdir().unwrap().path(), config, tensors, 1))
}

fn open_config(config: &Value, quant: Option<&str>) -> Result<Model, Error> {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    open_as(folder.path().join("config.json"), quant.map(|quant| quant.parse().unwrap()).as_ref())
}

fn at(model: &Model, depth: u64) -> TokenBytes {
    model.token_bytes(depth, CacheType::default())
}

/// All of a model but where it came from.
pub fn counted(model: &Model) -> Summary {
    Summary { files: Vec::new(), ..model.summary(&[0, 3000], CacheType::default()) }
}

#[track_caller]
pub fn refused(result: Result<Model, Error>, cause: &str) {
    let message = result.map(|model| counted(&model)).expect_err(cause).to_string();
    assert!(message.contains(cause), "`{cause}` is not in: {message}");
}

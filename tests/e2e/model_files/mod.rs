//! Writes model files whose weights are a hole, so that a model of 60 GB takes no disk. The library's own tests include
//! this folder too, so it uses nothing else of the tests.
//!
//! `published::small().write(path)` is a model of 6 MB, and `published::gpt_oss_120b().write(path)` one of 63 GB.
#![allow(dead_code)]

pub mod gguf;
pub mod published;
pub mod safetensors;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// Writes `header`, followed by a hole of `data_bytes`.
pub fn write_sparse(path: &Path, header: &[u8], data_bytes: u64) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = File::create(path).unwrap();
    file.write_all(header).unwrap();
    file.set_len(header.len() as u64 + data_bytes).unwrap();
}

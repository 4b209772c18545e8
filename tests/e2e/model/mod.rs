//! `echolock model`, and a model's ceiling in a plan.

mod against;
mod command;
mod in_plans;

use crate::model_files::gguf::Q4_0;
use crate::model_files::published;
use crate::sandbox::Sandbox;

const BENCH: &str = include_str!("../../fixtures/output/llama-bench-h200.jsonl");
const FILE: &str = "llama-8b-q4.gguf";

/// Llama 3.1 8B in Q4_0. The first is llama-bench's `model_size`, and the others are worked out from the shapes.
const TENSOR_BYTES: u64 = 4_517_937_152;
const HEAD_BYTES: u64 = 128_256 * 2304;
/// All but the embedding, of which it reads one row.
const TOKEN_BYTES: u64 = TENSOR_BYTES - HEAD_BYTES + 2304;
const CACHE_BYTES: u64 = 32 * 2 * 1024 * 2;

/// In tokens a second, with an f16 cache.
fn ceiling(gb_s: f64, depth: u64) -> f64 {
    gb_s * 1e9 / (TOKEN_BYTES + depth * CACHE_BYTES) as f64
}

#[track_caller]
fn assert_near(found: &serde_json::Value, expected: f64) {
    assert!(found.as_f64().is_some_and(|found| (found / expected - 1.0).abs() < 1e-4), "{found} is not {expected}");
}

/// Writes [`FILE`], with a hole for its weights. `more` are further matrices.
fn write_model(sandbox: &Sandbox, more: &[&str]) {
    let mut model = published::llama_8b(Q4_0);
    more.iter().for_each(|name| _ = model.tensor(&format!("{name}.weight"), &[64, 4096], Q4_0));
    model.write(sandbox.path(FILE));
}

/// Adds the model, and llama-bench's output for it and for another in `bench.jsonl`.
fn with_model(sandbox: Sandbox) -> Sandbox {
    write_model(&sandbox, &[]);
    sandbox.write("bench.jsonl", BENCH);
    sandbox
}

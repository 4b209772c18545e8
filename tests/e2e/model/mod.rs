//! `echolock model`, and a model's ceiling in a plan.

mod against;
mod command;
mod in_plans;

use std::fs::File;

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
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [
        ("context_length", 131_072u32),
        ("embedding_length", 4096),
        ("block_count", 32),
        ("attention.head_count", 32),
        ("attention.head_count_kv", 8),
    ];
    let mut keys = vec![[text("general.architecture"), 8u32.to_le_bytes().into(), text("llama")].concat()];
    keys.extend(
        counts.map(|(key, count)| [text(&format!("llama.{key}")), [4, count].map(u32::to_le_bytes).concat()].concat()),
    );
    let mut tensors = vec![("token_embd".to_owned(), [4096, 128_256]), ("output".into(), [4096, 128_256])];
    tensors.extend(more.iter().map(|name| (name.to_string(), [4096, 64])).chain([("output_norm".into(), [4096, 1])]));
    let layer = [
        ("attn_norm", [4096, 1]),
        ("attn_q", [4096, 4096]),
        ("attn_k", [4096, 1024]),
        ("attn_v", [4096, 1024]),
        ("attn_output", [4096, 4096]),
        ("ffn_norm", [4096, 1]),
        ("ffn_gate", [4096, 14_336]),
        ("ffn_up", [4096, 14_336]),
        ("ffn_down", [14_336, 4096u64]),
    ];
    tensors.extend((0..32).flat_map(|index| layer.map(|(name, shape)| (format!("blk.{index}.{name}"), shape))));
    let sizes = [tensors.len() as u64, keys.len() as u64].map(u64::to_le_bytes).concat();
    let (mut header, mut offset) = ([b"GGUF", &3u32.to_le_bytes()[..], &sizes, &keys.concat()].concat(), 0u64);
    for (name, [columns, rows]) in tensors {
        // Vectors are F32, and matrices Q4_0, which has 18 bytes for 32 values.
        let (shape, kind, bytes) = if rows == 1 {
            (vec![columns], 0u32, 4 * columns)
        } else {
            (vec![columns, rows], 2, columns * rows / 32 * 18)
        };
        header.extend(text(&format!("{name}.weight")));
        header.extend((shape.len() as u32).to_le_bytes());
        header
            .extend(shape.into_iter().flat_map(u64::to_le_bytes).chain(kind.to_le_bytes()).chain(offset.to_le_bytes()));
        offset += bytes;
    }
    let file = File::options().write(true).open(sandbox.write(FILE, &header)).unwrap();
    file.set_len(header.len().next_multiple_of(32) as u64 + offset).unwrap();
}

/// Adds the model, and llama-bench's output for it and for another in `bench.jsonl`.
fn with_model(sandbox: Sandbox) -> Sandbox {
    write_model(&sandbox, &[]);
    sandbox.write("bench.jsonl", BENCH);
    sandbox
}

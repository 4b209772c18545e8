//! What is not understood is named, and is not guessed at.

use serde_json::json;

use super::model_files::gguf::{F32, Gguf, string};
use super::model_files::{published, safetensors};
use super::{at, counted, open_config, open_gguf, open_safetensors, refused};
use crate::base::llm::Model;

fn named(model: &Model) -> Vec<&str> {
    model.unknown.iter().map(|unknown| unknown.what.as_str()).collect()
}

/// The small llama under another architecture's name.
fn small_as(architecture: &str) -> Gguf {
    let mut file = Gguf { architecture: architecture.into(), ..published::small() };
    file.keys.iter_mut().for_each(|key| key.0 = key.0.replace("llama.", &format!("{architecture}.")));
    file.raw("general.architecture", 8, string(architecture));
    file
}

#[test]
fn a_tensor_of_unknown_use_is_resident_and_named_and_not_read() {
    let (plain, mut file) = (open_gguf(&published::small()).unwrap(), published::small());
    file.tensor("blk.0.new.weight", &[8, 8], F32).tensor("blk.1.new.weight", &[8, 8], F32);
    file.tensor("blk.9.ffn_up.weight", &[4, 8], F32).tensor("new\x1b[2J", &[2, 8], F32);
    let model = open_gguf(&file).unwrap();
    assert_eq!(
        named(&model),
        ["the layers' tensors `new`", "the layers' tensors `ffn_up`", "the tensors `new\\u{1b}[2J`"]
    );
    assert_eq!(model.unknown.iter().map(|unknown| unknown.bytes.unwrap()).collect::<Vec<_>>(), [512, 128, 64]);
    assert_eq!((at(&model, 9), model.tensor_bytes()), (at(&plain, 9), plain.tensor_bytes() + 704));
}

#[test]
fn a_window_counts_only_where_its_layers_are_known() {
    let read = |file: &mut Gguf| {
        let model = open_gguf(file.counts(&[("attention.sliding_window", 100)])).unwrap();
        (at(&model, 1000).cache_bytes / 512, named(&model).join("; "), model.notes.len())
    };
    let unknown = "the architecture `new`";
    assert_eq!(read(&mut small_as("new")), (2000, format!("{unknown}; the sliding window of 100 tokens"), 0));
    assert_eq!(read(small_as("new").list("attention.sliding_window_pattern", &[0, 1])), (1100, unknown.into(), 0));
    assert_eq!(read(&mut small_as("phi3")), (2000, String::new(), 1));
    assert_eq!(read(&mut small_as("gemma3")), (200, String::new(), 0));
    assert_eq!(read(small_as("gemma3").counts(&[("attention.sliding_window_pattern", 2)])), (1100, String::new(), 0));
    assert_eq!(read(&mut small_as("smallthinker")), (1100, String::new(), 0));
}

#[test]
fn layers_that_share_a_cache_read_it_again_and_hold_none() {
    let model = open_gguf(small_as("gemma4").counts(&[("attention.shared_kv_layers", 1)])).unwrap();
    assert_eq!((at(&model, 10).cache_bytes, model.resident(10, 1, <_>::default()).cache_bytes), (10240, 5120));
    assert_eq!(counted(&model).unread[0].bytes, 2 * 128 * 512 / 32 * 34);
}

#[test]
fn mla_in_its_first_form_has_whole_keys_and_values_and_says_so() {
    let mut file = small_as("deepseek2");
    file.counts(&[("attention.kv_lora_rank", 32), ("attention.key_length", 96), ("attention.value_length", 64)]);
    let model = open_gguf(&file).unwrap();
    assert_eq!((at(&model, 1).cache_bytes, model.notes.len()), (2 * 2 * 2 * (96 + 64), 1));
}

#[test]
fn keys_and_layers_that_are_not_counted_are_named() {
    let model = open_gguf(published::small().counts(&[("attention.indexer.top_k", 8), ("block_count", 5)])).unwrap();
    assert_eq!(named(&model), ["the key `llama.attention.indexer.top_k`", "3 of its 5 layers, from layer 2"]);

    let (mut config, mut tensors) = safetensors::small();
    (config["model_type"], config["sliding_window"]) = (json!("new"), json!(64));
    tensors.retain(|tensor| tensor.0 != "lm_head.weight");
    let expected = ["the architecture `new`", "the sliding window of 64 tokens", "the output head"];
    assert_eq!(named(&open_safetensors(&config, &tensors).unwrap()), expected);
    config["layer_types"] = json!(["linear_attention", "hashed_attention"]);
    let model = open_safetensors(&config, &tensors).unwrap();
    assert_eq!(named(&model)[1..3], ["the recurrent state", "the layer type `hashed_attention`"]);
    refused(open_config(&config, Some("bf16")), "the tensors of `new` cannot be worked out from a config alone");
}

#[test]
fn what_does_not_decode_is_refused() {
    refused(open_gguf(&small_as("bert")), "do not decode token by token");
    refused(open_gguf(&small_as("clip")), "Name the model's main file");
    refused(open_gguf(published::small().raw("general.type", 8, string("adapter"))), "an adapter");
    refused(open_gguf(published::mixtral_8x7b().counts(&[("expert_used_count", 0)])), "how many a token uses");
    let bert = [("bert.encoder.layer.0.output.dense.weight".into(), "F32".into(), vec![8, 8])];
    refused(open_safetensors(&json!({"model_type": "bert"}), &bert), "no layers of a language model");
    refused(open_safetensors(&json!({"model_type": "t5", "is_encoder_decoder": true}), &bert), "only decoders");
}

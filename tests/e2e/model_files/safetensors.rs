//! A safetensors writer.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::write_sparse;

/// A name, a type such as `BF16`, and a shape.
pub type Tensor = (String, String, Vec<u64>);

/// The header, and the bytes of data that follow it.
pub fn header(tensors: &[Tensor]) -> (Vec<u8>, u64) {
    let (mut entries, mut offset) = (Map::from_iter([("__metadata__".into(), json!({"format": "pt"}))]), 0);
    for (name, dtype, shape) in tensors {
        let bits: u64 = dtype.split('_').next().unwrap().trim_start_matches(char::is_alphabetic).parse().unwrap_or(8);
        let end = offset + shape.iter().product::<u64>() * bits / 8;
        entries.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}));
        offset = end;
    }
    let json = Value::Object(entries).to_string();
    ([&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat(), offset)
}

/// Writes config.json, and `model.safetensors` or else shards with their index.
pub fn write_folder(folder: impl AsRef<Path>, config: &Value, tensors: &[Tensor], shards: usize) -> PathBuf {
    let (folder, mut files) = (folder.as_ref(), Map::new());
    for (index, own) in tensors.chunks(tensors.len().div_ceil(shards)).enumerate() {
        let numbered = format!("model-{:05}-of-{shards:05}.safetensors", index + 1);
        let name = if shards == 1 { "model.safetensors".into() } else { numbered };
        let (header, data_bytes) = header(own);
        write_sparse(&folder.join(&name), &header, data_bytes);
        files.extend(own.iter().map(|tensor| (tensor.0.clone(), json!(name))));
    }
    if shards > 1 {
        fs::write(folder.join("model.safetensors.index.json"), json!({"weight_map": files}).to_string()).unwrap();
    }
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    folder.into()
}

/// The config and the tensors of a llama of two layers in bf16, with the shapes of `published::small`.
pub fn small() -> (Value, Vec<Tensor>) {
    let config = json!({
        "model_type": "llama", "torch_dtype": "bfloat16", "hidden_size": 512, "intermediate_size": 1024,
        "num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1024,
        "max_position_embeddings": 4096, "tie_word_embeddings": false,
    });
    let tensor = |name: &str, shape: &[u64]| (format!("{name}.weight"), "BF16".to_owned(), shape.to_vec());
    let mut tensors =
        vec![tensor("model.embed_tokens", &[1024, 512]), tensor("model.norm", &[512]), tensor("lm_head", &[1024, 512])];
    for layer in 0..2 {
        let own: [(&str, &[u64]); 9] = [
            ("input_layernorm", &[512]),
            ("self_attn.q_proj", &[512, 512]),
            ("self_attn.k_proj", &[128, 512]),
            ("self_attn.v_proj", &[128, 512]),
            ("self_attn.o_proj", &[512, 512]),
            ("post_attention_layernorm", &[512]),
            ("mlp.gate_proj", &[1024, 512]),
            ("mlp.up_proj", &[1024, 512]),
            ("mlp.down_proj", &[512, 1024]),
        ];
        tensors.extend(own.map(|(module, shape)| tensor(&format!("model.layers.{layer}.{module}"), shape)));
    }
    (config, tensors)
}

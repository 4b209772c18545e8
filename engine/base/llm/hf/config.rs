//! A config.json, with the keys of the language model brought to the top where it is one part of a larger model.

use serde_json::{Map, Value};

use super::super::error::{Fault, damaged, unsupported};
use super::super::tensor::MAX_LAYERS;

/// A width or a count above this is taken for damage. The largest vocabularies are a quarter of it.
const MAX_COUNT: u64 = 1 << 20;

/// Keys under which a larger model keeps its language model's.
const NESTED: [&str; 4] = ["thinker_config", "text_config", "llm_config", "language_config"];

/// Each key, followed by its other names.
const SYNONYMS: &[&[&str]] = &[
    &["num_hidden_layers", "n_layer", "n_layers", "num_layers"],
    &["hidden_size", "n_embd", "d_model"],
    &["num_attention_heads", "n_head", "n_heads"],
    &["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"],
    &["num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_k", "moe_topk"],
    &["max_position_embeddings", "n_positions", "max_seq_len", "model_max_length"],
    &["state_size", "mamba_d_state", "ssm_state_size", "linear_key_head_dim", "linear_head_dim"],
    &["head_dim", "attention_head_dim"],
    &["n_groups", "mamba_n_groups"],
    &["conv_kernel", "mamba_d_conv"],
    &["dtype", "torch_dtype"],
    &["quantization_config", "quantization"],
];

/// Gemma 3's published configs leave out the keys that have transformers' defaults.
const GEMMA3_DEFAULTS: [(&str, u64); 6] = [
    ("num_attention_heads", 8),
    ("num_key_value_heads", 4),
    ("head_dim", 256),
    ("vocab_size", 262_208),
    ("max_position_embeddings", 131_072),
    ("sliding_window", 4096),
];

fn count(key: &str, value: &Value) -> Result<u64, Fault> {
    match value.as_u64() {
        Some(count @ ..=MAX_COUNT) => Ok(count),
        _ => damaged!("`{key}` in its config is {:.40}, which is no count that a model has", value.to_string()),
    }
}

pub struct Config {
    keys: Map<String, Value>,
    /// The whole model's `model_type`.
    pub architecture: String,
    /// The language model's, without `_text`.
    pub family: String,
}

impl Config {
    pub fn new(mut keys: Map<String, Value>) -> Result<Self, Fault> {
        let model_type = |keys: &Map<_, Value>| keys.get("model_type").and_then(Value::as_str).map(String::from);
        let Some(architecture) = model_type(&keys) else {
            unsupported!("it has no `model_type`, so it is not a config.json of transformers");
        };
        // transformers goes by the outer one of these, if there is one.
        let tied = keys.remove_entry("tie_word_embeddings");
        for name in NESTED {
            if let Some(Value::Object(nested)) = keys.remove(name) {
                keys.extend(nested.into_iter().filter(|(key, value)| !value.is_null() || key == "sliding_window"));
            }
        }
        keys.extend(tied);
        let family = model_type(&keys).unwrap_or_default().trim_end_matches("_text").to_owned();
        if family == "gemma3" {
            GEMMA3_DEFAULTS.into_iter().for_each(|(key, value)| _ = keys.entry(key).or_insert(value.into()));
        }
        let config = Self { keys, architecture, family };
        if config.flag("is_encoder_decoder") == Some(true) {
            unsupported!("`{}` has an encoder and a decoder, and only decoders can be counted", config.architecture);
        }
        Ok(config)
    }

    pub fn set_quantisation(&mut self, scheme: Value) {
        self.keys.insert("quantization_config".into(), scheme);
    }

    /// A key under any of its names. Null is the same as absent.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let own = [key];
        let names = SYNONYMS.iter().find(|names| names[0] == key).copied().unwrap_or(&own);
        names.iter().find_map(|name| self.keys.get(*name).filter(|value| !value.is_null()))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    pub fn list(&self, key: &str) -> Option<&[Value]> {
        self.get(key)?.as_array().map(Vec::as_slice)
    }

    /// A number of tokens. Zero stands for none.
    pub fn tokens(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64().filter(|&tokens| tokens > 0)
    }

    /// A key that is one number, or one for each layer.
    pub fn of_layer(&self, key: &str, layer: u64) -> Result<Option<u64>, Fault> {
        self.get(key).map(|value| count(key, value.get(layer as usize).unwrap_or(value))).transpose()
    }

    /// A count that `per_layer_config` gives this layer alone.
    pub fn overridden(&self, key: &str, layer: u64) -> Result<Option<u64>, Fault> {
        let mut layers = self.get("per_layer_config").and_then(Value::as_object).into_iter().flatten();
        let own = layers.find(|(number, _)| number.parse() == Ok(layer)).and_then(|(_, own)| own.get(key));
        own.map(|value| count(key, value)).transpose()
    }

    pub fn optional(&self, key: &str) -> Result<Option<u64>, Fault> {
        self.of_layer(key, 0)
    }

    /// It is more than zero.
    pub fn required(&self, key: &str) -> Result<u64, Fault> {
        match self.optional(key)? {
            Some(count @ 1..) => Ok(count),
            _ => unsupported!("its config does not give `{key}`"),
        }
    }

    pub fn layer_count(&self) -> Result<Option<u64>, Fault> {
        match self.optional("num_hidden_layers")? {
            Some(count) if count > MAX_LAYERS => damaged!("its config claims {count} layers"),
            count => Ok(count),
        }
    }

    /// The layers after the last, which predict further tokens.
    pub fn draft_layers(&self) -> Result<u64, Fault> {
        Ok(self.optional("num_nextn_predict_layers")?.or(self.optional("num_mtp_modules")?).unwrap_or(0))
    }

    pub fn head_width(&self) -> Result<u64, Fault> {
        let shared_evenly = || Ok(self.required("hidden_size")? / self.required("num_attention_heads")?);
        self.optional("head_dim")?.map_or_else(shared_evenly, Ok)
    }

    pub fn kv_heads(&self) -> Result<u64, Fault> {
        self.optional("num_key_value_heads")?.map_or_else(|| self.required("num_attention_heads"), Ok)
    }

    /// The bits of a packed weight, as each quantiser writes them.
    pub fn packed_bits(&self) -> Option<u64> {
        let scheme = self.get("quantization_config")?;
        let of_groups = || {
            let mut bits = scheme["config_groups"].as_object()?.values().map(|it| it["weights"]["num_bits"].as_u64());
            bits.next()?.filter(|first| bits.all(|other| other == Some(*first)))
        };
        scheme["bits"].as_u64().or(scheme["w_bit"].as_u64()).or_else(of_groups).filter(|bits| (1..=8).contains(bits))
    }
}

//! Each format held against what transformers read on the meta device. `tests/oracles/transformers_reads.py` wrote the
//! fixture.

use serde::Deserialize;
use serde_json::Value;

use super::model_files::safetensors::Tensor;
use super::{at, counted, gguf_oracles, open_config, open_gguf, open_safetensors};
use crate::base::llm::{CacheType, Model};

#[derive(Deserialize)]
pub struct Case {
    model_type: String,
    tensor_bytes: u64,
    parameters: u64,
    weights_read_bytes: u64,
    depth: u64,
    cache_bytes: u64,
    cache_read_bytes: u64,
    state_elements: u64,
    flops_depth: u64,
    /// Of one token, without the head.
    flops: f64,
    pub config: Value,
    /// A name with `#` for its numbers, the type, the shape, and each `#`'s numbers.
    tensors: Vec<(String, String, Vec<u64>, Vec<Numbers>)>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Numbers {
    Below(u64),
    Listed(Vec<u64>),
}

fn cases() -> impl Iterator<Item = Case> {
    include_str!("../../../../tests/fixtures/models/transformers.jsonl")
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
}

pub fn case(model_type: &str) -> Case {
    cases().find(|case| case.model_type == model_type).unwrap()
}

impl Case {
    pub fn tensors(&self) -> Vec<Tensor> {
        let mut all = Vec::new();
        for (pattern, dtype, shape, each) in &self.tensors {
            let mut names = vec![pattern.clone()];
            for numbers in each {
                let numbers = match numbers {
                    Numbers::Below(count) => (0..*count).collect(),
                    Numbers::Listed(numbers) => numbers.clone(),
                };
                let numbered =
                    |name: &String| numbers.iter().map(|it| name.replacen('#', &it.to_string(), 1)).collect();
                names = names.iter().flat_map::<Vec<_>, _>(numbered).collect();
            }
            all.extend(names.into_iter().map(|name| (name, dtype.clone(), shape.clone())));
        }
        all
    }

    /// Checks what no format and no quantisation changes.
    fn check_cache_and_flops(&self, model: &Model) {
        let (name, read) = (&self.model_type, at(model, self.depth));
        assert_eq!(
            (read.cache_bytes, read.state_bytes),
            (self.cache_read_bytes, 2 * 4 * self.state_elements),
            "{name}"
        );
        assert_eq!(model.resident(self.depth, 1, CacheType::default()).cache_bytes, self.cache_bytes, "{name}");
        let share = model.flops_per_prompt_token(self.flops_depth, 1) / self.flops;
        let expected = match name.as_str() {
            // transformers multiplies by all 16 of its experts, where one is used.
            "llama4_text" => 0.24..0.26,
            // We leave out a recurrence's own arithmetic, and Kimi's MLA expands the first token's latent again.
            _ if self.state_elements > 0 => 0.97..1.001,
            _ => 0.999..1.001,
        };
        assert!(expected.contains(&share), "{name}: {share}");
    }

    fn weights_read_are_off_by(&self, model: &Model) -> u64 {
        let read = at(model, 0);
        (read.bytes_per_token - read.state_bytes).abs_diff(self.weights_read_bytes)
    }
}

#[test]
fn safetensors_agree_to_the_byte() {
    assert_eq!(cases().count(), 57);
    for case in cases() {
        let (name, model) = (&case.model_type, open_safetensors(&case.config, &case.tensors()).unwrap());
        let summary = counted(&model);
        assert_eq!(summary.unknown, [], "{name}");
        assert_eq!((summary.tensor_bytes, summary.parameters), (case.tensor_bytes, case.parameters), "{name}");
        assert_eq!(case.weights_read_are_off_by(&model), 0, "{name}");
        case.check_cache_and_flops(&model);
    }
}

#[test]
fn a_config_alone_agrees_or_is_refused() {
    let mut refused = Vec::new();
    for case in cases() {
        let name = &case.model_type;
        let Ok(model) = open_config(&case.config, Some("bf16")) else {
            refused.push(case.model_type);
            continue;
        };
        // transformers keeps a few routers in f32.
        let routers =
            if case.tensors.iter().any(|tensor| tensor.1 == "F32") { case.weights_read_bytes / 300 } else { 0 };
        assert!(case.weights_read_are_off_by(&model) <= routers, "{name}: {}", case.weights_read_are_off_by(&model));
        assert!(counted(&model).parameters == case.parameters || !model.unknown.is_empty(), "{name}");
        case.check_cache_and_flops(&model);
    }
    let expected = "gpt2 gemma3n_text cohere2 kimi_linear mamba mamba2 jamba falcon_h1 \
                    granitemoehybrid lfm2 cohere granitemoe phimoe ernie4_5_moe phi \
                    gpt_neox falcon starcoder2 exaone4 apertus";
    assert_eq!(refused.join(" "), expected);
}

#[test]
fn a_config_from_before_layer_types_gives_the_same_windows() {
    for name in ["gemma2", "gemma3", "gemma3n_text", "cohere2", "gpt_oss", "llama4_text", "qwen2", "qwen3_next"] {
        let mut case = case(name);
        let nested = if case.config.get("text_config").is_some() { "/text_config" } else { "" };
        case.config.pointer_mut(nested).unwrap().as_object_mut().unwrap().remove("layer_types").unwrap();
        let model =
            open_config(&case.config, Some("bf16")).or_else(|_| open_safetensors(&case.config, &case.tensors()));
        case.check_cache_and_flops(&model.unwrap());
    }
}

#[test]
fn gemma_4_s_published_keys_give_its_full_layers_their_heads() {
    let mut case = case("gemma4_text");
    case.config["per_layer_config"].take();
    case.check_cache_and_flops(&open_config(&case.config, None).unwrap());
    case.config["attention_k_eq_v"] = true.into();
    case.config["num_global_key_value_heads"] = 1.into();
    // Ten windowed layers keep 4 heads of 256, and two full ones 1 of 512.
    let cache_bytes = open_config(&case.config, None).unwrap().resident(1, 1, CacheType::default()).cache_bytes;
    assert_eq!(cache_bytes, 2 * 2 * (10 * 4 * 256 + 2 * 512));
}

#[test]
fn nemotron_s_layers_may_be_a_pattern_of_letters() {
    let mut case = case("nemotron_h");
    let listed = counted(&open_config(&case.config, None).unwrap());
    case.config["layers_block_type"].take();
    case.config["hybrid_override_pattern"] = "ME*-".into();
    assert_eq!(counted(&open_config(&case.config, None).unwrap()).depths, listed.depths);
}

#[test]
fn a_gguf_of_the_same_shapes_agrees() {
    for (name, file) in gguf_oracles::models() {
        let (case, model) = (case(name), open_gguf(&file).unwrap());
        case.check_cache_and_flops(&model);
        // transformers has two bytes for nearly every parameter, and reads a row of the embedding too.
        let active = 2.0 * counted(&model).active_parameters as f64;
        assert!((active / case.weights_read_bytes as f64 - 1.0).abs() < 3e-3, "{name}: {active}");
    }
}

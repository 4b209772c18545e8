//! The tensors that a config.json stands for, in the families whose layers are known. They are listed with the names of
//! transformers and one byte for each element, so that they are then read as a checkpoint's are.

mod gemma4;
mod nemotron;

use super::super::error::{Fault, unsupported};
use super::super::tensor::{Tensor, among, check_shape, elements};
use super::config::Config;

const FAMILIES: &str = "llama mistral ministral ministral3 mixtral qwen2 qwen2_vl qwen2_5_vl qwen2_moe qwen3 qwen3_vl \
    qwen3_moe qwen3_vl_moe qwen3_next qwen3_5 qwen3_5_moe gemma gemma2 gemma3 phi3 granite smollm3 olmo2 olmo3 glm4 \
    glm4_moe glm4_moe_lite deepseek_v2 deepseek_v3 kimi_k2 gpt_oss llama4 gemma4 minimax_m2 nemotron_h olmoe seed_oss";

/// The families in which each of these holds.
const TIED_BY_DEFAULT: &str = "gemma gemma2 gemma3 gemma4 smollm3";
const FOUR_NORMS: &str = "gemma2 gemma3 glm4";
const QKV_BIAS: &str = "qwen2 qwen2_vl qwen2_5_vl qwen2_moe";
const NO_OUTPUT_BIAS: &str = "qwen2 qwen2_vl qwen2_5_vl qwen2_moe glm4 glm4_moe seed_oss";
const HEAD_NORMS: &str = "qwen3 qwen3_vl qwen3_moe qwen3_vl_moe qwen3_next qwen3_5 qwen3_5_moe gemma3";
const DELTA_RULE: &str = "qwen3_next qwen3_5 qwen3_5_moe";
const ROUTER_BIAS: &str = "gpt_oss deepseek_v3 kimi_k2 glm4_moe glm4_moe_lite minimax_m2";

struct Shapes<'a> {
    config: &'a Config,
    hidden: u64,
    /// What the names of the current layer start with.
    prefix: String,
    tensors: Vec<(String, Vec<u64>)>,
}

pub fn tensors(config: &Config) -> Result<Vec<Tensor>, Fault> {
    if !among(&config.family, FAMILIES) {
        unsupported!(
            "the tensors of `{}` cannot be worked out from a config alone. Name the model's folder, a GGUF or \
             `hf:OWNER/REPO`, without a quantisation",
            config.family
        );
    }
    let (hidden, words) = (config.required("hidden_size")?, config.required("vocab_size")?);
    let mut shapes = Shapes { config, hidden, prefix: String::new(), tensors: Vec::new() };
    shapes.add("embed_tokens", &[words, hidden]);
    shapes.add("norm", &[hidden]);
    if !config.flag("tie_word_embeddings").unwrap_or(shapes.is(TIED_BY_DEFAULT)) {
        shapes.add("lm_head", &[words, hidden]);
    }
    if shapes.is("nemotron_h") {
        shapes.nemotron_layers()?;
    } else {
        let count = config.layer_count()?.map_or_else(|| config.required("num_hidden_layers"), Ok)?;
        match shapes.is("gemma4") {
            true => shapes.gemma4_layers(count)?,
            false => (0..count).try_for_each(|layer| shapes.layer(layer))?,
        }
    }
    let tensor = |(name, shape): (String, Vec<u64>)| {
        check_shape(&name, &shape)?;
        let bytes = elements(&shape);
        Ok(Tensor::new(name, shape, "I8", bytes))
    };
    shapes.tensors.into_iter().map(tensor).collect()
}

impl Shapes<'_> {
    fn is(&self, families: &str) -> bool {
        among(&self.config.family, families)
    }

    /// A module's whole name, as its family spells it. A config may list it as one that is not quantised.
    fn path(&self, module: &str) -> String {
        let module = match self.config.family.as_str() {
            "llama4" => module.replace("mlp.", "feed_forward.").replace("shared_experts", "shared_expert"),
            "mixtral" | "minimax_m2" => module.replace("mlp.", "block_sparse_moe."),
            "nemotron_h" => module.replace("mlp.", "mixer.").replace("self_attn.", "mixer."),
            _ => module.into(),
        };
        format!("{}{module}", self.prefix)
    }

    fn add(&mut self, module: &str, shape: &[u64]) {
        self.tensors.push((self.path(module) + ".weight", shape.into()));
    }

    /// A matrix, or a stack of them, and its bias if it has one.
    fn linear(&mut self, module: &str, shape: &[u64], bias: bool) {
        self.add(module, shape);
        if bias {
            self.tensors.push((self.path(module) + ".bias", shape[..shape.len() - 1].into()));
        }
    }

    fn layer(&mut self, layer: u64) -> Result<(), Fault> {
        self.prefix = format!("layers.{layer}.");
        let config = self.config;
        (0..if self.is(FOUR_NORMS) { 4 } else { 2 }).for_each(|norm| self.add(&format!("norm_{norm}"), &[self.hidden]));
        let recurrent = match config.list("layer_types").and_then(|kinds| kinds.get(layer as usize)) {
            Some(kind) => kind == "linear_attention",
            None => !(layer + 1).is_multiple_of(config.optional("full_attention_interval")?.unwrap_or(4)),
        };
        match config.optional("kv_lora_rank")? {
            _ if recurrent && self.is(DELTA_RULE) => self.delta_rule()?,
            Some(rank) => self.latent_attention(rank)?,
            None => self.attention()?,
        }
        if self.has_experts(layer)? {
            return self.experts();
        }
        let width =
            config.optional("intermediate_size_mlp")?.map_or_else(|| config.required("intermediate_size"), Ok)?;
        self.network("mlp", &[], width, config.flag("mlp_bias") == Some(true));
        Ok(())
    }

    fn attention(&mut self) -> Result<(), Fault> {
        let (config, hidden, width) = (self.config, self.hidden, self.config.head_width()?);
        let heads = config.required("num_attention_heads")?;
        let (queries, keys) = (heads * width, config.kv_heads()? * width);
        let bias = config.flag("attention_bias").or(config.flag("qkv_bias")).unwrap_or(self.is(QKV_BIAS));
        // These make a gate for the output with the queries.
        let gated = if self.is(DELTA_RULE) { 2 } else { 1 };
        for (module, rows) in [("q_proj", gated * queries), ("k_proj", keys), ("v_proj", keys)] {
            self.linear(&format!("self_attn.{module}"), &[rows, hidden], bias);
        }
        self.linear("self_attn.o_proj", &[hidden, queries], bias && !self.is(NO_OUTPUT_BIAS));
        if self.is(HEAD_NORMS) || self.is("glm4_moe") && config.flag("use_qk_norm") == Some(true) {
            self.add("self_attn.qk_norms", &[2 * width]);
        } else if self.is("olmo2 olmo3 olmoe minimax_m2") {
            self.add("self_attn.qk_norms", &[queries + keys]);
        } else if self.is("gpt_oss") {
            self.add("self_attn.sinks", &[heads]);
        }
        Ok(())
    }

    fn latent_attention(&mut self, rank: u64) -> Result<(), Fault> {
        let (config, hidden) = (self.config, self.hidden);
        let (heads, values) = (config.required("num_attention_heads")?, config.required("v_head_dim")?);
        let (plain, rotary) = (config.required("qk_nope_head_dim")?, config.required("qk_rope_head_dim")?);
        match config.optional("q_lora_rank")? {
            Some(query_rank @ 1..) => {
                self.add("self_attn.q_a_proj", &[query_rank, hidden]);
                self.add("self_attn.q_a_layernorm", &[query_rank]);
                self.add("self_attn.q_b_proj", &[heads * (plain + rotary), query_rank]);
            }
            _ => self.add("self_attn.q_proj", &[heads * (plain + rotary), hidden]),
        }
        self.add("self_attn.kv_a_proj_with_mqa", &[rank + rotary, hidden]);
        self.add("self_attn.kv_a_layernorm", &[rank]);
        self.add("self_attn.kv_b_proj", &[heads * (plain + values), rank]);
        self.add("self_attn.o_proj", &[hidden, heads * values]);
        Ok(())
    }

    fn delta_rule(&mut self) -> Result<(), Fault> {
        let (config, hidden) = (self.config, self.hidden);
        let (heads, width) = (config.required("linear_num_value_heads")?, config.required("linear_value_head_dim")?);
        let keys = config.required("linear_num_key_heads")? * config.required("linear_key_head_dim")?;
        let values = heads * width;
        let inputs: &[_] = match self.is("qwen3_next") {
            true => &[("qkvz", 2 * (keys + values)), ("ba", 2 * heads)],
            false => &[("qkv", 2 * keys + values), ("z", values), ("b", heads), ("a", heads)],
        };
        inputs.iter().for_each(|(name, rows)| self.add(&format!("linear_attn.in_proj_{name}"), &[*rows, hidden]));
        self.add("linear_attn.conv1d", &[2 * keys + values, 1, config.required("linear_conv_kernel_dim")?]);
        self.add("linear_attn.A_log", &[heads]);
        self.add("linear_attn.dt_bias", &[heads]);
        self.add("linear_attn.norm", &[width]);
        self.add("linear_attn.out_proj", &[hidden, values]);
        Ok(())
    }

    /// Gate, up and down. `stack` is the number of experts, or empty.
    fn network(&mut self, group: &str, stack: &[u64], width: u64, bias: bool) {
        let hidden = self.hidden;
        for (module, shape) in
            [("gate_proj", [width, hidden]), ("up_proj", [width, hidden]), ("down_proj", [hidden, width])]
        {
            self.linear(&format!("{group}.{module}"), &[stack, &shape].concat(), bias);
        }
    }

    fn has_experts(&self, layer: u64) -> Result<bool, Fault> {
        let config = self.config;
        if let Some(kind) = config.list("mlp_layer_types").and_then(|kinds| kinds.get(layer as usize)) {
            return Ok(kind == "sparse");
        }
        let lists = |key: &str| config.list(key).map(|layers| layers.contains(&layer.into()));
        let step = config.optional("decoder_sparse_step")?.or(config.optional("interleave_moe_layer_step")?);
        Ok(config.optional("num_experts")?.is_some_and(|experts| experts > 0)
            && layer >= config.optional("first_k_dense_replace")?.unwrap_or(0)
            && lists("mlp_only_layers") != Some(true)
            && lists("moe_layers").unwrap_or((layer + 1).is_multiple_of(step.unwrap_or(1))))
    }

    fn experts(&mut self) -> Result<(), Fault> {
        let (config, count) = (self.config, self.config.required("num_experts")?);
        let width =
            config.optional("moe_intermediate_size")?.map_or_else(|| config.required("intermediate_size"), Ok)?;
        self.linear("mlp.gate", &[count, self.hidden], self.is(ROUTER_BIAS));
        self.network("mlp.experts", &[count], width, self.is("gpt_oss"));
        if let Some(shared @ 1..) = config.optional("shared_expert_intermediate_size")? {
            self.network("mlp.shared_expert", &[], shared, false);
            self.add("mlp.shared_expert_gate", &[1, self.hidden]);
        } else if let shared @ 1.. = config.optional("n_shared_experts")?.unwrap_or(self.is("llama4").into()) {
            self.network("mlp.shared_experts", &[], shared * width, false);
        }
        Ok(())
    }
}

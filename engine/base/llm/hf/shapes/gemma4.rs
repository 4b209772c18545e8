//! Gemma 4. Its full layers have wider heads, its last layers may share caches, and its small models give each layer an
//! embedding of its own.

use super::Shapes;
use crate::base::llm::error::{Fault, unsupported};

/// transformers' default for `global_head_dim`.
const GLOBAL_HEAD_WIDTH: u64 = 512;

impl Shapes<'_> {
    pub(super) fn gemma4_layers(&mut self, count: u64) -> Result<(), Fault> {
        let (config, hidden) = (self.config, self.hidden);
        let Some(kinds) = config.list("layer_types").filter(|kinds| kinds.len() as u64 == count) else {
            unsupported!("its config does not give `layer_types` for each layer");
        };
        let own_caches = count.saturating_sub(config.optional("num_kv_shared_layers")?.unwrap_or(0));
        let inputs = config.optional("hidden_size_per_layer_input")?.filter(|width| *width > 0);
        if let Some(width) = inputs {
            self.add("embed_tokens_per_layer", &[config.required("vocab_size_per_layer_input")?, count * width]);
            self.add("per_layer_model_projection", &[count * width, hidden]);
            self.add("per_layer_projection_norm", &[width]);
        }
        for (layer, kind) in (0..).zip(kinds) {
            self.prefix = format!("layers.{layer}.");
            self.gemma4_attention(layer, kind == "full_attention", layer < own_caches)?;
            let is_doubled = layer >= own_caches && config.flag("use_double_wide_mlp") == Some(true);
            self.network("mlp", &[], config.required("intermediate_size")? << u8::from(is_doubled), false);
            self.add("norms", &[4 * hidden]);
            self.add("layer_scalar", &[1]);
            if let Some(width) = inputs {
                self.add("per_layer_input_gate", &[width, hidden]);
                self.add("per_layer_projection", &[hidden, width]);
                self.add("post_per_layer_input_norm", &[hidden]);
            }
            if config.flag("enable_moe_block") == Some(true) {
                let experts = config.required("num_experts")?;
                self.linear("router", &[experts, hidden], true);
                self.network("experts", &[experts], config.required("moe_intermediate_size")?, false);
                // Three norms, and the scale of the router's input.
                self.add("expert_norms", &[4 * hidden]);
            }
        }
        Ok(())
    }

    fn gemma4_attention(&mut self, layer: u64, is_full: bool, has_cache: bool) -> Result<(), Fault> {
        let (config, hidden) = (self.config, self.hidden);
        let keys_are_values = is_full && config.flag("attention_k_eq_v") == Some(true);
        let (width, kv_heads) = match config.get("per_layer_config") {
            Some(_) => (config.overridden("head_dim", layer)?, config.overridden("num_key_value_heads", layer)?),
            None => (
                is_full.then_some(config.optional("global_head_dim")?.unwrap_or(GLOBAL_HEAD_WIDTH)),
                config.optional("num_global_key_value_heads")?.filter(|_| keys_are_values),
            ),
        };
        let (width, kv_heads) = (width.unwrap_or(config.head_width()?), kv_heads.unwrap_or(config.kv_heads()?));
        let queries = config.required("num_attention_heads")? * width;
        self.add("self_attn.q_proj", &[queries, hidden]);
        self.add("self_attn.q_norm", &[width]);
        if has_cache {
            self.add("self_attn.k_proj", &[kv_heads * width, hidden]);
            self.add("self_attn.k_norm", &[width]);
        }
        if has_cache && !keys_are_values {
            self.add("self_attn.v_proj", &[kv_heads * width, hidden]);
        }
        self.add("self_attn.o_proj", &[hidden, queries]);
        Ok(())
    }
}

//! Nemotron-H, each of whose layers is only one of four things: Mamba 2, attention, a dense network or experts.

use serde_json::Value;

use super::Shapes;
use crate::base::llm::error::{Fault, damaged, unsupported};
use crate::base::llm::tensor::MAX_LAYERS;

impl Shapes<'_> {
    pub(super) fn nemotron_layers(&mut self) -> Result<(), Fault> {
        let config = self.config;
        let listed = config.list("layers_block_type").or(config.list("layer_types"));
        let kinds: Vec<_> = match (listed, config.get("hybrid_override_pattern").and_then(Value::as_str)) {
            (Some(kinds), _) => kinds.iter().map(|kind| kind.as_str().unwrap_or_default()).collect(),
            (_, Some(letters)) => letters.split_inclusive(|_| true).collect(),
            _ => unsupported!("its config does not give `layers_block_type`"),
        };
        if kinds.len() as u64 > MAX_LAYERS {
            damaged!("its config claims {} layers", kinds.len());
        }
        for (layer, kind) in kinds.into_iter().enumerate() {
            self.prefix = format!("layers.{layer}.");
            self.add("norm", &[self.hidden]);
            match kind {
                "M" | "mamba" | "linear_attention" => self.mamba()?,
                "*" | "attention" | "full_attention" => self.attention()?,
                "-" | "mlp" => self.up_and_down("mlp", &[], config.required("intermediate_size")?, self.hidden),
                "E" | "moe" => self.latent_experts()?,
                other => unsupported!("layer {layer} is of the unknown type `{other:.40}`"),
            }
        }
        Ok(())
    }

    fn mamba(&mut self) -> Result<(), Fault> {
        let (config, heads) = (self.config, self.config.required("mamba_num_heads")?);
        let inner = heads * config.required("mamba_head_dim")?;
        let channels = inner + 2 * config.required("n_groups")? * config.required("state_size")?;
        self.add("mixer.in_proj", &[inner + channels + heads, self.hidden]);
        self.add("mixer.conv1d", &[channels, 1, config.required("conv_kernel")?]);
        if config.flag("use_conv_bias") != Some(false) {
            self.add("mixer.conv1d_bias", &[channels]);
        }
        ["A_log", "D", "dt_bias"].iter().for_each(|name| self.add(&format!("mixer.{name}"), &[heads]));
        self.add("mixer.norm", &[inner]);
        self.add("mixer.out_proj", &[self.hidden, inner]);
        Ok(())
    }

    /// A network with no gate. `stack` is the number of experts, or empty.
    fn up_and_down(&mut self, group: &str, stack: &[u64], width: u64, inputs: u64) {
        self.add(&format!("{group}.up_proj"), &[stack, &[width, inputs]].concat());
        self.add(&format!("{group}.down_proj"), &[stack, &[inputs, width]].concat());
    }

    /// The routed experts may work in a narrower space than the model's.
    fn latent_experts(&mut self) -> Result<(), Fault> {
        let (config, hidden, count) = (self.config, self.hidden, self.config.required("num_experts")?);
        let latent = config.optional("moe_latent_size")?;
        if let Some(latent) = latent {
            self.add("mlp.fc1_latent_proj", &[latent, hidden]);
            self.add("mlp.fc2_latent_proj", &[hidden, latent]);
        }
        self.linear("mlp.gate", &[count, hidden], true);
        self.up_and_down("mlp.experts", &[count], config.required("moe_intermediate_size")?, latent.unwrap_or(hidden));
        self.up_and_down("mlp.shared_experts", &[], config.required("moe_shared_expert_intermediate_size")?, hidden);
        Ok(())
    }
}

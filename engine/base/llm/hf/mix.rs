//! The types that `llama-quantize` gives a model's matrices under a name such as `Q4_K_M`, without an importance
//! matrix. Each name has a base type, and spends more bits on the head and on some values and down products.

use super::super::ggml::GgmlType;
use super::super::tensor::{Role, Stage, among};
use super::super::weight::Weight;
use super::config::Config;
use super::quant::ggml;

/// Each name, and its base type.
const MIXES: [(&str, &str); 17] = [
    ("Q2_K", "Q2_K"),
    ("Q3_K_S", "Q3_K"),
    ("Q3_K_M", "Q3_K"),
    ("Q3_K_L", "Q3_K"),
    ("IQ4_XS", "IQ4_XS"),
    ("IQ4_NL", "IQ4_NL"),
    ("Q4_0", "Q4_0"),
    ("Q4_1", "Q4_1"),
    ("Q4_K_S", "Q4_K"),
    ("Q4_K_M", "Q4_K"),
    ("Q5_0", "Q5_0"),
    ("Q5_1", "Q5_1"),
    ("Q5_K_S", "Q5_K"),
    ("Q5_K_M", "Q5_K"),
    ("Q6_K", "Q6_K"),
    ("Q8_0", "Q8_0"),
    ("MXFP4_MOE", "Q8_0"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mix {
    pub name: &'static str,
    pub base: &'static str,
}

impl Mix {
    pub fn named(name: &str) -> Option<Self> {
        MIXES.into_iter().find(|mix| mix.0.eq_ignore_ascii_case(name)).map(|(name, base)| Self { name, base })
    }

    /// The type of each of `weights`, if it is a matrix that is quantised.
    pub fn types(self, config: &Config, weights: &[Weight]) -> Vec<GgmlType> {
        let count = |key| config.optional(key).ok().flatten();
        let heads = count("num_attention_heads").unwrap_or(1);
        let layers = weights.iter().filter_map(|weight| weight.layer).max().map_or(0, |last| last + 1);
        let is_values = |weight: &Weight| among(last_word(weight), "v_proj in_proj_qkv in_proj_qkvz");
        let queries_per_key = heads / count("num_key_value_heads").unwrap_or(heads).max(1);
        let mixing = Mixing {
            mix: self,
            layers,
            value_layers: weights.iter().filter(|weight| is_values(weight)).filter_map(|weight| weight.layer).collect(),
            is_grouped: queries_per_key >= 4,
            has_eight_experts: count("num_experts") == Some(8),
            is_70b: layers == 80 && queries_per_key > 1 && among(&config.family, "llama qwen2"),
        };
        let is_tied = !weights.iter().any(|weight| weight.role == Role::Head);
        // gpt-oss's experts were trained in MXFP4, and its published files keep them so.
        let experts_in_mxfp4 = self.name == "MXFP4_MOE" || config.family == "gpt_oss";
        let type_of = |weight: &Weight| {
            let (layer, module) = (weight.layer.unwrap_or(0), last_word(weight));
            match weight.role {
                Role::Head => self.head(weight),
                Role::Embedding | Role::Lookup if is_tied => self.head(weight),
                Role::Product(Stage::ExpertUp | Stage::ExpertDown) if experts_in_mxfp4 => "MXFP4",
                _ if self.name == "MXFP4_MOE" => self.base,
                Role::Product(Stage::Down | Stage::ExpertDown) => mixing.down(layer),
                // Phi-3 has its queries, keys and values in one matrix.
                _ if is_values(weight) || config.family == "phi3" && among(module, "q_proj k_proj") => {
                    mixing.values(layer)
                }
                _ if module == "k_proj" && mixing.has_eight_experts => "Q8_0",
                _ if module == "o_proj" => mixing.output(),
                _ => self.base,
            }
        };
        weights.iter().map(type_of).map(ggml).collect()
    }

    fn head(self, weight: &Weight) -> &'static str {
        if self.base == "Q8_0" || !weight.columns.is_multiple_of(256) { "Q8_0" } else { "Q6_K" }
    }
}

fn last_word(weight: &Weight) -> &str {
    weight.module.rsplit('.').next().unwrap_or_default()
}

/// The first and last eighths of the layers, and each third one between them.
fn is_favoured(index: u64, count: u64) -> bool {
    !(count / 8..7 * count / 8).contains(&index) || (index - count / 8) % 3 == 2
}

/// A mix, and what it asks about the model.
struct Mixing {
    mix: Mix,
    layers: u64,
    /// The layers that have a matrix of values.
    value_layers: Vec<u64>,
    /// Four or more query heads share each head of keys.
    is_grouped: bool,
    has_eight_experts: bool,
    is_70b: bool,
}

impl Mixing {
    fn values(&self, layer: u64) -> &'static str {
        let index = self.value_layers.partition_point(|earlier| *earlier < layer) as u64;
        let kind = match self.mix.name {
            _ if self.has_eight_experts => "Q8_0",
            "Q4_K_M" | "Q5_K_M" if is_favoured(index, self.value_layers.len() as u64) => "Q6_K",
            "Q3_K_L" => "Q5_K",
            "Q3_K_M" if index < 2 => "Q5_K",
            "Q4_K_S" if index < 4 => "Q5_K",
            "IQ4_NL" | "IQ4_XS" if self.is_grouped => "Q5_K",
            "Q3_K_M" => "Q4_K",
            "Q2_K" if self.is_grouped => "Q4_K",
            "Q2_K" => "Q3_K",
            _ => self.mix.base,
        };
        if self.is_70b && among(kind, "Q3_K Q4_K") { "Q5_K" } else { kind }
    }

    fn down(&self, layer: u64) -> &'static str {
        match self.mix.name {
            "Q4_K_M" | "Q5_K_M" if is_favoured(layer, self.layers) => "Q6_K",
            "Q3_K_L" => "Q5_K",
            "Q3_K_M" if layer < self.layers / 16 => "Q5_K",
            "Q4_K_S" | "IQ4_NL" | "IQ4_XS" if layer < self.layers / 8 => "Q5_K",
            "Q3_K_M" => "Q4_K",
            "Q2_K" => "Q3_K",
            _ => self.mix.base,
        }
    }

    fn output(&self) -> &'static str {
        match (self.mix.name, self.has_eight_experts) {
            ("Q2_K" | "Q3_K_S" | "Q3_K_M" | "Q4_K_S" | "Q4_K_M" | "IQ4_NL" | "IQ4_XS", true) => "Q5_K",
            ("Q3_K_L", false) => "Q5_K",
            ("Q3_K_M", false) => "Q4_K",
            ("Q2_K", false) => "Q3_K",
            _ => self.mix.base,
        }
    }
}

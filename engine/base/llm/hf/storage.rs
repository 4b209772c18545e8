//! How a model that is given by its config alone is stored: as the user chose, or else as the config says.

use std::collections::HashSet;

use regex::Regex;
use serde_json::Value;

use super::super::error::{Fault, unsupported};
use super::super::ggml::GgmlType;
use super::super::tensor::{Role, Stage};
use super::super::weight::Weight;
use super::config::Config;
use super::quant::{Quant, Scheme, ggml};

/// Gives each weight its type and its bytes.
pub struct Storage {
    scheme: Scheme,
    /// The model's own type.
    plain: GgmlType,
    /// The modules that the scheme leaves in that type.
    skipped: Skipped,
}

impl Storage {
    pub fn new(config: &Config, chosen: Option<&Quant>) -> Result<Self, Fault> {
        let plain = match config.get("dtype").and_then(Value::as_str).map(str::parse) {
            Some(Ok(Quant(Scheme::Plain(kind)))) => Some(kind),
            _ => None,
        };
        let (scheme, mut skipped) = match (chosen, config.get("quantization_config"), plain) {
            (Some(chosen), ..) => (chosen.0, Skipped::default()),
            (None, Some(given), _) => (Scheme::declared(given, config.packed_bits())?, Skipped::listed_in(given)),
            (None, None, Some(plain)) => (Scheme::Plain(plain), Skipped::default()),
            (None, None, None) => {
                unsupported!("it does not say how its weights are stored. Choose a quantisation, as in `--quant bf16`")
            }
        };
        // gpt-oss is published with only its experts in MXFP4.
        if config.family == "gpt_oss" && scheme == Scheme::Mxfp4 {
            skipped.names.insert("self_attn".into());
        }
        let plain = match scheme {
            Scheme::Plain(kind) => kind,
            Scheme::Ggml(_) | Scheme::Mix(_) => ggml("F32"),
            _ => plain.filter(|kind| kind.block_bytes == 2).unwrap_or(ggml("BF16")),
        };
        Ok(Self { scheme, plain, skipped })
    }

    /// A sentence on what the sizes rest on.
    pub fn note(&self, config: &Config) -> String {
        let how = match self.scheme {
            Scheme::Mix(_) if config.family == "gpt_oss" => {
                "as llama-quantize mixes it, and the experts in MXFP4. A published file may differ a little"
            }
            Scheme::Mix(_) => "as llama-quantize mixes it. A published file may differ a little",
            Scheme::Ggml(_) => "wherever their rows allow it. A published file mixes in larger types",
            Scheme::Plain(_) => return format!("The sizes are worked out from the config, in {}.", self.plain.name),
            _ => "and the embedding and head in 16 bits. A published model may keep more in 16 bits",
        };
        format!("The sizes are an estimate from the config, with the matrices in {} {how}.", self.scheme.name())
    }

    /// `weights` come with one byte for each element.
    pub fn apply(&self, config: &Config, weights: &mut [Weight]) {
        let schemes = match self.scheme {
            Scheme::Mix(mix) => mix.types(config, weights).into_iter().map(Scheme::Ggml).collect(),
            scheme => vec![scheme; weights.len()],
        };
        weights.iter_mut().zip(schemes).for_each(|(weight, scheme)| self.store(weight, scheme));
    }

    fn store(&self, weight: &mut Weight, scheme: Scheme) {
        let path = format!("model.layers.{}.{}", weight.layer.unwrap_or(0), weight.module);
        let quantised = match (weight.role, scheme) {
            (Role::Product(Stage::Router), _) => false,
            (Role::Embedding | Role::Lookup | Role::Head, Scheme::Ggml(_)) => true,
            (Role::Product(_), _) => !self.skipped.has(&path),
            _ => false,
        };
        let scheme = if quantised { scheme } else { Scheme::Plain(self.plain) };
        let (encoding, bytes) = scheme.matrix(weight.rows, weight.columns);
        weight.encoding = encoding;
        weight.bias_bytes *= self.plain.block_bytes;
        weight.bytes = bytes * weight.experts.unwrap_or(1) + weight.bias_bytes;
    }
}

/// The modules that a quantiser left alone. It lists them as names, as globs, or as regular expressions after `re:`.
#[derive(Default)]
struct Skipped {
    names: HashSet<String>,
    patterns: Vec<Regex>,
}

impl Skipped {
    fn listed_in(given: &Value) -> Self {
        let lists = ["modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules"].map(|key| &given[key]);
        let mut skipped = Self::default();
        for entry in lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str) {
            // AutoAWQ looks for an entry within a name, so `model.layers.0.` ends in a dot.
            let name = entry.replace("language_model.", "").replace("backbone.", "model.").trim_matches('.').to_owned();
            if let Some(pattern) = entry.strip_prefix("re:") {
                skipped.patterns.extend(Regex::new(&format!("^(?:{pattern})")));
            } else if name.contains('*') {
                let glob = regex::escape(&name).replace(r"\*", ".*");
                skipped.patterns.extend(Regex::new(&format!(r"(?:^|\.){glob}(?:\.|$)")));
            } else {
                skipped.names.insert(name);
            }
        }
        skipped
    }

    /// A name stands for every path that has it as a run of whole words.
    fn has(&self, path: &str) -> bool {
        let words: Vec<_> = path.split('.').collect();
        (1..=words.len()).flat_map(|length| words.windows(length)).any(|run| self.names.contains(&run.join(".")))
            || self.patterns.iter().any(|pattern| pattern.is_match(path))
    }
}

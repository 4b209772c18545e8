//! A model in the same terms whatever its format: its weights by role, and each layer's cache and state.

use std::ops::Range;

use serde::Serialize;

use super::error::{Fault, damaged, unsupported};
use super::tensor::{DRAFT, MAX_SIZE, Role, Stage};
use super::token::Experts;
use super::weight::Weight;
use crate::base::lists::grouped;
use crate::base::units::printable;

/// More elements than this for a position of one layer's cache are taken for damage. Real ones have under 2^17.
const MAX_CACHE_WIDTH: u64 = 1 << 22;
/// The same for one layer's recurrent state.
const MAX_STATE: u64 = 1 << 32;
/// How many kinds of unknown tensors are named one by one.
const MAX_NAMED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Gguf,
    Safetensors,
    /// A config.json alone, from which the tensors were worked out.
    Config,
}

/// Something that was not understood. With any of these, the figures may be wrong in the way that `why` says.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Unknown {
    pub what: String,
    pub why: String,
    /// If it is tensors, their size. They are resident, and are left out of the bytes a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

impl Unknown {
    pub(super) fn new(what: impl AsRef<str>, why: impl Into<String>) -> Self {
        Self { what: printable(what.as_ref()), why: why.into(), bytes: None }
    }
}

/// What the headers say of a model. Its text is safe to print.
#[derive(Debug, Clone)]
pub struct Model {
    /// `general.architecture` of a GGUF, or else `model_type` of config.json.
    pub architecture: String,
    pub name: Option<String>,
    pub format: Format,
    /// The files that hold its tensors, in order: paths for a local model. For a config alone, that file.
    pub files: Vec<String>,
    /// The longest context that it was trained for, in tokens.
    pub trained_context: Option<u64>,
    pub unknown: Vec<Unknown>,
    /// Sentences on how this model was counted, where a reader might expect otherwise.
    pub notes: Vec<String>,
    pub(super) weights: Vec<Weight>,
    pub(super) layers: Vec<Layer>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Layer {
    pub attention: Option<Attention>,
    /// The elements of its recurrent state, with the inputs that its convolution keeps.
    pub state: u64,
    pub experts_used: Option<u64>,
}

#[derive(Debug, Clone)]
pub(super) struct Attention {
    /// The elements that the cache holds for each position. MLA's latent counts as keys.
    pub keys: u64,
    pub values: u64,
    /// The multiplications that a query makes with each position.
    pub products: u64,
    pub window: Option<u64>,
    /// It reads an earlier layer's cache, and has none of its own.
    pub borrowed: bool,
}

impl Model {
    /// Checks what a format's reader made, and settles the roles that depend on the whole model.
    pub(super) fn finish(mut self) -> Result<Self, Fault> {
        let in_layer = |weight: &Weight| weight.layer.is_some() && matches!(weight.role, Role::Product(_));
        if !self.weights.iter().any(in_layer) {
            unsupported!("it has no layers of a language model that echolock knows (`{}`)", self.architecture);
        }
        self.check_sizes()?;
        self.settle_roles()?;
        self.name_unknown_weights();
        self.architecture = printable(&self.architecture);
        self.name = self.name.as_deref().map(printable);
        Ok(self)
    }

    fn check_sizes(&self) -> Result<(), Fault> {
        for (index, layer) in self.layers.iter().enumerate() {
            let width = layer.attention.as_ref().map_or(0, |it| it.keys.max(it.values).max(it.products));
            if width > MAX_CACHE_WIDTH || layer.state > MAX_STATE {
                damaged!("layer {index} has an impossibly large cache or state");
            }
        }
        if self.weights.iter().fold(0u64, |sum, weight| sum.saturating_add(weight.parameters)) > MAX_SIZE {
            damaged!("it has impossibly many parameters");
        }
        Ok(())
    }

    fn settle_roles(&mut self) -> Result<(), Fault> {
        let mut filled = vec![false; self.layers.len()];
        for weight in self.weights.iter_mut().filter(|weight| !matches!(weight.role, Role::Unread(_))) {
            let Some(index) = weight.layer else { continue };
            let Some(layer) = self.layers.get(index as usize) else {
                weight.role = Role::Unknown;
                continue;
            };
            filled[index as usize] = true;
            let keys_or_values = ["attn_k", "attn_v", "k_proj", "v_proj", "k_norm"];
            if layer.attention.as_ref().is_some_and(|attention| attention.borrowed)
                && keys_or_values.iter().any(|name| weight.module.ends_with(name))
            {
                weight.role = Role::Unread("keys and values of layers that share a cache");
            }
            match (weight.experts, layer.experts_used) {
                (Some(_), None | Some(0)) => unsupported!("it has experts, and does not say how many a token uses"),
                (Some(all), Some(used)) if used > all || all > u32::MAX.into() => {
                    damaged!("a token is to use {used} experts of layer {index}, which has {all}")
                }
                _ => {}
            }
        }
        if let Some(first) = filled.iter().position(|filled| !filled) {
            let count = filled.iter().filter(|filled| !**filled).count();
            let what = format!("{count} of its {} layers, from layer {first}", filled.len());
            self.unknown.push(Unknown::new(what, "they have no tensors in these files, so no weights are counted"));
        }
        if !self.weights.iter().any(|weight| weight.role == Role::Head) {
            self.unknown.push(Unknown::new("the output head", "these files have none, so it is not counted"));
        }
        Ok(())
    }

    fn name_unknown_weights(&mut self) {
        let name = |weight: &Weight| match weight.layer {
            Some(_) => format!("the layers' tensors `{}`", weight.module),
            None => format!("the tensors `{}`", weight.module),
        };
        let unknown = self.weights.iter().filter(|weight| weight.role == Role::Unknown);
        let kinds = grouped(unknown.map(|weight| (name(weight), weight.bytes)));
        let mut kinds: Vec<(String, u64)> = kinds.into_iter().map(|(what, sizes)| (what, sizes.iter().sum())).collect();
        kinds.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        if kinds.len() > MAX_NAMED {
            let rest = kinds.split_off(MAX_NAMED - 1);
            kinds.push((format!("{} more kinds of tensors", rest.len()), rest.iter().map(|kind| kind.1).sum()));
        }
        let why = "their use is not known, so they are not counted as read";
        self.unknown
            .extend(kinds.into_iter().map(|(what, bytes)| Unknown { bytes: Some(bytes), ..Unknown::new(what, why) }));
        if let Some(weight) = self.weights.iter().find(|it| !it.unpacked && matches!(it.role, Role::Product(_))) {
            let what = format!("the packing of `{}` in {}", weight.module, weight.encoding);
            self.unknown.push(Unknown::new(what, "its bytes are exact, but parameters and FLOPs are too low"));
        }
    }

    /// Of a weight that holds routed experts.
    pub(super) fn routing(&self, weight: &Weight) -> Option<Experts> {
        let routed = matches!(weight.role, Role::Product(Stage::ExpertUp | Stage::ExpertDown));
        let used = self.layers.get(weight.layer? as usize)?.experts_used?;
        routed.then_some(Experts { used: used as u32, all: weight.experts? as u32 })
    }
}

/// Marks the weights of `layers` as those of a draft for speculative decoding, which a plain token does not read.
pub(super) fn mark_draft_layers(weights: &mut [Weight], layers: Range<u64>) {
    let is_draft = |weight: &&mut Weight| weight.layer.is_some_and(|layer| layers.contains(&layer));
    weights.iter_mut().filter(is_draft).for_each(|weight| weight.role = DRAFT);
}

/// Makes the input embedding the head, if there is no other.
pub(super) fn tie_head(weights: &mut [Weight]) {
    if !weights.iter().any(|weight| weight.role == Role::Head && weight.bytes > weight.bias_bytes) {
        weights.iter_mut().filter(|weight| weight.role == Role::Embedding).for_each(|weight| weight.role = Role::Head);
    }
}

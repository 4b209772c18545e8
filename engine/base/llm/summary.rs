//! All that is known of a model without knowing the machine, in the form in which it is written as JSON.

use serde::Serialize;

use super::ggml::CacheType;
use super::model::{Format, Model, Unknown};
use super::tensor::Role;
use super::token::Experts;
use super::traffic::TokenBytes;
use super::weight::Weight;
use crate::base::lists::grouped;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    pub architecture: String,
    pub name: Option<String>,
    pub format: Format,
    pub files: Vec<String>,
    pub tensor_bytes: u64,
    pub parameters: u64,
    /// Those that a token reads: the head counts, and an input embedding of its own does not.
    pub active_parameters: u64,
    /// The tensors' bytes by how they are stored, largest first.
    pub encodings: Vec<Share>,
    /// What is resident and never read, largest first.
    pub unread: Vec<Share>,
    pub layers: Layers,
    /// Of the first layer that has routed experts.
    pub experts: Option<Experts>,
    pub trained_context: Option<u64>,
    pub cache_type: CacheType,
    pub depths: Vec<TokenBytes>,
    pub unknown: Vec<Unknown>,
    pub notes: Vec<String>,
}

/// Some of a model's tensor bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Share {
    pub name: &'static str,
    pub bytes: u64,
}

/// How many layers a token passes through. One may have both attention and a recurrent state, or neither.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Layers {
    pub all: usize,
    pub full_attention: usize,
    pub windowed: usize,
    /// The largest, in tokens.
    pub window: Option<u64>,
    pub recurrent: usize,
}

fn shares<'a>(weights: impl Iterator<Item = (&'static str, &'a Weight)>) -> Vec<Share> {
    let share = |(name, weights): (_, Vec<&Weight>)| Share { name, bytes: weights.iter().map(|it| it.bytes).sum() };
    let mut shares: Vec<_> = grouped(weights).into_iter().map(share).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}

impl Model {
    pub fn summary(&self, depths: &[u64], cache: CacheType) -> Summary {
        let active = |weight: &Weight| match (weight.role, self.routing(weight)) {
            (_, Some(experts)) => weight.parameters / u64::from(experts.all) * u64::from(experts.used),
            (Role::Product(_) | Role::Whole | Role::Head, _) => weight.parameters,
            _ => 0,
        };
        let unread = self.weights.iter().filter_map(|weight| match weight.role {
            Role::Unread(what) => Some((what, weight)),
            _ => None,
        });
        let windows = || self.attention().filter_map(|attention| attention.window);
        Summary {
            architecture: self.architecture.clone(),
            name: self.name.clone(),
            format: self.format,
            files: self.files.clone(),
            tensor_bytes: self.tensor_bytes(),
            parameters: self.weights.iter().map(|weight| weight.parameters).sum(),
            active_parameters: self.weights.iter().map(active).sum(),
            encodings: shares(self.weights.iter().map(|weight| (weight.encoding, weight))),
            unread: shares(unread),
            layers: Layers {
                all: self.layers.len(),
                full_attention: self.attention().count() - windows().count(),
                windowed: windows().count(),
                window: windows().max(),
                recurrent: self.layers.iter().filter(|layer| layer.state > 0).count(),
            },
            experts: self.weights.iter().find_map(|weight| self.routing(weight)),
            trained_context: self.trained_context,
            cache_type: cache,
            depths: depths.iter().map(|&depth| self.token_bytes(depth, cache)).collect(),
            unknown: self.unknown.clone(),
            notes: self.notes.clone(),
        }
    }
}

//! What a model holds in memory, which is more than a token reads, and the largest context that fits.

use serde::Serialize;

use super::ggml::CacheType;
use super::model::Model;
use super::traffic::total;

/// Where the search ends for a model that gives no trained context.
const MAX_CONTEXT: u64 = 1 << 32;

/// The least that an engine allocates. Its scratch buffers come on top.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Resident {
    /// Tokens in each sequence.
    pub context: u64,
    pub sequences: u64,
    /// The sum of the three that follow.
    pub resident_bytes: u64,
    /// Every tensor, read or not.
    pub tensor_bytes: u64,
    /// A windowed layer keeps only its window, and a cache that layers share counts once.
    pub cache_bytes: u64,
    pub state_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ContextBound {
    Memory,
    /// Memory would hold more than the model was trained for.
    Training,
    /// The model gives no trained context, and memory holds any.
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct LargestContext {
    pub tokens: u64,
    pub bound_by: ContextBound,
}

impl Model {
    pub fn tensor_bytes(&self) -> u64 {
        self.weights.iter().map(|weight| weight.bytes).sum()
    }

    pub fn resident(&self, context: u64, sequences: u64, cache: CacheType) -> Resident {
        let own_caches = self.attention().filter(|attention| !attention.borrowed);
        let cache_bytes = total(own_caches.map(|attention| attention.bytes(context, cache))).saturating_mul(sequences);
        let (tensor_bytes, state_bytes) = (self.tensor_bytes(), self.state_bytes().saturating_mul(sequences));
        let resident_bytes = total([tensor_bytes, cache_bytes, state_bytes]);
        Resident { context, sequences, resident_bytes, tensor_bytes, cache_bytes, state_bytes }
    }

    /// For one sequence. It is `None` if the model does not fit in `memory_bytes` with even one token.
    pub fn largest_context(&self, memory_bytes: u64, cache: CacheType) -> Option<LargestContext> {
        let fits = |context| self.resident(context, 1, cache).resident_bytes <= memory_bytes;
        let (mut fitting, mut too_long) = (0, self.trained_context.unwrap_or(MAX_CONTEXT));
        if fits(too_long) {
            let bound_by = if self.trained_context.is_some() { ContextBound::Training } else { ContextBound::Nothing };
            return Some(LargestContext { tokens: too_long, bound_by });
        }
        while too_long - fitting > 1 {
            let middle = fitting.midpoint(too_long);
            if fits(middle) { fitting = middle } else { too_long = middle }
        }
        (fitting > 0).then_some(LargestContext { tokens: fitting, bound_by: ContextBound::Memory })
    }
}

//! What a model reads and computes: the bytes of a token and of a batch, the chain of reads, and a prompt's FLOPs.

use serde::Serialize;

use super::ggml::CacheType;
use super::model::{Attention, Layer, Model};
use super::tensor::{Role, Stage};
use super::token::{Matrix, Read, Token};
use super::weight::Weight;
use crate::base::lists::grouped;

/// Engines keep a recurrent state in f32, whatever the cache's type.
pub(super) const STATE_ELEMENT_BYTES: u64 = 4;

/// What decoding one token moves, with `depth` tokens in the context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct TokenBytes {
    pub depth: u64,
    /// The sum of the five that follow.
    pub bytes_per_token: u64,
    /// What every token reads: attention, dense networks, routers, shared experts, norms, and a row of the embedding.
    pub weights_bytes: u64,
    /// The routed experts that it uses.
    pub experts_bytes: u64,
    pub head_bytes: u64,
    pub cache_bytes: u64,
    /// Twice the recurrent state, which is read and written.
    pub state_bytes: u64,
}

/// What one step moves when it decodes a token for each of `batch` sequences. Weights and head are read once, and every
/// sequence has its own cache and state. The ceiling in tokens a second is `batch` × bandwidth ÷ bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct BatchBytes {
    pub depth: u64,
    pub batch: u64,
    /// If all its tokens choose the same experts.
    pub least_bytes_per_step: u64,
    /// If no two choose the same, for as long as there are others. A dense model's two figures are equal.
    pub most_bytes_per_step: u64,
}

impl Attention {
    /// How many of `depth` positions it sees.
    pub(super) fn positions(&self, depth: u64) -> u64 {
        self.window.map_or(depth, |window| depth.min(window))
    }

    pub(super) fn bytes(&self, depth: u64, cache: CacheType) -> u64 {
        cache.bytes(self.keys, self.values).saturating_mul(self.positions(depth))
    }
}

/// A depth or a batch may be any number that a user types, so sums stop at `u64::MAX`.
pub(super) fn total(terms: impl IntoIterator<Item = u64>) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}

impl Model {
    pub fn token_bytes(&self, depth: u64, cache: CacheType) -> TokenBytes {
        let [weights_bytes, experts_bytes, head_bytes] = self.weights_read(1, 1);
        let cache_bytes = total(self.attention().map(|attention| attention.bytes(depth, cache)));
        let state_bytes = 2 * self.state_bytes();
        let bytes_per_token = total([weights_bytes, experts_bytes, head_bytes, cache_bytes, state_bytes]);
        TokenBytes { depth, bytes_per_token, weights_bytes, experts_bytes, head_bytes, cache_bytes, state_bytes }
    }

    pub fn batch_bytes(&self, depth: u64, batch: u64, cache: CacheType) -> BatchBytes {
        let token = self.token_bytes(depth, cache);
        let own = total([token.cache_bytes, token.state_bytes]).saturating_mul(batch);
        let step = |choices| total(self.weights_read(batch, choices)).saturating_add(own);
        BatchBytes { depth, batch, least_bytes_per_step: step(1), most_bytes_per_step: step(batch) }
    }

    /// The mean FLOPs a token of a prompt of `tokens`, which follows `depth` tokens that are already in the cache.
    /// The head is left out, since only the prompt's last token needs it.
    pub fn flops_per_prompt_token(&self, depth: u64, tokens: u64) -> f64 {
        let products = self.weights.iter().filter(|weight| matches!(weight.role, Role::Product(_)));
        let used = |weight| self.routing(weight).map_or(1.0, |experts| f64::from(experts.used));
        let matrices: f64 = products.map(|weight| weight.rows as f64 * weight.columns as f64 * used(weight)).sum();
        let (depth, tokens) = (depth as f64, tokens.max(1) as f64);
        // Each token sees itself and those before it: first ever more of them, and then a full window.
        let mean_positions = |attention: &Attention| {
            let window = attention.window.map_or(f64::MAX, |window| window as f64);
            let growing = (window - depth).clamp(0.0, tokens);
            (growing * (depth + (growing + 1.0) / 2.0) + (tokens - growing) * window) / tokens
        };
        2.0 * (matrices + self.attention().map(|it| it.products as f64 * mean_positions(it)).sum::<f64>())
    }

    /// One token's large reads in the order in which they run, with the default cache type. The matrices of each
    /// [`Read::Products`] have the same number of columns.
    pub fn token(&self) -> Token {
        let mut staged = vec![Vec::new(); self.layers.len() + 1];
        for weight in &self.weights {
            if let Role::Product(stage) = weight.role {
                staged[weight.layer.map_or(0, |layer| layer as usize + 1)].push((stage, weight));
            }
        }
        let (before_layers, mut reads) = (Layer::default(), Vec::new());
        for (layer, mut weights) in [&before_layers].into_iter().chain(&self.layers).zip(staged) {
            weights.sort_by_key(|(stage, _)| *stage);
            let (early, late) = weights.split_at(weights.partition_point(|(stage, _)| *stage < Stage::Values));
            reads.extend(self.products(early));
            reads.extend(layer.attention.iter().map(|attention| Read::Cache {
                bytes_per_position: attention.bytes(1, CacheType::default()),
                window: attention.window,
            }));
            reads.extend((layer.state > 0).then_some(Read::State { bytes: layer.state * STATE_ELEMENT_BYTES }));
            reads.extend(self.products(late));
        }
        let heads = self.weights.iter().filter(|weight| weight.role == Role::Head && weight.bytes > weight.bias_bytes);
        reads.extend(heads.map(|head| Read::Products(vec![self.matrix(head)])));
        Token { reads }
    }

    fn products(&self, weights: &[(Stage, &Weight)]) -> impl Iterator<Item = Read> + use<> {
        let joined =
            grouped(weights.iter().map(|(stage, weight)| ((*stage as u8, weight.columns), self.matrix(weight))));
        joined.into_iter().map(|(_, matrices)| Read::Products(matrices))
    }

    fn matrix(&self, weight: &Weight) -> Matrix {
        let bytes = (weight.bytes - weight.bias_bytes) / weight.experts.unwrap_or(1);
        let (rows, columns) = (weight.rows, weight.columns);
        Matrix { rows, columns, encoding: weight.encoding.into(), bytes, experts: self.routing(weight) }
    }

    /// The bytes of weights, experts and head that `tokens` read together, if they make `choices` disjoint choices of
    /// experts.
    fn weights_read(&self, tokens: u64, choices: u64) -> [u64; 3] {
        let [mut weights, mut experts, mut head] = [0; 3];
        for weight in &self.weights {
            let share =
                |some: u64, all: u64| (weight.bytes as u128 * some.min(all) as u128 / all.max(1) as u128) as u64;
            match (weight.role, self.routing(weight)) {
                (_, Some(routing)) => experts += share(choices.saturating_mul(routing.used.into()), routing.all.into()),
                (Role::Product(_) | Role::Whole, _) => weights += weight.bytes,
                (Role::Embedding | Role::Lookup, _) => weights += share(tokens, weight.rows),
                (Role::Head, _) => head += weight.bytes,
                (Role::Unread(_) | Role::Unnamed | Role::Unknown, _) => {}
            }
        }
        [weights, experts, head]
    }

    pub(super) fn attention(&self) -> impl Iterator<Item = &Attention> {
        self.layers.iter().filter_map(|layer| layer.attention.as_ref())
    }

    /// Of one sequence.
    pub(super) fn state_bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.state * STATE_ELEMENT_BYTES).sum()
    }
}

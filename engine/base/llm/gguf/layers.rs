//! Each layer's cache, window and recurrent state, from a GGUF's keys, as llama.cpp works them out.

use super::super::error::{Fault, damaged};
use super::super::model::{Attention, Layer, Unknown};
use super::super::tensor::MAX_LAYERS;
use super::super::weight::Weight;
use super::architectures::{self, Pattern, UNCOUNTED_KEYS};
use super::header::{Header, Value};

/// A count of heads or a width above this is taken for damage. A product of three stays far from overflow.
const MAX_WIDTH: u64 = 1 << 20;

/// The keys under an architecture's name, and what was noticed while reading them.
pub struct Keys<'a> {
    header: &'a Header,
    architecture: &'a str,
    pub unknown: Vec<Unknown>,
    pub notes: Vec<String>,
}

impl<'a> Keys<'a> {
    pub fn new(header: &'a Header, architecture: &'a str) -> Self {
        let mut unknown = Vec::new();
        if architectures::windows(architecture, 0).is_none() {
            let why = "it is counted from its tensors and keys alone, as the known architectures are";
            unknown.push(Unknown::new(format!("the architecture `{architecture}`"), why));
        }
        for (start, why) in UNCOUNTED_KEYS {
            let start = format!("{architecture}.{start}");
            let key = header.keys.keys().find(|key| key.starts_with(&start));
            unknown.extend(key.map(|key| Unknown::new(format!("the key `{key}`"), why)));
        }
        Self { header, architecture, unknown, notes: Vec::new() }
    }

    fn value(&self, key: &str) -> Option<&'a Value> {
        self.header.keys.get(&format!("{}.{key}", self.architecture))
    }

    /// A number of tokens. Zero stands for none.
    pub fn tokens(&self, key: &str) -> Option<u64> {
        self.header.count(&format!("{}.{key}", self.architecture)).filter(|&tokens| tokens > 0)
    }

    /// A key that is one number, or one for each layer.
    fn of_layer(&self, key: &str, layer: u64) -> Result<Option<u64>, Fault> {
        let count = match self.value(key) {
            None => return Ok(None),
            Some(Value::Count(count)) => Some(count),
            Some(Value::Counts(counts)) => counts.get(layer as usize),
            Some(_) => None,
        };
        match count {
            Some(&count @ ..=MAX_WIDTH) => Ok(Some(count)),
            Some(count) => damaged!("`{}.{key}` is {count}, more than any model has", self.architecture),
            None => damaged!("`{}.{key}` gives no whole number for layer {layer}", self.architecture),
        }
    }

    fn optional(&self, key: &str) -> Result<Option<u64>, Fault> {
        self.of_layer(key, 0)
    }

    fn required(&self, key: &str) -> Result<u64, Fault> {
        let Some(count) = self.optional(key)? else { damaged!("it lacks the key `{}.{key}`", self.architecture) };
        Ok(count)
    }

    /// How many layers a token passes through, and how many more follow them to predict further tokens.
    pub fn layer_counts(&self) -> Result<(u64, u64), Fault> {
        let (all, draft) = (self.required("block_count")?, self.optional("nextn_predict_layers")?.unwrap_or(0));
        if all > MAX_LAYERS || draft > all {
            damaged!(
                "`{}.block_count` claims {all} layers, of which {draft} predict further tokens",
                self.architecture
            );
        }
        Ok((all - draft, draft))
    }

    pub fn layers(&mut self, count: u64, weights: &[Weight]) -> Result<Vec<Layer>, Fault> {
        let shared = self.optional("attention.shared_kv_layers")?;
        let own_caches = match self.architecture {
            "gemma3n" => 20,
            _ => count.saturating_sub(shared.unwrap_or(0)),
        };
        let mut layers = Vec::new();
        for (index, window) in (0..).zip(self.windows(count)?) {
            let own: Vec<_> = weights.iter().filter(|weight| weight.layer == Some(index)).collect();
            let has = |start: &str| own.iter().any(|weight| weight.module.starts_with(start));
            let state = self.state(has)?;
            // A recurrent layer may name its input `attn_qkv`, but only attention ends in `attn_output`.
            let attends = state == 0 || has("attn_out") && !has("ssm_conv1d_q");
            let attention = if attends { self.attention(index, window, has("attn_k_b"))? } else { None };
            let attention = attention.map(|attention| Attention { borrowed: index >= own_caches, ..attention });
            layers.push(Layer { attention, state, experts_used: self.of_layer("expert_used_count", index)? });
        }
        Ok(layers)
    }

    /// Each layer's.
    fn windows(&mut self, layers: u64) -> Result<Vec<Option<u64>>, Fault> {
        const WINDOW: &str = "attention.sliding_window";
        const PATTERN: &str = "attention.sliding_window_pattern";
        let (pattern, usual) = architectures::windows(self.architecture, layers).unwrap_or((Pattern::Listed, None));
        let window = if self.value(WINDOW).is_some() { self.tokens(WINDOW) } else { usual };
        let none = vec![None; layers as usize];
        let Some(tokens) = window else { return Ok(none) };
        let (period, full) = match (pattern, self.value(PATTERN)) {
            (Pattern::Never, _) => {
                if self.tokens("context_length").is_none_or(|context| tokens < context) {
                    let note = format!("The file gives a window of {tokens} tokens, which llama.cpp does not apply.");
                    self.notes.push(note + " The whole cache is counted.");
                }
                return Ok(none);
            }
            (_, Some(Value::Counts(_))) => {
                let listed = |layer| self.of_layer(PATTERN, layer).map(|flag| window.filter(|_| flag != Some(0)));
                return (0..layers).map(listed).collect();
            }
            (Pattern::Listed, _) => {
                let why = "the file does not say which layers have it, so the whole cache is counted in all";
                self.unknown.push(Unknown::new(format!("the sliding window of {tokens} tokens"), why));
                return Ok(none);
            }
            (Pattern::Every, _) => (0, 0),
            (Pattern::FirstIsFull(period), _) => (self.optional(PATTERN)?.unwrap_or(period), 0),
            (Pattern::LastIsFull(period), _) => {
                let period = self.optional(PATTERN)?.unwrap_or(period);
                (period, period.saturating_sub(1))
            }
        };
        // A period of zero means that every layer is windowed.
        Ok((0..layers).map(|layer| window.filter(|_| layer.checked_rem(period) != Some(full))).collect())
    }

    /// `absorbs` is whether the layer has the matrices with which MLA attends to its latents.
    fn attention(&mut self, layer: u64, window: Option<u64>, absorbs: bool) -> Result<Option<Attention>, Fault> {
        let Some(heads) = self.of_layer("attention.head_count", layer)? else {
            damaged!("it lacks the key `{}.attention.head_count`", self.architecture);
        };
        let kv_heads = self.of_layer("attention.head_count_kv", layer)?.unwrap_or(heads);
        if heads == 0 || kv_heads == 0 {
            return Ok(None);
        }
        let length = |of: &str| {
            let windowed = self.optional(&format!("attention.{of}_length_swa"))?.filter(|_| window.is_some());
            match windowed.or(self.optional(&format!("attention.{of}_length"))?) {
                Some(length) => Ok::<_, Fault>(length),
                None => Ok(self.required("embedding_length")? / heads),
            }
        };
        let (key, value) = (length("key")?, length("value")?);
        let products = heads * (key + value);
        let plain = Attention { keys: kv_heads * key, values: kv_heads * value, products, window, borrowed: false };
        let Some(rank) = self.optional("attention.kv_lora_rank")?.filter(|&rank| rank > 0) else {
            return Ok(Some(plain));
        };
        let expanded = self.optional("attention.key_length_mla")?.zip(self.optional("attention.value_length_mla")?);
        if expanded.is_none() && !absorbs && kv_heads > 1 {
            let note = "This file has MLA in the form for which llama.cpp caches whole keys and values, not latents.";
            if !self.notes.iter().any(|given| given == note) {
                self.notes.push(note.into());
            }
            return Ok(Some(plain));
        }
        let latent = if kv_heads == 1 { key } else { rank + self.required("rope.dimension_count")? };
        let products = expanded.map_or(products, |(key, value)| heads * (key + value));
        Ok(Some(Attention { keys: latent, values: 0, products, ..plain }))
    }

    /// The elements of a layer's recurrent state. `has` is whether the name of one of its tensors starts so.
    fn state(&self, has: impl Fn(&str) -> bool) -> Result<u64, Fault> {
        // A convolution keeps all its inputs but the newest.
        let kept = |key: &str| Ok::<_, Fault>(self.required(key)?.saturating_sub(1));
        Ok(if has("time_mix_") {
            let shifts = self.optional("token_shift_count")?.unwrap_or(2);
            self.required("embedding_length")? * (shifts + self.required("wkv.head_size")?)
        } else if has("shortconv.") {
            self.required("embedding_length")? * kept("shortconv.l_cache")?
        } else if has("ssm_conv1d_q") {
            let width = self.required("kda.head_dim")?;
            self.required("attention.head_count")? * width * (width + 3 * kept("ssm.conv_kernel")?)
        } else if has("ssm_") {
            let (inner, size) = (self.required("ssm.inner_size")?, self.required("ssm.state_size")?);
            let groups = self.optional("ssm.group_count")?.unwrap_or(0);
            inner * size + kept("ssm.conv_kernel")? * (inner + 2 * groups * size)
        } else {
            0
        })
    }
}

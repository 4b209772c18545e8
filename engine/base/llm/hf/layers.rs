//! Each layer's cache, window and recurrent state. Sizes come from the shapes of its matrices where those tell them,
//! since every family of models has its own keys for them.

use super::super::error::Fault;
use super::super::model::{Attention, Layer, Unknown};
use super::super::tensor::{Role, Stage, among};
use super::super::weight::Weight;
use super::config::Config;

/// The weights of one layer.
struct Own<'a>(Vec<&'a Weight>);

impl<'a> Own<'a> {
    /// Those whose modules have one of these names, whatever their groups.
    fn all(&self, names: &str) -> impl Iterator<Item = &'a Weight> {
        self.0.iter().copied().filter(move |weight| among(weight.module.rsplit('.').next().unwrap_or(""), names))
    }

    fn find(&self, names: &str) -> Option<&'a Weight> {
        self.all(names).next()
    }

    /// The last product of the group that `member` is in.
    fn output_beside(&self, member: &Weight) -> Option<&'a Weight> {
        let group = |weight: &Weight| weight.module.rsplit_once('.').map(|(group, _)| group.to_owned());
        self.0.iter().copied().find(|it| it.role == Role::Product(Stage::Output) && group(it) == group(member))
    }
}

pub fn layers(
    config: &Config,
    count: u64,
    weights: &[Weight],
    unknown: &mut Vec<Unknown>,
) -> Result<Vec<Layer>, Fault> {
    let mut owns: Vec<_> = (0..count).map(|_| Own(Vec::new())).collect();
    for weight in weights {
        weight.layer.and_then(|layer| owns.get_mut(layer as usize)).into_iter().for_each(|own| own.0.push(weight));
    }
    let own_caches = count.saturating_sub(config.optional("num_kv_shared_layers")?.unwrap_or(0));
    let mut layers: Vec<Layer> = Vec::new();
    let mut name = |what: &str, why: &str| {
        let new = Unknown::new(what, why);
        if !unknown.contains(&new) {
            unknown.push(new);
        }
    };
    for (index, own) in (0..).zip(&owns) {
        let state = state(config, own)?;
        let kind = config.list("layer_types").and_then(|kinds| kinds.get(index as usize)?.as_str());
        if state.is_none() || state == Some(0) && kind == Some("linear_attention") {
            name("the recurrent state", "its size is not known, so it is not counted");
        }
        let windowed = window(config, index, kind);
        let window = windowed.clone().unwrap_or(None);
        let attention = if index >= own_caches {
            // It reads the cache of the last layer of its kind that has one.
            let mut earlier = layers.iter().rev().filter_map(|layer| layer.attention.as_ref());
            earlier.find(|it| it.window == window).map(|it| Attention { borrowed: true, ..it.clone() })
        } else if kind == Some("linear_attention") {
            None
        } else {
            attention(config, own)?.map(|attention| Attention { window, ..attention })
        };
        if let (Some(_), Err(what)) = (&attention, windowed) {
            name(&what, "which positions it reads is not known, so the whole cache is counted");
        }
        let experts_used = config.of_layer("num_experts_per_tok", index)?;
        layers.push(Layer { attention, state: state.unwrap_or(0), experts_used });
    }
    if config.get("index_topk").is_some() {
        name("the key `index_topk`", "sparse attention reads only part of the cache, which is counted whole");
    }
    if layers.iter().all(|layer| layer.attention.is_none() && layer.state == 0) {
        name("how its layers attend", "no cache or state was recognised, so none is counted");
    }
    Ok(layers)
}

fn attention(config: &Config, own: &Own) -> Result<Option<Attention>, Fault> {
    let latent = own.find("kv_a_proj_with_mqa");
    let fused = own.find("qkv_proj query_key_value c_attn Wqkv wqkv W_pack");
    let Some(keys) = latent.or(own.find("k_proj wk")).or(fused) else { return Ok(None) };
    // Kimi's recurrent layers have the names of attention, and a convolution after each.
    let Some(output) = own.output_beside(keys).filter(|_| own.find("k_conv1d").is_none()) else { return Ok(None) };
    let (keys, values, products) = if !keys.unpacked || !output.unpacked {
        sizes_in_config(config)?
    } else if latent.is_some() {
        (keys.rows, 0, own.find("q_b_proj q_proj").map_or(0, |queries| queries.rows) + output.columns)
    } else if fused.is_some() {
        let each = keys.rows.saturating_sub(output.columns) / 2;
        (each, each, 2 * output.columns)
    } else {
        // Gemma 4 may make its values with the keys' matrix, and still caches both.
        let values = own.find("v_proj wv").unwrap_or(keys).rows;
        (keys.rows, values, output.columns + output.columns.saturating_mul(keys.rows) / values.max(1))
    };
    Ok(Some(Attention { keys, values, products, window: None, borrowed: false }))
}

/// [`Attention`]'s keys, values and products, for matrices whose packing hides their shapes.
fn sizes_in_config(config: &Config) -> Result<(u64, u64, u64), Fault> {
    let heads = config.required("num_attention_heads")?;
    let Some(rank) = config.optional("kv_lora_rank")? else {
        let each = config.kv_heads()? * config.head_width()?;
        return Ok((each, each, 2 * heads * config.head_width()?));
    };
    let rotary = config.required("qk_rope_head_dim")?;
    Ok((rank + rotary, 0, heads * (rotary + config.required("qk_nope_head_dim")? + config.required("v_head_dim")?)))
}

/// The elements of a layer's recurrent state, or `None` if it has one of an unknown size.
fn state(config: &Config, own: &Own) -> Result<Option<u64>, Fault> {
    // A convolution's taps are `[channels, 1, width]`, and it keeps all its inputs but the newest.
    let convolutions = own.all("conv1d conv q_conv1d k_conv1d v_conv1d");
    let kept: u64 = convolutions.map(|taps| taps.rows * taps.columns.saturating_sub(1)).sum();
    let Some(decay) = own.find("A_log") else { return Ok(Some(kept)) };
    // Mamba and the delta rule both keep a vector for each input of the last product.
    let kimi = || config.get("linear_attn_config")?["head_dim"].as_u64();
    let width = config.optional("state_size")?.or_else(kimi);
    let inputs = own.output_beside(decay).filter(|output| output.unpacked).map(|output| output.columns);
    Ok(inputs.zip(width).map(|(inputs, width)| inputs.saturating_mul(width).saturating_add(kept)))
}

/// A layer's window. `kind` is its entry in `layer_types`, and the error is what was not understood.
fn window(config: &Config, layer: u64, kind: Option<&str>) -> Result<Option<u64>, String> {
    // Llama 4 attends within chunks, so a window is the most that it reads.
    let (sliding, chunk) = (config.tokens("sliding_window"), config.tokens("attention_chunk_size"));
    let all_but_last =
        |usual: u64| !(layer + 1).is_multiple_of(config.tokens("sliding_window_pattern").unwrap_or(usual));
    let windowed = match (kind, config.family.as_str()) {
        (Some("full_attention" | "attention" | "hybrid"), _) => false,
        (Some("sliding_attention" | "chunked_attention"), _) => true,
        (Some(other), _) => return Err(format!("the layer type `{other}`")),
        _ if config.flag("use_sliding_window") == Some(false) || sliding.or(chunk).is_none() => false,
        (_, "gemma2" | "gpt_oss") => all_but_last(2),
        (_, "cohere2" | "exaone4" | "olmo3" | "llama4") => all_but_last(4),
        (_, "gemma3n") => all_but_last(5),
        (_, "gemma3") => all_but_last(6),
        (_, "mistral" | "ministral" | "mixtral" | "phi3" | "phimoe" | "starcoder2") => true,
        (_, "qwen2" | "qwen3") => {
            let first = config.get("max_window_layers").and_then(|first| first.as_u64()).unwrap_or(28);
            config.flag("use_sliding_window") == Some(true) && layer >= first
        }
        _ if sliding.zip(config.tokens("max_position_embeddings")).is_some_and(|(window, all)| window >= all) => false,
        _ => return Err(format!("the sliding window of {} tokens", sliding.or(chunk).unwrap_or(0))),
    };
    match sliding.or(chunk) {
        None if windowed => Err("a window with no `sliding_window`".into()),
        tokens => Ok(tokens.filter(|_| windowed)),
    }
}

//! The role of each tensor, by the names that transformers saves.
//!
//! A name is `PREFIX.layers.N.GROUP.MODULE.PART`, as in `model.layers.3.self_attn.q_proj.weight_scale`. Whatever follows
//! the module is a part of it, so that the bytes of a quantisation are right even if its parts' names are new.

use super::super::tensor::Role::{self, Embedding, Head, Lookup, Product, Unread, Whole};
use super::super::tensor::Stage::*;
use super::super::tensor::{DRAFT, Place, VISION, among, role_in};

const PREFIXES: &str = "model language_model text_model thinker llm transformer backbone decoder gpt_neox";
const LAYER_LISTS: &str = "layers h blocks";
const ATTENTION: &str = "self_attn attn attention self_attention";
const NETWORKS: &str = "mlp feed_forward ffn block_sparse_moe moe shared_expert shared_experts shared_mlp";
const EXPERTS: &str = "experts switch_mlp";
const OTHER_GROUPS: &str = "mixer mamba linear_attn altup laurel";

/// Buffers that old checkpoints saved, and that engines make anew.
const BUFFERS: Role = Unread("saved masks and rotary tables");

const IN_ATTENTION: &[(Role, &str)] = &[
    (Product(Input), "c_attn gate_proj g_proj"),
    (Product(Output), "c_proj dense"),
    (BUFFERS, "bias masked_bias causal_mask rotary_emb"),
];

const IN_LAYERS: &[(Role, &str)] = &[
    (
        Product(Input),
        "q_proj k_proj v_proj qkv_proj query_key_value Wqkv wqkv W_pack wq wk wv q_a_proj kv_a_proj_with_mqa in_proj \
         in_proj_qkvz in_proj_ba in_proj_qkv in_proj_z in_proj_a in_proj_b f_a_proj g_a_proj b_proj modality_router \
         linear_left",
    ),
    (Product(Second), "q_b_proj kv_b_proj x_proj f_b_proj g_b_proj linear_right"),
    (Product(Third), "dt_proj"),
    (Product(Output), "o_proj out_proj wo"),
    (Product(Router), "gate router shared_expert_gate"),
    (Product(LatentDown), "fc1_latent_proj"),
    (Product(LatentUp), "fc2_latent_proj"),
    (Product(Up), "gate_proj up_proj gate_up_proj w1 w3 fc1 c_fc fc_in dense_h_to_4h input_linear"),
    (Product(Down), "down_proj w2 fc2 c_proj fc_out dense_4h_to_h output_linear"),
    (Product(ExtraUp), "per_layer_input_gate"),
    (Product(ExtraDown), "per_layer_projection"),
    (Whole, "conv1d conv q_conv1d k_conv1d v_conv1d A_log q_norm k_norm correction_coefs prediction_coefs"),
];

const OUTSIDE_LAYERS: &[(Role, &str)] = &[
    (Embedding, "embed_tokens embeddings embedding wte word_embeddings embed_in tok_embeddings"),
    (Lookup, "wpe embed_positions embed_tokens_per_layer"),
    (Head, "lm_head embed_out output"),
    (Product(Input), "per_layer_model_projection altup_projections"),
    (Product(Output), "altup_unembed_projections"),
    (BUFFERS, "rotary_emb"),
    (DRAFT, "mtp mtp_layers nextn medusa_head draft_model"),
];

/// A tower's name has one of these in it.
const TOWERS: [&str; 10] =
    ["vision", "visual", "audio", "image", "speech", "multi_modal", "mm_projector", "mlp1", "talker", "wav"];

/// The first word of a dotted path, and the rest.
fn step(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

pub fn place(name: &str) -> Place<'_> {
    let (mut word, mut rest) = step(name);
    while among(word, PREFIXES) {
        (word, rest) = step(rest);
    }
    let (number, after) = step(rest);
    let number = number.parse::<u64>().ok();
    if let Some(layer) = number.filter(|_| among(word, LAYER_LISTS)) {
        return in_layer(layer, after);
    }
    let role = if TOWERS.iter().any(|tower| word.contains(tower)) { VISION } else { role_in(OUTSIDE_LAYERS, word) };
    let (module, part) = match (role, number) {
        // Each of a tower's tensors is a weight of its own, so that all their parameters are counted.
        (Unread(_), _) => name.rsplit_once('.').map_or((name.into(), ""), |(path, part)| (path.into(), part)),
        (_, Some(number)) => (format!("{word}.{number}"), after),
        (_, None) => (word.into(), rest),
    };
    Place { layer: None, module, part, expert: None, role }
}

fn in_layer(layer: u64, path: &str) -> Place<'_> {
    let (mut groups, mut expert, (mut word, mut rest)) = (Vec::new(), None, step(path));
    loop {
        let is_group = match word {
            // LFM2 has `conv.conv.weight`.
            "conv" => groups.is_empty(),
            _ => [ATTENTION, NETWORKS, EXPERTS, OTHER_GROUPS].iter().any(|list| among(word, list)),
        };
        match word.parse() {
            Ok(number) if groups.last() == Some(&"experts") && expert.is_none() => expert = Some(number),
            _ if is_group && !rest.is_empty() => groups.push(word),
            _ => break,
        }
        (word, rest) = step(rest);
    }
    let within = |list: &str| groups.iter().any(|group| among(group, list));
    // Stacked experts are parameters and not modules, so their parts follow an underscore: `down_proj_scales`.
    if let Some(end) = word.find("_proj_").filter(|_| within(EXPERTS) && rest.is_empty()) {
        (word, rest) = (&word[..end + "_proj".len()], &word[end + "_proj_".len()..]);
    }
    let role = match (role_in(IN_ATTENTION, word), role_in(IN_LAYERS, word)) {
        (role, _) if within(ATTENTION) && role != Role::Unnamed => role,
        (_, Product(Up)) if within(EXPERTS) => Product(ExpertUp),
        (_, Product(Down)) if within(EXPERTS) => Product(ExpertDown),
        _ if within(EXPERTS) => Role::Unknown,
        (_, role) => role,
    };
    groups.push(word);
    // A router's vectors are no part of its matrix.
    let part = if role == Product(Router) && (rest.ends_with("bias") || rest.ends_with("expert_scale")) {
        "bias"
    } else {
        rest
    };
    Place { layer: Some(layer), module: groups.join("."), part, expert, role }
}

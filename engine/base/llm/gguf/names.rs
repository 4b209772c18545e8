//! The role of each tensor, by llama.cpp's names (`src/llama-arch.cpp`) and Ollama's few others.

use super::super::tensor::Role::{self, Embedding, Head, Lookup, Product, Whole};
use super::super::tensor::Stage::*;
use super::super::tensor::{DRAFT, Place, VISION, among, role_in};

const IN_LAYERS: &[(Role, &str)] = &[
    (
        Product(Input),
        "attn_q attn_k attn_v attn_qkv attn_q_a attn_kv_a_mqa attn_gate ssm_in ssm_ba ssm_alpha ssm_beta ssm_f_a ssm_g_a \
         shortconv.in_proj time_mix_key time_mix_value time_mix_receptance time_mix_gate time_mix_w1 time_mix_a1 \
         time_mix_v1 time_mix_g1 time_mix_decay_w1 altup_router laurel_l",
    ),
    (
        Product(Second),
        "attn_q_b attn_kv_b ssm_x ssm_f_b ssm_g_b time_mix_w2 time_mix_a2 time_mix_v2 time_mix_g2 time_mix_decay_w2 \
         laurel_r",
    ),
    (Product(Third), "attn_k_b ssm_dt"),
    (Product(Values), "attn_v_b"),
    (Product(Output), "attn_output attn_out ssm_out shortconv.out_proj time_mix_output"),
    (Product(Router), "ffn_gate_inp ffn_gate_inp_shexp"),
    (Product(LatentDown), "ffn_latent_down"),
    (Product(ExpertUp), "ffn_gate_exps ffn_up_exps ffn_gate_up_exps"),
    (Product(ExpertDown), "ffn_down_exps"),
    (Product(LatentUp), "ffn_latent_up"),
    (Product(Up), "ffn_gate ffn_up ffn_gate_shexp ffn_up_shexp channel_mix_key channel_mix_receptance"),
    (Product(Down), "ffn_down ffn_down_shexp channel_mix_value"),
    (Product(ExtraUp), "inp_gate"),
    (Product(ExtraDown), "proj"),
    (
        Whole,
        "ssm_conv1d ssm_conv1d_q ssm_conv1d_k ssm_conv1d_v ssm_a ssm_d ssm_norm shortconv.conv attn_q_norm attn_k_norm \
         time_mix_first time_mix_lerp_fused time_mix_r_k altup_correct_coef altup_predict_coef",
    ),
];

const OUTSIDE_LAYERS: &[(Role, &str)] = &[
    (Embedding, "token_embd"),
    (Lookup, "position_embd per_layer_token_embd"),
    (Head, "output"),
    (Product(Input), "per_layer_model_proj altup_proj"),
    (Product(Output), "altup_unembd_proj"),
];

pub fn place(name: &str) -> Place<'_> {
    let (path, part) = match name.rsplit_once('.') {
        Some((path, part)) if among(part, "weight bias scale input_scale") => (path, part),
        _ => (name, ""),
    };
    let in_layer = path.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
    let Some((Ok(layer), module)) = in_layer.map(|(layer, module)| (layer.parse(), module)) else {
        let role = match path.split('.').next().unwrap_or(path) {
            "v" | "a" | "mm" | "resampler" => VISION,
            "nextn" | "mtp" => DRAFT,
            _ => role_in(OUTSIDE_LAYERS, path),
        };
        return Place { layer: None, module: path.into(), part, expert: None, role };
    };
    // The first files with experts gave each its own tensors: `blk.0.ffn_up.7.weight`.
    let (module, expert) = match module.rsplit_once('.').map(|(module, expert)| (module, expert.parse())) {
        Some((module, Ok(expert))) => (format!("{module}_exps"), Some(expert)),
        _ => (module.to_owned(), None),
    };
    let role = match &module {
        module if module.starts_with("nextn.") => DRAFT,
        module if module.starts_with("vis_") => VISION,
        module => role_in(IN_LAYERS, module),
    };
    Place { layer: Some(layer), module, part, expert, role }
}

//! Batches, memory, FLOPs and the chain of reads, with figures worked out by hand.

use serde_json::json;

use super::model_files::gguf::{BF16, F32, Q8_0};
use super::model_files::{published, safetensors};
use super::{at, counted, gguf_oracles, open_gguf, open_safetensors};
use crate::base::llm::{CacheType, ContextBound, Experts, LargestContext, Model, Read};

/// The reads in short: `rows×columns`, with `+` between matrices that are joined.
fn chain(model: &Model) -> Vec<String> {
    let short = |read: &Read| match read {
        Read::Products(matrices) => {
            let experts = |it: Option<Experts>| it.map_or(String::new(), |it| format!("{}/{} ", it.used, it.all));
            matrices
                .iter()
                .map(|it| format!("{}{}×{}", experts(it.experts), it.rows, it.columns))
                .collect::<Vec<_>>()
                .join("+")
        }
        Read::Cache { bytes_per_position, window } => format!("cache {bytes_per_position} {window:?}"),
        Read::State { bytes } => format!("state {bytes}"),
    };
    model.token().reads.iter().map(short).collect()
}

#[test]
fn a_token_s_reads_come_in_the_order_in_which_they_run() {
    let layer = ["512×512+128×512+128×512", "cache 512 None", "512×512", "1024×512+1024×512", "512×1024"];
    let (mut file, (config, tensors)) = (published::small(), safetensors::small());
    file.tensors.reverse();
    assert_eq!(chain(&open_safetensors(&config, &tensors).unwrap()).len(), 11);
    assert_eq!(chain(&open_gguf(&published::small()).unwrap()), [&layer[..], &layer, &["1024×512"]].concat());
    assert_eq!(chain(&open_gguf(&file).unwrap())[1..5], layer[1..]);

    let experts = ["128×2880", "4/128 2880×2880+4/128 2880×2880", "4/128 2880×2880"];
    let gpt_oss = chain(&open_gguf(&published::gpt_oss_120b()).unwrap());
    assert_eq!((&*gpt_oss[1], &*gpt_oss[7]), ("cache 2048 Some(128)", "cache 2048 None"));
    assert_eq!(gpt_oss[3..6], experts);

    let latent = ["768×2048+576×2048", "5120×768", "10240×192", "cache 1152 None", "5120×512", "2048×5120", "64×2048"];
    let networks = ["4/64 1536×2048+4/64 1536×2048", "4/64 2048×1536", "1536×2048+1536×2048", "2048×1536"];
    assert_eq!(chain(&open_gguf(&published::glm_4_7_flash()).unwrap())[8..19], [&latent[..], &networks].concat());
    assert_eq!(chain(&open_gguf(&published::lfm2()).unwrap())[..3], ["7680×2560", "state 20480", "2560×2560"]);
    assert_eq!(chain(&open_gguf(&published::gemma2_2b()).unwrap()).last().unwrap(), "256000×2304");
}

#[test]
fn a_token_s_reads_are_all_its_bytes_but_the_vectors() {
    for (name, file) in gguf_oracles::models() {
        let model = open_gguf(&file).unwrap();
        let share = model.token().bytes(5000) as f64 / at(&model, 5000).bytes_per_token as f64;
        assert!((0.997..=1.0).contains(&share), "{name}: {share}");
    }
}

#[test]
fn a_batch_reads_between_one_choice_of_experts_and_one_for_each_token() {
    let model = open_gguf(&published::gpt_oss_120b()).unwrap();
    let (token, row) = (at(&model, 1000), 2880 / 32 * 34);
    let range = |batch| {
        let bytes = model.batch_bytes(1000, batch, CacheType::default());
        [bytes.least_bytes_per_step, bytes.most_bytes_per_step]
    };
    let without_experts =
        |batch| token.weights_bytes + (batch - 1) * row + token.head_bytes + batch * token.cache_bytes;
    assert_eq!(range(1), [token.bytes_per_token; 2]);
    assert_eq!(range(8), [1, 8].map(|choices| without_experts(8) + choices * token.experts_bytes));
    // 32 tokens with 4 experts each can already reach all 128.
    assert_eq!(range(100), [1, 32].map(|choices| without_experts(100) + choices * token.experts_bytes));
    let dense = open_gguf(&published::mamba2_7b()).unwrap();
    let (two, token) = (dense.batch_bytes(0, 2, CacheType::default()), at(&dense, 0));
    assert_eq!(
        [two.least_bytes_per_step, two.most_bytes_per_step],
        [token.bytes_per_token + token.state_bytes + 4352; 2]
    );
}

#[test]
fn the_largest_context_is_bound_by_memory_or_by_training() {
    let (model, f16) = (open_gguf(&published::gpt_oss_120b()).unwrap(), CacheType::default());
    let bound = |tokens, bound_by| Some(LargestContext { tokens, bound_by });
    // 18 layers keep every position and 18 their window, at 2,048 bytes each.
    let needed = model.tensor_bytes() + 18 * 2048 * (50_000 + 128);
    assert_eq!(model.largest_context(needed, f16), bound(50_000, ContextBound::Memory));
    assert_eq!(model.largest_context(needed - 1, f16), bound(49_999, ContextBound::Memory));
    assert_eq!(model.largest_context(needed, "fp8".parse().unwrap()), bound(100_128, ContextBound::Memory));
    assert_eq!(model.largest_context(1 << 40, f16), bound(131_072, ContextBound::Training));
    assert_eq!(model.largest_context(model.tensor_bytes(), f16), None);
    assert_eq!(model.resident(50_000, 3, f16).resident_bytes, 3 * needed - 2 * model.tensor_bytes());
    let recurrent = open_gguf(published::mamba2_7b().counts(&[("context_length", 0)])).unwrap();
    assert_eq!(recurrent.largest_context(1 << 40, f16).unwrap().bound_by, ContextBound::Nothing);
}

#[test]
fn keys_and_values_may_have_their_own_cache_types() {
    let model = open_gguf(&published::small()).unwrap();
    // Two layers, each with 128 keys and 128 values for a position.
    for (text, shown, bytes) in [("FP32", "f32", 2048), ("q8_0", "q8_0", 544), ("q8_0/q4_0", "q8_0/q4_0", 416)] {
        let cache: CacheType = text.parse().unwrap();
        assert_eq!((&*cache.to_string(), model.token_bytes(1, cache).cache_bytes), (shown, bytes));
    }
    assert!("q4_k".parse::<CacheType>().unwrap_err().contains("Use one of f16, "));
}

#[test]
fn a_prompt_s_flops_are_the_mean_of_its_tokens() {
    let llama = open_gguf(&published::llama_8b(BF16)).unwrap();
    let (matrices, attention) = (32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336u64), 32 * 2 * 4096);
    assert_eq!(llama.flops_per_prompt_token(999, 1), 2.0 * (matrices + 1000 * attention) as f64);
    let windowed = open_gguf(&published::gpt_oss_120b()).unwrap();
    for (depth, tokens) in [(0, 100), (100, 512), (500, 7)] {
        let sum: f64 = (depth..depth + tokens).map(|depth| windowed.flops_per_prompt_token(depth, 1)).sum();
        assert!((windowed.flops_per_prompt_token(depth, tokens) * tokens as f64 / sum - 1.0).abs() < 1e-12);
    }
    let further = windowed.flops_per_prompt_token(1000, 1) - windowed.flops_per_prompt_token(999, 1);
    assert_eq!(further, f64::from(18 * 4 * 4096));
}

#[test]
fn weights_that_are_never_read_are_resident() {
    let plain = open_gguf(&published::small()).unwrap();
    let mut file = published::small();
    file.tensor("v.blk.0.attn_q.weight", &[64, 64], F32).tensor("mm.0.weight", &[64], F32);
    file.tensor("blk.2.ffn_up.weight", &[8, 32], Q8_0).counts(&[("block_count", 3), ("nextn_predict_layers", 1)]);
    let more = counted(&open_gguf(&file).unwrap());
    assert_eq!((more.depths, more.unknown), (counted(&plain).depths, vec![]));
    assert_eq!(more.tensor_bytes, plain.tensor_bytes() + 16640 + 272);
    assert_eq!(more.unread.iter().map(|share| share.bytes).collect::<Vec<_>>(), [16640, 272]);

    let (mut config, mut tensors) = safetensors::small();
    let plain = counted(&open_safetensors(&config, &tensors).unwrap());
    config["num_nextn_predict_layers"] = json!(1);
    for name in ["model.layers.2.eh_proj.weight", "mtp.fc.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"] {
        tensors.push((name.into(), "BF16".into(), vec![8, 8]));
    }
    let more = counted(&open_safetensors(&config, &tensors).unwrap());
    assert_eq!((more.depths, more.tensor_bytes, more.unknown), (plain.depths, plain.tensor_bytes + 384, vec![]));
}

#[test]
fn experts_with_tensors_of_their_own_count_as_stacked_ones_do() {
    let (stacked, mut apart) = (published::mixtral_8x7b(), published::mixtral_8x7b());
    let split = |(name, shape, kind): (String, Vec<u64>, _)| match name.strip_suffix("_exps.weight") {
        Some(module) => (0..8).map(|expert| (format!("{module}.{expert}.weight"), shape[1..].to_vec(), kind)).collect(),
        None => vec![(name, shape, kind)],
    };
    apart.tensors = apart.tensors.into_iter().flat_map(split).collect();
    let [stacked, apart] = [stacked, apart].map(|file| open_gguf(&file).unwrap());
    assert_eq!((counted(&apart), apart.token()), (counted(&stacked), stacked.token()));
}

#[test]
fn the_summary_has_the_fields_that_scripts_rely_on() {
    let summary = serde_json::to_value(counted(&open_gguf(&published::qwen2_7b()).unwrap())).unwrap();
    assert_eq!((&summary["architecture"], &summary["cache_type"]), (&json!("qwen2"), &json!("f16")));
    assert!(summary["tensor_bytes"].is_u64() && summary["depths"][1]["bytes_per_token"].is_u64());
    assert_eq!(summary["depths"][1]["depth"], 3000);
}

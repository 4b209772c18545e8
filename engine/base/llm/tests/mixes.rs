//! llama.cpp's mixes for a config alone, against `llama-quantize`.

use super::transformers::case;
use super::{at, counted, open_config};

const NAMES: &str = "Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K Q8_0 \
    MXFP4_MOE";

/// A model, its layers, and the MiB that `llama-quantize --dry-run` gives for a GGUF of its shapes under each name.
const DRY_RUNS: [(&str, u64, &str); 4] = [
    (
        "llama",
        32,
        "3024.38 3487.27 3825.27 4114.27 4269.15 4481.80 4437.80 4885.12 4467.80 \
         4685.30 5332.43 5779.74 5332.43 5459.93 6282.97 8137.64 8137.64",
    ),
    (
        "llama",
        80,
        "6737.88 7861.27 8661.27 9346.27 9657.15 10165.30 10055.30 11126.62 10165.30 \
         10694.05 12197.93 13269.24 12197.93 12516.68 14474.47 18747.14 18747.14",
    ),
    (
        "mixtral",
        32,
        "16508.57 19485.27 21501.27 23049.27 24197.96 25505.87 25217.87 27977.68 25505.87 \
         27129.87 30737.49 33497.30 30737.49 31689.49 36602.09 47326.64 24478.64",
    ),
    (
        "qwen3_moe",
        24,
        "5452.63 6428.14 7078.61 7643.99 7976.10 8405.74 8332.24 9228.29 8404.49 \
         8927.79 10124.34 11020.38 10124.34 10431.13 12028.44 15572.49 8228.49",
    ),
];

#[test]
fn each_mix_has_the_size_that_llama_quantize_gives() {
    for (name, layers, sizes) in DRY_RUNS {
        let mut config = case(name).config;
        config["num_hidden_layers"] = layers.into();
        let mib = |mix| format!("{:.2}", open_config(&config, Some(mix)).unwrap().tensor_bytes() as f64 / 1_048_576.0);
        assert_eq!(NAMES.split(' ').map(mib).collect::<Vec<_>>().join(" "), sizes, "{name}");
    }
}

#[test]
fn gpt_oss_keeps_its_experts_in_mxfp4() {
    let [published, mixed] =
        ["mxfp4_moe", "Q4_K_M"].map(|mix| open_config(&case("gpt_oss").config, Some(mix)).unwrap());
    assert_eq!(at(&published, 0).bytes_per_token / 10_000_000, 359);
    assert_eq!(at(&mixed, 0).experts_bytes, at(&published, 0).experts_bytes);
    assert!(mixed.notes[0].contains("an estimate") && mixed.notes[0].contains("the experts in MXFP4"));
}

#[test]
fn a_tied_embedding_has_the_head_s_type() {
    let model = open_config(&case("gemma2").config, Some("Q4_K_M")).unwrap();
    assert_eq!(counted(&model).depths[0].head_bytes, 256_000 * 2304 / 256 * 210);
}

//! Quantised safetensors, with the tensors that each quantiser saves, and quantisations chosen for a config.

use serde_json::{Value, json};

use super::model_files::gguf::Q4_K;
use super::model_files::published;
use super::model_files::safetensors::{Tensor, small, write_folder};
use super::transformers::case;
use super::{at, counted, open_config, open_gguf, open_safetensors, refused};
use crate::base::llm::{Matrix, Model, Quant, Read, open};

/// The parts that stand for a matrix of these rows and columns: name, type and shape.
type Parts = fn(u64, u64) -> Vec<(&'static str, &'static str, Vec<u64>)>;

const AWQ: Parts = |r, c| {
    vec![
        ("qweight", "I32", vec![c, r / 8]),
        ("qzeros", "I32", vec![c / 128, r / 8]),
        ("scales", "F16", vec![c / 128, r]),
    ]
};
const GPTQ: Parts =
    |r, c| [vec![("qweight", "I32", vec![c / 8, r]), ("g_idx", "I32", vec![c])], AWQ(r, c).split_off(1)].concat();
const FP8: Parts = |r, c| vec![("weight", "F8_E4M3", vec![r, c]), ("weight_scale_inv", "F32", vec![r / 128, c / 128])];
const NVFP4: Parts = |r, c| {
    let scalars = ["weight_scale_2", "input_scale"].map(|name| (name, "F32", vec![]));
    [[("weight", "U8", vec![r, c / 2]), ("weight_scale", "F8_E4M3", vec![r, c / 16])], scalars].concat()
};
const MXFP4: Parts = |r, c| vec![("weight_packed", "U8", vec![r, c / 2]), ("weight_scale", "U8", vec![r, c / 32])];
const INT4: Parts = |r, c| {
    let shape = ("weight_shape", "I64", vec![2]);
    vec![("weight_packed", "I32", vec![r, c / 8]), ("weight_scale", "BF16", vec![r, c / 128]), shape]
};

fn quantise(tensors: Vec<Tensor>, parts: Parts) -> Vec<Tensor> {
    let replace = |(name, dtype, shape): Tensor| match name.strip_suffix("_proj.weight") {
        Some(module) => {
            let named = |(part, dtype, shape): (_, &str, _)| (format!("{module}_proj.{part}"), dtype.into(), shape);
            parts(shape[0], shape[1]).into_iter().map(named).collect()
        }
        None => vec![(name, dtype, shape)],
    };
    tensors.into_iter().flat_map(replace).collect()
}

fn matrices(model: &Model) -> Vec<Matrix> {
    let products = |read| if let Read::Products(matrices) = read { matrices } else { Vec::new() };
    model.token().reads.into_iter().flat_map(products).collect()
}

fn with(config: &Value, quantisation: Value) -> Value {
    let mut config = config.clone();
    config["quantization_config"] = quantisation;
    config
}

#[test]
fn each_packing_gives_the_shapes_that_it_stands_for() {
    let (config, tensors) = small();
    let plain = open_safetensors(&config, &tensors).unwrap();
    let packed = json!({"quant_method": "compressed-tensors", "format": "pack-quantized",
        "config_groups": {"g": {"weights": {"num_bits": 4, "group_size": 128, "symmetric": true}}}});
    for (parts, encoding, declared) in [
        (AWQ, "AWQ", json!({"quant_method": "awq", "bits": 4, "group_size": 128})),
        (GPTQ, "GPTQ", json!({"quant_method": "gptq", "bits": 4, "group_size": 128})),
        (FP8, "FP8", json!({"quant_method": "fp8", "weight_block_size": [128, 128]})),
        (NVFP4, "NVFP4", json!({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]})),
        (MXFP4, "MXFP4", json!({"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"})),
        (INT4, "INT4", packed),
    ] {
        let declared = with(&config, declared);
        let model = open_safetensors(&declared, &quantise(tensors.clone(), parts)).unwrap();
        let shapes = |model| matrices(model).iter().map(|it| (it.rows, it.columns)).collect::<Vec<_>>();
        assert_eq!((shapes(&model), counted(&model).parameters), (shapes(&plain), counted(&plain).parameters));
        assert_eq!((&*matrices(&model)[0].encoding, &model.unknown[..]), (encoding, &[][..]));
        // Only the embedding is not read whole.
        assert_eq!(at(&model, 10).bytes_per_token, model.tensor_bytes() - 1023 * 512 * 2 + 10 * 1024);
        let chosen = encoding.parse::<Quant>().ok().map(|_| open_config(&config, Some(encoding)));
        for alone in chosen.into_iter().chain([open_config(&declared, None)]) {
            assert_eq!(counted(&alone.unwrap()).depths, counted(&model).depths, "{encoding}");
        }
    }
}

#[test]
fn values_in_bytes_are_told_apart_by_their_scales() {
    let (config, tensors) = small();
    let parameters = counted(&open_safetensors(&config, &tensors).unwrap()).parameters;
    let mxfp6: Parts =
        |r, c| vec![("weight_packed", "U8", vec![r, c / 4 * 3]), ("weight_scale", "U8", vec![r, c / 32])];
    let signed: Parts = |r, c| vec![("weight", "I8", vec![r, c / 2]), ("scale", "F8_E8M0", vec![r, c / 32])];
    let modelopt: Parts = |r, c| vec![("weight", "U8", vec![r / 2, c]), ("weight_scale", "F32", vec![r, c / 128])];
    for (parts, encoding) in [(mxfp6, "MXFP6"), (signed, "MXFP4"), (modelopt, "AWQ")] {
        let model = open_safetensors(&config, &quantise(tensors.clone(), parts)).unwrap();
        assert_eq!((counted(&model).parameters, &*matrices(&model)[0].encoding), (parameters, encoding));
    }
    let declared = with(&config, json!({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}));
    refused(open_config(&declared, None), "(`modelopt mixed_precision`) cannot be sized from the config alone");
}

#[test]
fn modelopt_s_own_file_says_how_a_config_is_stored() {
    let folder = tempfile::tempdir().unwrap();
    let scheme = json!({"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.1."]}});
    for (name, text) in [("config.json", small().0), ("hf_quant_config.json", scheme)] {
        std::fs::write(folder.path().join(name), text.to_string()).unwrap();
    }
    let types: String = matrices(&open(folder.path()).unwrap()).iter().map(|it| &it.encoding[..1]).collect();
    assert_eq!(types, "NNNNNNNBBBBBBBB");
}

#[test]
fn quantised_experts_are_shared_out_with_their_scales() {
    let case = case("mixtral");
    let renamed = |(name, dtype, shape): Tensor| {
        (name.replace(".w1.", ".gate_proj.").replace(".w3.", ".up_proj.").replace(".w2.", ".down_proj."), dtype, shape)
    };
    let model =
        open_safetensors(&case.config, &quantise(case.tensors().into_iter().map(renamed).collect(), NVFP4)).unwrap();
    assert_eq!(at(&model, 0).experts_bytes, 32 * 2 * 3 * (4096 * 14336 / 16 * 9 + 8));
}

#[test]
fn experts_may_lie_in_any_shard_and_only_once() {
    let (case, folder) = (case("mixtral"), tempfile::tempdir().unwrap());
    let whole = counted(&open_safetensors(&case.config, &case.tensors()).unwrap());
    let mut tensors = case.tensors();
    fastrand::Rng::with_seed(1).shuffle(&mut tensors);
    let scattered = counted(&open(write_folder(folder.path(), &case.config, &tensors, 5)).unwrap());
    assert_eq!((scattered.parameters, scattered.depths), (whole.parameters, whole.depths));
    let name = "model.layers.3.block_sparse_moe.experts.5.w2.weight";
    tensors.push(tensors.iter().find(|tensor| tensor.0 == name).unwrap().clone());
    refused(open(write_folder(folder.path(), &case.config, &tensors, 5)), &format!("two tensors named `{name}`"));
}

#[test]
fn gpt_oss_has_only_its_experts_in_mxfp4() {
    let case = case("gpt_oss");
    let pack = |(name, dtype, shape): Tensor| match name.ends_with("_proj") {
        true => vec![
            (format!("{name}_blocks"), "U8".into(), vec![128, shape[2], 90, 16]),
            (format!("{name}_scales"), "U8".into(), vec![128, shape[2], 90]),
        ],
        false => vec![(name, dtype, shape)],
    };
    let tensors: Vec<_> = case.tensors().into_iter().flat_map(pack).collect();
    let kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"];
    let declared = with(&case.config, json!({"quant_method": "mxfp4", "modules_to_not_convert": kept}));
    let model = open_safetensors(&declared, &tensors).unwrap();
    // The `total_size` in the published index.
    assert_eq!(model.tensor_bytes(), 65_248_815_744);
    let up = matrices(&model).into_iter().find(|matrix| matrix.rows == 5760).unwrap();
    assert_eq!((up.columns, &*up.encoding, up.bytes), (2880, "MXFP4", 5760 * 90 * 17));
    for alone in [open_config(&declared, None), open_config(&case.config, Some("mxfp4"))] {
        let alone = counted(&alone.unwrap());
        assert_eq!((alone.tensor_bytes, alone.depths), (model.tensor_bytes(), counted(&model).depths));
    }
}

#[test]
fn modules_that_a_config_leaves_out_keep_the_model_s_type() {
    let ignore = ["re:.*down_proj$", "model.layers.1.self_attn*", "layers.0.mlp.gate"];
    let config =
        with(&small().0, json!({"quant_method": "compressed-tensors", "format": "float-quantized", "ignore": ignore}));
    let types: String = matrices(&open_config(&config, None).unwrap()).iter().map(|it| &it.encoding[..1]).collect();
    assert_eq!(types, ["FFFF", "FFB", "BBBB", "FFB", "B"].concat());
}

#[test]
fn an_unknown_packing_has_exact_bytes_and_is_named() {
    let (config, tensors) = small();
    let parts: Parts = |r, c| vec![("weight", "U8", vec![r * c / 2, 1]), ("weight.absmax", "F32", vec![r * c / 64])];
    let model = open_safetensors(&config, &quantise(tensors, parts)).unwrap();
    assert_eq!(at(&model, 10).bytes_per_token, model.tensor_bytes() - 1023 * 512 * 2 + 10 * 1024);
    assert!(model.unknown.len() == 1 && model.unknown[0].what.starts_with("the packing of"), "{:?}", model.unknown);
}

#[test]
fn a_ggml_type_for_a_config_gives_the_bytes_of_that_gguf() {
    let pairs = [("llama", "Q4_K", published::llama_8b(Q4_K)), ("glm4_moe_lite", "q8_0", published::glm_4_7_flash())];
    for (name, quant, file) in pairs {
        let [alone, file] =
            [open_config(&case(name).config, Some(quant)), open_gguf(&file)].map(|it| counted(&it.unwrap()));
        assert_eq!((alone.tensor_bytes, alone.depths), (file.tensor_bytes, file.depths), "{name}");
    }
    // Rows of 2,880 are not whole blocks of 256.
    let encodings = counted(&open_config(&case("gpt_oss").config, Some("q4_k")).unwrap()).encodings;
    assert_eq!(encodings.iter().map(|share| share.name).collect::<Vec<_>>(), ["Q5_0", "Q4_K", "F32"]);
    assert!("UD-Q4_K_XL".parse::<Quant>().unwrap_err().contains("`hf:OWNER/REPO:UD-Q4_K_XL`"));
    assert!("i32".parse::<Quant>().unwrap_err().contains("is not a quantisation"));
    assert_eq!("iq2_s".parse::<Quant>().unwrap().to_string(), "IQ2_S");
}

#[test]
fn gemma_3_s_published_config_relies_on_defaults() {
    let text = json!({
        "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
        "sliding_window": 1024,
    });
    let config = json!({"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": text, "vision_config": {}});
    let summary = counted(&open_config(&config, None).unwrap());
    assert_eq!((summary.parameters, summary.layers.windowed), (3_880_263_168, 29));
    assert_eq!(summary.unknown[0].what, "the vision and audio parts");
}

//! Cut and absurd headers are refused with their cause, and no damage makes a reader panic.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::exercise::{InMemory, exercise};
use super::model_files::gguf::{F32, Gguf, Q8_0, Type, array};
use super::model_files::{published, safetensors};
use super::transformers::case;
use super::{open_config, open_gguf, open_safetensors, refused};
use crate::base::llm::{Error, Model};

/// The header at the start of a file of this size, beside the small model's config.
fn read(header: &[u8], file_size: u64) -> Result<Model, Error> {
    exercise(&InMemory { header, file_size, config: safetensors::small().0.to_string().as_bytes() }, "model")
}

fn in_large_file(header: &[u8]) -> Result<Model, Error> {
    read(header, 60 << 30)
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    for (header, data_bytes) in [published::small().tokenizer(5).header(), safetensors::header(&safetensors::small().1)]
    {
        let whole = header.len() as u64 + data_bytes;
        (9..=header.len() as u64).for_each(|size| refused(read(&header, size), "cut short"));
        refused(read(&header, whole - 1), &format!("it has {} bytes, and its tensors need {whole}", whole - 1));
        read(&header, whole).unwrap();
    }
}

#[test]
fn an_absurd_gguf_header_is_refused_with_its_cause() {
    let patched = |at: usize, value: u64, width: usize| {
        let mut header = published::small().header().0;
        header[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        in_large_file(&header)
    };
    refused(patched(4, 1, 4), "GGUF version 1");
    refused(patched(8, u64::MAX, 8), "claims 18446744073709551615 tensors");
    refused(patched(16, 1 << 40, 8), "1099511627776 keys");
    refused(patched(24, u64::MAX, 8), "impossibly long");
    refused(patched(24, 0, 8), "the key at byte 24 is empty");

    let with = |change: &dyn Fn(&mut Gguf) -> &mut Gguf| in_large_file(&change(&mut published::small()).header().0);
    refused(with(&|it| it.raw("k", 9, array(8, 1 << 32, &[]))), "impossibly long, in the value of `k`");
    refused(with(&|it| it.raw("k", 9, array(10, 1 << 61, &[]))), "impossibly long");
    refused(with(&|it| it.raw("k", 9, array(9, 1, &[]).repeat(9))), "nested");
    refused(with(&|it| it.raw("k", 13, [])), "no value type 13");
    refused(with(&|it| it.raw("general.alignment", 4, [0; 4])), "`general.alignment` is 0");
    refused(with(&|it| it.counts(&[("block_count", 5000)])), "claims 5000 layers");
    refused(with(&|it| it.counts(&[("attention.head_count_kv", 1 << 31)])), "more than any model has");
    refused(with(&|it| it.list("attention.head_count_kv", &[2])), "no whole number for layer 1");
    refused(with(&|it| it.tensor("t", &[1; 9], F32)), "claims 9 dimensions");
    refused(with(&|it| it.tensor("t", &[1 << 31, 1 << 31], Type(0, 1, 0))), "impossible shape");
    refused(with(&|it| it.tensor("t", &[32], Type(99, 1, 1))), "unknown ggml type 99");
    refused(with(&|it| it.tensor("t", &[2, 48], Q8_0)), "not whole blocks of Q8_0");
    refused(with(&|it| it.tensor("output.weight", &[32], F32)), "two tensors named `output.weight`");
    refused(with(&|it| it.tensor("t", &[32], Type(0, 1, 1)).tensor("u", &[32], F32)), "`u` overlaps");
    refused(
        open_gguf(published::mixtral_8x7b().counts(&[("expert_used_count", 9)])),
        "9 experts of layer 0, which has 8",
    );
}

#[test]
fn an_absurd_safetensors_header_or_config_is_refused_with_its_cause() {
    let framed = |json: &str| in_large_file(&[&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat());
    let tensor = |dtype: &str, shape: Value, offsets: [u64; 2]| {
        framed(&json!({"t": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}).to_string())
    };
    refused(in_large_file(b"\0\0\0\0\x01\0\0\0{"), "claims a header of 4294967296 bytes");
    refused(framed("{\"t\": 1}"), "tensor `t`");
    refused(tensor("F7", json!([2]), [0, 2]), "unknown type `F7`");
    refused(tensor("F32", json!([2]), [8, 0]), "takes 8");
    refused(tensor("F32", json!([u64::MAX, 2]), [0, 8]), "impossible shape");
    refused(tensor("U8", json!([1]), [u64::MAX - 1, u64::MAX]), "impossible offset");

    let (mut config, tensors) = safetensors::small();
    config["hidden_size"] = json!(-5);
    refused(open_config(&config, None), "`hidden_size` in its config is -5");
    (config["hidden_size"], config["num_hidden_layers"]) = (json!(512), json!(100_000));
    refused(open_safetensors(&config, &tensors), "claims 100000 layers");
}

const PARTS: [&str; 8] = ["weight", "qweight", "qzeros", "scales", "weight_packed", "weight_scale", "blocks", "bias"];

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![0..70u64, (0..64u32).prop_map(|bit| 1 << bit), Just(u64::MAX), any::<u64>()]
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn overwritten_bytes_of_a_gguf_never_panic(
        changes in prop::collection::vec((any::<usize>(), extreme(), 1..=8usize), 1..4),
        hybrid: bool,
    ) {
        let mut header = if hybrid { published::lfm2() } else { published::small() }.header().0;
        for (at, value, width) in changes {
            let at = at % (header.len() - 8);
            header[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        _ = read(&header, 1 << 40);
    }

    #[test]
    fn any_counts_in_a_config_never_panic(
        changes in prop::collection::vec((any::<usize>(), extreme()), 1..6),
        family in 0..3usize,
    ) {
        static CONFIGS: std::sync::LazyLock<[Value; 3]> =
            std::sync::LazyLock::new(|| ["gpt_oss", "deepseek_v3", "qwen3_next"].map(|name| case(name).config));
        let mut config = CONFIGS[family].clone();
        config["num_hidden_layers"] = json!(4);
        let mut counts: Vec<_> = config.as_object_mut().unwrap().values_mut().filter(|value| value.is_u64()).collect();
        for (at, value) in changes {
            let at = at % counts.len();
            *counts[at] = json!(value);
        }
        _ = exercise(&InMemory { header: &[], file_size: 0, config: config.to_string().as_bytes() }, "config.json");
    }

    #[test]
    fn any_shapes_and_types_in_safetensors_never_panic(
        changes in prop::collection::vec((
            any::<usize>(),
            prop::sample::select(&PARTS[..]),
            prop::sample::select(vec!["U8", "I32", "U32", "F8_E4M3", "BF16"]),
            prop::collection::vec(prop_oneof![0..3u64, Just(512), Just(4096)], 0..5),
        ), 1..12),
    ) {
        let mut tensors = safetensors::small().1;
        for (at, part, dtype, shape) in changes {
            let name = format!("{}.{part}", tensors[at % 6].0.rsplit_once('.').unwrap().0);
            match tensors.iter_mut().find(|tensor| tensor.0 == name) {
                Some(tensor) => *tensor = (name, dtype.into(), shape),
                None => tensors.push((name, dtype.into(), shape)),
            }
        }
        _ = read(&safetensors::header(&tensors).0, 1 << 60);
    }
}

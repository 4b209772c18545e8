//! The chain against real models, and the oracle against the kernels.

use proptest::prelude::*;
use strum::VariantArray;

use super::chain::{Chain, Limits, Product};
use super::format::Format;
use super::replay::{Loaded, Replay};
use super::shapes::{SHAPES, Shape};
use super::stepwise;
use crate::base::llm::{Experts, Matrix, Read, Token};
use crate::base::model::Backend;
use crate::measure::backend::{self, Device, Op};
use crate::measure::harness::{Nonces, Stop, Trial};

const ROOMY: Limits = Limits { buffer_bytes: 1 << 35, outputs: 1 << 20 };

fn shape(name: &str) -> &'static Shape {
    SHAPES.iter().find(|shape| shape.name == name).unwrap()
}

fn open(backend: Backend) -> Box<dyn Device> {
    backend::open(&backend::discover(backend).unwrap().devices[0]).unwrap()
}

/// Every format in one token, cut into several buffers and products.
fn mixed(device: &dyn Device) -> std::rc::Rc<Loaded> {
    let experts = |format: &Format| (*format as u32 % 3 == 1).then_some(Experts { used: 2, all: 3 });
    let matrices = |columns| Format::VARIANTS.iter().map(|it| it.matrix(32, columns, experts(it))).collect();
    let cache = Read::Cache { bytes_per_position: 64, window: None };
    let token = Token { reads: vec![Read::Products(matrices(256)), cache, Read::Products(matrices(1280))] };
    let chain = Chain::new(&token, 20, Limits { buffer_bytes: 200 << 10, outputs: 32 });
    assert!(chain.buffer_bytes.len() > 2);
    Loaded::new(device, &Nonces::new(1), chain).unwrap().into()
}

fn stepwise(device: &dyn Device) -> Replay {
    stepwise::candidates(device.info(), &mixed(device), 0).remove(0).1
}

/// The figures are those of the models' GGUF files, less their vectors.
#[test]
fn the_built_in_shapes_read_what_the_real_models_do() {
    for (name, format, depth, gigabytes) in [
        ("llama-3.1-8b", Format::Bf16, 0, 15.01),
        ("llama-3.1-8b", Format::Q4_0, 0, 4.22),
        ("llama-3.2-1b", Format::Q4_0, 0, 0.70),
        ("qwen2.5-7b", Format::Q8_0, 0, 7.51),
        ("qwen2.5-7b", Format::Q8_0, 32_768, 9.39),
        ("gpt-oss-20b", Format::Mxfp4, 0, 2.57),
    ] {
        let token = shape(name).token(format);
        let bytes = Chain::new(&token, depth, ROOMY).bytes();
        assert_eq!(bytes, token.bytes(depth), "{name}");
        assert!((bytes as f64 / 1e9 - gigabytes).abs() < 0.01, "{name}: {bytes}");
    }
}

#[test]
fn experts_differ_between_tokens_and_are_unknown_until_their_router_has_run() {
    let chain = Chain::new(&shape("gpt-oss-20b").token(Format::Mxfp4), 0, ROOMY);
    let [_, _, router, up, down, ..] = &chain.products[..] else { panic!() };
    assert_eq!([router.is_routed, up.is_routed, down.is_routed], [false, true, false]);
    assert_eq!(up.experts, Experts { used: 4, all: 16 });
    let taken = std::collections::BTreeSet::from_iter((0..200).map(|nonce| up.first_expert(nonce)));
    assert_eq!(Vec::from_iter(taken), Vec::from_iter(0..=12));
}

#[test]
fn every_launch_gives_the_oracles_answer_for_mixed_formats() {
    for device in [open(Backend::Cpu), open(Backend::Wgpu)] {
        let replay = stepwise(&*device);
        (1..4).for_each(|nonce| assert!(replay.attempt(&*device, nonce).unwrap().checked.proof().is_some()));
    }
}

#[test]
fn a_product_that_does_not_wait_or_takes_other_experts_is_wrong() {
    let device = open(Backend::Cpu);
    let replay = stepwise(&*device);
    let is_wrong_with = |timed: Vec<Op>| {
        device.run([replay.batch(1).unwrap().before, timed].concat()).unwrap();
        matches!(replay.check(&*device, 1), Err(Stop::Wrong(_)))
    };
    let mut early = (replay.launches)(1);
    early.rotate_right(1);
    assert!(is_wrong_with(early) && is_wrong_with((replay.launches)(2)));
    assert!(!is_wrong_with((replay.launches)(1)));
}

#[test]
fn one_changed_bit_of_any_weight_or_scale_is_caught() {
    let (device, mut random) = (open(Backend::Cpu), fastrand::Rng::with_seed(1));
    let replay = stepwise(&*device);
    let dense = replay.loaded.chain.products.iter().filter(|it| it.experts.all == 1 && it.format == Format::Q8_0);
    for product in dense.flat_map(|product| [product; 8]) {
        let offset = product.offset + random.u64(..product.expert_bytes() / 4) * 4;
        let word = replay.loaded.weights[product.buffer].part(offset, 4);
        // In an f16 scale, this bit is the exponent's lowest.
        let flip = || device.write(&word, &(device.read(&word).unwrap()[0] ^ 1 << 10).to_le_bytes()).unwrap();
        flip();
        assert!(matches!(replay.attempt(&*device, 1), Err(Stop::Wrong(_))), "at {offset}");
        flip();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_matrix_keeps_its_bytes_and_stays_within_the_limits(
        rows in 1..300_000u64, columns in 1..70_000u64, bits in 2..33u64, used in 1..9u32, spare in 0..100u32,
    ) {
        let (bytes, experts) = (rows * columns * bits / 8 + 1, Some(Experts { used, all: used + spare }));
        let token = Token { reads: vec![Read::Products(vec![Matrix { rows, columns, encoding: "?".into(), bytes, experts }])] };
        let limits = Limits { buffer_bytes: 128 << 20, outputs: 8192 };
        let chain = Chain::new(&token, 0, limits);
        let sixteen_rows = 4 * u64::from(used) * chain.products[0].group_bytes() as u64;
        prop_assert!(chain.bytes().abs_diff(token.bytes(0)) <= sixteen_rows);
        let fits = |it: &Product| {
            it.groups() * 4 <= 8192 && it.offset + it.expert_bytes() * u64::from(it.experts.all) <= chain.buffer_bytes[it.buffer]
        };
        prop_assert!(chain.products.iter().all(fits) && chain.buffer_bytes.iter().all(|bytes| *bytes <= limits.buffer_bytes));
    }
}

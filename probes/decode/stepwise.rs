//! A token as one launch for each product, which any device can run.

use std::rc::Rc;
use std::sync::LazyLock;

use strum::VariantArray;

use super::chain::{Product, vectors};
use super::cpu;
use super::format::{Format, GROUP_ROWS};
use super::replay::{Loaded, Replay};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Kernel, KernelSource, Launch, Op, Role, Shader, Slice, Wgsl};

/// One for each format, in order.
pub static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
    let kernel = |format: &Format| {
        let text = std::env::var("X_WGSL").map_or(include_str!("../../shaders/decode_product.wgsl").into(), |path| {
            std::fs::read_to_string(path).unwrap()
        });
        Kernel::new(KernelSource {
            name: format!("multiply_{format}"),
            shader: Some(Shader::Wgsl(wgsl(&text, [*format]))),
            cpu: Some(cpu::multiply),
            ..KernelSource::default()
        })
    };
    Format::VARIANTS.iter().map(kernel).collect()
});

/// A shader that builds on `decode_formats.wgsl`, for these formats.
pub fn wgsl(text: &str, formats: impl IntoIterator<Item = Format>) -> Wgsl {
    let formats = formats.into_iter().fold(0, |bits, format| bits | 1 << format as u32);
    let base = std::env::var("X_WGSL0").map_or(include_str!("../../shaders/decode_formats.wgsl").into(), |path| {
        std::fs::read_to_string(path).unwrap()
    });
    let wgsl = Wgsl::built_in(&[&base, text], "multiply");
    Wgsl { constants: vec![("formats".into(), f64::from(formats))], ..wgsl }
}

/// The bindings of `decode_formats.wgsl`, which sees the weights and the activations in two widths each.
pub fn buffers<'a>(loaded: &'a Loaded, product: &Product) -> [(Role, &'a Slice); 5] {
    let (weights, activations) = ((Role::Input, &loaded.weights[product.buffer]), (Role::Report, &loaded.activations));
    [weights, weights, (Role::Output, &loaded.outputs), activations, activations]
}

/// A workgroup takes one group of rows, with a thread for each lane if it has that many.
fn launch(loaded: &Loaded, product: &Product, most_threads: usize, nonce: u32) -> Op {
    let (format, lanes, groups) = (product.format, product.lanes(), product.groups() as u32);
    let start = product.offset + u64::from(product.first_expert(nonce)) * product.expert_bytes();
    let threads = lanes.div_ceil(lanes.div_ceil(most_threads)).next_multiple_of(32);
    let launch = Launch::linear(&KERNELS[format as usize], groups, threads as u32)
        .with_buffers(buffers(loaded, product))
        .with_work(groups)
        .with_scalars([format as u32, format.lane_bytes() as u32, lanes as u32, vectors(start)])
        .with_scalars([vectors(product.input.start), vectors(product.input.len())])
        .with_scalars([(product.output / GROUP_ROWS) as u32, nonce]);
    Op::Launch(launch)
}

/// The launches to choose from, with their names.
pub fn candidates(device: &DeviceInfo, loaded: &Rc<Loaded>) -> Vec<(String, Replay)> {
    let replay = |&threads: &usize| {
        let own = loaded.clone();
        let launches = move |nonce| own.chain.products.iter().map(|it| launch(&own, it, threads, nonce)).collect();
        let replay = Replay { loaded: loaded.clone(), counters: None, launches: Box::new(launches) };
        (format!("a launch for each product, of up to {threads} threads"), replay)
    };
    let choices: &[usize] = if device.is_gpu() { &[64, 128, 256, 512] } else { &[64] };
    choices.iter().map(replay).collect()
}

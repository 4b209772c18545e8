//! A token as one launch for each product, which any device can run.

use std::rc::Rc;
use std::sync::LazyLock;

use strum::VariantArray;

use super::chain::{Product, vectors};
use super::cpu;
use super::format::{Format, GROUP_ROWS};
use super::replay::{Loaded, Replay};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Kernel, KernelSource, Launch, Op, Role, Shader, Wgsl};

/// A governor lowers the clock of a GPU that idles for most of the time, as a fast one would while the host records and
/// checks a token. NVIDIA's Vulkan driver then took an H200 from 1,980 to 1,530 MHz. So a shorter token follows repeats of
/// its own last product, which are not timed.
pub const LEAST_BUSY_NS: f64 = 4e6;
const MAX_REPEATS: u64 = 128;

/// One for each format, in order.
pub static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
    let parts = [include_str!("../../shaders/decode_formats.wgsl"), include_str!("../../shaders/decode.wgsl")];
    let kernel = |format: &Format| {
        let constants =
            vec![("format".into(), (*format as u32).into()), ("lane_bytes".into(), format.lane_bytes() as f64)];
        Kernel::new(KernelSource {
            name: format!("multiply_{format}"),
            shader: Some(Shader::Wgsl(Wgsl { constants, ..Wgsl::built_in(&parts, "multiply") })),
            cpu: Some(cpu::multiply),
            ..KernelSource::default()
        })
    };
    Format::VARIANTS.iter().map(kernel).collect()
});

/// A workgroup takes one group of rows, with a thread for each lane if it has that many.
fn launch(loaded: &Loaded, product: &Product, next: Option<&Product>, most_threads: usize, nonce: u32) -> Op {
    let (format, lanes, groups) = (product.format, product.lanes(), product.groups() as u32);
    let start = |of: &Product| vectors(of.offset + u64::from(of.first_expert(nonce)) * of.expert_bytes());
    let next = next.filter(|next| next.buffer == product.buffer && !next.is_routed);
    let threads = lanes.div_ceil(lanes.div_ceil(most_threads)).next_multiple_of(32);
    // A shader sees the weights and the activations in two widths each.
    let (weights, activations) = ((Role::Input, &loaded.weights[product.buffer]), (Role::Report, &loaded.activations));
    let launch = Launch::linear(&KERNELS[format as usize], groups, threads as u32)
        .with_buffers([weights, weights, (Role::Output, &loaded.outputs), activations, activations])
        .with_work(groups)
        .with_scalars([format as u32, lanes as u32, start(product)])
        .with_scalars([vectors(product.input.start), vectors(product.input.len())])
        .with_scalars([(product.output / GROUP_ROWS) as u32, nonce])
        .with_scalars(next.map_or([0, 0], |next| [start(next), vectors(next.groups() * next.group_bytes())]));
    Op::Launch(launch)
}

/// The launches to choose from, with their names. `busy_bytes` is what the device reads in [`LEAST_BUSY_NS`].
pub fn candidates(device: &DeviceInfo, loaded: &Rc<Loaded>, busy_bytes: u64) -> Vec<(String, Replay)> {
    let lacking_bytes = if device.is_gpu() { busy_bytes.saturating_sub(loaded.chain.bytes()) } else { 0 };
    let replay = |&threads: &usize| {
        let repeated = |last: &Product| {
            let repeats = lacking_bytes / (last.groups() * last.group_bytes()) as u64;
            vec![launch(loaded, last, None, threads, 0); repeats.min(MAX_REPEATS) as usize]
        };
        let (own, before) = (loaded.clone(), loaded.chain.products.last().map(repeated).unwrap_or_default());
        let launches = move |nonce| {
            let products = &own.chain.products;
            (1..).zip(products).map(|(next, it)| launch(&own, it, products.get(next), threads, nonce)).collect()
        };
        (format!("up to {threads} threads"), Replay { loaded: loaded.clone(), before, launches: Box::new(launches) })
    };
    let choices: &[usize] = if device.is_gpu() { &[128, 192, 256, 512, 1024] } else { &[64] };
    choices.iter().map(replay).collect()
}

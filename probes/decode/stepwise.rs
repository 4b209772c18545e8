//! A token as one launch for each product, on devices that cannot promise to run all blocks at once.

use std::rc::Rc;
use std::sync::LazyLock;

use strum::VariantArray;

use super::chain::{Product, vectors};
use super::cpu;
use super::format::{Format, GROUP_ROWS};
use super::replay::{Loaded, Replay};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Kernel, KernelSource, Launch, Op, Role, Shader, Wgsl};

/// One for each format, in order.
pub static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
    let kernel = |format: &Format| {
        let text = std::env::var("X_WGSL")
            .map_or(include_str!("../../shaders/decode.wgsl").into(), |path| std::fs::read_to_string(path).unwrap());
        let wgsl = Wgsl::built_in(&[&text], "multiply");
        let constants = [("format", *format as usize), ("lane_bytes", format.lane_bytes())];
        let constants = constants.map(|(name, value)| (name.to_owned(), value as f64)).into();
        Kernel::new(KernelSource {
            name: format!("multiply_{format}"),
            shader: Some(Shader::Wgsl(Wgsl { constants, ..wgsl })),
            cpu: Some(cpu::multiply),
            ..KernelSource::default()
        })
    };
    Format::VARIANTS.iter().map(kernel).collect()
});

/// A workgroup takes one group of rows. `lanes_each` is about how many lanes each of its threads takes.
fn launch(loaded: &Loaded, product: &Product, lanes_each: usize, nonce: u32) -> Op {
    let Loaded { outputs, activations, .. } = loaded;
    let weights = &loaded.weights[product.buffer];
    let start = product.offset + u64::from(product.first_expert(nonce)) * product.expert_bytes();
    let threads = product.lanes().div_ceil(lanes_each).next_multiple_of(32).min(256) as u32;
    let groups = product.groups() as u32;
    // A shader sees the weights and the activations both as vectors and as words.
    let launch = Launch::linear(&KERNELS[product.format as usize], groups, threads)
        .with_buffers([(Role::Input, weights), (Role::Input, weights), (Role::Output, outputs)])
        .with_buffers([(Role::Report, activations), (Role::Report, activations)])
        .with_work(groups)
        .with_scalars([product.format as u32, product.lanes() as u32, vectors(start)])
        .with_scalars([vectors(product.input.start), vectors(product.input.len())])
        .with_scalars([(product.output / GROUP_ROWS) as u32, nonce]);
    Op::Launch(launch)
}

/// The launches to choose from, with their names.
pub fn candidates(device: &DeviceInfo, loaded: &Rc<Loaded>) -> Vec<(String, Replay)> {
    let replay = |lanes_each: &usize| {
        let (own, lanes_each) = (loaded.clone(), *lanes_each);
        let launches = move |nonce| own.chain.products.iter().map(|it| launch(&own, it, lanes_each, nonce)).collect();
        (format!("{lanes_each} lanes a thread"), Replay { loaded: loaded.clone(), launches: Box::new(launches) })
    };
    let choices: &[usize] = if device.is_gpu() { &[1, 2, 4, 8] } else { &[1] };
    choices.iter().map(replay).collect()
}

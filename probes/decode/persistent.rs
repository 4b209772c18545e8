//! A token as one launch of `kernels/decode.cu`, whose blocks stay on their SMs and wait for each other.

use std::rc::Rc;
use std::sync::LazyLock;

use super::chain::{Product, vectors};
use super::format::{GROUP_ROWS, TILE_LANES};
use super::replay::{Loaded, Replay};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Device, Kernel, Launch, Memory, Op, Role};
use crate::measure::harness::{Result, Stop};

pub static KERNEL: LazyLock<Kernel> = LazyLock::new(|| match std::env::var("X_PTX") {
    Ok(path) => Kernel::of_ptx(
        "decode_chain",
        vec![crate::measure::backend::Ptx { name: "x".into(), text: std::fs::read_to_string(path).unwrap().into() }],
    ),
    _ => Kernel::of_ptx("decode_chain", vec![crate::ptx!("decode_sm80"), crate::ptx!("decode_sm75")]),
});

// These are the kernel's.
const MAX_PRODUCTS: usize = 256;
const MAX_GROUPS: u64 = 256;
const MAX_WARPS: u32 = 16;
const STATIC_SHARED_BYTES: u32 = 14 << 10;
const TABLE_WORDS: usize = 12;

/// The tiles that each warp holds.
fn slots(device: &DeviceInfo) -> u32 {
    if let Ok(x) = std::env::var("X_SLOTS") {
        return x.parse().unwrap();
    }
    if device.sm >= Some(80) { 4 } else { 1 }
}

/// The most rows that one product may give.
pub fn most_outputs(device: &DeviceInfo) -> u64 {
    MAX_GROUPS * GROUP_ROWS as u64 * u64::from(device.units.unwrap_or(1))
}

/// The kernel's `Product` for each of a launch's products.
fn table(products: &[Product]) -> Vec<[u32; TABLE_WORDS]> {
    let row = |(index, product): (usize, &Product)| {
        let fetch_end = (index + 1..products.len()).find(|later| products[*later].is_routed);
        [
            product.format as u32,
            product.format.lane_bytes() as u32,
            product.lanes() as u32,
            product.groups() as u32,
            vectors(product.offset),
            vectors(product.expert_bytes()),
            product.expert_choices(),
            (product.output / GROUP_ROWS) as u32,
            vectors(product.input.start),
            vectors(product.input.len()),
            vectors(product.columns),
            fetch_end.unwrap_or(products.len()) as u32,
        ]
    };
    products.iter().enumerate().map(row).collect()
}

/// The launches to choose from, with their names. They differ in their warps, and so in how far ahead they fetch.
pub fn candidates(device: &dyn Device, loaded: &Rc<Loaded>) -> Result<Vec<(String, Replay)>> {
    let (info, products) = (device.info(), &loaded.chain.products);
    let most = |of: fn(&Product) -> usize| products.iter().map(of).max().unwrap_or_default() as u32;
    let (slot_bytes, input_bytes) = (most(|it| it.format.padded_bytes(TILE_LANES)), most(|it| it.columns));
    let shared = info.limits.get("shared_bytes_per_block_optin").and_then(|bytes| bytes.as_u64()).unwrap_or(48 << 10);
    let warp_bytes = slots(info) * slot_bytes;
    let most_warps = ((shared as u32).saturating_sub(STATIC_SHARED_BYTES + input_bytes) / warp_bytes)
        .min(std::env::var("X_WARPS").map_or(MAX_WARPS, |x| x.parse().unwrap()));
    if most_warps == 0 {
        return Err(Stop::Unsupported(format!("rows of {input_bytes} weights do not fit in a block's shared memory")));
    }

    // A launch reads one buffer of weights.
    let mut parts = Vec::new();
    for part in products.chunk_by(|a, b| a.buffer == b.buffer).flat_map(|same| same.chunks(MAX_PRODUCTS)) {
        let words = device.alloc(Memory::Device, (4 * TABLE_WORDS * part.len()) as u64)?.whole();
        device.write(&words, bytemuck::cast_slice(&table(part)))?;
        parts.push((loaded.weights[part[0].buffer].clone(), words, part.len() as u32));
    }
    let replay = |warps: u32| {
        let launch = |(weights, table, count): &_| {
            let mut launch = Launch::linear(&KERNEL, info.units.unwrap_or(1), 32 * warps)
                .with_buffers([(Role::Input, weights), (Role::Input, table)])
                .with_buffers([(Role::Output, &loaded.outputs), (Role::Report, &loaded.activations)])
                .with_work(*count)
                .with_scalars([vectors(slot_bytes)]);
            (launch.shared_bytes, launch.is_cooperative) =
                (warps * warp_bytes + input_bytes, std::env::var("X_PLAIN").is_err());
            launch
        };
        let launches: Vec<_> = parts.iter().map(launch).collect();
        let with_nonce =
            move |nonce: u32| launches.iter().map(|it| Op::Launch(it.clone().with_scalars([nonce]))).collect();
        (format!("{warps} warps"), Replay { loaded: loaded.clone(), launches: Box::new(with_nonce) })
    };
    let mut warps = vec![most_warps, (3 * most_warps).div_ceil(4), most_warps.div_ceil(2)];
    warps.dedup();
    Ok(warps.into_iter().map(replay).collect())
}

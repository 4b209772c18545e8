//! A token as one launch of `kernels/decode.cu`, whose blocks stay on their SMs and wait for each other.

use std::rc::Rc;
use std::sync::LazyLock;

use super::chain::{Product, vectors};
use super::format::{GROUP_ROWS, TILE_LANES};
use super::replay::{Loaded, Replay};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Device, Kernel, Launch, Memory, Op, Role};
use crate::measure::harness::{Result, Stop};
use crate::ptx;

pub static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::of_ptx("decode_chain", vec![ptx!("decode_sm90a"), ptx!("decode_sm80"), ptx!("decode_sm75")])
});

// The limits of `kernels/decode.cu`, which must agree with these.
const MAX_PRODUCTS: usize = 256;
const MAX_GROUPS: u64 = 256;
const MAX_SLOTS: u32 = 96;
const FETCHERS: u32 = 4;
const STATIC_SHARED_BYTES: u32 = 14 << 10;

/// The most rows that one product may give.
pub fn most_outputs(device: &DeviceInfo) -> u64 {
    MAX_GROUPS * GROUP_ROWS as u64 * u64::from(device.units.unwrap_or(1))
}

/// The kernel's `Product` for each of `products`. `next` is the first product of the next launch.
fn table(products: &[Product], next: Option<&Product>) -> Vec<[[u32; 4]; 4]> {
    let row = |(index, product): (usize, &Product)| {
        let Product { format, step, columns, input, .. } = product;
        let takes_input = products[..index].last().is_none_or(|last| (last.step, last.columns) != (*step, *columns));
        let ends_step = products.get(index + 1).or(next).is_none_or(|next| next.step != *step);
        let output = (product.output / GROUP_ROWS) as u32;
        [
            [*format as u32, format.lane_bytes() as u32, product.lanes() as u32, product.groups() as u32],
            [vectors(product.offset), vectors(product.expert_bytes()), product.expert_choices(), output],
            [vectors(input.start), vectors(input.len()), vectors(*columns), product.is_routed.into()],
            [*step, takes_input.into(), ends_step.into(), 0],
        ]
    };
    products.iter().enumerate().map(row).collect()
}

/// How a block divides its work.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Geometry {
    /// Those that multiply.
    warps: u32,
    /// The tiles that shared memory holds.
    slots: u32,
    /// The tiles that each fetching warp has on their way.
    ahead: u32,
}

/// The best is the fewest tiles in flight that keep memory busy. The last pairs are for a small shared memory.
fn geometries(most_slots: u32) -> Vec<Geometry> {
    let pairs = [(16, 3), (16, 4), (16, 5), (16, 6), (8, 2), (8, 4), (4, 1)];
    let geometry = |(warps, ahead)| Geometry { warps, slots: most_slots.min(MAX_SLOTS) / warps * warps, ahead };
    pairs.into_iter().map(geometry).filter(|it| it.ahead * FETCHERS <= it.slots).collect()
}

/// The launches to choose from, with their names.
pub fn candidates(device: &dyn Device, loaded: &Rc<Loaded>) -> Result<Vec<(String, Replay)>> {
    let (info, products) = (device.info(), &loaded.chain.products);
    let most = |of: fn(&Product) -> usize| products.iter().map(of).max().unwrap_or_default() as u32;
    let (slot_bytes, input_bytes) = (most(|it| it.format.padded_bytes(TILE_LANES)), most(|it| it.columns));
    let shared = info.limits.get("shared_bytes_per_block_optin").and_then(|bytes| bytes.as_u64()).unwrap_or(48 << 10);
    let geometries = geometries((shared as u32).saturating_sub(STATIC_SHARED_BYTES + input_bytes) / slot_bytes);
    if geometries.is_empty() {
        return Err(Stop::Unsupported(format!("rows of {input_bytes} weights do not fit in a block's shared memory")));
    }

    let (finished, mut parts, mut done) = (device.alloc(Memory::Device, 4)?.whole(), Vec::new(), 0);
    // A launch reads one buffer of weights.
    for part in products.chunk_by(|a, b| a.buffer == b.buffer).flat_map(|same| same.chunks(MAX_PRODUCTS)) {
        done += part.len();
        let rows = table(part, products.get(done));
        let table = device.alloc(Memory::Device, size_of_val(&rows[..]) as u64)?.whole();
        device.write(&table, bytemuck::cast_slice(&rows))?;
        parts.push((loaded.weights[part[0].buffer].clone(), table, part.len() as u32));
    }
    let replay = |Geometry { warps, slots, ahead }| {
        let launch = |(weights, table, count): &_| {
            let mut launch = Launch::linear(&KERNEL, info.units.unwrap_or(1), 32 * (warps + FETCHERS))
                .with_buffers([(Role::Input, weights), (Role::Input, table)])
                .with_buffers([
                    (Role::Output, &loaded.outputs),
                    (Role::Report, &loaded.activations),
                    (Role::Report, &finished),
                ])
                .with_work(*count)
                .with_scalars([slots, vectors(slot_bytes), ahead]);
            (launch.shared_bytes, launch.is_cooperative) = (slots * slot_bytes + input_bytes, true);
            launch
        };
        let launches: Vec<_> = parts.iter().map(launch).collect();
        let with_nonce =
            move |nonce: u32| launches.iter().map(|it| Op::Launch(it.clone().with_scalars([nonce]))).collect();
        let name = format!("{warps} warps, {} of {slots} tiles in flight", ahead * FETCHERS);
        (
            name,
            Replay {
                loaded: loaded.clone(),
                before: vec![Op::Fill { to: finished.clone(), word: 0 }],
                launches: Box::new(with_nonce),
            },
        )
    };
    Ok(geometries.into_iter().map(replay).collect())
}

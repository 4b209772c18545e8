//! A token as one launch of `kernels/decode.cu`, whose blocks stay on their SMs and wait for each other.

use std::rc::Rc;
use std::sync::LazyLock;

use super::chain::{Product, vectors};
use super::format::{GROUP_ROWS, TILE_LANES};
use super::replay::{Loaded, Replay};
use super::table;
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Device, Kernel, Launch, Memory, Op, Role};
use crate::measure::harness::{Result, Stop};
use crate::ptx;

pub static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    if let Ok(path) = std::env::var("X_PTX") {
        return Kernel::of_ptx(
            "decode_chain",
            vec![crate::measure::backend::Ptx {
                name: "x".into(),
                text: std::fs::read_to_string(path).unwrap().into(),
            }],
        );
    }
    Kernel::of_ptx("decode_chain", vec![ptx!("decode_sm90"), ptx!("decode_sm80"), ptx!("decode_sm75")])
});

// These are the kernel's.
const MAX_GROUPS: u64 = 256;
const MAX_SLOTS: u32 = 96;
const FETCHERS: u32 = 4;
const STATIC_SHARED_BYTES: u32 = 14 << 10;

/// The most rows that one product may give.
pub fn most_outputs(device: &DeviceInfo) -> u64 {
    MAX_GROUPS * GROUP_ROWS as u64 * u64::from(device.units.unwrap_or(1))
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

fn geometries(most_slots: u32) -> Vec<Geometry> {
    let mut pairs = vec![(16, 3), (16, 4), (16, 6), (8, 2), (8, 4), (4, 2)];
    if let Ok(x) = std::env::var("X_CAND") {
        pairs = x
            .split(',')
            .map(|p| {
                let (a, b) = p.split_once(':').unwrap();
                (a.parse().unwrap(), b.parse().unwrap())
            })
            .collect();
    }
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

    let (finished, mut parts) = (device.alloc(Memory::Device, 4)?.whole(), Vec::new());
    let mut later = products.iter().skip(1);
    for part in table::by_launch(products) {
        let mut last = None;
        let table = table::upload(device, part, |product| {
            let takes_input = last.replace((product.step, product.columns)) != Some((product.step, product.columns));
            let ends_step = later.next().is_none_or(|next| next.step != product.step);
            [product.step, takes_input.into(), ends_step.into(), 0]
        })?;
        parts.push((loaded.weights[part[0].buffer].clone(), table, part.len() as u32));
    }
    let replay = |Geometry { warps, slots, ahead }| {
        let launch = |(weights, table, count): &_| {
            let mut launch = Launch::linear(
                &KERNEL,
                info.units.unwrap_or(1),
                32 * (warps + std::env::var("X_FETCH").map_or(FETCHERS, |x| x.parse().unwrap())),
            )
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
        (name, Replay { loaded: loaded.clone(), counters: Some(finished.clone()), launches: Box::new(with_nonce) })
    };
    Ok(geometries.into_iter().map(replay).collect())
}

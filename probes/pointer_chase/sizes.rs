//! Which sizes are walked in each kind of memory, and what that takes.

use super::{MEMORIES, ORDERS};
use crate::base::model::{Needs, Params, Room};
use crate::base::units::{GIB, KIB, MIB};
use crate::probes::memory::sizes::fitting;

/// A node is one word, and kernels count words in 32 bits.
pub const MAX_BYTES: u64 = 16 * GIB;
/// The nodes of a TLB chain: too many cache lines for any L1 and few enough for any L2, however far apart they lie.
pub const TLB_NODES: u64 = 8192;
const MIN_TLB_STRIDE: u64 = 128;

fn halvings(largest: u64, least: u64) -> impl Iterator<Item = u64> {
    (0..u64::BITS).rev().map(move |shift| largest >> shift).filter(move |size| *size >= least)
}

pub fn stride(params: &Params) -> u64 {
    params.count("stride").unwrap_or_default().next_multiple_of(4).clamp(16, MAX_BYTES / 2)
}

/// The sizes to walk, in rising order. The default ones stay within `most`, which is what one buffer holds.
pub fn of(params: &Params, room: &Room, most: u64, memory: &str, order: &str) -> Vec<u64> {
    let in_device = memory == "device";
    let free = if in_device { room.device_bytes } else { room.host_bytes };
    let usual = if room.host_only { GIB } else { 512 * MIB };
    let largest = params.size("size", room.device_bytes).unwrap_or(fitting(usual.min(most), free, 4));
    let mut sizes: Vec<u64> = params.list("sizes").iter().filter_map(|size| size.as_u64()).collect();
    if sizes.is_empty() {
        let octaves = (12..u64::BITS - 1).map(|power| 1 << power);
        let largest = if in_device { largest } else { largest.min(256 * MIB) };
        sizes = match (in_device, order) {
            (true, "random") => octaves.flat_map(|size| [size, size / 2 * 3]).collect(),
            (true, _) => octaves.collect(),
            _ => vec![32 * KIB, 4 * MIB],
        };
        sizes.retain(|size| (2 * stride(params)..largest).contains(size));
        sizes.push(largest);
    }
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// The spans over which [`TLB_NODES`] lines are spread, in rising order.
pub fn tlb_spans(params: &Params, room: &Room, most: u64) -> Vec<u64> {
    let usual = fitting(most.min(if room.host_only { GIB } else { 8 * GIB }), room.device_bytes, 4);
    let given = params.size("tlb_size", room.device_bytes).or(params.size("size", room.device_bytes));
    let least = TLB_NODES * MIN_TLB_STRIDE;
    halvings(1 << given.unwrap_or(usual).clamp(least, most.min(MAX_BYTES)).ilog2(), least).collect()
}

pub fn needs(params: &Params, room: &Room) -> Needs {
    let mut needs = Needs { seconds: 2.0, ..Needs::default() };
    let mut add = |memory: &str, sizes: Vec<u64>| {
        let largest = sizes.iter().copied().filter(|size| *size <= MAX_BYTES).max().unwrap_or_default() + MIB;
        let in_device = memory == "device" || room.unified;
        let peak = if in_device { &mut needs.device_bytes } else { &mut needs.host_bytes };
        *peak = largest.max(*peak);
        needs.disk_bytes = needs.disk_bytes.max(if memory == "file" { largest } else { 0 });
        let linking = sizes.iter().map(|size| *size.min(&MAX_BYTES) as f64).sum::<f64>();
        let pace = if memory == "device" && !room.host_only { 50e9 } else { 1e9 };
        needs.seconds += sizes.len() as f64 * (params.number("seconds").unwrap_or_default() + 0.01) + linking / pace;
    };
    let selected = |key, all: &'static [&'static str]| all.iter().filter(move |choice| params.selects(key, choice));
    for memory in selected("memory", &MEMORIES).filter(|_| params.selects("metrics", "latency")) {
        selected("order", &ORDERS).for_each(|order| add(memory, of(params, room, MAX_BYTES, memory, order)));
    }
    if params.selects("metrics", "tlb_latency") {
        add("device", tlb_spans(params, room, MAX_BYTES));
    }
    needs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probes::pointer_chase::SPEC;

    #[test]
    fn defaults_reach_dram_and_fit_a_small_jetson() {
        let room = Room { host_bytes: 3 * GIB, device_bytes: 3 * GIB, unified: true, host_only: false };
        let sizes = of(&SPEC.defaults(), &room, MAX_BYTES, "device", "random");
        assert_eq!((&sizes[..3], sizes.last()), (&[4096, 6144, 8192][..], Some(&(512 * MIB))));
        let needs = needs(&SPEC.defaults(), &room);
        assert!(needs.device_bytes + needs.host_bytes < GIB && needs.disk_bytes > 256 * MIB);
    }
}

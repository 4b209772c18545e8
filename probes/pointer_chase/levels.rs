//! The caches, and the reach of the TLB, that the steps in a latency curve imply.

use crate::base::stats;
use crate::base::units::KIB;

/// Latencies within this factor of each other are one plateau.
const FLAT: f64 = 1.15;
/// The least rise from one level to the next. A smaller one is the same cache, further away or behind a TLB.
const STEP: f64 = 1.5;
/// A size still counts as in a cache if its latency is at most this share of the way to the next level's. The far half
/// of an H100's L2 lies at 0.6.
const MAX_MISSES: f64 = 0.75;
/// A curve that starts later may have missed the first cache, and then no level has a name.
const SMALLEST_FIRST_CACHE: u64 = 32 * KIB;
pub const NAMES: [&str; 5] = ["L1", "L2", "L3", "L4", "DRAM"];

/// Sizes in rising order, each with its latency.
pub type Curve = [(u64, f64)];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Level {
    pub name: &'static str,
    pub latency_ns: f64,
    /// The largest size of which it still serves a good part.
    pub bytes: Option<u64>,
}

fn typical(points: &Curve) -> Option<f64> {
    stats::median(&points.iter().map(|point| point.1).collect::<Vec<_>>())
}

/// The latency of each plateau. A plateau counts if its last size is at least twice its first.
fn plateaus(mut curve: &Curve) -> Vec<f64> {
    let mut found: Vec<f64> = Vec::new();
    while let Some(&(first_bytes, first_ns)) = curve.first() {
        let flat = curve.iter().take_while(|(_, ns)| *ns <= first_ns * FLAT && *ns * FLAT >= first_ns).count();
        let is_long = curve[flat - 1].0 >= 2 * first_bytes;
        let is_new = |ns: &f64| is_long && found.last().is_none_or(|last| *ns >= last * STEP);
        found.extend(typical(&curve[..flat]).filter(is_new));
        curve = &curve[if is_long { flat } else { 1 }..];
    }
    found
}

pub fn levels(curve: &Curve, is_dram: impl Fn(u64) -> bool) -> Vec<Level> {
    let (cached, beyond) = curve.split_at(curve.partition_point(|(bytes, _)| !is_dram(*bytes)));
    let dram = typical(beyond);
    let starts_small = curve.first().is_some_and(|(bytes, _)| *bytes <= SMALLEST_FIRST_CACHE);
    let mut steps = if starts_small { plateaus(cached) } else { Vec::new() };
    // Past the last cache the curve is flat too. Where no size is surely DRAM, the last plateau may be either.
    let top = dram.or(curve.last().map(|point| point.1)).unwrap_or_default();
    let caches = steps.iter().take_while(|ns| **ns * STEP <= top).count().min(NAMES.len() - 1);
    steps.truncate(caches);
    steps.push(top);
    let cache = |(pair, name): (&[f64], &'static str)| {
        let within = curve.iter().rfind(|(_, ns)| *ns <= pair[0] + MAX_MISSES * (pair[1] - pair[0]));
        Level { name, latency_ns: pair[0], bytes: within.map(|point| point.0) }
    };
    let dram = dram.map(|latency_ns| Level { name: "DRAM", latency_ns, bytes: None });
    steps.windows(2).zip(NAMES).map(cache).chain(dram).collect()
}

/// The largest span after which the latency stays above its lowest level. `None` if it never rises.
pub fn reach(curve: &Curve) -> Option<u64> {
    let floor = curve.iter().map(|point| point.1).reduce(f64::min)?;
    let last_flat = curve.iter().rposition(|(_, ns)| *ns <= floor * FLAT)?;
    (last_flat + 1 < curve.len()).then_some(curve[last_flat].0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::MIB;

    /// From 16 KiB up, each size twice the last.
    fn curve(latencies: &[f64]) -> Vec<(u64, f64)> {
        latencies.iter().enumerate().map(|(index, ns)| ((16 * KIB) << index, *ns)).collect()
    }

    fn found(curve: &Curve, cache_mib: u64) -> Vec<(&'static str, f64, Option<u64>)> {
        let levels = levels(curve, |bytes| bytes >= 4 * cache_mib * MIB);
        levels.into_iter().map(|level| (level.name, level.latency_ns, level.bytes)).collect()
    }

    const CARD: [f64; 16] = [20., 20., 20., 20., 70., 140., 143., 143., 143., 143., 145., 267., 330., 345., 348., 348.];

    #[test]
    fn a_slope_or_the_far_half_of_a_cache_is_no_level() {
        let wanted = [("L1", 20.0, Some(256 * KIB)), ("L2", 143.0, Some(32 * MIB)), ("DRAM", 348.0, None)];
        assert_eq!(found(&curve(&CARD), 50), wanted);
    }

    #[test]
    fn a_curve_that_is_cut_short_names_only_what_it_shows() {
        let card = curve(&CARD);
        assert_eq!(found(&card[..10], 50), [("L1", 20.0, Some(256 * KIB))]);
        assert_eq!(found(&card[6..], 50), [("DRAM", 348.0, None)]);
        assert!(found(&card[..14], 50).iter().all(|level| level.0 != "DRAM"), "128 MiB is under four caches");
        assert_eq!(found(&[], 50), []);
    }

    #[test]
    fn the_reach_ends_where_latency_rises_for_good() {
        assert_eq!(reach(&curve(&[140., 190., 141., 200., 400.])), Some(64 * KIB));
        assert_eq!(reach(&curve(&[140., 190., 141.])), None);
    }
}

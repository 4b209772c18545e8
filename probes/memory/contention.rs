//! What the GPU's reads lose to the CPU's, and what the two get together.

use std::sync::atomic::{AtomicBool, Ordering};

use super::array::Array;
use super::pass::{Pass, tally_on_host};
use super::pattern::Expected;
use crate::base::model::Case;
use crate::base::sys::now_ns;
use crate::measure::backend::Memory;
use crate::measure::harness::{Budget, Harness, Nonces, Result, Series, Stop};

/// Reads and checks the array on all cores until told to stop, and gives the time at which each pass ended.
fn read_on_host(array: &Array, expected: &Expected, seed: u32, stop: &AtomicBool) -> Result<Vec<u64>> {
    let (nonces, mut ends) = (Nonces::new(seed.into()), vec![now_ns()]);
    while ends.len() < 2 || !stop.load(Ordering::Relaxed) {
        let nonce = nonces.next();
        expected
            .check(&tally_on_host(array, nonce)?, nonce, 0)
            .map_err(|stop| Stop::Wrong(format!("on the CPU, {stop}")))?;
        ends.push(now_ns());
    }
    Ok(ends)
}

/// Passes per nanosecond, over the passes that overlap the time from `start_ns` to `end_ns`.
fn pace(ends: &[u64], start_ns: u64, end_ns: u64) -> f64 {
    let first = ends.partition_point(|end| *end <= start_ns).saturating_sub(1).min(ends.len() - 2);
    let last = ends.partition_point(|end| *end < end_ns).clamp(first + 1, ends.len() - 1);
    (last - first) as f64 / (ends[last] - ends[first]) as f64
}

pub fn measure(
    harness: &Harness,
    read: impl FnOnce() -> Result<Pass>,
    host_bytes: u64,
    tags: &Case,
    seconds: f64,
) -> Result<()> {
    let seed = harness.nonce();
    let array = Array::of_pattern(harness.device(), Memory::Staged, host_bytes, seed)?;
    let (expected, read) = (Expected::of_pattern(host_bytes, seed), read()?);
    let alone = harness.measure(&Series::new("contention_alone", tags, read.conversion(), seconds), &read)?;

    let series =
        Series { budget: Budget::Whole(seconds), ..Series::new("contention_gpu", tags, read.conversion(), seconds) };
    let stop = AtomicBool::new(false);
    let (beside, ends) = std::thread::scope(|scope| {
        let readers = scope.spawn(|| read_on_host(&array, &expected, seed, &stop));
        let beside = harness.measure(&series, &read);
        stop.store(true, Ordering::Relaxed);
        (beside, readers.join().unwrap_or_else(|_| Err(Stop::Failed("the CPU's readers crashed".into()))))
    });
    let (beside, ends) = (beside?, ends?);
    let cpu = host_bytes as f64 * pace(&ends, beside.stats.start_ns, beside.stats.end_ns);
    harness.derive("contention", tags, beside.median / alone.median, &[&beside, &alone])?;
    harness.derive("contention_cpu", tags, cpu, &[&beside])?;
    harness.derive("contention_total", tags, cpu + beside.median, &[&beside])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_passes_beside_the_series_count() {
        assert_eq!(pace(&[0, 1, 2, 12, 22, 32, 33], 5, 25), 0.1);
        assert_eq!(pace(&[0, 10], 50, 60), 0.1);
    }
}

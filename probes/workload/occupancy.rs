//! Achieved occupancy from a kernel's own timestamps, which needs no performance counters and so no root.
//!
//! The kernel writes its warps' times to a buffer that starts as zeros. It has a row for each SM or core, of four
//! 64-bit counters on that unit's clock: the sum of its warps' durations, the complement of the first start, the last
//! end, and the number of blocks that were sampled.

const ROWS: usize = 1024;
/// A row has a cache line to itself.
const ROW_WORDS: usize = 32;
pub const WARP_TIMES_BYTES: u64 = (4 * ROWS * ROW_WORDS) as u64;

/// With this many blocks sampled on each unit, the first and the last are near enough to the ends of its work.
const SAMPLES_PER_UNIT: u32 = 64;
const MAX_BLOCKS_PER_SAMPLE: u32 = 8;

/// One block in this many is sampled: a power of two. Recording its times keeps a warp on its SM for longer, so as few
/// as possible do it.
pub fn blocks_per_sample(blocks: u32, units: u32) -> u32 {
    1 << (blocks / units.max(1) / SAMPLES_PER_UNIT).clamp(1, MAX_BLOCKS_PER_SAMPLE).ilog2()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AchievedOccupancy {
    /// The mean over the time in which a unit had work, as Nsight Compute takes it.
    pub warps_per_unit: f64,
    /// The units that had any work.
    pub units: usize,
}

fn counters(row: &[u32]) -> [u64; 4] {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&row[..8]))
}

/// Adds one warp's times to its unit's row, as `record_warp` in the CUDA kernel does.
pub fn record_warp(warp_times: &mut [u32], unit: usize, start: u64, end: u64) {
    let row = &mut warp_times[unit % ROWS * ROW_WORDS..][..8];
    let [durations, first, last, sampled] = counters(row);
    row.copy_from_slice(bytemuck::cast_slice(&[
        durations + (end - start),
        first.max(!start),
        last.max(end),
        sampled + 1,
    ]));
}

/// `blocks` is the launch's total, where only some were sampled. The result is `None` if no warp ran long enough for
/// the clock to move.
pub fn read(warp_times: &[u32], blocks: Option<u32>) -> Option<AchievedOccupancy> {
    let (mut durations, mut spans, mut samples, mut units) = (0.0, 0.0, 0.0, 0);
    for [duration, first, last, sampled] in
        warp_times.chunks_exact(ROW_WORDS).map(counters).filter(|[.., sampled]| *sampled > 0)
    {
        durations += duration as f64;
        spans += last.saturating_sub(!first) as f64;
        samples += sampled as f64;
        units += 1;
    }
    let scale = blocks.map_or(1.0, |blocks| f64::from(blocks) / samples);
    (spans > 0.0).then(|| AchievedOccupancy { warps_per_unit: scale * durations / spans, units })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_counts_on_its_own_clock_and_an_idle_one_not_at_all() {
        let mut warp_times = vec![0; WARP_TIMES_BYTES as usize / 4];
        assert_eq!(read(&warp_times, None), None);
        for (unit, start, end) in [(0, 150, 200), (0, 100, 200), (0, 100, 150), (7, 5 << 32, (5 << 32) + 100)] {
            record_warp(&mut warp_times, unit, start, end);
        }
        assert_eq!(read(&warp_times, None), Some(AchievedOccupancy { warps_per_unit: 1.5, units: 2 }));
        assert_eq!(read(&warp_times, Some(32)), Some(AchievedOccupancy { warps_per_unit: 12.0, units: 2 }));
    }
}

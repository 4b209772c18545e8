//! Occupancy from a kernel's own timestamps, which needs no counters and so no root.
//!
//! The ledger has a row for each SM or core, of four 64-bit counters on that unit's clock: the sum of its warps'
//! stays, the complement of the first arrival, the last departure, and the blocks that signed. It starts as zeros.

const ROWS: usize = 1024;
/// A row has a cache line to itself.
const ROW_WORDS: usize = 32;
pub const LEDGER_BYTES: u64 = (4 * ROWS * ROW_WORDS) as u64;

/// With this many signing on each unit, the first and the last are near enough to the ends of its work.
const SIGNERS_PER_UNIT: u32 = 64;
const FEWEST_SIGN: u32 = 8;

/// One block in how many signs the ledger: a power of two. Signing prolongs a stay, and so disturbs what it measures.
pub fn every(blocks: u32, units: u32) -> u32 {
    1 << (blocks / units.max(1) / SIGNERS_PER_UNIT).clamp(1, FEWEST_SIGN).ilog2()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Residence {
    /// The mean over the time in which a unit had work, as Nsight Compute takes it.
    pub warps_per_unit: f64,
    /// Those that had any.
    pub units: usize,
}

fn counters(row: &[u32]) -> [u64; 4] {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&row[..8]))
}

/// What `sign_out` in the CUDA kernel does.
pub fn sign_out(ledger: &mut [u32], unit: usize, arrived: u64, left: u64) {
    let row = &mut ledger[unit % ROWS * ROW_WORDS..][..8];
    let [stays, first, last, signed] = counters(row);
    row.copy_from_slice(bytemuck::cast_slice(&[
        stays + (left - arrived),
        first.max(!arrived),
        last.max(left),
        signed + 1,
    ]));
}

/// Of a launch of `blocks`, or of one in which every block signed. `None` if no warp stayed for a time that the clock could tell.
pub fn read(ledger: &[u32], blocks: Option<u32>) -> Option<Residence> {
    let (mut stays, mut spans, mut signers, mut units) = (0.0, 0.0, 0.0, 0);
    for [stayed, first, last, signed] in ledger.chunks_exact(ROW_WORDS).map(counters).filter(|[.., signed]| *signed > 0)
    {
        stays += stayed as f64;
        spans += last.saturating_sub(!first) as f64;
        signers += signed as f64;
        units += 1;
    }
    let scale = blocks.map_or(1.0, |blocks| f64::from(blocks) / signers);
    (spans > 0.0).then(|| Residence { warps_per_unit: scale * stays / spans, units })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_counts_on_its_own_clock_and_an_idle_one_not_at_all() {
        let mut ledger = vec![0; LEDGER_BYTES as usize / 4];
        assert_eq!(read(&ledger, None), None);
        for (unit, arrived, left) in [(0, 150, 200), (0, 100, 200), (0, 100, 150), (7, 5 << 32, (5 << 32) + 100)] {
            sign_out(&mut ledger, unit, arrived, left);
        }
        assert_eq!(read(&ledger, None), Some(Residence { warps_per_unit: 1.5, units: 2 }));
        assert_eq!(read(&ledger, Some(32)), Some(Residence { warps_per_unit: 12.0, units: 2 }));
    }
}

//! How many blocks of a kernel one SM of an NVIDIA GPU holds at once. No I/O.
//!
//! The answer is the driver's for a kernel that has opted in to all the shared memory it asks for, with no preferred
//! carve-out and no clusters. `echolock occupancy --verify` compares the two.

mod advice;
mod limits;
mod verify;

use serde::{Deserialize, Serialize};

pub use advice::{Advice, Analysis, analyse};
pub use limits::Limits;
pub use verify::Agreement;

/// Registers are allocated to each warp in multiples of this.
const REGISTER_UNIT: u64 = 256;
/// An SM's partitions. Each has a quarter of the register file, and all of a warp's registers come from one.
const PARTITIONS: u64 = 4;
pub const MAX_REGISTERS: u32 = 255;

/// What one block asks of an SM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// Threads.
    pub block: u32,
    /// For each thread.
    pub registers: u32,
    /// Static and dynamic together, without what the driver reserves.
    pub shared_bytes: u64,
    /// Named barriers; `__syncthreads` alone is 1.
    pub barriers: u32,
}

impl Demand {
    pub fn new(block: u32, registers: u32, shared_bytes: u64) -> Self {
        Self { block, registers, shared_bytes, barriers: 1 }
    }
}

/// The threads of a block, written as `256` or as its dimensions: `16x16`, `8,8,4`.
pub fn parse_block(text: &str) -> Result<u32, String> {
    // No side begins with a zero, so that comma marks thousands: `1,024`.
    let sides: Vec<_> =
        text.replace(",0", "0").split(['x', 'X', '×', ',']).map(|side| side.trim().parse::<u32>().ok()).collect();
    let threads = sides.iter().try_fold(1u32, |threads, side| threads.checked_mul((*side)?));
    threads
        .filter(|threads| *threads > 0 && sides.len() <= 3)
        .ok_or_else(|| format!("\"{text}\" is not a block size such as 256 or 16x16"))
}

/// A resource that can run out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Limiter {
    Warps,
    Registers,
    #[strum(to_string = "shared memory")]
    Shared,
    Blocks,
    Barriers,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Occupancy {
    /// 0 if the kernel cannot be launched.
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
    /// Resident warps over the most that an SM holds: 0 to 1.
    pub occupancy: f64,
    /// Each resource that allows no further block.
    pub limiters: Vec<Limiter>,
}

impl Limits {
    pub fn occupancy(&self, demand: &Demand) -> Occupancy {
        let allowed = self.blocks_allowed(demand);
        let blocks_per_sm = allowed.iter().filter_map(|(_, blocks)| *blocks).min().unwrap_or_default();
        let warps_per_sm = blocks_per_sm * self.warps_in(demand.block);
        let limiting = allowed.iter().filter(|(_, blocks)| *blocks == Some(blocks_per_sm));
        Occupancy {
            blocks_per_sm,
            warps_per_sm,
            occupancy: f64::from(warps_per_sm) / f64::from(self.max_warps_per_sm()),
            limiters: limiting.map(|(limiter, _)| *limiter).collect(),
        }
    }

    /// The blocks that each resource alone would allow; `None` for one that sets no limit.
    pub fn blocks_allowed(&self, demand: &Demand) -> [(Limiter, Option<u32>); 5] {
        let fits = (1..=self.max_threads_per_block).contains(&demand.block);
        [
            (Limiter::Warps, Some(if fits { self.max_warps_per_sm() / self.warps_in(demand.block) } else { 0 })),
            (Limiter::Registers, self.blocks_by_registers(demand)),
            (Limiter::Shared, self.blocks_by_shared(demand.shared_bytes)),
            (Limiter::Blocks, Some(self.max_blocks_per_sm)),
            (Limiter::Barriers, self.barriers_per_sm.and_then(|barriers| barriers.checked_div(demand.barriers))),
        ]
    }

    fn warps_in(&self, block: u32) -> u32 {
        block.div_ceil(self.warp_size).max(1)
    }

    fn blocks_by_registers(&self, demand: &Demand) -> Option<u32> {
        if demand.registers > MAX_REGISTERS {
            return Some(0);
        }
        let warps = u64::from(self.warps_in(demand.block));
        let per_warp = (u64::from(demand.registers) * u64::from(self.warp_size)).next_multiple_of(REGISTER_UNIT);
        // A launch is checked as if its block filled every partition alike.
        if per_warp * warps.next_multiple_of(PARTITIONS) > self.registers_per_block.into() {
            return Some(0);
        }
        let warps_per_partition = (u64::from(self.registers_per_sm) / PARTITIONS).checked_div(per_warp)?;
        Some((warps_per_partition * PARTITIONS / warps) as u32)
    }

    fn blocks_by_shared(&self, bytes: u64) -> Option<u32> {
        if bytes > self.shared_bytes_per_block_optin.into() {
            return Some(0);
        }
        let with_reserve = bytes + u64::from(self.reserved_shared_bytes_per_block);
        let allocated = with_reserve.next_multiple_of(self.shared_unit_bytes.into());
        u64::from(self.shared_bytes_per_sm).checked_div(allocated).map(|blocks| blocks as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::Limiter::*;
    use super::*;

    #[track_caller]
    fn check(sm: u32, demand: Demand, blocks: u32, limiters: &[Limiter]) {
        let found = Limits::of_sm(sm).unwrap().occupancy(&demand);
        assert_eq!((found.blocks_per_sm, &found.limiters[..]), (blocks, limiters));
    }

    #[test]
    fn each_resource_can_be_the_limit() {
        check(86, Demand::new(256, 32, 0), 6, &[Warps]);
        check(90, Demand::new(256, 33, 0), 6, &[Registers]);
        check(90, Demand::new(256, 32, 0), 8, &[Warps, Registers]);
        check(86, Demand::new(32, 16, 0), 16, &[Blocks]);
        check(75, Demand::new(64, 16, 32 << 10), 2, &[Shared]);
        check(90, Demand { barriers: 16, ..Demand::new(64, 16, 0) }, 4, &[Barriers]);
    }

    #[test]
    fn the_drivers_reserve_counts_against_shared_memory() {
        check(121, Demand::new(128, 16, 49 << 10), 2, &[Shared]);
        check(121, Demand::new(128, 16, (49 << 10) + 1), 1, &[Shared]);
    }

    #[test]
    fn what_cannot_launch_has_no_blocks() {
        check(90, Demand::new(1025, 16, 0), 0, &[Warps]);
        check(90, Demand::new(0, 16, 0), 0, &[Warps]);
        check(90, Demand::new(1024, 65, 0), 0, &[Registers]);
        check(90, Demand::new(32, 256, 0), 0, &[Registers]);
        check(90, Demand::new(u32::MAX, u32::MAX, u64::MAX), 0, &[Warps, Registers, Shared]);
    }
}

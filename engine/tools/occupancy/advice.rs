//! What would raise a kernel's occupancy. Each suggestion is checked by calculating the occupancy that it would give.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Demand, Limiter, Limits, MAX_REGISTERS, Occupancy};
use crate::base::units::format_bytes;

/// ptxas gives a kernel at least this many registers, even under a lower cap.
const MIN_REGISTERS: u32 = 16;

/// The occupancy of one kernel on one architecture, with advice.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Analysis {
    pub arch: String,
    #[serde(flatten)]
    pub demand: Demand,
    #[serde(flatten)]
    pub result: Occupancy,
    pub max_warps_per_sm: u32,
    /// The blocks that each resource alone would allow; null for one that sets no limit.
    pub blocks_allowed: BTreeMap<Limiter, Option<u32>>,
    pub advice: Vec<Advice>,
    pub notes: Vec<String>,
    pub sweep: Vec<SweepPoint>,
    pub limits: Limits,
}

/// The smallest change that raises the occupancy.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Advice {
    /// In words: `at most 32 registers`.
    pub change: String,
    #[serde(flatten)]
    pub demand: Demand,
    #[serde(flatten)]
    pub result: Occupancy,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SweepPoint {
    pub block: u32,
    #[serde(flatten)]
    pub result: Occupancy,
}

/// `max_threads` is the kernel's own bound on its block, if it has one.
pub fn analyse(limits: &Limits, demand: &Demand, max_threads: Option<u32>) -> Analysis {
    let mut result = limits.occupancy(demand);
    let mut notes = notes(limits, demand, &result);
    if let Some(most) = max_threads.filter(|most| demand.block > *most) {
        notes.push(format!("It cannot launch: the kernel's own bounds allow blocks of {most} threads."));
        result = Occupancy { blocks_per_sm: 0, warps_per_sm: 0, occupancy: 0.0, limiters: vec![Limiter::Warps] };
    }
    let mut sweep = limits.sweep(demand);
    sweep.retain(|point| max_threads.is_none_or(|most| point.block <= most));
    let mut advice: Vec<_> = reduce_resources(limits, demand, &result)
        .into_iter()
        .chain(change_block_size(demand, &result, &sweep))
        .collect();
    advice.retain(|advice| advice.result.warps_per_sm > result.warps_per_sm);
    Analysis {
        arch: format!("sm_{}", limits.sm),
        demand: *demand,
        max_warps_per_sm: limits.max_warps_per_sm(),
        blocks_allowed: limits.blocks_allowed(demand).into(),
        notes,
        result,
        advice,
        sweep,
        limits: *limits,
    }
}

impl Limits {
    /// The largest of the block sizes that keep the most warps resident, as `cudaOccupancyMaxPotentialBlockSize` has
    /// it.
    pub fn best_block(&self, demand: &Demand, max_threads: Option<u32>) -> u32 {
        let allowed = self.sweep(demand).into_iter().filter(|point| max_threads.is_none_or(|most| point.block <= most));
        let best = allowed.filter(|point| point.result.warps_per_sm > 0).max_by_key(|point| point.result.warps_per_sm);
        best.map_or(max_threads.map_or(self.warp_size, |most| most.clamp(1, self.warp_size)), |point| point.block)
    }

    /// `demand` at each block size that is a whole number of warps.
    pub fn sweep(&self, demand: &Demand) -> Vec<SweepPoint> {
        let blocks = (1..=self.max_threads_per_block / self.warp_size).map(|warps| warps * self.warp_size);
        blocks.map(|block| SweepPoint { block, result: self.occupancy(&Demand { block, ..*demand }) }).collect()
    }
}

/// The smallest cut in resources that fits one more block. Every limiter must be cut, since one alone gains nothing.
fn reduce_resources(limits: &Limits, demand: &Demand, now: &Occupancy) -> Option<Advice> {
    let more = |blocks: Option<u32>| blocks.is_none_or(|blocks| blocks > now.blocks_per_sm);
    let (mut eased, mut changes) = (*demand, Vec::new());
    for limiter in &now.limiters {
        changes.push(match limiter {
            Limiter::Warps | Limiter::Blocks => return None,
            Limiter::Registers => {
                let mut counts = (MIN_REGISTERS..=MAX_REGISTERS).rev();
                eased.registers =
                    counts.find(|&registers| more(limits.blocks_by_registers(&Demand { registers, ..*demand })))?;
                format!("at most {} registers", eased.registers)
            }
            Limiter::Shared => {
                let (unit, most) = (limits.shared_unit_bytes, limits.shared_bytes_per_block_optin);
                let mut sizes = (0..=most / unit).rev().map(|units| u64::from(units * unit));
                eased.shared_bytes = sizes.find(|&bytes| more(limits.blocks_by_shared(bytes)))?;
                format!("at most {} bytes of shared memory", eased.shared_bytes)
            }
            Limiter::Barriers => {
                eased.barriers = Some(limits.barriers_per_sm? / (now.blocks_per_sm + 1)).filter(|count| *count > 0)?;
                format!("at most {} barriers", eased.barriers)
            }
        });
    }
    Some(Advice { change: changes.join(" and "), demand: eased, result: limits.occupancy(&eased) })
}

/// The block size with the best occupancy. Of several, the one nearest to the present size.
fn change_block_size(demand: &Demand, now: &Occupancy, sweep: &[SweepPoint]) -> Option<Advice> {
    let better = sweep.iter().filter(|point| point.result.warps_per_sm > now.warps_per_sm);
    let best = better.min_by_key(|point| (u32::MAX - point.result.warps_per_sm, point.block.abs_diff(demand.block)))?;
    Some(Advice {
        change: format!("blocks of {} threads", best.block),
        demand: Demand { block: best.block, ..*demand },
        result: best.result.clone(),
    })
}

fn notes(limits: &Limits, demand: &Demand, result: &Occupancy) -> Vec<String> {
    let mut notes = Vec::new();
    if result.blocks_per_sm == 0 {
        notes.extend(
            result.limiters.iter().map(|limiter| format!("It cannot launch: {}.", excess(limits, demand, *limiter))),
        );
    } else if demand.shared_bytes > limits.shared_bytes_per_block.into() {
        notes.push(format!(
            "Shared memory above {} must be dynamic, and the kernel must opt in with \
             cudaFuncAttributeMaxDynamicSharedMemorySize.",
            format_bytes(limits.shared_bytes_per_block.into())
        ));
    }
    if result.blocks_per_sm > 0 && !demand.block.is_multiple_of(limits.warp_size) {
        let idle = limits.warp_size - demand.block % limits.warp_size;
        notes.push(format!("The last warp of each block has {idle} of its {} lanes idle.", limits.warp_size));
    }
    notes
}

fn excess(limits: &Limits, demand: &Demand, limiter: Limiter) -> String {
    match limiter {
        Limiter::Warps | Limiter::Blocks => format!("a block has from 1 to {} threads", limits.max_threads_per_block),
        Limiter::Registers if demand.registers > MAX_REGISTERS => {
            format!("a thread has at most {MAX_REGISTERS} registers")
        }
        Limiter::Registers => {
            format!("a block has at most {} registers, given out to four warps at a time", limits.registers_per_block)
        }
        Limiter::Shared => {
            format!("a block has at most {} bytes of shared memory", limits.shared_bytes_per_block_optin)
        }
        Limiter::Barriers => "an SM has too few barriers".to_owned(),
    }
}

impl fmt::Display for Occupancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: u32| if count == 1 { "" } else { "s" };
        let (blocks, warps) = (self.blocks_per_sm, self.warps_per_sm);
        write!(
            f,
            "{:.1}% ({blocks} block{}, {warps} warp{} per SM)",
            self.occupancy * 100.0,
            plural(blocks),
            plural(warps)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(sm: u32, demand: Demand) -> Vec<String> {
        analyse(&Limits::of_sm(sm).unwrap(), &demand, None).advice.into_iter().map(|advice| advice.change).collect()
    }

    #[test]
    fn advice_is_the_smallest_change_that_helps() {
        assert_eq!(changes(90, Demand::new(256, 40, 0)), ["at most 32 registers"]);
        assert_eq!(changes(86, Demand::new(32, 16, 0)), ["blocks of 96 threads"]);
        assert_eq!(changes(121, Demand::new(256, 32, 50 << 10))[0], "at most 50176 bytes of shared memory");
        assert!(changes(86, Demand::new(256, 32, 0)).is_empty());
    }

    #[test]
    fn two_limiters_are_eased_together() {
        let both = changes(90, Demand::new(256, 128, 100 << 10));
        assert_eq!(both[0], "at most 80 registers and at most 76800 bytes of shared memory");
    }

    #[test]
    fn a_kernels_own_bound_ends_the_sweep() {
        let analysis = analyse(&Limits::of_sm(90).unwrap(), &Demand::new(512, 32, 0), Some(256));
        assert_eq!(analysis.sweep.last().unwrap().block, 256);
        assert!(analysis.notes[0].contains("cannot launch"));
    }
}

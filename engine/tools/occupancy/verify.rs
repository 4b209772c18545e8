//! Compares our calculation with the driver's, over every block size and a range of shared sizes.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Demand, Limits};
use crate::base::model::Compiled;

/// How many disagreements are listed for one kernel. The rest are only counted.
const EXAMPLES: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Agreement {
    pub cases: u64,
    pub differing: u64,
    pub examples: Vec<Difference>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    pub block: u32,
    pub dynamic_shared_bytes: u32,
    pub ours: u32,
    pub driver: u32,
}

impl Limits {
    /// `driver` gives the blocks per SM for a block's threads and its dynamic shared bytes.
    pub fn verify<E>(
        &self,
        kernel: &Compiled,
        barriers: u32,
        driver: impl Fn(u32, u32) -> Result<u32, E>,
    ) -> Result<Agreement, E> {
        let mut agreement = Agreement::default();
        for total in self.boundary_shared_sizes(kernel.static_shared_bytes) {
            let dynamic_shared_bytes = total - kernel.static_shared_bytes;
            for block in 1..=self.max_threads_per_block {
                let demand = Demand { block, registers: kernel.registers, shared_bytes: total.into(), barriers };
                let (ours, driver) = (self.occupancy(&demand).blocks_per_sm, driver(block, dynamic_shared_bytes)?);
                agreement.cases += 1;
                if ours != driver {
                    agreement.differing += 1;
                    if agreement.examples.len() < EXAMPLES {
                        agreement.examples.push(Difference { block, dynamic_shared_bytes, ours, driver });
                    }
                }
            }
        }
        Ok(agreement)
    }

    /// `least`, and both sides of each size at which an SM holds one block fewer.
    pub fn boundary_shared_sizes(&self, least: u32) -> BTreeSet<u32> {
        let last_to_fit = |blocks: u32| {
            let whole_units = self.shared_bytes_per_sm / blocks / self.shared_unit_bytes * self.shared_unit_bytes;
            whole_units.saturating_sub(self.reserved_shared_bytes_per_block)
        };
        let edges = (1..=self.max_blocks_per_sm).map(last_to_fit).chain([self.shared_bytes_per_block]);
        edges.flat_map(|edge| [edge, edge + 1]).chain([least]).filter(|bytes| *bytes >= least).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calculator_that_is_off_by_one_byte_is_caught() {
        let limits = Limits::of_sm(86).unwrap();
        let kernel = Compiled { registers: 40, static_shared_bytes: 100, max_threads: 1024 };
        let against = |extra: u64| {
            let other = |block, dynamic: u32| {
                Ok::<_, ()>(limits.occupancy(&Demand::new(block, 40, u64::from(dynamic) + extra)).blocks_per_sm)
            };
            limits.verify(&kernel, 1, other).unwrap()
        };
        assert_eq!((against(100).cases, against(100).differing), (35 * 1024, 0));
        assert_eq!(against(101).examples.len(), EXAMPLES);
        assert!(against(99).differing > 0);
    }
}

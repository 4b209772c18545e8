//! Asks the CUDA driver how many blocks of each kernel fit on an SM, for `occupancy --verify`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::model::DeviceInfo;
use crate::measure::backend::{Calculator, Kernel, Result};
use crate::probes;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OccupancyQuery {
    pub device: DeviceInfo,
    /// Every block size from 1 to this is asked about.
    pub max_block: u32,
    /// The most shared memory that a block may opt in to.
    pub max_shared_bytes: u32,
    /// The sizes of a block's shared memory, static and dynamic together, to ask about. Each kernel's static size is
    /// asked about too, and sizes below it are not.
    pub shared_sizes: BTreeSet<u32>,
}

/// One kernel as the driver compiled it, and the driver's answers for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DriverOccupancy {
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub max_threads: u32,
    /// By dynamic shared bytes: the block sizes at which the answer changes, each with its blocks per SM. Sending
    /// every answer would take millions of numbers.
    steps: BTreeMap<u32, Vec<(u32, u32)>>,
}

impl DriverOccupancy {
    /// `None` for a size of shared memory that was not asked about.
    pub fn blocks_per_sm(&self, block: u32, dynamic_shared_bytes: u32) -> Option<u32> {
        let steps = self.steps.get(&dynamic_shared_bytes)?;
        steps[..steps.partition_point(|(from, _)| *from <= block)].last().map(|(_, blocks)| *blocks)
    }
}

/// A result for each of [`probes::cuda_kernels`]. The outer error is that the device cannot be opened.
pub fn answer(query: &OccupancyQuery) -> Result<Vec<Result<DriverOccupancy>>> {
    let calculator = Calculator::open(&query.device)?;
    Ok(probes::cuda_kernels().map(|(_, kernel)| answer_for(kernel, query, &calculator)).collect())
}

fn answer_for(kernel: &Kernel, query: &OccupancyQuery, calculator: &Calculator) -> Result<DriverOccupancy> {
    let compiled = calculator.load(kernel, query.max_shared_bytes)?;
    let (static_shared_bytes, blocks_per_sm) = (compiled.static_shared_bytes, calculator.blocks_per_sm(kernel)?);
    let mut steps = BTreeMap::new();
    for dynamic in query.shared_sizes.iter().filter_map(|total| total.checked_sub(static_shared_bytes)).chain([0]) {
        let answers = (1..=query.max_block).map(|block| Ok((block, blocks_per_sm(block, dynamic)?)));
        let mut answers = answers.collect::<Result<Vec<_>>>()?;
        answers.dedup_by_key(|(_, blocks)| *blocks);
        steps.insert(dynamic, answers);
    }
    Ok(DriverOccupancy { registers: compiled.registers, static_shared_bytes, max_threads: compiled.max_threads, steps })
}

//! The work of the `gpu` load: the probes' own checked launches, in short bursts.

use super::memory::pass::Pass;
use super::memory::sizes::whole_vectors;
use super::mma::matrix_work;
use crate::base::model::{DeviceInfo, GpuWork};
use crate::base::sys::now_ns;
use crate::measure::backend::{self, Memory};
use crate::measure::harness::{Nonces, Trial};

/// The length of a burst: long beside the error of a sleep, and short enough for an even duty cycle.
const BURST_NS: u64 = 4_000_000;

/// After each burst, `go_on` is told how many seconds the device was busy. A wrong answer is an error.
pub fn run(
    info: &DeviceInfo,
    work: GpuWork,
    size_bytes: u64,
    seed: u64,
    go_on: &mut dyn FnMut(f64) -> bool,
) -> anyhow::Result<()> {
    let (device, nonces) = (backend::open(info)?, Nonces::new(seed));
    let mut trials: Vec<Box<dyn Trial>> = Vec::new();
    if work != GpuWork::Matrix {
        trials.push(Box::new(Pass::reading(&*device, Memory::Device, whole_vectors(size_bytes), nonces.next())?));
    }
    if work != GpuWork::Memory {
        trials.push(Box::new(matrix_work(&*device, nonces.next())?));
    }
    for trial in trials.iter().cycle() {
        let start_ns = now_ns();
        while now_ns() - start_ns < BURST_NS {
            trial.attempt(&*device, nonces.next())?;
        }
        if !go_on((now_ns() - start_ns) as f64 / 1e9) {
            break;
        }
    }
    Ok(())
}

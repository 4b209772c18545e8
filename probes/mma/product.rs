//! One checked launch of a matrix kernel, sized for the device.

use std::cell::RefCell;

use super::kernels::{Instruction, Variant};
use super::oracle::{Operands, Oracle, answer};
use super::packing::{pack, parameters, places};
use crate::base::model::{DeviceInfo, SUSPECT_ECHOLOCK};
use crate::measure::backend::{Batch, Device, Grid, Language, Launch, Memory, Op, Role, Slice, Timing};
use crate::measure::harness::{Checked, Conversion, Mismatch, Nonces, Result, Sizing, Trial, compare};

/// Long enough that a launch's start and end cost under 0.3% of it.
pub const LAUNCH_NS: f64 = 4e6;
/// The same for a grid of many short blocks, whose last few leave most of the device idle.
const MANY_BLOCKS_LAUNCH_NS: f64 = 24e6;
/// Every count of rounds is odd, for the oracle. This is more than one, so that half of it is still some work.
const MIN_ROUNDS: u32 = 3;
const MAX_ROUNDS: f64 = 1e6;

/// The number of units to assume where the driver does not give it.
const USUAL_UNITS: u32 = 64;
/// Enough to even out the work, on a device that may place blocks unevenly.
const BLOCKS_PER_UNIT: u32 = 32;

struct Geometry {
    blocks: u32,
    threads: u32,
    workers_per_block: u32,
}

impl Geometry {
    fn new(variant: &Variant, device: &dyn Device) -> Self {
        let info = device.info();
        let blocks = match (device.places_blocks_evenly(), info.is_gpu()) {
            (true, _) => info.units.unwrap_or(1),
            (false, true) => info.units.unwrap_or(USUAL_UNITS) * BLOCKS_PER_UNIT,
            (false, false) => 8,
        };
        // Each source fixes these for itself.
        let (threads, workers_per_block) = match (device.language(), variant.instruction) {
            (Language::Ptx, Instruction::Wgmma) => (256, 8),
            (Language::Ptx, _) => (512, 16),
            (_, Instruction::Fma) => (128, 4),
            _ => (128, 16),
        };
        Self { blocks, threads, workers_per_block }
    }

    fn workers(&self) -> u32 {
        self.blocks * self.workers_per_block
    }
}

/// How long a launch must be for its rate to be the device's peak.
pub fn peak_launch_ns(device: &dyn Device) -> f64 {
    if device.info().is_gpu() && !device.places_blocks_evenly() { MANY_BLOCKS_LAUNCH_NS } else { LAUNCH_NS }
}

pub struct Product {
    pub variant: &'static Variant,
    geometry: Geometry,
    operands: Slice,
    parameters: Vec<u32>,
    answers: Slice,
    /// Each block's cycles and nanoseconds, which only the PTX kernels write.
    clocks: Option<Slice>,
    rounds: u32,
    passes: u32,
    history: u32,
    /// For each launch so far, its time in the device's own cycles.
    cycles: RefCell<Vec<f64>>,
}

impl Product {
    /// Grows the work, launch by checked launch, until one takes about `launch_ns`.
    pub fn new(device: &dyn Device, variant: &'static Variant, seed: u32, launch_ns: f64) -> Result<Self> {
        device.prepare(&variant.kernel)?;
        let (geometry, operands) = (Geometry::new(variant, device), Operands::random(variant, seed));
        let (packed, oracle) = (pack(variant, &operands), Oracle::new(variant, &operands, places(variant)));
        let words = |count: u32| device.alloc(Memory::Device, 4 * u64::from(count)).map(|buffer| buffer.whole());
        let mut product = Self {
            variant,
            operands: words(packed.len() as u32)?,
            parameters: parameters(variant, &packed),
            answers: words(geometry.workers())?,
            clocks: (device.language() == Language::Ptx).then(|| words(2 * geometry.blocks)).transpose()?,
            geometry,
            rounds: MIN_ROUNDS,
            passes: 1,
            history: oracle.history(MIN_ROUNDS, 1),
            cycles: RefCell::default(),
        };
        device.write(&product.operands, bytemuck::cast_slice(&packed))?;
        let sizing = Sizing { most_growth: 32.0, ..Sizing::to(launch_ns) };
        sizing
            .grow(&mut product, device, &Nonces::new(seed.into()), |product, factor| product.scale(factor, &oracle))?;
        Ok(product)
    }

    /// Multiplies the work, in rounds that are as long as exact sums allow.
    fn scale(&mut self, factor: f64, oracle: &Oracle) {
        let all_passes = f64::from(self.rounds) * f64::from(self.passes) * factor;
        let rounds = (all_passes / f64::from(oracle.most_passes)).ceil().min(MAX_ROUNDS) as u32;
        self.rounds = rounds.max(MIN_ROUNDS) | 1;
        self.passes = ((all_passes / f64::from(self.rounds)) as u32).clamp(1, oracle.most_passes);
        self.history = oracle.history(self.rounds, self.passes);
    }

    /// The operations of one launch. A multiply-add counts as two.
    pub fn operations(&self) -> f64 {
        let passes = f64::from(self.rounds) * f64::from(self.passes) * f64::from(self.geometry.workers());
        passes * self.variant.shape().operations() as f64
    }

    pub fn conversion(&self) -> Conversion {
        Conversion::Operations(self.operations())
    }

    /// The time in cycles of each launch since the last call. Empty where the kernel reads no clock.
    pub fn take_cycles(&self) -> Vec<f64> {
        self.cycles.take()
    }
}

/// What to add to the reason for a wrong answer of matrix work on this device. Ours has run on Hopper and on lavapipe.
pub fn caveat(device: &DeviceInfo) -> String {
    let is_hopper = ["H100", "H200"].iter().any(|name| device.name.contains(name));
    match device.sm.map_or(!device.is_gpu() || is_hopper, |sm| sm == 90) {
        true => String::new(),
        false => format!(
            ". This work has never run on this architecture in echolock's own tests. If every launch of it fails and \
             other formats pass, {SUSPECT_ECHOLOCK}"
        ),
    }
}

impl Trial for Product {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let Geometry { blocks, threads, .. } = self.geometry;
        let launch = Launch::new(&self.variant.kernel, Grid::Exact([blocks, 1, 1]), [threads, 1, 1])
            .with_buffers([(Role::Input, &self.operands), (Role::Output, &self.answers)])
            .with_buffers(self.clocks.iter().map(|clocks| (Role::Report, clocks)))
            .with_work(self.rounds)
            .with_scalars([self.passes, nonce])
            .with_scalars(self.parameters.iter().copied());
        let before = vec![Op::Fill { to: self.answers.clone(), word: nonce }];
        Ok(Batch { before, timed: vec![Op::Launch(launch)], after: Vec::new() })
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        let timing = device.wait()?;
        if let Some(clocks) = &self.clocks {
            let words = device.read(clocks)?;
            let [cycles, ns] =
                [0, 1].map(|at| words.iter().skip(at).step_by(2).map(|word| f64::from(*word)).sum::<f64>());
            let mut kept = self.cycles.borrow_mut();
            // The list is bounded, since a load or a soak never calls `take_cycles`.
            if kept.len() < 100_000 && ns > 0.0 {
                kept.push(timing.elapsed_ns * cycles / ns);
            }
        }
        Ok(timing)
    }

    fn work(&self) -> f64 {
        self.operations()
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let describe = |Mismatch { index, expected, found, differing, compared }| {
            format!(
                "{differing} of {compared} warps gave a wrong digest of their sums; the first, in block {}, gave \
                 {found:#010x} for {expected:#010x}{}",
                index as u32 / self.geometry.workers_per_block,
                caveat(device.info()),
            )
        };
        let expected = (0..self.geometry.workers()).map(|worker| answer(self.history, worker, nonce));
        compare(expected, device.read(&self.answers)?, describe).map(Checked::Right)
    }
}

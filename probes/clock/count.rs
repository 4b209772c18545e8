//! One launch in which every block counts its cycles against the device's timer, while it does checked work.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::LazyLock;

use rayon::prelude::*;

use crate::base::stats::{self, Thinned};
use crate::measure::backend::{
    Batch, Device, Grid, Kernel, KernelSource, Launch, Memory, Op, Role, Shader, ShaderFeature, Slice, Timing,
};
use crate::measure::harness::{Checked, Harness, Mismatch, Result, Sizing, Stop, Trial, compare};
use crate::probes::memory::array::Array;
use crate::probes::memory::pattern::{TILE_WORDS, word};
use crate::probes::spin;
use crate::probes::stopwatch::{RECORD_BYTES, Record, UNKNOWN_UNIT, Variant};

/// With the device's timer, and with the cycle counter alone.
pub static COUNT: LazyLock<[Kernel; 2]> = LazyLock::new(|| {
    use ShaderFeature::{DeviceClock, SubgroupClock};
    let with_timer =
        Shader::spirv(include_bytes!("../../shaders/spirv/clock_timer.spv"), &[SubgroupClock, DeviceClock]);
    let without = Shader::spirv(include_bytes!("../../shaders/spirv/clock_counter.spv"), &[SubgroupClock]);
    let ptx = vec![crate::ptx!("clock")];
    [
        Kernel::new(KernelSource {
            name: "count_cycles".into(),
            ptx,
            image: None,
            shader: Some(with_timer),
            cpu: None,
        }),
        Kernel::of_shader("count_cycles_alone", without),
    ]
});

const THREADS: u32 = 256;
/// Enough blocks to fill an SM's memory pipeline, and few enough that it holds them all at once.
const BLOCKS_PER_UNIT: u32 = 4;
/// The number of units to assume where the driver does not give it.
const MIN_UNITS: u32 = 2;
/// Four vectors of 16 bytes.
const ROUND_BYTES_PER_THREAD: u64 = 64;
const IDLE_ROUNDS: u32 = 1000;
/// Launches of 4 ms, from a lap that counts as 10 µs at least.
const SIZING: Sizing = Sizing { most_growth: 400.0, ..Sizing::to(4e6) };

/// What the launches have shown besides their median clock.
#[derive(Default)]
pub struct UnitClocks {
    /// Each SM's readings in MHz, where the device says which SM a block ran on.
    pub by_unit: BTreeMap<u32, Thinned<f64>>,
    /// The least step of the timer, in ticks.
    pub step: Option<u32>,
}

pub struct CycleCount {
    variant: Variant,
    blocks: u32,
    laps: u32,
    rounds: u32,
    source: Slice,
    /// What each block adds up in one lap of the array. Empty for a launch that loads nothing.
    lap_sums: Vec<u32>,
    sums: Slice,
    records: Slice,
    launch_ns: Cell<f64>,
    pub unit_clocks: RefCell<UnitClocks>,
}

/// Each block's sum for one lap: every word that its threads load, times an odd key made from the word's index.
fn lap_sums(blocks: u32, words: u64, seed: u32) -> Vec<u32> {
    let span = 4 * u64::from(THREADS);
    let weighed = |index: u64| {
        let word = word(seed, (index / TILE_WORDS as u64) as u32, (index % TILE_WORDS as u64) as u32);
        word.wrapping_mul((2 * index + 1) as u32)
    };
    let of_span = |first: u64| (first..first + span).map(weighed).fold(0, u32::wrapping_add);
    let spans = |block: u32| (u64::from(block) * span..words).step_by((u64::from(blocks) * span) as usize);
    (0..blocks).into_par_iter().map(|block| spans(block).map(of_span).fold(0, u32::wrapping_add)).collect()
}

impl CycleCount {
    /// With `load_bytes`, its threads stream through an array of about that size.
    pub fn new(harness: &Harness, variant: Variant, load_bytes: Option<u64>) -> Result<Self> {
        let (device, seed) = (harness.device(), harness.nonce());
        let blocks = BLOCKS_PER_UNIT * harness.info().units.unwrap_or(MIN_UNITS);
        let alloc = |bytes| device.alloc(Memory::Device, bytes).map(|buffer| buffer.whole());
        let most_rounds = spin::most_rounds(harness.info());
        let (rounds, source, lap_sums) = match load_bytes {
            None => (IDLE_ROUNDS, alloc(16)?, Vec::new()),
            Some(bytes) => {
                let round_bytes = u64::from(blocks * THREADS) * ROUND_BYTES_PER_THREAD;
                let rounds = (bytes.min(device.max_buffer_bytes()).min(super::MAX_BYTES) / round_bytes).max(1);
                let array = Array::of_pattern(device, Memory::Device, rounds * round_bytes, seed)?;
                let whole = array.chunks().map(|(_, chunk)| chunk.clone()).next();
                let whole = whole.ok_or_else(|| Stop::Failed("the array is empty".into()))?;
                (rounds as u32, whole, lap_sums(blocks, rounds * round_bytes / 4, seed))
            }
        };
        let (sums, records) = (alloc(4 * u64::from(blocks))?, alloc(RECORD_BYTES * u64::from(blocks))?);
        let (launch_ns, unit_clocks) = Default::default();
        let count = Self { variant, blocks, laps: 1, rounds, source, lap_sums, sums, records, launch_ns, unit_clocks };
        let laps = SIZING.estimate(&count, device, harness.nonces())? as u32;
        Ok(Self { laps: laps.min(most_rounds / rounds).max(1), ..count })
    }

    /// What one launch loads.
    pub fn bytes(&self) -> u64 {
        if self.lap_sums.is_empty() { 0 } else { u64::from(self.laps) * self.source.bytes() }
    }

    pub fn launch_ns(&self) -> f64 {
        self.launch_ns.get()
    }

    /// The median of the blocks' rates in MHz. Without a timer, the longest count over the time of the launch.
    fn reading(&self, device: &dyn Device, records: &[Record]) -> std::result::Result<f64, &'static str> {
        let longest = records.iter().map(|record| record.cycles).max().filter(|cycles| *cycles > 0);
        let longest = longest.ok_or("the cycle counter stood still")?;
        if !self.variant.has_timer {
            let is_timed = self.launch_ns() > 0.0;
            return is_timed
                .then(|| 1e3 * f64::from(longest) / self.launch_ns())
                .ok_or("its timestamps are equal or reversed");
        }
        let (mut unit_clocks, mut rates) = (self.unit_clocks.borrow_mut(), Vec::new());
        for record in records {
            let mhz = 1e3 * f64::from(record.cycles) / record.elapsed_ns(device.info())?;
            rates.push(mhz);
            unit_clocks.step = unit_clocks.step.into_iter().chain((record.step > 0).then_some(record.step)).min();
            if record.unit != UNKNOWN_UNIT {
                unit_clocks.by_unit.entry(record.unit).or_insert_with(|| Thinned::new(256)).push(mhz);
            }
        }
        stats::median(&rates).ok_or("no block ran")
    }
}

impl Trial for CycleCount {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let launch = Launch::new(self.variant.kernel, Grid::Exact([self.blocks, 1, 1]), [THREADS, 1, 1])
            .with_buffers([(Role::Output, &self.sums), (Role::Input, &self.source), (Role::Report, &self.records)])
            .with_work(self.laps)
            .with_scalars([self.rounds, u32::from(!self.lap_sums.is_empty()), spin::MULTIPLIER, nonce]);
        let before = vec![Op::Fill { to: self.sums.clone(), word: 0 }];
        Ok(Batch { before, timed: vec![Op::Launch(launch)], after: Vec::new() })
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        Ok(device.wait().inspect(|timing| self.launch_ns.set(timing.elapsed_ns))?)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let expected = (0..self.blocks).map(|block| {
            let loaded = self.lap_sums.get(block as usize).map_or(0, |sum| sum.wrapping_mul(self.laps));
            spin::after(nonce.wrapping_add(block), u64::from(self.laps) * u64::from(self.rounds)).wrapping_add(loaded)
        });
        let proof =
            compare(expected, device.read(&self.sums)?, |Mismatch { index, expected, found, compared, .. }| {
                format!("block {index} of {compared} gave {found:#010x}, not {expected:#010x}")
            })?;
        Ok(Checked::Right(proof).reporting(self.reading(device, &Record::read(device, &self.records)?)))
    }
}

//! A checked walk along a chain. Each launch goes on where the last one ended, so a node is met again only after a
//! whole lap, however short the launches are.

use std::cell::{Cell, RefCell};

use super::chain::{Chain, LEG};
use super::kernels::{LINK, THREADS};
use crate::base::model::Case;
use crate::base::stats;
use crate::measure::backend::{Batch, Device, Launch, Memory, Op, Role, Slice};
use crate::measure::harness::{
    Attempt, Budget, Checked, Conversion, Harness, Measured, Mismatch, Result, Series, Sizing, Trial, compare,
};
use crate::probes::stopwatch::{RECORD_BYTES, Record, Variant};

/// A launch may land on another SM, or find its cache emptied, so it first sweeps the chain: it loads every node once.
/// A chain of more nodes than this is far larger than one core's cache, so only the first launch sweeps it.
const MAX_SWEPT_NODES: u32 = 1 << 20;
const MIN_LEGS: u32 = 16;
const MAX_LEGS: u32 = 16_384;
/// The length of a walk that times itself: 400 steps of the coarsest timer.
const WALK_NS: f64 = 4e5;
/// The length of a walk that is timed as a whole launch, which adds some microseconds and starts with a cold L1.
const LAUNCH_NS: f64 = 5e6;

/// What all walks share.
pub struct Walker {
    variant: Variant,
    /// The end node, the checksum of the path, and the sum of the sweep.
    out: Slice,
    record: Slice,
}

pub struct Walk<'a> {
    walker: &'a Walker,
    chain: Chain,
    memory: Slice,
    sum: u32,
    legs: u32,
    start: Cell<u32>,
    is_first: Cell<bool>,
    /// Each launch's cycles for a hop.
    cycles: RefCell<Vec<f64>>,
}

/// Writes a chain into `memory`, from whichever side holds it.
pub fn link(device: &dyn Device, chain: &Chain, memory: &Slice) -> Result<()> {
    if memory.is_on_host() {
        chain.link(&mut memory.words_mut()?);
        return Ok(());
    }
    let launch = Launch::linear(&LINK, chain.nodes.div_ceil(THREADS), THREADS).with_buffers([(Role::Output, memory)]);
    Ok(device.run(vec![Op::Launch(launch.with_scalars(chain.args()))])?)
}

impl Walker {
    pub fn new(device: &dyn Device, variant: Variant) -> Result<Self> {
        let alloc = |bytes| device.alloc(Memory::Device, bytes).map(|buffer| buffer.whole());
        Ok(Self { variant, out: alloc(12)?, record: alloc(RECORD_BYTES)? })
    }

    /// A walk through `memory`, which holds `chain`. A first launch finds how many hops make a good length.
    pub fn walk(&self, harness: &Harness, chain: Chain, memory: Slice) -> Result<Walk<'_>> {
        let (start, cycles) = Default::default();
        let (sum, is_first) = (chain.sum(), Cell::new(true));
        let walk = Walk { walker: self, chain, memory, sum, legs: MIN_LEGS, start, is_first, cycles };
        // One launch is enough, since the sweep that warms the caches lies outside its time.
        let sizing = Sizing { discarded: 0, ..Sizing::to(if self.variant.has_timer { WALK_NS } else { LAUNCH_NS }) };
        let legs = f64::from(MIN_LEGS) * sizing.estimate(&walk, harness.device(), harness.nonces())?;
        Ok(Walk { legs: (legs as u32).clamp(MIN_LEGS, MAX_LEGS), ..walk })
    }
}

impl Walk<'_> {
    fn hops(&self) -> f64 {
        f64::from(self.legs * LEG)
    }

    fn swept(&self) -> u32 {
        if self.is_first.get() || self.chain.nodes <= MAX_SWEPT_NODES { self.chain.nodes } else { 0 }
    }

    /// The nanoseconds of a hop, and its cycles where the device counts them.
    pub fn measure(
        &self,
        harness: &Harness,
        metric: &'static str,
        tags: &Case,
        seconds: f64,
    ) -> Result<(Measured, Option<f64>)> {
        let conversion =
            if self.walker.variant.has_timer { Conversion::Reported } else { Conversion::TimeOfEach(self.hops()) };
        self.cycles.take();
        let series = Series { metric, tags: tags.clone(), conversion, budget: Budget::Warm(seconds), loaded: false };
        let measured = harness.measure(&series, self)?;
        Ok((measured, stats::median(&self.cycles.take()).filter(|cycles| *cycles > 0.0)))
    }
}

impl Trial for Walk<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let Walker { variant, out, record } = self.walker;
        let launch = |swept, legs| {
            let launch = Launch::linear(variant.kernel, 1, THREADS)
                .with_buffers([(Role::Output, out), (Role::Input, &self.memory), (Role::Report, record)])
                .with_scalars(self.chain.args())
                .with_scalars([self.start.get(), swept])
                .with_work(legs)
                .with_scalars([nonce]);
            Op::Launch(launch)
        };
        let poison = Op::Fill { to: out.clone(), word: nonce };
        let (before, timed) = match variant.has_timer {
            true => (vec![poison], launch(self.swept(), self.legs)),
            false => (vec![poison, launch(self.swept(), 0)], launch(0, self.legs)),
        };
        Ok(Batch { before, timed: vec![timed], after: Vec::new() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let [end, checksum] = self.chain.walked(self.start.get(), self.legs, nonce);
        let sum = nonce.wrapping_add(if self.swept() > 0 { self.sum } else { 0 });
        let proof = compare(
            [end, checksum, sum],
            device.read(&self.walker.out)?,
            |Mismatch { index, expected, found, .. }| {
                let what = ["the node that it ended on", "the checksum of its path", "the sum of all links"][index];
                format!("after a walk of {} hops, {what} is {found:#010x}, not {expected:#010x}", self.hops())
            },
        )?;
        self.start.update(|start| self.chain.place_after(start, self.legs * LEG));
        self.is_first.set(false);

        let record = Record::read(device, &self.walker.record)?[0];
        self.cycles.borrow_mut().push(f64::from(record.cycles) / self.hops());
        if !self.walker.variant.has_timer {
            return Ok(Checked::Right(proof));
        }
        Ok(Checked::Right(proof).reporting(record.elapsed_ns(device.info()).map(|elapsed| elapsed / self.hops())))
    }

    fn duration_ns(&self, attempt: &Attempt) -> f64 {
        match attempt.checked {
            Checked::Reports(_, hop_ns) => hop_ns * self.hops(),
            _ => attempt.timing.elapsed_ns,
        }
    }
}

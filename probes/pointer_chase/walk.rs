//! A checked walk along a chain. Each launch goes on where the last one ended, so a node is met again only after a
//! whole lap, however short the launches are.

use std::cell::{Cell, RefCell};

use super::chain::{Chain, LEG};
use super::kernels::{LINK, THREADS};
use crate::base::model::Case;
use crate::base::stats;
use crate::measure::backend::{Batch, Device, Launch, Memory, Op, Role, Slice};
use crate::measure::harness::{Budget, Checked, Gauge, Harness, Measured, Result, Series, Stop, Trial};
use crate::probes::stopwatch::{RECORD_BYTES, Record, Variant};

/// A launch may find another SM's cache, or an emptied one, so it first touches every node. In a chain of more nodes
/// than this, what one core's cache holds no longer matters, and only the first launch does.
const MOST_SWEPT_NODES: u32 = 1 << 20;
const FEWEST_LEGS: u32 = 16;
const MOST_LEGS: u32 = 16_384;
/// Of a walk that times itself: 400 steps of the coarsest timer.
const WALK_NS: f64 = 4e5;
/// Of one that is timed with its launch, which costs some microseconds and starts with a cold first cache.
const LAUNCH_NS: f64 = 5e6;

/// What all walks share.
pub struct Walker {
    variant: Variant,
    /// The end node, the trail and the sum of the sweep.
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
    /// The last launch's time for a hop, by its own timer.
    hop_ns: Cell<Option<f64>>,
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
        let (start, hop_ns, cycles) = Default::default();
        let (sum, is_first) = (chain.sum(), Cell::new(true));
        let walk = Walk { walker: self, chain, memory, sum, legs: FEWEST_LEGS, start, is_first, hop_ns, cycles };
        let launch_ns = walk.attempt(harness.device(), harness.nonce())?.elapsed_ns;
        let leg_ns = walk.hop_ns.get().unwrap_or(launch_ns / walk.hops()) * f64::from(LEG);
        let legs = if self.variant.has_timer { WALK_NS } else { LAUNCH_NS } / leg_ns;
        Ok(Walk { legs: (legs as u32).clamp(FEWEST_LEGS, MOST_LEGS), ..walk })
    }
}

impl Walk<'_> {
    fn hops(&self) -> f64 {
        f64::from(self.legs * LEG)
    }

    fn swept(&self) -> u32 {
        if self.is_first.get() || self.chain.nodes <= MOST_SWEPT_NODES { self.chain.nodes } else { 0 }
    }

    /// The nanoseconds of a hop, and its cycles where the device counts them.
    pub fn measure(
        &self,
        harness: &Harness,
        metric: &'static str,
        tags: &Case,
        seconds: f64,
    ) -> Result<(Measured, Option<f64>)> {
        let gauge = if self.walker.variant.has_timer { Gauge::Reading } else { Gauge::Each(self.hops()) };
        self.cycles.take();
        let series = Series { metric, tags: tags.clone(), gauge, budget: Budget::Warm(seconds), loaded: false };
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
        let [end, trail] = self.chain.walked(self.start.get(), self.legs, nonce);
        let sum = nonce.wrapping_add(if self.swept() > 0 { self.sum } else { 0 });
        let found = device.read(&self.walker.out)?;
        let wanted = [("the node that it ended on", end), ("its trail", trail), ("the sum of all links", sum)];
        if let Some(((what, wanted), found)) = wanted.into_iter().zip(found).find(|(wanted, found)| wanted.1 != *found)
        {
            let hops = self.hops();
            return Err(Stop::Wrong(format!(
                "after a walk of {hops} hops, {what} is {found:#010x}, not {wanted:#010x}"
            )));
        }
        self.start.update(|start| self.chain.place_after(start, self.legs * LEG));
        self.is_first.set(false);

        let record = Record::read(device, &self.walker.record)?[0];
        self.cycles.borrow_mut().push(f64::from(record.cycles) / self.hops());
        if !self.walker.variant.has_timer {
            return Ok(Checked::Right);
        }
        let hop_ns = record.elapsed_ns(device.info()).map(|elapsed| elapsed / self.hops());
        self.hop_ns.set(hop_ns.ok());
        Ok(hop_ns.map_or_else(Checked::Invalid, Checked::Reads))
    }
}

//! One launch of a user's kernel: new inputs and poisoned outputs before it, and every element compared after it.

use std::cell::Cell;
use std::rc::Rc;

use super::buffers::StoredBuffer;
use super::build::{Routine, Slot};
use super::compare::{Comparison, Differences, Differing, Reports, Rule};
use super::watchdog::Watchdog;
use crate::base::model::{HUNG_EXIT_CODE, INPUT_SETS, Usage};
use crate::base::units::format_number;
use crate::measure::backend::{Batch, Device, Grid, Launch, Memory, Op, Role, Slice, Timing};
use crate::measure::harness::{Checked, Result, Stop, Trial, compare};

/// What the cache holds when a launch begins.
#[derive(Clone)]
pub enum Cache {
    /// This buffer, which is several times its size.
    Cold(Slice),
    /// The kernel's buffers, as far as they fit.
    Warm,
}

/// A kernel with its arguments: a launch for each working copy of the buffers.
pub fn launches(device: &dyn Device, routine: &Routine, buffers: &[Rc<StoredBuffer>]) -> Result<Vec<Launch>> {
    let mut empty = Launch::new(&routine.kernel, Grid::Exact(routine.grid), routine.block);
    empty.shared_bytes = routine.dynamic_shared_bytes;
    let launch = |copy: usize| {
        routine.slots.iter().try_fold(empty.clone(), |launch, slot| match slot {
            Slot::Scalar(scalar) => Ok(launch.with_scalars([*scalar])),
            Slot::Buffer(at) => {
                let role = match buffers[*at].recipe.arg.usage {
                    Usage::In => Role::Input,
                    Usage::Out | Usage::Both => Role::Output,
                    Usage::Scratch => Role::Report,
                };
                Ok(launch.with_buffers([(role, &buffers[*at].layout.data(&buffers[*at].working[copy]))]))
            }
            Slot::Uniform(bytes) => {
                let uniform = device.alloc(Memory::Device, bytes.len() as u64)?.whole();
                device.write(&uniform, bytes)?;
                Ok(launch.with_buffers([(Role::Input, &uniform)]))
            }
        })
    };
    (0..buffers.first().map_or(1, |buffer| buffer.working.len())).map(launch).collect()
}

/// What a launch did to `buffer` that no kernel may do, if anything: change an input, or write outside.
pub fn trespass(
    device: &dyn Device,
    buffer: &StoredBuffer,
    compared: &Comparison,
    found: Differences,
) -> Result<Option<String>> {
    let (name, layout) = (&buffer.recipe.name, buffer.layout);
    let show = |array, index| layout.read(device, array, index).map(|bits| layout.data_type.show(bits));
    Ok(match (found.outside, found.inside.filter(|_| buffer.recipe.arg.usage == Usage::In)) {
        (Some(Differing { count, first }), _) => Some(format!(
            "wrote outside {name}, which has {} elements: {} at {}, and {} in all",
            format_number(layout.count as f64),
            show(&compared.found, first)?,
            buffer.element_name(first),
            crate::base::units::counted(count, "element"),
        )),
        (None, Some(Differing { count, first })) => Some(format!(
            "changed its input: {} was {} and is {}; {} of {} elements differ",
            buffer.element_name(first),
            show(&compared.expected, first)?,
            show(&compared.found, first)?,
            format_number(count as f64),
            format_number(layout.count as f64),
        )),
        (None, None) => None,
    })
}

pub struct KernelTrial {
    launches: Vec<Launch>,
    buffers: Vec<Rc<StoredBuffer>>,
    cache: Cache,
    reports: Reports,
    watchdog: Rc<Watchdog>,
    /// What the timer adds to a launch.
    pub overhead_ns: f64,
    /// The set of inputs of the launch that was last readied, and how many have been.
    set: Cell<usize>,
    number: Cell<u64>,
    /// If so, it may have written further than the guards, and into the stored arrays.
    pub wrote_outside: Cell<bool>,
}

impl KernelTrial {
    pub fn new(
        device: &dyn Device,
        routine: &Routine,
        buffers: Vec<Rc<StoredBuffer>>,
        cache: Cache,
        watchdog: Rc<Watchdog>,
        overhead_ns: f64,
    ) -> Result<Self> {
        let launches = launches(device, routine, &buffers)?;
        let reports = Reports::new(device, launches.len() * buffers.len())?;
        let (set, number, wrote_outside) = Default::default();
        Ok(Self { launches, buffers, cache, reports, watchdog, overhead_ns, set, number, wrote_outside })
    }

    fn copies(&self) -> impl Iterator<Item = (usize, &StoredBuffer)> {
        (0..self.launches.len()).flat_map(|copy| self.buffers.iter().map(move |buffer| (copy, &**buffer)))
    }

    /// Moves on to another set of inputs, chosen by the nonce, and gives the work that readies the buffers and the cache.
    pub fn ready(&self, nonce: u32) -> Vec<Op> {
        self.set.update(|set| (set + 1 + fastrand::Rng::with_seed(nonce.into()).usize(..INPUT_SETS - 1)) % INPUT_SETS);
        self.number.update(|number| number + 1);
        let reads = match &self.cache {
            Cache::Cold(other) => vec![Comparison::reading(other)],
            Cache::Warm => self.copies().map(|(copy, buffer)| Comparison::reading(&buffer.working[copy])).collect(),
        };
        self.copies().map(|(copy, buffer)| buffer.reset(copy, self.set.get())).chain(self.reports.ops(&reads)).collect()
    }

    pub fn timed(&self) -> Vec<Op> {
        self.launches.iter().cloned().map(Op::Launch).collect()
    }

    fn comparisons(&self) -> Vec<Comparison> {
        let comparison = |(copy, buffer): (usize, &StoredBuffer)| {
            let rule =
                if buffer.recipe.is_compared { Rule::Within(buffer.recipe.arg.tolerance) } else { Rule::SameBits };
            buffer.comparison(&buffer.working[copy], &buffer.after[self.set.get()], rule)
        };
        self.copies().map(comparison).collect()
    }

    /// The work that must run between a launch and its [`Trial::check`].
    pub fn comparing(&self) -> Vec<Op> {
        self.reports.ops(&self.comparisons())
    }

    fn describe(
        &self,
        device: &dyn Device,
        buffer: &StoredBuffer,
        compared: &Comparison,
        wrong: Differing,
    ) -> Result<String> {
        let (layout, set) = (buffer.layout, self.set.get());
        let bits = |array: &Slice| layout.read(device, array, wrong.first);
        let (found, expected) = (bits(&compared.found)?, bits(&compared.expected)?);
        let poison = (u64::from(buffer.recipe.poison(set)) * 0x1_0000_0001)
            >> (wrong.first as usize * layout.data_type.bytes() % 8 * 8);
        let poison = poison & u64::MAX >> (64 - 8 * layout.data_type.bytes());
        let mut others = (0..INPUT_SETS).filter(|other| *other != set).map(|other| bits(&buffer.after[other]));
        let cause = match buffer.before.get(set).map_or(Ok(poison), bits)? {
            before if before == found => ", as it was before the launch",
            // A value of fewer bits is too often another's by chance.
            _ if layout.data_type.bytes() > 2
                && layout.data_type.is_float()
                && others.any(|other| other == Ok(found)) =>
            {
                ", which is the answer to an earlier launch's inputs"
            }
            _ => "",
        };
        let tolerance = match buffer.recipe.arg.tolerance {
            exact if exact == Default::default() => String::new(),
            tolerance => format!(" by more than {tolerance}"),
        };
        Ok(format!(
            "{} is {}{cause}, and the reference gives {}; {} of {} elements differ{tolerance}",
            buffer.element_name(wrong.first),
            layout.data_type.show(found),
            layout.data_type.show(expected),
            format_number(wrong.count as f64),
            format_number(layout.count as f64),
        ))
    }
}

impl Trial for KernelTrial {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        Ok(Batch { before: self.ready(nonce), timed: self.timed(), after: self.comparing() })
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let timing = self.watchdog.watch(HUNG_EXIT_CODE, || {
            device.enqueue(self.batch(nonce)?)?;
            Ok::<_, Stop>(device.wait()?)
        })?;
        // No kernel is faster than the empty one by which the overhead was measured, but a single time is noisy.
        let elapsed_ns = (timing.elapsed_ns - self.overhead_ns).max(timing.elapsed_ns / 10.0);
        Ok(Timing { elapsed_ns: if timing.elapsed_ns > 0.0 { elapsed_ns } else { timing.elapsed_ns }, ..timing })
    }

    fn check(&self, device: &dyn Device, _: u32) -> Result<Checked> {
        let (comparisons, number) = (self.comparisons(), self.number.get());
        let mut faults = Vec::new();
        for (((_, buffer), compared), found) in
            self.copies().zip(&comparisons).zip(self.reports.read(device, &comparisons)?)
        {
            self.wrote_outside.update(|wrote| wrote || found.outside.is_some());
            if let Some(what) = trespass(device, buffer, compared, found)? {
                return Err(Stop::Wrong(format!("launch {number} {what}")));
            }
            if buffer.recipe.is_compared {
                faults.push(found.inside.map(|wrong| self.describe(device, buffer, compared, wrong)).transpose()?);
            } else if buffer.recipe.arg.usage == Usage::Out && found.inside.is_none() {
                return Err(Stop::Wrong(format!("launch {number} wrote nothing to {}", buffer.recipe.name)));
            }
        }
        if faults.is_empty() {
            return Ok(Checked::Unchecked);
        }
        let none = vec![None; faults.len()];
        compare(none, faults, |first| format!("in launch {number}, {}", first.found.unwrap_or_default()))
            .map(Checked::Right)
    }
}

/// A kernel as one device's part of a round of `concurrency`. Only its launches are in the batch, so that the round is
/// all theirs: the buffers are compared and readied again in the check.
pub struct ReadiedTrial(KernelTrial);

impl ReadiedTrial {
    pub fn new(trial: KernelTrial, device: &dyn Device, nonce: u32) -> Result<Self> {
        device.run(trial.ready(nonce))?;
        Ok(Self(trial))
    }
}

impl Trial for ReadiedTrial {
    fn batch(&self, _: u32) -> Result<Batch> {
        Ok(Batch { timed: self.0.timed(), ..Batch::default() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        device.run(self.0.comparing())?;
        let checked = self.0.check(device, nonce);
        device.run(self.0.ready(nonce))?;
        checked
    }
}

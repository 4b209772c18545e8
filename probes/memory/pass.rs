//! One checked pass over arrays: the trial behind every bandwidth.

use std::rc::Rc;

use super::array::{Array, launches};
use super::cpu::add_to_tally;
use super::kernels::{COPY, COPY_EVICT_LAST, Geometry, READ, READ_UNCHECKED, TRIAD, TRIAD_EVICT_LAST, WRITE};
use super::pattern::{COUNTERS, Expected, word};
use crate::measure::backend::{Batch, Device, Language, Memory, Op, Role, Slice};
use crate::measure::harness::{Checked, Conversion, Harness, Result, Trial};

/// What a pass does to its `subject` array.
#[derive(Clone)]
pub enum Operation {
    Read,
    ReadUnchecked,
    /// Writes the pattern of this seed.
    Write(u32),
    Copy(Array),
    /// Writes the first array plus the scalar times the second.
    Triad(Array, Array, u32),
    /// The driver's copy from this array.
    Transfer(Array),
}

/// How a kernel loads. Only the PTX has more than the plain way.
#[derive(Clone, Copy, PartialEq)]
enum Loads {
    Plain,
    /// A read walks both halves at once, which an H100's memory serves 0.3% faster.
    TwoStreams,
    /// A copy or a triad asks L2 to evict what it has read last: see `kernels/memory.cu`.
    EvictLast,
}

#[derive(Clone)]
pub struct Pass {
    work: Operation,
    /// What the oracle describes: the array that is read, or else the one that is written.
    subject: Array,
    expected: Rc<Expected>,
    /// One for each of the subject's buffers. If they shared one, Vulkan would put a barrier between their launches.
    tallies: Vec<Slice>,
    pub geometry: Geometry,
    loads: Loads,
}

/// The tally of an array in the host's memory, taken by the host's cores.
pub fn tally_on_host(array: &Array, nonce: u32) -> Result<Vec<u32>> {
    let mut tally = vec![nonce; COUNTERS];
    for (first_tile, chunk) in array.chunks() {
        add_to_tally(&chunk.words()?, first_tile, nonce, &mut tally);
    }
    Ok(tally)
}

impl Pass {
    pub fn new(device: &dyn Device, work: Operation, subject: &Array, expected: &Rc<Expected>) -> Result<Self> {
        let tally = |_| Ok(device.alloc(Memory::Device, 4 * COUNTERS as u64)?.whole());
        Ok(Self {
            work,
            subject: subject.clone(),
            expected: expected.clone(),
            tallies: subject.chunks().map(tally).collect::<Result<_>>()?,
            geometry: Geometry::PLAIN,
            loads: Loads::Plain,
        })
    }

    /// A read of a new array that holds the pattern of `seed`.
    pub fn reading(device: &dyn Device, memory: Memory, bytes: u64, seed: u32) -> Result<Self> {
        let array = Array::of_pattern(device, memory, bytes, seed)?;
        Self::new(device, Operation::Read, &array, &Rc::new(Expected::of_pattern(bytes, seed)))
    }

    /// A triad over three new arrays.
    pub fn triad(harness: &Harness, bytes: u64) -> Result<Self> {
        let (device, seed, other, scalar) = (harness.device(), harness.nonce(), harness.nonce(), harness.nonce() | 1);
        let filled = |seed| Array::of_pattern(device, Memory::Device, bytes, seed);
        let sum = |tile, place| word(other, tile, place).wrapping_mul(scalar).wrapping_add(word(seed, tile, place));
        let work = Operation::Triad(filled(seed)?, filled(other)?, scalar);
        Self::new(device, work, &Array::new(device, Memory::Device, bytes)?, &Rc::new(Expected::of(bytes, sum)))
    }

    /// The same pass in the geometry that is fastest on this device.
    pub fn tuned(self, harness: &Harness, name: &str, seconds: f64) -> Result<Self> {
        if matches!(self.work, Operation::Transfer(_)) {
            return Ok(self);
        }
        let mut candidates = Vec::new();
        for geometry in Geometry::candidates(harness.info()) {
            let other = match self.work {
                Operation::Read | Operation::ReadUnchecked if geometry.depth > 1 => {
                    Some((Loads::TwoStreams, ", two streams"))
                }
                Operation::Copy(_) | Operation::Triad(..) if geometry.depth <= 2 && geometry.threads <= 512 => {
                    Some((Loads::EvictLast, ", evicted last"))
                }
                _ => None,
            };
            let other = other.filter(|_| harness.device().language() == Language::Ptx && !self.subject.is_on_host());
            for (loads, words) in [(Loads::Plain, "")].into_iter().chain(other) {
                candidates.push((format!("{geometry}{words}"), Self { geometry, loads, ..self.clone() }));
            }
        }
        harness.fastest(name, seconds, candidates)
    }

    /// The bytes that it reads plus those that it writes. A transfer crosses the link once, and counts once.
    pub fn bytes(&self) -> u64 {
        let arrays = match &self.work {
            Operation::Read | Operation::ReadUnchecked | Operation::Write(_) => 1,
            Operation::Transfer(from) if from.is_on_host() != self.subject.is_on_host() => 1,
            Operation::Copy(_) | Operation::Transfer(_) => 2,
            Operation::Triad(..) => 3,
        };
        arrays * self.subject.bytes()
    }

    pub fn conversion(&self) -> Conversion {
        Conversion::Bytes(self.bytes())
    }

    fn read(&self, geometry: Geometry, nonce: u32) -> Vec<Op> {
        let family = if matches!(self.work, Operation::ReadUnchecked) { &READ_UNCHECKED } else { &READ };
        let two_streams = self.loads == Loads::TwoStreams;
        launches(family, geometry, &[(Role::Input, &self.subject)], &self.tallies, [two_streams.into(), nonce])
    }

    /// The first tally starts from the nonce and the others from zero, so that their sum is one tally.
    fn summed_tally(&self, device: &dyn Device) -> Result<Vec<u32>> {
        self.tallies.iter().try_fold(vec![0u32; COUNTERS], |sums, tally| {
            Ok(sums.iter().zip(device.read(tally)?).map(|(sum, word)| sum.wrapping_add(word)).collect())
        })
    }
}

impl Trial for Pass {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let reset =
            |(at, tally): (usize, &Slice)| Op::Fill { to: tally.clone(), word: if at == 0 { nonce } else { 0 } };
        let mut before = Vec::from_iter(self.tallies.iter().enumerate().map(reset));
        let [copy, triad] = match self.loads {
            Loads::EvictLast => [&COPY_EVICT_LAST, &TRIAD_EVICT_LAST],
            _ => [&COPY, &TRIAD],
        };
        let out = (Role::Output, &self.subject);
        let timed = match &self.work {
            Operation::Read | Operation::ReadUnchecked => {
                return Ok(Batch { before, timed: self.read(self.geometry, nonce), after: Vec::new() });
            }
            Operation::Write(seed) => launches(&WRITE, self.geometry, &[out], &[], [*seed, nonce]),
            Operation::Copy(from) => launches(copy, self.geometry, &[out, (Role::Input, from)], &[], [0, nonce]),
            Operation::Triad(b, c, scalar) => {
                launches(triad, self.geometry, &[out, (Role::Input, b), (Role::Input, c)], &[], [*scalar, nonce])
            }
            Operation::Transfer(from) => from.copies_to(&self.subject),
        };
        // Poisoning also leaves the cache full of dirty lines. The timed work writes those back and leaves as many of
        // its own behind, so the bytes that reach memory are still the bytes that are counted.
        before.extend(self.subject.poison(nonce)?);
        let after = if self.subject.is_on_host() { Vec::new() } else { self.read(Geometry::PLAIN, nonce) };
        Ok(Batch { before, timed, after })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let stamp = match self.work {
            Operation::ReadUnchecked => return Ok(Checked::Unchecked),
            Operation::Read | Operation::Transfer(_) => 0,
            Operation::Write(_) | Operation::Copy(_) | Operation::Triad(..) => nonce,
        };
        let found = match self.subject.is_on_host() && !matches!(self.work, Operation::Read) {
            true => tally_on_host(&self.subject, nonce)?,
            false => self.summed_tally(device)?,
        };
        self.expected.check(&found, nonce, stamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, Fault};
    use crate::measure::backend::{self, Faulty, Grid};
    use crate::measure::harness::Stop;

    /// Vulkan promises only 65,535 in a row.
    #[test]
    fn more_than_65536_workgroups_reach_the_last_word() {
        let device = backend::open(&backend::discover(Backend::Wgpu).unwrap().devices[0]).unwrap();
        let geometry = Geometry { threads: 32, depth: 1 };
        let pass = Pass { geometry, ..Pass::reading(&*device, Memory::Device, (65_536 * 32 + 1) * 16, 7).unwrap() };
        assert!(
            matches!(&pass.batch(1).unwrap().timed[..], [Op::Launch(launch)] if launch.grid == Grid::Linear(65_537))
        );
        pass.attempt(&*device, 1).unwrap();
        assert!(matches!(pass.attempt(&Faulty::new(device, Fault::FlippedBit), 2), Err(Stop::Wrong(_))));
    }
}

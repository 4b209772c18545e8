//! One checked pass over arrays: the trial behind every bandwidth.

use std::rc::Rc;

use super::array::{Array, launches};
use super::cpu::add_to_tally;
use super::kernels::{COPY, Geometry, READ, READ_UNCHECKED, TRIAD, WRITE};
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

#[derive(Clone)]
pub struct Pass {
    work: Operation,
    /// What the oracle describes: the array that is read, or else the one that is written.
    subject: Array,
    expected: Rc<Expected>,
    tally: Slice,
    pub geometry: Geometry,
    /// Whether a read walks both halves at once, which an H100's memory serves 0.3% faster. Only the PTX can.
    two_streams: bool,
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
        let tally = device.alloc(Memory::Device, 4 * COUNTERS as u64)?.whole();
        Ok(Self {
            work,
            subject: subject.clone(),
            expected: expected.clone(),
            tally,
            geometry: Geometry::PLAIN,
            two_streams: false,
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
        let reads_device =
            matches!(self.work, Operation::Read | Operation::ReadUnchecked) && !self.subject.is_on_host();
        // Only the kernel's PTX source has this variant.
        let has_two_streams = harness.device().language() == Language::Ptx;
        let mut candidates = Vec::new();
        for geometry in Geometry::candidates(harness.info()) {
            candidates.push((geometry.to_string(), Self { geometry, ..self.clone() }));
            if reads_device && has_two_streams && geometry.depth > 1 {
                candidates
                    .push((format!("{geometry}, two streams"), Self { geometry, two_streams: true, ..self.clone() }));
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
        launches(family, geometry, &[(Role::Input, &self.subject)], Some(&self.tally), [self.two_streams.into(), nonce])
    }
}

impl Trial for Pass {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let mut before = vec![Op::Fill { to: self.tally.clone(), word: nonce }];
        let out = (Role::Output, &self.subject);
        let timed = match &self.work {
            Operation::Read | Operation::ReadUnchecked => {
                return Ok(Batch { before, timed: self.read(self.geometry, nonce), after: Vec::new() });
            }
            Operation::Write(seed) => launches(&WRITE, self.geometry, &[out], None, [*seed, nonce]),
            Operation::Copy(from) => launches(&COPY, self.geometry, &[out, (Role::Input, from)], None, [0, nonce]),
            Operation::Triad(b, c, scalar) => {
                launches(&TRIAD, self.geometry, &[out, (Role::Input, b), (Role::Input, c)], None, [*scalar, nonce])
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
            false => device.read(&self.tally)?,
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

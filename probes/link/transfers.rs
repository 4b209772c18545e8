//! Many transfers of one size in a row, as an inference engine streams them: one way, or both ways at once.

use std::rc::Rc;

use crate::base::units::MIB;
use crate::measure::backend::{Batch, Device, Memory, Op};
use crate::measure::harness::{Checked, Result, Trial};
use crate::probes::memory::array::{Array, VECTOR_BYTES};
use crate::probes::memory::pass::{Operation, Pass};
use crate::probes::memory::pattern::Expected;

/// A launch has enough transfers, or enough bytes, that starting and timing it cost little beside them.
const MAX_TRANSFERS: u64 = 128;
const MAX_BYTES: u64 = 128 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct Transfers {
    /// The bytes of each transfer: a multiple of 4.
    pub size: u64,
    pub count: u64,
}

impl Transfers {
    /// It holds more than `most_bytes` only if one transfer does.
    pub fn new(size: u64, most_bytes: u64) -> Self {
        Self { size, count: (MAX_BYTES.min(most_bytes) / size).clamp(1, MAX_TRANSFERS) }
    }

    pub fn bytes(self) -> u64 {
        self.size * self.count
    }

    /// The oracle reads whole vectors, so the last transfer may carry up to 12 bytes more, which are not counted.
    pub fn array_bytes(self) -> u64 {
        self.bytes().next_multiple_of(VECTOR_BYTES)
    }
}

/// The copies of one range. There are several only where the range lies in several buffers.
fn copies(from: &Array, to: &Array, start: u64, end: u64) -> Vec<Op> {
    let (mut ops, mut base) = (Vec::new(), 0);
    for ((_, from), (_, to)) in from.chunks().zip(to.chunks()) {
        let (first, last) = (start.max(base), end.min(base + from.bytes()));
        if first < last {
            ops.push(Op::Copy { from: from.part(first - base, last - first), to: to.part(first - base, last - first) });
        }
        base += from.bytes();
    }
    ops
}

/// The transfers of one direction, with their own pair of arrays.
pub struct OneWay {
    pass: Pass,
    timed: Vec<Op>,
}

impl OneWay {
    /// `expected` is the oracle for an array of `transfers.array_bytes()` that holds the pattern of `seed`.
    pub fn new(
        device: &dyn Device,
        [from, to]: [Memory; 2],
        transfers: Transfers,
        seed: u32,
        expected: &Rc<Expected>,
    ) -> Result<Self> {
        let bytes = transfers.array_bytes();
        let (from, to) = (Array::of_pattern(device, from, bytes, seed)?, Array::new(device, to, bytes)?);
        let end = |index: u64| if index + 1 == transfers.count { bytes } else { (index + 1) * transfers.size };
        let timed =
            (0..transfers.count).flat_map(|index| copies(&from, &to, index * transfers.size, end(index))).collect();
        Ok(Self { pass: Pass::new(device, Operation::Transfer(from), &to, expected)?, timed })
    }
}

impl Trial for OneWay {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        Ok(Batch { timed: self.timed.clone(), ..self.pass.batch(nonce)? })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.pass.check(device, nonce)
    }
}

pub struct BothWays<'a>(pub [&'a OneWay; 2]);

impl Trial for BothWays<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let (mut batch, other) = (self.0[0].batch(nonce)?, self.0[1].batch(nonce)?);
        batch.before.extend(other.before);
        batch.timed.extend(other.timed.into_iter().map(|op| match op {
            Op::Copy { from, to } => Op::ConcurrentCopy { from, to },
            op => op,
        }));
        batch.after.extend(other.after);
        Ok(batch)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        Ok(self.0[0].check(device, nonce)?.and(self.0[1].check(device, nonce)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::{GIB, KIB};

    #[test]
    fn the_transfers_of_a_launch_are_bounded_in_count_and_in_bytes() {
        let count = |size, most| Transfers::new(size, most).count;
        assert_eq!([count(4 * KIB, GIB), count(27 * MIB / 2, GIB), count(GIB, GIB)], [128, 9, 1]);
        assert_eq!([count(4 * KIB, 16 * KIB), count(MIB, 16 * KIB)], [4, 1]);
        assert_eq!((Transfers::new(20, 64).bytes(), Transfers::new(20, 64).array_bytes()), (60, 64));
    }
}

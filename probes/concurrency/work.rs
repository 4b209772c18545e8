//! What each member of a set does in a round. It is the other probes' checked work, made long enough that the delay in
//! issuing it to the next device is small beside it.

use std::rc::Rc;
use std::slice::from_ref;

use crate::base::model::{Case, UserKernel};
use crate::measure::backend::{Batch, Device, Memory, Op, Role, Slice};
use crate::measure::harness::{Checked, Harness, Measured, Result, Series, Sizing, Trial, compare};
use crate::probes::memory::array::{Array, launches};
use crate::probes::memory::kernels::{Geometry, READ};
use crate::probes::memory::pass::{Operation, Pass};
use crate::probes::memory::pattern::{COUNTERS, Expected};
use crate::probes::{kernel, mma};

const ROUND_NS: f64 = 40e6;
const MAX_READS: f64 = 255.0;

pub struct MemberWork {
    pub trial: Box<dyn Trial>,
    /// The bytes or operations of one launch.
    pub amount: f64,
    /// For memory work: one read, exactly as `memory` measures it.
    read: Option<Pass>,
}

/// An array's content and its oracle, which all members share.
pub struct Content {
    pub bytes: u64,
    seed: u32,
    expected: Rc<Expected>,
}

impl Content {
    pub fn new(bytes: u64, seed: u32) -> Self {
        Self { bytes, seed, expected: Rc::new(Expected::of_pattern(bytes, seed)) }
    }

    pub fn array(&self, device: &dyn Device, memory: Memory) -> Result<Array> {
        Array::of_pattern(device, memory, self.bytes, self.seed)
    }

    /// A pass in which the driver copies `from`, which holds this pattern, into the device's own memory.
    pub fn copy_in(&self, device: &dyn Device, from: Array) -> Result<Pass> {
        Pass::new(device, Operation::Transfer(from), &Array::new(device, Memory::Device, self.bytes)?, &self.expected)
    }
}

fn round_ns(seconds: f64) -> f64 {
    ROUND_NS.min(seconds * 1e8)
}

impl MemberWork {
    pub fn reading(member: &Harness, content: &Content, seconds: f64) -> Result<Self> {
        let (device, expected) = (member.device(), content.expected.clone());
        let array = content.array(device, Memory::Device)?;
        let read = Pass::new(device, Operation::Read, &array, &expected)?.tuned(member, "read", seconds / 4.0)?;
        let sizing = Sizing { most_growth: MAX_READS, ..Sizing::to(round_ns(seconds)) };
        let times = sizing.estimate(&read, device, member.nonces())? as u32 | 1;
        let tally = device.alloc(Memory::Device, 4 * COUNTERS as u64)?.whole();
        let trial = Box::new(Reads { array, expected, tally, geometry: read.geometry, times });
        Ok(Self { trial, amount: content.bytes as f64 * f64::from(times), read: Some(read) })
    }

    pub fn copying(member: &Harness, content: &Content) -> Result<Self> {
        let copy = content.copy_in(member.device(), content.array(member.device(), Memory::Pinned)?)?;
        Ok(Self { trial: Box::new(copy), amount: content.bytes as f64, read: None })
    }

    pub fn multiplying(member: &Harness, seconds: f64) -> Result<Self> {
        let product = mma::matrix_work_lasting(member.device(), member.nonce(), round_ns(seconds))?;
        Ok(Self { amount: product.operations(), trial: Box::new(product), read: None })
    }

    /// The user's kernel, once on each of several copies of its buffers, which together take `bytes` at most.
    pub fn launching(member: &Harness, own: &UserKernel, seconds: f64, bytes: u64) -> Result<Self> {
        let (trial, launches) = kernel::guest::in_rounds(member, own, round_ns(seconds), bytes)?;
        let each = own.bytes.map(|bytes| bytes as f64).or(own.flops.as_ref().map(|flops| flops.count));
        Ok(Self { trial: Box::new(trial), amount: each.unwrap_or_default() * launches as f64, read: None })
    }

    /// Measures `read` as the `memory` probe does. `None` for work that is not a read.
    pub fn reference(&self, member: &Harness, case: &Case, seconds: f64) -> Result<Option<Measured>> {
        let measure = |read: &Pass| member.measure(&Series::new("read", case, read.conversion(), seconds), read);
        self.read.as_ref().map(measure).transpose()
    }
}

/// Reads of one array in a row, into one tally, so that the host checks once however many there are.
struct Reads {
    array: Array,
    expected: Rc<Expected>,
    tally: Slice,
    geometry: Geometry,
    /// Odd, so that a word which is wrong every time still changes the tally.
    times: u32,
}

impl Trial for Reads {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let read = |_| launches(&READ, self.geometry, &[(Role::Input, &self.array)], from_ref(&self.tally), [0, nonce]);
        let before = vec![Op::Fill { to: self.tally.clone(), word: nonce }];
        Ok(Batch { before, timed: (0..self.times).flat_map(read).collect(), after: Vec::new() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let after_all = |once: u32| once.wrapping_sub(nonce).wrapping_mul(self.times).wrapping_add(nonce);
        let wanted = self.expected.tally(nonce, 0).into_iter().map(after_all);
        compare(wanted, device.read(&self.tally)?, |mismatch| {
            format!("{} checksums of {} reads differ from the oracle's", mismatch.differing, self.times)
        })
        .map(Checked::Right)
    }
}

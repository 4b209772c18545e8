//! Work and its oracle, as one thing.

use std::cell::Cell;

use super::Result;
use crate::measure::backend::{self, Batch, Device, Timing};

/// Why a case has no result.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Stop {
    /// The device lacks something, which the text names.
    #[error("{0}")]
    Unsupported(String),
    /// A launch failed its oracle.
    #[error("{0}")]
    Wrong(String),
    #[error("{0}")]
    Failed(String),
}

impl From<backend::Error> for Stop {
    fn from(error: backend::Error) -> Self {
        match error {
            backend::Error::Unsupported(reason) => Self::Unsupported(reason),
            backend::Error::Unavailable(cause) | backend::Error::Failed(cause) => Self::Failed(cause),
        }
    }
}

/// An oracle's word on a launch that it does not reject.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Checked {
    Right,
    /// Right, and the launch reports its own value, such as a count of cycles.
    Reads(f64),
    /// Right, but its own timing cannot be used, for this reason.
    Invalid(&'static str),
    /// There is nothing to check.
    Unchecked,
}

pub trait Trial {
    /// The work of one launch, with its outputs poisoned first. Its result must depend on the nonce.
    fn batch(&self, nonce: u32) -> Result<Batch>;

    /// The oracle. It rejects a launch with [`Stop::Wrong`].
    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked>;

    /// One batch on one device, unless the trial is about how work is submitted.
    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        Ok(device.wait()?)
    }

    /// Launches once and checks, recording nothing.
    fn attempt(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let timing = self.launch(device, nonce)?;
        self.check(device, nonce).map(|_| timing)
    }
}

/// Words from a seed. None is zero, and none comes twice in four thousand million.
pub struct Nonces(Cell<u32>);

impl Nonces {
    pub fn new(seed: u64) -> Self {
        Self(Cell::new(fastrand::Rng::with_seed(seed).u32(..)))
    }

    pub fn next(&self) -> u32 {
        // An odd step visits every word before it repeats one.
        self.0.update(|nonce| nonce.wrapping_add(0x9e37_79b9));
        if self.0.get() == 0 { self.next() } else { self.0.get() }
    }
}

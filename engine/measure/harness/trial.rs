//! A trial: the work of one launch, together with the oracle that checks it.

use std::cell::Cell;

use super::{Checked, Result};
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

/// One launch that the oracle did not reject.
#[derive(Debug, Clone, Copy)]
pub struct Attempt {
    pub timing: Timing,
    pub checked: Checked,
}

pub trait Trial {
    /// The work of one launch, with its outputs poisoned first. Its result must depend on the nonce.
    fn batch(&self, nonce: u32) -> Result<Batch>;

    /// The oracle. It gives the output to [`super::compare`], which either rejects the launch or proves it right.
    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked>;

    /// Runs the batch and waits for it. A trial overrides this if it times its work in another way.
    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        device.enqueue(self.batch(nonce)?)?;
        Ok(device.wait()?)
    }

    /// Launches once and checks, recording nothing.
    fn attempt(&self, device: &dyn Device, nonce: u32) -> Result<Attempt> {
        let timing = self.launch(device, nonce)?;
        Ok(Attempt { timing, checked: self.check(device, nonce)? })
    }

    /// Whether its launches stand for work that runs without a break, so that a delay between two of them lowers what
    /// is sustained. If not, the sustained value is their mean.
    fn is_continuous(&self) -> bool {
        true
    }

    /// [`Device::queued_ns`]. A trial that launches on other devices gives theirs.
    fn queued_ns(&self, device: &dyn Device) -> f64 {
        device.queued_ns()
    }

    /// Its amount of work, for a search among trials that do different amounts.
    fn work(&self) -> f64 {
        1.0
    }

    /// The share of its batch's real work that is timed. The energy of a series is that of all of it.
    fn timed_share(&self) -> f64 {
        1.0
    }

    /// How long a launch took, for sizing the next. A trial whose kernel times itself gives that time instead.
    fn duration_ns(&self, attempt: &Attempt) -> f64 {
        attempt.timing.elapsed_ns
    }
}

/// A new word for each launch, so that an earlier launch's output cannot pass for it. None is zero, and none repeats
/// within 2^32.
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

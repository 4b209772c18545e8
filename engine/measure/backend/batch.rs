//! A batch of launches and copies for a device, and the time that its timed part took.

use super::{Error, Gemm, Launch, Memory, Result, Role, Slice};
use crate::base::model::Clock;

/// Work in three parts, run in order. Queued together, they leave the device no idle gap before the timed part.
#[derive(Clone, Default)]
pub struct Batch {
    /// Poisons the outputs: overwrites them, so that a launch which does nothing cannot pass.
    pub before: Vec<Op>,
    pub timed: Vec<Op>,
    /// Takes checksums of the outputs for the oracle.
    pub after: Vec<Op>,
}

#[derive(Clone)]
pub enum Op {
    Launch(Launch),
    /// Only for a device that has a `MatrixLibrary`.
    Gemm(Box<Gemm>),
    /// The driver's own copy, between slices of one length.
    Copy {
        from: Slice,
        to: Slice,
    },
    /// A copy that runs at the same time as the `Copy`s of the timed part. That part must then hold only copies, and
    /// the two kinds must share no buffer. In the other parts it is a plain copy.
    ConcurrentCopy {
        from: Slice,
        to: Slice,
    },
    Fill {
        to: Slice,
        word: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timing {
    /// As the clock gave it, so it may be zero or negative.
    pub elapsed_ns: f64,
    pub clock: Clock,
}

impl Timing {
    pub(super) fn on_host(start_ns: u64, end_ns: u64) -> Self {
        Self { elapsed_ns: end_ns as f64 - start_ns as f64, clock: Clock::Host }
    }
}

impl Op {
    /// Whether it is a copy that the host must carry through a staging buffer.
    pub(super) fn is_staged(&self) -> bool {
        let (Self::Copy { from, to } | Self::ConcurrentCopy { from, to }) = self else { return false };
        matches!(from.memory(), Memory::Staged | Memory::File) || to.memory() == Memory::Staged
    }

    pub(super) fn launch(&self) -> Option<&Launch> {
        if let Self::Launch(launch) = self { Some(launch) } else { None }
    }

    pub(super) fn is_concurrent(&self) -> bool {
        matches!(self, Self::ConcurrentCopy { .. })
    }

    pub(super) fn written(&self) -> Vec<&Slice> {
        match self {
            Self::Launch(launch) => {
                launch.buffers().filter(|(role, _)| *role != Role::Input).map(|(_, slice)| slice).collect()
            }
            Self::Gemm(gemm) => vec![&gemm.output],
            Self::Copy { to, .. } | Self::ConcurrentCopy { to, .. } | Self::Fill { to, .. } => vec![to],
        }
    }
}

/// The source and destination of each `Copy` for queue 0, and of each `ConcurrentCopy` for queue 1.
pub(super) fn copies_by_queue(timed: &[Op]) -> Result<[Vec<(&Slice, &Slice)>; 2]> {
    let mut queues = [Vec::new(), Vec::new()];
    for op in timed {
        let (Op::Copy { from, to } | Op::ConcurrentCopy { from, to }) = op else {
            return Err(Error::Failed("only copies can run beside a copy".into()));
        };
        queues[usize::from(op.is_concurrent())].push((from, to));
    }
    Ok(queues)
}

/// Calls `drive(0)` and `drive(1)` at the same time.
pub(super) fn on_two_threads(drive: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let second = scope.spawn(|| drive(1));
        drive(0).and(second.join().unwrap_or_else(|_| Err(Error::Failed("the copying thread crashed".into()))))
    })
}

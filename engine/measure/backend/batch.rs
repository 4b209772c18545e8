//! The work that a device is handed, and what it says of the time taken.

use super::{Error, Kernel, Memory, Result, Slice};

/// Work in three parts, run in order. Queued together, they leave the device no idle gap before the timed part.
#[derive(Clone, Default)]
pub struct Batch {
    /// Poisons the outputs.
    pub before: Vec<Op>,
    pub timed: Vec<Op>,
    /// Sums the outputs up for the oracle.
    pub after: Vec<Op>,
}

#[derive(Clone)]
pub enum Op {
    Launch(Launch),
    /// The driver's own copy, between slices of one length.
    Copy {
        from: Slice,
        to: Slice,
    },
    /// A copy that runs beside the `Copy`s of the timed part, which then holds nothing else, and shares no buffer with
    /// them. In any other part it is a plain copy.
    CopyBeside {
        from: Slice,
        to: Slice,
    },
    Fill {
        to: Slice,
        word: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    /// What the launch exists to produce.
    Output,
    /// Written too, but about the work: a tally of the inputs, or timestamps.
    Report,
}

/// A kernel takes its buffers in order, then its `args`: as parameters in CUDA, as bindings and immediates in a shader.
#[derive(Clone)]
pub struct Launch {
    pub kernel: &'static Kernel,
    pub buffers: Vec<(Role, Slice)>,
    pub args: Vec<u32>,
    /// Which of `args` is the amount of work: elements, or iterations.
    pub work_arg: usize,
    /// Vulkan promises only 65,535 in a row, so a shader may get several rows, and spare blocks in the last.
    pub blocks: u32,
    pub threads: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Device,
    Host,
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
        let (Self::Copy { from, to } | Self::CopyBeside { from, to }) = self else { return false };
        from.memory() == Memory::Staged || to.memory() == Memory::Staged
    }

    pub(super) fn is_beside(&self) -> bool {
        matches!(self, Self::CopyBeside { .. })
    }

    pub(super) fn written(&self) -> Vec<&Slice> {
        match self {
            Self::Launch(launch) => {
                launch.buffers.iter().filter(|(role, _)| *role != Role::Input).map(|(_, slice)| slice).collect()
            }
            Self::Copy { to, .. } | Self::CopyBeside { to, .. } | Self::Fill { to, .. } => vec![to],
        }
    }
}

/// The source and destination of each `Copy`, and of each `CopyBeside`.
pub(super) fn lanes(timed: &[Op]) -> Result<[Vec<(&Slice, &Slice)>; 2]> {
    let mut lanes = [Vec::new(), Vec::new()];
    for op in timed {
        let (Op::Copy { from, to } | Op::CopyBeside { from, to }) = op else {
            return Err(Error::Failed("only copies can run beside a copy".into()));
        };
        lanes[usize::from(op.is_beside())].push((from, to));
    }
    Ok(lanes)
}

/// Drives lanes 0 and 1 from a thread each.
pub(super) fn abreast(drive: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let beside = scope.spawn(|| drive(1));
        drive(0).and(beside.join().unwrap_or_else(|_| Err(Error::Failed("the copying thread crashed".into()))))
    })
}

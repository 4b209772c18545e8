//! A wrapper that makes any real device go wrong, to prove that the oracles notice. It harms no hardware: a hang or
//! a crash is this process's own.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::{Batch, Buffer, Device, Error, Kernel, Language, Memory, Op, Result, Role, Slice, Timing};
use super::{ClockCalibration, FileMapping, KernelResources, MatrixLibrary, PeerCopies};
use super::{RoundTrip, RoundTrips, Submit, WaitModes};
use crate::base::model::{DeviceInfo, Fault};

const BLOCK_BYTES: u64 = 4096;
/// The timed batches that pass before a stray bit flips.
const SOUND_BATCHES: u64 = 50;

pub struct Faulty {
    inner: Box<dyn Device>,
    fault: Fault,
    /// The timing of a batch that `enqueue` has already run to its end in order to damage it. `wait` returns it.
    finished: RefCell<Option<Timing>>,
    /// The timed batches so far, and the bytes of their largest output.
    seen: Cell<(u64, u64)>,
}

fn slices(ops: &[Op], role: Role) -> impl Iterator<Item = &Slice> {
    ops.iter().filter_map(move |op| match op {
        Op::Launch(launch) => launch.buffers().find(|(given, _)| *given == role).map(|(_, slice)| slice),
        Op::Gemm(gemm) => (role == Role::Output).then_some(&gemm.output),
        Op::Copy { to, .. } | Op::ConcurrentCopy { to, .. } | Op::Fill { to, .. } => {
            (role == Role::Output).then_some(to)
        }
    })
}

fn halve(op: &mut Op) {
    let half = |slice: &mut Slice| *slice = slice.part(0, slice.bytes() / 8 * 4);
    match op {
        Op::Launch(launch) => launch.halve(),
        Op::Gemm(gemm) => gemm.shape[0] = gemm.shape[0].div_ceil(2),
        Op::Copy { from, to } | Op::ConcurrentCopy { from, to } => [from, to].into_iter().for_each(half),
        Op::Fill { to, .. } => half(to),
    }
}

impl Faulty {
    pub fn new(inner: Box<dyn Device>, fault: Fault) -> Self {
        Self { inner, fault, finished: RefCell::default(), seen: Cell::default() }
    }

    /// Whether to flip the stray bit in this batch. It is true once: after many sound batches, for one with the largest
    /// output, since a real stray bit is likeliest there.
    fn takes_stray_bit(&self, timed: &[Op]) -> bool {
        let (batches, most) = self.seen.get();
        let bytes = slices(timed, Role::Output).last().map_or(0, Slice::bytes);
        let takes_stray_bit = batches >= SOUND_BATCHES && bytes >= most;
        self.seen.set((batches + 1, if takes_stray_bit { u64::MAX } else { most.max(bytes) }));
        takes_stray_bit
    }

    /// Applies the faults that change a batch before it runs. Returns whether the batch's data must be damaged too.
    fn tamper(&self, batch: &mut Batch) -> bool {
        match self.fault {
            _ if batch.timed.is_empty() => {}
            Fault::SkippedLaunch => batch.timed.clear(),
            Fault::HalfWork => batch.timed.iter_mut().for_each(halve),
            Fault::StrayBit => return self.takes_stray_bit(&batch.timed),
            Fault::FlippedBit | Fault::SwappedBlocks => return true,
            Fault::Hang => loop {
                std::thread::sleep(Duration::from_secs(3600));
            },
            Fault::Crash => std::process::abort(),
        }
        false
    }

    /// Damages the data of `ops` that has this role. Doing it twice puts the data back.
    fn damage(&self, ops: &[Op], role: Role) -> Result<()> {
        let (Some(first), Some(last)) = (slices(ops, role).next(), slices(ops, role).last()) else {
            return Err(Error::Failed("the launch names no data to damage".into()));
        };
        if self.fault != Fault::SwappedBlocks {
            let word = last.part(last.bytes() - 4, 4);
            return self.inner.write(&word, &(self.inner.read(&word)?[0] ^ 1 << 31).to_ne_bytes());
        }
        let bytes = BLOCK_BYTES.min(first.bytes().min(last.bytes()) / 8 * 4);
        let (head, tail) = (first.part(0, bytes), last.part(last.bytes() - bytes, bytes));
        let (head_words, tail_words) = (self.inner.read(&head)?, self.inner.read(&tail)?);
        self.inner.write(&head, bytemuck::cast_slice(&tail_words))?;
        self.inner.write(&tail, bytemuck::cast_slice(&head_words))
    }

    /// Damages what a launch produced. One that only reads, such as a checksum, gets damaged input.
    fn run_damaged<T>(&self, batch: Batch, run: impl FnOnce(Batch) -> Result<T>) -> Result<T> {
        let Batch { before, timed, after } = batch;
        let role = if slices(&timed, Role::Output).next().is_some() { Role::Output } else { Role::Input };
        self.inner.run(before)?;
        if role == Role::Input {
            self.damage(&timed, role)?;
        }
        let timing = run(Batch { timed: timed.clone(), ..Batch::default() })?;
        self.damage(&timed, role)?;
        self.inner.run(after)?;
        Ok(timing)
    }
}

impl Device for Faulty {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn language(&self) -> Language {
        self.inner.language()
    }

    fn places_blocks_evenly(&self) -> bool {
        self.inner.places_blocks_evenly()
    }

    fn max_buffer_bytes(&self) -> u64 {
        self.inner.max_buffer_bytes()
    }

    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        self.inner.alloc(memory, bytes)
    }

    fn prepare(&self, kernel: &Kernel) -> Result<()> {
        self.inner.prepare(kernel)
    }

    fn enqueue(&self, mut batch: Batch) -> Result<()> {
        if !self.tamper(&mut batch) {
            return self.inner.enqueue(batch);
        }
        let timing = self.run_damaged(batch, |timed| self.inner.enqueue(timed).and_then(|()| self.inner.wait()))?;
        self.finished.replace(Some(timing));
        Ok(())
    }

    fn wait(&self) -> Result<Timing> {
        self.finished.take().map_or_else(|| self.inner.wait(), Ok)
    }

    fn queued_ns(&self) -> f64 {
        self.inner.queued_ns()
    }

    fn timer_overhead_ns(&self) -> Result<f64> {
        self.inner.timer_overhead_ns()
    }

    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()> {
        self.inner.write(to, bytes)
    }

    fn read(&self, from: &Slice) -> Result<Vec<u32>> {
        self.inner.read(from)
    }

    /// The only capability that runs timed work, and so the only one that must not reach the inner device directly.
    fn round_trips(&self) -> Result<&dyn RoundTrips> {
        self.inner.round_trips().map(|_| self as _)
    }

    fn file_mapping(&self) -> Result<&dyn FileMapping> {
        self.inner.file_mapping()
    }

    fn peer_copies(&self) -> Result<&dyn PeerCopies> {
        self.inner.peer_copies()
    }

    fn kernel_resources(&self) -> Result<&dyn KernelResources> {
        self.inner.kernel_resources()
    }

    fn matrix_library(&self) -> Result<&dyn MatrixLibrary> {
        self.inner.matrix_library()
    }

    fn wait_modes(&self) -> Result<&dyn WaitModes> {
        self.inner.wait_modes()
    }

    fn clock_calibration(&self) -> Result<&dyn ClockCalibration> {
        self.inner.clock_calibration()
    }
}

impl RoundTrips for Faulty {
    fn round_trip(&self, mut batch: Batch, submit: Submit) -> Result<RoundTrip> {
        let run = |batch| self.inner.round_trips()?.round_trip(batch, submit);
        if self.tamper(&mut batch) { self.run_damaged(batch, run) } else { run(batch) }
    }
}

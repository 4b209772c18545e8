//! The three ways to get a part of a file into the device's memory.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};

use super::Sizes;
use super::files::WeightFile;
use crate::base::sys::{cpus, now_ns};
use crate::measure::backend::{Batch, Buffer, Device, Error, Memory, Op, Slice};
use crate::measure::harness::{Harness, Result, Stop};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Direct,
    Pinned,
    Mapped,
}

pub const NAMES: [&str; 3] = ["direct", "pinned", "mapped"];

impl Way {
    /// The mapping comes last: on some boards it is so slow that the step may time out in it.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Pinned, Self::Mapped];

    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

/// One way, with the buffers and handles that it needs.
pub struct Loader {
    way: Way,
    sizes: Sizes,
    stages: Vec<Slice>,
    /// For [`Way::Direct`], each file opened with O_DIRECT.
    direct: Vec<File>,
    /// Those of the whole process, since the issuing thread may be pinned to one.
    cpus: Vec<usize>,
}

/// Pinned memory for the threads to read into. Our own pages are best: they are huge, so the disk gets long requests,
/// and O_DIRECT cannot reach the memory that some drivers allocate.
fn allocate_stages(harness: &Harness, sizes: &Sizes) -> Result<Vec<Slice>> {
    let allocate = |memory| {
        let stage = |_| harness.device().alloc(memory, sizes.piece_bytes).map(|buffer| buffer.whole());
        (0..sizes.stages()).map(stage).collect::<std::result::Result<Vec<_>, _>>()
    };
    match allocate(Memory::Registered) {
        Err(Error::Unsupported(reason)) => {
            harness.feature("registered_memory", false, None, reason);
            Ok(allocate(Memory::Pinned)?)
        }
        stages => Ok(stages?),
    }
}

fn copy_all(device: &dyn Device, timed: Vec<Op>) -> Result<()> {
    device.enqueue(Batch { timed, ..Batch::default() })?;
    Ok(device.wait().map(drop)?)
}

impl Loader {
    pub fn new(harness: &Harness, way: Way, files: &[WeightFile], sizes: Sizes) -> Result<Self> {
        let direct = files.iter().filter(|_| way == Way::Direct).map(WeightFile::open_direct).collect::<Result<_>>()?;
        let stages = if way == Way::Mapped { Vec::new() } else { allocate_stages(harness, &sizes)? };
        let cpus = rayon::broadcast(|_| cpus::allowed().unwrap_or_default()).concat();
        Ok(Self { way, sizes, stages, direct, cpus })
    }

    pub fn stage_bytes(&self) -> u64 {
        self.stages.iter().map(Slice::bytes).sum()
    }

    /// Fills `to` from `offset` on of the file at this index, and gives the nanoseconds that it took.
    pub fn load(
        &self,
        device: &dyn Device,
        (index, file): (usize, &WeightFile),
        offset: u64,
        to: &Slice,
    ) -> Result<u64> {
        let began_ns = now_ns();
        if self.way == Way::Mapped {
            let mapping = Buffer::of_file_to_copy(&file.file, offset, to.bytes())?;
            copy_all(device, vec![Op::Copy { from: mapping.whole(), to: to.clone() }])?;
            // The bytes have arrived, so the unmapping is not timed.
            return Ok(now_ns() - began_ns);
        }
        let handle = self.direct.get(index).unwrap_or(&file.file);
        let read = |at: u64, stage: &Slice| {
            let read = file.read(handle, offset + at, bytemuck::cast_slice_mut(&mut stage.words_mut()?));
            read.map_err(|error| match error.raw_os_error() {
                Some(libc::EINVAL | libc::EFAULT) if self.way == Way::Direct => Stop::Unsupported(format!(
                    "O_DIRECT cannot read {} into this driver's pinned memory: {error}",
                    file.path
                )),
                _ => file.failed("read", error),
            })
        };
        self.by_threads(device, &read, to)?;
        Ok(now_ns() - began_ns)
    }

    /// Threads take the pieces in order, and read each into a free stage. This thread has the device copy the stages
    /// that are full, and frees them.
    fn by_threads(
        &self,
        device: &dyn Device,
        read: &(dyn Fn(u64, &Slice) -> Result<()> + Sync),
        to: &Slice,
    ) -> Result<()> {
        let ((free, free_stages), (full, full_stages)) = (mpsc::channel::<&Slice>(), mpsc::channel());
        self.stages.iter().for_each(|stage| _ = free.send(stage));
        let (free_stages, next, piece_bytes) = (&Mutex::new(free_stages), &AtomicU64::new(0), self.sizes.piece_bytes);
        let reader = move || {
            // A thread that cannot leave the issuing thread's CPU still does its share.
            let _ = cpus::pin(&self.cpus);
            loop {
                let Ok(stage) = free_stages.lock().unwrap_or_else(PoisonError::into_inner).recv() else { return };
                let at = next.fetch_add(piece_bytes, Ordering::Relaxed);
                if at >= to.bytes() {
                    return;
                }
                let bytes = piece_bytes.min(to.bytes() - at);
                let from = stage.part(0, bytes);
                let copy = read(at, &from).map(|()| Op::Copy { from, to: to.part(at, bytes) });
                if full.send((stage, copy)).is_err() {
                    return;
                }
            }
        };
        // The closure owns this thread's ends of both channels, so the readers stop if it returns with an error.
        std::thread::scope(move |scope| {
            for reader in std::iter::repeat_n(reader, self.sizes.threads as usize) {
                let started = std::thread::Builder::new().spawn_scoped(scope, reader);
                started.map_err(|error| Stop::Failed(format!("cannot start a thread: {error}; use fewer threads")))?;
            }
            while let Ok(first) = full_stages.recv() {
                // At most half of the stages, so that the readers always have the others.
                let ready = std::iter::once(first).chain(full_stages.try_iter()).take(self.sizes.threads as usize);
                let (stages, copies): (Vec<_>, Vec<_>) = ready.unzip();
                copy_all(device, copies.into_iter().collect::<Result<_>>()?)?;
                stages.into_iter().for_each(|stage| _ = free.send(stage));
            }
            Ok(())
        })
    }
}

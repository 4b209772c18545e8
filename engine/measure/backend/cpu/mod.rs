//! The host as a device: real work on all allowed cores, timed by the host's clock.

mod identity;

use std::cell::RefCell;
use std::fs::File;
use std::sync::mpsc::{Receiver, channel};

use rayon::prelude::*;

pub(super) use identity::{device, last_level_cache_bytes};

use super::{Batch, Buffer, Device, Error, Kernel, Language, Launch, Memory, Op, Result, Slice, Timing};
use super::{FileMapping, PeerCopies, RoundTrip, RoundTrips, Route, Submit};
use crate::base::model::DeviceInfo;
use crate::base::sys::{cpus, now_ns};

/// The words of one parallel task: enough that scheduling it costs little beside the work.
const TASK_WORDS: usize = 1 << 18;

/// Starts rayon's pool with one thread pinned to each allowed CPU. Only the first call has an effect.
pub(super) fn start_threads() {
    let allowed = cpus::allowed().unwrap_or_default();
    let builder = rayon::ThreadPoolBuilder::new().num_threads(allowed.len());
    // A thread that cannot be pinned still does its share.
    let pin = move |index: usize| drop(allowed.get(index).map(|cpu| cpus::pin(&[*cpu])));
    let _ = builder.start_handler(pin).build_global();
}

/// With one CPU, makes the calling thread do the work itself. A pool's thread yields while it waits for work, and on a
/// shared core each launch would thereby give a whole turn away.
fn work_on_this_thread_if_alone() {
    if rayon::current_num_threads() == 1 {
        // It fails only if this thread is a pool's already. The thread cannot leave the pool, so that is never dropped.
        std::mem::forget(rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok());
    }
}

pub(super) struct Cpu {
    info: DeviceInfo,
    in_flight: RefCell<Option<Receiver<Result<Timing>>>>,
}

impl Cpu {
    pub(super) fn new(info: &DeviceInfo) -> Self {
        work_on_this_thread_if_alone();
        Self { info: info.clone(), in_flight: RefCell::default() }
    }
}

fn no_gpu() -> Error {
    Error::Unsupported("it needs a GPU, and this is the host's CPU".into())
}

fn code(kernel: &Kernel) -> Result<fn(&Launch) -> Result<()>> {
    kernel.cpu.ok_or_else(no_gpu)
}

impl Op {
    /// Runs the operation with the host's own cores, on memory that they can reach.
    pub fn run_on_host(&self) -> Result<()> {
        match self {
            Self::Launch(launch) => return code(&launch.kernel)?(launch),
            Self::Gemm(_) => return Err(no_gpu()),
            Self::Copy { from, to } | Self::ConcurrentCopy { from, to } => {
                let (from, mut to) = (from.words()?, to.words_mut()?);
                let tasks = to.par_chunks_mut(TASK_WORDS).zip(from.par_chunks(TASK_WORDS));
                tasks.for_each(|(to, from)| to.copy_from_slice(from));
            }
            Self::Fill { to, word } => to.words_mut()?.par_chunks_mut(TASK_WORDS).for_each(|task| task.fill(*word)),
        }
        Ok(())
    }
}

fn run(batch: &Batch) -> Result<RoundTrip> {
    batch.before.iter().try_for_each(Op::run_on_host)?;
    let began_ns = now_ns();
    batch.timed.iter().try_for_each(Op::run_on_host)?;
    let woke_ns = now_ns();
    batch.after.iter().try_for_each(Op::run_on_host)?;
    Ok(RoundTrip { began_ns, submitted_ns: began_ns, woke_ns, end_ticks: None })
}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn language(&self) -> Language {
        Language::Host
    }

    fn places_blocks_evenly(&self) -> bool {
        false
    }

    fn max_buffer_bytes(&self) -> u64 {
        1 << 35
    }

    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        match memory {
            Memory::Device | Memory::Addressable | Memory::Registered => Buffer::of_pages(memory, bytes),
            _ => Err(no_gpu()),
        }
    }

    fn prepare(&self, kernel: &Kernel) -> Result<()> {
        code(kernel).map(drop)
    }

    fn enqueue(&self, batch: Batch) -> Result<()> {
        let (done, in_flight) = channel();
        let work = move || {
            let timing = run(&batch).map(|trip| Timing::on_host(trip.began_ns, trip.woke_ns));
            // Free the buffers before `wait` returns, so that the caller's next allocation does not add to them.
            drop(batch);
            let _ = done.send(timing);
        };
        if rayon::current_thread_index().is_some() {
            work()
        } else {
            rayon::spawn(work)
        }
        self.in_flight.replace(Some(in_flight));
        Ok(())
    }

    fn wait(&self) -> Result<Timing> {
        let timing = self.in_flight.take().and_then(|in_flight| in_flight.recv().ok());
        timing.unwrap_or_else(|| Err(Error::Failed("no batch is in flight".into())))
    }

    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()> {
        to.write_on_host(bytes)
    }

    fn read(&self, from: &Slice) -> Result<Vec<u32>> {
        Ok(from.words()?.to_vec())
    }

    fn file_mapping(&self) -> Result<&dyn FileMapping> {
        Ok(self)
    }

    fn peer_copies(&self) -> Result<&dyn PeerCopies> {
        Ok(self)
    }

    fn round_trips(&self) -> Result<&dyn RoundTrips> {
        Ok(self)
    }
}

impl FileMapping for Cpu {
    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer> {
        Buffer::of_file(file, offset, bytes)
    }
}

impl PeerCopies for Cpu {
    fn enable_peer(&self, _peer: &DeviceInfo) -> Result<Route> {
        Ok(Route::Direct)
    }
}

impl RoundTrips for Cpu {
    fn round_trip(&self, batch: Batch, _: Submit) -> Result<RoundTrip> {
        run(&batch)
    }
}

//! NVIDIA devices through the CUDA driver, which is loaded at run time. Batches are timed with events.
#![allow(unsafe_code)]

mod calculator;
mod calibration;
mod copies;
mod cublas;
mod identity;
mod launch;
mod memory;
mod modules;
mod round_trip;
mod timer;

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError};

pub use calculator::Calculator;
pub use calibration::CALIBRATE_CLOCK;
pub(super) use identity::{all_hidden, devices};
use memory::address;

use super::queue_time::QueueTime;
use super::{Batch, Buffer, Clock, Device, Error, Kernel, Language, Launch, Memory, Op, Result, Slice, Timing};
use super::{
    ClockCalibration, FileMapping, KernelResources, MatrixLibrary, PeerCopies, Profiler, RoundTrips, WaitModes,
};
use crate::base::model::DeviceInfo;
use crate::base::sys::now_ns;

/// Keeps the device busy while the host queues the timed work, so that the host's delay is not timed. It ends after a
/// fixed time: a kernel that waited for a signal from the host would deadlock under lazy loading or
/// `CUDA_LAUNCH_BLOCKING=1`.
pub static PAUSE: LazyLock<Kernel> = LazyLock::new(|| Kernel::of_ptx("pause", vec![crate::ptx!("pause")]));
const PAUSE_CYCLES: u32 = 80_000;
/// A launch and a spinning wait take 10 µs on an H100, and a blocking wait 23.
const ROUND_TRIP_ALLOWANCE_NS: f64 = 50e3;

pub(super) struct Cuda {
    info: DeviceInfo,
    max_buffer_bytes: u64,
    /// The driver's, such as 13.
    cuda_major: u32,
    /// Loaded at its first use.
    cublas: OnceCell<Result<cublas::CublasLt>>,
    /// Declared before the context, so that it is dropped first.
    graph: RefCell<Option<round_trip::Graph>>,
    /// Pinned memory for calibration, allocated at its first use.
    shared_clocks: RefCell<Option<Buffer>>,
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    second_stream: Arc<CudaStream>,
    /// Around the timed part of a batch, and around all of it.
    timed: Events,
    whole: Events,
    queue_time: QueueTime,
    modules: RefCell<modules::Modules>,
    /// The batch that is running, held so that its buffers stay allocated, and when it was submitted.
    in_flight: RefCell<Option<(Batch, u64)>>,
}

struct Events {
    start: CudaEvent,
    end: CudaEvent,
}

impl Events {
    fn new(context: &Arc<CudaContext>) -> Result<Self> {
        // cudarc's default flag turns timing off.
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok(Self { start: event()?, end: event()? })
    }

    fn elapsed_ns(&self) -> Result<f64> {
        Ok(f64::from(self.start.elapsed_ms(&self.end)?) * 1e6)
    }
}

fn describe(result: CUresult) -> String {
    let error = DriverError(result);
    match error.error_string() {
        Ok(text) => format!("{} ({result:?})", text.to_string_lossy()),
        Err(_) => format!("{result:?}"),
    }
}

fn check(call: &str, result: CUresult) -> Result<()> {
    result.result().map_err(|_| Error::Failed(format!("CUDA failed in {call}: {}", describe(result))))
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Failed(format!("CUDA failed: {}", describe(error.0)))
    }
}

impl Cuda {
    pub(super) fn open(info: &DeviceInfo) -> Result<Self> {
        let version = identity::load()?;
        let context = CudaContext::new(info.index)
            .map_err(|error| Error::Unavailable(format!("{} cannot be opened: {}", info.name, describe(error.0))))?;
        Ok(Self {
            info: info.clone(),
            max_buffer_bytes: identity::max_buffer_bytes(info, version, rustix::param::page_size()),
            cuda_major: version as u32 / 1000,
            cublas: OnceCell::new(),
            stream: context.new_stream()?,
            second_stream: context.new_stream()?,
            timed: Events::new(&context)?,
            whole: Events::new(&context)?,
            queue_time: QueueTime::new(ROUND_TRIP_ALLOWANCE_NS),
            context,
            graph: RefCell::default(),
            shared_clocks: RefCell::default(),
            modules: RefCell::new(modules::Modules::new(version as u32 / 1000)),
            in_flight: RefCell::default(),
        })
    }

    /// Does what a kernel's first launch would, so that it is not timed.
    fn prepare_launches(&self, ops: &[Op]) -> Result<()> {
        ops.iter().filter_map(Op::launch).try_for_each(|launch| self.function_for(launch).map(drop))
    }

    fn cublas(&self) -> Result<&cublas::CublasLt> {
        self.context.bind_to_thread()?;
        self.cublas.get_or_init(|| cublas::CublasLt::load(self.cuda_major)).as_ref().map_err(Clone::clone)
    }

    fn issue(&self, op: &Op) -> Result<()> {
        let stream = self.stream.cu_stream();
        match op {
            Op::Launch(launch) => self.launch(launch),
            Op::Gemm(gemm) => self.cublas()?.multiply(gemm, stream),
            Op::Copy { from, to } | Op::ConcurrentCopy { from, to } => copies::copy(from, to, &self.stream),
            // SAFETY: the slice holds this many words, and lives until the batch has ended.
            Op::Fill { to, word } => check("cuMemsetD32Async", unsafe {
                sys::cuMemsetD32Async(address(to)?, *word, to.bytes() as usize / 4, stream)
            }),
        }
    }

    fn issue_all(&self, batch: &Batch) -> Result<()> {
        if !batch.timed.is_empty() {
            // An event that follows a kernel is sure to be stamped after this process's turn has begun.
            self.launch(&Launch::linear(&PAUSE, 1, 1).with_work(0))?;
            self.whole.start.record(&self.stream)?;
        }
        batch.before.iter().try_for_each(|op| self.issue(op))?;
        if batch.timed.iter().any(Op::is_staged) {
            // The host does the staging, and would get a head start while the device is still busy.
            self.stream.synchronize()?;
        } else if !batch.timed.is_empty() {
            self.launch(&Launch::linear(&PAUSE, 1, 1).with_work(PAUSE_CYCLES))?;
        }
        self.timed.start.record(&self.stream)?;
        match batch.timed.iter().any(Op::is_concurrent) {
            true => self.issue_on_two_streams(&batch.timed)?,
            false => batch.timed.iter().try_for_each(|op| self.issue(op))?,
        }
        self.timed.end.record(&self.stream)?;
        batch.after.iter().try_for_each(|op| self.issue(op))?;
        if !batch.timed.is_empty() {
            self.whole.end.record(&self.stream)?;
        }
        Ok(())
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn language(&self) -> Language {
        Language::Ptx
    }

    fn places_blocks_evenly(&self) -> bool {
        true
    }

    fn max_buffer_bytes(&self) -> u64 {
        self.max_buffer_bytes
    }

    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        self.context.bind_to_thread()?;
        self.allocate(memory, bytes)
    }

    fn prepare(&self, kernel: &Kernel) -> Result<()> {
        self.function(kernel).map(drop)
    }

    fn enqueue(&self, batch: Batch) -> Result<()> {
        self.context.bind_to_thread()?;
        self.prepare_launches(&batch.timed)?;
        let submitted_ns = now_ns();
        // What was queued before a failure must end before its buffers are freed.
        self.issue_all(&batch).inspect_err(|_| _ = self.stream.synchronize())?;
        self.in_flight.replace(Some((batch, submitted_ns)));
        Ok(())
    }

    fn wait(&self) -> Result<Timing> {
        let waiting_ns = now_ns();
        self.stream.synchronize()?;
        let woke_ns = now_ns();
        if let Some((_, submitted_ns)) = self.in_flight.take().filter(|(batch, _)| !batch.timed.is_empty()) {
            self.queue_time.add_batch([submitted_ns, waiting_ns, woke_ns], self.whole.elapsed_ns()?);
        }
        Ok(Timing { elapsed_ns: self.timed.elapsed_ns()?, clock: Clock::Device })
    }

    fn queued_ns(&self) -> f64 {
        self.queue_time.total_ns()
    }

    fn timer_overhead_ns(&self) -> Result<f64> {
        self.event_overhead_ns()
    }

    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()> {
        if to.is_on_host() {
            return to.write_on_host(bytes);
        }
        self.context.bind_to_thread()?;
        let length = bytes.len().min(to.bytes() as usize);
        // SAFETY: both sides hold `length` bytes, and the copy ends before this returns.
        check("cuMemcpyHtoDAsync", unsafe {
            sys::cuMemcpyHtoDAsync_v2(address(to)?, bytes.as_ptr().cast(), length, self.stream.cu_stream())
        })?;
        Ok(self.stream.synchronize()?)
    }

    fn read(&self, from: &Slice) -> Result<Vec<u32>> {
        if from.is_on_host() {
            return Ok(from.words()?.to_vec());
        }
        self.context.bind_to_thread()?;
        let (mut words, stream) = (vec![0u32; from.bytes() as usize / 4], self.stream.cu_stream());
        self.queue_time.during_read(from.bytes(), || {
            // SAFETY: both sides hold this many bytes, and the copy ends before this returns.
            check("cuMemcpyDtoHAsync", unsafe {
                sys::cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), address(from)?, from.bytes() as usize, stream)
            })?;
            self.stream.synchronize().map_err(Error::from)
        })?;
        Ok(words)
    }

    fn file_mapping(&self) -> Result<&dyn FileMapping> {
        Ok(self)
    }

    fn peer_copies(&self) -> Result<&dyn PeerCopies> {
        Ok(self)
    }

    fn kernel_resources(&self) -> Result<&dyn KernelResources> {
        Ok(self)
    }

    fn matrix_library(&self) -> Result<&dyn MatrixLibrary> {
        Ok(self.cublas()?)
    }

    fn profiler(&self) -> Result<&dyn Profiler> {
        Ok(self)
    }

    fn round_trips(&self) -> Result<&dyn RoundTrips> {
        Ok(self)
    }

    fn wait_modes(&self) -> Result<&dyn WaitModes> {
        Ok(self)
    }

    fn clock_calibration(&self) -> Result<&dyn ClockCalibration> {
        Ok(self)
    }
}

impl Profiler for Cuda {
    fn set_profiling(&self, is_on: bool) -> Result<()> {
        self.context.bind_to_thread()?;
        // SAFETY: the context is bound, and neither call takes an argument.
        check("cuProfilerStart", unsafe { if is_on { sys::cuProfilerStart() } else { sys::cuProfilerStop() } })
    }
}

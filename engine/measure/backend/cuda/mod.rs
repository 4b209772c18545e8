//! NVIDIA devices through the CUDA driver, which is loaded at run time. Batches are timed with events.
#![allow(unsafe_code)]

mod calculator;
mod copies;
mod handshake;
mod identity;
mod memory;
mod modules;
mod trip;

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs::File;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError};

pub use calculator::Calculator;
pub use handshake::HANDSHAKE;
pub(super) use identity::{all_hidden, devices};
use memory::address;

use super::{Batch, Buffer, Clock, Device, Error, Kernel, Launch, Memory, Op, Result, Route, Slice, Timing};
use super::{Calibration, Submit, Trip, Wait};
use crate::base::model::DeviceInfo;

/// Keeps the device busy while the host queues the timed work, so that the host's delay is not timed. It ends by
/// itself: a gate that waits for the host deadlocks under lazy loading or `CUDA_LAUNCH_BLOCKING=1`.
pub static PAUSE: Kernel = Kernel { name: "pause", ptx: &[crate::ptx!("pause")], shader: None, cpu: None };
const PAUSE_CYCLES: u32 = 80_000;

pub(super) struct Cuda {
    info: DeviceInfo,
    /// Before the context, which must outlive it.
    graph: RefCell<Option<trip::Graph>>,
    mail: RefCell<Option<Buffer>>,
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    second_stream: Arc<CudaStream>,
    start: CudaEvent,
    end: CudaEvent,
    modules: RefCell<modules::Modules>,
    /// Keeps its buffers alive.
    in_flight: RefCell<Option<Batch>>,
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
        identity::load()?;
        let context = CudaContext::new(info.index)
            .map_err(|error| Error::Unavailable(format!("{} cannot be opened: {}", info.name, describe(error.0))))?;
        // cudarc's default flag turns timing off.
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        Ok(Self {
            info: info.clone(),
            stream: context.new_stream()?,
            second_stream: context.new_stream()?,
            start: event()?,
            end: event()?,
            context,
            graph: RefCell::default(),
            mail: RefCell::default(),
            modules: RefCell::default(),
            in_flight: RefCell::default(),
        })
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let function = self.modules.borrow_mut().function(launch.kernel, &self.info)?;
        let addresses = launch.buffers.iter().map(|(_, slice)| address(slice)).collect::<Result<Vec<_>>>()?;
        let pointers = addresses.iter().map(|address| std::ptr::from_ref(address).cast::<c_void>());
        let args = launch.args.iter().map(|arg| std::ptr::from_ref(arg).cast());
        let mut params: Vec<_> = pointers.chain(args).map(<*const c_void>::cast_mut).collect();
        let (blocks, threads, stream) = (launch.blocks, launch.threads, self.stream.cu_stream());
        // SAFETY: the driver copies the parameters during the call. Each kernel takes its pointers, then its words,
        // and stays inside the lengths that they give.
        check(launch.kernel.name, unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, params.as_mut_ptr(), null_mut())
        })
    }

    fn issue(&self, op: &Op) -> Result<()> {
        let stream = self.stream.cu_stream();
        match op {
            Op::Launch(launch) => self.launch(launch),
            Op::Copy { from, to } | Op::CopyBeside { from, to } => copies::copy(from, to, &self.stream),
            // SAFETY: the slice holds this many words, and lives until the batch has ended.
            Op::Fill { to, word } => check("cuMemsetD32Async", unsafe {
                sys::cuMemsetD32Async(address(to)?, *word, to.bytes() as usize / 4, stream)
            }),
        }
    }

    fn issue_all(&self, batch: &Batch) -> Result<()> {
        for op in &batch.timed {
            if let Op::Launch(launch) = op {
                self.prepare(launch.kernel)?;
            }
        }
        batch.before.iter().try_for_each(|op| self.issue(op))?;
        if batch.timed.iter().any(Op::is_staged) {
            // The host does the staging, and would get a head start while the device is still busy.
            self.stream.synchronize()?;
        } else if !batch.timed.is_empty() {
            let args = vec![PAUSE_CYCLES];
            self.launch(&Launch { kernel: &PAUSE, buffers: Vec::new(), args, work_arg: 0, blocks: 1, threads: 1 })?;
        }
        self.start.record(&self.stream)?;
        match batch.timed.iter().any(Op::is_beside) {
            true => self.issue_abreast(&batch.timed)?,
            false => batch.timed.iter().try_for_each(|op| self.issue(op))?,
        }
        self.end.record(&self.stream)?;
        batch.after.iter().try_for_each(|op| self.issue(op))
    }
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn max_buffer_bytes(&self) -> u64 {
        // Kernels count 16-byte vectors in 32 bits.
        1 << 35
    }

    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        self.context.bind_to_thread()?;
        self.allocate(memory, bytes)
    }

    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer> {
        self.context.bind_to_thread()?;
        self.file_buffer(file, offset, bytes)
    }

    fn prepare(&self, kernel: &'static Kernel) -> Result<()> {
        self.context.bind_to_thread()?;
        self.modules.borrow_mut().function(kernel, &self.info).map(drop)
    }

    fn reach(&self, peer: &DeviceInfo) -> Result<Route> {
        self.enable_peer(peer)
    }

    fn registers(&self, kernel: &'static Kernel) -> Option<u32> {
        self.context.bind_to_thread().ok()?;
        let function = self.modules.borrow_mut().function(kernel, &self.info).ok()?;
        let (mut count, attribute) = (0, sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS);
        // SAFETY: the function is loaded, and `count` outlives the call.
        unsafe { sys::cuFuncGetAttribute(&mut count, attribute, function) }.result().ok()?;
        u32::try_from(count).ok()
    }

    fn enqueue(&self, batch: Batch) -> Result<()> {
        self.context.bind_to_thread()?;
        // What was queued before a failure must end before its buffers are freed.
        self.issue_all(&batch).inspect_err(|_| _ = self.stream.synchronize())?;
        self.in_flight.replace(Some(batch));
        Ok(())
    }

    fn wait(&self) -> Result<Timing> {
        self.stream.synchronize()?;
        self.in_flight.take();
        Ok(Timing { elapsed_ns: f64::from(self.start.elapsed_ms(&self.end)?) * 1e6, clock: Clock::Device })
    }

    fn set_wait(&self, wait: Wait) -> Result<()> {
        self.schedule(wait)
    }

    fn round_trip(&self, batch: Batch, submit: Submit) -> Result<Trip> {
        self.context.bind_to_thread()?;
        self.trip(&batch, submit).inspect_err(|_| _ = self.stream.synchronize())
    }

    fn calibrate(&self) -> Result<Calibration> {
        self.prepare(&HANDSHAKE)?;
        self.handshake()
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
        // SAFETY: both sides hold this many bytes, and the copy ends before this returns.
        check("cuMemcpyDtoHAsync", unsafe {
            sys::cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), address(from)?, from.bytes() as usize, stream)
        })?;
        self.stream.synchronize()?;
        Ok(words)
    }
}

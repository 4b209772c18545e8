//! Any Vulkan device through wgpu. Batches are timed with timestamp queries, or by the host where it takes part in
//! the work or the queue has none.
#![allow(unsafe_code)]

mod extensions;
mod identity;
mod interface;
mod memory;
mod pipelines;
mod round_trip;
mod shaders;
mod staging;
mod timer;
mod transfer_queue;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

pub(super) use identity::devices;
pub use interface::{ParsedShader, ShaderVariable};
use memory::raw;
use timer::Timer;

use super::batch::{copies_by_queue, on_two_threads};
use super::queue_time::QueueTime;
use super::{Batch, Buffer, Device, Error, Kernel, Language, Launch, Memory, Op, Result, Role, Shader, Slice, Timing};
use super::{ClockCalibration, FileMapping, RoundTrips, Wait, WaitModes, Wgsl};
use crate::base::model::DeviceInfo;
use crate::base::sys::now_ns;

/// The kernel behind `Op::Fill`, since wgpu itself can only fill a buffer with zeros.
static FILL: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::of_shader("fill", Shader::Wgsl(Wgsl::built_in(&[include_str!("../../../../shaders/fill.wgsl")], "fill")))
});

/// A thread that sleeps through a long kernel wakes 174 µs after it on an H100.
const ROUND_TRIP_ALLOWANCE_NS: f64 = 250e3;

pub(super) struct Wgpu {
    info: DeviceInfo,
    stages: RefCell<Vec<Buffer>>,
    in_flight: RefCell<Option<InFlight>>,
    modules: RefCell<HashMap<Kernel, Rc<shaders::Module>>>,
    pipelines: RefCell<HashMap<pipelines::Key, wgpu::ComputePipeline>>,
    /// Around the timed part of a batch, and around all of it.
    timer: Option<Timer>,
    whole_timer: Option<Timer>,
    queue_time: QueueTime,
    waiting: Cell<Wait>,
    extensions: extensions::Extensions,
    /// The first error that wgpu has reported. Without a handler it would panic.
    error: Arc<Mutex<Option<String>>>,
    queue: wgpu::Queue,
    device: wgpu::Device,
}

struct InFlight {
    /// Held so that its buffers stay allocated.
    _batch: Batch,
    host_timing: Option<Timing>,
    submitted_ns: u64,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("Vulkan failed: {cause}"))
}

impl Wgpu {
    pub(super) fn open(info: &DeviceInfo) -> Result<Self> {
        let adapter =
            identity::adapters().into_iter().nth(info.index).filter(|adapter| adapter.get_info().name == info.name);
        let adapter = adapter.ok_or_else(|| Error::Unavailable(format!("Vulkan no longer lists {}", info.name)))?;
        let (device, queue, extensions) = extensions::open(&adapter)?;
        let error = Arc::new(Mutex::new(None));
        let keep = |error: Arc<Mutex<Option<String>>>| {
            move |text: String| _ = error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(text)
        };
        let (on_error, on_loss) = (keep(error.clone()), keep(error.clone()));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| on_error(error.to_string())));
        device.set_device_lost_callback(move |_, cause| on_loss(format!("the device was lost: {cause}")));
        Ok(Self {
            info: info.clone(),
            stages: RefCell::default(),
            in_flight: RefCell::default(),
            modules: RefCell::default(),
            pipelines: RefCell::default(),
            timer: Timer::new(&device, &queue),
            whole_timer: Timer::new(&device, &queue),
            queue_time: QueueTime::new(ROUND_TRIP_ALLOWANCE_NS),
            waiting: Cell::default(),
            extensions,
            error,
            queue,
            device,
        })
    }

    fn errors(&self) -> Result<()> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), |error| Err(failed(error)))
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    fn encode(&self, encoder: &mut wgpu::CommandEncoder, ops: &[Op]) -> Result<()> {
        // Launches that follow each other share a pass, since the gap between two passes is longer than a barrier.
        for run in ops.chunk_by(|a, b| a.launch().and(b.launch()).is_some()) {
            match &run[0] {
                Op::Launch(_) => self.dispatch(encoder, &Vec::from_iter(run.iter().filter_map(Op::launch)), None)?,
                Op::Gemm(_) => return self.matrix_library().map(drop),
                Op::Copy { from, to } | Op::ConcurrentCopy { from, to } => {
                    encoder.copy_buffer_to_buffer(raw(from)?, from.offset(), raw(to)?, to.offset(), from.bytes());
                }
                Op::Fill { to, word } => {
                    let words = (to.bytes() / 4) as u32;
                    let launch = Launch::linear(&FILL, words.div_ceil(1024), 128).with_buffers([(Role::Output, to)]);
                    self.dispatch(encoder, &[&launch.with_work(words).with_scalars([*word])], None)?;
                }
            }
        }
        Ok(())
    }

    fn encode_timed(&self, encoder: &mut wgpu::CommandEncoder, ops: &[Op], timer: &Timer) -> Result<()> {
        if let Some(launches) = ops.iter().map(Op::launch).collect::<Option<Vec<_>>>() {
            return self.dispatch(encoder, &launches, Some(timer)).map(|()| timer.fetch(encoder));
        }
        timer.start(encoder);
        self.encode(encoder, ops).map(|()| timer.stop(encoder))
    }

    /// Submits the commands, with a barrier at their end that makes what `ops` wrote to host memory visible to the
    /// host.
    fn send<'a>(
        &self,
        mut encoder: wgpu::CommandEncoder,
        ops: impl Iterator<Item = &'a Op>,
    ) -> Result<wgpu::SubmissionIndex> {
        let written = ops.flat_map(Op::written).filter(|slice| slice.is_on_host()).filter_map(|slice| raw(slice).ok());
        let barriers = written.map(|buffer| wgpu::BufferTransition { buffer, state: wgpu::BufferUses::MAP_READ });
        encoder.transition_resources(barriers, std::iter::empty());
        let submission = self.queue.submit([encoder.finish()]);
        self.errors()?;
        submission.ok_or_else(|| failed("the queue refused the commands"))
    }

    fn submit(&self, ops: &[Op]) -> Result<wgpu::SubmissionIndex> {
        let mut encoder = self.encoder();
        self.encode(&mut encoder, ops)?;
        self.send(encoder, ops.iter())
    }

    /// Waits for one submission, or for all.
    fn finish(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map_err(failed)?;
        self.errors()
    }

    fn run_timed_by_host(&self, batch: &Batch) -> Result<Timing> {
        self.submit(&batch.before)?;
        self.finish(None)?;
        let timing = match (batch.timed.iter().any(Op::is_concurrent), batch.timed.iter().any(Op::is_staged)) {
            (true, false) => self.copy_on_two_queues(copies_by_queue(&batch.timed)?)?,
            (true, true) => {
                let (copies, stagers) = (copies_by_queue(&batch.timed)?, [self.stager(0)?, self.stager(1)?]);
                let drive =
                    |thread: usize| copies[thread].iter().try_for_each(|(from, to)| stagers[thread].copy(from, to));
                self.time_on_host(|| on_two_threads(drive))?
            }
            (false, _) => self.time_on_host(|| {
                batch.timed.iter().try_for_each(|op| match op {
                    Op::Copy { from, to } if op.is_staged() => self.stager(0)?.copy(from, to),
                    _ => self.submit(std::slice::from_ref(op)).map(drop),
                })
            })?,
        };
        self.submit(&batch.after)?;
        Ok(timing)
    }

    fn time_on_host(&self, work: impl FnOnce() -> Result<()>) -> Result<Timing> {
        let start_ns = now_ns();
        work()?;
        self.finish(None)?;
        Ok(Timing::on_host(start_ns, now_ns()))
    }
}

impl Device for Wgpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn language(&self) -> Language {
        Language::Shader
    }

    /// With 4 workgroups for each SM, an H100 lost a fifth of its matrix rate in some runs.
    fn places_blocks_evenly(&self) -> bool {
        false
    }

    fn max_buffer_bytes(&self) -> u64 {
        let limits = self.device.limits();
        1 << limits.max_buffer_size.min(limits.max_storage_buffer_binding_size).ilog2()
    }

    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        self.allocate(memory, bytes)
    }

    fn prepare(&self, kernel: &Kernel) -> Result<()> {
        self.module(kernel).map(drop)
    }

    fn enqueue(&self, batch: Batch) -> Result<()> {
        let host_timing = match &self.timer {
            Some(timer) if !batch.timed.iter().any(|op| op.is_staged() || op.is_concurrent()) => {
                let mut encoder = self.encoder();
                self.whole_timer.iter().for_each(|whole| whole.start(&mut encoder));
                self.encode(&mut encoder, &batch.before)?;
                self.encode_timed(&mut encoder, &batch.timed, timer)?;
                self.encode(&mut encoder, &batch.after)?;
                self.whole_timer.iter().for_each(|whole| whole.stop(&mut encoder));
                self.send(encoder, batch.before.iter().chain(&batch.timed).chain(&batch.after))?;
                None
            }
            _ => Some(self.run_timed_by_host(&batch)?),
        };
        self.in_flight.replace(Some(InFlight { _batch: batch, host_timing, submitted_ns: now_ns() }));
        Ok(())
    }

    fn wait(&self) -> Result<Timing> {
        let waiting_ns = now_ns();
        self.finish(None)?;
        let woke_ns = now_ns();
        match (self.in_flight.take(), &self.timer, &self.whole_timer) {
            (Some(InFlight { host_timing: Some(timing), .. }), ..) => Ok(timing),
            (Some(InFlight { submitted_ns, .. }), Some(timer), Some(whole)) => {
                self.queue_time.add_batch([submitted_ns, waiting_ns, woke_ns], whole.read()?.elapsed_ns);
                timer.read()
            }
            _ => Err(failed("no batch is in flight")),
        }
    }

    fn queued_ns(&self) -> f64 {
        self.queue_time.total_ns()
    }

    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()> {
        if to.is_on_host() { to.write_on_host(bytes) } else { self.upload(bytes, to) }
    }

    fn read(&self, from: &Slice) -> Result<Vec<u32>> {
        if from.is_on_host() {
            return Ok(from.words()?.to_vec());
        }
        let mut words = vec![0; from.bytes() as usize / 4];
        self.queue_time.during_read(from.bytes(), || self.download(from, &mut words))?;
        Ok(words)
    }

    fn file_mapping(&self) -> Result<&dyn FileMapping> {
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

//! Devices behind one interface. Only this module names cudarc or wgpu, and no backend invents a timing.

mod batch;
mod buffer;
mod calibration;
mod capability;
mod cpu;
mod cuda;
mod discover;
mod fault;
mod file_source;
mod gemm;
mod kernel;
mod launch;
pub mod nvrtc;
pub mod ptxas;
mod queue_time;
#[cfg(test)]
mod tests;
pub mod toolkit;
mod wgpu;

pub use batch::{Batch, Op, Timing};
pub use buffer::{Buffer, Memory, Slice};
pub use calibration::Calibration;
pub use capability::{ClockCalibration, FileMapping, KernelResources, MatrixLibrary, PeerCopies, Profiler, Route};
pub use capability::{RoundTrip, RoundTrips, Submit, Wait, WaitModes};
pub use cuda::{CALIBRATE_CLOCK, Calculator, PAUSE};
pub use discover::discover;
pub use fault::Faulty;
pub use gemm::{Algorithm, Gemm, GemmOperand, scale_offset};
pub use kernel::{Element, Kernel, KernelSource, Language, Matrices, Ptx, Shader, ShaderFeature, Wgsl};
pub use launch::{Arg, Grid, Launch, Role, Scalar};
pub use wgpu::{ParsedShader, ShaderVariable};

pub use crate::base::model::Clock;
use crate::base::model::{Backend, DeviceInfo};

#[derive(Debug, Clone, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// There is no such backend or device here. The text has the remedy.
    #[error("{0}")]
    Unavailable(String),
    /// The device works, and lacks what was asked of it.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, Error>;

fn lacks<T>(reason: &str) -> Result<T> {
    Err(Error::Unsupported(reason.into()))
}

/// An open device. It holds one batch at a time: each `enqueue` is followed by one `wait`.
pub trait Device {
    fn info(&self) -> &DeviceInfo;

    fn language(&self) -> Language;

    /// Whether a grid of one block for each unit is sure to put one block on each. If not, only many blocks give every
    /// unit a like share of the work.
    fn places_blocks_evenly(&self) -> bool;

    /// The most that one buffer holds: a power of two. Larger arrays are split.
    fn max_buffer_bytes(&self) -> u64;

    /// `bytes` is a positive multiple of 4. The content is undefined.
    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer>;

    /// Loads a kernel, or says what the device lacks for it. Launching loads it too.
    fn prepare(&self, kernel: &Kernel) -> Result<()>;

    /// Hands a batch to the device, and returns without waiting for it where the API allows.
    fn enqueue(&self, batch: Batch) -> Result<()>;

    /// Waits for the batch, and gives the time of its timed part.
    fn wait(&self) -> Result<Timing>;

    /// How long its batches and reads have waited so far for a turn on the device, which no `Timing` includes.
    fn queued_ns(&self) -> f64 {
        0.0
    }

    /// What a `Timing` of one launch holds beside that launch. It is measured at each call.
    fn timer_overhead_ns(&self) -> Result<f64> {
        Ok(0.0)
    }

    /// Overwrites a slice, while no batch is in flight.
    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()>;

    /// Reads a slice as words, while no batch is in flight.
    fn read(&self, from: &Slice) -> Result<Vec<u32>>;

    /// Runs work that is not timed, and waits for it.
    fn run(&self, ops: Vec<Op>) -> Result<()> {
        self.enqueue(Batch { before: ops, ..Batch::default() })?;
        self.wait().map(drop)
    }

    fn file_mapping(&self) -> Result<&dyn FileMapping> {
        lacks("the device cannot read a mapped file")
    }

    fn peer_copies(&self) -> Result<&dyn PeerCopies> {
        lacks("the API has no copy from one device to another")
    }

    fn kernel_resources(&self) -> Result<&dyn KernelResources> {
        lacks("the API does not tell a kernel's registers")
    }

    fn matrix_library(&self) -> Result<&dyn MatrixLibrary> {
        lacks("only the cuda backend has a matrix library")
    }

    fn profiler(&self) -> Result<&dyn Profiler> {
        lacks("Nsight Compute profiles only CUDA")
    }

    fn round_trips(&self) -> Result<&dyn RoundTrips> {
        lacks("the device cannot time a submission from the host's side")
    }

    fn wait_modes(&self) -> Result<&dyn WaitModes> {
        lacks("the device has only one way of waiting")
    }

    fn clock_calibration(&self) -> Result<&dyn ClockCalibration> {
        lacks("the device has no clock of its own")
    }
}

pub fn open(info: &DeviceInfo) -> Result<Box<dyn Device>> {
    // Oracles use these threads on every backend, and they must exist before the issuing thread is pinned.
    cpu::start_threads();
    match info.backend {
        Backend::Cuda => Ok(Box::new(cuda::Cuda::open(info)?)),
        Backend::Wgpu => Ok(Box::new(wgpu::Wgpu::open(info)?)),
        Backend::Cpu | Backend::Auto => Ok(Box::new(cpu::Cpu::new(info))),
    }
}

/// As NVML spells a UUID, without its `GPU-`.
fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

//! Devices behind one interface. Only this module names cudarc or wgpu, and no backend invents a timing.

mod batch;
mod buffer;
mod cpu;
mod cuda;
mod discover;
mod fault;
mod kernel;
pub mod ptxas;
mod trip;
mod wgpu;

use std::fs::File;

pub use batch::{Batch, Clock, Launch, Op, Role, Timing};
pub use buffer::{Buffer, Memory, Slice};
pub use cuda::{Calculator, HANDSHAKE, PAUSE};
pub use discover::discover;
pub use fault::Faulty;
pub use kernel::{Kernel, Matrices, Needs, Ptx, Scalar, Shader};
pub use trip::{Calibration, Submit, Trip, Wait};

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

/// How a copy gets from one device to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through the host's memory.
    Staged,
}

/// An open device. It holds one batch at a time: each `enqueue` is followed by one `wait`.
pub trait Device {
    fn info(&self) -> &DeviceInfo;

    /// The most that one buffer holds: a power of two. Larger arrays are split.
    fn max_buffer_bytes(&self) -> u64;

    /// `bytes` is a positive multiple of 4. The content is undefined.
    fn alloc(&self, memory: Memory, bytes: u64) -> Result<Buffer>;

    /// Lets kernels read part of a file in place. `offset` and the file's length are multiples of 64 KiB. The
    /// buffer's memory is [`Memory::File`] or [`Memory::LockedFile`].
    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer>;

    /// Loads a kernel, or says what the device lacks for it. Launching loads it too.
    fn prepare(&self, kernel: &'static Kernel) -> Result<()>;

    /// Lets this device's copies read the buffers of another open device of its backend, if the API has such copies.
    fn reach(&self, _peer: &DeviceInfo) -> Result<Route> {
        Err(Error::Unsupported("the API has no copy from one device to another".into()))
    }

    /// The registers that a thread of the kernel takes, where the driver says.
    fn registers(&self, _kernel: &'static Kernel) -> Option<u32> {
        None
    }

    /// Hands a batch to the device, and returns without waiting for it where the API allows.
    fn enqueue(&self, batch: Batch) -> Result<()>;

    /// Waits for the batch, and gives the time of its timed part.
    fn wait(&self) -> Result<Timing>;

    /// Overwrites a slice, while no batch is in flight.
    fn write(&self, to: &Slice, bytes: &[u8]) -> Result<()>;

    /// Reads a slice as words, while no batch is in flight.
    fn read(&self, from: &Slice) -> Result<Vec<u32>>;

    /// Chooses how `round_trip` waits.
    fn set_wait(&self, wait: Wait) -> Result<()>;

    /// Runs a batch to its end. Its timed part is submitted to the idle device by itself, as an application would.
    fn round_trip(&self, batch: Batch, submit: Submit) -> Result<Trip>;

    /// Reads the device's clock and the host's together, once.
    fn calibrate(&self) -> Result<Calibration>;

    /// Runs work that is not timed, and waits for it.
    fn run(&self, ops: Vec<Op>) -> Result<()> {
        self.enqueue(Batch { before: ops, ..Batch::default() })?;
        self.wait().map(drop)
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

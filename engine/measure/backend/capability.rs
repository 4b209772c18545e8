//! What only some devices can do, or only some probes need. A probe asks its [`super::Device`] for each, and a device
//! that lacks one refuses with the reason.

use std::fs::File;

use super::{Algorithm, Batch, Buffer, Calibration, Gemm, Kernel, Result};
use crate::base::model::{Compiled, DeviceInfo};

pub trait FileMapping {
    /// Lets kernels read part of a file in place. `offset` and the file's length are multiples of 64 KiB. The
    /// buffer's memory is `Memory::File` or `Memory::LockedFile`.
    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer>;
}

/// How a copy gets from one device to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through the host's memory.
    Staged,
}

pub trait PeerCopies {
    /// Lets this device's copies read the buffers of another open device of the same backend.
    fn enable_peer(&self, peer: &DeviceInfo) -> Result<Route>;
}

pub trait KernelResources {
    fn compiled(&self, kernel: &Kernel) -> Result<Compiled>;

    /// The local memory of each thread: the registers that were spilled, and the arrays that did not fit in registers.
    fn local_bytes(&self, kernel: &Kernel) -> Result<u32>;
}

/// It computes `Op::Gemm`.
pub trait MatrixLibrary {
    /// Its name, its version and its file.
    fn describe(&self) -> String;

    /// Up to `most` ways to compute the product, the likeliest first. Having none is `Error::Unsupported`.
    fn algorithms(&self, gemm: &Gemm, most: usize) -> Result<Vec<Algorithm>>;
}

pub trait Profiler {
    /// Tells a profiler that is attached whether to count the launches that follow.
    fn set_profiling(&self, is_on: bool) -> Result<()>;
}

/// How the timed part of a batch reaches the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Submit {
    /// One call after another.
    Direct,
    /// As `Direct`, with a timestamp at its end where the API has one that can be calibrated.
    Stamped,
    /// Recorded beforehand, and submitted in one call.
    Graph,
}

/// The host's clock before the timed part of a batch was submitted, after that call, and after the wait for it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RoundTrip {
    pub began_ns: u64,
    pub submitted_ns: u64,
    pub woke_ns: u64,
    /// When the work ended, on the device's clock. Without it, the kernel must read that clock itself.
    pub end_ticks: Option<u64>,
}

pub trait RoundTrips {
    /// Runs a batch to its end. The timed part is submitted alone to the idle device, as an application would do it.
    fn round_trip(&self, batch: Batch, submit: Submit) -> Result<RoundTrip>;
}

/// How the host waits for the device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Wait {
    /// The API's default.
    #[default]
    Auto,
    /// Sleeps until an interrupt.
    Blocking,
    /// Polls, and offers its CPU to others in between.
    Yield,
    Spin,
}

pub trait WaitModes {
    /// Chooses how [`RoundTrips::round_trip`] waits.
    fn set_wait(&self, wait: Wait) -> Result<()>;
}

pub trait ClockCalibration {
    /// Reads the device's clock and the host's together, once.
    fn calibrate(&self) -> Result<Calibration>;
}

//! A launch in the form that `cuLaunchKernel` takes.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction};

use super::{Cuda, address, check};
use crate::measure::backend::{Arg, Error, Launch, Result};

/// The shared memory that a block may have on any device.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// All that the driver is told of a launch. A graph can be used again while these stay equal.
#[derive(PartialEq)]
pub(super) struct RawLaunch {
    function: CUfunction,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    /// One slot for each parameter, whose bytes lie at the slot's start. Eight bytes hold and align any of them.
    params: Vec<u64>,
}

impl Cuda {
    /// Loads the kernel and raises its limit of shared memory, each only if that has not been done.
    pub(super) fn function_for(&self, launch: &Launch) -> Result<CUfunction> {
        let mut modules = self.modules.borrow_mut();
        let function = modules.function(&launch.kernel, &self.info)?;
        if launch.shared_bytes > 0 {
            let most = self.info.limits.get("shared_bytes_per_block_optin").and_then(|most| most.as_u64());
            let most = most.unwrap_or(DEFAULT_SHARED_BYTES.into());
            if u64::from(launch.shared_bytes) > most {
                return Err(Error::Unsupported(format!("a block has at most {most} bytes of shared memory here")));
            }
            // The default limit counts static shared memory too, so even a small request may need this.
            modules.allow_shared_bytes(function, launch.shared_bytes)?;
        }
        Ok(function)
    }

    pub(super) fn raw_launch(&self, launch: &Launch) -> Result<RawLaunch> {
        let mut params = Vec::with_capacity(launch.args().len());
        for arg in launch.args() {
            params.push(match arg {
                Arg::Buffer(_, slice) => address(slice)?,
                Arg::Scalar(scalar) => u64::from_ne_bytes(scalar.to_bytes().0),
            });
        }
        let (function, grid) = (self.function_for(launch)?, launch.grid.dimensions());
        Ok(RawLaunch { function, grid, block: launch.block, shared_bytes: launch.shared_bytes, params })
    }

    pub(super) fn launch(&self, launch: &Launch) -> Result<()> {
        let RawLaunch { function, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, mut params } =
            self.raw_launch(launch)?;
        let mut pointers: Vec<*mut c_void> = params.iter_mut().map(|slot| std::ptr::from_mut(slot).cast()).collect();
        let (pointers, stream) = (pointers.as_mut_ptr(), self.stream.cu_stream());
        // SAFETY: during the call the driver copies each parameter from its slot, and `params` outlives that. Whoever
        // makes a launch gives it the parameters that its kernel declares, and buffers that the kernel stays inside.
        check(&launch.kernel.name, unsafe {
            match launch.is_cooperative {
                true => {
                    sys::cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, pointers)
                }
                false => {
                    sys::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, pointers, null_mut())
                }
            }
        })
    }
}

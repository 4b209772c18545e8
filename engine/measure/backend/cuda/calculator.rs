//! The driver's own occupancy calculator. It loads kernels, and launches none.

use cudarc::driver::sys;

use super::{Cuda, check};
use crate::base::model::{Compiled, DeviceInfo};
use crate::measure::backend::{Kernel, KernelResources, Result};

pub struct Calculator(Cuda);

impl Calculator {
    pub fn open(device: &DeviceInfo) -> Result<Self> {
        Cuda::open(device).map(Self)
    }

    /// Compiles a kernel, and lets its blocks have up to `shared_bytes` of shared memory.
    pub fn load(&self, kernel: &Kernel, shared_bytes: u32) -> Result<Compiled> {
        let function = self.0.function(kernel)?;
        let compiled = self.0.compiled(kernel)?;
        let dynamic = shared_bytes.saturating_sub(compiled.static_shared_bytes);
        self.0.modules.borrow_mut().allow_shared_bytes(function, dynamic)?;
        Ok(compiled)
    }

    /// The driver's blocks per SM, as a function of a block's threads and its dynamic shared bytes.
    pub fn blocks_per_sm(&self, kernel: &Kernel) -> Result<impl Fn(u32, u32) -> Result<u32>> {
        let function = self.0.function(kernel)?;
        Ok(move |block: u32, dynamic_bytes: u32| {
            let mut blocks = 0;
            // SAFETY: the function is loaded while `self` lives, and `blocks` outlives the call.
            check("cuOccupancyMaxActiveBlocksPerMultiprocessor", unsafe {
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    function,
                    block as i32,
                    dynamic_bytes as usize,
                )
            })
            .map(|()| blocks as u32)
        })
    }
}

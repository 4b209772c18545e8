//! Loading PTX, which the driver compiles. A module is loaded when it is first needed, so one that is too new for
//! the driver costs only its own kernels.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUmodule, CUresult};

use super::{Cuda, check, describe};
use crate::base::model::{Compiled, DeviceInfo};
use crate::measure::backend::{Error, Kernel, KernelResources, Ptx, Result};

/// Modules live as long as their context.
#[derive(Default)]
pub(super) struct Modules {
    /// The driver's, such as 13.
    cuda_major: u32,
    /// By their text, since two modules may have one name.
    modules: HashMap<Cow<'static, str>, CUmodule>,
    images: HashMap<Arc<[u8]>, CUmodule>,
    functions: HashMap<Kernel, CUfunction>,
    /// The limit of dynamic shared memory, for each function that has had it set.
    shared_bytes: HashMap<CUfunction, u32>,
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Failed(error.to_string()))
}

/// `CU_JIT_SPLIT_COMPILE`: on how many threads the driver may compile a module's kernels. The code comes out the same.
const SPLIT_COMPILE: u32 = 34;
const COMPILER_THREADS: usize = 8;

fn load(ptx: &Ptx, device: &DeviceInfo, cuda_major: u32) -> Result<CUmodule> {
    let (text, mut module) = (c_text(&ptx.text)?, null_mut());
    let (mut option, mut value) = ([SPLIT_COMPILE], [std::ptr::without_provenance_mut(COMPILER_THREADS)]);
    let (options, option, value) = (u32::from(cuda_major >= 13), option.as_mut_ptr().cast(), value.as_mut_ptr());
    // SAFETY: the context is bound, the text ends in NUL, and only a driver that knows the option is given it.
    match unsafe { sys::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), options, option, value) } {
        CUresult::CUDA_SUCCESS => Ok(module),
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Err(Error::Unsupported(format!(
            "the driver ({}) is too old for the PTX {} of the {} kernels: update it",
            device.driver.as_deref().unwrap_or("of unknown version"),
            ptx.version(),
            ptx.name
        ))),
        error => {
            Err(Error::Failed(format!("the driver could not compile the {} kernels: {}", ptx.name, describe(error))))
        }
    }
}

/// Loads a user's CUBIN or PTX. The error is the driver's compiler's log, where there is one.
fn load_image(image: &[u8], device: &DeviceInfo) -> Result<CUmodule> {
    // The driver reads an ELF file in place, so it must be aligned.
    let mut aligned = vec![0u64; image.len().div_ceil(8)];
    bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
    let (mut module, mut log) = (null_mut(), vec![0u8; 16 << 10]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
    // SAFETY: the context is bound, the image is whole, and the log is as long as the driver is told.
    let result = unsafe {
        sys::cuModuleLoadDataEx(&mut module, aligned.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    let log = String::from_utf8_lossy(log.split(|byte| *byte == 0).next().unwrap_or_default());
    match result {
        CUresult::CUDA_SUCCESS => Ok(module),
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => Err(Error::Unsupported(format!(
            "it was compiled for another architecture, and this is sm_{}",
            device.sm.unwrap_or_default()
        ))),
        error if log.trim().is_empty() => Err(Error::Failed(format!("the driver cannot load it: {}", describe(error)))),
        _ => Err(Error::Failed(log.trim().to_owned())),
    }
}

impl Modules {
    pub(super) fn new(cuda_major: u32) -> Self {
        Self { cuda_major, ..Self::default() }
    }

    fn module(&mut self, kernel: &Kernel, device: &DeviceInfo) -> Result<CUmodule> {
        if let Some(image) = &kernel.image {
            return Ok(match self.images.get(image) {
                Some(module) => *module,
                None => *self.images.entry(image.clone()).or_insert(load_image(image, device)?),
            });
        }
        let ptx = kernel.ptx_for(device.sm.unwrap_or_default()).map_err(Error::Unsupported)?;
        Ok(match self.modules.get(&ptx.text) {
            Some(module) => *module,
            None => *self.modules.entry(ptx.text.clone()).or_insert(load(ptx, device, self.cuda_major)?),
        })
    }

    pub(super) fn function(&mut self, kernel: &Kernel, device: &DeviceInfo) -> Result<CUfunction> {
        if let Some(function) = self.functions.get(kernel) {
            return Ok(*function);
        }
        let module = self.module(kernel, device)?;
        let (name, mut function) = (c_text(&kernel.name)?, null_mut());
        // SAFETY: the module is loaded, and the name ends in NUL. Asking for the function also ends lazy loading,
        // which would otherwise fall inside its first launch.
        check(&kernel.name, unsafe { sys::cuModuleGetFunction(&mut function, module, name.as_ptr()) })?;
        self.functions.insert(kernel.clone(), function);
        Ok(function)
    }

    /// The limit is only ever raised, so that every launch which was prepared earlier can still run.
    pub(super) fn allow_shared_bytes(&mut self, function: CUfunction, bytes: u32) -> Result<()> {
        if self.shared_bytes.get(&function).is_some_and(|allowed| *allowed >= bytes) {
            return Ok(());
        }
        // SAFETY: the function is loaded.
        check("cuFuncSetAttribute", unsafe {
            sys::cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes as i32)
        })?;
        self.shared_bytes.insert(function, bytes);
        Ok(())
    }
}

fn attribute(function: CUfunction, which: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the function is loaded, and `value` outlives the call.
    check("cuFuncGetAttribute", unsafe { sys::cuFuncGetAttribute(&mut value, which, function) })?;
    Ok(value as u32)
}

impl Cuda {
    pub(super) fn function(&self, kernel: &Kernel) -> Result<CUfunction> {
        self.context.bind_to_thread()?;
        self.modules.borrow_mut().function(kernel, &self.info)
    }
}

impl KernelResources for Cuda {
    fn compiled(&self, kernel: &Kernel) -> Result<Compiled> {
        let function = self.function(kernel)?;
        Ok(Compiled {
            registers: attribute(function, Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared_bytes: attribute(function, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            max_threads: attribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        })
    }

    fn local_bytes(&self, kernel: &Kernel) -> Result<u32> {
        attribute(self.function(kernel)?, Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
    }
}

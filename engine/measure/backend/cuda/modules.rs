//! Loading PTX, which the driver compiles. A module is loaded when it is first needed, so one that is too new for
//! the driver costs only its own kernels.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUfunction, CUmodule, CUresult};

use super::{check, describe};
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Error, Kernel, Ptx, Result};

/// Modules live as long as their context.
#[derive(Default)]
pub(super) struct Modules {
    modules: HashMap<&'static str, CUmodule>,
    functions: HashMap<&'static str, CUfunction>,
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Failed(error.to_string()))
}

fn load(ptx: &Ptx, device: &DeviceInfo) -> Result<CUmodule> {
    let (text, mut module) = (c_text(ptx.text)?, null_mut());
    // SAFETY: the context is bound, and the text ends in NUL.
    match unsafe { sys::cuModuleLoadData(&mut module, text.as_ptr().cast()) } {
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

impl Modules {
    pub(super) fn function(&mut self, kernel: &Kernel, device: &DeviceInfo) -> Result<CUfunction> {
        if let Some(function) = self.functions.get(kernel.name) {
            return Ok(*function);
        }
        let ptx = kernel.ptx_for(device.sm.unwrap_or_default()).map_err(Error::Unsupported)?;
        let module = match self.modules.get(ptx.name) {
            Some(module) => *module,
            None => *self.modules.entry(ptx.name).or_insert(load(ptx, device)?),
        };
        let (name, mut function) = (c_text(kernel.name)?, null_mut());
        // SAFETY: the module is loaded, and the name ends in NUL. Asking for the function also ends lazy loading,
        // which would otherwise fall inside its first launch.
        check(kernel.name, unsafe { sys::cuModuleGetFunction(&mut function, module, name.as_ptr()) })?;
        self.functions.insert(kernel.name, function);
        Ok(function)
    }
}

//! NVIDIA's run-time compiler, where it is installed. It needs no device, and several threads may use it at once.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use camino::Utf8PathBuf;
use libloading::{Library, Symbol};

use super::toolkit;

type Program = *mut c_void;
type Texts = *const *const c_char;

pub struct Nvrtc {
    library: Library,
    /// NVRTC asks for this by name alone, which finds it in a wheel's folder only if it is loaded already.
    _builtins: Option<Library>,
    /// Such as `13.0`.
    pub release: String,
    /// The toolkit's headers, such as `cuda_fp16.h`, where they lie beside it.
    include_dirs: Vec<Utf8PathBuf>,
}

/// A CUBIN, with the symbol of each name that was asked for.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Built {
    pub cubin: Vec<u8>,
    pub symbols: Vec<String>,
    /// The compiler's warnings.
    pub log: String,
}

fn c_texts(texts: impl IntoIterator<Item = String>) -> Result<Vec<CString>, String> {
    texts.into_iter().map(|text| CString::new(text).map_err(|_| "a name or a flag holds a NUL".into())).collect()
}

impl Nvrtc {
    /// The newest one whose CUBINs a driver of this major version loads.
    pub fn load(driver_major: u32) -> Option<Self> {
        let (library, path) = toolkit::load_library("libnvrtc.so", driver_major)?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: this is the function's signature in nvrtc.h, and both locals outlive the call.
        unsafe {
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion").ok()?(
                &mut major, &mut minor,
            )
        };
        let folder = path.parent()?;
        // A toolkit's and CUDA 13's wheels', the C++ library of CUDA 13, and then those of CUDA 12's wheels.
        let headers = ["../include", "../include/cccl", "../../cuda_runtime/include", "../../cuda_cccl/include"];
        Some(Self {
            _builtins: toolkit::open_library(&folder.join(format!("libnvrtc-builtins.so.{major}.{minor}"))),
            release: format!("{major}.{minor}"),
            include_dirs: headers.map(|path| folder.join(path)).into_iter().filter(|path| path.is_dir()).collect(),
            library,
        })
    }

    /// # Safety
    /// `F` is the signature that nvrtc.h gives `name`.
    unsafe fn function<F>(&self, name: &str) -> Result<Symbol<'_, F>, String> {
        // SAFETY: the caller's promise.
        unsafe { self.library.get(name) }.map_err(|error| format!("NVRTC {} is unusable: {error}", self.release))
    }

    /// Calls `{getter}Size` and then `getter`.
    ///
    /// # Safety
    /// `program` is alive, and the two functions take it and a pointer to a size, or to that many bytes.
    unsafe fn output(&self, program: Program, getter: &str) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        unsafe {
            self.function::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(&format!("{getter}Size"))?(
                program, &mut size,
            );
            let mut bytes = vec![0u8; size];
            if size > 0 {
                self.function::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(getter)?(program, bytes.as_mut_ptr());
            }
            Ok(bytes)
        }
    }

    /// `names` are C++ expressions, each of which names a kernel. The error is the compiler's log.
    pub fn compile(&self, text: &str, names: &[String], flags: Vec<String>) -> Result<Built, String> {
        let flags = c_texts(flags.into_iter().chain(self.include_dirs.iter().map(|dir| format!("-I{dir}"))))?;
        let (text, names) = (c_texts([text.to_owned()])?, c_texts(names.to_vec())?);
        let mut program = null_mut();
        type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
        // SAFETY: these are the signatures in nvrtc.h. The text ends in NUL, and the program is destroyed only here.
        unsafe {
            let destroy = self.function::<unsafe extern "C" fn(*mut Program) -> c_int>("nvrtcDestroyProgram")?;
            if self.function::<Create>("nvrtcCreateProgram")?(
                &mut program,
                text[0].as_ptr(),
                c"the plan".as_ptr(),
                0,
                null(),
                null(),
            ) != 0
            {
                return Err("NVRTC could not take the source".into());
            }
            let built = self.build(program, &names, &flags);
            destroy(&mut program);
            built
        }
    }

    /// # Safety
    /// `program` is alive, and has not been compiled.
    unsafe fn build(&self, program: Program, names: &[CString], flags: &[CString]) -> Result<Built, String> {
        type Lower = unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> c_int;
        let flags = Vec::from_iter(flags.iter().map(|flag| flag.as_ptr()));
        // SAFETY: these are the signatures in nvrtc.h. Every text ends in NUL and outlives its call, and a lowered name
        // is copied while its program is alive.
        unsafe {
            let add =
                self.function::<unsafe extern "C" fn(Program, *const c_char) -> c_int>("nvrtcAddNameExpression")?;
            let compile =
                self.function::<unsafe extern "C" fn(Program, c_int, Texts) -> c_int>("nvrtcCompileProgram")?;
            let lower = self.function::<Lower>("nvrtcGetLoweredName")?;
            names.iter().for_each(|name| _ = add(program, name.as_ptr()));
            let status = compile(program, flags.len() as c_int, flags.as_ptr());
            let log = String::from_utf8_lossy(&self.output(program, "nvrtcGetProgramLog")?).replace('\0', "");
            if status != 0 {
                return Err(if log.trim().is_empty() { format!("NVRTC failed with error {status}") } else { log });
            }
            let symbol = |name: &CString| {
                let mut lowered = null();
                match lower(program, name.as_ptr(), &mut lowered) {
                    0 => Ok(CStr::from_ptr(lowered).to_string_lossy().into_owned()),
                    _ => Err(format!("NVRTC gave no symbol for {}", name.to_string_lossy())),
                }
            };
            let symbols = names.iter().map(symbol).collect::<Result<_, _>>()?;
            Ok(Built { cubin: self.output(program, "nvrtcGetCUBIN")?, symbols, log })
        }
    }
}

//! NVIDIA's cuBLASLt, where it is installed. Its matrices are column by column, so to it a [`Gemm`] is the transposed
//! weights times the input: the one layout that it has in every format.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{from_ref, null_mut};

use cudarc::driver::sys::CUstream;
use libloading::Library;

use super::memory::address;
use crate::measure::backend::{Algorithm, Element, Error, Gemm, MatrixLibrary, Result, toolkit};

// The constants of cublas_api.h and cublasLt.h.
const INVALID_VALUE: c_int = 7;
const ARCH_MISMATCH: c_int = 8;
const NOT_SUPPORTED: c_int = 15;
const COMPUTE_32F: c_int = 68;
const COMPUTE_32I: c_int = 72;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const DESC_TRANSA: c_int = 3;
const DESC_SCALE_POINTERS: [c_int; 2] = [17, 18];
const DESC_FAST_ACCUM: c_int = 25;
const DESC_SCALE_MODES: [c_int; 2] = [31, 32];
const OP_T: i32 = 1;
const SCALE_VEC16_UE4M3: i32 = 1;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;
const PREF_REDUCTION_SCHEME_MASK: c_int = 3;
const REDUCTION_IN_COMPUTE_TYPE: u32 = 2;

type Handle = *mut c_void;
type Data = *const c_void;
type Destroy = unsafe extern "C" fn(Handle) -> c_int;
type SetAttribute = unsafe extern "C" fn(Handle, c_int, Data, usize) -> c_int;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    state: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

macro_rules! functions {
    ($($field:ident = $symbol:literal: $type:ty),* $(,)?) => {
        struct Functions {
            $($field: $type),*
        }

        impl Functions {
            fn of(library: &'static Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: these are the signatures in cublasLt.h, and the library is never unloaded.
                unsafe { Ok(Self { $($field: *library.get($symbol)?),* }) }
            }
        }
    };
}

functions! {
    create = "cublasLtCreate": unsafe extern "C" fn(*mut Handle) -> c_int,
    version = "cublasLtGetVersion": unsafe extern "C" fn() -> usize,
    status_text = "cublasLtGetStatusString": unsafe extern "C" fn(c_int) -> *const c_char,
    create_layout = "cublasLtMatrixLayoutCreate": unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> c_int,
    destroy_layout = "cublasLtMatrixLayoutDestroy": Destroy,
    create_operation = "cublasLtMatmulDescCreate": unsafe extern "C" fn(*mut Handle, c_int, c_int) -> c_int,
    set_operation = "cublasLtMatmulDescSetAttribute": SetAttribute,
    destroy_operation = "cublasLtMatmulDescDestroy": Destroy,
    create_preference = "cublasLtMatmulPreferenceCreate": unsafe extern "C" fn(*mut Handle) -> c_int,
    set_preference = "cublasLtMatmulPreferenceSetAttribute": SetAttribute,
    destroy_preference = "cublasLtMatmulPreferenceDestroy": Destroy,
    heuristics = "cublasLtMatmulAlgoGetHeuristic": unsafe extern "C" fn(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Heuristic, *mut c_int,
    ) -> c_int,
    multiply = "cublasLtMatmul": unsafe extern "C" fn(
        Handle, Handle, Data, u64, Handle, u64, Handle, Data, u64, Handle, u64, Handle, *const [u64; 8], u64, usize,
        CUstream,
    ) -> c_int,
}

/// One of the library's descriptions, which lie in the host's memory.
struct Descriptor(Handle, Destroy);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is the matching function, and nothing else holds the handle.
        unsafe { self.1(self.0) };
    }
}

pub(super) struct CublasLt {
    call: Functions,
    /// It lasts as long as the process.
    handle: Handle,
    description: String,
}

/// As a `cudaDataType`.
fn data_type(element: Element) -> c_int {
    match element {
        Element::F32 => 0,
        Element::F16 => 2,
        Element::I8 => 3,
        Element::I32 => 10,
        Element::Bf16 => 14,
        Element::E4m3 => 28,
        Element::E2m1 => 33,
    }
}

impl CublasLt {
    /// The newest one that a driver of this major version can run. The context is bound.
    pub(super) fn load(driver_major: u32) -> Result<Self> {
        let missing = || {
            Error::Unsupported(format!(
                "cuBLASLt was not found for this driver, which takes CUDA {driver_major} or older: activate a Python \
                 environment that has PyTorch, install the CUDA toolkit, or put its folder in LD_LIBRARY_PATH"
            ))
        };
        let (library, path) = toolkit::load_library("libcublasLt.so", driver_major).ok_or_else(missing)?;
        let call = Functions::of(Box::leak(Box::new(library)))
            .map_err(|error| Error::Unsupported(format!("{path} is unusable: {error}")))?;
        let mut handle = null_mut();
        // SAFETY: the context is bound, and `handle` outlives the call.
        let (version, status) = unsafe { ((call.version)(), (call.create)(&mut handle)) };
        let description = format!("cuBLASLt {}.{}.{} ({path})", version / 10_000, version / 100 % 100, version % 100);
        let loaded = Self { call, handle, description };
        loaded.check("starting", status).map(|()| loaded)
    }

    fn check(&self, doing: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static text for any status.
        let text = unsafe { CStr::from_ptr((self.call.status_text)(status)) }.to_string_lossy();
        let message = format!("cuBLASLt failed in {doing}: {text}");
        Err(match status {
            // An older library calls a type that it does not know an invalid value.
            INVALID_VALUE | ARCH_MISMATCH | NOT_SUPPORTED => Error::Unsupported(message),
            _ => Error::Failed(message),
        })
    }

    fn descriptor(&self, destroy: Destroy, create: impl FnOnce(*mut Handle) -> c_int) -> Result<Descriptor> {
        let mut handle = null_mut();
        self.check("describing a product", create(&mut handle)).map(|()| Descriptor(handle, destroy))
    }

    fn set<T>(&self, set: SetAttribute, of: &Descriptor, attribute: c_int, value: T) -> Result<()> {
        // SAFETY: the library copies as many bytes as it is told, and refuses a size that is not the attribute's.
        self.check("describing a product", unsafe { set(of.0, attribute, from_ref(&value).cast(), size_of::<T>()) })
    }

    /// The operation, and the layouts of the weights, the input and the output.
    fn describe_product(&self, gemm: &Gemm) -> Result<[Descriptor; 4]> {
        let (call, [m, n, k]) = (&self.call, gemm.shape);
        let (compute, factors) = match gemm.operand {
            Element::I8 => (COMPUTE_32I, Element::I32),
            Element::F32 => (COMPUTE_32F_FAST_TF32, Element::F32),
            _ => (COMPUTE_32F, Element::F32),
        };
        // SAFETY: it only writes the new handle.
        let create = |new| unsafe { (call.create_operation)(new, compute, data_type(factors)) };
        let operation = self.descriptor(call.destroy_operation, create)?;
        self.set(call.set_operation, &operation, DESC_TRANSA, OP_T)?;
        if gemm.operand == Element::E4m3 {
            self.set(call.set_operation, &operation, DESC_FAST_ACCUM, 1i8)?;
        }
        for (side, scales) in [&gemm.weights, &gemm.input].into_iter().flat_map(|it| &it.scales).enumerate() {
            self.set(call.set_operation, &operation, DESC_SCALE_MODES[side], SCALE_VEC16_UE4M3)?;
            self.set(call.set_operation, &operation, DESC_SCALE_POINTERS[side], address(scales)?)?;
        }
        let layout = |element: Element, length: u32, count: u32| {
            let pitch = (8 * element.row_bytes(length) / element.bits()) as i64;
            // SAFETY: it only writes the new handle.
            let create =
                |new| unsafe { (call.create_layout)(new, data_type(element), length.into(), count.into(), pitch) };
            self.descriptor(call.destroy_layout, create)
        };
        Ok([operation, layout(gemm.operand, k, n)?, layout(gemm.operand, k, m)?, layout(gemm.operand.product(), n, m)?])
    }

    pub(super) fn multiply(&self, gemm: &Gemm, stream: CUstream) -> Result<()> {
        let [operation, a, b, d] = &self.describe_product(gemm)?;
        let [one, zero] = [if gemm.operand == Element::I8 { 1 } else { 1f32.to_bits() }, 0];
        let (weights, input, output) =
            (address(&gemm.weights.values)?, address(&gemm.input.values)?, address(&gemm.output)?);
        let (workspace, workspace_bytes) = (address(&gemm.workspace)?, gemm.workspace.bytes() as usize);
        // SAFETY: whoever makes a `Gemm` gives it slices that hold its shape, and they live until the batch has ended.
        // The factors and the descriptors are read during the call.
        let status = unsafe {
            let (alpha, beta, algorithm) = (from_ref(&one).cast(), from_ref(&zero).cast(), &gemm.algorithm.0);
            (self.call.multiply)(
                self.handle,
                operation.0,
                alpha,
                weights,
                a.0,
                input,
                b.0,
                beta,
                output,
                d.0,
                output,
                d.0,
                algorithm,
                workspace,
                workspace_bytes,
                stream,
            )
        };
        self.check("a product", status)
    }
}

impl MatrixLibrary for CublasLt {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn algorithms(&self, gemm: &Gemm, most: usize) -> Result<Vec<Algorithm>> {
        let (call, mut found, mut count) = (&self.call, vec![Heuristic::default(); most], 0);
        let asked = self.describe_product(gemm).and_then(|[operation, a, b, d]| {
            // SAFETY: it only writes the new handle.
            let wish = self.descriptor(call.destroy_preference, |new| unsafe { (call.create_preference)(new) })?;
            self.set(call.set_preference, &wish, PREF_MAX_WORKSPACE_BYTES, gemm.workspace.bytes())?;
            // The other schemes round partial sums to the output's type, so that no product would be exact.
            self.set(call.set_preference, &wish, PREF_REDUCTION_SCHEME_MASK, REDUCTION_IN_COMPUTE_TYPE)?;
            let (most, results) = (most as c_int, found.as_mut_ptr());
            // SAFETY: the descriptors are alive, and there is room for `most` results.
            self.check("choosing an algorithm", unsafe {
                (call.heuristics)(self.handle, operation.0, a.0, b.0, d.0, d.0, wish.0, most, results, &mut count)
            })
        });
        found.truncate(count as usize);
        found.retain(|it| it.state == 0);
        match asked {
            Err(Error::Failed(cause)) => Err(Error::Failed(cause)),
            Ok(()) if !found.is_empty() => Ok(found.iter().map(|it| Algorithm(it.algorithm)).collect()),
            _ => Err(Error::Unsupported(format!(
                "this cuBLASLt has no kernel for that format and shape on this device{}",
                match gemm.operand {
                    Element::E4m3 => ": fp8 needs sm_89 or later, and an N and a K that are multiples of 16",
                    Element::E2m1 =>
                        ": nvfp4 needs Blackwell, cuBLASLt 12.8, and an N and a K that are multiples of 32",
                    _ => "",
                }
            ))),
        }
    }
}

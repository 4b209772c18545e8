//! From a configuration's sources to kernels that can be launched, each held against the plan's arguments. It needs
//! no open device, and builds many configurations at once.

mod cache;
mod compilers;
mod parameters;
mod shader;

use std::sync::Arc;

use self::compilers::Compilers;
use self::parameters::Signature;
use crate::base::model::{
    Failure, Job, KernelCode, LaunchShape, Reference, SourceFile, SourceKind, Sources, UserKernel,
};
use crate::measure::backend::{Kernel, KernelSource, Scalar};
use crate::results::record::ToolVersion;

/// Why a configuration has no figure. Past its first line, `reason` quotes a compiler or a program.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub failure: Failure,
    pub reason: String,
}

impl Failure {
    pub(super) fn because(self, reason: impl Into<String>) -> Refusal {
        Refusal { failure: self, reason: reason.into() }
    }
}

/// One of the things that a launch is given.
#[derive(Clone)]
pub enum Slot {
    /// By its place among the kernel's buffers.
    Buffer(usize),
    Scalar(Scalar),
    /// A buffer that holds scalars.
    Uniform(Vec<u8>),
}

#[derive(Clone)]
pub struct Routine {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// Of a shader. CUDA's driver tells that of its kernels.
    pub static_shared_bytes: Option<u64>,
    pub slots: Vec<Slot>,
    /// Equal for two routines that are the same code.
    pub identity: String,
}

#[derive(Clone)]
pub struct Built {
    pub routine: Routine,
    /// If the reference is a kernel.
    pub reference: Option<Routine>,
    pub compilers: Vec<ToolVersion>,
}

/// The bytes that the driver loads, and what they say of each kernel that was asked for.
struct Module {
    image: Arc<[u8]>,
    signatures: Vec<Signature>,
    compiler: Option<ToolVersion>,
}

pub struct Builder<'a> {
    sources: &'a Sources,
    /// Without a device, `.cu` files are not compiled.
    compilers: Option<Compilers<'a>>,
}

impl<'a> Builder<'a> {
    pub fn new(sources: &'a Sources, job: &'a Job) -> Self {
        Self { sources, compilers: Some(Compilers::new(sources, job)) }
    }

    pub fn without_device(sources: &'a Sources) -> Self {
        Self { sources, compilers: None }
    }

    fn source(&self, code: &KernelCode) -> Result<&'a SourceFile, Refusal> {
        self.sources.get(&code.file).ok_or_else(|| Failure::Refused.because(format!("the run has lost {}", code.file)))
    }

    /// `codes` are all in one file, with the same options.
    fn module(&self, codes: &[&KernelCode], kernel: &UserKernel) -> Result<Module, Refusal> {
        let (first, source) = (codes[0], self.source(codes[0])?.bytes());
        if let (SourceKind::Cuda, Some(compilers)) = (first.kind(), &self.compilers) {
            return compilers.compile(codes, &kernel.defines).map_err(|log| Failure::NotCompiled.because(log));
        }
        let signatures = codes.iter().map(|code| Signature::in_module(&source, code)).collect::<Result<_, _>>()?;
        let ending: &[u8] = if first.kind() == SourceKind::Ptx { b"\0" } else { b"" };
        Ok(Module { image: [&source, ending].concat().into(), signatures, compiler: None })
    }

    pub fn build(&self, kernel: &UserKernel) -> Result<Built, Refusal> {
        let mut planned = vec![(&kernel.code, &kernel.launch)];
        if let Some(Reference::Kernel { code, launch, .. }) = &kernel.reference {
            planned.push((code, launch));
        }
        let (mut routines, mut compilers) = (Vec::new(), Vec::new());
        if kernel.code.kind() == SourceKind::Wgsl {
            let texts = planned.iter().map(|(code, _)| self.source(code)).collect::<Result<Vec<_>, _>>()?;
            routines = shader::routines(&planned, &texts, kernel)?;
        } else {
            for unit in planned.chunk_by(|(a, _), (b, _)| (&a.file, &a.build) == (&b.file, &b.build)) {
                let module = self.module(&Vec::from_iter(unit.iter().map(|(code, _)| *code)), kernel)?;
                for ((code, launch), signature) in unit.iter().zip(&module.signatures) {
                    routines.push(cuda_routine(&module.image, signature, code, launch, kernel)?);
                }
                compilers.extend(module.compiler);
            }
        }
        let routine = routines.remove(0);
        Ok(Built { routine, reference: routines.pop(), compilers })
    }
}

fn cuda_routine(
    image: &Arc<[u8]>,
    signature: &Signature,
    code: &KernelCode,
    launch: &LaunchShape,
    kernel: &UserKernel,
) -> Result<Routine, Refusal> {
    let slots = signature.slots(&kernel.args);
    let slots =
        slots.map_err(|why| Failure::Refused.because(format!("the plan does not fit {}: {why}", code.title())))?;
    let source = KernelSource { name: signature.symbol.clone(), image: Some(image.clone()), ..KernelSource::default() };
    Ok(Routine {
        kernel: Kernel::new(source),
        grid: launch.grid,
        block: launch.block.unwrap_or([1; 3]),
        dynamic_shared_bytes: launch.shared_bytes,
        static_shared_bytes: None,
        slots,
        identity: format!("{} {}", signature.symbol, crate::tools::codeobj::sha256(image)),
    })
}

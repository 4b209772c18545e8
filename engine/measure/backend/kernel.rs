//! A kernel and its source in each language that has it. Built-in kernels and those made at run time are one type.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::{Launch, Result};
use crate::base::model::Arch;

/// A handle to a source that no longer changes. Two handles are equal only if one is a clone of the other, so a cache
/// never confuses two kernels that have one name.
#[derive(Clone)]
pub struct Kernel(Arc<KernelSource>);

/// The same work in up to three languages. Each takes the arguments of a [`Launch`].
#[derive(Default)]
pub struct KernelSource {
    /// Shown in messages, and the entry point in the PTX.
    pub name: String,
    /// The modules that hold it. The first that fits the device is loaded.
    pub ptx: Vec<Ptx>,
    /// A user's CUBIN, or PTX that ends in NUL, in the place of `ptx`. The driver decides whether it fits the device.
    pub image: Option<Arc<[u8]>>,
    pub shader: Option<Shader>,
    pub cpu: Option<fn(&Launch) -> Result<()>>,
}

/// Which of a kernel's sources a device runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Ptx,
    Shader,
    /// A Rust function, on the host's cores.
    Host,
}

pub enum Shader {
    Wgsl(Wgsl),
    /// For what WGSL lacks. The entry point is `main`, and the code fixes the workgroup size. It reaches the driver
    /// unvalidated, so it must come from a compiler that we trust.
    Spirv {
        bytes: Cow<'static, [u8]>,
        needs: Vec<ShaderFeature>,
    },
}

pub struct Wgsl {
    pub text: String,
    pub entry: String,
    /// Whether a launch sets those of the overrides `threads`, `threads_y`, `threads_z` and `shared_bytes` that the
    /// shader declares. Otherwise, or if it declares no `threads`, it fixes its own workgroup size.
    pub is_sized_by_launch: bool,
    /// Values for the shader's other overrides.
    pub constants: Vec<(String, f64)>,
    /// Whether it checks its own bounds and ends its own loops. If so wgpu adds no checks, which would be timed too.
    pub trusted: bool,
}

/// What a SPIR-V shader asks of a device beyond Vulkan's core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShaderFeature {
    Float64,
    /// A cycle counter for each subgroup.
    SubgroupClock,
    /// One timer for the whole device.
    DeviceClock,
    /// 64-bit pointers. After its scalars, the shader gets the address of each `Role::Input` buffer, which must be
    /// `Memory::Addressable` or the host's.
    BufferAddress,
    Matrices(Matrices),
}

/// A cooperative matrix product of a subgroup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Matrices {
    /// M, N and K.
    pub shape: [u32; 3],
    pub operand: Element,
    pub accumulator: Element,
}

/// The type of a matrix's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    E4m3,
    E2m1,
    F32,
    I8,
    I32,
}

/// A PTX module, which may hold several kernels.
pub struct Ptx {
    pub name: String,
    pub text: Cow<'static, str>,
}

/// The [`Ptx`] of this name in `kernels/ptx`.
#[macro_export]
#[doc(hidden)]
macro_rules! ptx {
    ($name:literal) => {
        $crate::measure::backend::Ptx {
            name: $name.into(),
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", $name, ".ptx")).into(),
        }
    };
}

impl Ptx {
    fn directive(&self, name: &str) -> &str {
        self.text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
    }

    pub fn target(&self) -> Option<Arch> {
        self.directive(".target").parse().ok()
    }

    /// The version of the PTX language, such as `8.2`.
    pub fn version(&self) -> &str {
        self.directive(".version")
    }

    pub fn runs_on(&self, sm: u32) -> bool {
        self.target().is_some_and(|target| target.runs_on(sm))
    }
}

impl Wgsl {
    /// One of our own shaders, from the parts of its text.
    pub fn built_in(parts: &[&str], entry: &str) -> Self {
        Self {
            text: parts.concat(),
            entry: entry.into(),
            is_sized_by_launch: true,
            constants: Vec::new(),
            trusted: true,
        }
    }
}

impl Shader {
    /// One of the files in `shaders/spirv`.
    pub fn spirv(bytes: &'static [u8], needs: &[ShaderFeature]) -> Self {
        Self::Spirv { bytes: bytes.into(), needs: needs.into() }
    }
}

impl KernelSource {
    pub fn is_written_in(&self, language: Language) -> bool {
        match language {
            Language::Ptx => !self.ptx.is_empty() || self.image.is_some(),
            Language::Shader => self.shader.is_some(),
            Language::Host => self.cpu.is_some(),
        }
    }

    /// The module for an architecture, or what the architecture lacks.
    pub fn ptx_for(&self, sm: u32) -> std::result::Result<&Ptx, String> {
        self.ptx.iter().find(|ptx| ptx.runs_on(sm)).ok_or_else(|| {
            let targets: Vec<_> = self.ptx.iter().filter_map(Ptx::target).map(|arch| arch.range()).collect();
            match targets.is_empty() {
                true => format!("{} is not a CUDA kernel", self.name),
                false => format!("the instruction needs {}, and this is sm_{sm}", targets.join(" or ")),
            }
        })
    }
}

impl Kernel {
    pub fn new(source: KernelSource) -> Self {
        Self(Arc::new(source))
    }

    /// A kernel that exists only as PTX.
    pub fn of_ptx(name: impl Into<String>, ptx: Vec<Ptx>) -> Self {
        Self::new(KernelSource { name: name.into(), ptx, ..KernelSource::default() })
    }

    /// A kernel that exists only as a shader.
    pub fn of_shader(name: impl Into<String>, shader: Shader) -> Self {
        Self::new(KernelSource { name: name.into(), shader: Some(shader), ..KernelSource::default() })
    }
}

impl Deref for Kernel {
    type Target = KernelSource;

    fn deref(&self) -> &KernelSource {
        &self.0
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

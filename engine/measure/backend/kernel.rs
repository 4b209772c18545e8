//! One kernel, in each language that has it.

use super::{Launch, Result};
use crate::base::model::Arch;

pub struct Kernel {
    /// Unique, and its entry point in the PTX.
    pub name: &'static str,
    /// The modules that hold it. The first that fits the device is loaded.
    pub ptx: &'static [Ptx],
    pub shader: Option<Shader>,
    pub cpu: Option<fn(&Launch) -> Result<()>>,
}

pub enum Shader {
    /// The parts are joined. The shader declares `override threads: u32`, which the launch sets.
    Wgsl { parts: &'static [&'static str], entry: &'static str, constants: &'static [(&'static str, f64)] },
    /// For what WGSL lacks. Its entry point is `main`, and its workgroup size is its own.
    Spirv { bytes: &'static [u8], needs: &'static [Needs] },
}

/// What a SPIR-V shader asks of a device beyond Vulkan's core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Float64,
    /// A cycle counter for each subgroup.
    SubgroupClock,
    /// One timer for the whole device.
    DeviceClock,
    Matrices(Matrices),
}

/// A cooperative matrix product of a subgroup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Matrices {
    /// M, N and K.
    pub shape: [u32; 3],
    pub operand: Scalar,
    pub accumulator: Scalar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    F16,
    Bf16,
    E4m3,
    F32,
    I8,
    I32,
}

/// A module generated from `kernels/`.
pub struct Ptx {
    pub name: &'static str,
    pub text: &'static str,
}

/// The [`Ptx`] of this name.
#[macro_export]
#[doc(hidden)]
macro_rules! ptx {
    ($name:literal) => {
        $crate::measure::backend::Ptx {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", $name, ".ptx")),
        }
    };
}

impl Ptx {
    fn directive(&self, name: &str) -> &'static str {
        self.text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
    }

    pub fn target(&self) -> Option<Arch> {
        self.directive(".target").parse().ok()
    }

    /// The version of the PTX language, such as `8.2`.
    pub fn version(&self) -> &'static str {
        self.directive(".version")
    }

    pub fn runs_on(&self, sm: u32) -> bool {
        self.target().is_some_and(|target| target.runs_on(sm))
    }
}

impl Kernel {
    /// The module for an architecture, or what the architecture lacks.
    pub fn ptx_for(&self, sm: u32) -> std::result::Result<&'static Ptx, String> {
        self.ptx.iter().find(|ptx| ptx.runs_on(sm)).ok_or_else(|| {
            let targets: Vec<_> = self.ptx.iter().filter_map(Ptx::target).map(|arch| arch.range()).collect();
            match targets.is_empty() {
                true => format!("{} is not a CUDA kernel", self.name),
                false => format!("the instruction needs {}, and this is sm_{sm}", targets.join(" or ")),
            }
        })
    }
}

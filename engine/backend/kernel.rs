//! One kernel, in each language that has it.

use std::fmt;
use std::str::FromStr;

use super::{Launch, Result};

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
        $crate::backend::Ptx {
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

/// A CUDA architecture, such as `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arch {
    pub sm: u32,
    /// `a` for this architecture alone, `f` for its family.
    pub suffix: Option<char>,
}

impl Arch {
    /// Whether PTX for this target can be compiled for a device.
    pub fn runs_on(self, sm: u32) -> bool {
        match self.suffix {
            Some('a') => sm == self.sm,
            Some(_) => sm >= self.sm && sm / 10 == self.sm / 10,
            None => sm >= self.sm,
        }
    }

    fn range(self) -> String {
        if self.suffix.is_some() { self.to_string() } else { format!("{self} or later") }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let rest = lower.trim_start_matches("sm").trim_start_matches('_');
        let suffix = rest.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let sm = rest.trim_end_matches(['a', 'f']).replace('.', "").parse().ok().filter(|sm| (10..1000).contains(sm));
        sm.map(|sm| Self { sm, suffix }).ok_or_else(|| format!("\"{text}\" is not an architecture such as sm_121a"))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.sm, self.suffix.map(String::from).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_narrows_where_ptx_runs() {
        let runs = |target: &str, sm| target.parse::<Arch>().unwrap().runs_on(sm);
        assert!(runs("sm_75", 121) && !runs("sm_80", 75));
        assert!(runs("sm_90a", 90) && !runs("sm_90a", 100));
        assert!(runs("sm_120f", 121) && !runs("sm_100f", 120));
        assert!("gfx1151".parse::<Arch>().is_err());
    }
}

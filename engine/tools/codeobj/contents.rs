//! What is known of a file's GPU code. What is unknown is `None`.

use std::sync::Arc;

use serde::Serialize;

use super::codec::Codec;
use super::{Problem, Target, Version};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents {
    pub objects: Vec<Object>,
    /// Problems in the containers. Each object has a list of its own.
    pub problems: Vec<Problem>,
}

impl Contents {
    pub(super) fn append(&mut self, mut more: Self) {
        self.objects.append(&mut more.objects);
        more.problems.into_iter().for_each(|problem| problem.add_to(&mut self.problems));
    }

    /// Turns `module` into the module's index. During the reading it is a flag: 1 for the first object of a module.
    pub(super) fn number_modules(&mut self) {
        let mut begun = 0;
        for object in &mut self.objects {
            begun += object.module;
            object.module = begun.saturating_sub(1);
        }
    }

    pub fn modules(&self) -> impl Iterator<Item = &[Object]> {
        self.objects.chunk_by(|one, next| one.module == next.module)
    }

    /// What was not read, and where a container and its payload disagree, in words.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let of_object = |object: &Object| {
            let mismatch = object.target_mismatch.iter().map(|outer| {
                format!(
                    "target mismatch: the {} at {:#x} is marked as {outer} in its container",
                    object.label(),
                    object.offset
                )
            });
            let problems =
                object.problems.iter().map(|problem| format!("the {} is partial, {problem}", object.label()));
            mismatch.chain(problems).collect::<Vec<_>>()
        };
        self.problems.iter().map(Problem::to_string).chain(self.objects.iter().flat_map(of_object))
    }

    pub fn coverage(&self) -> Coverage {
        Coverage::of(self.problems.is_empty() && self.objects.iter().all(|object| object.problems.is_empty()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Cubin,
    Ptx,
    Amdgpu,
    /// What a linker has yet to compile: NVIDIA's LTO-IR, LLVM bitcode or SPIR-V. Its kernels are not read.
    Ir,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    Complete,
    Partial,
}

impl Coverage {
    pub(super) fn of(complete: bool) -> Self {
        if complete { Self::Complete } else { Self::Partial }
    }
}

/// The code of one module for one target.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Object {
    pub kind: Kind,
    /// As the payload gives it, or else as its container does.
    pub target: Option<Target>,
    /// The target that its container gives, if that differs.
    pub target_mismatch: Option<Target>,
    /// The objects of one fatbin or bundle share this number. A driver loads one of them.
    pub module: usize,
    pub place: Arc<str>,
    pub offset: u64,
    /// The decoded stream that `offset` counts in; null for the file itself.
    pub offset_in: Option<Arc<str>>,
    pub compression: Option<Codec>,
    pub stored_bytes: u64,
    /// Its size once decoded.
    pub bytes: Option<u64>,
    pub sha256: Option<String>,
    /// The version of the PTX language.
    pub ptx_version: Option<Version>,
    /// The version of CUDA that built a CUBIN.
    pub toolkit: Option<Version>,
    pub coverage: Coverage,
    pub problems: Vec<Problem>,
    /// Not serialised here, since a report selects which of them to print.
    #[serde(skip)]
    pub kernels: Vec<Kernel>,
}

impl Object {
    /// As a message names it: `PTX 8.8 for sm_121`.
    pub(super) fn label(&self) -> String {
        let target = self.target.as_ref().map_or("an unknown target".to_owned(), Target::to_string);
        match (self.kind, self.ptx_version) {
            (Kind::Ptx, Some(version)) => format!("PTX {version} for {target}"),
            (kind, _) => format!("{kind} for {target}"),
        }
    }
}

/// What a payload says of itself.
#[derive(Default)]
pub(super) struct Parsed {
    pub target: Option<Target>,
    /// Whether its format can record the suffix of a target such as `sm_90a`.
    pub knows_suffix: bool,
    pub ptx_version: Option<Version>,
    pub toolkit: Option<Version>,
    pub kernels: Vec<Kernel>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Kernel {
    /// Mangled.
    pub name: String,
    /// For each thread. On AMD, the vector registers.
    pub registers: Option<u32>,
    /// PTX declares as many as it likes, and the driver's compiler decides how many are used.
    pub registers_virtual: bool,
    /// Static, for each block. On AMD, the LDS.
    pub shared_bytes: Option<u64>,
    /// How much of `shared_bytes` is the driver's own.
    pub reserved_shared_bytes: u32,
    /// For each thread.
    pub stack_bytes: Option<u64>,
    /// In a CUBIN, the instructions that spill or refill. On AMD, the vector registers that are spilled.
    pub spills: Option<u32>,
    pub barriers: Option<u32>,
    /// Its own bound on the threads of a block.
    pub max_threads: Option<u32>,
    pub param_bytes: Option<u32>,
    pub params: Vec<Param>,
    #[serde(flatten)]
    pub amd: Option<Box<Amd>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Param {
    pub offset: Option<u32>,
    pub size: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Amd {
    pub scalar_registers: Option<u32>,
    pub scalar_spills: Option<u32>,
    pub accumulator_registers: Option<u32>,
    pub wavefront_size: Option<u32>,
    /// Those that the runtime passes, after the kernel's own.
    pub hidden_params: Vec<Param>,
}

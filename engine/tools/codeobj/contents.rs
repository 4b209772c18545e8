//! What is known of a file's GPU code. What is unknown is `None`.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::{Problem, Target, Version};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents {
    pub objects: Vec<Object>,
    /// Problems in the containers. Each object has a list of its own.
    pub problems: Vec<Problem>,
}

pub(super) fn modules(objects: &[Object]) -> impl Iterator<Item = &[Object]> {
    objects.chunk_by(|one, next| one.module == next.module)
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
        modules(&self.objects)
    }

    /// The objects of each member of a wheel, or else all of them. A program loads each such library by itself.
    pub fn libraries(&self) -> impl Iterator<Item = &[Object]> {
        self.objects.chunk_by(|one, next| one.member == next.member)
    }

    /// Finds the modules that the device linker made, by the kernels that they share with its inputs.
    pub fn resolve_links(&mut self) {
        for library in self.objects.chunk_by_mut(|one, next| one.member == next.member) {
            let is_unlinked = |object: &Object| object.linkage == Linkage::Unlinked;
            let unlinked = modules(library).filter(|module| module.iter().any(is_unlinked));
            let names: HashSet<_> = unlinked.flatten().flat_map(|it| &it.kernels).map(|it| it.name.clone()).collect();
            let is_output = |module: &[Object]| {
                let mut kernels = module.iter().flat_map(|object| &object.kernels);
                !names.is_empty() && !module.iter().any(is_unlinked) && kernels.any(|it| names.contains(&it.name))
            };
            let has_output = modules(library).any(is_output);
            for module in library.chunk_by_mut(|one, next| one.module == next.module) {
                let linkage = match module.iter().any(is_unlinked) {
                    true if has_output => Linkage::LinkInput,
                    true => Linkage::Unlinked,
                    false if is_output(module) => Linkage::LinkOutput,
                    false => continue,
                };
                for object in module {
                    object.linkage = linkage;
                    object.kernels.retain(|_| linkage != Linkage::LinkInput);
                }
            }
        }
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Cubin,
    Ptx,
    Amdgpu,
    /// What a linker has yet to compile: NVIDIA's LTO-IR, LLVM bitcode or SPIR-V. Its kernels are not read.
    Ir,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

/// Code from `nvcc -rdc=true` must go through the device linker before a driver loads it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Linkage {
    /// It needs no linking.
    #[default]
    Whole,
    Unlinked,
    /// What the linker made. A driver that cannot run it links its inputs again, if each has PTX.
    LinkOutput,
    /// What that was made from. Its kernels are listed only with the output, which has their real resources.
    LinkInput,
}

/// The code of one module for one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub kind: Kind,
    /// As the payload gives it, or else as its container does.
    pub target: Option<Target>,
    /// The target that its container gives, if that differs.
    pub target_mismatch: Option<Target>,
    /// The objects of one fatbin or bundle share this number. A driver loads one of them.
    pub module: usize,
    /// The library or other file within a wheel that holds it.
    #[serde(default)]
    pub member: Option<Arc<str>>,
    #[serde(default)]
    pub linkage: Linkage,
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
    #[serde(skip_serializing)]
    pub kernels: Vec<Kernel>,
}

impl Object {
    /// Whether `place` ends in the section where nvcc keeps code for the device linker. PE keeps 8 bytes of its name.
    pub fn is_in_unlinked_section(place: &str) -> bool {
        place.rsplit('!').next().is_some_and(|section| section.starts_with("__nv_rel"))
    }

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
    pub is_unlinked: bool,
    pub ptx_version: Option<Version>,
    pub toolkit: Option<Version>,
    pub kernels: Vec<Kernel>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    pub offset: Option<u32>,
    pub size: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Amd {
    pub scalar_registers: Option<u32>,
    pub scalar_spills: Option<u32>,
    pub accumulator_registers: Option<u32>,
    pub wavefront_size: Option<u32>,
    /// Those that the runtime passes, after the kernel's own.
    pub hidden_params: Vec<Param>,
}

//! An AMDGPU code object, version 3 or later: an ELF file whose notes describe its kernels in MessagePack.

use object::LittleEndian as Le;
use object::elf;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::budget::{Budget, PARAM_COST};
use super::contents::{Amd, Param, Parsed};
use super::cubin::elf_header;
use super::{Kernel, Problem, Target};

const NT_AMDGPU_METADATA: u32 = 32;
/// Real metadata is 4 deep.
const MAX_DEPTH: usize = 32;

/// LLVM's `EF_AMDGPU_MACH` values from 0x20 on, without their `gfx`. A dash marks an unassigned value.
const PROCESSORS: &str = "600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 \
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a \
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950 \
    - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - - 1153 12-generic 1251 12-5-generic - - - 9-4-generic";

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args")]
    args: Option<Vec<Arg>>,
    #[serde(rename = ".vgpr_count")]
    vector_registers: Option<u32>,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: Option<u32>,
    #[serde(rename = ".agpr_count")]
    accumulator_registers: Option<u32>,
    #[serde(rename = ".vgpr_spill_count")]
    vector_spills: Option<u32>,
    #[serde(rename = ".sgpr_spill_count")]
    scalar_spills: Option<u32>,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: Option<u64>,
    #[serde(rename = ".private_segment_fixed_size")]
    stack_bytes: Option<u64>,
    #[serde(rename = ".kernarg_segment_size")]
    param_bytes: Option<u32>,
    #[serde(rename = ".wavefront_size")]
    wavefront_size: Option<u32>,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: Option<u32>,
}

#[derive(Deserialize)]
struct Arg {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: Box<str>,
}

impl From<KernelMetadata> for Kernel {
    fn from(kernel: KernelMetadata) -> Self {
        let params = |hidden: bool| {
            let args = kernel.args.iter().flatten().filter(|arg| arg.kind.starts_with("hidden_") == hidden);
            args.map(|arg| Param { offset: Some(arg.offset), size: Some(arg.size) }).collect()
        };
        Self {
            params: params(false),
            amd: Some(Box::new(Amd {
                scalar_registers: kernel.scalar_registers,
                scalar_spills: kernel.scalar_spills,
                accumulator_registers: kernel.accumulator_registers,
                wavefront_size: kernel.wavefront_size,
                hidden_params: params(true),
            })),
            name: kernel.name,
            registers: kernel.vector_registers,
            shared_bytes: kernel.shared_bytes,
            stack_bytes: kernel.stack_bytes,
            spills: kernel.vector_spills,
            max_threads: kernel.max_threads,
            param_bytes: kernel.param_bytes,
            ..Self::default()
        }
    }
}

fn target(flags: u32, abi_version: u8) -> Option<Target> {
    let processor = PROCESSORS.split(' ').nth((flags & 0xff).checked_sub(0x20)? as usize)?;
    // From code object 4 on, a feature is unsupported, either, off or on.
    let feature = |name: &str, shift: u32| match flags >> shift & 3 {
        2 if abi_version >= 2 => format!(":{name}-"),
        3 if abi_version >= 2 => format!(":{name}+"),
        _ => String::new(),
    };
    format!("gfx{processor}{}{}", feature("sramecc", 10), feature("xnack", 8)).parse().ok()
}

pub fn read(bytes: &[u8], budget: &Budget, parsed: &mut Parsed) -> Result<(), Problem> {
    let header = elf_header(bytes, elf::EM_AMDGPU)?;
    parsed.target = target(header.e_flags(Le).0, header.e_ident().abi_version);
    let damaged = |error| Problem::damaged(format!("its ELF tables or notes are damaged or cut short ({error})"));
    let sections = header.section_headers(Le, bytes).unwrap_or_else(|error| {
        parsed.problems.push(damaged(error).at(header.e_shoff(Le)));
        &[]
    });
    let in_sections = sections.iter().map(|section| (section.sh_offset(Le), section.notes(Le, bytes)));
    // Segments come first in the file, so they survive a truncation that loses the sections.
    let segments = if sections.is_empty() { header.program_headers(Le, bytes).map_err(damaged)? } else { &[] };
    let in_segments = segments.iter().map(|segment| (segment.p_offset(Le), segment.notes(Le, bytes)));
    let mut described = false;
    for (offset, notes) in in_sections.chain(in_segments) {
        let notes: Option<NoteIterator<_>> = notes.map_err(|error| damaged(error).at(offset))?;
        for note in notes.into_iter().flatten() {
            let note = note.map_err(|error| damaged(error).at(offset))?;
            budget.charge_reading(PARAM_COST + note.name_bytes().len() + note.desc().len())?;
            if note.name() == b"AMDGPU" && note.n_type(Le).0 == NT_AMDGPU_METADATA {
                described = true;
                let mut rest = note.desc();
                metadata(&mut rest, budget, parsed)
                    .map_err(|problem| problem.at((rest.as_ptr().addr() - bytes.as_ptr().addr()) as u64))?;
            }
        }
    }
    match described || !parsed.problems.is_empty() {
        true => Ok(()),
        false => Err(Problem::unsupported("it has no MessagePack note, as code objects before version 3 have not")),
    }
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    let error: String = error.to_string().chars().take(200).collect();
    Problem::damaged(format!("its metadata note is damaged ({error})"))
}

fn value<T: DeserializeOwned>(rest: &mut &[u8]) -> Result<T, Problem> {
    let mut reader = rmp_serde::Deserializer::new(rest);
    reader.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut reader).map_err(unreadable)
}

/// Reads one kernel at a time, so that each is charged to the budget, and is kept if a later one is damaged.
fn metadata(rest: &mut &[u8], budget: &Budget, parsed: &mut Parsed) -> Result<(), Problem> {
    for _ in 0..rmp::decode::read_map_len(rest).map_err(unreadable)? {
        match value::<String>(rest)?.as_str() {
            "amdhsa.kernels" => {
                for _ in 0..rmp::decode::read_array_len(rest).map_err(unreadable)? {
                    let described: KernelMetadata = value(rest)?;
                    budget.charge_reading(described.args.as_ref().map_or(0, Vec::len) * PARAM_COST)?;
                    let kernel = described.into();
                    budget.charge_kernel(&kernel)?;
                    parsed.kernels.push(kernel);
                }
            }
            // The metadata's target also covers processors that are newer than our table.
            "amdhsa.target" if parsed.target.is_none() => parsed.target = Target::in_triple(&value::<String>(rest)?),
            _ => value::<IgnoredAny>(rest).map(|_| ())?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_give_the_processor_and_its_features() {
        let name = |flags| target(flags, 3).map(|target| target.to_string());
        assert_eq!(name(0x4a).unwrap(), "gfx1151");
        assert_eq!(name(0xe3f).unwrap(), "gfx90a:sramecc+:xnack-");
        assert_eq!(name(0x55f).unwrap(), "gfx9-4-generic");
        assert_eq!([name(0x27), name(0x01), name(0xff)], [None, None, None]);
    }
}

//! A CUBIN: an ELF file whose `.nv.info` sections describe its kernels. There is no specification; the numbers are
//! those that `cuobjdump -elf` puts names to.

use std::collections::HashMap;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::budget::{Budget, PARAM_COST};
use super::contents::{Param, Parsed};
use super::span::{number, word};
use super::{Kernel, Problem, Target, Version};
use crate::base::model::Arch;

// In `.nv.info`, each with a symbol's index and a value.
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const REGISTERS: u8 = 0x2f;
// In `.nv.info.<kernel>`.
const MAX_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
const PARAM: u8 = 0x17;
const PARAM_BYTES: u8 = 0x19;
const TOOLKIT: u8 = 0x37;
/// Replaces `PARAM` where the parameters pass 4 KiB.
const WIDE_PARAM: u8 = 0x45;
const BARRIERS: u8 = 0x4c;
const ANNOTATIONS: u8 = 0x55;
// In `.nv.compat`.
const ARCH_SPECIFIC: u8 = 0x09;

/// In a symbol's `st_other`: a kernel, and not a device function.
const ENTRY: u8 = 0x10;
/// An annotation of an instruction.
const SPILL_OR_REFILL: u32 = 1;
/// From sm_90 on, the linker counts the driver's own shared memory into each kernel's section.
const RESERVED_SHARED_BYTES: u32 = 1024;

const WANTED_SECTIONS: [&[u8]; 4] = [b".nv.info", b".nv.shared", b".nv.compat", b".nv_debug.shared"];
const OUTSIDE: &str = "a section lies outside the CUBIN";

type Section = SectionHeader64<Le>;

/// The header of a 64-bit ELF file, as both vendors' code objects are.
pub fn elf_header(bytes: &[u8], machine: elf::Machine) -> Result<&FileHeader64<Le>, Problem> {
    let header = FileHeader64::<Le>::parse(bytes).ok().filter(|header| header.e_machine(Le) == machine);
    header.ok_or_else(|| match bytes.starts_with(b"\x7fELF\x01") {
        true => Problem::unsupported("it is 32-bit code"),
        false => Problem::damaged("it does not begin with the ELF header of a GPU's code"),
    })
}

pub fn read(bytes: &[u8], budget: &Budget, parsed: &mut Parsed) -> Result<(), Problem> {
    let header = elf_header(bytes, elf::EM_CUDA)?;
    let flags = header.e_flags(Le).0;
    let (sm, specific) = match header.e_ident().abi_version {
        ..8 => (flags & 0xff, flags & 0x800 != 0),
        _ => (flags >> 8 & 0xff, flags & 0x8 != 0),
    };
    let target = |specific: bool| Some(Target::Cuda(Arch { sm, suffix: specific.then_some('a') }));
    (parsed.target, parsed.knows_suffix) = (target(specific), header.e_ident().abi_version < 8);

    let tables = |error| {
        Problem::damaged(format!("its section or symbol table is damaged or cut short ({error})"))
            .at(header.e_shoff(Le))
    };
    let sections = header.sections(Le, bytes).map_err(tables)?;
    let mut cubin = Cubin { bytes, budget, by_name: HashMap::with_capacity(sections.len()) };
    for section in sections.iter() {
        let name = sections.section_name(Le, section).map_err(tables)?;
        budget.charge_reading(name.len())?;
        if WANTED_SECTIONS.iter().any(|start| name.starts_with(start)) {
            cubin.by_name.insert(name, section);
        } else if section.sh_type(Le) == elf::SHT_PROGBITS && section.data(Le, bytes).is_err() {
            Problem::damaged(OUTSIDE).at(section.sh_offset(Le)).add_to(&mut parsed.problems);
        }
    }
    // The program headers are only checked: they come last, so a truncation loses them, and a driver needs them.
    if header.program_headers(Le, bytes).is_err() {
        Problem::damaged("its program headers are cut short").at(header.e_phoff(Le)).add_to(&mut parsed.problems);
    }
    cubin.records(b".nv.compat", &mut parsed.problems, |attribute, value| {
        if attribute == ARCH_SPECIFIC {
            (parsed.target, parsed.knows_suffix) = (target(specific || value.first() == Some(&1)), true);
        }
    })?;
    let symbols = sections.symbols(Le, bytes, elf::SHT_SYMTAB).map_err(tables)?;
    let mut usage = HashMap::new();
    cubin.records(b".nv.info", &mut parsed.problems, |attribute, value| {
        if let (FRAME_SIZE | MIN_STACK_SIZE | REGISTERS, Some(symbol)) = (attribute, word(value, 0))
            && (symbol as usize) < symbols.len()
        {
            usage.insert((symbol as usize, attribute), word(value, 4));
        }
    })?;

    let linked = header.e_type(Le) != elf::ET_REL;
    parsed.is_unlinked = !linked;
    // Before linking, variables that several kernels may share are in no kernel's section.
    let shared_is_placed = linked || !cubin.by_name.contains_key(&b".nv_debug.shared"[..]);
    for (index, symbol) in symbols.enumerate() {
        if symbol.st_type() != elf::STT_FUNC || symbol.st_other().0 & ENTRY == 0 || symbol.is_undefined(Le) {
            continue;
        }
        let name = symbols.symbol_name(Le, symbol).map_err(tables)?;
        let text = symbols.symbol_section(Le, symbol, index).ok().flatten().and_then(|at| sections.section(at).ok());
        let used = |attribute| usage.get(&(index.0, attribute)).copied().flatten();
        let shared = cubin.by_name.get(&[b".nv.shared.", name].concat()[..]).map(|section| section.sh_size(Le));
        let has_reserve = linked && sm >= 90 && shared >= Some(RESERVED_SHARED_BYTES.into());
        let mut kernel = Kernel {
            name: String::from_utf8_lossy(name).into_owned(),
            // Older toolkits keep these two in the header of the kernel's code.
            registers: used(REGISTERS).or(text.map(|text| text.sh_info(Le) >> 24).filter(|count| *count > 0)),
            barriers: text.map(|text| (text.sh_flags(Le).0 >> 20 & 0x1f) as u32),
            shared_bytes: shared.or(shared_is_placed.then_some(0)),
            reserved_shared_bytes: if has_reserve { RESERVED_SHARED_BYTES } else { 0 },
            // With recursion the stack size is all ones.
            stack_bytes: used(MIN_STACK_SIZE).or(used(FRAME_SIZE)).filter(|bytes| *bytes != u32::MAX).map(u64::from),
            // Older toolkits do not mark spills, but a kernel with no stack frame has none.
            spills: used(FRAME_SIZE).filter(|bytes| *bytes == 0),
            ..Kernel::default()
        };
        budget.charge_kernel(&kernel)?;
        let described = cubin.describe(name, &mut kernel, parsed);
        parsed.kernels.push(kernel);
        described?;
    }
    Ok(())
}

struct Cubin<'a> {
    bytes: &'a [u8],
    budget: &'a Budget<'a>,
    by_name: HashMap<&'a [u8], &'a Section>,
}

impl Cubin<'_> {
    /// Visits each attribute and value in a section, and says whether there is one. Only a limit is an error.
    fn records(
        &self,
        name: &[u8],
        problems: &mut Vec<Problem>,
        mut visit: impl FnMut(u8, &[u8]),
    ) -> Result<bool, Problem> {
        let Some(section) = self.by_name.get(name) else { return Ok(false) };
        let mut damaged = |at: usize, reason| {
            Problem::damaged(reason).at(section.sh_offset(Le)).at(at as u64).add_to(problems);
            Ok(true)
        };
        let Ok(bytes) = section.data(Le, self.bytes) else { return damaged(0, OUTSIDE) };
        self.budget.charge_reading(bytes.len())?;
        let mut at = 0;
        while at < bytes.len() {
            let value = match bytes[at] {
                1..=3 => Some((at + 2, 2)),
                4 => number::<2>(bytes, at + 2).map(|length| (at + 4, length as usize)),
                _ => None,
            };
            let Some((start, value)) =
                value.and_then(|(start, length)| Some((start, bytes.get(start..start + length)?)))
            else {
                return damaged(at, "an attribute record is damaged");
            };
            visit(bytes[at + 1], value);
            at = start + value.len();
        }
        Ok(true)
    }

    /// Adds what the kernel's own section says.
    fn describe(&self, name: &[u8], kernel: &mut Kernel, parsed: &mut Parsed) -> Result<(), Problem> {
        let mut params = Vec::new();
        let found = self.records(&[b".nv.info.", name].concat(), &mut parsed.problems, |attribute, value| {
            let short = |at| number::<2>(value, at).map(|short| short as u32);
            match attribute {
                PARAM if value.len() >= 12 => params.push((short(4), short(6), word(value, 8).map(|bits| bits >> 18))),
                WIDE_PARAM if value.len() >= 12 => params.push((short(4), short(6), short(8))),
                PARAM_BYTES => kernel.param_bytes = short(0),
                BARRIERS => kernel.barriers = value.first().map(|count| (*count).into()),
                MAX_THREADS | REQUIRED_THREADS => {
                    kernel.max_threads = [0, 4, 8].iter().try_fold(1u32, |all, at| all.checked_mul(word(value, *at)?));
                }
                ANNOTATIONS => {
                    let spills = value.chunks_exact(8).filter(|pair| word(pair, 0) == Some(SPILL_OR_REFILL)).count();
                    kernel.spills = Some(kernel.spills.unwrap_or(0).saturating_add(spills as u32));
                }
                TOOLKIT => parsed.toolkit = word(value, 0).map(|tenths| Version(tenths / 10, tenths % 10)),
                _ => {}
            }
        })?;
        if !found {
            Problem::damaged("a kernel has no .nv.info section").add_to(&mut parsed.problems);
        } else if params.is_empty() {
            kernel.param_bytes.get_or_insert(0);
        }
        self.budget.charge_reading(params.len() * PARAM_COST)?;
        params.sort_unstable();
        kernel.params = params.into_iter().map(|(_, offset, size)| Param { offset, size }).collect();
        Ok(())
    }
}

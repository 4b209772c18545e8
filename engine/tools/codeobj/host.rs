//! The host's own files: ELF, PE and COFF, and static archives of them.

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use super::budget::RECORD_COST;
use super::payload::Payload;
use super::span::Span;
use super::walk::{Expect, Format, Walk};
use super::{Problem, bundle};

/// The sections that hold GPU code, by the first 8 bytes of their names, which is all that PE keeps.
const MODULE_SECTIONS: [&[u8]; 3] = [b".nv_fatb", b"__nv_rel", b".hip_fat"];
/// Data sections, where a program that loads GPU code itself keeps it as an array.
const DATA_SECTIONS: [&[u8]; 5] = [b".rodata", b".lrodata", b".rdata", b".data", b".ldata"];

struct Section<'a> {
    name: &'a [u8],
    start: u64,
    size: u64,
}

fn among(names: &[&[u8]], name: &[u8]) -> bool {
    names.iter().any(|start| name.starts_with(start))
}

impl<'a> Walk<'a, '_> {
    pub fn host(&mut self, span: &Span<'a>) -> Result<(), Problem> {
        let mut sections = match self.sections(span.bytes) {
            Ok(Some(sections)) => sections,
            Ok(None) => return self.modules(span, Expect::Anything),
            // The table is at the end of an ELF file, so it is the first thing that a cut download loses.
            Err(problem) => {
                self.add_problem(span, problem);
                return self.modules(span, Expect::Anything);
            }
        };
        sections.sort_by_key(|section| section.start);
        let (mut read_to, mut first_entry) = (0, true);
        for Section { name, start, size } in sections {
            let section = span.range(start, size).named(name);
            if start < read_to {
                self.add_problem(&section, Problem::damaged(format!("section {} overlaps another", section.place)));
            } else if section.len() < size {
                self.add_problem(&section, Problem::damaged(format!("section {} is cut short", section.place)));
            }
            // No byte is read twice, however many sections claim it.
            let unread = section.range(u64::saturating_sub(read_to, start), u64::MAX);
            read_to = read_to.max(start.saturating_add(size));
            if let Some(id) = name.strip_prefix(bundle::MAGIC) {
                if let Some(payload) = bundle::entry(id, unread, size) {
                    self.add(Payload { begins_module: std::mem::take(&mut first_entry), ..payload })?;
                }
            } else {
                let expect = if among(&MODULE_SECTIONS, name) { Expect::Modules } else { Expect::Anything };
                self.modules(&unread, expect).map_err(|problem| problem.at(start))?;
            }
        }
        Ok(())
    }

    /// The sections that may hold GPU code; `None` if the file has no section table.
    fn sections(&self, bytes: &'a [u8]) -> Result<Option<Vec<Section<'a>>>, Problem> {
        let damaged = |error| Problem::damaged(format!("the file's headers are damaged or cut short ({error})"));
        let file = object::File::parse(bytes).map_err(damaged)?;
        let mut found = None;
        for section in file.sections() {
            let name = section.name_bytes().map_err(damaged)?;
            self.budget.charge_reading(name.len())?;
            let wanted =
                among(&MODULE_SECTIONS, name) || among(&DATA_SECTIONS, name) || name.starts_with(bundle::MAGIC);
            let range = section.file_range().filter(|(_, size)| wanted && *size > 0);
            found.get_or_insert(Vec::new()).extend(range.map(|(start, size)| Section { name, start, size }));
        }
        Ok(found)
    }

    pub fn archive(&mut self, span: &Span<'a>) -> Result<(), Problem> {
        let damaged = |error| Problem::damaged(format!("the archive is damaged or cut short ({error})"));
        let archive = ArchiveFile::parse(span.bytes).map_err(damaged)?;
        if archive.is_thin() {
            return Err(Problem::unsupported("a thin archive holds only the names of its members: inspect those"));
        }
        let mut read_to = 0;
        for member in archive.members() {
            let member = member.map_err(|error| damaged(error).at(read_to))?;
            self.budget.charge_reading(RECORD_COST + member.name().len()).map_err(|problem| problem.at(read_to))?;
            let (start, size) = member.file_range();
            let inner = span.range(start, size).named(member.name());
            if inner.len() < size {
                self.add_problem(&inner, Problem::damaged(format!("member {} is cut short", inner.place)));
            }
            if let Some(format) = Format::of(inner.bytes) {
                self.enter(format, &inner);
            }
            read_to = start.saturating_add(size);
        }
        Ok(())
    }
}

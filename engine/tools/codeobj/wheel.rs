//! Python wheels, and any other zip file. One member is in memory at a time.

use std::io::{Cursor, Read};

use zip::ZipArchive;

use super::budget::RECORD_COST;
use super::span::Span;
use super::walk::Format;
use super::{Contents, Problem, Reader, codec};

/// Enough to tell a member's format by.
const HEAD_BYTES: u64 = 4096;
/// A member may exceed the limit for one payload, as a large library does, if its compression ratio is at most this.
/// Real libraries reach about 5.
const LIBRARY_RATIO: u64 = 32;

type Zip<'a> = ZipArchive<Cursor<&'a [u8]>>;

impl Reader<'_> {
    pub(super) fn wheel(&self, span: &Span) -> Contents {
        let mut contents = Contents::default();
        let mut members = || {
            let mut zip = ZipArchive::new(Cursor::new(span.bytes))
                .map_err(|error| Problem::damaged(format!("the zip file is damaged or cut short ({error})")))?;
            (0..zip.len()).try_for_each(|index| {
                self.budget.check_cancelled()?;
                self.budget.charge_reading(RECORD_COST + HEAD_BYTES as usize)?;
                if let Err(problem) = self.member(span, &mut zip, index, &mut contents) {
                    span.locate(problem).add_to(&mut contents.problems);
                }
                Ok(())
            })
        };
        if let Err(problem) = members() {
            span.locate(problem).add_to(&mut contents.problems);
        }
        contents
    }

    fn member(&self, wheel: &Span, zip: &mut Zip, index: usize, contents: &mut Contents) -> Result<(), Problem> {
        let mut member = zip
            .by_index(index)
            .map_err(|error| Problem::damaged(format!("member {index} cannot be read ({error})")))?;
        let (name, start, size) = (member.name_raw().to_owned(), member.header_start(), member.size());
        let stored = member.compressed_size().min(wheel.len());
        let of_member = |problem: Problem| Problem {
            reason: format!("member {}: {}", wheel.named(&name).place, problem.reason),
            ..problem.at(start)
        };
        // The stored size is charged too: members may share one stream, and a long stream may decode to nothing.
        self.budget.charge_reading(stored as usize).map_err(of_member)?;
        let mut bytes = Vec::new();
        member.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes).map_err(|error| of_member(Problem::damaged(error)))?;
        if Format::of(&bytes).is_none() && !name.ends_with(b".ptx") {
            return Ok(());
        }
        self.budget.charge_decoding(size, self.budget.payload_bytes.max(stored * LIBRARY_RATIO)).map_err(of_member)?;
        bytes.try_reserve_exact(size as usize).map_err(|_| of_member(Problem::limit("there is no memory for it")))?;
        let inflated = codec::exactly(member, size as usize, &mut bytes);
        if let Some(format) = Format::of(&bytes) {
            let span = wheel.decoded(&name, &bytes);
            let mut inside = self.container(format, &span);
            inside.objects.iter_mut().for_each(|object| _ = object.member.get_or_insert_with(|| span.place.clone()));
            contents.append(inside);
        }
        inflated.map_err(|error| of_member(Problem::damaged(error)))
    }
}

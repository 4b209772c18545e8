//! A slice of a file together with its location, and bounds-checked reads of it.

use std::sync::Arc;

use super::problem::Problem;

/// The deepest nesting that is read. A wheel, an archive, an object file, a section, a compressed bundle and its entry
/// are 6.
const MAX_DEPTH: u8 = 10;
const LONGEST_NAME: usize = 512;

#[derive(Debug, Clone)]
pub struct Span<'a> {
    pub bytes: &'a [u8],
    /// The members and sections that lead here, joined by `!`.
    pub place: Arc<str>,
    /// Of its first byte, in `stream`.
    pub offset: u64,
    /// The decoded stream that it is part of; `None` for the file itself.
    pub stream: Option<Arc<str>>,
    depth: u8,
}

impl<'a> Span<'a> {
    pub fn of_file(bytes: &'a [u8]) -> Self {
        Self { bytes, place: "".into(), offset: 0, stream: None, depth: 0 }
    }

    /// This range, cut to the bytes that exist.
    pub fn range(&self, start: u64, length: u64) -> Self {
        let clamp = |at: u64| at.min(self.bytes.len() as u64) as usize;
        let bytes = &self.bytes[clamp(start)..clamp(start.saturating_add(length))];
        Self { bytes, offset: self.offset.saturating_add(start), ..self.clone() }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The same bytes, as the member or section of this name.
    pub fn named(&self, name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]);
        let place = if self.place.is_empty() { name.into() } else { format!("{}!{name}", self.place).into() };
        Self { place, depth: self.depth.saturating_add(1), ..self.clone() }
    }

    /// A span of what these bytes decode to. Its offsets count from the start of the decoded stream.
    pub fn decoded<'b>(&self, name: &[u8], bytes: &'b [u8]) -> Span<'b> {
        let Self { place, depth, .. } = self.named(name);
        Span { bytes, stream: Some(place.clone()), place, offset: 0, depth }
    }

    pub fn check_depth(&self) -> Result<(), Problem> {
        match self.depth > MAX_DEPTH {
            true => Err(Problem::limit(format!("containers are nested more than {MAX_DEPTH} deep"))),
            false => Ok(()),
        }
    }

    /// Converts a problem's offset from one within this span to one within its file or stream.
    pub fn locate(&self, problem: Problem) -> Problem {
        Problem { offset_in: self.stream.clone(), ..problem.at(self.offset) }
    }
}

/// The little-endian number of `N` bytes at `at`.
pub fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    let mut whole = [0; 8];
    whole[..N].copy_from_slice(bytes.get(at..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(whole))
}

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    number::<4>(bytes, at).map(|word| word as u32)
}

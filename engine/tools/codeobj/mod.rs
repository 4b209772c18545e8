//! What GPU code a file holds, read from its bytes with no driver and no toolkit. No I/O.
//!
//! Reading has two phases. `walk` finds the payloads in their containers, and charges each against the [`Limits`];
//! they are then decoded and parsed in parallel. Damage never ends the reading: it becomes a [`Problem`], beside
//! what could be read.

mod amdgpu;
mod budget;
mod bundle;
mod codec;
mod contents;
mod cubin;
mod demangle;
mod driver;
mod fatbin;
mod host;
mod payload;
mod problem;
mod ptx;
mod span;
mod target;
#[cfg(test)]
mod tests;
mod verdict;
mod walk;
mod wheel;

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use sha2::{Digest, Sha256};

use budget::Budget;
pub use budget::Limits;
pub use contents::{Contents, Coverage, Kernel, Kind, Linkage, Object};
pub use demangle::demangle;
pub use driver::Version;
pub use problem::Problem;
pub use target::Target;
pub use verdict::{Gpu, Loads, MemberVerdict, Verdict};
pub use walk::Format;
use walk::{Part, Walk};

/// Each thread holds one decoded payload, so this bounds the memory as well.
const MAX_THREADS: usize = 8;

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (cores > 1).then(|| ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS)).build().ok())?
});

/// Called with each object that could be decoded whole, with its bytes.
pub type Sink<'a> = &'a (dyn Fn(&Object, &[u8]) + Sync);

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub limits: Limits,
    /// Whether to take each object's SHA-256, which costs as much as all the rest.
    pub hash_objects: bool,
    /// Once this is true the reading ends soon, with what it has.
    pub cancelled: Option<&'a (dyn Fn() -> bool + Sync)>,
    pub sink: Option<Sink<'a>>,
}

/// `None` for bytes in none of the formats that can hold GPU code.
pub fn read(bytes: &[u8], options: &Options) -> Option<Contents> {
    let format = Format::of(bytes)?;
    let reader = Reader { options, budget: Budget::new(options, bytes.len() as u64) };
    let mut contents = reader.container(format, &span::Span::of_file(bytes));
    contents.number_modules();
    contents.resolve_links();
    Some(contents)
}

/// Runs two jobs at once, on the threads that do the reading.
pub fn join<A: Send, B: Send>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B + Send) -> (A, B) {
    match POOL.as_ref() {
        Some(pool) => pool.join(one, other),
        None => (one(), other()),
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

struct Reader<'a> {
    options: &'a Options<'a>,
    budget: Budget<'a>,
}

impl Reader<'_> {
    fn container(&self, format: Format, span: &span::Span) -> Contents {
        let mut walk = Walk::new(&self.budget);
        walk.enter(format, span);
        let read = |buffer: &mut Vec<u8>, part: &Part| match part {
            Part::Payload(payload) => self.payload(payload, buffer),
            Part::Wheel(span) => self.wheel(span),
        };
        let parts: Vec<Contents> = match (walk.parts.len() > 1).then(|| POOL.as_ref()).flatten() {
            Some(pool) => pool.install(|| walk.parts.par_iter().map_init(Vec::new, read).collect()),
            None => walk.parts.iter().map(|part| read(&mut Vec::new(), part)).collect(),
        };
        let mut contents = Contents { objects: Vec::new(), problems: walk.problems };
        parts.into_iter().for_each(|part| contents.append(part));
        contents
    }
}

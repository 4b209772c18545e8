//! Puts the files into the page cache or takes them out, and confirms it. No other file's pages are touched.

use std::num::NonZeroU64;

use rustix::fs::{Advice, fadvise};

use super::files::WeightFile;
use crate::base::sys::{disk, pages};
use crate::base::units::{MIB, format_bytes};
use crate::measure::harness::{Result, Stop};
use crate::probes::file_page::scratch::COLD_SHARE;

const CACHED_SHARE: f64 = 0.99;
/// Pages that are still on their way from the disk, or held in a CPU's own list, outlast one eviction.
const EVICTION_TRIES: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Cached,
    Cold,
}

pub const NAMES: [&str; 2] = ["cached", "cold"];

pub struct PageCache<'a> {
    pub files: &'a [WeightFile],
    /// What it can hold.
    pub room_bytes: u64,
    /// False beside another process on the GPU, which may be using these very files.
    pub may_evict: bool,
}

impl PageCache<'_> {
    fn file_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn holds_the_files(&self) -> bool {
        self.file_bytes() <= self.room_bytes
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let resident = |file: &WeightFile| {
            let share = match file.is_owned {
                true => pages::resident_share(&file.file),
                false => pages::sampled_resident_share(&file.file),
            };
            Ok((share.map_err(|error| file.failed("see the page cache of", error))? * file.bytes as f64) as u64)
        };
        self.files.iter().map(resident).sum()
    }

    fn resident_share(&self) -> Result<f64> {
        Ok(self.resident_bytes()? as f64 / self.file_bytes() as f64)
    }

    /// Refuses a state that is known to be out of reach, before anything is read.
    pub fn allows(&self, state: State) -> Result<()> {
        let in_memory = self.files.iter().find(|file| disk::of(&file.path).is_ok_and(|disk| disk.in_memory));
        Err(Stop::Unsupported(match (state, in_memory) {
            (State::Cached, None) if !self.holds_the_files() => format!(
                "{} cannot be cached in the {} of memory that is free",
                format_bytes(self.file_bytes()),
                format_bytes(self.room_bytes)
            ),
            (State::Cold, Some(file)) => format!("{} is on a tmpfs, which has no disk behind it", file.path),
            (State::Cold, None) if !self.may_evict => {
                "the file was not evicted, since the GPU's other process may be using it: stop that first".into()
            }
            _ => return Ok(()),
        }))
    }

    pub fn enter(&self, state: State) -> Result<()> {
        match state {
            State::Cached => self.fill(),
            State::Cold => self.evict(),
        }
    }

    fn fill(&self) -> Result<()> {
        if self.resident_share()? >= CACHED_SHARE {
            return Ok(());
        }
        let mut piece = vec![0; 4 * MIB as usize];
        for file in self.files {
            for offset in (0..file.bytes).step_by(piece.len()) {
                file.read(&file.file, offset, &mut piece).map_err(|error| file.failed("read", error))?;
            }
        }
        match self.resident_share()? {
            CACHED_SHARE.. => Ok(()),
            share => Err(Stop::Unsupported(format!(
                "the page cache keeps only {:.0}% of the file: free some memory",
                100.0 * share
            ))),
        }
    }

    fn evict(&self) -> Result<()> {
        let drop_pages = |file: &WeightFile| {
            // Pages that another program has written, and the kernel has not yet, cannot be dropped. A file system
            // that is read-only has none, and may refuse the call.
            let _ = file.file.sync_data();
            fadvise(&file.file, 0, None, Advice::DontNeed).map_err(|error| file.failed("evict", error.into()))
        };
        let mut share = 1.0;
        for tries in 0..EVICTION_TRIES {
            std::thread::sleep(std::time::Duration::from_millis(20) * tries);
            self.files.iter().try_for_each(drop_pages)?;
            share = self.resident_share()?;
            if share < COLD_SHARE {
                // Sampling has read a few pages in.
                return self.files.iter().filter(|file| !file.is_owned).try_for_each(drop_pages);
            }
        }
        Err(Stop::Unsupported(format!(
            "{:.1}% of the file stayed in memory, so it is not cold: a server may have it mapped, or its file system \
             may keep it",
            100.0 * share
        )))
    }

    /// Whether [`Self::release`] drops what it is given.
    pub fn releases(&self) -> bool {
        self.may_evict && !self.holds_the_files()
    }

    /// Drops a part that has been read, if the whole would otherwise push other files out of the cache.
    pub fn release(&self, file: &WeightFile, offset: u64, bytes: u64) {
        if self.releases() {
            // Only advice: without it the kernel chooses what to drop.
            let _ = fadvise(&file.file, offset, NonZeroU64::new(bytes), Advice::DontNeed);
        }
    }
}

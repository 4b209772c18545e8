//! A file on the scratch disk, and its pages in the page cache. It has no name, so not even a crash leaves it behind.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{Advice, fadvise};

use crate::base::sys::{disk, pages};
use crate::measure::backend::{Device, Memory, Slice};
use crate::measure::harness::{Result, Stop};

/// The largest page of any host.
pub const BLOCK_BYTES: u64 = 1 << 16;
/// A file counts as cold only while less than this share of it is resident.
pub const COLD_SHARE: f64 = 0.01;
const READ_BYTES: usize = 4 << 20;
/// How many reads of another file come between two looks at what is still resident.
const READS_PER_CHECK: usize = 64;

pub struct ScratchFile {
    file: File,
    folder: Utf8PathBuf,
    bytes: u64,
}

impl ScratchFile {
    /// Creates a file of `bytes`, rounded up to whole blocks.
    pub fn create(folder: &Utf8Path, bytes: u64) -> Result<Self> {
        // Messages name the parent folder, since the step's own is gone by the time that the user reads them.
        let shown = folder.parent().unwrap_or(folder).to_owned();
        if disk::of(folder).is_ok_and(|disk| disk.in_memory) {
            return Err(Stop::Unsupported(format!(
                "{shown} is a tmpfs, whose files are memory and have no disk behind them: name a folder on a disk with \
                 --scratch-dir, or with scratch-dir in a plan"
            )));
        }
        let bytes = bytes.next_multiple_of(BLOCK_BYTES);
        let made = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        let file = made.and_then(|file| file.set_len(bytes).map(|()| file));
        let file = file.map_err(|error| Stop::Failed(format!("cannot make a scratch file in {shown}: {error}")))?;
        Ok(Self { file, folder: shown, bytes })
    }

    fn attempt<T>(&self, verb: &str, done: io::Result<T>) -> Result<T> {
        done.map_err(|error| Stop::Failed(format!("cannot {verb} the scratch file in {}: {error}", self.folder)))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.attempt("write", self.file.write_all_at(bytes, offset))
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.attempt("read", self.file.read_exact_at(bytes, offset))
    }

    /// Only pages that are on the disk can be evicted.
    pub fn sync(&self) -> Result<()> {
        self.attempt("sync", self.file.sync_all())
    }

    fn advise(&self, advice: Advice) -> Result<()> {
        self.attempt("advise on", fadvise(&self.file, 0, None, advice).map_err(Into::into))
    }

    pub fn map(&self, device: &dyn Device, offset: u64, bytes: u64) -> Result<Slice> {
        Ok(device.file_mapping()?.map_file(&self.file, offset, bytes)?.whole())
    }

    /// Maps part of the file with every page in the host's tables, so that no kernel waits for a fault.
    pub fn map_resident(&self, device: &dyn Device, offset: u64, bytes: u64) -> Result<Slice> {
        let slice = self.map(device, offset, bytes)?;
        if slice.memory() == Memory::File {
            black_box(slice.words()?.iter().step_by(1024).fold(0, |all, word| all ^ word));
        }
        Ok(slice)
    }

    pub fn resident_share(&self) -> Result<f64> {
        self.attempt("look at", pages::resident_share(&self.file))
    }

    /// Reads all of it into the page cache.
    pub fn load(&self) -> Result<()> {
        self.advise(Advice::Normal)?;
        let mut piece = vec![0; READ_BYTES];
        for offset in (0..self.bytes).step_by(READ_BYTES) {
            self.read(offset, &mut piece[..READ_BYTES.min((self.bytes - offset) as usize)])?;
        }
        Ok(())
    }

    /// Asks for its pages to be dropped, or crowds them out by reading another file. It must not be mapped. Reads of
    /// it then fetch only the pages that they need.
    pub fn evict(&self, by_reading: Option<&str>) -> Result<()> {
        self.advise(Advice::Random)?;
        let Some(path) = by_reading else { return self.advise(Advice::DontNeed) };
        let unreadable = |error| Stop::Failed(format!("the evict-file {path} cannot be read: {error}"));
        // A pipe or a device may never end.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(unreadable(io::Error::other("it is not a regular file")));
        }
        let (mut other, mut piece) = (File::open(path).map_err(unreadable)?, vec![0; READ_BYTES]);
        while self.resident_share()? >= COLD_SHARE / 2.0 {
            for _ in 0..READS_PER_CHECK {
                if other.read(&mut piece).map_err(unreadable)? == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

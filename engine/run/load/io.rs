//! The `io` load: writes a file piece by piece, and reads each piece back from the disk.

use std::convert::Infallible;
use std::fs::File;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, ensure};
use camino::Utf8Path;
use rustix::fs::{Advice, fadvise};

use super::{Counts, LoadMonitor, LoadReport, LoadThreads, word};

const PIECE_BYTES: u64 = 4 << 20;

pub struct Io {
    /// Bytes written and then read back alike.
    checked: Arc<AtomicU64>,
}

pub fn start(folder: &Utf8Path, size_bytes: u64, seed: u64, threads: &LoadThreads) -> anyhow::Result<Io> {
    // The file has no name, so it is removed however the process ends.
    let file = tempfile::tempfile_in(folder).with_context(|| format!("cannot make a file in {folder}"))?;
    let checked = Arc::new(AtomicU64::new(0));
    let (count, folder) = (checked.clone(), folder.to_owned());
    threads.spawn(move || {
        write_and_read_back(&file, size_bytes.max(8), seed, &count).with_context(|| format!("in {folder}"))
    })?;
    Ok(Io { checked })
}

fn write_and_read_back(file: &File, size_bytes: u64, seed: u64, checked: &AtomicU64) -> anyhow::Result<Infallible> {
    let (mut written, mut read) = (Vec::new(), Vec::new());
    let (mut offset, mut next_word) = (0, 0);
    loop {
        let length = PIECE_BYTES.min(size_bytes - offset);
        // The words never repeat, so what an earlier pass left at this offset cannot pass for them.
        written.clear();
        written.extend((next_word..next_word + length.div_ceil(8)).map(|index| word(seed, index)));
        next_word += written.len() as u64;
        let written = &bytemuck::cast_slice::<u64, u8>(&written)[..length as usize];
        file.write_all_at(written, offset).and_then(|()| file.sync_data()).context("cannot write")?;
        fadvise(file, offset, NonZeroU64::new(length), Advice::DontNeed).context("cannot leave the page cache")?;
        read.resize(written.len(), 0);
        file.read_exact_at(&mut read, offset).context("cannot read")?;
        ensure!(read == written, "the piece at byte {offset} read back wrong; check the disk");
        // Otherwise the load would push a resident server's files out of the page cache.
        fadvise(file, offset, NonZeroU64::new(length), Advice::DontNeed).context("cannot leave the page cache")?;
        checked.fetch_add(length, Relaxed);
        offset = (offset + length) % size_bytes;
    }
}

impl LoadMonitor for Io {
    fn counts(&self) -> Counts {
        [self.checked.load(Relaxed) as f64, 0.0, 0.0]
    }

    fn report(&self, [checked, ..]: Counts, seconds: f64) -> LoadReport {
        let achieved = 2.0 * checked / seconds / 1e6;
        let detail = format!("{achieved:.1} MB/s of checked writes and reads");
        LoadReport { achieved, target: None, unit: "MB/s".into(), on_target: checked > 0.0, detail }
    }
}

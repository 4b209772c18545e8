//! Checks the bytes that have reached the device.
//!
//! The device digests each page of its window, weighing every word by its place, and adds a nonce that is keyed by the
//! page's place. The host has taken the same digests from a read of its own, which shares no buffer with any load.

use rayon::prelude::*;

use super::files::WeightFile;
use super::page_cache::PageCache;
use crate::base::units::MIB;
use crate::measure::backend::{Device, Memory, Op, Slice};
use crate::measure::harness::{Checked, Mismatch, Result, Stop, compare};
use crate::probes::file_page::kernel::RowList;

/// A file is padded with zeros to whole pages, as a mapping of it is.
pub const PAGE_BYTES: u64 = 4096;
const READ_BYTES: u64 = MIB;
/// What the oracle reads before the page cache may drop it.
const SPAN_BYTES: u64 = 256 * MIB;

pub struct Oracle {
    /// For each file, the digest of each page.
    digests: Vec<Vec<u32>>,
    pages: RowList,
}

fn digest(page: &[u32]) -> u32 {
    // No iterator, which is several times slower in a debug build.
    let (mut sum, mut place) = (0u32, 0);
    while place < page.len() {
        sum = sum.wrapping_add((page[place] ^ page[place] >> 16).wrapping_mul(2 * place as u32 + 1));
        place += 1;
    }
    sum
}

fn digests_of(file: &WeightFile, cache: &PageCache) -> Result<Vec<u32>> {
    let pages_in = |bytes: u64| bytes.div_ceil(PAGE_BYTES) as usize;
    let mut digests = vec![0; pages_in(file.bytes)];
    for (span, digests) in (0..).step_by(SPAN_BYTES as usize).zip(digests.chunks_mut(pages_in(SPAN_BYTES))) {
        let read = |(index, digests): (usize, &mut [u32])| {
            let mut words = vec![0u32; digests.len() * PAGE_BYTES as usize / 4];
            file.read(&file.file, span + index as u64 * READ_BYTES, bytemuck::cast_slice_mut(&mut words))?;
            digests.iter_mut().zip(words.chunks(PAGE_BYTES as usize / 4)).for_each(|(sum, page)| *sum = digest(page));
            Ok(())
        };
        let reads = digests.par_chunks_mut(pages_in(READ_BYTES)).enumerate();
        reads.try_for_each(read).map_err(|error| file.failed("read", error))?;
        cache.release(file, span, SPAN_BYTES);
    }
    Ok(digests)
}

impl Oracle {
    /// Reads every file once.
    pub fn new(device: &dyn Device, cache: &PageCache, window_bytes: u64) -> Result<Self> {
        let in_order: Vec<u32> = (0..(window_bytes / PAGE_BYTES) as u32).collect();
        let allocate = || device.alloc(Memory::Device, 4 * in_order.len() as u64).map(|buffer| buffer.whole());
        let pages = RowList { list: allocate()?, digests: allocate()?, row_bytes: PAGE_BYTES, serial: false };
        device.write(&pages.list, bytemuck::cast_slice(&in_order))?;
        Ok(Self { digests: cache.files.iter().map(|file| digests_of(file, cache)).collect::<Result<_>>()?, pages })
    }

    /// Overwrites the window, so that what an earlier load left there cannot pass.
    pub fn poison(&self, device: &dyn Device, window: &Slice, nonce: u32) -> Result<()> {
        // With these two bits set so, a page of this word never has the digest of a page of zeros.
        let word = (nonce | 1) & !(1 << 16);
        let fills = [window, &self.pages.digests].map(|to| Op::Fill { to: to.clone(), word });
        Ok(device.run(fills.into())?)
    }

    /// `window` must hold the bytes from `offset` on of the file at this index.
    pub fn check(
        &self,
        device: &dyn Device,
        (index, file): (usize, &WeightFile),
        offset: u64,
        window: &Slice,
        nonce: u32,
    ) -> Result<Checked> {
        let count = (window.bytes() / PAGE_BYTES) as usize;
        device.run(vec![self.pages.launch(window, &(0..count), nonce)])?;
        let found = device.read(&self.pages.digests.part(0, 4 * count as u64))?;
        let digests = (0u32..).zip(&self.digests[index][(offset / PAGE_BYTES) as usize..][..count]);
        let expected = digests.map(|(page, digest)| digest.wrapping_add(nonce.wrapping_mul(2 * page + 3)));
        let describe = |Mismatch { index, differing, compared, .. }| {
            let at = offset + index as u64 * PAGE_BYTES;
            format!(
                "{differing} of {compared} pages on the device differ from {}. The first is at byte {at}",
                file.path
            )
        };
        match compare(expected, found, describe) {
            Err(_) if file.has_changed() => {
                Err(Stop::Failed(format!("{} changed while it was loaded: wait until it is complete", file.path)))
            }
            compared => compared.map(Checked::Right),
        }
    }
}

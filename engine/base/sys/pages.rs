//! Which pages of a file are in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::MmapOptions;

/// The share of a file that is in the page cache. Linux tells the truth only to whoever may write the file.
pub fn resident_share(file: &File) -> io::Result<f64> {
    let mapping = MmapOptions::new().map_raw_read_only(file)?;
    let mut pages = vec![0u8; mapping.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
    match unsafe { libc::mincore(mapping.as_mut_ptr().cast(), mapping.len(), pages.as_mut_ptr()) } {
        0 => Ok(pages.iter().filter(|page| *page & 1 == 1).count() as f64 / pages.len() as f64),
        _ => Err(io::Error::last_os_error()),
    }
}

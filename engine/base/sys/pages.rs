//! Which pages of a file, or of this process, are in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::{Advice, MmapOptions};

const SAMPLED_PAGES: usize = 256;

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

/// [`resident_share`] for any file that can be read. It touches evenly spread pages, and counts the faults that had to
/// wait for the disk. Those pages are in the cache afterwards.
pub fn sampled_resident_share(file: &File) -> io::Result<f64> {
    let (mapping, page_bytes) = (MmapOptions::new().map_raw_read_only(file)?, rustix::param::page_size());
    mapping.advise(Advice::Random)?;
    let pages = mapping.len().div_ceil(page_bytes);
    let (samples, before) = (pages.min(SAMPLED_PAGES), major_faults()?);
    for sample in 0..samples {
        // SAFETY: the page is mapped. A process that shortens the file meanwhile ends this one with SIGBUS, as it would
        // any reader of a mapped file.
        unsafe { mapping.as_ptr().add(sample * pages / samples * page_bytes).read_volatile() };
    }
    Ok((1.0 - (major_faults()? - before) as f64 / samples as f64).max(0.0))
}

/// The calling thread's page faults that have read from a disk.
fn major_faults() -> io::Result<i64> {
    // SAFETY: all zeros is a valid value of this plain C structure, which outlives the call.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        match libc::getrusage(libc::RUSAGE_THREAD, &mut usage) {
            0 => Ok(usage.ru_majflt),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// This process's resident memory that no file is behind.
pub fn anonymous_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = statm.split(' ').skip(1).map(|field| field.parse::<u64>().ok());
    let (resident, shared) = (pages.next()??, pages.next()??);
    Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
}

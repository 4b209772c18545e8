//! A mapped file as the source of a copy, which works on every device.
#![allow(unsafe_code)]

use std::fs::File;

use memmap2::MmapOptions;

use super::{Buffer, Error, Memory, Result};

impl Buffer {
    /// Maps part of a file as a program that loads it would: shared, read-only, and with the kernel's usual readahead.
    /// `offset` is a multiple of 64 KiB, and the part ends in the file's last page or before it.
    pub fn of_file_to_copy(file: &File, offset: u64, bytes: u64) -> Result<Self> {
        let pages = MmapOptions::new().offset(offset).len(bytes as usize).map_raw_read_only(file);
        let pages = pages.map_err(|error| Error::Unsupported(format!("the file cannot be mapped: {error}")))?;
        // SAFETY: the mapping is page-aligned and new, and the buffer owns it.
        Ok(unsafe { Self::on_host(Memory::File, bytes, pages.as_mut_ptr(), pages) })
    }
}

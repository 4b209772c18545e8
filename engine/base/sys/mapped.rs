//! Reading a large file without copying it.
#![allow(unsafe_code)]

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::Mmap;

/// Maps a regular file. A pipe or a device, which might never end, is refused.
pub fn map(path: &Path) -> io::Result<Mmap> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    // SAFETY: the mapping is only read, as untrusted bytes. Another process that changes the file meanwhile can make
    // what is read wrong, or end this one with SIGBUS, as it can any reader of mapped files.
    unsafe { Mmap::map(&file) }
}

//! Shared locks on ranges of a file's bytes. They belong to the open file, so they end when it is closed or its process
//! dies, and they need only the right to read it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Takes a shared lock on `bytes`, which must not be empty. It does not wait.
pub fn lock_shared(file: &File, bytes: Range<u64>) -> io::Result<()> {
    fcntl(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

/// Whether any of `bytes` is locked through another open file.
pub fn is_locked_by_another(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    Ok(i32::from(fcntl(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?.l_type) != libc::F_UNLCK)
}

fn fcntl(file: &File, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

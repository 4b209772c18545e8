//! The file system that a folder is on, or would be on once it is made.

use std::io;
use std::path::Path;

use camino::Utf8Path;
use rustix::fs::{Access, access, statfs, statvfs};

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;

#[derive(Debug, Clone, Copy)]
pub struct Disk {
    /// What a user without privilege may still write. `None` where the file system declares no size.
    pub free_bytes: Option<u64>,
    /// Its files take memory, not disk.
    pub in_memory: bool,
}

fn nearest_existing(folder: &Utf8Path) -> &Path {
    folder.ancestors().find(|path| path.exists()).unwrap_or(Utf8Path::new(".")).as_std_path()
}

/// Fails if this process could not make files in `folder`. It makes nothing.
pub fn check_writable(folder: &Utf8Path) -> io::Result<()> {
    Ok(access(nearest_existing(folder).join("."), Access::WRITE_OK | Access::EXEC_OK)?)
}

pub fn of(folder: &Utf8Path) -> io::Result<Disk> {
    let existing = nearest_existing(folder);
    let space = statvfs(existing)?;
    Ok(Disk {
        free_bytes: (space.f_blocks > 0).then(|| space.f_bavail.saturating_mul(space.f_frsize)),
        in_memory: matches!(statfs(existing)?.f_type as u32, TMPFS | RAMFS),
    })
}

//! Finds out whether another echolock run, of any user, used the same CPUs during a step. It keeps nobody out.
//!
//! One file has a slot for each CPU. A step holds a shared lock on its slots, which shows it to a step that starts
//! later. It also writes a random stamp in them, which shows it to a step that started earlier, however briefly it ran.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::lock;
use crate::base::sys::range_lock;
use crate::measure::host::Root;

/// Names the one folder to use in the place of the usual two. Runs see each other only if they have a folder in common.
const FOLDER_VARIABLE: &str = "ECHOLOCK_CPU_LOCK_DIR";
const FILE_NAME: &str = "echolock-cpus.lock";
const SLOT_BYTES: u64 = 8;

/// A step's use of some CPUs, until it is dropped.
pub struct CpuClaim {
    slots: Vec<Range<u64>>,
    /// Each file, with what the slots held once they were stamped.
    files: Vec<(File, Vec<u8>)>,
    was_taken: bool,
}

impl CpuClaim {
    /// `cpus` should be in ascending order. The error says why other runs cannot be seen.
    pub fn new(root: &Root, cpus: &[usize]) -> Result<Self, String> {
        match std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            Some(folder) => Self::in_folders(&[folder.into()], cpus),
            None => Self::in_folders(&lock::folders(root), cpus),
        }
    }

    fn in_folders(folders: &[PathBuf], cpus: &[usize]) -> Result<Self, String> {
        let slots_of = |run: &[usize]| run[0] as u64 * SLOT_BYTES..(run[0] + run.len()) as u64 * SLOT_BYTES;
        let slots = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(slots_of).collect();
        let (mut claim, mut problems) = (Self { slots, files: Vec::new(), was_taken: false }, Vec::new());
        for path in folders.iter().map(|folder| folder.join(FILE_NAME)) {
            if let Err(error) = open(&path).and_then(|file| claim.add(file)) {
                problems.push(format!("{}: {error}", path.display()));
            }
        }
        if claim.files.is_empty() { Err(problems.join("; ")) } else { Ok(claim) }
    }

    /// The order matters: a step that stamps before we read has locked before we test.
    fn add(&mut self, file: File) -> io::Result<()> {
        let stamp = fastrand::u64(..).to_le_bytes();
        for range in &self.slots {
            range_lock::lock_shared(&file, range.clone())?;
            // Without the stamp, a step is missed only by one that starts before it and ends after it.
            let _ = file.write_all_at(&stamp.repeat(((range.end - range.start) / SLOT_BYTES) as usize), range.start);
        }
        let stamps = self.stamps(&file);
        self.was_taken |= self.is_locked(&file);
        self.files.push((file, stamps));
        Ok(())
    }

    /// Whether another run has used any of the CPUs since the claim was made.
    pub fn was_shared(&self) -> bool {
        self.was_taken || self.files.iter().any(|(file, stamps)| self.is_locked(file) || self.stamps(file) != *stamps)
    }

    fn is_locked(&self, file: &File) -> bool {
        self.slots.iter().any(|range| range_lock::is_locked_by_another(file, range.clone()).unwrap_or(false))
    }

    /// Slots past the end of the file read as zeros.
    fn stamps(&self, file: &File) -> Vec<u8> {
        let read = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let _ = file.read_at(&mut bytes, range.start);
            bytes
        };
        self.slots.iter().flat_map(read).collect()
    }
}

/// Anyone may have put something at this path, so only a plain file with no other name is ever written.
fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        let _ = fs::create_dir_all(folder);
    }
    let file = match options.clone().create_new(true).open(path) {
        // Whatever our umask, the next user must be able to stamp it.
        Ok(file) => file.set_permissions(Permissions::from_mode(0o666)).map(|()| file)?,
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        Err(_) => options.open(path).or_else(|_| options.write(false).open(path))?,
    };
    let found = file.metadata()?;
    if found.is_file() && found.nlink() == 1 { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(folder: &tempfile::TempDir, cpus: &[usize]) -> Result<CpuClaim, String> {
        CpuClaim::in_folders(&[folder.path().into()], cpus)
    }

    #[test]
    fn both_of_two_claims_are_shared_if_they_have_a_cpu_in_common() {
        for (cpus, shared) in [(&[3, 9][..], true), (&[0], true), (&[2, 4, 700], false)] {
            let folder = tempfile::tempdir().unwrap();
            let first = claim(&folder, &[0, 1, 3]).unwrap();
            assert_eq!(claim(&folder, cpus).unwrap().was_shared(), shared, "{cpus:?}");
            assert_eq!(first.was_shared(), shared, "the second has gone, from {cpus:?}");
            let mode = fs::metadata(folder.path().join(FILE_NAME)).unwrap().mode();
            assert_eq!(mode & 0o666, 0o666);
        }
    }

    #[test]
    fn a_link_in_the_place_of_the_file_is_not_written_through() {
        for link in [std::os::unix::fs::symlink::<PathBuf, PathBuf>, fs::hard_link::<PathBuf, PathBuf>] {
            let folder = tempfile::tempdir().unwrap();
            let other = folder.path().join("other");
            fs::write(&other, "mine").unwrap();
            link(other.clone(), folder.path().join(FILE_NAME)).unwrap();
            assert!(claim(&folder, &[0]).is_err());
            assert_eq!(fs::read_to_string(other).unwrap(), "mine");
        }
    }
}

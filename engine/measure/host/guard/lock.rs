//! Allows one echolock run on a GPU at a time, whatever its user or backend: a `flock` on a file named after the GPU's
//! UUID.
//!
//! The kernel drops the lock when its holder dies, so a file that is left over means nothing and is never removed.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::Refusal;
use crate::base::model::DeviceInfo;
use crate::measure::host::root::{Root, text};

/// A lock is taken in both: on some systems only root may write to /run/lock, and a service may have a private /tmp.
const FOLDERS: [&str; 2] = ["run/lock", "tmp"];

/// Held until dropped. Children do not inherit it.
#[derive(Debug, Default)]
pub struct Lock {
    _files: Vec<File>,
    /// Set if no lock file could be opened, so that other runs are not kept out.
    pub warning: Option<String>,
}

pub(super) fn folders(root: &Root) -> [PathBuf; 2] {
    FOLDERS.map(|folder| root.join(folder))
}

fn paths(root: &Root, device: &DeviceInfo) -> [PathBuf; 2] {
    let id = device.uuid.clone().or(device.pci.map(String::from)).unwrap_or_else(|| device.name.clone());
    let id = id.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    folders(root).map(|folder| folder.join(format!("echolock-{id}.lock")))
}

/// Reading is enough for `flock`. Anyone may have put something at this path, so no link is followed and no pipe
/// waited for.
fn existing(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// `O_CREAT` on another user's file in a sticky folder is refused under `fs.protected_regular`, even to root.
fn existing_or_new(path: &Path) -> io::Result<File> {
    match File::create_new(path) {
        // Whatever our umask, the next user must be able to open it.
        Ok(file) => file.set_permissions(Permissions::from_mode(0o444)).map(|()| file),
        Err(refused) => existing(path).map_err(|error| if path.exists() { error } else { refused }),
    }
}

fn holder(file: &File) -> Refusal {
    let pid = || {
        let inode = format!(":{}", file.metadata().ok()?.ino());
        text("/proc/locks")?.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, id, ..] if id.ends_with(&inode) => pid.parse().ok().filter(|&pid| pid > 0),
            _ => None,
        })
    };
    Refusal::Locked { pid: pid() }
}

pub(super) fn acquire(root: &Root, device: &DeviceInfo) -> Result<Lock, Refusal> {
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for path in paths(root, device) {
        if let Some(folder) = path.parent().filter(|_| !root.is_live()) {
            let _ = fs::create_dir_all(folder);
        }
        let locked = existing_or_new(&path).map(|file| {
            // `echolock guard` holds it for an instant when it checks.
            let outcome = file.try_lock().or_else(|_| {
                thread::sleep(Duration::from_millis(50));
                file.try_lock()
            });
            (file, outcome)
        });
        match locked {
            Ok((file, Ok(()))) => files.push(file),
            Ok((file, Err(TryLockError::WouldBlock))) => return Err(holder(&file)),
            Ok((_, Err(TryLockError::Error(error)))) | Err(error) => {
                problems.push(format!("{}: {error}", path.display()))
            }
        }
    }
    let warning = files.is_empty().then(|| format!("other echolock runs are not locked out ({})", problems.join("; ")));
    Ok(Lock { _files: files, warning })
}

/// Whether a run holds the lock. Creates nothing.
pub(super) fn check(root: &Root, device: &DeviceInfo) -> Result<(), Refusal> {
    let mut files = paths(root, device).into_iter().filter_map(|path| existing(&path).ok());
    files
        .find(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        .map_or(Ok(()), |file| Err(holder(&file)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Backend, DeviceKind};
    use crate::measure::host::root::tree;

    fn gpu(backend: Backend, uuid: &str) -> DeviceInfo {
        DeviceInfo { uuid: Some(uuid.into()), ..DeviceInfo::new(backend, 0, "GPU", DeviceKind::Discrete) }
    }

    #[test]
    fn one_uuid_is_one_lock_on_any_backend() {
        let (_dir, root) = tree(&[("proc/meminfo", "")]);
        let held = acquire(&root, &gpu(Backend::Cuda, "aa")).unwrap();
        assert_eq!(held.warning, None);
        let refusal = acquire(&root, &gpu(Backend::Wgpu, "aa")).unwrap_err();
        assert_eq!(refusal, Refusal::Locked { pid: Some(std::process::id()) });
        assert!(acquire(&root, &gpu(Backend::Cuda, "bb")).is_ok());
        assert_eq!(fs::metadata(root.join("tmp/echolock-aa.lock")).unwrap().mode() & 0o444, 0o444);
        drop(held);
        assert!(acquire(&root, &gpu(Backend::Wgpu, "aa")).is_ok());
    }

    #[test]
    fn one_usable_folder_is_enough_and_none_is_a_warning() {
        let (_dir, root) = tree(&[("proc/meminfo", ""), ("run/lock", "a file, not a folder")]);
        let _held = acquire(&root, &gpu(Backend::Cuda, "aa")).unwrap();
        assert!(check(&root, &gpu(Backend::Cuda, "aa")).is_err());

        let (_dir, root) = tree(&[("proc/meminfo", ""), ("run/lock", ""), ("tmp", "")]);
        assert!(acquire(&root, &gpu(Backend::Cuda, "aa")).unwrap().warning.unwrap().contains("not locked out"));
    }
}

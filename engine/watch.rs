//! Waits for a file to be saved.
//!
//! It compares what a path leads to, ten times a second. Unlike inotify, that follows a save by rename and a link whose
//! target changes, and sees a save made on another machine over NFS or into a container's mount.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use camino::{Utf8Path, Utf8PathBuf};

use crate::runner::Stop;

const TURN: Duration = Duration::from_millis(100);
/// How many turns a file may be missing before that counts as a change, and not as the middle of a save.
const TURNS_MISSING: u32 = 10;

/// The inode, the size, and the times of change. `None` while there is no such file.
type Stamp = Option<(u64, u64, [i64; 4])>;

fn stamp(path: &Utf8Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]))
}

#[derive(Default)]
pub struct Watch(BTreeMap<Utf8PathBuf, Stamp>);

impl Watch {
    /// Watches `path` too, from now on. Add a file before reading it, so that a save during the work is not missed.
    pub fn add(&mut self, path: &Utf8Path) {
        self.0.entry(path.to_owned()).or_insert_with(|| stamp(path));
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8Path> {
        self.0.keys().map(AsRef::as_ref)
    }

    /// Takes the files as they are now, and names one that has changed.
    fn look(&mut self) -> Option<Utf8PathBuf> {
        let mut changed = None;
        for (path, known) in &mut self.0 {
            if std::mem::replace(known, stamp(path)) != *known {
                changed = Some(path.clone());
            }
        }
        changed
    }

    /// Waits until a file has changed and then lain still, and names it. The error is the signal that came first.
    pub fn next_save(&mut self, stop: &Stop) -> Result<Utf8PathBuf, u8> {
        let (mut saved, mut still_turns) = (None, 0);
        loop {
            stop.signal().map_or(Ok(()), Err)?;
            match (self.look(), &saved) {
                (Some(path), _) => (saved, still_turns) = (Some(path), 0),
                (None, Some(path)) if self.0[path].is_some() || still_turns >= TURNS_MISSING => return Ok(path.clone()),
                (None, _) => still_turns += 1,
            }
            thread::sleep(TURN);
        }
    }
}

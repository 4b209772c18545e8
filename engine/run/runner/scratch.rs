//! A run's scratch folders. Their names are derived from the manifest, so `resume` can find what a crash left.
//! Only a folder with such a name is ever removed.

use std::collections::BTreeSet;
use std::{fs, io};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::model::Entry;
use crate::results::record::Manifest;

/// Where the steps of `entry` keep their files: under its `scratch-dir`, or else inside the run directory.
pub fn folder(run_dir: &Utf8Path, manifest: &Manifest, entry: &Entry) -> Utf8PathBuf {
    // Named by the start time and not the run's id, which runs under different `--out` folders may share.
    let name = format!("echolock-scratch-{}-{:09}", manifest.started.as_second(), manifest.started.subsec_nanosecond());
    let folder = entry.settings.scratch_dir.as_deref().unwrap_or(run_dir).join(name);
    // Absolute, since a user's program runs in another directory.
    camino::absolute_utf8(&folder).unwrap_or(folder)
}

/// A scratch folder is cleared after each cell, and this one only when the run ends.
pub fn cache_beside(folder: &Utf8Path) -> Utf8PathBuf {
    format!("{folder}-cache").into()
}

pub fn clear(folder: &Utf8Path) -> Result<(), String> {
    match fs::remove_dir_all(folder) {
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Err(format!("cannot clear the scratch folder {folder}: {error}"))
        }
        _ => Ok(()),
    }
}

/// Clears every scratch folder of a run, and says which it could not.
pub fn clear_all(run_dir: &Utf8Path, manifest: &Manifest) -> Vec<String> {
    let folders: BTreeSet<_> = manifest.plan.entries.iter().map(|entry| folder(run_dir, manifest, entry)).collect();
    folders.into_iter().flat_map(|folder| [cache_beside(&folder), folder]).filter_map(|it| clear(&it).err()).collect()
}

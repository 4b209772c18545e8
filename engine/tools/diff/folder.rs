//! Finds the plans in a folder.

use camino::{Utf8Path, Utf8PathBuf};

use super::changed_plans::{candidates, has_plan_extension};
use crate::plan::Disk;

/// Those in `folder` and below it, but for hidden folders. A part that they include is checked through them.
pub fn plans_in(folder: &Utf8Path) -> Result<Vec<Utf8PathBuf>, String> {
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().filter_entry(is_shown) {
        let path = Utf8PathBuf::try_from(entry.map_err(|error| error.to_string())?.into_path()).ok();
        files.extend(path.filter(|path| has_plan_extension(path) && path.is_file()).map(|path| (path.clone(), path)));
    }
    let plans = Vec::from_iter(candidates(files, [None, Some(&Disk)]).into_keys());
    if plans.is_empty() {
        Err("the folder holds no plan: no .kdl or .toml file in it has a probe".into())
    } else {
        Ok(plans)
    }
}

//! How a run's programs and tracked files differ from those of earlier runs.

use super::environment::{Difference, Facts, differences};
use crate::base::lists::{grouped, unique};
use crate::base::units::format_bytes;
use crate::results::record::{FileIdentity, Summary};

/// How many digits of a digest are shown.
const DIGEST_DIGITS: usize = 12;

/// `4.1 GiB, sha256 9f86d081884c`. Samples can miss a change, so a sampled file's time of change is part of it.
fn describe(file: &FileIdentity) -> String {
    let (Some(bytes), Some(sha256)) = (file.bytes, &file.sha256) else { return "unreadable".into() };
    let (size, digest) = (format_bytes(bytes), sha256.get(..DIGEST_DIGITS).unwrap_or(sha256));
    match file.modified.filter(|_| file.sampled) {
        Some(modified) => format!("{size}, samples {digest}, modified {modified:.0}"),
        None => format!("{size}, sha256 {digest}"),
    }
}

/// Each tool's version, and the identity of each file. A program goes by its name, as its folder may be its build's.
fn facts(summary: &Summary, with_files: bool) -> Facts {
    let programs = || summary.about.programs.iter();
    let versions = programs().flat_map(|it| &it.versions).map(|it| (it.tool.clone(), it.version.clone()));
    let name = |file: &FileIdentity| match file.path.file_name().filter(|_| file.is_program) {
        Some(name) => format!("the program {name}"),
        None => format!("the file {}", file.path),
    };
    let files = programs().flat_map(|it| &it.files).filter(|_| with_files).map(|file| (name(file), describe(file)));
    grouped(versions.chain(files)).into_iter().map(|(name, values)| (name, unique(values).join(" / "))).collect()
}

/// What a fleet's hosts should have in common. Their files are their own copies, with their own times of change.
pub fn versions(summary: &Summary) -> Facts {
    facts(summary, false)
}

/// What `new` ran that differs from what any of `earlier` ran, versions first. What only one side recorded is no change.
pub fn changes(earlier: &[&Summary], new: &Summary) -> Vec<Difference> {
    let before: Vec<_> = earlier.iter().map(|summary| facts(summary, true)).collect();
    let mut found = differences(&before, &facts(new, true));
    found.retain(|difference| difference.old.is_some() && difference.new.is_some());
    let tools = versions(new);
    found.sort_by_key(|difference| !tools.contains_key(&difference.what));
    found
}

//! Thins or removes one run. Only files that echolock writes are deleted, each by its name, and no link is followed.

use std::fs::{self, File};
use std::io;

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::Pruned;
use super::found::{FLEET_LOCK_FILE, Found, RECORD_FILES, is_finished, is_real_folder};
use crate::report::{self, Derived};
use crate::results::{record, store};

/// Deletes the records of the run in `dir`, and gives their size in bytes.
///
/// The summary is on disk before the mark that the run is thinned, and the mark before any record goes.
pub fn thin(dir: &Utf8Path, dry_run: bool) -> Result<u64, String> {
    let run = report::read(dir).map_err(|error| error.to_string())?;
    if !run.lost.is_empty() {
        return Err(format!("it has no whole summary, and has lost records: {}", run.lost.join("; ")));
    } else if !is_finished(run.summary.status) {
        return Err("it has not finished".into());
    }
    if !dry_run {
        // Without a directory, the run was read from a whole summary that already stands in for its records.
        if run.dir.is_some() {
            refresh_summary(dir, run)?;
        }
        sync(dir);
        let mark = serde_json::json!({ "v": record::VERSION, "pruned": jiff::Timestamp::now() });
        store::write_json(&dir.join(record::PRUNED_FILE), &mark).map_err(|error| error.to_string())?;
        sync(dir);
    }
    delete(&RECORD_FILES.map(|file| dir.join(file)), dry_run)
}

/// The summary is always made again, since this version may read more from the records than the one that ran.
fn refresh_summary(dir: &Utf8Path, run: crate::results::analysis::Run) -> Result<(), String> {
    let (run, derived) = Derived::of(run);
    if derived.is_stale(dir) {
        derived.write_files(dir)?;
    }
    store::write_json(&dir.join(record::SUMMARY_FILE), &run.summary).map_err(|error| error.to_string())
}

/// Some file systems cannot sync a folder.
fn sync(dir: &Utf8Path) {
    let _ = File::open(dir).and_then(|dir| dir.sync_all());
}

/// What says that the folder is a run goes last, so that a removal that was cut short is finished the next time.
pub fn remove(run: &Found, dry_run: bool) -> Result<Pruned, String> {
    let reports: Vec<&Utf8Path> = run.plan.iter().flat_map(|plan| &plan.reports).map(|it| it.file.as_path()).collect();
    let mut paths = Vec::new();
    for folder in &run.folders {
        paths.extend(files_of_run(&folder.path, &reports));
    }
    if run.is_fleet {
        paths.extend(tree(&run.path.join(".work")));
        paths.extend(children(&run.path).filter(|path| is_draft(path)));
        paths.extend([FLEET_LOCK_FILE, record::HOSTS_FILE, ""].map(|file| run.path.join(file)));
    }
    let folder_stays = tree(&run.path).iter().any(|path| !paths.contains(path));
    Ok(Pruned { freed_bytes: delete(&paths, dry_run)?, folder_stays })
}

/// The files and folders that echolock may have made in `dir`, in the order in which they are deleted.
fn files_of_run(dir: &Utf8Path, reports: &[&Utf8Path]) -> Vec<Utf8PathBuf> {
    let mut paths = Vec::new();
    for child in children(dir) {
        if child.file_name().is_some_and(|name| name.starts_with("echolock-scratch-")) || is_draft(&child) {
            paths.extend(tree(&child));
        }
    }
    let plots = dir.join(record::PLOTS_DIR);
    if is_real_folder(&plots) {
        paths.extend(children(&plots).filter(|path| path.extension() == Some("svg") || is_draft(path)));
        paths.push(plots);
    }
    for report in reports {
        // A manifest may have come from anywhere, so its paths are not trusted to stay inside.
        let is_inside =
            report.components().all(|part| matches!(part, Utf8Component::Normal(_) | Utf8Component::CurDir));
        let with_folders = || report.ancestors().filter(|path| path.file_name().is_some()).map(|path| dir.join(path));
        if is_inside && with_folders().skip(1).all(|folder| is_real_folder(&folder)) {
            paths.extend(with_folders());
        }
    }
    let rest = [record::REPORT_FILE, record::ENV_FILE, record::GATE_FILE, record::PRUNED_FILE];
    let last = [record::MANIFEST_FILE, record::SUMMARY_FILE, ""];
    paths.extend(RECORD_FILES.into_iter().chain(rest).chain(last).map(|file| dir.join(file)));
    paths
}

/// A file that `store::replace_file` was writing when its process died: `.NAME.PID.tmp`.
fn is_draft(path: &Utf8Path) -> bool {
    let stem = path.file_name().and_then(|name| name.strip_prefix('.')?.strip_suffix(".tmp"));
    stem.and_then(|stem| stem.rsplit_once('.')).is_some_and(|(_, pid)| pid.parse::<u32>().is_ok())
}

fn children(folder: &Utf8Path) -> impl Iterator<Item = Utf8PathBuf> + use<> {
    let entries = is_real_folder(folder).then(|| folder.read_dir_utf8().ok()).flatten();
    entries.into_iter().flatten().flatten().map(|entry| entry.into_path())
}

/// `path` and all below it, each folder after its contents.
fn tree(path: &Utf8Path) -> Vec<Utf8PathBuf> {
    children(path).flat_map(|child| tree(&child)).chain([path.to_owned()]).collect()
}

/// Gives the size of the files. A folder goes only if it is empty by then, and a link goes without its target.
fn delete(paths: &[Utf8PathBuf], dry_run: bool) -> Result<u64, String> {
    let mut bytes = 0;
    for path in paths {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        let deleted = match metadata.is_dir() {
            _ if dry_run => Ok(()),
            true => fs::remove_dir(path),
            false => fs::remove_file(path),
        };
        match deleted {
            Ok(()) if metadata.is_file() => bytes += metadata.len(),
            Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => {
                return Err(format!("cannot delete {path}: {error}"));
            }
            _ => {}
        }
    }
    Ok(bytes)
}

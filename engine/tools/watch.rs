//! Waits for a file to be saved, and says what the save changed.
//!
//! It polls each file's metadata ten times a second. Unlike inotify, that follows a save by rename and a link whose
//! target changes, and sees a save made on another machine over NFS or into a container's mount.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;
use std::{fs, io, thread};

use camino::{Utf8Path, Utf8PathBuf};
use indexmap::IndexMap;

use crate::base::model::{Plan, Verdict};
use crate::base::units::format_quantity;
use crate::plan::{Disk, Loader};
use crate::report::Table;
use crate::results::record::{RunResult, Summary};
use crate::run::runner::Stop;

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// A file that is missing for fewer polls is taken to be in the middle of a save.
const POLLS_MISSING: u32 = 10;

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

    /// Watches the programs and scripts that the plan's entries run, and its kernels' data. Their other arguments
    /// are left out: a program may write to one of those files, which would start it again.
    pub fn add_programs(&mut self, plan: &Plan) {
        let programs = plan.entries.iter().flat_map(|entry| &entry.points).filter_map(|point| point.work.program());
        let words = programs.flat_map(|program| program.run.iter().map(|word| program.dir.join(word)));
        words.filter(|word| is_program(word)).for_each(|program| self.add(&program));
        let kernels = plan.entries.iter().flat_map(|entry| &entry.points).filter_map(|point| point.work.kernel());
        kernels.flat_map(|kernel| kernel.data_files()).for_each(|file| self.add(file));
    }

    /// Reads a plan's files from the disk, and watches each, even one that is not there yet.
    pub fn loader(&mut self) -> impl Loader {
        WatchingLoader(RefCell::new(self))
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8Path> {
        self.0.keys().map(AsRef::as_ref)
    }

    /// Stores each file's current stamp, and names one that has changed.
    fn poll(&mut self) -> Option<Utf8PathBuf> {
        let mut changed = None;
        for (path, known) in &mut self.0 {
            if std::mem::replace(known, stamp(path)) != *known {
                changed = Some(path.clone());
            }
        }
        changed
    }

    /// Waits until a file has changed and then stayed the same for one poll, and names it. The error is the signal that came first.
    pub fn next_save(&mut self, stop: &Stop) -> Result<Utf8PathBuf, u8> {
        let (mut saved, mut quiet_polls) = (None, 0);
        loop {
            stop.signal().map_or(Ok(()), Err)?;
            match (self.poll(), &saved) {
                (Some(path), _) => (saved, quiet_polls) = (Some(path), 0),
                (None, Some(path)) if self.0[path].is_some() || quiet_polls >= POLLS_MISSING => return Ok(path.clone()),
                (None, _) => quiet_polls += 1,
            }
            thread::sleep(POLL_PERIOD);
        }
    }
}

/// Whether `path` is an executable file or a script.
pub fn is_program(path: &Utf8Path) -> bool {
    let is_script = matches!(path.extension(), Some("py" | "sh" | "jl"));
    path.metadata().is_ok_and(|file| file.is_file() && (is_script || file.permissions().mode() & 0o111 != 0))
}

struct WatchingLoader<'a>(RefCell<&'a mut Watch>);

impl Loader for WatchingLoader<'_> {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        self.0.borrow_mut().add(path);
        Disk.read(path)
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        Disk.identity(path)
    }
}

/// Each headline result beside the last run's. It does not judge the change, which takes repeats and `compare`.
pub fn changes(last: &Summary, now: &Summary) -> String {
    let headlines =
        |summary: &'_ Summary| -> Vec<RunResult> { summary.results.iter().filter(|it| it.headline).cloned().collect() };
    let titles: HashSet<_> = now.results.iter().map(RunResult::title).collect();
    let now = headlines(now);
    let mut earlier: IndexMap<_, _> = last.results.iter().map(|result| (result.title(), result)).collect();
    let mut pairs: Vec<_> =
        now.iter().map(|result| (result.title(), earlier.shift_remove(&result.title()), Some(result))).collect();
    // A sweep's last winner leaves the first screen when another wins, and is not gone for that.
    earlier.retain(|title, was| was.headline && !titles.contains(title));
    pairs.extend(earlier.into_iter().map(|(title, was)| (title, Some(was), None)));

    let shown = |result: Option<&RunResult>| match result {
        Some(it) if it.verdict == Verdict::Wrong => "WRONG".into(),
        _ => result.and_then(|it| Some(format_quantity(it.median?, &it.unit))).unwrap_or("–".into()),
    };
    let mut table = Table::new(["Since the last run"], ["Was", "Now", "Change"]);
    for (title, was, now) in pairs {
        let change = was.zip(now).filter(|(was, now)| was.unit == now.unit).and_then(|(was, now)| {
            let change = 100.0 * (now.median? - was.median?) / was.median?.abs();
            change.is_finite().then(|| format!("{change:+.1}%"))
        });
        table.row([title, shown(was), shown(now), change.unwrap_or_default()]);
    }
    format!("\n{}", table.text().trim_end())
}

//! Waits for a file to be saved, and says what the save changed.
//!
//! It compares what a path leads to, ten times a second. Unlike inotify, that follows a save by rename and a link whose
//! target changes, and sees a save made on another machine over NFS or into a container's mount.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io, thread};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::units::format_quantity;
use crate::plan::{Disk, Loader};
use crate::report::Table;
use crate::results::record::{RunResult, Summary};
use crate::run::runner::Stop;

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

/// Reads a plan's files from the disk, and watches each, even one that is not there yet.
pub struct Noting<'a>(pub RefCell<&'a mut Watch>);

impl Loader for Noting<'_> {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        self.0.borrow_mut().add(path);
        Disk.read(path)
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        Disk.identity(path)
    }
}

/// Each headline result beside the last run's. It is no verdict, which takes repeats and `compare`.
pub fn changes(last: &Summary, now: &Summary) -> String {
    let headlines =
        |summary: &'_ Summary| -> Vec<RunResult> { summary.results.iter().filter(|it| it.headline).cloned().collect() };
    let (last, now) = (headlines(last), headlines(now));
    let mut earlier: HashMap<_, _> = last.iter().map(|result| (result.title(), result)).collect();
    let mut pairs: Vec<_> =
        now.iter().map(|result| (result.title(), earlier.remove(&result.title()), Some(result))).collect();
    pairs.extend(last.iter().filter(|it| earlier.contains_key(&it.title())).map(|it| (it.title(), Some(it), None)));

    let shown = |result: Option<&RunResult>| {
        result.and_then(|it| Some(format_quantity(it.median?, &it.unit))).unwrap_or("–".into())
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

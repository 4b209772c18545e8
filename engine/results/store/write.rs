//! The writer's side of a run directory.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, symlink};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{FlockOperation, flock};

use super::{Error, LATEST_LINK};
use crate::results::record::{self, Manifest, Record, Source};

/// The most that `stderr.log` keeps, in bytes.
pub const STDERR_LIMIT: u64 = 4 << 20;

/// How much of a plan's name goes into its folder's name, in bytes.
const NAME_LIMIT: usize = 96;

/// An open run directory. It holds a lock for as long as it lives, which tells a run in flight from a dead one.
pub struct RunDir {
    path: Utf8PathBuf,
    probe: AppendFile,
    samples: AppendFile,
    kernel: AppendFile,
    stderr: AppendFile,
}

impl RunDir {
    /// Makes `out/<utc>-<name>`, with a number added if another run has that name. `manifest` is given the run's id;
    /// the folder appears with its manifest inside, so that no moment leaves one that cannot be read.
    pub fn create(out: &Utf8Path, name: &str, manifest: &mut Manifest) -> Result<Self, Error> {
        fs::create_dir_all(out).map_err(Error::io("create the folder", out))?;
        let draft = out.join(format!(".starting-{}-{:08x}", std::process::id(), fastrand::u32(..)));
        fs::create_dir(&draft).map_err(Error::io("create a run directory in", out))?;
        let dir = Self::open_streams(&draft).and_then(|dir| dir.publish(out, name, manifest));
        if dir.is_err() {
            let _ = fs::remove_dir_all(&draft);
        }
        dir
    }

    fn publish(mut self, out: &Utf8Path, name: &str, manifest: &mut Manifest) -> Result<Self, Error> {
        for run_id in names(manifest.started, name) {
            manifest.run_id = run_id;
            let path = out.join(&manifest.run_id);
            if path.symlink_metadata().is_ok() {
                continue;
            }
            self.write_manifest(manifest)?;
            // A rename never replaces a folder that holds files, so of two runs that race for a name one loses.
            match fs::rename(&self.path, &path) {
                Ok(()) => self.path = path,
                Err(_) if path.exists() => continue,
                Err(cause) => return Err(Error::io("create", &path)(cause)),
            }
            break;
        }
        for folder in [&self.path, out] {
            // Some file systems cannot sync a folder. The run is no less usable there.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(self)
    }

    /// Opens an earlier run in order to go on with it.
    pub fn reopen(path: &Utf8Path) -> Result<Self, Error> {
        if !path.join(record::MANIFEST_FILE).is_file() {
            return Err(Error::NotARun(path.to_owned()));
        }
        let dir = Self::open_streams(path)?;
        for entry in path.read_dir_utf8().into_iter().flatten().flatten() {
            if entry.file_name().starts_with('.') && entry.file_name().ends_with(".tmp") {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(dir)
    }

    fn open_streams(path: &Utf8Path) -> Result<Self, Error> {
        let open = |name| AppendFile::open(path, name);
        let probe = open(record::PROBE_FILE)?;
        lock(&probe.file, path)?;
        let (samples, kernel) = (open(record::SAMPLES_FILE)?, open(record::KERNEL_FILE)?);
        Ok(Self { path: path.to_owned(), probe, samples, kernel, stderr: open(record::STDERR_FILE)? })
    }

    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    pub fn link_as_latest(&self) -> Result<(), Error> {
        link_as_latest(&self.path)
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> Result<(), Error> {
        super::write_json(&self.path.join(record::MANIFEST_FILE), manifest)
    }

    /// Adds a record to the stream of its source, in one write.
    pub fn append(&mut self, record: &Record) -> Result<(), Error> {
        let stream = match record.src {
            Source::Probe | Source::Runner => &mut self.probe,
            Source::Sampler => &mut self.samples,
            Source::Kernel => &mut self.kernel,
        };
        let written = serde_json::to_vec(record).map_err(io::Error::from).and_then(|line| stream.write_line(line));
        written.map_err(|cause| Error::io("append to", &self.path.join(stream.name))(cause))
    }

    /// Adds a line to `stderr.log`, unless that is full.
    pub fn log(&mut self, line: &str) -> Result<(), Error> {
        const CUT: &str = "[the log is full; the rest is left out]";
        let room = STDERR_LIMIT.saturating_sub(self.stderr.length) as usize;
        if self.stderr.full || room < CUT.len() + 2 {
            return Ok(());
        }
        self.stderr.full = line.len() + CUT.len() + 4 > room;
        let line = if self.stderr.full { CUT } else { line };
        self.stderr.write_line(line.into()).map_err(Error::io("append to", &self.path.join(self.stderr.name)))
    }

    /// Puts what was appended on the disk, where a loss of power cannot take it.
    pub fn sync(&mut self) -> Result<(), Error> {
        for stream in [&mut self.probe, &mut self.samples, &mut self.kernel, &mut self.stderr] {
            if std::mem::take(&mut stream.unsynced) {
                stream.file.sync_data().map_err(Error::io("sync", &self.path.join(stream.name)))?;
            }
        }
        Ok(())
    }
}

struct AppendFile {
    name: &'static str,
    file: File,
    length: u64,
    /// The file ends in the middle of a line, so a newline must come before the next record.
    torn: bool,
    unsynced: bool,
    full: bool,
}

impl AppendFile {
    fn open(dir: &Utf8Path, name: &'static str) -> Result<Self, Error> {
        let path = dir.join(name);
        let open = || {
            let file = OpenOptions::new().create(true).read(true).append(true).open(&path)?;
            let length = file.metadata()?.len();
            let mut last = *b"\n";
            if length > 0 {
                file.read_exact_at(&mut last, length - 1)?;
            }
            Ok(Self { name, file, length, torn: last != *b"\n", unsynced: false, full: false })
        };
        open().map_err(Error::io("open", &path))
    }

    fn write_line(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        if self.torn {
            line.insert(0, b'\n');
        }
        line.push(b'\n');
        (self.torn, self.unsynced) = (true, true);
        self.length += line.len() as u64;
        self.file.write_all(&line)?;
        self.torn = false;
        Ok(())
    }
}

/// Points the `latest` link beside `path` at it. Something else of that name is left alone.
pub(super) fn link_as_latest(path: &Utf8Path) -> Result<(), Error> {
    let link = path.with_file_name(LATEST_LINK);
    let name = path.file_name().unwrap_or_default();
    let draft = path.join(".latest.tmp");
    let replace = || {
        if link.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
            return Err(io::Error::other("it is there already, and is not a link"));
        }
        symlink(name, &draft)?;
        fs::rename(&draft, &link)
    };
    replace().map_err(Error::io("link", &link))
}

/// Makes this process the one writer of the folder `path`, for as long as `file` is open.
pub(super) fn lock(file: &File, path: &Utf8Path) -> Result<(), Error> {
    // A reader that asks whether the run is alive holds the lock for a moment.
    let held = || flock(file, FlockOperation::NonBlockingLockExclusive) == Err(rustix::io::Errno::AGAIN);
    if (0..20).all(|_| held().then(|| std::thread::sleep(Duration::from_millis(25))).is_some()) {
        return Err(Error::InUse(path.to_owned()));
    }
    Ok(())
}

/// `<utc>-<name>`, and then the same with a number, for when another run has that name.
pub(super) fn names(started: jiff::Timestamp, name: &str) -> impl Iterator<Item = String> {
    let stem = format!("{}-{}", started.strftime("%Y%m%dT%H%M%SZ"), folder_name(name));
    (1u32..).map(move |number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") })
}

/// A name that is one path component, and needs no quotes in a shell.
fn folder_name(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._+-".contains(c) { c } else { '-' };
    let mut name: String = name.chars().map(plain).collect();
    name.truncate(name.floor_char_boundary(NAME_LIMIT));
    name
}

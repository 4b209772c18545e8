//! What `notify` remembers of one plan between runs, in a folder of that plan under `--out`:
//!
//! - `state.json`: the last verdict, and the messages that are still to be sent.
//! - `lock`: held while the state is changed and messages are sent, so that two processes never send one twice.
//! - `running-*`: one for each run in flight, locked by its process. One that is not locked is of a run that was killed.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::message::Message;
use super::{PlanState, Warn};
use crate::base::units::hex;
use crate::results::store;
use crate::run::runner::Stop;

/// Hidden, so that nothing takes it for a run.
const FOLDER: &str = ".notify";
const STATE_FILE: &str = "state.json";
const MARKER_PREFIX: &str = "running-";

/// Longer than another process's failed attempts to send can take.
const LOCK_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Null until a run has ended.
    pub verdict: Option<PlanState>,
    pub failed_hosts: Vec<String>,
    /// The entries of the runs since the last pass. A run with `--only` is a recovery only if it has them all.
    pub unproven_entries: BTreeSet<String>,
    /// Of the last run that got a directory.
    pub last_run_started: Option<Timestamp>,
    /// The oldest first.
    pub undelivered: Vec<Message>,
}

pub struct StateFolder(Utf8PathBuf);

impl StateFolder {
    pub fn new(out: &Utf8Path, plan: &str) -> Self {
        // A plan's name may be any text. The hash tells apart those that read alike once they are made a file name.
        let readable: String = plan.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let hash = hex(&Sha256::digest(plan)[..6]);
        Self(out.join(FOLDER).join(format!("{readable}-{hash}")))
    }

    /// Locks and reads the state. If it cannot be locked, as on a read-only disk, it is still read and never written, so
    /// that the owner hears of a failure, if need be every night.
    pub fn open(&self, stop: &Stop, warn: Warn) -> Stored {
        let lock = self.lock(stop).map_err(|why| warn(format!("notify cannot keep its state in {}: {why}", self.0)));
        let file = self.0.join(STATE_FILE);
        let state = if file.exists() { store::read_json(&file) } else { Ok(State::default()) };
        let mut stored = Stored { folder: self.0.clone(), lock: lock.ok(), state: State::default() };
        match state {
            Ok(state) => stored.state = state,
            Err(error) => {
                warn(format!("{error}; notify takes this run for the plan's first"));
                stored.save(warn);
            }
        }
        stored
    }

    fn lock(&self, stop: &Stop) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        // NFS locks only a file that is open for writing.
        let file = File::options().create(true).append(true).open(self.0.join("lock"))?;
        let began = Instant::now();
        // A file system without locks is no reason to forget the state.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if began.elapsed() > LOCK_WAIT || stop.signal().is_some() {
                return Err(io::Error::other("another echolock holds its lock"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(file)
    }
}

/// The state, locked for as long as this lives.
pub struct Stored {
    folder: Utf8PathBuf,
    lock: Option<File>,
    pub state: State,
}

impl Stored {
    /// Says whether it is on disk now.
    pub fn save(&self, warn: Warn) -> bool {
        let save = || store::write_json(&self.folder.join(STATE_FILE), &self.state);
        self.lock.is_some() && save().map_err(|error| warn(format!("notify cannot keep its state: {error}"))).is_ok()
    }

    pub fn mark_running(&self, started: Timestamp, warn: Warn) -> Option<Marker> {
        self.lock.as_ref()?;
        let path = self.folder.join(format!("{MARKER_PREFIX}{:016x}", fastrand::u64(..)));
        let create = || {
            let mut file = File::create_new(&path)?;
            file.try_lock()?;
            writeln!(file, "{started}")?;
            file.sync_all()?;
            // Some file systems cannot sync a folder.
            let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
            io::Result::Ok(file)
        };
        match create() {
            Ok(file) => Some(Marker { path, file }),
            Err(error) => {
                let _ = fs::remove_file(&path);
                warn(format!("notify will not know if this run is killed: cannot write {path}: {error}"));
                None
            }
        }
    }

    /// The oldest first.
    pub fn killed_runs(&self) -> Vec<KilledRun> {
        let entries = self.lock.iter().flat_map(|_| self.folder.read_dir_utf8()).flatten().flatten();
        let markers = entries.filter(|entry| entry.file_name().starts_with(MARKER_PREFIX));
        let mut runs: Vec<_> = markers.filter_map(|entry| KilledRun::read(entry.into_path())).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }
}

/// The file of a run in flight. It holds the start time on one line, and then the run's directory once there is one.
pub struct Marker {
    path: Utf8PathBuf,
    file: File,
}

impl Marker {
    /// If this write is lost, the message for a killed run only lacks the directory.
    pub fn set_dir(&mut self, dir: &Utf8Path) {
        let dir = camino::absolute_utf8(dir).unwrap_or_else(|_| dir.to_owned());
        let _ = self.file.write_all(dir.as_str().as_bytes()).and_then(|()| self.file.sync_data());
    }

    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

pub struct KilledRun {
    marker: Utf8PathBuf,
    pub started: Timestamp,
    pub dir: Option<Utf8PathBuf>,
}

impl KilledRun {
    /// `None` if its process is alive.
    fn read(marker: Utf8PathBuf) -> Option<Self> {
        let file = File::open(&marker).ok().filter(|file| file.try_lock_shared().is_ok())?;
        let text = io::read_to_string(file).unwrap_or_default();
        let (started, dir) = text.split_once('\n').unwrap_or_default();
        let dir = Some(dir).filter(|dir| !dir.is_empty() && !dir.contains('\0')).map(Utf8PathBuf::from);
        Some(Self { marker, started: started.parse().unwrap_or_else(|_| Timestamp::now()), dir })
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(&self.marker);
    }
}

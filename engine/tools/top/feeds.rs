//! The threads that feed the dashboard: its keys, a run's progress, and a kernel's profiles.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;
use signal_hook::consts::SIGTERM;

use super::state::Update;
use crate::report;
use crate::results::{record, store};
use crate::run::runner::Stop;
use crate::tools::profile;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// After reading a run, pause this many times as long as the reading took, so that a long run costs at most 5% of a
/// core.
const PAUSE_FACTOR: u32 = 20;

/// Not on the main thread, since crossterm reads for ever from a terminal that has hung up.
pub fn read_input(updates: Sender<Update>) -> io::Result<()> {
    let read = move || while updates.send(Update::Input(ratatui::crossterm::event::read())).is_ok() {};
    thread::Builder::new().spawn(read).map(drop)
}

/// Reads the run again whenever its files change.
pub fn follow_run(path: Utf8PathBuf, updates: Sender<Update>) -> io::Result<()> {
    let follow = move || {
        let mut seen = None;
        loop {
            let (began, dir) = (Instant::now(), path.canonicalize_utf8().unwrap_or_else(|_| path.clone()));
            let written = |file| dir.join(file).metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
            let now = ([record::PROBE_FILE, record::MANIFEST_FILE].map(written), store::is_live(&dir), dir.clone());
            if seen.replace(now.clone()) != Some(now) {
                let summary = report::read(&dir).map(|run| Box::new(run.summary)).map_err(|error| match error {
                    store::Error::NotARun(_) => format!("no run yet at {path}"),
                    error => error.to_string(),
                });
                if updates.send(Update::Run(summary)).is_err() {
                    return;
                }
            }
            thread::sleep(POLL_INTERVAL.max(began.elapsed() * PAUSE_FACTOR));
        }
    };
    thread::Builder::new().spawn(follow).map(drop)
}

/// Profiles a kernel at intervals. Dropping it ends the current profile, and waits until its files have gone.
pub struct Profiler {
    stop: Stop,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Profiler {
    pub fn start(request: profile::Request, every: Duration, updates: Sender<Update>) -> io::Result<Self> {
        let (stop, (wake, woken)) = (Stop::default(), mpsc::channel());
        let stopped = stop.clone();
        let thread = thread::Builder::new().spawn(move || {
            while stopped.signal().is_none() && updates.send(Update::Profiling).is_ok() {
                let _ = updates.send(Update::Profiled(Box::new(profile::run(&request, &stopped))));
                if woken.recv_timeout(every) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
                woken.try_iter().for_each(drop);
            }
        })?;
        Ok(Self { stop, running: Some((wake, thread)) })
    }

    /// Starts the next profile without waiting for the interval.
    pub fn run_now(&self) {
        self.running.iter().for_each(|(wake, _)| _ = wake.send(()));
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.stop.request(SIGTERM);
        if let Some((wake, thread)) = self.running.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

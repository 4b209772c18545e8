//! The `command` load: the user's own program, started again whenever it exits with 0.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::{Counts, LoadMonitor, LoadReport, LoadThreads};
use crate::base::model::Program;

/// A program that ends at once is not started more often than this.
const SHORTEST_RESTART: Duration = Duration::from_millis(10);

pub struct RepeatedCommand {
    name: String,
    starts: Arc<AtomicU64>,
}

pub fn start(program: Program, threads: &LoadThreads) -> anyhow::Result<RepeatedCommand> {
    let mut command = program.command(&[]);
    let repeated = RepeatedCommand { name: program.name().to_owned(), starts: Arc::default() };
    let (name, starts) = (repeated.name.clone(), repeated.starts.clone());
    threads.spawn(move || {
        loop {
            let began = Instant::now();
            let mut child = command.spawn().with_context(|| format!("cannot start {name} in {}", program.dir))?;
            starts.fetch_add(1, Relaxed);
            let status = child.wait().with_context(|| format!("cannot wait for {name}"))?;
            ensure!(status.success(), "{name} ended with {status}; its output is in stderr.log");
            thread::sleep(SHORTEST_RESTART.saturating_sub(began.elapsed()));
        }
    })?;
    Ok(repeated)
}

impl LoadMonitor for RepeatedCommand {
    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn report(&self, _: Counts, _: f64) -> LoadReport {
        let starts = self.starts.load(Relaxed);
        let detail = format!("{} running, on start number {starts}", self.name);
        LoadReport { achieved: starts as f64, target: None, unit: "starts".into(), on_target: starts > 0, detail }
    }
}

//! The loads that a probe can be measured under. Each is a process of its own, which works until it is killed.
//!
//! A load's threads only work and count. The main thread reads the counts, so what it reports was achieved, and a
//! thread that is stuck shows as a missed target.

mod command;
mod cpu;
mod endpoint;
mod gpu;
mod io;
mod mem;

use std::convert::Infallible;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::base::model::{DeviceInfo, Load, LoadKind};
use crate::base::sys;

/// How often a load reports.
const WINDOW: Duration = Duration::from_millis(250);

/// What a load process is given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadTask {
    pub load: Load,
    /// The bytes that a `mem` load takes. The supervisor works it out, since only it knows of the floor and the other loads.
    pub fill_bytes: u64,
    pub device: DeviceInfo,
    pub scratch_dir: Utf8PathBuf,
    pub seed: u64,
}

/// What a load has achieved. Until it first meets its target this covers the last [`WINDOW`]; after that, all the time
/// since it did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadReport {
    pub achieved: f64,
    pub target: Option<f64>,
    pub unit: String,
    pub on_target: bool,
    /// The figures as a phrase for the user, with the likely cause of a miss.
    pub detail: String,
}

/// Counters that only grow. Each load decides what its own mean.
type Counts = [f64; 3];

/// Reads a load's counters from the main thread, and compares them with its target.
trait LoadMonitor {
    fn counts(&self) -> Counts;

    /// `gained` is how much each counter grew in `seconds`.
    fn report(&self, gained: Counts, seconds: f64) -> LoadReport;
}

/// Starts a load's threads. The first to end, for whatever reason, ends the load.
struct LoadThreads(Sender<anyhow::Error>);

impl LoadThreads {
    fn spawn(&self, work: impl FnOnce() -> anyhow::Result<Infallible> + Send + 'static) -> anyhow::Result<()> {
        let failures = self.0.clone();
        let watched = move || {
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let Err(error) = ended.unwrap_or_else(|_| Err(anyhow::anyhow!("a thread panicked; see stderr.log")));
            let _ = failures.send(error);
        };
        thread::Builder::new().spawn(watched).map(drop).context("cannot start a thread")
    }
}

/// Runs a load in this process. It returns only with the reason why it cannot go on.
pub fn run(task: &LoadTask, send: &mut dyn FnMut(LoadReport)) -> anyhow::Result<Infallible> {
    if !task.load.cpus.is_empty() {
        sys::cpus::pin(&task.load.cpus).with_context(|| format!("cannot run on CPUs {:?}", task.load.cpus))?;
    }
    let (failed, failures) = mpsc::channel();
    let threads = LoadThreads(failed);
    let monitor: Box<dyn LoadMonitor> = match &task.load.kind {
        LoadKind::Cpu { percent } => Box::new(cpu::start(*percent, &threads)?),
        LoadKind::Mem { stream, .. } => Box::new(mem::start(task.fill_bytes, *stream, task.seed, &threads)?),
        LoadKind::Io { size_bytes } => Box::new(io::start(&task.scratch_dir, *size_bytes, task.seed, &threads)?),
        LoadKind::Gpu { duty_pct, size_bytes, work } => {
            Box::new(gpu::start(task, *duty_pct, *size_bytes, *work, &threads)?)
        }
        LoadKind::Command { program } => Box::new(command::start(program.clone(), &threads)?),
        LoadKind::Endpoint { params } => Box::new(endpoint::start(params, &threads)?),
    };
    let mut since = (Instant::now(), monitor.counts());
    let mut reached = false;
    loop {
        if let Ok(error) = failures.recv_timeout(WINDOW) {
            return Err(error);
        }
        let now = (Instant::now(), monitor.counts());
        let report = monitor.report(std::array::from_fn(|at| now.1[at] - since.1[at]), (now.0 - since.0).as_secs_f64());
        reached |= report.on_target;
        if !reached {
            since = now;
        }
        send(report);
    }
}

/// The word at `index` of a load's data. No two pages are alike, so neither compression nor merging shrinks it.
fn word(seed: u64, index: u64) -> u64 {
    (index ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

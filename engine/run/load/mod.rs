//! The loads that a probe can be measured under. Each is a process of its own, which works until it is killed.
//!
//! A load's threads only work and count. The main thread reads the counts, so what it reports was achieved, and a
//! thread that is stuck shows as a missed target.

mod command;
mod cpu;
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

/// All that one load process is told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub load: Load,
    /// What a `mem` load takes. The supervisor works it out, since only it knows of the floor and the other loads.
    pub fill_bytes: u64,
    pub device: DeviceInfo,
    pub scratch_dir: Utf8PathBuf,
    pub seed: u64,
}

/// What a load has achieved: in the last window until it first meets its target, and from then on since that window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub achieved: f64,
    pub target: Option<f64>,
    pub unit: String,
    pub on_target: bool,
    /// The same as a phrase, with what else was seen.
    pub detail: String,
}

/// Counts that only grow. What each means is the load's own matter.
type Counts = [f64; 3];

trait Gauge {
    fn counts(&self) -> Counts;

    /// Judges what the counts `gained` in `seconds`.
    fn judge(&self, gained: Counts, seconds: f64) -> Reading;
}

/// Starts a load's threads. The first to end, for whatever reason, ends the load.
struct Crew(Sender<anyhow::Error>);

impl Crew {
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

/// The word by which a plan asks for this kind of load.
pub fn name(kind: &LoadKind) -> &'static str {
    match kind {
        LoadKind::Cpu { .. } => "cpu",
        LoadKind::Mem { .. } => "mem",
        LoadKind::Io { .. } => "io",
        LoadKind::Gpu { .. } => "gpu",
        LoadKind::Command { .. } => "command",
    }
}

/// Runs a load in this process. It returns only with the reason why it cannot go on.
pub fn run(order: &Order, report: &mut dyn FnMut(Reading)) -> anyhow::Result<Infallible> {
    if !order.load.cpus.is_empty() {
        sys::cpus::pin(&order.load.cpus).with_context(|| format!("cannot run on CPUs {:?}", order.load.cpus))?;
    }
    let (failed, failures) = mpsc::channel();
    let crew = Crew(failed);
    let gauge: Box<dyn Gauge> = match &order.load.kind {
        LoadKind::Cpu { percent } => Box::new(cpu::start(*percent, &crew)?),
        LoadKind::Mem { stream, .. } => Box::new(mem::start(order.fill_bytes, *stream, order.seed, &crew)?),
        LoadKind::Io { size_bytes } => Box::new(io::start(&order.scratch_dir, *size_bytes, order.seed, &crew)?),
        LoadKind::Gpu { duty_pct, size_bytes, work } => {
            Box::new(gpu::start(order, *duty_pct, *size_bytes, *work, &crew)?)
        }
        LoadKind::Command { program } => Box::new(command::start(program.clone(), &crew)?),
    };
    let mut since = (Instant::now(), gauge.counts());
    let mut reached = false;
    loop {
        if let Ok(error) = failures.recv_timeout(WINDOW) {
            return Err(error);
        }
        let now = (Instant::now(), gauge.counts());
        let reading = gauge.judge(std::array::from_fn(|at| now.1[at] - since.1[at]), (now.0 - since.0).as_secs_f64());
        reached |= reading.on_target;
        if !reached {
            since = now;
        }
        report(reading);
    }
}

/// The word at `index` of a load's data. No two pages are alike, so neither compression nor merging shrinks it.
fn word(seed: u64, index: u64) -> u64 {
    (index ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

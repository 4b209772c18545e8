//! The `gpu` load: bursts of checked work on the measured device, with rests that make up the duty cycle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::{Counts, LoadMonitor, LoadReport, LoadTask, LoadThreads};
use crate::base::model::GpuWork;
use crate::probes;

/// In percentage points. Wider than the `cpu` load's, since only a few bursts fall between two reports.
const TOLERANCE: f64 = 10.0;

#[derive(Default)]
struct Timers {
    /// From the start of each burst to the end of its check.
    working_ns: AtomicU64,
    resting_ns: AtomicU64,
    /// By the device's own clock.
    device_ns: AtomicU64,
}

pub struct Gpu {
    duty_pct: f64,
    timers: Arc<Timers>,
}

pub fn start(
    task: &LoadTask,
    duty_pct: f64,
    size_bytes: u64,
    work: GpuWork,
    threads: &LoadThreads,
) -> anyhow::Result<Gpu> {
    let timers = Arc::new(Timers::default());
    let (device, seed, count) = (task.device.clone(), task.seed, timers.clone());
    let rest_per_work = (100.0 / duty_pct.max(0.1) - 1.0).max(0.0);
    threads.spawn(move || {
        // The first burst includes opening the device, so it is not counted.
        let mut began: Option<Instant> = None;
        let mut owed_s = 0.0;
        probes::load::run(&device, work, size_bytes, seed, &mut |device_s| {
            if let Some(worked) = began.map(|began| began.elapsed()) {
                let rest = Instant::now();
                owed_s += worked.as_secs_f64() * rest_per_work;
                thread::sleep(Duration::from_secs_f64(owed_s.max(0.0)));
                owed_s -= rest.elapsed().as_secs_f64();
                count.working_ns.fetch_add(worked.as_nanos() as u64, Relaxed);
                count.resting_ns.fetch_add(rest.elapsed().as_nanos() as u64, Relaxed);
                count.device_ns.fetch_add((device_s * 1e9) as u64, Relaxed);
            }
            began = Some(Instant::now());
            true
        })?;
        anyhow::bail!("its work ended")
    })?;
    Ok(Gpu { duty_pct, timers })
}

impl LoadMonitor for Gpu {
    fn counts(&self) -> Counts {
        let Timers { working_ns, resting_ns, device_ns } = &*self.timers;
        [working_ns, resting_ns, device_ns].map(|count| count.load(Relaxed) as f64 * 1e-9)
    }

    /// A burst that never ends adds to neither count, so the cycles must also cover most of the time.
    fn report(&self, [working_s, resting_s, device_s]: Counts, seconds: f64) -> LoadReport {
        let cycles_s = (working_s + resting_s).max(seconds / 2.0);
        let achieved = 100.0 * working_s / cycles_s;
        let detail = format!(
            "work in flight {achieved:.1}% of the time, for a target of {}%; its kernels took {:.1}%",
            self.duty_pct,
            100.0 * device_s / cycles_s
        );
        let on_target = working_s > 0.0 && (achieved - self.duty_pct).abs() <= TOLERANCE;
        LoadReport { achieved, target: Some(self.duty_pct), unit: "%".into(), on_target, detail }
    }
}

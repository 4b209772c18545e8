//! The `cpu` load: a thread on each CPU that works for a share of every 10 ms.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};

use super::{Counts, LoadMonitor, LoadReport, LoadThreads};
use crate::base::sys;

const PERIOD_S: f64 = 0.01;

/// How much lost time a thread makes up for. More would turn a pause into a long burst.
const CATCH_UP_S: f64 = 0.05;

/// In percentage points.
const TOLERANCE: f64 = 5.0;

pub struct Cpu {
    percent: f64,
    cpus: Vec<usize>,
}

pub fn start(percent: f64, threads: &LoadThreads) -> anyhow::Result<Cpu> {
    let cpus = sys::cpus::allowed().context("cannot list the allowed CPUs")?;
    for (index, &cpu) in cpus.iter().enumerate() {
        // Staggered, so that the machine as a whole is evenly busy and does not pulse.
        let delay = Duration::from_secs_f64(PERIOD_S * index as f64 / cpus.len() as f64);
        threads.spawn(move || {
            sys::cpus::pin(&[cpu]).with_context(|| format!("cannot run on CPU {cpu}"))?;
            thread::sleep(delay);
            spin(percent / 100.0)
        })?;
    }
    Ok(Cpu { percent, cpus })
}

fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Keeps this thread busy for `share` of the time. It goes by the thread's CPU time, so being preempted is not work.
fn spin(share: f64) -> anyhow::Result<Infallible> {
    let start = Instant::now();
    let mut due = seconds(ClockId::ThreadCPUTime);
    let (mut period, mut state) = (0.0, 1u64);
    loop {
        let next = (start.elapsed().as_secs_f64() / PERIOD_S).floor().max(period) + 1.0;
        due = (due + (next - period) * PERIOD_S * share).min(seconds(ClockId::ThreadCPUTime) + CATCH_UP_S);
        period = next;
        while seconds(ClockId::ThreadCPUTime) < due {
            state = (0..4096).fold(state, |state, index| black_box(super::word(state, index)));
        }
        thread::sleep(Duration::from_secs_f64(period * PERIOD_S).saturating_sub(start.elapsed()));
    }
}

/// The ticks that `cpus` spent busy, and in all, from the text of `/proc/stat`.
fn ticks(stat: &str, cpus: &[usize]) -> (f64, f64) {
    let (mut busy, mut all) = (0.0, 0.0);
    for (name, rest) in stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        if name.parse().is_ok_and(|cpu| cpus.contains(&cpu)) {
            for (column, count) in rest.split(' ').take(8).filter_map(|count| count.parse::<f64>().ok()).enumerate() {
                let idle_or_iowait = column == 3 || column == 4;
                busy += if idle_or_iowait { 0.0 } else { count };
                all += count;
            }
        }
    }
    (busy, all)
}

impl LoadMonitor for Cpu {
    fn counts(&self) -> Counts {
        let (busy, all) = ticks(&fs::read_to_string("/proc/stat").unwrap_or_default(), &self.cpus);
        [seconds(ClockId::ProcessCPUTime), busy, all]
    }

    /// The load is still on target if the probe or another process took its CPU time, since the CPUs were just as busy.
    fn report(&self, [own_s, busy, all]: Counts, seconds: f64) -> LoadReport {
        let achieved = 100.0 * own_s / seconds / self.cpus.len() as f64;
        let in_all = if all > 0.0 { 100.0 * busy / all } else { achieved };
        let (count, plural) = (self.cpus.len(), if self.cpus.len() == 1 { "" } else { "s" });
        let least = self.percent - TOLERANCE;
        let mut detail = format!("{achieved:.1}% of {count} CPU{plural}, for a target of {}%", self.percent);
        if achieved < least && in_all >= least {
            detail += &format!("; other work took its place, and they were {in_all:.0}% busy");
        } else if achieved < least {
            detail += ", though they had idle time; a cgroup's CPU quota does that";
        }
        let on_target = achieved.max(in_all) >= least && achieved <= self.percent + TOLERANCE;
        LoadReport { achieved, target: Some(self.percent), unit: "%".into(), on_target, detail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loaded_cpus_are_counted() {
        let stat = "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 1 0 2 30 4 0 0 0 7 0\ncpu1 50 0 0 0 0 0 0 0 0 0\nintr 5 5\n";
        assert_eq!(ticks(stat, &[0]), (3.0, 37.0));
    }

    #[test]
    fn a_target_is_missed_when_the_cpus_idle_instead() {
        let on_target = |counts| Cpu { percent: 80.0, cpus: vec![0, 1] }.report(counts, 1.0).on_target;
        assert!(on_target([1.56, 160.0, 200.0]));
        assert!(on_target([1.0, 200.0, 200.0]));
        assert!(!on_target([1.0, 100.0, 200.0]));
        assert!(!on_target([1.9, 190.0, 200.0]));
    }
}

//! What is measured under each way of waiting.

use super::work::{HostTimed, HostTimes, SpinChain};
use super::{MODES, modes};
use crate::base::model::{Case, Severity};
use crate::base::stats;
use crate::base::units::{format_quantity, format_seconds};
use crate::measure::backend::{Calibration, Submit, Wait};
use crate::measure::harness::{Budget, Conversion, Harness, Result, Series, Sizing, Stop, WarmUp, tags};

/// About a millisecond on a GPU.
const TRIAL_ROUNDS: u64 = 25_000;
const USUAL_ROUNDS_PER_S: f64 = 25e6;
/// No device takes a round's 16 dependent steps in under 4 ns, whatever its timestamps say.
const MAX_ROUNDS_PER_S: f64 = 250e6;
pub const MIN_WAITS: f64 = 5.0;
const MAX_WAITS: f64 = 200.0;
/// A thread that sleeps through a kernel this long uses next to no CPU.
const LONG_KERNEL_S: f64 = 0.005;
/// A lag above this gets a finding. An interrupt and a wake-up from a shallow sleep take far less.
const SLOW_WAKE_US: f64 = 250.0;

struct Cases<'a> {
    harness: &'a Harness<'a>,
    work: SpinChain,
    seconds: f64,
    mode: &'a str,
}

fn typical(trial: &HostTimed, of: fn(&HostTimes) -> f64) -> f64 {
    stats::median(&trial.times.borrow().iter().map(of).collect::<Vec<_>>()).unwrap_or_default()
}

impl Cases<'_> {
    fn tags(&self, more: Case) -> Case {
        tags([("mode", self.mode.into())]).into_iter().chain(more).collect()
    }

    /// Measures a round trip as `metrics[0]`, and the call that submits it as `metrics[1]`.
    fn round_trip(&self, metrics: [&'static str; 2], tags: &Case, trial: &HostTimed) {
        let harness = self.harness;
        harness.case(&metrics[..1], tags, || {
            let (conversion, budget) = (Conversion::TimeOfEach(1.0), Budget::Warm(self.seconds));
            let series = Series { metric: metrics[0], tags: tags.clone(), conversion, budget, loaded: false };
            let measured = harness.measure(&series, trial)?;
            harness.derive(metrics[1], tags, typical(trial, |times| times.submit_ns) / 1e3, &[&measured])
        });
    }

    /// The rounds of work that the device does in a second, once its clock has settled.
    fn rounds_per_s(&self) -> Result<f64> {
        let (harness, work) = (self.harness, self.work.of_rounds(self.harness.device(), TRIAL_ROUNDS));
        harness.warm_up(&work, WarmUp::UntilSteady(self.seconds.min(0.3)))?;
        let most_growth = MAX_ROUNDS_PER_S / TRIAL_ROUNDS as f64;
        let sizing = Sizing { most_growth, discarded: 0, samples: 3, ..Sizing::to(1e9) };
        Ok(TRIAL_ROUNDS as f64 * sizing.estimate(&work, harness.device(), harness.nonces())?)
    }

    /// The lag in microseconds, and the share of a CPU that the wait took.
    fn wake(&self, tags: &Case, kernel_s: f64, rounds_per_s: f64) -> Result<(f64, f64)> {
        let (harness, device) = (self.harness, self.harness.device());
        Calibration::best_of(|| device.clock_calibration()?.calibrate())?;
        let trial = HostTimed::new(self.work.of_rounds(device, (kernel_s * rounds_per_s) as u64), Submit::Stamped);
        let waits = (self.seconds / kernel_s).clamp(MIN_WAITS, MAX_WAITS) as usize;
        let budget = Budget::Launches(waits);
        let series = Series {
            metric: "wake_lag",
            tags: tags.clone(),
            conversion: Conversion::TimeOfEach(1.0),
            budget,
            loaded: false,
        };
        let lag = harness.measure(&series, &trial).map_err(|stop| {
            let times = trial.times.borrow();
            let is_lost = |times: &HostTimes| (-times.error_ns..=0.0).contains(&times.lag_ns);
            match stop {
                Stop::Failed(_) if times.len() == waits && times.iter().all(is_lost) => {
                    let error = format_seconds(times[0].error_ns / 1e9);
                    Stop::Unsupported(format!("the lag is too short for a calibration that is good to {error}"))
                }
                stop => stop,
            }
        })?;
        let cpu_share = typical(&trial, |times| times.cpu_share).min(1.0);
        let error_us = typical(&trial, |times| times.error_ns) / 1e3;
        if lag.median < error_us {
            harness.note(format!(
                "Under {}, a wake_lag is less than its calibration_error: it is only known to be short.",
                self.mode
            ));
        }
        harness.derive("calibration_error", tags, error_us, &[&lag])?;
        harness.derive("wait_cpu", tags, 100.0 * cpu_share, &[&lag])?;
        Ok((lag.median, cpu_share))
    }

    fn wakes(&self, wait: Wait, rounds_per_s: f64) {
        let harness = self.harness;
        let wake = |kernel_s: f64| {
            let tags = self.tags(tags([("kernel", kernel_s.into())]));
            Some((kernel_s, harness.case(&["wake_lag"], &tags, || self.wake(&tags, kernel_s, rounds_per_s))?))
        };
        let lags: Vec<_> = super::numbers(harness.params(), "kernels").filter_map(wake).collect();
        let Some((kernel_s, (lag_us, cpu_share))) = lags.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        if wait != Wait::Blocking {
            return;
        }
        let kernel = format_seconds(kernel_s);
        if kernel_s >= LONG_KERNEL_S {
            let evidence = format!("the thread used {:.0}% of a CPU while it waited for {kernel}", 100.0 * cpu_share);
            harness.feature("blocking_wait", true, Some(cpu_share < 0.5), evidence);
        }
        if lag_us >= SLOW_WAKE_US && harness.info().is_gpu() {
            let on = harness.job.cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
            let message = format!(
                "A thread{on} that sleeps through a kernel of {kernel} wakes {} after its end. A deep idle state of the \
                 CPU is the likely cause: spin where latency matters, or limit the states in /sys/devices/system/cpu.",
                format_quantity(lag_us, "µs")
            );
            harness.finding("slow_wake", Severity::Note, message);
        }
    }
}

pub fn run(harness: &Harness) -> Result<()> {
    let (params, work) = (harness.params(), SpinChain::new(harness.device())?);
    let waiting = harness.device().wait_modes()?;
    let all = modes(params, harness.device().info().backend.has_auto_wait());
    if std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value.trim() == "1") {
        harness.note("CUDA_LAUNCH_BLOCKING=1 is set: a CUDA launch does its own waiting, and calibration is coarser.");
    }
    // Graphs are measured under one mode only, since their cost does not depend on it. Spinning adds the least.
    let with_graphs = all.iter().find(|mode| *mode == "spin").or(all.first());
    for mode in all.iter().filter(|mode| harness.job.part.as_ref().is_none_or(|part| part == *mode)) {
        let wait = [Wait::Blocking, Wait::Yield, Wait::Spin, Wait::Auto];
        let wait = MODES.iter().zip(wait).find_map(|(name, wait)| (name == mode).then_some(wait)).unwrap_or_default();
        let cases = Cases { harness, work: work.clone(), seconds: params.number("seconds").unwrap_or_default(), mode };
        let plain = cases.tags(Case::new());
        harness.case(&["wake_lag", "launch"], &plain, || {
            waiting.set_wait(wait)?;
            let rounds_per_s =
                harness.case(&["wake_lag"], &plain, || cases.rounds_per_s()).unwrap_or(USUAL_ROUNDS_PER_S);
            if params.selects("metrics", "launch") {
                cases.round_trip(["launch", "submit"], &plain, &HostTimed::new(work.clone(), Submit::Direct));
            }
            if params.selects("metrics", "wake_lag") {
                cases.wakes(wait, rounds_per_s);
            }
            let graphs = params.selects("metrics", "graph") && Some(mode) == with_graphs;
            for nodes in super::numbers(params, "nodes").filter(|_| graphs) {
                let trial = HostTimed::new(work.of_launches(nodes as usize), Submit::Graph);
                cases.round_trip(["graph", "graph_submit"], &cases.tags(tags([("nodes", nodes.into())])), &trial);
            }
            Ok(())
        });
    }
    Ok(())
}

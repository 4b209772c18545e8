//! The user's kernel outside a sweep of its own: as the work of `concurrency`, and under a profiler.

use super::bench::Bench;
use super::build::{Builder, Refusal};
use super::trial::{KernelTrial, ReadiedTrial};
use super::{origin, require_backend};
use crate::base::model::{Failure, Point, UserKernel};
use crate::measure::harness::{Harness, Result, Stop, Trial};

/// The most launches of a round, each on a copy of the buffers. CUDA queues many more without blocking.
const MAX_COPIES: u64 = 256;

impl From<Refusal> for Stop {
    fn from(Refusal { failure, reason }: Refusal) -> Self {
        match failure {
            Failure::Wrong => Self::Wrong(reason),
            Failure::NotLaunched => Self::Unsupported(reason),
            Failure::NotCompiled | Failure::Refused | Failure::Hung | Failure::Crashed => Self::Failed(reason),
        }
    }
}

/// A trial of as many launches as last about `round_ns`, or as `room_bytes` holds the buffers of; and their number.
pub fn in_rounds(
    harness: &Harness,
    kernel: &UserKernel,
    round_ns: f64,
    room_bytes: u64,
) -> Result<(ReadiedTrial, u64)> {
    require_backend(harness, kernel)?;
    let (job, device, mut bench) = (harness.job, harness.device(), Bench::new(harness));
    let built = Builder::new(&job.sources, job).build(kernel)?;
    let once = bench.ready(kernel, &job.params, &built, 1)?;
    let elapsed_ns =
        once.attempt(device, harness.nonce()).and_then(|_| once.attempt(device, harness.nonce()))?.timing.elapsed_ns;
    drop(once);
    let fitting = room_bytes / super::copy_bytes(kernel).max(1);
    let copies = ((round_ns / elapsed_ns) as u64)
        .min(fitting)
        .clamp(1, if kernel.buffers().next().is_some() { MAX_COPIES } else { 1 });
    let trial = bench.ready(kernel, &job.params, &built, copies as usize)?;
    Ok((ReadiedTrial::new(trial, device, harness.nonce())?, copies))
}

/// What [`origin::record`] says of the job's one kernel.
pub fn record_origin(harness: &Harness) {
    let point = Point { work: harness.job.work.clone(), ..Point::default() };
    origin::record(harness, &[point], &harness.job.sources);
}

/// Turns the profiler on for one checked launch of each configuration. A note names each that was
/// launched, in order, and one that cannot be is an error that does not stop the others.
pub fn profile(harness: &Harness) -> Result<()> {
    let (job, device, mut bench) = (harness.job, harness.device(), Bench::new(harness));
    let (builder, profiler) = (Builder::new(&job.sources, job), device.profiler()?);
    for (point, kernel) in job.sweep.points.iter().filter_map(|point| Some((point, point.work.kernel()?))) {
        harness.case(&[super::DURATION], &point.swept, || {
            // A profiler runs a launch many times over.
            let mut params = point.params.clone();
            params.0.remove("launch_timeout");
            let trial: KernelTrial = bench.ready(kernel, &params, &builder.build(kernel)?, 1)?;
            // A kernel's first launch is slower than those that a plan times.
            trial.launch(device, harness.nonce())?;
            device.run(trial.ready(harness.nonce()))?;
            profiler.set_profiling(true)?;
            let launched = device.run(trial.timed());
            profiler.set_profiling(false)?;
            launched?;
            harness.note(&point.label);
            device.run(trial.comparing())?;
            trial.check(device, harness.nonce())
        });
    }
    Ok(())
}

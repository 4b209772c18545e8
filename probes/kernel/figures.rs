//! The results of a configuration beside its duration: its rates, and what it takes of an SM.

use super::build::Routine;
use super::{BANDWIDTH, DURATION, THROUGHPUT};
use crate::base::model::Point;
use crate::measure::harness::{Harness, Measured, Result, Stop};
use crate::tools::occupancy::{Demand, Limits};

/// Each rate that the plan lets us work out: its metric, its value at a duration of 1 µs, and the work of a launch.
fn rates(point: &Point) -> impl Iterator<Item = (&'static str, f64, f64)> {
    let kernel = point.work.kernel();
    let bytes = kernel.and_then(|it| it.bytes).map(|bytes| (BANDWIDTH, bytes as f64 / 1e3, bytes as f64));
    let flops = kernel.and_then(|it| it.flops.as_ref()).map(|flops| (THROUGHPUT, flops.count / 1e6, flops.count));
    bytes.into_iter().chain(flops)
}

/// Those that a configuration which fails is recorded as lacking.
pub fn timed_metrics(point: &Point) -> Vec<&'static str> {
    [DURATION].into_iter().chain(rates(point).map(|(metric, ..)| metric)).collect()
}

pub fn record(harness: &Harness, point: &Point, routine: &Routine, duration: &Measured) -> Result<()> {
    let derive = |metric, value: f64| harness.derive(metric, &point.swept, value, &[duration]);
    for (metric, unit_rate, work) in rates(point) {
        harness.restate(metric, &point.swept, &duration.as_rate(unit_rate, work));
    }
    let Ok(resources) = harness.device().kernel_resources() else {
        let untold = || Err::<(), _>(Stop::Unsupported("Vulkan does not report registers, spills or occupancy".into()));
        harness.case(&["registers", "spills", "occupancy"], &point.swept, untold);
        return derive("shared_memory", routine.static_shared_bytes.unwrap_or_default() as f64);
    };
    let compiled = resources.compiled(&routine.kernel)?;
    let shared_bytes = u64::from(compiled.static_shared_bytes) + u64::from(routine.dynamic_shared_bytes);
    derive("registers", compiled.registers.into())?;
    derive("spills", resources.local_bytes(&routine.kernel)?.into())?;
    derive("shared_memory", shared_bytes as f64)?;
    let demand = Demand::new(routine.block.iter().product(), compiled.registers, shared_bytes);
    harness.case(&["occupancy"], &point.swept, || {
        let limits = Limits::of_device(harness.info()).map_err(|error| Stop::Unsupported(error.to_string()))?;
        derive("occupancy", 100.0 * limits.occupancy(&demand).occupancy)
    });
    Ok(())
}

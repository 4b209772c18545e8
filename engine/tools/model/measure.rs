//! Measures a device's bandwidth and matrix rate, with one short job each of the `memory` and `mma` probes. Where
//! `mma` is not the peak, `gemm` takes its place.

use super::hardware::{Figure, Hardware, Origin};
use crate::base::model::{CaseRole, DeviceInfo, Policy, StepStatus};
use crate::probes::{gemm, memory, mma};
use crate::results::record::{Event, Measure};
use crate::run::runner::{self, JobRun, Observer, SpotCheck, Stop};

#[derive(Debug, thiserror::Error)]
pub enum MeasureError {
    #[error(transparent)]
    NotStarted(#[from] runner::Error),
    #[error("{0}")]
    Failed(String),
}

/// The highest verified result of a metric.
fn best<'a>(run: &'a JobRun, metric: &str) -> Option<(&'a Measure, f64)> {
    let result = |event: &'a Event| match event {
        Event::Measure(it) if it.name == metric && it.rep.is_none() && it.verified => Some((it, it.value?)),
        _ => None,
    };
    run.events.iter().filter_map(result).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn why_none(run: &JobRun) -> &str {
    let unmeasured = |event: &'_ Event| matches!(event, Event::Unmeasured { .. });
    match run.events.iter().find(|event| unmeasured(event)) {
        Some(Event::Unmeasured { reason, .. }) => reason,
        _ => run.reason.as_deref().unwrap_or("the probe gave no result"),
    }
}

/// `size` is the `memory` probe's parameter.
pub fn measure(
    device: &DeviceInfo,
    size: Option<&str>,
    policy: &Policy,
    stop: &Stop,
    observer: Observer,
) -> Result<Hardware, MeasureError> {
    let read = [("metrics", "read"), ("seconds", "0.2")].into_iter().chain(size.map(|size| ("size", size)));
    let mut probes = vec![(&*memory::SPEC, read.collect())];
    let burst = [("formats", "fp16"), ("windows", "burst"), ("burst", "60ms")];
    if device.needs_tcgen05() {
        // A ceiling is the most that can be reached, and small integers draw the least power.
        let square = [("shapes", "8192x8192x8192"), ("data", "integers")];
        probes.push((&*gemm::SPEC, burst.into_iter().chain(square).collect()));
    } else if device.is_gpu() {
        probes.push((&*mma::SPEC, burst.into_iter().chain([("sparsity", "dense")]).collect()));
    }
    let SpotCheck { runs, room, is_shared } = runner::spot_check(device, &probes, policy, stop, observer)?;
    if let Some(wrong) = runs.iter().find(|run| run.status == StepStatus::VerifyFailed) {
        let advice = memory::SPEC.wrong_answer_advice;
        return Err(MeasureError::Failed(format!(
            "{} gave a wrong answer: {}. {advice}",
            device.name,
            why_none(wrong)
        )));
    }
    let unmeasured = || MeasureError::Failed(format!("the bandwidth could not be measured: {}", why_none(&runs[0])));
    let (read, bandwidth) = best(&runs[0], "read").ok_or_else(unmeasured)?;
    let here = |value, unit| Figure::new(value, unit, Origin::Measured, format!("measured here on {}", device.backend));
    let free = if room.unified { "free now, less what the system needs" } else { "free now" };
    let mut hardware = Hardware {
        bandwidth: Some(here(bandwidth, "GB/s")),
        matrix_rate: runs.get(1).and_then(|run| best(run, "throughput")).map(|(_, value)| here(value, "TFLOPS")),
        memory: Some(Figure::new(room.device_bytes as f64, "B", Origin::Measured, free)),
        ..Hardware::of_device(device)
    };
    if let Some(rate) = hardware.matrix_rate.as_mut().filter(|_| device.needs_tcgen05()) {
        rate.source += ", through cuBLASLt";
    }
    if let Some(run) = runs.get(1).filter(|_| hardware.matrix_rate.is_none()) {
        hardware.caveats.push(format!("The matrix rate could not be measured: {}.", why_none(run)));
    }
    if memory::SPEC.case_is(&read.tags, CaseRole::InCache) {
        let caveat =
            "The array that was read was small enough for the device's cache, so the ceilings may be too high.";
        hardware.caveats.push(caveat.into());
    }
    if is_shared {
        hardware.caveats.push("Another process holds the device, so its bandwidth and free memory may be low.".into());
    }
    Ok(hardware)
}

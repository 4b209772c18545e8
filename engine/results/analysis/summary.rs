//! From a run's outline and its three streams to its summary.

use camino::Utf8PathBuf;

use super::outline::{self, Outline};
use super::series::LaunchValue;
use super::telemetry::{self, SensorValues};
use super::{ceilings, expect, figures, findings, health, kernel, probe_stream, programs, results, roofs, tuning};
use crate::base::model::{Finding, Plan, Severity, StepStatus};
use crate::base::stats;
use crate::results::record::{self, About, RunStatus, StepCounts, StepOutcome, Summary, UnderLoad};
use crate::results::store::{self, Records};

pub struct Streams {
    pub probe: Records,
    pub samples: Records,
    pub kernel: Records,
}

/// A run, as far as a report or a comparison needs it.
#[derive(Debug, Clone)]
pub struct Run {
    /// Null where only a saved summary was read, or records are missing. No file may then be derived from it.
    pub dir: Option<Utf8PathBuf>,
    pub summary: Summary,
    /// Null for a saved summary, and for an imported run.
    pub plan: Option<Plan>,
    /// For each result, for each of its repeats, a thinned copy of the launches.
    pub launches: Vec<Vec<Vec<LaunchValue>>>,
    pub timeline: Timeline,
    /// What its directory should hold, and does not.
    pub lost: Vec<String>,
}

/// Times are in seconds from the start of the run.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    pub steps: Vec<StepSpan>,
    /// For each device, a thinned copy of its samples.
    pub readings: Vec<Vec<SensorValues>>,
}

#[derive(Debug, Clone)]
pub struct StepSpan {
    pub entry: String,
    pub from_s: f64,
    pub to_s: f64,
    pub failed: bool,
}

pub fn summarise(mut outline: Outline, streams: Streams) -> Result<Run, store::Error> {
    let telemetry = telemetry::read(streams.samples, &outline)?;
    let damaged = probe_stream::read(streams.probe, &mut outline, &telemetry)?;
    outline.mark_lost_steps();
    tuning::retract(&mut outline);
    roofs::share(&mut outline);
    let kernel = kernel::read(streams.kernel, &outline)?;
    let (mut groups, disagreements) = results::gather(&outline);
    figures::attach(&outline, &mut groups);
    let mut found = ceilings::attach(&outline, &mut groups);
    let (tunings, of_sweeps) = tuning::conclude(&outline, &mut groups);
    found.extend(of_sweeps);
    found.extend(roofs::readings(&outline, &groups));
    found.extend(roofs::above_roof(&outline, &groups));
    found.extend(expect::judge(&outline, &mut groups));
    found.extend(disagreements.iter().map(findings::levels_disagree));
    let (of_health, checks) = health::judge(&outline, &groups, &telemetry);
    found.extend(of_health);
    found.extend(findings::find(&outline, &mut groups, &telemetry, &kernel, damaged));

    found.extend(unjudged(&outline, &found));

    let (results, launches) = groups.into_iter().map(results::Group::finish).unzip();
    let mut summary = Summary {
        v: record::VERSION,
        run_id: outline.run_id.clone(),
        status: outline.status,
        started: outline.started,
        plan: outline.name.clone(),
        env: outline.env.clone(),
        findings: findings::ranked(found),
        results,
        about: About { tunings, checks, ..about(&outline, &telemetry, kernel) },
    };
    let levels = summary.about.gate.as_mut().map(|gate| std::mem::take(&mut gate.levels));
    if let Some(levels) = levels.map(std::collections::HashMap::<_, _>::from_iter) {
        summary.results.iter_mut().for_each(|result| result.baseline = levels.get(&result.key()).copied());
    }
    summary.status = match outline.status {
        RunStatus::Interrupted => RunStatus::Interrupted,
        RunStatus::Running if !outline.all_ended() && outline.live => RunStatus::Running,
        RunStatus::Running if !outline.all_ended() => RunStatus::Interrupted,
        _ if summary.failed() => RunStatus::Failed,
        _ => RunStatus::Ok,
    };
    let timeline =
        Timeline { steps: spans(&outline), readings: telemetry.iter().map(|sensors| sensors.readings()).collect() };
    Ok(Run { dir: None, summary, plan: outline.plan, launches, timeline, lost: outline.lost })
}

/// A finished run whose gate left no verdict. If nothing else explains why its manifest says `failed`, the gate did.
fn unjudged(outline: &Outline, found: &[Finding]) -> Option<Finding> {
    outline
        .plan
        .as_ref()?
        .gate
        .filter(|_| outline.gate.is_none() && matches!(outline.status, RunStatus::Ok | RunStatus::Failed))?;
    let failed = outline.status == RunStatus::Failed && found.iter().all(|finding| finding.severity != Severity::Fail);
    let message = "The gate's verdict on this run is missing. \"echolock compare\" judges it against the earlier runs.";
    Some(Finding::new("gate_missing", if failed { Severity::Fail } else { Severity::Warn }, message))
}

fn spans(outline: &Outline) -> Vec<StepSpan> {
    let span = |step: &outline::RecordedStep| {
        let (from_s, to_s) = step.span.filter(|_| step.measures)?;
        Some(StepSpan { entry: step.entry.clone(), from_s, to_s, failed: step.failed() })
    };
    outline.steps.iter().filter_map(span).collect()
}

fn under_load(outline: &Outline, device: usize, sensors: &telemetry::DeviceTelemetry) -> UnderLoad {
    // A series is often shorter than the sampler's second, so its own reading of the clock comes first.
    let series = outline.steps.iter().filter(|step| step.device == device).flat_map(|step| &step.recorded.series);
    let own: Vec<f64> = series.filter_map(|it| it.stats.as_ref().filter(|stats| stats.loaded)?.sm_clock_mhz).collect();
    let sampled: Vec<f64> = sensors.busy.kept().iter().filter_map(|reading| reading.sm_clock_mhz).collect();
    UnderLoad {
        sm_clock_mhz: stats::median(&own).or(stats::median(&sampled)),
        hottest_c: sensors.readings().iter().filter_map(|reading| reading.temp_c).reduce(f64::max),
    }
}

fn about(outline: &Outline, telemetry: &[telemetry::DeviceTelemetry], kernel: Vec<kernel::KernelEventGroup>) -> About {
    let other = outline.steps.iter().filter_map(|step| {
        let status = step.status.filter(|status| *status != StepStatus::Ok)?;
        Some(StepOutcome { step: step.id.clone(), status, reason: step.why() })
    });
    let ok = outline.steps.iter().filter(|step| step.status == Some(StepStatus::Ok)).count();
    let last = outline.steps.iter().filter_map(|step| step.span).map(|(_, to_s)| to_s).reduce(f64::max);
    let mut not_watched = outline.not_watched.clone();
    not_watched
        .extend(telemetry.iter().zip(&outline.devices).flat_map(|(sensors, device)| sensors.unread_sensors(device)));
    if outline.devices.is_empty() && telemetry[0].readings().is_empty() {
        not_watched.push("the clock, power and temperature: no sample was taken".into());
    }
    let host = ["/host/hostname", "/hostname"].iter().find_map(|at| outline.env.pointer(at)?.as_str());
    About {
        description: outline.plan.as_ref().and_then(|plan| plan.description.clone()),
        echolock: outline.echolock.clone(),
        host: host.map(str::to_owned),
        duration_s: last,
        devices: outline.devices.clone(),
        under_load: (0..outline.devices.len()).map(|at| under_load(outline, at, &telemetry[at])).collect(),
        record_bytes: None,
        sample_bytes: None,
        kernel_bytes: None,
        gate: outline.gate.clone(),
        steps: StepCounts { planned: outline.steps.len(), ok, other: other.collect() },
        features: findings::features(outline),
        programs: programs::summarise(outline),
        tunings: Vec::new(),
        notes: findings::notes(outline),
        kernel_log: outline.kernel_log.clone(),
        kernel_events: kernel.into_iter().map(|cluster| cluster.count).collect(),
        not_watched,
        checks: Vec::new(),
    }
}

//! What a run's records mean: its results, its findings, and how runs compare.
//!
//! Each stream is read once, and what is kept grows with the number of series, never with launches or samples.
//! Nothing here writes a file or prints.

pub mod compare;
mod expect;
mod figures;
mod findings;
pub mod fleet;
pub mod history;
mod kernel;
mod legacy;
mod outline;
mod results;
pub mod rounds;
mod scale;
mod series;
pub mod setting;
mod telemetry;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::model::{Plan, Registry, StepStatus};
use crate::base::stats;
use crate::results::record::{self, About, RunStatus, StepCounts, StepOutcome, Summary, UnderLoad};
use crate::results::store;

pub use figures::default_clock_mhz;
pub use findings::{grouped, some_of};
use outline::Outline;
pub use series::Launch;
pub use telemetry::Reading;

/// A run, as far as a report or a comparison needs it.
#[derive(Debug, Clone)]
pub struct Run {
    /// Null where only a saved summary was read.
    pub dir: Option<Utf8PathBuf>,
    pub summary: Summary,
    /// Null for a saved summary, and for a run of the Python echolock.
    pub plan: Option<Plan>,
    /// For each result, for each of its repeats, a thinned copy of the launches.
    pub launches: Vec<Vec<Vec<Launch>>>,
    pub timeline: Timeline,
}

/// Times are in seconds from the start of the run.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    pub steps: Vec<StepSpan>,
    /// For each device, a thinned copy of its samples.
    pub readings: Vec<Vec<Reading>>,
}

#[derive(Debug, Clone)]
pub struct StepSpan {
    pub entry: String,
    pub from_s: f64,
    pub to_s: f64,
    pub failed: bool,
}

/// Reads a run directory, whether finished, in flight or cut short; or a `summary.json` that was kept from one.
pub fn read(path: &Utf8Path, registry: &Registry) -> Result<Run, store::Error> {
    let kept = path.join(record::SUMMARY_FILE);
    let has = |file: &str| path.join(file).exists();
    if path.is_file() {
        return read_summary(path, registry);
    } else if kept.is_file() && !has(record::MANIFEST_FILE) && !has(record::PROBE_FILE) {
        return read_summary(&kept, registry);
    }
    let record_bytes = record_bytes(path);
    let mut outline = Outline::read(path, registry)?;
    let telemetry = telemetry::read(path, &outline)?;
    let damaged = series::read(path, &mut outline, &telemetry, registry)?;
    let kernel = kernel::read(path, &outline)?;
    let mut groups = results::gather(&outline);
    let mut found = expect::judge(&outline, &mut groups);
    found.extend(findings::find(&outline, &mut groups, &telemetry, &kernel, damaged));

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
        about: About { record_bytes, ..about(&outline, &telemetry, kernel) },
    };
    summary.status = match outline.status {
        RunStatus::Interrupted => RunStatus::Interrupted,
        RunStatus::Running if !outline.all_ended() && outline.live => RunStatus::Running,
        RunStatus::Running if !outline.all_ended() => RunStatus::Interrupted,
        _ if summary.failed() => RunStatus::Failed,
        _ => RunStatus::Ok,
    };
    let timeline =
        Timeline { steps: spans(&outline), readings: telemetry.iter().map(|track| track.readings()).collect() };
    Ok(Run { dir: Some(path.to_owned()), summary, plan: outline.plan, launches, timeline })
}

fn record_bytes(dir: &Utf8Path) -> Option<u64> {
    dir.join(record::PROBE_FILE).metadata().ok().map(|metadata| metadata.len())
}

/// The directory's `summary.json`, if it is of a run that has ended and no record has come or changed since.
pub fn current_summary(dir: &Utf8Path, registry: &Registry) -> Option<Summary> {
    let changed = |file: &str| dir.join(file).metadata().and_then(|metadata| metadata.modified()).ok();
    if changed(record::SUMMARY_FILE) < changed(record::PROBE_FILE).max(changed(record::ENV_FILE)) {
        return None;
    }
    let summary = read_summary(&dir.join(record::SUMMARY_FILE), registry).ok()?.summary;
    (summary.status != RunStatus::Running && summary.about.record_bytes == record_bytes(dir)).then_some(summary)
}

fn read_summary(file: &Utf8Path, registry: &Registry) -> Result<Run, store::Error> {
    let mut summary: Summary = store::read_json(file)?;
    if summary.v > record::VERSION {
        return Err(store::Error::TooNew { path: file.to_owned(), found: summary.v });
    }
    summary.results.iter_mut().for_each(|result| result.spec = registry.stored(&result.spec.name));
    let launches = vec![Vec::new(); summary.results.len()];
    Ok(Run { dir: None, summary, plan: None, launches, timeline: Timeline::default() })
}

fn spans(outline: &Outline) -> Vec<StepSpan> {
    let span = |step: &outline::Step| {
        let (from_s, to_s) = step.span.filter(|_| step.measures)?;
        Some(StepSpan { entry: step.entry.clone(), from_s, to_s, failed: step.failed() })
    };
    outline.steps.iter().filter_map(span).collect()
}

fn under_load(outline: &Outline, device: usize, track: &telemetry::Track) -> UnderLoad {
    // A series is often shorter than the sampler's second, so its own reading of the clock comes first.
    let series = outline.steps.iter().filter(|step| step.device == device).flat_map(|step| &step.heard.series);
    let own: Vec<f64> = series.filter_map(|it| it.stats.as_ref().filter(|stats| stats.loaded)?.sm_clock_mhz).collect();
    let sampled: Vec<f64> = track.busy.kept().iter().filter_map(|reading| reading.sm_clock_mhz).collect();
    UnderLoad {
        sm_clock_mhz: stats::median(&own).or(stats::median(&sampled)),
        hottest_c: track.readings().iter().filter_map(|reading| reading.temp_c).reduce(f64::max),
    }
}

fn about(outline: &Outline, telemetry: &[telemetry::Track], kernel: Vec<kernel::Cluster>) -> About {
    let other = outline.steps.iter().filter_map(|step| {
        let status = step.status.filter(|status| *status != StepStatus::Ok)?;
        Some(StepOutcome { step: step.id.clone(), status, reason: step.why() })
    });
    let ok = outline.steps.iter().filter(|step| step.status == Some(StepStatus::Ok)).count();
    let last = outline.steps.iter().filter_map(|step| step.span).map(|(_, to_s)| to_s).reduce(f64::max);
    let mut not_watched = outline.not_watched.clone();
    not_watched.extend(telemetry.iter().zip(&outline.devices).flat_map(|(track, device)| track.blind_spots(device)));
    let host = ["/host/hostname", "/hostname"].iter().find_map(|at| outline.env.pointer(at)?.as_str());
    About {
        description: outline.plan.as_ref().and_then(|plan| plan.description.clone()),
        echolock: outline.echolock.clone(),
        host: host.map(str::to_owned),
        duration_s: last,
        devices: outline.devices.clone(),
        under_load: (0..outline.devices.len()).map(|at| under_load(outline, at, &telemetry[at])).collect(),
        record_bytes: None,
        steps: StepCounts { planned: outline.steps.len(), ok, other: other.collect() },
        features: findings::features(outline),
        notes: findings::notes(outline),
        kernel_log: outline.kernel_log.clone(),
        kernel_events: kernel.into_iter().map(|cluster| cluster.count).collect(),
        not_watched,
    }
}

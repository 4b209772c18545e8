//! Opens a stored run, whichever form it has.

use camino::Utf8Path;

use super::outline::Outline;
use super::python_import;
use super::summary::{Run, Streams, Timeline, summarise};
use crate::base::model::{Finding, MetricRole, Registry, Severity};
use crate::results::record::{self, GateRecord, KernelLogState, Manifest, RunStatus, Summary};
use crate::results::store;

/// Reads a run directory, whether finished, in flight or cut short; or a `summary.json` that was kept from one.
///
/// Where records have been lost or pruned, the summary that was made while they were whole is taken in their place.
pub fn read(path: &Utf8Path, registry: &Registry) -> Result<Run, store::Error> {
    let kept = path.join(record::SUMMARY_FILE);
    let has = |file: &str| path.join(file).exists();
    if path.is_file() {
        return read_summary(path, registry);
    } else if kept.is_file() && !has(record::MANIFEST_FILE) && !has(record::PROBE_FILE) {
        return read_summary(&kept, registry);
    }
    let whole = || read_summary(&kept, registry).ok().filter(|run| is_whole(&run.summary));
    let lengths = stream_lengths(path);
    let (mut outline, streams) = match store::read_manifest(path, registry) {
        Ok(manifest) => open(path, manifest, whole)?,
        Err(error @ (store::Error::Damaged { .. } | store::Error::NotARun(_))) => {
            let fault = if has(record::MANIFEST_FILE) { "is damaged" } else { "is missing" };
            if let Some(run) = whole() {
                return Ok(in_place_of_records(run, &[format!("{} {fault}", record::MANIFEST_FILE)]));
            }
            let lost = has(record::PROBE_FILE) && !has(record::MANIFEST_FILE);
            python_import::import(path, registry)?.ok_or(if lost {
                store::Error::NoManifest(path.to_owned())
            } else {
                error
            })?
        }
        Err(error) => return Err(error),
    };
    outline.live = outline.status == RunStatus::Running && store::is_live(path);
    let mut run = summarise(outline, streams)?;
    let earlier = whole().filter(|whole| whole.summary.run_id == run.summary.run_id);
    if run.lost.is_empty() && earlier.as_ref().is_some_and(|whole| launches(&whole.summary) > launches(&run.summary)) {
        run.lost.push(format!("{} has fewer launches than it had", record::PROBE_FILE));
    }
    if !run.lost.is_empty() {
        let Some(whole) = earlier else { return Ok(run) };
        let whole = Run { plan: run.plan, ..whole };
        return Ok(if has(record::PRUNED_FILE) { whole } else { in_place_of_records(whole, &run.lost) });
    }
    let about = &mut run.summary.about;
    [about.record_bytes, about.sample_bytes, about.kernel_bytes] = lengths;
    Ok(Run { dir: Some(path.to_owned()), ..run })
}

/// How many launches lie behind the results. Results by cache level are left out, since releases differ in which of
/// them they keep.
fn launches(summary: &Summary) -> u64 {
    let results = summary.results.iter().filter(|result| result.role() != Some(MetricRole::PerLevel));
    results.fold(0, |sum, result| result.samples.saturating_add(sum))
}

/// Whether it is of a finished run of ours, and was made from all of that run's records.
fn is_whole(summary: &Summary) -> bool {
    let finished = matches!(summary.status, RunStatus::Ok | RunStatus::Failed);
    finished
        && summary.about.echolock.is_some()
        && summary.findings.iter().all(|finding| finding.kind != Finding::RECORDS_MISSING)
}

fn in_place_of_records(mut run: Run, lost: &[String]) -> Run {
    let message = format!(
        "Records of this run have been lost: {}. This report is from summary.json, which was made while they were whole. \
         Restore them from a copy to see the launches and the timeline.",
        lost.join("; ")
    );
    run.summary.findings.push(Finding::new(Finding::RECORDS_MISSING, Severity::Warn, message));
    run.summary.findings.sort_by_key(|finding| finding.severity);
    run
}

fn open(
    dir: &Utf8Path,
    manifest: Manifest,
    whole: impl Fn() -> Option<Run>,
) -> Result<(Outline, Streams), store::Error> {
    let lengths = stream_lengths(dir);
    let gate = manifest.plan.gate.and_then(|_| store::read_json::<GateRecord>(&dir.join(record::GATE_FILE)).ok());
    let mut outline = Outline::of(manifest);
    outline.env = store::read_json(&dir.join(record::ENV_FILE)).unwrap_or_default();

    // The manifest tells how much of probe.jsonl there must be. For the other files only an earlier summary can.
    let earlier = whole().map(|run| run.summary);
    let about = earlier.as_ref().map(|summary| &summary.about);
    let gate = gate.or_else(|| about?.gate.clone());
    outline.gate = gate.filter(|gate| gate.record_bytes == lengths[0]);
    let expected = [about.and_then(|it| it.sample_bytes), about.and_then(|it| it.kernel_bytes)];
    for ((file, length), expected) in record::STREAM_FILES.into_iter().zip(lengths).skip(1).zip(expected) {
        let fault = match length {
            None => "is missing",
            Some(_) if length < expected => "has been cut short",
            Some(_) => continue,
        };
        outline.lost.push(format!("{file} {fault}"));
        if file == record::KERNEL_FILE && outline.kernel_log.watched {
            outline.kernel_log = KernelLogState { reason: outline.lost.last().cloned(), ..KernelLogState::default() };
        }
    }
    if outline.env.is_null() && earlier.is_some_and(|summary| !summary.env.is_null()) {
        outline.lost.push(format!("{} cannot be read", record::ENV_FILE));
    }
    let [probe, samples, kernel] = record::STREAM_FILES.map(|file| store::records(dir, file));
    Ok((outline, Streams { probe: probe?, samples: samples?, kernel: kernel? }))
}

fn stream_lengths(dir: &Utf8Path) -> [Option<u64>; 3] {
    record::STREAM_FILES.map(|file| dir.join(file).metadata().ok().map(|metadata| metadata.len()))
}

/// The directory's `summary.json`, if it is of a run that has ended and no record has come or changed since.
pub fn current_summary(dir: &Utf8Path, registry: &Registry) -> Option<Summary> {
    let changed = |file: &str| dir.join(file).metadata().and_then(|metadata| metadata.modified()).ok();
    let sources = [record::PROBE_FILE, record::ENV_FILE, record::GATE_FILE];
    if sources.iter().any(|source| changed(record::SUMMARY_FILE) < changed(source)) {
        return None;
    }
    let summary = read_summary(&dir.join(record::SUMMARY_FILE), registry).ok()?.summary;
    let is_current = summary.about.record_bytes == stream_lengths(dir)[0] || dir.join(record::PRUNED_FILE).exists();
    (summary.status != RunStatus::Running && is_current).then_some(summary)
}

fn read_summary(file: &Utf8Path, registry: &Registry) -> Result<Run, store::Error> {
    let mut summary: Summary = store::read_json(file)?;
    if summary.v > record::VERSION {
        return Err(store::Error::TooNew { path: file.to_owned(), found: summary.v });
    }
    summary.results.iter_mut().for_each(|result| result.spec = registry.stored(&result.spec.name));
    let launches = vec![Vec::new(); summary.results.len()];
    Ok(Run { dir: None, summary, plan: None, launches, timeline: Timeline::default(), lost: Vec::new() })
}

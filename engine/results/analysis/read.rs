//! Opens a stored run, whichever form it has.

use camino::Utf8Path;

use super::outline::Outline;
use super::python_import;
use super::summary::{Run, Streams, Timeline, summarise};
use crate::base::model::Registry;
use crate::results::record::{self, Manifest, RunStatus, Summary};
use crate::results::store;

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
    let (mut outline, streams) = match store::read_manifest(path, registry) {
        Ok(manifest) => open(path, manifest)?,
        Err(error @ (store::Error::Damaged { .. } | store::Error::NotARun(_))) => {
            python_import::import(path, registry)?.ok_or(error)?
        }
        Err(error) => return Err(error),
    };
    outline.live = outline.status == RunStatus::Running && store::is_live(path);
    let mut run = summarise(outline, streams)?;
    (run.dir, run.summary.about.record_bytes) = (Some(path.to_owned()), record_bytes);
    Ok(run)
}

fn open(dir: &Utf8Path, manifest: Manifest) -> Result<(Outline, Streams), store::Error> {
    let env = store::read_json(&dir.join(record::ENV_FILE)).unwrap_or_default();
    let streams = Streams {
        probe: store::records(dir, record::PROBE_FILE)?,
        samples: store::records(dir, record::SAMPLES_FILE)?,
        kernel: store::records(dir, record::KERNEL_FILE)?,
    };
    Ok((Outline { env, ..Outline::of(manifest) }, streams))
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

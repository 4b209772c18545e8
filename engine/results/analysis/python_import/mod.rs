//! Imports a run of the earlier Python echolock: no plan, one probe under one condition, and records with looser types.
//!
//! It is turned into today's outline and records in memory, so the reader of streams needs no branch for it. Its files are not changed.

mod env;
mod line;
mod steps;

use camino::Utf8Path;
use serde_json::{Value as Json, json};

use super::outline::{Outline, RecordedStep};
use super::summary::Streams;
use crate::base::model::{IDLE, Registry};
use crate::results::record::{self, KernelLogState, RunStatus};
use crate::results::store::{self, Records};

pub use env::facts;

/// Null if `dir` is no such run.
pub fn import(dir: &Utf8Path, registry: &Registry) -> Result<Option<(Outline, Streams)>, store::Error> {
    let Some(manifest) = manifest(dir) else { return Ok(None) };
    let env: Json = store::read_json(&dir.join(record::ENV_FILE)).unwrap_or_default();
    // Only today's env.json has these, so this is a run of ours that has lost its manifest.
    if env["host"].is_object() && env["devices"].is_array() {
        return Ok(None);
    }
    let text = |pointers: &[&str]| pointers.iter().find_map(|at| manifest.pointer(at)?.as_str()).map(str::to_owned);
    let stream = |file| store::records(dir, file).map(|records| records.read_by(line::record));
    let mut lines = stream(record::PROBE_FILE)?;
    let records = lines.by_ref().collect::<Result<Vec<_>, _>>()?;
    let start_ns = manifest["t_start_ns"].as_u64().or(records.first().map(|record| record.t_ns)).unwrap_or(0);
    let blank = RecordedStep {
        measures: true,
        end_was_read: true,
        backend: text(&["/backend"]).unwrap_or_default(),
        condition: text(&["/label", "/load/name", "/condition"]).unwrap_or(IDLE.into()),
        ..RecordedStep::default()
    };
    let (steps, records) = steps::find(records, &blank, registry);

    let folder = || Some(dir.canonicalize_utf8().ok()?.file_name()?.to_owned());
    let run_id = text(&["/run_id"]).or_else(folder).unwrap_or_default();
    let reason = text(&["/kernel_log/reason", "/kernel_log/error"]);
    let says = |key: &str| manifest["kernel_log"][key].as_bool();
    let watched = says("watched").or(says("available")).unwrap_or(false);
    let backend = steps.first().map_or(&blank.backend, |step| &step.backend);
    let outline = Outline {
        name: text(&["/plan", "/plan/name", "/probe"]).unwrap_or_else(|| run_id.clone()),
        run_id,
        status: match manifest["status"].as_str() {
            Some("ok") | None => RunStatus::Ok,
            Some("interrupted" | "incomplete" | "running") => RunStatus::Interrupted,
            Some(_) => RunStatus::Failed,
        },
        live: false,
        echolock: None,
        started: text(&["/started_utc", "/started"]).and_then(|time| time.parse().ok()),
        plan: None,
        devices: env::device(&env, backend).into_iter().collect(),
        env,
        steps,
        outside_steps: Default::default(),
        kernel_log: KernelLogState {
            watched,
            reason: reason.or((!watched).then(|| "the manifest does not say that it was".into())),
            ..KernelLogState::default()
        },
        not_watched: Vec::new(),
        teardown_pending: false,
        gate: None,
        lost: Vec::new(),
        boots: vec![(start_ns, 0.0)],
    };
    let probe = Records::in_memory(records, lines.damaged());
    Ok(Some((outline, Streams { probe, samples: stream(record::SAMPLES_FILE)?, kernel: stream(record::KERNEL_FILE)? })))
}

/// A run that was cut short has no manifest, which was written last.
fn manifest(dir: &Utf8Path) -> Option<Json> {
    let manifest: Json = match store::read_json(&dir.join(record::MANIFEST_FILE)) {
        Err(store::Error::Io { .. }) => json!({"status": "interrupted"}),
        other => other.ok()?,
    };
    (manifest.is_object() && manifest.get("boots").is_none() && dir.join(record::PROBE_FILE).is_file())
        .then_some(manifest)
}

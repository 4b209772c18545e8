//! Runs of the Python echolock.

use camino::Utf8Path;
use serde_json::{Value, json};

use super::{merged, registry};
use crate::base::model::Verdict;
use crate::results::analysis::read;
use crate::results::record::{RunStatus, Summary};

fn imported(manifest: Option<Value>, records: &[Value]) -> Summary {
    let folder = tempfile::tempdir().unwrap();
    let dir = Utf8Path::from_path(folder.path()).unwrap();
    let line = |fields: &Value| merged(json!({"v": 1, "t_ns": 1, "src": "probe", "probe": "sample"}), fields.clone());
    std::fs::write(dir.join("probe.jsonl"), records.iter().map(|it| format!("{}\n", line(it))).collect::<String>())
        .unwrap();
    if let Some(manifest) = manifest {
        std::fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
    }
    read(dir, &registry()).unwrap().summary
}

fn measure(value: f64, more: Value) -> Value {
    merged(json!({"type": "measure", "name": "rate", "unit": "GB/s", "value": value, "verified": true}), more)
}

#[test]
fn launches_without_a_summary_give_their_median_and_a_run_without_a_manifest_is_interrupted() {
    let summary = imported(None, &[1.0, 5.0, 2.0].map(|value| measure(value, json!({"rep": 0}))));
    assert_eq!((summary.results[0].median, summary.results[0].samples), (Some(2.0), 3));
    assert_eq!(summary.status, RunStatus::Interrupted);
}

#[test]
fn a_rejected_launch_spoils_a_summary_that_has_more_tags() {
    let records = [measure(9.0, json!({"rep": 0, "verified": false})), measure(1.0, json!({"tags": {"size": 4}}))];
    let results = imported(Some(json!({"status": "ok"})), &records).results;
    assert_eq!(results.iter().map(|it| (it.verdict, it.median)).collect::<Vec<_>>(), [(Verdict::Wrong, None)]);
}

#[test]
fn steps_are_repeats_unless_their_parameters_differ() {
    let step = |size: u32, seed: u32| {
        [json!({"type": "probe_start", "params": {"size": size, "seed": seed}}), measure(seed.into(), json!({}))]
    };
    let results = imported(Some(json!({"status": "ok"})), &[step(1, 10), step(1, 20), step(2, 30)].concat()).results;
    let found: Vec<_> = results.iter().map(|it| (it.case_text.as_str(), it.median, it.repeats)).collect();
    assert_eq!(found, [("size=1 B", Some(15.0), 2), ("size=2 B", Some(30.0), 1)]);
}

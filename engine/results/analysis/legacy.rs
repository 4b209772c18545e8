//! Runs of the earlier Python echolock: no plan, one probe under one condition, and records with looser types.

use std::collections::{BTreeSet, HashMap};

use camino::Utf8Path;
use serde_json::{Map, Value as Json, json};

use super::outline::{Outline, Step};
use super::series::Heard;
use crate::base::model::{self, Backend, DeviceInfo, DeviceKind, Value};
use crate::results::record::{self, KernelLogState, Record, RunStatus};
use crate::results::store;

/// Null if `dir` is no such run. One that was cut short has no manifest, which was written last.
pub fn outline(dir: &Utf8Path) -> Option<Outline> {
    let manifest: Json = match store::read_json(&dir.join(record::MANIFEST_FILE)) {
        Err(store::Error::Io { .. }) if dir.join(record::PROBE_FILE).is_file() => json!({"status": "interrupted"}),
        other => other.ok()?,
    };
    if !manifest.is_object() || manifest.get("boots").is_some() || !dir.join(record::PROBE_FILE).is_file() {
        return None;
    }
    let text = |pointers: &[&str]| pointers.iter().find_map(|at| manifest.pointer(at)?.as_str()).map(str::to_owned);
    let folder = || Some(dir.canonicalize_utf8().ok()?.file_name()?.to_owned());
    let run_id = text(&["/run_id"]).or_else(folder).unwrap_or_default();
    let reason = text(&["/kernel_log/reason", "/kernel_log/error"]);
    let says = |key: &str| manifest["kernel_log"][key].as_bool();
    let watched = says("watched").or(says("available")).unwrap_or(false);
    Some(Outline {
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
        env: Json::Null,
        devices: Vec::new(),
        steps: Vec::new(),
        blank_step: Step {
            measures: true,
            backend: text(&["/backend"]).unwrap_or_default(),
            condition: text(&["/label", "/load/name", "/condition"]).unwrap_or(model::IDLE.into()),
            ..Step::default()
        },
        loose: Heard::default(),
        kernel_log: KernelLogState {
            watched,
            reason: reason.or((!watched).then(|| "the manifest does not say that it was".into())),
            ..KernelLogState::default()
        },
        not_watched: Vec::new(),
        boots: manifest["t_start_ns"].as_u64().map(|t_ns| (t_ns, 0.0)).into_iter().collect(),
    })
}

/// The first GPU that `env.json` names.
pub fn device(outline: &Outline) -> Option<DeviceInfo> {
    fn name(json: &Json, of_gpu: bool) -> Option<&str> {
        let about_gpus = |key: &str| ["gpu", "device", "nvidia", "nvml"].iter().any(|word| key.contains(word));
        match json {
            Json::Array(items) => items.iter().find_map(|item| name(item, of_gpu)),
            Json::Object(fields) => (fields.get("name").and_then(Json::as_str).filter(|_| of_gpu))
                .or_else(|| fields.iter().find_map(|(key, value)| name(value, of_gpu || about_gpus(key)))),
            _ => None,
        }
    }
    let backend = outline.blank_step.backend.parse().unwrap_or(Backend::Cuda);
    let on_gpu = backend != Backend::Cpu && outline.blank_step.backend != "host";
    Some(DeviceInfo::new(backend, 0, name(&outline.env, false).filter(|_| on_gpu)?, DeviceKind::Discrete))
}

/// Reads one line, after bringing its types into today's form.
pub fn record(line: &[u8]) -> serde_json::Result<Record> {
    let mut fields: Map<String, Json> = serde_json::from_slice(line)?;
    let kind = fields.get("type").and_then(Json::as_str).unwrap_or_default().to_owned();
    let plain = |value: &Json| !matches!(value, Json::Null | Json::Object(_));
    for key in ["tags", "params"] {
        match fields.get_mut(key) {
            // A summary's tags also held the statistics of its series.
            Some(Json::Object(map)) => map.retain(|key, value| plain(value) && key != "reps"),
            _ => drop(fields.insert(key.into(), json!({}))),
        }
    }
    fields.retain(|_, value| !value.is_null());
    let defaults = match kind.as_str() {
        "measure" => json!({"unit": ""}),
        "declared" => json!({"value": "", "source": ""}),
        "check" => json!({"name": "", "detail": ""}),
        "feature" => json!({"requested": true, "granted": false, "evidence": ""}),
        "probe_end" => json!({"failed_checks": 0}),
        "step_end" => json!({"duration_s": 0.0, "reason": fields.get("message")}),
        "kernel_event" => json!({"fault": fields.contains_key("xid")}),
        _ => json!({}),
    };
    for (key, value) in defaults.as_object().into_iter().flatten() {
        fields.entry(key).or_insert_with(|| value.clone());
    }
    for (key, value) in fields.iter_mut() {
        match (key.as_str(), &mut *value) {
            ("evidence" | "detail" | "step", Json::String(_)) => {}
            ("evidence" | "detail" | "step", _) | ("value", Json::Object(_)) => *value = value.to_string().into(),
            ("host", _) => *value = json!({}),
            ("requested", Json::String(_)) => *value = true.into(),
            _ => {}
        }
    }
    // There, every probe had an oracle, so a summary that is not verified was rejected by it.
    if kind == "measure" && !fields.contains_key("rep") && fields.get("verified") == Some(&Json::Bool(false)) {
        let rejected = [("type", "unmeasured"), ("verdict", "wrong"), ("reason", "its oracle rejected the work")];
        fields.extend(rejected.map(|(key, value)| (key.to_owned(), value.into())));
    }
    serde_json::from_value(Json::Object(fields))
}

/// Steps that measured the same thing are its repeats, unless their parameters differ: those then join the case.
pub fn tell_steps_apart(steps: &mut [Step]) {
    let mut first: HashMap<String, &Step> = HashMap::new();
    let mut differing = BTreeSet::new();
    for step in steps.iter() {
        for series in &step.heard.series {
            let other = *first.entry(format!("{} {} {:?}", step.spec.name, series.metric, series.tags)).or_insert(step);
            let differs = |(key, value): &(&String, &Value)| other.params.0.get(*key) != Some(value);
            differing.extend(step.params.0.iter().filter(differs).map(|(key, _)| key.clone()));
        }
    }
    differing.retain(|key| !["seed", "nonce", "repeat", "rep"].contains(&key.as_str()));
    for (step, repeat) in steps.iter_mut().zip(1..) {
        step.repeat = repeat;
        step.case.extend(differing.iter().filter_map(|key| Some((key.clone(), step.params.0.get(key)?.clone()))));
    }
}

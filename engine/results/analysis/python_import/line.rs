//! One line of a Python run's stream, whose types are looser than today's.

use serde_json::{Map, Value as Json, json};

use crate::results::record::Record;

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
    // In the Python echolock every probe had an oracle, so an unverified summary is a wrong answer.
    if kind == "measure" && !fields.contains_key("rep") && fields.get("verified") == Some(&Json::Bool(false)) {
        let rejected = [("type", "unmeasured"), ("verdict", "wrong"), ("reason", "its oracle rejected the work")];
        fields.extend(rejected.map(|(key, value)| (key.to_owned(), value.into())));
    }
    serde_json::from_value(Json::Object(fields))
}

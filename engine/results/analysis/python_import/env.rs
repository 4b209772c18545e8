//! A Python run's `env.json`, which had no fixed layout. Its values are found by the words in their keys.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::base::model::{Backend, DeviceInfo, DeviceKind};

/// The first GPU that it names.
pub fn device(env: &Json, backend: &str) -> Option<DeviceInfo> {
    fn name(json: &Json, of_gpu: bool) -> Option<&str> {
        let about_gpus = |key: &str| ["gpu", "device", "nvidia", "nvml"].iter().any(|word| key.contains(word));
        match json {
            Json::Array(items) => items.iter().find_map(|item| name(item, of_gpu)),
            Json::Object(fields) => (fields.get("name").and_then(Json::as_str).filter(|_| of_gpu))
                .or_else(|| fields.iter().find_map(|(key, value)| name(value, of_gpu || about_gpus(key)))),
            _ => None,
        }
    }
    let known = backend.parse().unwrap_or(Backend::Cuda);
    let on_gpu = known != Backend::Cpu && backend != "host";
    Some(DeviceInfo::new(known, 0, name(env, false).filter(|_| on_gpu)?, DeviceKind::Discrete))
}

/// The versions and settings that a comparison shows, by their paths: `gpu.driver`.
pub fn facts(env: &Json) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    by_words(env, "", &mut facts);
    facts
}

fn by_words(json: &Json, path: &str, facts: &mut BTreeMap<String, String>) {
    const WORDS: [&str; 8] = ["driver", "kernel", "release", "firmware", "bios", "power_mode", "governor", "hostname"];
    match json {
        Json::Object(fields) => fields.iter().for_each(|(key, value)| by_words(value, &format!("{path}.{key}"), facts)),
        Json::Array(items) => items.iter().take(1).for_each(|item| by_words(item, path, facts)),
        Json::String(_) | Json::Number(_) | Json::Bool(_) if WORDS.iter().any(|word| path.contains(word)) => {
            facts.insert(path[1..].into(), json.as_str().map_or(json.to_string(), str::to_owned));
        }
        _ => {}
    }
}

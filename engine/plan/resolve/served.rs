//! `model`, `model-cache` and `model-bandwidth`, and the entry that measures the bandwidth for a model's ceiling.

use super::conditions::Conditions;
use super::points::METRICS;
use super::reader::{Reader, path_text};
use crate::base::llm::CacheType;
use crate::base::model::{DECODE, Entry, IDLE, MODEL_BANDWIDTH, Point, Registry, ServedModel, Settings};
use crate::base::units;
use crate::plan::diagnostic::{At, Code};
use crate::plan::tree::Node;

const MEMORY_PROBE: &str = "memory";
const READ: &str = "read";

/// The last layer's value of `key`, and where it stands. An empty text, as from a variable that is not set, is none.
fn last<T>(layers: &[&Node], key: &str, reader: &mut Reader, parse: fn(&str) -> Result<T, String>) -> Option<(T, At)> {
    let layer = layers.iter().rev().find(|layer| layer.get(key).is_some())?;
    let value = reader.one(layer, key, |text| (!text.is_empty()).then(|| parse(text)).transpose())??;
    Some((value, layer.get(key)?.value_at()))
}

fn local_path(text: &str) -> Result<String, String> {
    match text.starts_with("hf:") {
        true => Err("a run does not use the network: name the file that the engine loads".into()),
        false => path_text(text),
    }
}

/// The model at the point that the reader is on.
pub(super) fn read(layers: &[&Node], reader: &mut Reader) -> Option<ServedModel> {
    let cache = last(layers, "model-cache", reader, |text| text.parse::<CacheType>().map(|it| it.to_string()));
    let bandwidth = last(layers, "model-bandwidth", reader, |text| units::parse_positive(text, "GB/s"));
    let (path, at) = last(layers, "model", reader, local_path)?;
    Some(ServedModel { path: reader.path(at, &path), cache: cache.unzip().0, bandwidth_gb_s: bandwidth.unzip().0 })
}

/// Refuses these keys where they would do nothing.
pub(super) fn check(entry: &Entry, layers: &[&Node], reader: &mut Reader) {
    let field = |key| layers.iter().rev().find_map(|layer| layer.get(key));
    let Some(model) = field("model") else {
        for stray in ["model-cache", "model-bandwidth"].into_iter().filter_map(field) {
            reader.problems.add(stray.at, Code::Missing, format!("{} needs a model: add model PATH", stray.name));
        }
        return;
    };
    let why = match entry.spec.metric(DECODE) {
        Some(metric) if metric.unit.ends_with("/s") => return,
        Some(_) => "a model's ceiling is in tokens a second: give the metric \"decode\" unit=\"tok/s\"".into(),
        None if entry.spec.param("model").is_some() => format!("{} takes it as params model=PATH", entry.spec.name),
        None => {
            "a model's ceiling is for the metric \"decode\" of a command or an endpoint, and this entry has none".into()
        }
    };
    reader.problems.add(model.at, Code::Value, why);
}

fn shares_devices(one: &Settings, other: &Settings) -> bool {
    (one.backend, &one.devices) == (other.backend, &other.devices)
}

fn measures_bandwidth(entry: &Entry) -> bool {
    let reads = entry.points.iter().any(|point| point.params.selects(METRICS, READ));
    entry.spec.name == MEMORY_PROBE && reads && entry.under.iter().any(|name| name == IDLE)
}

/// Puts a short read of memory first, for the devices of each model that has no bandwidth otherwise.
pub(super) fn add_bandwidth_entries(
    entries: &mut Vec<Entry>,
    registry: &Registry,
    conditions: &mut Conditions,
    reader: &mut Reader,
) {
    let Some(spec) = registry.find(MEMORY_PROBE) else { return };
    let lacks_bandwidth = |point: &Point| point.model.as_ref().is_some_and(|model| model.bandwidth_gb_s.is_none());
    let wanting = entries.iter().filter(|entry| entry.points.iter().any(lacks_bandwidth));
    for own in wanting.map(|entry| entry.settings.clone()).collect::<Vec<_>>() {
        if entries.iter().any(|entry| measures_bandwidth(entry) && shares_devices(&entry.settings, &own)) {
            continue;
        }
        let numbered = (2..).map(|number| format!("{MODEL_BANDWIDTH}-{number}"));
        let mut ids = std::iter::once(MODEL_BANDWIDTH.to_owned()).chain(numbered);
        let mut params = spec.defaults();
        let given = [(METRICS, READ), ("seconds", "0.3")].map(|(key, text)| spec.read(key, &text.into()));
        params.0.extend(given.into_iter().flatten().map(|(name, value)| (name.to_owned(), value)));
        let entry = Entry {
            id: ids.find(|id| entries.iter().all(|entry| entry.id != *id)).unwrap_or_default(),
            spec: spec.clone(),
            settings: Settings { timeout_s: None, pin_cpus: Vec::new(), ..own },
            points: vec![Point { params, ..Point::default() }],
            under: conditions.find(IDLE, At::NOWHERE, reader).into_iter().collect(),
            after: Vec::new(),
            drop_caches: false,
            declared: Vec::new(),
            expect: Vec::new(),
            sources: Default::default(),
        };
        entries.insert(0, entry);
    }
}

//! NVML's answers from a file. A key that is left out is `Not Supported`, and `{"error": TEXT}` fails with TEXT.

use std::path::Path;

use serde_json::Value;

use super::{Handle, NOT_SUPPORTED, Query};
use crate::measure::host::root;
use crate::measure::host::sensor::SensorResult;

fn load(file: &Path) -> SensorResult<Value> {
    let text = root::read(file)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| format!("{}: {error}", file.display()))
}

pub(super) fn answer(file: &Path, pointer: &str) -> SensorResult<Value> {
    let mut all = load(file)?;
    let value = all.pointer_mut(pointer).map(Value::take).filter(|value| !value.is_null()).ok_or(NOT_SUPPORTED)?;
    match value.get("error").and_then(Value::as_str) {
        Some(error) => Err(error.to_owned()),
        None => Ok(value),
    }
}

pub(super) fn handles(file: &Path, pointer: &str) -> SensorResult<Vec<Handle>> {
    let count = answer(file, pointer)?.as_array().map_or(0, Vec::len);
    Ok((0..count).map(|index| Handle::Replay(file.to_owned(), format!("{pointer}/{index}"))).collect())
}

/// A misspelt key would otherwise pass for a reading that the board lacks.
pub(super) fn check(file: &Path) -> SensorResult<()> {
    let all = load(file)?;
    let devices = all.get("devices").ok_or_else(|| format!("{} has no \"devices\"", file.display()))?;
    let known = |key: &&String| *key == "instances" || key.parse::<Query>().is_ok();
    let mut keys = devices.as_array().into_iter().flatten().filter_map(Value::as_object).flat_map(|map| map.keys());
    match keys.find(|key| !known(key)) {
        Some(key) => Err(format!("{}: {key:?} is not a query; `echolock env --nvml` prints them all", file.display())),
        None => Ok(()),
    }
}

//! `defaults`, and an entry's overrides of them. Each function changes only what its node names.

use super::reader::{self, Reader, choice, positive_seconds};
use crate::base::model::{Amount, Backend, Case, DeviceSelector, Policy, Settings, Settle};
use crate::base::units;
use crate::plan::MAX_STEPS;
use crate::plan::diagnostic::Code;
use crate::plan::tree::Node;

pub const DEFAULT_SETTINGS: Settings = Settings {
    backend: Backend::Auto,
    devices: Vec::new(),
    repeats: 3,
    timeout_s: None,
    settle: None,
    pin_cpus: Vec::new(),
    scratch_dir: None,
};

fn set<T>(slot: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *slot = value;
    }
}

pub(super) fn apply(settings: &mut Settings, node: &Node, reader: &mut Reader) {
    set(&mut settings.backend, reader.one(node, "backend", str::parse));
    set(&mut settings.devices, reader.list(node, "device", str::parse).map(distinct));
    set(&mut settings.repeats, reader.one(node, "repeats", repeats));
    set(&mut settings.timeout_s, reader.one(node, "timeout", positive_seconds).map(Some));
    set(&mut settings.settle, node.get("settle").and_then(|node| settle(node, reader)));
    set(&mut settings.pin_cpus, reader.cpus(node, "pin-cpus"));
    if let Some(text) = reader.one(node, "scratch-dir", reader::path_text) {
        settings.scratch_dir = Some(reader.path(node.at, &text));
    }
}

pub(super) fn distinct(mut devices: Vec<DeviceSelector>) -> Vec<DeviceSelector> {
    let mut seen = std::collections::HashSet::new();
    devices.retain(|device| seen.insert(device.to_string()));
    devices
}

/// Whether a limit still applies once `--device` has chosen `devices`. The results of a lone device do not name it.
pub(super) fn keeps_selector(devices: &[DeviceSelector], select: &mut Case) -> bool {
    let Some(named) = select.get("device").map(ToString::to_string) else { return true };
    if devices.len() == 1 {
        select.remove("device");
    }
    devices.iter().any(|device| device.to_string() == named)
}

fn repeats(text: &str) -> Result<u32, String> {
    match text.trim().parse::<f64>() {
        Ok(count) if count > MAX_STEPS as f64 => Err(format!("{text} is over the limit of 100,000 steps")),
        Ok(count) if count >= 1.0 && count.fract() == 0.0 => Ok(count as u32),
        _ => Err(format!("\"{text}\" is not a whole number of 1 or more")),
    }
}

/// The inner `None` is a pause of 0, which overrides a default.
fn settle(node: &Node, reader: &mut Reader) -> Option<Option<Settle>> {
    match ["for", "below", "within"].map(|key| node.get(key)) {
        [Some(time), None, None] => {
            let seconds = reader.parse("settle", time.values.first()?, reader::seconds)?;
            Some((seconds > 0.0).then_some(Settle::Time { seconds }))
        }
        [None, Some(_), Some(_)] => {
            let below_c = reader.one(node, "below", |text| units::parse_in(text, "C").map_err(|error| error.0));
            let within_s = reader.one(node, "within", positive_seconds)?;
            Some(Some(Settle::Temperature { below_c: below_c?, within_s }))
        }
        _ => {
            let message = "settle takes a duration such as \"2s\", or both below=\"55C\" and within=\"2m\"";
            reader.fail(node.at, Code::Value, message)
        }
    }
}

pub(super) fn apply_policy(policy: &mut Policy, node: &Node, reader: &mut Reader) {
    let seed = |text: &str| text.trim().parse().map_err(|_| format!("\"{text}\" is not a whole number below 2^64"));
    set(&mut policy.order, reader.one(node, "order", choice));
    set(&mut policy.seed, reader.one(node, "seed", seed).map(Some));
    set(&mut policy.when_busy, reader.one(node, "when-busy", choice));
    set(&mut policy.max_busy_pct, reader.one(node, "max-busy", reader::percent));
    set(&mut policy.wait_limit_s, reader.one(node, "wait-limit", reader::seconds));
    set(&mut policy.deadline_s, reader.one(node, "deadline", positive_seconds).map(Some));
    set(&mut policy.memory_floor, reader.one(node, "memory-floor", floor));
    set(&mut policy.on_failure, reader.one(node, "on-failure", choice));
    set(&mut policy.sample_every_s, reader.one(node, "sample-every", interval));
}

fn floor(text: &str) -> Result<Option<Amount>, String> {
    Ok(Some(match text.trim() {
        text if text.eq_ignore_ascii_case("auto") => return Ok(None),
        "0" => Amount::Bytes(0),
        text if text.ends_with('%') => Amount::Percent(reader::percent(text)?),
        text => Amount::Bytes(units::parse_bytes(text).map_err(|error| error.0)?),
    }))
}

fn interval(text: &str) -> Result<f64, String> {
    match positive_seconds(text)? {
        seconds if seconds < 0.01 => Err(format!("\"{text}\" is under the limit of 10 ms")),
        seconds => Ok(seconds),
    }
}

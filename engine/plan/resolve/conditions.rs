//! Conditions: those that a plan defines, the built-in ones, and sums of either.

use std::collections::BTreeMap;

use super::reader::{self, Reader, choice};
use super::{command, points};
use crate::base::model::{Amount, Condition, GpuWork, IDLE, Load, LoadKind, LoadName, ProbeSpec, Steady};
use crate::base::units::{self, MIB};
use crate::plan::diagnostic::{At, Code};
use crate::plan::tree::Node;

const WARMUP_S: f64 = 1.0;
const STEADY_S: f64 = 30.0;
const STEADY_LIMIT_S: f64 = 600.0;
const IO_BYTES: u64 = 256 * MIB;
const GPU_BYTES: u64 = 256 * MIB;
const GPU_DUTY_PCT: f64 = 50.0;
/// The limit on the loads of one condition, each of which is a process.
const MAX_LOADS: usize = 64;

#[derive(Default)]
pub(super) struct Conditions {
    defined: BTreeMap<String, Condition>,
    /// The conditions that some entry runs under.
    pub used: BTreeMap<String, Condition>,
}

impl Conditions {
    pub fn define(&mut self, node: &Node, reader: &mut Reader) {
        let loads: Vec<_> = node.all("load").filter_map(|node| load(node, reader)).collect();
        let (warmup_s, steady) = node.get("warmup").and_then(|node| warmup(node, reader)).unwrap_or((WARMUP_S, None));
        if steady.is_some() && node.get("load").is_none() {
            reader.problems.add(
                node.at,
                Code::Missing,
                "nothing warms the device up: add a load, such as load \"gpu\"",
            );
        }
        let Some(name) = reader.one(node, "name", reader::name) else { return };
        let at = node.get("name").map_or(node.at, Node::value_at);
        if name.eq_ignore_ascii_case(IDLE) || name.contains(['+', ',']) {
            let message =
                format!("a condition cannot be called \"{name}\": idle is built in, + makes a sum and , a list");
            reader.problems.add(at, Code::Value, message);
        } else if self.defined.insert(name.clone(), condition(loads, warmup_s, steady)).is_some() {
            reader.problems.add(at, Code::Duplicate, format!("the condition \"{name}\" is defined twice: rename one"));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.defined.contains_key(name) || builtin(&name.to_lowercase()).is_some()
    }

    /// Finds the condition that `text` names, adds it to `used`, and returns its canonical name.
    pub fn find(&mut self, text: &str, at: At, reader: &mut Reader) -> Option<String> {
        let proper = |part: &str| if self.defined.contains_key(part) { part.to_owned() } else { part.to_lowercase() };
        let parts: Vec<_> = text.split('+').map(str::trim).map(proper).collect();
        let name = parts.join("+");
        if self.used.contains_key(&name) {
            return Some(name);
        }
        let (mut loads, mut warmup_s, mut steady) = (Vec::new(), 0f64, None);
        for part in &parts {
            match self.defined.get(part).cloned().map(Ok).or_else(|| builtin(part)) {
                Some(Ok(mut found)) => {
                    loads.append(&mut found.loads);
                    warmup_s = warmup_s.max(found.warmup_s);
                    steady = steady.or(found.steady);
                }
                Some(Err(why)) => return reader.fail(at, Code::Value, format!("{part}: {why}")),
                None if !reader.complete => return None,
                None => {
                    let known = self.defined.keys().map(String::as_str).chain([IDLE, "cpu50", "mem80", "io", "gpu"]);
                    reader.problems.unknown(at, Code::UnknownCondition, "condition", part, known);
                    return None;
                }
            }
            if loads.len() > MAX_LOADS {
                return reader.fail(at, Code::Limit, format!("the condition is over the limit of {MAX_LOADS} loads"));
            }
        }
        reader.vars.spend(format!("{loads:?}").len(), at, &mut reader.problems)?;
        self.used.insert(name.clone(), condition(loads, warmup_s, steady));
        Some(name)
    }
}

/// Loads run side by side, so their order means nothing and is made the same for all.
fn condition(mut loads: Vec<Load>, warmup_s: f64, steady: Option<Steady>) -> Condition {
    loads.sort_by_cached_key(|load| format!("{load:?}"));
    Condition { warmup_s: if loads.is_empty() { 0.0 } else { warmup_s }, loads, steady }
}

fn warmup(node: &Node, reader: &mut Reader) -> Option<(f64, Option<Steady>)> {
    let seconds = node.get("for").and_then(|time| reader.parse("warmup", time.values.first()?, reader::seconds));
    let within_s = reader.one(node, "within", reader::positive_seconds).unwrap_or(STEADY_LIMIT_S);
    if node.get("steady").is_none() {
        let why = "warmup takes a duration such as \"5s\", or steady=\"1C\" to last until the temperature has levelled";
        let is_plain = node.get("for").is_some() && node.get("within").is_none();
        return if is_plain { Some((seconds?, None)) } else { reader.fail(node.at, Code::Value, why) };
    }
    let range_c = reader.one(node, "steady", |text| units::parse_in(text, "C").map_err(|error| error.0))?;
    match seconds.unwrap_or(STEADY_S) {
        seconds if seconds > 0.0 && seconds <= within_s => Some((seconds, Some(Steady { range_c, within_s }))),
        _ => reader.fail(node.at, Code::Value, "the time to stay steady must be above zero, and no longer than within"),
    }
}

/// Whether `name` is a built-in condition with exactly the loads of `meant`.
pub fn is_builtin(name: &str, meant: &Condition) -> bool {
    let parts: Option<Vec<_>> = name.split('+').map(|part| builtin(part)?.ok()).collect();
    parts.is_some_and(|parts| {
        condition(parts.into_iter().flat_map(|part| part.loads).collect(), WARMUP_S, None) == *meant
    })
}

fn builtin(name: &str) -> Option<Result<Condition, String>> {
    let level = |kind| name.strip_prefix(kind).filter(|level| level.starts_with(|c: char| c.is_ascii_digit()));
    let kind = match name {
        IDLE => return Some(Ok(Condition::default())),
        "io" => Ok(LoadKind::Io { size_bytes: IO_BYTES }),
        "gpu" => Ok(LoadKind::Gpu { duty_pct: GPU_DUTY_PCT, size_bytes: GPU_BYTES, work: GpuWork::Mixed }),
        _ => match (level("cpu"), level("mem")) {
            (Some(level), _) => share(level).map(|percent| LoadKind::Cpu { percent }),
            (_, level) => share(level?).map(|percent| LoadKind::Mem { fill: Amount::Percent(percent), stream: false }),
        },
    };
    Some(kind.map(|kind| condition(vec![Load { kind, cpus: Vec::new() }], WARMUP_S, None)))
}

/// The key says that it is a percentage, so the sign may be left out.
fn share(text: &str) -> Result<f64, String> {
    match reader::percent(&format!("{}%", text.trim().trim_end_matches('%')))? {
        0.0 => Err("a load of 0% is no load: leave it out".into()),
        percent => Ok(percent),
    }
}

fn load(node: &Node, reader: &mut Reader) -> Option<Load> {
    let name = reader.one(node, "kind", choice)?;
    let cpus = reader.cpus(node, "cpus").unwrap_or_default();
    let percent = reader.one(node, "percent", share);
    let size = reader.one(node, "size", reader::bytes);
    let both = |one, other| node.get(one).is_some() && node.get(other).is_some();
    let client = ProbeSpec::endpoint_client();
    let client_keys: Vec<_> = client.params.iter().map(|param| param.name.replace('_', "-")).collect();
    let client_keys: Vec<_> = client_keys.iter().map(String::as_str).collect();
    let (kind, keys): (_, &[&str]) = match name {
        LoadName::Cpu => (Some(LoadKind::Cpu { percent: percent.unwrap_or(100.0) }), &["percent"]),
        LoadName::Mem if both("percent", "size") || node.get("percent").or(node.get("size")).is_none() => {
            return reader.fail(node.at, Code::Value, "a mem load takes either percent=60 or size=\"8GiB\"");
        }
        LoadName::Mem => {
            let stream = reader.one(node, "stream", reader::flag).unwrap_or(false);
            let fill = percent.map(Amount::Percent).or(size.map(Amount::Bytes));
            (fill.map(|fill| LoadKind::Mem { fill, stream }), &["percent", "size", "stream"])
        }
        LoadName::Io => (Some(LoadKind::Io { size_bytes: size.unwrap_or(IO_BYTES) }), &["size"]),
        LoadName::Gpu if both("percent", "duty") => {
            return reader.fail(node.at, Code::Duplicate, "percent and duty are the same for a gpu load: keep one");
        }
        LoadName::Gpu => {
            let duty_pct = reader.one(node, "duty", share).or(percent).unwrap_or(GPU_DUTY_PCT);
            let work = reader.one(node, "work", choice).unwrap_or(GpuWork::Mixed);
            (
                Some(LoadKind::Gpu { duty_pct, size_bytes: size.unwrap_or(GPU_BYTES), work }),
                &["duty", "percent", "size", "work"],
            )
        }
        LoadName::Command => {
            (command::own_program(node, reader).map(|program| LoadKind::Command { program }), &["run", "env", "dir"])
        }
        LoadName::Endpoint => {
            (Some(LoadKind::Endpoint { params: points::flat_params(&client, node, reader) }), &client_keys)
        }
    };
    for field in node.fields.iter().filter(|field| ![keys, &["kind", "cpus"]].concat().contains(&field.name.as_str())) {
        let message = format!("a {name} load has no \"{}\": it takes {} and cpus", field.name, keys.join(", "));
        reader.problems.add(field.at, Code::UnknownKey, message);
    }
    Some(Load { kind: kind?, cpus })
}

//! Resolved values as a plan would spell them. Nothing is rounded: each reads back as the same value.

use crate::base::model::{Amount, Bound, Entry, Kind, Load, LoadKind, LoadName, ParamSpec, ProbeSpec, Value};
use crate::base::units::{exact_bytes, parse_seconds};

pub(super) fn seconds(seconds: &f64) -> String {
    let whole = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")]
        .into_iter()
        .find(|(size, _)| *seconds > 0.0 && seconds % size == 0.0);
    let part = |(count, unit): (f64, &str)| format!("{}{unit}", (seconds * count).round());
    let is_exact = |text: &String| *seconds > 0.0 && *seconds < 1.0 && parse_seconds(text) == Ok(*seconds);
    match whole {
        Some((size, unit)) => format!("{}{unit}", seconds / size),
        None => [(1e3, "ms"), (1e6, "us")].map(part).into_iter().find(is_exact).unwrap_or(format!("{seconds}s")),
    }
}

pub(super) fn amount(amount: &Amount) -> String {
    match amount {
        Amount::Bytes(bytes) => exact_bytes(*bytes),
        Amount::Percent(percent) => format!("{percent}%"),
    }
}

pub(super) fn quantity(value: f64, unit: &str) -> String {
    format!("{value} {unit}").trim_end().to_owned()
}

pub(super) fn bound(bound: Bound, unit: &str) -> String {
    match bound {
        Bound::Value(value) => quantity(value, unit),
        Bound::Percent(percent) => format!("{percent}%"),
    }
}

pub(super) fn value(kind: Option<Kind>, given: &Value) -> String {
    match (kind, given) {
        (Some(Kind::List(kind)), Value::List(items)) => {
            items.iter().map(|item| value(Some(*kind), item)).collect::<Vec<_>>().join(",")
        }
        (Some(Kind::List(kind)), _) => value(Some(*kind), given),
        (Some(Kind::Bytes | Kind::Size), Value::Int(bytes)) => exact_bytes(bytes.unsigned_abs()),
        (Some(Kind::Duration | Kind::Seconds), _) => given.as_f64().as_ref().map_or(given.to_string(), seconds),
        _ => given.to_string(),
    }
}

pub(super) fn unit<'a>(entry: &'a Entry, metric: &str) -> &'a str {
    entry.spec.metric(metric).map_or("", |metric| &metric.unit)
}

/// A load's keys, but for those of its program.
pub(super) fn load(Load { kind, cpus }: &Load) -> Vec<(&'static str, String)> {
    let keys = match kind {
        LoadKind::Cpu { percent } => vec![("percent", percent.to_string())],
        LoadKind::Mem { fill, stream } => {
            let fill = match fill {
                Amount::Percent(percent) => ("percent", percent.to_string()),
                Amount::Bytes(bytes) => ("size", exact_bytes(*bytes)),
            };
            [fill].into_iter().chain(stream.then(|| ("stream", "true".to_owned()))).collect()
        }
        LoadKind::Io { size_bytes } => vec![("size", exact_bytes(*size_bytes))],
        LoadKind::Gpu { duty_pct, size_bytes, work } => {
            vec![("duty", duty_pct.to_string()), ("size", exact_bytes(*size_bytes)), ("work", work.to_string())]
        }
        LoadKind::Command { .. } => Vec::new(),
        LoadKind::Endpoint { params } => {
            let given = |param: &ParamSpec| Some((param.name, value(Some(param.kind), params.0.get(param.name)?)));
            ProbeSpec::endpoint_client().params.iter().filter_map(given).collect()
        }
    };
    let cpus = (!cpus.is_empty()).then(|| ("cpus", cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")));
    [("kind", LoadName::from(kind).to_string())].into_iter().chain(keys).chain(cpus).collect()
}

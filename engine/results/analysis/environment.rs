//! The environment of a run, as named facts, and how two sets of them differ. Only what stays put on an unchanged
//! machine is a fact: not the free memory, nor the speed to which an idle link has trained down.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value as Json;

use super::python_import;
use crate::base::lists::{grouped, unique};
use crate::results::record::{LinkRate, RunResult, Summary};

pub type Facts = BTreeMap<String, String>;

/// The facts that differ between any two machines, and so explain nothing in a fleet.
pub const IDENTITY: [&str; 2] = ["host", "GPU UUID"];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Difference {
    pub what: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

const OF_HOST: [(&str, &str); 13] = [
    ("host", "/host/hostname"),
    ("machine", "/host/model"),
    ("OS", "/host/os"),
    ("kernel", "/kernel/release"),
    ("IOMMU", "/kernel/iommu"),
    ("power mode", "/power_mode"),
    ("CPU", "/cpu/model"),
    ("CPU count", "/cpu/count"),
    ("CPU governor", "/cpu/governor"),
    ("CPU limit", "/cgroup/cpu_limit_cores"),
    ("memory limit", "/cgroup/memory_limit_bytes"),
    ("page size", "/memory/page_size_bytes"),
    ("transparent hugepages", "/memory/transparent_hugepages"),
];

fn text(json: &Json) -> Option<String> {
    match json {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) => Some(number.to_string()),
        Json::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn each(json: &Json, prefix: &str) -> Vec<(String, Option<String>)> {
    json.as_object().into_iter().flatten().map(|(name, value)| (format!("{prefix}{name}"), text(value))).collect()
}

fn of_device(device: &Json) -> Vec<(String, Option<String>)> {
    let link = |which: &str| serde_json::from_value::<LinkRate>(device["pcie"][which].clone()).ok();
    let own = [
        ("device", text(&device["name"])),
        ("backend", text(&device["backend"])),
        ("GPU driver", text(&device["driver"])),
        ("GPU UUID", text(&device["uuid"])),
        ("link", link("wired").map(|rate| rate.to_string())),
        ("link width", link("trained").map(|rate| format!("x{}", rate.width))),
    ];
    own.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(each(&device["settings"], "GPU ")).collect()
}

/// Of the host, and of the device at this place among the run's, or else of them all.
pub fn facts(summary: &Summary, device: Option<usize>) -> Facts {
    let (env, mut facts) = (&summary.env, Facts::new());
    if summary.about.echolock.is_none() && !env["host"].is_object() {
        return python_import::facts(env);
    }
    let mut all: Vec<_> = OF_HOST.map(|(name, at)| (name.to_owned(), env.pointer(at).and_then(text))).into();
    all.push(("echolock".into(), summary.about.echolock.clone()));
    all.extend(each(&env["driver"], "driver ").into_iter().chain(each(&env["firmware"], "firmware ")));
    let devices = env["devices"].as_array().into_iter().flatten().enumerate();
    all.extend(devices.filter(|(at, _)| device.is_none_or(|it| it == *at)).flat_map(|(_, device)| of_device(device)));
    let known = grouped(all.into_iter().filter_map(|(name, value)| Some((name, value?))));
    facts.extend(known.into_iter().map(|(name, values)| (name, either(values))));
    // The GPU's driver is left out where it only repeats the machine's.
    let machines = ["driver nvidia", "driver cuda"].map(|name| facts.get(name));
    if facts.get("GPU driver").is_some_and(|own| machines.iter().flatten().any(|it| own.ends_with(*it))) {
        facts.remove("GPU driver");
    }
    facts
}

/// Each distinct value once.
fn either(values: Vec<String>) -> String {
    unique(values).join(" / ")
}

/// The facts in which `new` differs from any of `earlier`.
pub fn differences(earlier: &[Facts], new: &Facts) -> Vec<Difference> {
    let names: std::collections::BTreeSet<&String> = earlier.iter().chain([new]).flat_map(Facts::keys).collect();
    let difference = |what: &String| {
        let old: Vec<String> = earlier.iter().filter_map(|facts| facts.get(what).cloned()).collect();
        let (old, new) = ((!old.is_empty()).then(|| either(old)), new.get(what).cloned());
        (old != new).then(|| Difference { what: what.clone(), old, new })
    };
    names.into_iter().filter_map(difference).collect()
}

/// The parameters in which two results' work differs.
pub fn parameter_differences(old: &RunResult, new: &RunResult) -> Vec<Difference> {
    let facts = |result: &RunResult| -> Facts {
        let own = result.params.0.iter().filter(|(key, _)| !["metrics", "seed", "nonce"].contains(&key.as_str()));
        own.map(|(key, value)| (key.clone(), value.to_string())).collect()
    };
    if old.params == new.params { Vec::new() } else { differences(&[facts(old)], &facts(new)) }
}

/// The device's model. A software adapter's name also holds its compiler's version, which is left out.
pub fn model(result: &RunResult) -> Option<&str> {
    let name = result.device.as_deref()?;
    let software = result.on_gpu == Some(false) && result.backend != "cpu";
    Some(name.split_once(" (").filter(|_| software).map_or(name, |(model, _)| model))
}

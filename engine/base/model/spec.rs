//! What a probe declares of itself. Help, validation, diffs, the guard and the reference all come from it.

use serde::{Deserialize, Serialize};

use super::{Backend, Kind, Params, Value};
use crate::base::units;

#[derive(Debug)]
pub struct ProbeSpec {
    pub name: &'static str,
    /// One line.
    pub summary: &'static str,
    /// The probe's `spec.md`.
    pub manual: &'static str,
    /// The probe's report section, a template. Without one, its results get the plain table.
    pub section: Option<&'static str>,
    pub backends: &'static [Backend],
    pub params: &'static [ParamSpec],
    pub metrics: &'static [MetricSpec],
    /// The keys that its results may carry in their `case`.
    pub case_keys: &'static [(&'static str, Kind)],
    /// What one step takes, over all of its processes.
    pub needs: fn(&Params, &Room) -> Needs,
    /// The parts that each need a process of their own, in order. Empty for a probe that runs in one.
    pub parts: fn(&Params, Backend) -> Vec<String>,
}

#[derive(Debug)]
pub struct ParamSpec {
    /// In snake_case; users may write `-` for `_`.
    pub name: &'static str,
    pub kind: Kind,
    /// As a user would write it. Without one, `help` says what happens when it is left out.
    pub default: Option<&'static str>,
    pub help: &'static str,
}

#[derive(Debug)]
pub struct MetricSpec {
    pub name: &'static str,
    pub unit: &'static str,
    /// `None` for a figure that describes the device, such as a cache size, and cannot regress.
    pub better: Option<Better>,
    /// Whether it belongs on the report's first screen.
    pub headline: bool,
    pub help: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
}

/// The memory that a step may take: what is free, above the floor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub host_bytes: u64,
    pub device_bytes: u64,
    /// Device memory is host memory, so both draw on one pool and the two figures are equal.
    pub unified: bool,
    /// The device is the host's CPU, or a software adapter on it.
    pub host_only: bool,
}

impl Room {
    /// Stands in where no machine is known, as in a dry run: a card with room for every default size.
    pub const NOMINAL: Self =
        Self { host_bytes: 64 * units::GIB, device_bytes: 64 * units::GIB, unified: false, host_only: false };
}

/// A step's estimated time, and its peak use of each kind of space.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub seconds: f64,
    pub host_bytes: u64,
    pub device_bytes: u64,
    /// In the scratch folder.
    pub disk_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ParamError {
    #[error("there is no such parameter")]
    Unknown,
    #[error("{0}")]
    Invalid(String),
}

impl ProbeSpec {
    pub fn param(&self, key: &str) -> Option<&'static ParamSpec> {
        self.params.iter().find(|param| param.name == key.replace('-', "_"))
    }

    pub fn metric(&self, name: &str) -> Option<&'static MetricSpec> {
        self.metrics.iter().find(|metric| metric.name == name.replace('-', "_"))
    }

    /// Reads one parameter, and gives its proper name: `gib=2` is `size` of 2 GiB.
    pub fn read(&self, key: &str, given: &Value) -> Result<(&'static str, Value), ParamError> {
        if key == "gib" {
            return self.read("size", &format!("{given}GiB").into());
        }
        let param = self.param(key).ok_or(ParamError::Unknown)?;
        Ok((param.name, param.kind.read(given).map_err(ParamError::Invalid)?))
    }

    /// The parameter that names sets of devices, for a probe that uses several at once.
    pub fn sets_param(&self) -> Option<&'static str> {
        self.params.iter().find(|param| param.kind == Kind::DeviceSets).map(|param| param.name)
    }

    pub fn defaults(&self) -> Params {
        let read = |param: &ParamSpec| Some((param.name.to_owned(), param.kind.read(&param.default?.into()).ok()?));
        Params(self.params.iter().filter_map(read).collect())
    }

    /// The type of a case key or of a swept parameter.
    pub fn kind_of(&self, key: &str) -> Option<Kind> {
        let case_key = self.case_keys.iter().find(|(name, _)| *name == key.replace('-', "_"));
        case_key.map(|(_, kind)| *kind).or_else(|| Some(self.param(key)?.kind))
    }
}

/// [`ProbeSpec::parts`] of a probe that runs in one process.
pub fn one_process(_: &Params, _: Backend) -> Vec<String> {
    Vec::new()
}

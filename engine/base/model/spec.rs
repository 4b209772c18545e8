//! What a probe declares of itself. Help, validation, diffs, the guard and the reference all come from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Backend, Case, CaseRole, DeviceInfo, Finding, Kind, MetricRole, MetricSpec, Params, UserKernel, Value, Work,
    WorkKind,
};
use crate::base::units;

/// In JSON it is only its name. [`super::Registry::restore`] brings back the rest.
#[derive(Debug, Clone)]
pub struct ProbeSpec {
    pub name: String,
    /// One line.
    pub summary: &'static str,
    /// The probe's `spec.md`.
    pub manual: &'static str,
    /// The probe's report section, a template. Without one, its results get the plain table.
    pub section: Option<&'static str>,
    pub backends: &'static [Backend],
    pub params: Vec<ParamSpec>,
    /// The parameters that must be given.
    pub required: &'static [&'static str],
    pub metrics: Vec<MetricSpec>,
    /// The keys that its results may carry in their `case`.
    pub case_keys: Vec<(String, Kind)>,
    /// Each role, and a key and value that give a case that role.
    pub case_roles: &'static [(CaseRole, &'static str, &'static str)],
    /// Each key that a case leaves out when it has this value. A selector that leaves the key out means that value, so a
    /// key can be added to a released probe and not change what a plan selects.
    pub implied_case: &'static [(&'static str, &'static str)],
    /// What one step takes, over all of its processes.
    pub needs: fn(&Params, &Room) -> Needs,
    /// The same for one configuration of a user's kernel, from what `needs` gave.
    pub kernel_needs: fn(&UserKernel, &Params, &Room, Needs) -> Needs,
    /// The parts that each need a process of their own, in order. Empty for a probe that runs in one.
    pub parts: fn(&Params, Backend) -> Vec<String>,
    pub work: WorkKind,
    /// The metrics and case keys that an entry's own work adds.
    pub defined_by: fn(&Work) -> Defined,
    /// Whether echolock itself works on the step's device. Only then are sizes fitted to the device, and can its
    /// driver or data sheet declare a figure.
    pub opens_device: bool,
    /// Whether it measures a server. One that already holds the GPU is then its subject, and not a disturbance.
    pub measures_server: bool,
    /// Whether `needs` can tell how long a step takes. If not, only the step's timeout bounds it.
    pub time_is_known: bool,
    /// Whether a key that is not a parameter may be swept without being used, just to tell results apart.
    pub sweeps_any_key: bool,
    /// Whether one step measures every point of a sweep, so that they share a process and their data.
    pub sweeps_in_one_step: bool,
    /// Says what limits one point of an entry, from its results over all repeats.
    pub reading: Option<fn(&PointFigures) -> Option<Finding>>,
    /// What a user should do after a wrong answer.
    pub wrong_answer_advice: &'static str,
}

/// The results of one point of an entry.
pub struct PointFigures<'a> {
    pub params: &'a Params,
    pub device: &'a DeviceInfo,
    /// By metric.
    pub medians: BTreeMap<&'a str, f64>,
    pub in_cache: bool,
}

/// Ends the reason for a wrong answer from work that has never run on that architecture in our own tests.
pub const SUSPECT_ECHOLOCK: &str = "suspect echolock before the hardware";

/// The parameters that say which memory a [`MetricRole::MemoryRoof`] is of, and size its measurement.
pub const ROOF: &str = "roof";
pub const ROOF_SIZE: &str = "peak_size";

#[derive(Debug, Default)]
pub struct Defined {
    pub metrics: Vec<MetricSpec>,
    pub case_keys: Vec<(String, Kind)>,
}

#[derive(Debug, Clone, Copy)]
pub struct ParamSpec {
    /// In snake_case; users may write `-` for `_`.
    pub name: &'static str,
    pub kind: Kind,
    /// As a user would write it. Without one, `help` says what happens when it is left out.
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// The memory that a step may take: what is free, above the floor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub host_bytes: u64,
    pub device_bytes: u64,
    /// Device memory is host memory, so both draw on one pool. The two figures then differ only on an APU, which has some
    /// memory of its own and may map only part of the host's.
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

impl Needs {
    /// Of this and then `next`: the sum of their times, and the peak of each kind of space.
    pub fn then(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            host_bytes: self.host_bytes.max(next.host_bytes),
            device_bytes: self.device_bytes.max(next.device_bytes),
            disk_bytes: self.disk_bytes.max(next.disk_bytes),
        }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ParamError {
    #[error("there is no such parameter")]
    Unknown,
    #[error("{0}")]
    Invalid(String),
}

impl ProbeSpec {
    /// A probe of which only the name is known. A probe's own spec starts from it, and so gets the usual values.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            summary: "",
            manual: "",
            section: None,
            backends: &[],
            params: Vec::new(),
            required: &[],
            metrics: Vec::new(),
            case_keys: Vec::new(),
            case_roles: &[],
            implied_case: &[],
            needs: |_, _| Needs::default(),
            kernel_needs: |_, _, _, needs| needs,
            parts: |_, _| Vec::new(),
            work: WorkKind::BuiltIn,
            defined_by: |_| Defined::default(),
            opens_device: true,
            measures_server: false,
            time_is_known: true,
            sweeps_any_key: false,
            sweeps_in_one_step: false,
            reading: None,
            wrong_answer_advice: "Faulty memory, an unstable clock or a driver bug can cause this: run it again, and \
                                  look at the kernel log.",
        }
    }

    /// False for a probe in a stored run that this version lacks.
    pub fn can_run(&self) -> bool {
        !self.backends.is_empty()
    }

    /// The spec of an entry with this work.
    pub fn for_work(self: &Arc<Self>, work: &Work) -> Arc<Self> {
        let (mut spec, Defined { metrics, case_keys }) = (self.clone(), (self.defined_by)(work));
        if !metrics.is_empty() {
            let own = Arc::make_mut(&mut spec);
            own.metrics.extend(metrics);
            own.case_keys.extend(case_keys);
        }
        spec
    }

    pub fn param(&self, key: &str) -> Option<&ParamSpec> {
        self.params.iter().find(|param| same_name(param.name, key))
    }

    pub fn metric(&self, name: &str) -> Option<&MetricSpec> {
        self.metrics.iter().find(|metric| same_name(&metric.name, name))
    }

    pub fn metric_with(&self, role: MetricRole) -> Option<&MetricSpec> {
        self.metrics.iter().find(|metric| metric.role == Some(role))
    }

    /// As a person reads it: `format=bf16, size=256 MiB`.
    pub fn show_case(&self, case: &Case) -> String {
        Vec::from_iter(case.iter().map(|(key, value)| format!("{key}={}", self.show(key, value)))).join(", ")
    }

    pub fn case_is(&self, case: &Case, role: CaseRole) -> bool {
        let holds = |key, value| case.get(key).is_some_and(|own| own.to_string() == value);
        self.case_roles.iter().any(|(own, key, value)| *own == role && holds(*key, *value))
    }

    /// The value that a case or a selector has for one of the keys of `implied_case`.
    pub fn implied_value(&self, case: &Case, key: &str) -> Option<String> {
        let (_, usual) = self.implied_case.iter().find(|(own, _)| *own == key)?;
        Some(case.get(key).map_or_else(|| (*usual).to_owned(), Value::to_string))
    }

    /// The case key that tells whether a result has this role.
    pub fn key_of(&self, role: CaseRole) -> Option<&'static str> {
        self.case_roles.iter().find(|(own, ..)| *own == role).map(|(_, key, _)| *key)
    }

    /// The value of a case key or of a swept parameter as a person reads it: `256 MiB`.
    pub fn show(&self, key: &str, value: &Value) -> String {
        self.kind_of(key).map_or_else(|| value.to_string(), |kind| kind.show(value))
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
        let case_key = self.case_keys.iter().find(|(name, _)| same_name(name, key));
        case_key.map(|(_, kind)| *kind).or_else(|| Some(self.param(key)?.kind))
    }
}

/// A probe's name decides all of its spec but the metrics that an entry adds.
impl PartialEq for ProbeSpec {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.metrics == other.metrics
    }
}

impl Default for ProbeSpec {
    fn default() -> Self {
        Self::named("")
    }
}

impl Serialize for ProbeSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ProbeSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|name| Self::named(&name))
    }
}

/// Users may write `-` for `_`.
fn same_name(one: &str, other: &str) -> bool {
    one.split(['-', '_']).eq(other.split(['-', '_']))
}

//! NVML as a set of separate queries, answered by the library or by a sysroot's `nvml.json`.
//!
//! Each [`Query`] is one NVML call, so that a board which lacks one loses nothing else. The file holds exactly what
//! [`record`] prints, and is read again for each query.

mod live;
mod replay;

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::Root;
use super::sensor::{Sensor, SensorResult};

const NOT_SUPPORTED: &str = "Not Supported";
const NOT_INSTALLED: &str = "cannot be loaded";

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Query {
    Name,
    Uuid,
    Pci,
    #[strum(serialize = "sm_clock_mhz")]
    SmClock,
    #[strum(serialize = "mem_clock_mhz")]
    MemClock,
    #[strum(serialize = "temp_c")]
    Temperature,
    #[strum(serialize = "power_w")]
    Power,
    #[strum(serialize = "energy_mj")]
    Energy,
    Utilization,
    Memory,
    #[strum(serialize = "fan_pct")]
    Fan,
    ClockEvents,
    ComputeProcesses,
    GraphicsProcesses,
    #[strum(serialize = "max_sm_clock_mhz")]
    MaxSmClock,
    #[strum(serialize = "default_sm_clock_mhz")]
    DefaultSmClock,
    #[strum(serialize = "max_mem_clock_mhz")]
    MaxMemClock,
    #[strum(serialize = "memory_bus_bits")]
    MemoryBus,
    #[strum(serialize = "power_limit_w")]
    PowerLimit,
    #[strum(serialize = "default_power_limit_w")]
    DefaultPowerLimit,
    #[strum(serialize = "slowdown_temp_c")]
    SlowdownTemperature,
    Vbios,
    GspFirmware,
    Ecc,
    Mig,
    #[strum(serialize = "persistence_mode")]
    Persistence,
    ComputeMode,
    #[strum(serialize = "pcie_link")]
    Link,
    #[strum(serialize = "max_pcie_link")]
    MaxLink,
    #[strum(serialize = "minor_number")]
    Minor,
    EccCorrected,
    EccUncorrected,
    RemappedRows,
    RemapPending,
    RemapFailed,
    RetirementPending,
}

impl Query {
    /// Its name in `nvml.json`.
    pub fn key(self) -> &'static str {
        self.into()
    }
}

#[derive(Deserialize)]
pub(super) struct Utilization {
    pub gpu: f64,
    #[serde(default)]
    pub memory: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Memory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

#[derive(Deserialize)]
pub(super) struct Process {
    pub pid: u32,
    #[serde(default)]
    pub memory_bytes: Option<u64>,
}

/// A GPU, or a MIG instance.
#[derive(Clone)]
pub(super) enum Handle {
    Live(live::Handle),
    /// The file, and a JSON pointer into it.
    Replay(PathBuf, String),
}

impl Handle {
    fn answer(&self, query: Query) -> SensorResult<Value> {
        match self {
            Self::Live(handle) => live::answer(handle, query),
            Self::Replay(file, pointer) => replay::answer(file, &format!("{pointer}/{}", query.key())),
        }
    }

    pub fn query<T: DeserializeOwned>(&self, query: Query) -> SensorResult<T> {
        let value = self.answer(query).map_err(|why| format!("NVML: {why}"))?;
        serde_json::from_value(value).map_err(|why| format!("NVML: {}: {why}", query.key()))
    }

    pub fn sensor<T: DeserializeOwned + Send + 'static>(&self, query: Query) -> Sensor<T> {
        let handle = self.clone();
        Sensor::new(move || handle.query(query))
    }

    /// As [`crate::base::model::DeviceInfo`] spells it.
    pub fn uuid(&self) -> Option<String> {
        let uuid = self.query::<String>(Query::Uuid).ok()?.to_lowercase();
        Some(uuid.trim_start_matches("gpu-").trim_start_matches("mig-").to_owned())
    }

    /// Its MIG instances; none unless that mode is on.
    pub fn instances(&self) -> Vec<Self> {
        match self {
            _ if self.query(Query::Mig) != Ok(true) => Vec::new(),
            Self::Live(handle) => live::instances(handle).into_iter().map(Self::Live).collect(),
            Self::Replay(file, pointer) => replay::handles(file, &format!("{pointer}/instances")).unwrap_or_default(),
        }
    }
}

fn replay_file(root: &Root) -> Option<PathBuf> {
    (!root.is_live()).then(|| root.join("nvml.json"))
}

/// Every GPU that we may open, in NVML's order.
pub(super) fn devices(root: &Root) -> SensorResult<Vec<Handle>> {
    match replay_file(root) {
        None => live::devices().map(|all| all.into_iter().map(Handle::Live).collect()),
        Some(file) => replay::handles(&file, "/devices"),
    }
    .map_err(|why| format!("NVML: {why}"))
}

/// Why NVML does not start, or cannot open a GPU that we may use.
pub(super) fn errors(root: &Root) -> Vec<String> {
    match (replay_file(root), devices(root)) {
        (Some(file), _) if !file.exists() => Vec::new(),
        (_, Err(why)) if why.ends_with(NOT_INSTALLED) => Vec::new(),
        (_, Err(why)) => vec![why],
        (None, Ok(_)) => live::unreachable(),
        (Some(_), Ok(_)) => Vec::new(),
    }
}

/// The driver's version, and the newest CUDA that it runs.
pub(super) fn versions(root: &Root) -> [Option<String>; 2] {
    match replay_file(root) {
        None => live::versions(),
        Some(file) => ["/driver", "/cuda"].map(|key| Some(replay::answer(&file, key).ok()?.as_str()?.to_owned())),
    }
}

/// Says what is wrong with a sysroot's `nvml.json`, if it has one.
pub(super) fn check(root: &Root) -> SensorResult<()> {
    replay_file(root).filter(|file| file.exists()).map_or(Ok(()), |file| replay::check(&file))
}

/// Every answer, as `nvml.json` holds them.
pub fn record(root: &Root) -> Result<Value, String> {
    fn answers(handle: &Handle) -> Map<String, Value> {
        let of = |query: &Query| handle.answer(*query).unwrap_or_else(|why| json!({ "error": why }));
        Query::VARIANTS.iter().map(|query| (query.key().to_owned(), of(query))).collect()
    }
    let with_instances = |handle: &Handle| {
        let mut all = answers(handle);
        all.insert("instances".into(), handle.instances().iter().map(answers).collect());
        all
    };
    let devices: Vec<_> = devices(root)?.iter().map(with_instances).collect();
    let [driver, cuda] = versions(root);
    Ok(json!({ "driver": driver, "cuda": cuda, "devices": devices }))
}

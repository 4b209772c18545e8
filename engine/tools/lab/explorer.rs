//! The occupancy explorer's answers. The page draws them, and calculates nothing.

use std::collections::HashSet;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::folder::RunFolder;
use super::{HttpResult, invalid, not_found};
use crate::base::model::{DeviceInfo, Value};
use crate::base::units::parse_byte_count;
use crate::results::store;
use crate::tools::occupancy::{Analysis, Demand, Limits, MAX_REGISTERS, analyse, parse_block};

/// The most points on the curve over shared memory, whatever a saved machine declares.
const SHARED_POINTS: u32 = 2048;

pub struct Explorer {
    pub devices: Vec<DeviceInfo>,
    pub saved: Vec<(String, DeviceInfo)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Device(usize),
    Saved(usize),
    /// A run in the folder, and one of its CUDA devices.
    Run(String, usize),
    Arch(u32),
}

#[derive(Serialize)]
pub struct Machine {
    source: Source,
    group: &'static str,
    label: String,
    limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExploreRequest {
    source: Source,
    /// Each is a number, or text as `echolock occupancy` takes it: `16x16`, `48KiB`.
    block: Value,
    registers: Value,
    shared_bytes: Value,
}

/// Occupancy against one of block size, registers or shared memory. It has only the points where that changes, and the
/// last.
type Curve = Vec<(u32, f64)>;

#[derive(Serialize)]
pub struct Exploration {
    #[serde(flatten)]
    analysis: Analysis,
    by_block: Curve,
    by_registers: Curve,
    by_shared: Curve,
}

/// The CUDA devices in other machines' `env.json` files or run directories, each with the path that it came from.
pub fn saved_machines(files: &[Utf8PathBuf]) -> Result<Vec<(String, DeviceInfo)>, String> {
    let mut saved = Vec::new();
    for file in files {
        let env = store::read_env(file).map_err(|error| error.to_string())?;
        let devices = env.devices.into_iter().map(|device| device.info);
        let usable: Vec<_> = devices.filter(|device| Limits::of_device(device).is_ok()).collect();
        if usable.is_empty() {
            return Err(format!("there is no CUDA device with its limits in {file}"));
        }
        saved.extend(usable.into_iter().map(|device| (file.to_string(), device)));
    }
    Ok(saved)
}

fn curve(limits: &Limits, values: impl Iterator<Item = u32>, demand: impl Fn(u32) -> Demand) -> Curve {
    let mut points: Curve = values.map(|value| (value, limits.occupancy(&demand(value)).occupancy)).collect();
    let last = points.last().copied();
    points.dedup_by_key(|(_, occupancy)| *occupancy);
    points.extend(last);
    points
}

impl Explorer {
    pub fn machines(&self, folder: &RunFolder) -> Vec<Machine> {
        let of_device = |source, group, device: &DeviceInfo, place: &str| {
            let limits = Limits::of_device(device).ok()?;
            Some(Machine { source, group, label: format!("{} (sm_{}){place}", device.name, limits.sm), limits })
        };
        let mut all = Vec::new();
        for (at, device) in self.devices.iter().enumerate() {
            let place = if self.devices.len() > 1 { format!(", GPU {}", device.index) } else { String::new() };
            all.extend(of_device(Source::Device(at), "This machine", device, &place));
        }
        for (at, (file, device)) in self.saved.iter().enumerate() {
            all.extend(of_device(Source::Saved(at), "Saved machines", device, &format!(" in {file}")));
        }
        let mut seen: HashSet<_> = self.devices.iter().map(|device| device.name.clone()).collect();
        for run in folder.names() {
            for (at, device) in folder.devices(&run).iter().enumerate().filter(|(_, device)| device.sm.is_some()) {
                let found = of_device(Source::Run(run.clone(), at), "Saved machines", device, " in the run folder");
                all.extend(found.filter(|_| seen.insert(device.name.clone())));
            }
        }
        all.extend(Limits::known_sms().filter_map(|sm| {
            let limits = Limits::of_sm(sm).ok()?;
            Some(Machine { source: Source::Arch(sm), group: "Architectures", label: format!("sm_{sm}"), limits })
        }));
        all
    }

    fn limits(&self, source: &Source, folder: &RunFolder) -> HttpResult<Limits> {
        let device = match source {
            Source::Arch(sm) => return Limits::of_sm(*sm).map_err(invalid),
            Source::Device(at) => self.devices.get(*at).cloned(),
            Source::Saved(at) => self.saved.get(*at).map(|(_, device)| device.clone()),
            Source::Run(run, at) => folder.devices(run).into_iter().nth(*at),
        };
        Limits::of_device(&device.ok_or_else(|| not_found("machine"))?).map_err(invalid)
    }

    pub fn explore(&self, request: &ExploreRequest, folder: &RunFolder) -> HttpResult<Exploration> {
        let limits = self.limits(&request.source, folder)?;
        let (most_threads, most_shared) = (limits.max_threads_per_block, limits.shared_bytes_per_block_optin);
        let within = |name: &str, read: Result<u64, String>, least: u32, most: u32| {
            let value = u32::try_from(read.map_err(|why| invalid(format_args!("{name}: {why}")))?).ok();
            value
                .filter(|it| (least..=most).contains(it))
                .ok_or_else(|| invalid(format_args!("{name} must be from {least} to {most}")))
        };
        let [block, registers, shared] =
            [&request.block, &request.registers, &request.shared_bytes].map(Value::to_string);
        let block = within("block", parse_block(&block).map(u64::from), 1, most_threads)?;
        let count = registers.trim().parse().map_err(|_| format!("{registers:?} is not a whole number"));
        let registers = within("registers", count, 1, MAX_REGISTERS)?;
        let shared = within("shared_bytes", parse_byte_count(&shared).map_err(|it| it.to_string()), 0, most_shared)?;
        let demand = Demand::new(block, registers, shared.into());
        // Occupancy changes just past a whole number of units.
        let step = most_shared.div_ceil(SHARED_POINTS).next_multiple_of(limits.shared_unit_bytes);
        let sizes = [0].into_iter().chain((1..most_shared).step_by(step as usize)).chain([most_shared]);
        Ok(Exploration {
            analysis: analyse(&limits, &demand, None),
            by_block: curve(&limits, 1..=most_threads, |block| Demand { block, ..demand }),
            by_registers: curve(&limits, 1..=MAX_REGISTERS, |registers| Demand { registers, ..demand }),
            by_shared: curve(&limits, sizes, |bytes| Demand { shared_bytes: bytes.into(), ..demand }),
        })
    }
}

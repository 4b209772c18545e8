//! What the health rules look at: the machine, and each GPU with the work that the run gave it.

use super::super::figures::default_clock_mhz;
use super::super::outline::Outline;
use super::super::results::Group;
use super::super::telemetry::DeviceTelemetry;
use crate::base::boards::{self, Board};
use crate::base::model::{DeviceInfo, Finding, IDLE, MetricRole, Value};
use crate::results::record::{Env, GpuHealth, GpuReading, Health};

pub struct Machine<'a> {
    pub env: &'a Env,
    pub health: &'a Health,
}

pub struct Gpu<'a> {
    /// With its index, where there are several.
    pub name: String,
    pub info: &'a DeviceInfo,
    pub board: Option<&'static Board>,
    pub env: &'a Env,
    /// As it was before the run. Null in a run of an older version.
    pub state: Option<&'a GpuHealth>,
    /// Its results, and its samples. It has two sets of those if it was measured through two backends.
    pub groups: Vec<&'a Group<'a>>,
    pub sensors: Vec<&'a DeviceTelemetry>,
    /// What its probes found themselves.
    pub recorded: Vec<&'a Finding>,
}

pub fn gpus<'a>(
    env: &'a Env,
    outline: &'a Outline,
    groups: &'a [Group<'a>],
    telemetry: &'a [DeviceTelemetry],
) -> Vec<Gpu<'a>> {
    let mut known = Vec::from_iter(env.health.iter().flat_map(|it| &it.gpus).map(|it| (&it.device.info, Some(it))));
    for device in outline.devices.iter().filter(|device| device.is_gpu()) {
        if known.iter().all(|(info, _)| info.is_other_gpu_than(device)) {
            known.push((device, None));
        }
    }
    let is_one_of_many = known.len() > 1;
    let gpu = |(info, state): (&'a DeviceInfo, Option<&'a GpuHealth>)| {
        let is_it = |at: usize| outline.devices.get(at).is_some_and(|it| it.is_gpu() && !it.is_other_gpu_than(info));
        let steps = outline.steps.iter().filter(|step| is_it(step.device));
        Gpu {
            name: info.label(is_one_of_many),
            info,
            board: boards::lookup(info),
            env,
            state,
            groups: groups.iter().filter(|it| it.members.first().is_some_and(|(step, _)| is_it(step.device))).collect(),
            sensors: telemetry.iter().enumerate().filter(|(at, _)| is_it(*at)).map(|(_, sensors)| sensors).collect(),
            recorded: steps.flat_map(|step| &step.recorded.findings).map(|(_, finding)| finding).collect(),
        }
    };
    known.into_iter().map(gpu).collect()
}

impl Machine<'_> {
    pub fn has_board(&self, name: &str) -> bool {
        self.health.gpus.iter().filter_map(|gpu| boards::lookup(&gpu.device.info)).any(|board| board.name() == name)
    }
}

impl<'a> Gpu<'a> {
    pub fn is_board(&self, name: &str) -> bool {
        self.board.is_some_and(|board| board.name() == name)
    }

    /// Whether its sensors come from a driver whose name starts so: `nvml`, `jetson`, `amdgpu`.
    pub fn is_read_through(&self, source: &str) -> bool {
        self.state.is_some_and(|state| state.device.telemetry.starts_with(source))
    }

    pub fn setting(&self, name: &str) -> Option<&'a Value> {
        self.state?.device.settings.get(name)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.setting(name)?.as_f64()
    }

    /// Why a reading is missing.
    pub fn why_no(&self, reading: &str) -> Option<&'a String> {
        let unavailable = &self.state?.device.unavailable;
        unavailable.get("telemetry").or(unavailable.get(reading))
    }

    pub fn readings(&self) -> &'a [GpuReading] {
        self.state.map_or(&[], |state| &state.readings)
    }

    /// Those readings, if other work kept it busy through all of them.
    pub fn busy_readings(&self) -> &'a [GpuReading] {
        Some(self.readings()).filter(|all| all.len() > 1 && all.iter().all(GpuReading::is_busy)).unwrap_or_default()
    }

    /// The clock that a healthy load runs near.
    pub fn default_clock_mhz(&self) -> Option<f64> {
        let declared = || ["default_sm_clock_mhz", "max_sm_clock_mhz"].into_iter().find_map(|name| self.number(name));
        default_clock_mhz(self.info).or_else(declared)
    }

    /// Its results with this role that no load of the plan's own disturbed. An older version's run has none to judge.
    pub fn results(&self, role: MetricRole) -> impl Iterator<Item = &'a Group<'a>> {
        let is_wanted = move |group: &&Group| group.result.role() == Some(role) && group.result.condition == IDLE;
        self.groups.iter().copied().filter(is_wanted).filter(|_| self.state.is_some())
    }
}

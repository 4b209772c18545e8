//! Whether a GPU is free to be measured. The guard only observes: it creates no context and stops nothing.
//!
//! Keep one [`Guard`] for a whole run: it learns the utilisation that a desktop causes in the background.

mod cpu_claim;
mod lock;

use std::thread;
use std::time::Duration;

use serde::Serialize;

pub use cpu_claim::CpuClaim;
pub use lock::Lock;

use super::gpu::{self, ApuMemory, Gpu, GpuMemory};
use super::sensor::Sensor;
use super::{Root, memory, processes};
use crate::base::model::{DeviceInfo, WhenBusy};
use crate::results::record::{GpuProcess, ProcessKind};

const READ_TIMEOUT: Duration = Duration::from_secs(5);
const READING_GAP: Duration = Duration::from_millis(100);
/// Utilisation is the mean of this many readings in a row.
const WINDOW: usize = 3;
/// NVML's own window is up to 1 s long, and so still shows work that has just ended.
const MAX_READINGS: usize = 14;
/// A desktop showed 10% on a GB10. Far above that, graphics clients are at work and not in the background.
const MAX_BACKGROUND_PCT: f64 = 25.0;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("another echolock run{} is measuring it", pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default())]
    Locked { pid: Option<u32> },
    #[error("it is held by {}", names(.0))]
    Held(Vec<GpuProcess>),
    #[error("it is {util_pct:.0}% busy, over the limit of {limit_pct}%")]
    Busy { util_pct: f64, limit_pct: f64 },
}

impl Refusal {
    /// What the user can do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Locked { .. } => "let it finish, or set when-busy \"wait\" in the plan",
            Self::Held(_) => {
                "stop that process, set when-busy \"wait\" or \"quiet\" in the plan, or measure beside it with --force"
            }
            Self::Busy { .. } => "wait for it to fall idle, raise max-busy, or measure regardless with --force",
        }
    }
}

fn names(processes: &[GpuProcess]) -> String {
    processes.iter().map(GpuProcess::to_string).collect::<Vec<_>>().join(", ")
}

/// What the GPU was doing when it was observed. Our own descendants are in neither list.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct GpuActivity {
    #[serde(rename = "strangers")]
    pub other_compute: Vec<GpuProcess>,
    pub graphics: Vec<GpuProcess>,
    pub util_gpu_pct: Option<f64>,
    /// The most that graphics clients have been seen to use in the background.
    pub background_pct: Option<f64>,
    /// `max-busy`, above any background.
    pub limit_pct: f64,
    /// On unified memory, what the GPU can have of the host's.
    pub free_memory_bytes: Option<u64>,
    /// For the user: the background level, if one was allowed for.
    pub notes: Vec<String>,
    /// What could not be seen, each with its reason.
    pub not_watched: Vec<String>,
}

impl GpuActivity {
    /// Why measuring may not start now. Under `wait` and `quiet`, observe again later.
    pub fn refusal(&self, mode: WhenBusy) -> Option<Refusal> {
        let held = (!self.other_compute.is_empty()).then(|| Refusal::Held(self.other_compute.clone()));
        let over = self.util_gpu_pct.filter(|&util| util > self.limit_pct);
        let busy = over.map(|util_pct| Refusal::Busy { util_pct, limit_pct: self.limit_pct });
        match mode {
            WhenBusy::Refuse | WhenBusy::Wait => held.or(busy),
            WhenBusy::Quiet => busy,
            WhenBusy::Share => None,
        }
    }
}

struct GpuSensors {
    device: DeviceInfo,
    processes: Sensor<Vec<GpuProcess>>,
    util_pct: Sensor,
    memory: Sensor<GpuMemory>,
    apu_memory: Option<Sensor<ApuMemory>>,
}

/// For a device that is not a GPU it locks nothing and never refuses.
pub struct Guard {
    root: Root,
    gpu: Option<GpuSensors>,
    unified: bool,
    max_busy_pct: f64,
    background_pct: Option<f64>,
}

impl Guard {
    pub fn new(root: &Root, device: &DeviceInfo, max_busy_pct: f64) -> Self {
        let gpu = gpu::watched(root, device).map(|device| {
            let gpu = Gpu::open(root, &device);
            GpuSensors {
                device,
                processes: processes::identify(root, gpu.clients).with_timeout(READ_TIMEOUT),
                util_pct: gpu.util_gpu_pct.with_timeout(READ_TIMEOUT),
                memory: gpu.memory.with_timeout(READ_TIMEOUT),
                apu_memory: gpu.apu_memory.map(|sensor| sensor.with_timeout(READ_TIMEOUT)),
            }
        });
        let unified = gpu.as_ref().map_or(device, |gpu| &gpu.device).is_unified();
        Self { root: root.clone(), gpu, unified, max_busy_pct, background_pct: None }
    }

    /// Keeps other echolock runs off this GPU, in every `when-busy` mode. It does not wait. A second lock on the same
    /// GPU is refused within one process too, so a run on two backends takes one for each UUID.
    pub fn lock(&self) -> Result<Lock, Refusal> {
        self.gpu.as_ref().map_or_else(|| Ok(Lock::default()), |gpu| lock::acquire(&self.root, &gpu.device))
    }

    /// Whether [`Self::lock`] would succeed, without creating a file.
    pub fn check_lock(&self) -> Result<(), Refusal> {
        self.gpu.as_ref().map_or(Ok(()), |gpu| lock::check(&self.root, &gpu.device))
    }

    /// The compute processes on the GPU that are not ours; none where they cannot be seen. It does not wait.
    pub fn other_compute(&self) -> Vec<GpuProcess> {
        let mut all = self.gpu.as_ref().and_then(|gpu| gpu.processes.read().ok()).unwrap_or_default();
        all.retain(|process| !process.own && process.kind == ProcessKind::Compute);
        all
    }

    pub fn apu_memory(&self) -> Option<ApuMemory> {
        self.gpu.as_ref()?.apu_memory.as_ref()?.read().ok()
    }

    /// What the device can still allocate. On unified memory, what it can have of the host's.
    pub fn free_memory_bytes(&self) -> Option<u64> {
        match self.unified {
            true => {
                let available = memory::read(&self.root).ok()?.available_bytes;
                Some(self.apu_memory().map_or(available, |apu| apu.vram_bytes + apu.gtt_bytes.min(available)))
            }
            false => self.gpu.as_ref()?.memory.read().ok().map(|memory| memory.free),
        }
    }

    /// Takes 0.2 s on an idle GPU and up to 1.3 s on a busy one. Our own loads count towards utilisation, so call it
    /// before they start.
    pub fn observe(&mut self) -> GpuActivity {
        let mut activity = GpuActivity {
            free_memory_bytes: self.free_memory_bytes(),
            limit_pct: self.max_busy_pct,
            ..GpuActivity::default()
        };
        let Some(gpu) = &self.gpu else { return activity };
        let name = &gpu.device.name;
        match gpu.processes.read() {
            Ok(all) => {
                let others = all.into_iter().filter(|process| !process.own);
                (activity.other_compute, activity.graphics) =
                    others.partition(|process| process.kind == ProcessKind::Compute);
            }
            Err(why) => activity.not_watched.push(format!("other processes on {name}: {why}")),
        }
        let limit_pct = self.max_busy_pct + self.background_pct.unwrap_or(0.0);
        match utilisation(&gpu.util_pct, limit_pct) {
            Ok(Utilisation { mean, lowest }) => {
                activity.util_gpu_pct = Some(mean);
                // A server's requests come and go, so beside one the desktop's share is what is always there.
                let desktop = if activity.other_compute.is_empty() { mean } else { lowest };
                if desktop > self.background_pct.unwrap_or(0.0) && mean <= MAX_BACKGROUND_PCT {
                    self.background_pct = Some(desktop);
                }
            }
            Err(why) => activity.not_watched.push(format!("utilisation of {name}: {why}")),
        }
        self.background_pct.take_if(|_| activity.graphics.is_empty());
        if let Some(background) = self.background_pct {
            activity.background_pct = Some(background);
            activity.limit_pct += background;
            let clients = names(&activity.graphics);
            activity.notes.push(format!(
                "{name} is measured against a background of {background:.0}% from graphics clients: {clients}"
            ));
        }
        activity
    }
}

/// Of the last few readings, and of them all.
struct Utilisation {
    mean: f64,
    lowest: f64,
}

/// Stops as soon as the mean is down to `limit_pct`.
fn utilisation(sensor: &Sensor, limit_pct: f64) -> Result<Utilisation, String> {
    let mut readings = vec![sensor.read()?];
    loop {
        let recent = &readings[readings.len().saturating_sub(WINDOW)..];
        let mean = recent.iter().sum::<f64>() / recent.len() as f64;
        if readings.len() >= MAX_READINGS || readings.len() >= WINDOW && mean <= limit_pct {
            let lowest = readings.iter().copied().fold(mean, f64::min);
            return Ok(Utilisation { mean: (mean * 10.0).round() / 10.0, lowest });
        }
        thread::sleep(READING_GAP);
        readings.push(sensor.read()?);
    }
}

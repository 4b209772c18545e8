//! The amdgpu, i915 and xe cards under `/sys/class/drm`, and the processes that have them open.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Client;
use crate::base::model::{Backend, DeviceInfo, DeviceKind, PciAddress, Value};
use crate::measure::host::root::{self, Root, field, integer, integer_field, numbered, text};
use crate::measure::host::sensor::{Sensor, lock};
use crate::results::record::ProcessKind;

/// Walking every descriptor of every process costs tens of milliseconds on a desktop, too much for each sample.
const RESCAN: Duration = Duration::from_secs(10);
/// The PCI device id.
const STRIX_HALO: &str = "0x1586";

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Driver {
    Amdgpu,
    I915,
    Xe,
}

pub(super) struct Card {
    name: String,
    pub dir: PathBuf,
    pub driver: Driver,
    pub pci: Option<PciAddress>,
}

pub(super) fn cards(root: &Root) -> Vec<Card> {
    let card = |(number, dir): (u32, PathBuf)| {
        let device = dir.join("device");
        let uevent = text(device.join("uevent")).unwrap_or_default();
        let has = |file: &str| dir.join(file).exists();
        // A tree copied without its links and `uevent` is still known by its files.
        let driver = match field(&uevent, "DRIVER") {
            Some(name) => name.parse().ok()?,
            None if has("device/gpu_busy_percent") || has("device/pp_dpm_sclk") => Driver::Amdgpu,
            None if has("gt_act_freq_mhz") => Driver::I915,
            None if has("device/tile0") => Driver::Xe,
            None => return None,
        };
        let linked = || device.canonicalize().ok()?.file_name()?.to_str()?.parse().ok();
        let pci = field(&uevent, "PCI_SLOT_NAME").and_then(|slot| slot.parse().ok()).or_else(linked);
        Some(Card { name: format!("card{number}"), dir, driver, pci })
    };
    numbered(root.join("sys/class/drm"), "card").into_iter().filter_map(card).collect()
}

impl Card {
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.join("device").join(name)
    }

    /// The first of `names` that its hwmon has. If it has none, a path that does not exist, for the error to name.
    pub fn hwmon(&self, names: &[&str]) -> PathBuf {
        let dirs = numbered(self.file("hwmon"), "hwmon");
        let mut files = names.iter().flat_map(|name| dirs.iter().map(move |(_, dir)| dir.join(name)));
        files.find(|file| file.exists()).unwrap_or_else(|| self.file("hwmon/hwmon*").join(names[0]))
    }

    pub fn is(&self, device: &DeviceInfo) -> bool {
        match (self.pci, device.pci) {
            (Some(own), Some(wanted)) => own == wanted,
            _ => device.limits.get("drm").and_then(Value::as_str) == Some(&self.name),
        }
    }

    pub fn device(&self) -> DeviceInfo {
        let (vendor, discrete) = match self.driver {
            Driver::Amdgpu => {
                let memory_sensors = [self.file("mem_busy_percent"), self.hwmon(&["freq2_input", "temp3_input"])];
                ("AMD", memory_sensors.iter().any(|file| file.exists()))
            }
            Driver::I915 | Driver::Xe => ("Intel", self.pci.map_or(self.file("hwmon").exists(), |at| at.bus != 0)),
        };
        // An APU has no `product_name`.
        let plain = || match text(self.file("device")).unwrap_or_else(|| self.name.clone()) {
            id if id == STRIX_HALO && vendor == "AMD" => "AMD Radeon 8060S or 8050S".to_owned(),
            id => format!("{vendor} GPU {id}"),
        };
        let kind = if discrete { DeviceKind::Discrete } else { DeviceKind::Integrated };
        DeviceInfo {
            pci: self.pci,
            memory_bytes: integer(self.file("mem_info_vram_total")),
            limits: [("drm".into(), self.name.as_str().into())].into(),
            ..DeviceInfo::new(Backend::Wgpu, 0, text(self.file("product_name")).unwrap_or_else(plain), kind)
        }
    }
}

/// One open context, as its `fdinfo` describes it (Linux, `drm-usage-stats.rst`).
#[derive(Clone)]
pub(super) struct Usage {
    pid: u32,
    memory_bytes: Option<u64>,
    /// Busy time by class of engine, divided by the engines in the class.
    pub busy_ns: BTreeMap<String, f64>,
}

fn descriptors(root: &Root) -> Vec<(u32, PathBuf)> {
    let mut all = Vec::new();
    for (pid, dir) in numbered(root.join("proc"), "") {
        for entry in fs::read_dir(dir.join("fd")).into_iter().flatten().flatten() {
            if fs::read_link(entry.path()).is_ok_and(|target| target.starts_with("/dev/dri")) {
                all.push((pid, dir.join("fdinfo").join(entry.file_name())));
            }
        }
    }
    all
}

pub(super) fn parse_usage(pid: u32, info: &str) -> Usage {
    let size = |key| crate::base::units::parse_bytes(field(info, key)?).ok();
    let engine = |line: &str| {
        let (class, time) = line.strip_prefix("drm-engine-")?.split_once(':')?;
        let engines = integer_field(info, &format!("drm-engine-capacity-{class}")).unwrap_or(1).max(1);
        Some((class.to_owned(), time.trim().strip_suffix(" ns")?.parse::<u64>().ok()? as f64 / engines as f64))
    };
    Usage {
        pid,
        memory_bytes: ["drm-memory-vram", "drm-total-vram0", "drm-total-local0"].into_iter().find_map(size),
        busy_ns: info.lines().filter_map(engine).collect(),
    }
}

/// The card's contexts by client id. Without root, only those of our own user show.
pub(super) fn usage(root: &Root, card: &Card) -> Sensor<BTreeMap<u64, Usage>> {
    let (root, pci) = (root.clone(), card.pci);
    let known = Mutex::new(None::<(Instant, Vec<(u32, PathBuf)>)>);
    Sensor::new(move || {
        let recent = lock(&known).clone().filter(|(when, _)| when.elapsed() < RESCAN);
        let (when, files) = recent.unwrap_or_else(|| (Instant::now(), descriptors(&root)));
        let context = |(pid, file): &(u32, PathBuf)| {
            let info = root::text(file)?;
            let on_card = field(&info, "drm-pdev")?.parse().ok() == pci;
            on_card.then_some((integer_field(&info, "drm-client-id")?, parse_usage(*pid, &info)))
        };
        let contexts = files.iter().filter_map(context).collect();
        *lock(&known) = Some((when, files));
        Ok(contexts)
    })
}

/// DRM does not tell a Vulkan compute job from a desktop, so all count as graphics.
pub(super) fn clients(usage: Sensor<BTreeMap<u64, Usage>>) -> Sensor<Vec<Client>> {
    usage.and_then(|contexts| {
        let mut memory: BTreeMap<u32, Option<u64>> = BTreeMap::new();
        for context in contexts.values() {
            let sum = memory.entry(context.pid).or_default();
            *sum = sum.iter().copied().chain(context.memory_bytes).reduce(u64::saturating_add);
        }
        let client = |(pid, memory_bytes)| Client { pid, kind: ProcessKind::Graphics, memory_bytes };
        Ok(memory.into_iter().map(client).collect())
    })
}

//! Which device is meant, and what it says of itself.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Backend {
    /// Chooses a backend when the run starts. No device has this as its backend.
    Auto,
    Cuda,
    #[serde(alias = "vulkan")]
    Wgpu,
    Cpu,
}

impl Backend {
    /// Whether its driver can choose by itself between spinning and blocking. A schedule needs this before any device
    /// is open.
    pub fn has_auto_wait(self) -> bool {
        self != Self::Wgpu
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cuda" => Ok(Self::Cuda),
            "wgpu" | "vulkan" => Ok(Self::Wgpu),
            "cpu" => Ok(Self::Cpu),
            _ => Err(format!("\"{text}\" is not a backend: use auto, cuda, wgpu (or vulkan) or cpu")),
        }
    }
}

/// A PCI address without its function, which Xid lines leave out. NVML, sysfs and the kernel log each spell it
/// differently, so it is compared as numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let mut parts = text.trim().split('.').next()?.rsplit(':');
            let device = u8::from_str_radix(parts.next()?, 16).ok()?;
            let bus = u8::from_str_radix(parts.next()?, 16).ok()?;
            let domain = u32::from_str_radix(parts.next().unwrap_or("0"), 16).ok()?;
            parts.next().is_none().then_some(Self { domain, bus, device })
        };
        read().ok_or_else(|| format!("\"{text}\" is not a PCI address such as 0000:01:00.0"))
    }
}

/// As sysfs spells function 0.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.0", self.domain, self.bus, self.device)
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// What `--device` takes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum DeviceSelector {
    Index(usize),
    /// A UUID or its start, in lower case and without `GPU-`.
    Uuid(String),
    Pci(PciAddress),
}

impl DeviceSelector {
    pub fn matches(&self, device: &DeviceInfo) -> bool {
        match self {
            Self::Index(index) => device.index == *index,
            Self::Uuid(start) => {
                device.uuid.as_ref().is_some_and(|uuid| uuid.replace('-', "").starts_with(&start.replace('-', "")))
            }
            Self::Pci(address) => device.pci == Some(*address),
        }
    }
}

impl FromStr for DeviceSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let uuid = lower.trim_start_matches("gpu-").trim_start_matches("mig-");
        if let Ok(index) = lower.parse::<u16>() {
            Ok(Self::Index(index.into()))
        } else if lower.contains(':') {
            text.parse().map(Self::Pci)
        } else if uuid.len() >= 4 && uuid.chars().all(|c| c.is_ascii_hexdigit() || c == '-') {
            Ok(Self::Uuid(uuid.to_owned()))
        } else {
            Err(format!("\"{text}\" is not an index, a UUID or a PCI address; `echolock devices` lists them"))
        }
    }
}

impl fmt::Display for DeviceSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => write!(f, "GPU-{uuid}"),
            Self::Pci(address) => address.fmt(f),
        }
    }
}

impl From<DeviceSelector> for String {
    fn from(selector: DeviceSelector) -> Self {
        selector.to_string()
    }
}

impl TryFrom<String> for DeviceSelector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceKind {
    Discrete,
    /// Shares the host's memory.
    Integrated,
    /// A graphics API run on the CPU, such as lavapipe.
    Software,
    /// The `cpu` backend.
    Host,
}

/// A device as its driver declares it, read without creating a context. Nothing here is measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub backend: Backend,
    /// Its place in the backend's own list, which need not be NVML's.
    pub index: usize,
    pub name: String,
    pub kind: DeviceKind,
    /// Lower case, with dashes and without `GPU-`; the same through CUDA and Vulkan.
    pub uuid: Option<String>,
    pub pci: Option<PciAddress>,
    pub driver: Option<String>,
    /// CUDA's compute capability as one number: 90, 121.
    pub sm: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The last-level cache.
    pub cache_bytes: Option<u64>,
    /// SMs, compute units or allowed CPU cores.
    pub units: Option<u32>,
    pub clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub memory_bus_bits: Option<u32>,
    /// The rest of what the driver declares, by name.
    pub limits: BTreeMap<String, Value>,
}

impl DeviceInfo {
    /// A device of which nothing more is known yet.
    pub fn new(backend: Backend, index: usize, name: impl Into<String>, kind: DeviceKind) -> Self {
        Self {
            backend,
            index,
            name: name.into(),
            kind,
            uuid: None,
            pci: None,
            driver: None,
            sm: None,
            memory_bytes: None,
            cache_bytes: None,
            units: None,
            clock_mhz: None,
            memory_clock_mhz: None,
            memory_bus_bits: None,
            limits: BTreeMap::new(),
        }
    }

    /// Its name, with its index if it is one of several.
    pub fn label(&self, is_one_of_several: bool) -> String {
        if is_one_of_several { format!("GPU {} ({})", self.index, self.name) } else { self.name.clone() }
    }

    /// Whether its matrix peak needs `tcgen05`, as on a B200 or a Thor. Only the maker's library reaches it there.
    pub fn needs_tcgen05(&self) -> bool {
        matches!(self.sm, Some(100..120))
    }

    pub fn is_gpu(&self) -> bool {
        matches!(self.kind, DeviceKind::Discrete | DeviceKind::Integrated)
    }

    /// Whether both are GPUs that a UUID or a PCI address shows to be two. A Jetson's may have neither.
    pub fn is_other_gpu_than(&self, other: &Self) -> bool {
        let differs = match (&self.uuid, &other.uuid) {
            (Some(own), Some(theirs)) => own != theirs,
            _ => self.pci.zip(other.pci).map_or(self.kind != other.kind, |(own, theirs)| own != theirs),
        };
        self.is_gpu() && other.is_gpu() && differs
    }

    /// Whether its allocations come out of the host's memory.
    pub fn is_unified(&self) -> bool {
        self.kind != DeviceKind::Discrete
    }
}

/// The devices of one backend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Discovery {
    pub backend: Backend,
    /// Never empty. The first is the default.
    pub devices: Vec<DeviceInfo>,
    /// Why `auto` took this backend.
    pub why: Option<String>,
    pub warnings: Vec<String>,
}

/// Below this share of its default clock, a busy device is stuck or throttled hard. A power cap leaves an H100 above 0.65.
pub const LOW_CLOCK_SHARE: f64 = 0.6;

/// A kernel as the driver compiled it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Compiled {
    pub registers: u32,
    pub static_shared_bytes: u32,
    /// The largest block that its registers and its launch bounds allow.
    pub max_threads: u32,
}

//! All that one probe process is told.

use std::str::FromStr;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use strum::{VariantArray, VariantNames};

use super::{Case, DeviceInfo, Params, Room, ServedModel, Sources, Sweep, Work};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub probe: String,
    pub params: Params,
    #[serde(flatten)]
    pub work: Work,
    pub sources: Sources,
    /// Empty, unless the probe [sweeps in one step](super::ProbeSpec::sweeps_in_one_step).
    pub sweep: Sweep,
    /// False where another step measures the roof that this one's results are shares of.
    pub measures_roof: bool,
    /// Files whose identity is recorded once the probe has ended.
    pub track: Vec<Utf8PathBuf>,
    /// The model that the entry's engine runs.
    pub model: Option<ServedModel>,
    pub device: DeviceInfo,
    /// The other devices that its sets name, for a probe that uses several at once.
    pub peers: Vec<DeviceInfo>,
    /// Every pattern and nonce comes from it.
    pub seed: u64,
    pub room: Room,
    /// One of the spec's `parts`, if it has any.
    pub part: Option<String>,
    /// The CPU for the issuing thread. Every result then carries it as the case key `cpu`.
    pub cpu: Option<usize>,
    /// A folder of this step's own, which exists if the spec asks for disk space. The supervisor clears it.
    pub scratch_dir: Utf8PathBuf,
    /// For what saves the run's later steps time. It may not exist yet, and the supervisor clears it when the run ends.
    pub cache_dir: Option<Utf8PathBuf>,
    /// Counted from 1.
    pub repeat: u32,
    /// False beside a resident GPU process, whose page cache must be left alone.
    pub may_evict: bool,
    pub fault: Option<Fault>,
}

impl Job {
    /// One that runs a whole built-in probe on one device, with a new seed and no scratch folder.
    pub fn built_in(probe: &str, params: Params, device: &DeviceInfo, room: Room) -> Self {
        Self {
            probe: probe.to_owned(),
            params,
            work: Work::BuiltIn,
            sources: Sources::new(),
            sweep: Sweep::default(),
            measures_roof: true,
            track: Vec::new(),
            model: None,
            device: device.clone(),
            peers: Vec::new(),
            seed: fastrand::u64(..),
            room,
            part: None,
            cpu: None,
            scratch_dir: Default::default(),
            cache_dir: None,
            repeat: 1,
            may_evict: false,
            fault: None,
        }
    }

    /// The case keys that every result carries.
    pub fn tags(&self) -> Case {
        self.cpu.map(|cpu| ("cpu".to_owned(), (cpu as u64).into())).into_iter().collect()
    }
}

/// What can be made to go wrong on purpose, to prove that it is noticed.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    FlippedBit,
    SwappedBlocks,
    SkippedLaunch,
    HalfWork,
    /// One flipped bit in a whole run, after many sound launches.
    StrayBit,
    /// The worker process sleeps for ever. The device is not touched.
    Hang,
    /// The worker process aborts. The device is not touched.
    Crash,
}

impl Fault {
    /// Those that an oracle must catch.
    pub const WRONG_WORK: [Self; 4] = [Self::FlippedBit, Self::SwappedBlocks, Self::SkippedLaunch, Self::HalfWork];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = <Self as VariantArray>::VARIANTS.iter().find(|fault| fault.name() == text.replace('-', "_"));
        found
            .copied()
            .ok_or_else(|| format!("\"{text}\" is not a fault: use {}", <Self as VariantNames>::VARIANTS.join(", ")))
    }
}

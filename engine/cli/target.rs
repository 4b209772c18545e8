//! The options with which `build` and `selftest` choose the devices to work on, as a run would.

use super::display::Display;
use super::exit::Failure;
use super::supervise::refusal;
use crate::base::model::{Backend, DeviceInfo, DeviceSelector};
use crate::run::runner::{self, Notice, Stop};

#[derive(clap::Args)]
#[group(id = "target")]
pub struct TargetArgs {
    /// auto, cuda, wgpu (or vulkan) or cpu [default: auto]
    #[arg(long, value_name = "B")]
    backend: Option<Backend>,
    /// An index, a UUID or a PCI address. Repeat it for one after another
    #[arg(long, value_name = "D")]
    device: Vec<DeviceSelector>,
}

impl TargetArgs {
    /// The chosen devices, which it also names on stderr.
    pub fn devices(&self, stop: &Stop) -> Result<Vec<DeviceInfo>, Failure> {
        let discovery = runner::discover(self.backend.unwrap_or(Backend::Auto), stop).map_err(refusal)?;
        let devices = runner::select(&discovery, &self.device).map_err(refusal)?;
        let mut display = Display::default();
        devices.iter().for_each(|device| display.show(Notice::Device { device, why: discovery.why.as_deref() }));
        discovery.warnings.iter().for_each(|warning| display.show(Notice::Warning(warning)));
        Ok(devices.into_iter().cloned().collect())
    }
}

//! The options with which `env`, `sample`, `guard` and `top` choose a machine and its devices.

use std::path::PathBuf;

use super::exit::{Exit, Failure, OrExit};
use super::output;
use super::supervise::refusal;
use crate::base::model::{Backend, DeviceInfo, DeviceSelector};
use crate::measure::host::Root;
use crate::run::runner;

#[derive(clap::Args)]
pub struct MachineArgs {
    /// Whose devices to look at: auto, cuda, wgpu or cpu
    #[arg(long, value_name = "B")]
    backend: Option<Backend>,
    /// An index, a UUID or a PCI address; may be repeated
    #[arg(long, value_name = "D")]
    device: Vec<DeviceSelector>,
    /// Replay a captured machine: read DIR/sys, DIR/proc and DIR/nvml.json
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

impl MachineArgs {
    pub fn root(&self) -> Result<Root, Failure> {
        Root::new(self.sysroot.as_deref()).or_exit(Exit::Usage)
    }

    /// The devices whose sensors to read. A driver is asked only if `--backend` or `--device` needs its numbering.
    pub fn to_watch(&self, root: &Root, warn: impl FnMut(String)) -> Result<Vec<DeviceInfo>, Failure> {
        match self.backend.is_some() || self.names_devices() {
            true => self.listed(root, warn),
            false => Ok(runner::gpus_to_watch(root, warn)),
        }
    }

    pub fn first_named(&self) -> Option<&DeviceSelector> {
        self.device.first()
    }

    pub fn names_devices(&self) -> bool {
        !self.device.is_empty()
    }

    /// The devices that `--device` names, or else all of the backend's, numbered as a run would number them.
    pub fn devices(&self, root: &Root) -> Result<Vec<DeviceInfo>, Failure> {
        self.listed(root, output::warning)
    }

    fn listed(&self, root: &Root, warn: impl FnMut(String)) -> Result<Vec<DeviceInfo>, Failure> {
        runner::machine_devices(root, self.backend.unwrap_or(Backend::Auto), &self.device, warn).map_err(refusal)
    }
}

//! The options with which `env`, `sample`, `guard` and `top` choose a machine and its devices.

use std::path::PathBuf;

use super::exit::{Exit, Failure, OrExit};
use super::output;
use super::supervise::refusal;
use crate::base::model::{Backend, DeviceInfo, DeviceSelector};
use crate::measure::host::{self, Root};
use crate::run::runner;

#[derive(clap::Args)]
pub struct Machine {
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

impl Machine {
    pub fn root(&self) -> Result<Root, Failure> {
        Root::new(self.sysroot.as_deref()).or_exit(Exit::Usage)
    }

    /// Watching needs no compute API, unless a device is to be found by that API's numbers.
    pub fn to_watch(&self, root: &Root) -> Result<Vec<DeviceInfo>, Failure> {
        if self.backend.is_some() || self.names_devices() { self.devices(root) } else { Ok(host::devices(root)) }
    }

    pub fn first_named(&self) -> Option<&DeviceSelector> {
        self.device.first()
    }

    pub fn names_devices(&self) -> bool {
        !self.device.is_empty()
    }

    /// The devices that `--device` names, or else all of the backend's, numbered as a run would number them.
    pub fn devices(&self, root: &Root) -> Result<Vec<DeviceInfo>, Failure> {
        let backend = self.backend.unwrap_or(Backend::Auto);
        let all = if root.is_live() {
            let found = runner::discover(backend, &runner::Stop::default()).map_err(refusal)?;
            found.warnings.iter().for_each(output::warning);
            found.devices
        } else {
            let reached =
                |device: &DeviceInfo| matches!(backend, Backend::Auto | Backend::Wgpu) || device.backend == backend;
            host::devices(root).into_iter().filter(reached).collect()
        };
        if all.is_empty() && matches!(backend, Backend::Cuda | Backend::Wgpu) {
            return Err(Exit::Unavailable.because(format_args!("the captured machine has no {backend} device")));
        }
        let named = |selector: &DeviceSelector| {
            let listed = || {
                all.iter().map(|device| format!("{} ({})", device.index, device.name)).collect::<Vec<_>>().join(", ")
            };
            match all.iter().filter(|device| selector.matches(device)).collect::<Vec<_>>()[..] {
                [device] => Ok(device.clone()),
                [] if all.is_empty() => {
                    Err(Exit::Unavailable.because(format_args!("there is no device {selector}, nor any other")))
                }
                [] => {
                    Err(Exit::Unavailable
                        .because(format_args!("there is no device {selector}; there are: {}", listed())))
                }
                _ => Err(Exit::Usage.because(format_args!("{selector} fits several devices; give more of the UUID"))),
            }
        };
        if self.names_devices() { self.device.iter().map(named).collect() } else { Ok(all) }
    }
}

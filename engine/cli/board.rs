//! The device that `inspect` and `occupancy` answer for: one here, or one in another machine's `env.json`.

use camino::Utf8Path;

use super::exit::{Exit, Failure, OrExit};
use crate::base::model::{Arch, Backend, DeviceInfo, DeviceSelector};
use crate::measure::backend;
use crate::measure::host::{self, Root};
use crate::results::store;
use crate::tools::codeobj::{Gpu, Target, Version};

pub struct Board<'a> {
    pub device: Option<&'a DeviceSelector>,
    pub env: Option<&'a Utf8Path>,
}

impl Board<'_> {
    /// The target and driver of a CUDA device, or failing that of an AMD one here.
    pub fn gpu(&self) -> Result<Gpu, Failure> {
        let cuda = self.cuda_device().map(|device| Gpu {
            target: Target::Cuda(Arch { sm: device.sm.unwrap_or_default(), suffix: None }),
            driver: device.driver.and_then(|driver| Version::of_driver(&driver).ok()),
        });
        cuda.or_else(|failure| {
            let remedy = || format!("{:#}. With no device, name a target: --for sm_121", failure.error);
            self.amd_here().ok_or_else(|| failure.exit.because(remedy()))
        })
    }

    fn amd_here(&self) -> Option<Gpu> {
        let root = Root::new(None).ok().filter(|_| self.env.is_none())?;
        let mut named = host::devices(&root).into_iter().filter(|device| self.names(device));
        let target = named.find_map(|device| host::amd_processor(&root, device.pci?))?.parse().ok()?;
        Some(Gpu { target, driver: None })
    }

    fn names(&self, device: &DeviceInfo) -> bool {
        self.device.is_none_or(|selector| selector.matches(device))
    }

    /// The CUDA device that is named, or else the first.
    pub fn cuda_device(&self) -> Result<DeviceInfo, Failure> {
        let (devices, place, exit) = match self.env {
            Some(path) => {
                let env = store::read_env(path).or_exit(Exit::Usage)?;
                (env.devices.into_iter().map(|device| device.info).collect(), format!("in {path}"), Exit::Usage)
            }
            None => {
                let found = backend::discover(Backend::Cuda).or_exit(Exit::Unavailable)?;
                (found.devices, "here".to_owned(), Exit::Unavailable)
            }
        };
        devices.into_iter().find(|device| device.sm.is_some() && self.names(device)).ok_or_else(|| {
            let which = self.device.map(|selector| format!(" {selector}")).unwrap_or_default();
            exit.because(format_args!("there is no CUDA device{which} {place}"))
        })
    }
}

//! Finds the GPU that `inspect --for` and `occupancy` answer for: one on this machine, or one in a saved `env.json`.

use camino::Utf8Path;

use crate::base::model::{Arch, Backend, DeviceInfo, DeviceSelector};
use crate::measure::host::{self, Root};
use crate::results::store;
use crate::run::runner::{self, Error, Stop};
use crate::tools::codeobj::{Gpu, Target, Version};

pub struct TargetGpu<'a> {
    /// Without one, the first.
    pub device: Option<&'a DeviceSelector>,
    /// Another machine's `env.json` or run directory. Without one, this machine.
    pub env: Option<&'a Utf8Path>,
}

impl TargetGpu<'_> {
    /// The target and driver of a CUDA device, or else of an AMD device on this machine.
    pub fn gpu(&self) -> Result<Gpu, Error> {
        let cuda = self.cuda_device().map(|device| Gpu {
            target: Target::Cuda(Arch { sm: device.sm.unwrap_or_default(), suffix: None }),
            driver: device.driver.and_then(|driver| Version::of_driver(&driver).ok()),
        });
        cuda.or_else(|error| self.local_amd_gpu().ok_or(error))
    }

    fn local_amd_gpu(&self) -> Option<Gpu> {
        let root = Root::new(None).ok().filter(|_| self.env.is_none())?;
        let mut selected = host::devices(&root).into_iter().filter(|device| self.selects(device));
        let target = selected.find_map(|device| host::amd_processor(&root, device.pci?))?.parse().ok()?;
        Some(Gpu { target, driver: None })
    }

    fn selects(&self, device: &DeviceInfo) -> bool {
        self.device.is_none_or(|selector| selector.matches(device))
    }

    /// With `env` it only reads that file. Otherwise a worker asks the driver.
    pub fn cuda_device(&self) -> Result<DeviceInfo, Error> {
        let devices: Vec<_> = match self.env {
            Some(path) => store::read_env(path)?.devices.into_iter().map(|device| device.info).collect(),
            None => runner::discover(Backend::Cuda, &Stop::default())?.devices,
        };
        devices.into_iter().find(|device| device.sm.is_some() && self.selects(device)).ok_or_else(|| {
            let which = self.device.map(|selector| format!(" {selector}")).unwrap_or_default();
            match self.env {
                Some(path) => Error::Invalid(format!("there is no CUDA device{which} in {path}")),
                None => Error::Unavailable(format!("there is no CUDA device{which} here")),
            }
        })
    }
}

//! The device that `inspect` and `occupancy` answer for: one here, or one in another machine's `env.json`.

use camino::Utf8Path;

use super::exit::{Exit, Failure, OrExit};
use crate::model::{Backend, DeviceInfo, DeviceSelector};
use crate::{backend, store};

pub struct Board<'a> {
    pub device: Option<&'a DeviceSelector>,
    pub env: Option<&'a Utf8Path>,
}

impl Board<'_> {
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
        let named = |device: &DeviceInfo| self.device.is_none_or(|selector| selector.matches(device));
        devices.into_iter().find(|device| device.sm.is_some() && named(device)).ok_or_else(|| {
            let which = self.device.map(|selector| format!(" {selector}")).unwrap_or_default();
            exit.because(format_args!("there is no CUDA device{which} {place}"))
        })
    }
}

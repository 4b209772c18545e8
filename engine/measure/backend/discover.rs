//! Finding devices, and choosing a backend for `auto`. It creates no context.

use std::fs;
use std::path::Path;

use super::{Error, Result, cpu, cuda, wgpu};
use crate::base::model::{Backend, DeviceInfo, Discovery};

/// Why a backend has no device.
pub(super) enum Missing {
    /// The driver is not installed, or has no device. `auto` tries the next backend.
    Absent(String),
    /// The driver is installed and fails. `auto` stops here, since measuring another device would hide the failure.
    Broken(String),
}

impl From<Missing> for Error {
    fn from(missing: Missing) -> Self {
        let (Missing::Absent(reason) | Missing::Broken(reason)) = missing;
        Self::Unavailable(reason)
    }
}

const NVIDIA: &str = "0x10de";

pub fn discover(wanted: Backend) -> Result<Discovery> {
    let found = |backend, devices, warnings| Discovery { backend, devices, why: None, warnings };
    match wanted {
        Backend::Cuda => Ok(found(wanted, cuda::devices()?, Vec::new())),
        Backend::Cpu => Ok(found(wanted, vec![cpu::device()], Vec::new())),
        Backend::Wgpu => {
            let devices = wgpu::devices()?;
            let software = devices.first().filter(|device| !device.is_gpu()).map(|device| {
                let remedy = "To measure a GPU, install its Vulkan driver.";
                format!("{} is a software adapter: its figures are the host CPU's, not a GPU's. {remedy}", device.name)
            });
            Ok(found(wanted, devices, software.into_iter().collect()))
        }
        Backend::Auto => automatic(),
    }
}

fn automatic() -> Result<Discovery> {
    let found = |backend, devices, why: String, warnings| Ok(Discovery { backend, devices, why: Some(why), warnings });
    let no_cuda = match cuda::devices() {
        Ok(devices) => return found(Backend::Cuda, devices, "CUDA has a device".into(), Vec::new()),
        Err(Missing::Absent(reason)) => reason,
        Err(broken) => return Err(broken.into()),
    };
    // Vulkan ignores CUDA_VISIBLE_DEVICES, but whoever hid a GPU with it did not mean `auto` to take it.
    let hidden = |device: &DeviceInfo| {
        cuda::all_hidden() && device.limits.get("vendor_id").and_then(|vendor| vendor.as_str()) == Some(NVIDIA)
    };
    let mut adapters = wgpu::devices().unwrap_or_default();
    adapters.retain(|device| device.is_gpu() && !hidden(device));
    let no_cuda = no_cuda.split(": ").next().unwrap_or_default();
    if !adapters.is_empty() {
        return found(Backend::Wgpu, adapters, format!("{no_cuda}, and Vulkan has a GPU"), Vec::new());
    }
    let why = format!("found no GPU ({no_cuda}, and Vulkan has no hardware adapter), so it measures the host's CPU");
    found(Backend::Cpu, vec![cpu::device()], why, gpus_without_driver(Path::new("/sys/bus/pci/devices")))
}

/// A warning for each GPU on the bus. Called when no backend could reach any.
fn gpus_without_driver(bus: &Path) -> Vec<String> {
    let warning = |device: fs::DirEntry| {
        let read = |name| fs::read_to_string(device.path().join(name)).ok();
        read("class").filter(|class| class.starts_with("0x03"))?;
        let (vendor, remedy) = match read("vendor")?.trim() {
            NVIDIA if cuda::all_hidden() => return None,
            NVIDIA => ("NVIDIA", "NVIDIA's driver, 535 or later (in a container, start it with the GPU passed in)"),
            "0x1002" => ("AMD", "Mesa's Vulkan drivers and the loader (mesa-vulkan-drivers and libvulkan1)"),
            "0x8086" => ("Intel", "Mesa's Vulkan drivers and the loader (mesa-vulkan-drivers and libvulkan1)"),
            _ => return None,
        };
        Some(format!("the {vendor} GPU at {} cannot be reached: install {remedy}", device.file_name().display()))
    };
    let mut warnings: Vec<_> = fs::read_dir(bus).into_iter().flatten().flatten().filter_map(warning).collect();
    warnings.sort();
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_with_no_driver_is_named_with_what_to_install() {
        let bus = tempfile::tempdir().unwrap();
        for (address, class, vendor) in
            [("0000:03:00.0", "0x030000\n", "0x1002\n"), ("0000:04:00.0", "0x020000\n", "0x8086\n")]
        {
            let device = bus.path().join(address);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("class"), class).unwrap();
            fs::write(device.join("vendor"), vendor).unwrap();
        }
        let warnings = gpus_without_driver(bus.path());
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].contains("AMD GPU at 0000:03:00.0") && warnings[0].contains("mesa-vulkan-drivers"));
    }
}

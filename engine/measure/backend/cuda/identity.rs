//! Loading the driver, and what it declares of each device. No context is created.

use std::ffi::{CStr, c_char};
use std::path::Path;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute, CUresult};

use super::describe;
use crate::base::model::{Backend, DeviceInfo, DeviceKind, PciAddress};
use crate::measure::backend::discover::Missing;

/// CUDA 12.2, the first that reads our PTX, came with driver 535.
const OLDEST_DRIVER: i32 = 12020;
const OLDEST_SM: u32 = 75;

const LIMITS: [(&str, Attribute); 18] = [
    ("max_threads_per_block", Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
    ("max_threads_per_sm", Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
    ("max_blocks_per_sm", Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
    ("registers_per_sm", Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
    ("registers_per_block", Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK),
    ("shared_bytes_per_sm", Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    ("shared_bytes_per_block", Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
    ("shared_bytes_per_block_optin", Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    ("reserved_shared_bytes_per_block", Attribute::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK),
    ("warp_size", Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE),
    ("copy_engines", Attribute::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT),
    ("ecc_enabled", Attribute::CU_DEVICE_ATTRIBUTE_ECC_ENABLED),
    ("compute_mode", Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE),
    ("kernel_time_limit", Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT),
    ("compression", Attribute::CU_DEVICE_ATTRIBUTE_GENERIC_COMPRESSION_SUPPORTED),
    ("pageable_memory_access", Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS),
    ("host_page_tables", Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES),
    ("read_only_host_register", Attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED),
];

/// Whether `CUDA_VISIBLE_DEVICES` is set in one of the usual ways to hide every device.
pub(in crate::measure::backend) fn all_hidden() -> bool {
    std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| list.trim().is_empty() || list.starts_with('-'))
}

/// Initialises the driver, and gives its CUDA version, such as 13000.
pub(super) fn load() -> Result<i32, Missing> {
    // SAFETY: it only opens the driver's library. Every other cudarc call panics if that is missing.
    if !unsafe { sys::is_culib_present() } {
        let reason = "there is no CUDA driver: libcuda.so.1 was not found. Install NVIDIA's driver, 535 or later, \
                      or choose another backend with --backend";
        return Err(Missing::Absent(reason.into()));
    }
    let mut version = 0;
    // SAFETY: every driver has these two, and `version` outlives the call.
    let started = unsafe {
        let _ = sys::cuDriverGetVersion(&mut version);
        sys::cuInit(0)
    };
    let kernel_driver =
        ["/proc/driver/nvidia/version", "/etc/nv_tegra_release"].iter().any(|file| Path::new(file).exists());
    match (started, std::env::var("CUDA_VISIBLE_DEVICES")) {
        (CUresult::CUDA_SUCCESS, _) if version >= OLDEST_DRIVER => Ok(version),
        (CUresult::CUDA_SUCCESS, _) => Err(Missing::Broken(format!(
            "the NVIDIA driver is too old: it has CUDA {}, and echolock needs 12.2. Install driver 535 or later, or \
             use --backend wgpu",
            version_text(version)
        ))),
        (CUresult::CUDA_ERROR_NO_DEVICE, Ok(list)) => Err(Missing::Absent(format!(
            "CUDA_VISIBLE_DEVICES=\"{list}\" leaves no CUDA device: unset it, or name one"
        ))),
        (CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY, _) if !kernel_driver => {
            Err(Missing::Absent("CUDA has no device: check that `nvidia-smi` lists one".into()))
        }
        (error, _) => Err(Missing::Broken(format!(
            "the NVIDIA driver is installed but does not start: {}. Check `nvidia-smi` and the kernel log; after a \
             driver update, reboot",
            describe(error)
        ))),
    }
}

pub(super) fn version_text(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Kernels count 16-byte vectors in 32 bits. With 64 KiB pages, drivers from 590 (CUDA 13.1) leave a bad page under each
/// 4 GiB boundary of a mapping of the host's memory (NVIDIA/open-gpu-kernel-modules#1269).
pub(super) fn max_buffer_bytes(device: &DeviceInfo, version: i32, page_bytes: usize) -> u64 {
    if device.is_unified() && page_bytes == 64 << 10 && version >= 13010 { 2 << 30 } else { 32 << 30 }
}

fn attribute(device: CUdevice, attribute: Attribute) -> Option<u32> {
    let mut value = 0;
    // SAFETY: the driver is loaded, and `value` outlives the call.
    unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }.result().ok()?;
    u32::try_from(value).ok()
}

fn info(index: usize, version: i32) -> Result<DeviceInfo, cudarc::driver::DriverError> {
    let (mut device, mut name, mut uuid, mut memory) = (0, [0u8; 256], sys::CUuuid { bytes: [0; 16] }, 0);
    // SAFETY: the driver is loaded, each pointer is to a live local, and the name's last byte stays NUL.
    unsafe {
        sys::cuDeviceGet(&mut device, index as i32).result()?;
        sys::cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), name.len() as i32 - 1, device).result()?;
        sys::cuDeviceGetUuid_v2(&mut uuid, device).result()?;
        sys::cuDeviceTotalMem_v2(&mut memory, device).result()?;
    }
    let get = |which| attribute(device, which);
    // Thor answers 0 for its memory clock and bus, which means that it does not know.
    let known = |which| get(which).filter(|value| *value > 0);
    let mhz = |which| known(which).map(|khz| f64::from(khz) / 1e3);
    let pci = || {
        Some(PciAddress {
            domain: get(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            bus: get(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)? as u8,
            device: get(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)? as u8,
        })
    };
    let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    let integrated = get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) == Some(1);
    let kind = if integrated { DeviceKind::Integrated } else { DeviceKind::Discrete };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let limit = |(name, which): &(&str, Attribute)| Some(((*name).to_owned(), u64::from(get(*which)?).into()));
    Ok(DeviceInfo {
        uuid: Some(crate::measure::backend::uuid_text(bytemuck::cast(uuid.bytes))),
        // Orin is on no PCI bus, and answers 0:0:0.
        pci: pci().filter(|address| *address != PciAddress { domain: 0, bus: 0, device: 0 }),
        driver: Some(format!("CUDA {}", version_text(version))),
        sm: major.zip(minor).map(|(major, minor)| major * 10 + minor),
        memory_bytes: Some(memory as u64),
        cache_bytes: known(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE).map(u64::from),
        units: known(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        clock_mhz: mhz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        memory_clock_mhz: mhz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
        memory_bus_bits: known(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
        limits: LIMITS.iter().filter_map(limit).collect(),
        ..DeviceInfo::new(Backend::Cuda, index, name, kind)
    })
}

/// The devices from sm_75 on, each with its CUDA ordinal as its index.
pub(in crate::measure::backend) fn devices() -> Result<Vec<DeviceInfo>, Missing> {
    let version = load()?;
    let all = cudarc::driver::result::device::get_count()
        .and_then(|count| (0..count as usize).map(|index| info(index, version)).collect::<Result<Vec<_>, _>>())
        .map_err(|error| {
            Missing::Broken(format!("the NVIDIA driver cannot list its devices: {}", describe(error.0)))
        })?;
    let (usable, old): (Vec<_>, Vec<_>) = all.into_iter().partition(|device| device.sm >= Some(OLDEST_SM));
    match old.first() {
        _ if !usable.is_empty() => Ok(usable),
        Some(device) => Err(Missing::Absent(format!(
            "{} is older than sm_{OLDEST_SM}: measure it with --backend wgpu",
            device.name
        ))),
        None => Err(Missing::Absent("CUDA has no device: check that `nvidia-smi` lists one".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gb10_with_large_pages_and_driver_590_gets_no_buffer_of_4_gib() {
        let gb10 = DeviceInfo::new(Backend::Cuda, 0, "NVIDIA GB10", DeviceKind::Integrated);
        let reaches_4_gib = |version, page_kib: usize| max_buffer_bytes(&gb10, version, page_kib << 10) >= 4 << 30;
        assert_eq!([reaches_4_gib(13010, 64), reaches_4_gib(13000, 64), reaches_4_gib(13020, 4)], [false, true, true]);
    }
}

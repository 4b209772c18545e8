//! Vulkan's adapters, and what each declares.

use ash::vk;
use wgpu::hal::api::Vulkan;

use crate::base::model::{Backend, DeviceInfo, DeviceKind, Value};
use crate::measure::backend::discover::Missing;
use crate::measure::backend::{cpu, uuid_text};

fn kind(adapter: &wgpu::Adapter) -> DeviceKind {
    match adapter.get_info().device_type {
        wgpu::DeviceType::Cpu => DeviceKind::Software,
        wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
        // Where the driver does not say, counting its memory as the host's is the safe mistake.
        _ => DeviceKind::Integrated,
    }
}

/// Discrete GPUs first. A software adapter is listed only where there is no other.
pub(super) fn adapters() -> Vec<wgpu::Adapter> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: wgpu::Backends::VULKAN,
        // Mesa gives a conformance version of 0 for RDNA 3 before 25.0.2, and wgpu would hide such a GPU.
        flags: wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
    if adapters.iter().any(|adapter| kind(adapter) != DeviceKind::Software) {
        adapters.retain(|adapter| kind(adapter) != DeviceKind::Software);
    }
    adapters.sort_by_key(|adapter| (kind(adapter) != DeviceKind::Discrete, adapter.get_info().device_pci_bus_id));
    adapters
}

/// Adds what wgpu does not pass on.
fn add_vulkan_facts(adapter: &wgpu::Adapter, device: &mut DeviceInfo) -> Option<()> {
    // SAFETY: the handle is only asked questions, and nothing of it is destroyed.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }?;
    let (instance, physical) = (hal.shared_instance().raw_instance(), hal.raw_physical_device());
    let has = |extension| hal.physical_device_capabilities().supports_extension(extension);
    let mut id = vk::PhysicalDeviceIDProperties::default();
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut id);
    if has(ash::nv::shader_sm_builtins::NAME) {
        properties = properties.push_next(&mut nvidia);
    }
    if has(ash::amd::shader_core_properties2::NAME) {
        properties = properties.push_next(&mut amd);
    }
    // SAFETY: the chain holds only structures of extensions that the device has.
    let memory = unsafe {
        instance.get_physical_device_properties2(physical, &mut properties);
        instance.get_physical_device_memory_properties(physical)
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    device.memory_bytes =
        heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)).map(|heap| heap.size).max();
    let tick_ns = hal.physical_device_capabilities().properties().limits.timestamp_period;
    device.limits.extend(tick_ns.is_finite().then(|| ("tick_ns".into(), f64::from(tick_ns).into())));
    device.uuid = Some(uuid_text(id.device_uuid));
    device.units = Some(nvidia.shader_sm_count.max(amd.active_compute_unit_count)).filter(|units| *units > 0);
    Some(())
}

fn info(index: usize, adapter: &wgpu::Adapter) -> DeviceInfo {
    let (about, limits) = (adapter.get_info(), adapter.limits());
    let count = |count: u32| Value::from(u64::from(count));
    let limits = [
        ("vendor_id", format!("{:#06x}", about.vendor).into()),
        ("device_id", format!("{:#06x}", about.device).into()),
        ("max_buffer_bytes", limits.max_buffer_size.into()),
        ("max_binding_bytes", limits.max_storage_buffer_binding_size.into()),
        ("max_threads_per_block", count(limits.max_compute_invocations_per_workgroup)),
        ("shared_bytes_per_block", count(limits.max_compute_workgroup_storage_size)),
        ("warp_size", count(about.subgroup_max_size)),
        ("min_warp_size", count(about.subgroup_min_size)),
    ];
    let mut device = DeviceInfo {
        pci: about.device_pci_bus_id.parse().ok(),
        driver: Some(format!("{} {}", about.driver, about.driver_info).trim().to_owned()),
        limits: limits.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        ..DeviceInfo::new(Backend::Wgpu, index, about.name, kind(adapter))
    };
    add_vulkan_facts(adapter, &mut device);
    if !device.is_gpu() {
        device.cache_bytes = cpu::last_level_cache_bytes();
    }
    device
}

pub(in crate::measure::backend) fn devices() -> Result<Vec<DeviceInfo>, Missing> {
    let devices: Vec<_> = adapters().iter().enumerate().map(|(index, adapter)| info(index, adapter)).collect();
    if devices.is_empty() {
        let reason = "Vulkan has no adapter: install its loader (libvulkan1) and your GPU's driver \
                      (mesa-vulkan-drivers for AMD and Intel), or choose another backend with --backend";
        return Err(Missing::Absent(reason.into()));
    }
    Ok(devices)
}

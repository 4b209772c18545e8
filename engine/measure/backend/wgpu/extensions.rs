//! What Vulkan has and wgpu does not offer: the device is opened through hal, to turn these extensions on.

use std::ffi::{CStr, c_void};

use ash::vk;
use wgpu::hal::api::Vulkan;

use super::failed;
use super::transfer_queue::copy_family;
use crate::measure::backend::{Element, Error, Matrices, Result, ShaderFeature};

/// The features structure of `VK_KHR_shader_bfloat16` or `VK_EXT_shader_float8`, which ash 0.38 lacks. Each is a
/// run of flags, with the type first and its use in cooperative matrices last.
#[repr(C)]
struct TypeFeatures {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    flags: [vk::Bool32; 3],
}

// SAFETY: it starts with the type and the next pointer, and both extensions define it as extending these two.
unsafe impl vk::ExtendsDeviceCreateInfo for TypeFeatures {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for TypeFeatures {}

const NEWER_TYPES: [(&CStr, i32); 2] =
    [(c"VK_KHR_shader_bfloat16", 1_000_141_000), (c"VK_EXT_shader_float8", 1_000_567_000)];

fn scalar(component: vk::ComponentTypeKHR) -> Option<Element> {
    match component {
        vk::ComponentTypeKHR::FLOAT16 => Some(Element::F16),
        vk::ComponentTypeKHR::FLOAT32 => Some(Element::F32),
        vk::ComponentTypeKHR::SINT8 => Some(Element::I8),
        vk::ComponentTypeKHR::SINT32 => Some(Element::I32),
        _ if component.as_raw() == 1_000_141_000 => Some(Element::Bf16),
        _ if component.as_raw() == 1_000_491_002 => Some(Element::E4m3),
        _ => None,
    }
}

#[derive(Default)]
pub(super) struct Extensions {
    granted: Vec<ShaderFeature>,
    /// The alignment of imported host memory, where it can be imported.
    pub(super) import_alignment: Option<u64>,
    pub(super) copy_family: Option<u32>,
}

impl Extensions {
    pub(super) fn require(&self, needs: ShaderFeature) -> Result<()> {
        if self.granted.contains(&needs) {
            return Ok(());
        }
        Err(Error::Unsupported(match needs {
            ShaderFeature::Float64 => "the Vulkan driver lacks shaderFloat64".into(),
            ShaderFeature::SubgroupClock => "the Vulkan driver lacks shaderSubgroupClock (VK_KHR_shader_clock)".into(),
            ShaderFeature::DeviceClock => "the Vulkan driver lacks shaderDeviceClock (VK_KHR_shader_clock)".into(),
            ShaderFeature::BufferAddress => "the Vulkan driver lacks bufferDeviceAddress or shaderInt64".into(),
            ShaderFeature::Matrices(Matrices { operand, accumulator, .. }) => format!(
                "the Vulkan driver lists no {operand:?} matrices with {accumulator:?} sums in a shape that echolock has \
                 (VK_KHR_cooperative_matrix)"
            ),
        }))
    }
}

fn matrices(hal: &wgpu::hal::vulkan::Adapter) -> Vec<ShaderFeature> {
    let shared = hal.shared_instance();
    let extension = ash::khr::cooperative_matrix::Instance::new(shared.entry(), shared.raw_instance());
    // SAFETY: the caller has seen that the device has the extension.
    let listed = unsafe { extension.get_physical_device_cooperative_matrix_properties(hal.raw_physical_device()) };
    let usable = |listed: &vk::CooperativeMatrixPropertiesKHR| {
        let plain = listed.scope == vk::ScopeKHR::SUBGROUP && listed.saturating_accumulation == vk::FALSE;
        (plain && listed.a_type == listed.b_type && listed.c_type == listed.result_type).then_some(())?;
        let shape = [listed.m_size, listed.n_size, listed.k_size];
        Some(ShaderFeature::Matrices(Matrices {
            shape,
            operand: scalar(listed.a_type)?,
            accumulator: scalar(listed.c_type)?,
        }))
    };
    listed.unwrap_or_default().iter().filter_map(usable).collect()
}

pub(super) fn open(adapter: &wgpu::Adapter) -> Result<(wgpu::Device, wgpu::Queue, Extensions)> {
    use wgpu::Features;
    let optional = Features::TIMESTAMP_QUERY
        | Features::TIMESTAMP_QUERY_INSIDE_ENCODERS
        | Features::SUBGROUP
        | Features::SHADER_F16
        | Features::SHADER_F64
        | Features::SHADER_INT64
        | Features::PASSTHROUGH_SHADERS
        | Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
    let features = Features::IMMEDIATES | (adapter.features() & optional);
    let descriptor = wgpu::DeviceDescriptor {
        required_features: features,
        required_limits: adapter.limits(),
        // SAFETY: the one experimental feature only turns the extension on; our matrix shaders bypass naga.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    // SAFETY: nothing of the adapter is destroyed through the handle.
    let hal = unsafe { adapter.as_hal::<Vulkan>() }.ok_or_else(|| failed("the adapter is not Vulkan's"))?;
    let (instance, physical) = (hal.shared_instance().raw_instance(), hal.raw_physical_device());
    let has = |name: &CStr| hal.physical_device_capabilities().supports_extension(name);
    let (mut extensions, mut names) = (Extensions::default(), Vec::new());

    let mut clock = vk::PhysicalDeviceShaderClockFeaturesKHR::default();
    let mut address = vk::PhysicalDeviceBufferDeviceAddressFeatures::default();
    let mut types = Vec::new();
    // SAFETY: each structure is asked of a device that has its extension, and outlives the call.
    unsafe {
        if has(ash::ext::external_memory_host::NAME) {
            let mut host = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
            instance.get_physical_device_properties2(
                physical,
                &mut vk::PhysicalDeviceProperties2::default().push_next(&mut host),
            );
            extensions.import_alignment = Some(host.min_imported_host_pointer_alignment);
            names.push(ash::ext::external_memory_host::NAME);
        }
        if has(ash::khr::shader_clock::NAME) {
            instance.get_physical_device_features2(
                physical,
                &mut vk::PhysicalDeviceFeatures2::default().push_next(&mut clock),
            );
            names.push(ash::khr::shader_clock::NAME);
        }
        if hal.physical_device_capabilities().properties().api_version >= vk::API_VERSION_1_2 {
            instance.get_physical_device_features2(
                physical,
                &mut vk::PhysicalDeviceFeatures2::default().push_next(&mut address),
            );
        }
        for (name, s_type) in NEWER_TYPES.into_iter().filter(|(name, _)| has(name)) {
            let mut flags = TypeFeatures {
                s_type: vk::StructureType::from_raw(s_type),
                p_next: std::ptr::null_mut(),
                flags: [0; 3],
            };
            instance.get_physical_device_features2(
                physical,
                &mut vk::PhysicalDeviceFeatures2::default().push_next(&mut flags),
            );
            types.push(flags);
            names.push(name);
        }
    }
    names.extend(super::round_trip::can_calibrate(&hal).then_some(ash::ext::calibrated_timestamps::NAME));
    let has_address = address.buffer_device_address == vk::TRUE && features.contains(Features::SHADER_INT64);
    let flags = [
        (has_address, ShaderFeature::BufferAddress),
        (clock.shader_subgroup_clock == vk::TRUE, ShaderFeature::SubgroupClock),
        (clock.shader_device_clock == vk::TRUE, ShaderFeature::DeviceClock),
        (features.contains(Features::SHADER_F64), ShaderFeature::Float64),
    ];
    extensions.granted.extend(flags.into_iter().filter_map(|(granted, needs)| granted.then_some(needs)));
    if features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
        extensions.granted.extend(matrices(&hal));
    }

    // SAFETY: the physical device is the instance's.
    let copies = copy_family(&unsafe { instance.get_physical_device_queue_family_properties(physical) });
    extensions.copy_family = copies;
    let one_queue = |family| vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0]);

    let clock = has(ash::khr::shader_clock::NAME).then_some(&mut clock);
    let mut address = vk::PhysicalDeviceBufferDeviceAddressFeatures::default().buffer_device_address(true);
    let (address, types) = (has_address.then_some(&mut address), &mut types);
    let extend = Box::new(move |args: wgpu::hal::vulkan::CreateDeviceCallbackArgs<'_, '_, '_>| {
        args.extensions.extend(names);
        args.queue_create_infos.extend(copies.map(one_queue));
        let mut chain = |features: *mut vk::BaseOutStructure| {
            // SAFETY: each structure starts as a `BaseOutStructure`, and lives until the device has been created.
            unsafe { (*features).p_next = args.create_info.p_next.cast_mut().cast() };
            args.create_info.p_next = features.cast_const().cast();
        };
        clock.into_iter().for_each(|clock| chain(std::ptr::from_mut(clock).cast()));
        address.into_iter().for_each(|address| chain(std::ptr::from_mut(address).cast()));
        types.iter_mut().for_each(|flags| chain(std::ptr::from_mut(flags).cast()));
    });
    // SAFETY: the callback only adds what the device has, and the device goes to the adapter that opened it.
    let (device, queue) = unsafe {
        let opened =
            hal.open_with_callback(features, &descriptor.required_limits, &descriptor.memory_hints, Some(extend));
        adapter.create_device_from_hal(opened.map_err(failed)?, &descriptor).map_err(failed)?
    };
    Ok((device, queue, extensions))
}

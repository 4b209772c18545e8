//! Vulkan's kinds of memory. wgpu's own host buffers cannot be bound to a shader, and none of its buffers has an
//! address, so those are made through hal.

use std::fs::File;
use std::sync::Arc;

use ash::vk;
use memmap2::MmapRaw;
use wgpu::hal::api::Vulkan;

use super::{Wgpu, failed};
use crate::measure::backend::buffer::{map_file_pages, map_pages, no_memory, not_allocated};
use crate::measure::backend::{Buffer, Error, FileMapping, Memory, Result, ShaderFeature, Slice};

const USAGE: wgpu::BufferUsages =
    wgpu::BufferUsages::STORAGE.union(wgpu::BufferUsages::COPY_SRC).union(wgpu::BufferUsages::COPY_DST);
const NVIDIA: u32 = 0x10de;
const HOST_POINTER: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

struct Allocation {
    buffer: wgpu::Buffer,
    device: wgpu::Device,
    /// What a shader's pointer to it holds.
    address: Option<u64>,
    /// Imported pages, which must outlive Vulkan's use of them.
    _pages: Option<Arc<MmapRaw>>,
}

impl Drop for Allocation {
    /// wgpu frees memory lazily. The next allocation counts on it being free, and imported pages are unmapped next.
    fn drop(&mut self) {
        self.buffer.destroy();
        let _ = self.device.poll(wgpu::PollType::wait_indefinitely());
    }
}

pub(super) fn raw(slice: &Slice) -> Result<&wgpu::Buffer> {
    slice.owner::<Allocation>().map(|allocation| &allocation.buffer).ok_or_else(|| failed("the buffer is not Vulkan's"))
}

pub(super) fn device_address(slice: &Slice) -> Result<u64> {
    let start = slice.owner::<Allocation>().and_then(|allocation| allocation.address);
    start.map(|start| start + slice.offset()).ok_or_else(|| failed("the buffer has no address"))
}

fn descriptor(size: u64) -> wgpu::BufferDescriptor<'static> {
    wgpu::BufferDescriptor { label: None, size, usage: USAGE, mapped_at_creation: false }
}

/// Chooses among the `allowed` memory types. Of those that are coherent with the host it prefers a cached one, and then
/// one in the host's own memory. For the device it takes the first that is local, as the list is in order of speed.
fn memory_type(properties: &vk::PhysicalDeviceMemoryProperties, allowed: u32, on_host: bool) -> Option<u32> {
    use vk::MemoryPropertyFlags as Flags;
    let needed = if on_host { Flags::HOST_VISIBLE | Flags::HOST_COHERENT } else { Flags::DEVICE_LOCAL };
    let types = (0u32..).zip(properties.memory_types_as_slice());
    let types = types.filter(|(index, kind)| allowed & 1 << index != 0 && kind.property_flags.contains(needed));
    let rank =
        |flags: Flags| on_host.then(|| (!flags.contains(Flags::HOST_CACHED), flags.contains(Flags::DEVICE_LOCAL)));
    types.min_by_key(|(_, kind)| rank(kind.property_flags)).map(|(index, _)| index)
}

impl Wgpu {
    fn own(&self, buffer: wgpu::Buffer, pages: Option<Arc<MmapRaw>>) -> Allocation {
        Allocation { buffer, device: self.device.clone(), address: None, _pages: pages }
    }

    pub(super) fn allocate(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        match memory {
            Memory::Device => {
                let usage = USAGE | wgpu::BufferUsages::UNIFORM;
                let buffer = self.device.create_buffer(&wgpu::BufferDescriptor { usage, ..descriptor(bytes) });
                self.errors().map_err(|error| no_memory(bytes, error))?;
                Ok(Buffer::on_device(memory, bytes, self.own(buffer, None)))
            }
            Memory::Compressible => Err(Error::Unsupported("Vulkan cannot ask for a compressible buffer".into())),
            Memory::Addressable | Memory::Pinned => self.raw_buffer(memory, bytes, None),
            Memory::Pageable | Memory::Registered => {
                let pages = map_pages(bytes.next_multiple_of(self.import_alignment()?))?;
                self.raw_buffer(memory, bytes, Some(Arc::new(pages)))
            }
            Memory::Staged => Buffer::of_pages(memory, bytes),
            Memory::File | Memory::LockedFile => Err(not_allocated()),
        }
    }

    fn import_alignment(&self) -> Result<u64> {
        let lacking = "the Vulkan driver cannot import host memory (VK_EXT_external_memory_host)";
        self.extensions.import_alignment.ok_or_else(|| Error::Unsupported(lacking.into()))
    }

    /// A buffer in memory that the driver allocates, or over `pages`.
    fn raw_buffer(&self, memory: Memory, bytes: u64, pages: Option<Arc<MmapRaw>>) -> Result<Buffer> {
        // SAFETY: the handle only makes new objects, and nothing of the device is destroyed through it.
        let hal = unsafe { self.device.as_hal::<Vulkan>() }.ok_or_else(|| failed("the device is not Vulkan's"))?;
        let (instance, device) = (hal.shared_instance().raw_instance(), hal.raw_device());
        let refused = |error: vk::Result| match pages {
            Some(_) => Error::Unsupported(format!("the Vulkan driver refused to import the host's pages ({error:?})")),
            None => no_memory(bytes, error),
        };
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST_POINTER);
        let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_POINTER);
        let mut create = vk::BufferCreateInfo::default().size(bytes).usage(
            vk::BufferUsageFlags::STORAGE_BUFFER
                | vk::BufferUsageFlags::TRANSFER_SRC
                | vk::BufferUsageFlags::TRANSFER_DST,
        );
        let (on_host, has_address) =
            (memory != Memory::Addressable, self.extensions.require(ShaderFeature::BufferAddress).is_ok());
        let mut addressable = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut allocate = vk::MemoryAllocateInfo::default();
        if has_address {
            create.usage |= vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
            allocate = allocate.push_next(&mut addressable);
        }
        if pages.is_some() {
            create = create.push_next(&mut external);
        }
        // SAFETY: every structure outlives its call. wgpu takes the buffer and its memory over, and frees both before
        // the allocation lets go of imported pages. A mapping of coherent memory lasts until that is freed.
        unsafe {
            let buffer = device.create_buffer(&create, None).map_err(refused)?;
            let mut needs = device.get_buffer_memory_requirements(buffer);
            if let Some(pages) = &pages {
                let ask = ash::ext::external_memory_host::Device::new(instance, device);
                let mut answer = vk::MemoryHostPointerPropertiesEXT::default();
                // A refusal leaves no type allowed, which is reported below.
                let _ = (ask.fp().get_memory_host_pointer_properties_ext)(
                    device.handle(),
                    HOST_POINTER,
                    pages.as_ptr().cast(),
                    &mut answer,
                );
                needs.memory_type_bits &= answer.memory_type_bits;
                needs.size = (pages.len() as u64).next_multiple_of(self.import_alignment()?);
                import = import.host_pointer(pages.as_mut_ptr().cast());
                allocate = allocate.push_next(&mut import);
            }
            let types = instance.get_physical_device_memory_properties(hal.raw_physical_device());
            let backing = memory_type(&types, needs.memory_type_bits, on_host)
                .ok_or(vk::Result::ERROR_INVALID_EXTERNAL_HANDLE)
                .and_then(|index| {
                    device.allocate_memory(&allocate.allocation_size(needs.size).memory_type_index(index), None)
                })
                .inspect_err(|_| device.destroy_buffer(buffer, None))
                .map_err(refused)?;
            let address = device.bind_buffer_memory(buffer, backing, 0).and_then(|()| match &pages {
                Some(pages) => Ok(pages.as_mut_ptr()),
                None if !on_host => Ok(std::ptr::null_mut()),
                None => device.map_memory(backing, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()).map(<*mut _>::cast),
            });
            let managed = wgpu::hal::vulkan::Buffer::from_raw_managed(buffer, backing, 0, needs.size);
            let mut owner =
                self.own(self.device.create_buffer_from_hal::<Vulkan>(managed, &descriptor(bytes)), pages.clone());
            let address = address.map_err(refused)?;
            let of_buffer = vk::BufferDeviceAddressInfo::default().buffer(buffer);
            owner.address = has_address.then(|| device.get_buffer_device_address(&of_buffer));
            Ok(if on_host {
                Buffer::on_host(memory, bytes, address, owner)
            } else {
                Buffer::on_device(memory, bytes, owner)
            })
        }
    }
}

impl FileMapping for Wgpu {
    /// A Vulkan device cannot take page faults, so the driver may read and lock all that it imports.
    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer> {
        self.import_alignment()?;
        // Do not even try on NVIDIA: after refusing a small import, driver 580 also fails the next allocation.
        if self.device.adapter_info().vendor == NVIDIA {
            let lacking = "NVIDIA's Vulkan driver cannot import a read-only mapping of a file, as its CUDA driver can";
            return Err(Error::Unsupported(lacking.into()));
        }
        self.raw_buffer(Memory::LockedFile, bytes, Some(Arc::new(map_file_pages(file, offset, bytes)?)))
    }
}

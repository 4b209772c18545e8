//! Copies on two queues at once. wgpu drives one queue, which is one copy engine, so the second set of copies goes to
//! Vulkan's transfer queue. A device without one has both sets on wgpu's queue.

use ash::vk;
use wgpu::hal::api::Vulkan;

use super::memory::raw;
use super::{Wgpu, failed};
use crate::base::sys::now_ns;
use crate::measure::backend::{Result, Slice, Timing};

/// The family whose queues only copy, if there is one. The first family is wgpu's.
pub(super) fn copy_family(families: &[vk::QueueFamilyProperties]) -> Option<u32> {
    let extras = vk::QueueFlags::SPARSE_BINDING | vk::QueueFlags::PROTECTED;
    let only_copies = |family: &vk::QueueFamilyProperties| family.queue_flags & !extras == vk::QueueFlags::TRANSFER;
    (0..).zip(families).skip(1).find(|(_, family)| only_copies(family)).map(|(index, _)| index)
}

#[derive(Clone, Copy)]
struct Queue {
    raw: vk::Queue,
    family: u32,
}

/// Recorded commands, and the queue that they are for.
struct Commands<'a> {
    device: &'a ash::Device,
    queue: Queue,
    pool: vk::CommandPool,
    buffer: vk::CommandBuffer,
}

impl Drop for Commands<'_> {
    fn drop(&mut self) {
        // SAFETY: no other thread uses the queue, and once it is idle nothing uses the pool.
        unsafe {
            let _ = self.device.queue_wait_idle(self.queue.raw);
            self.device.destroy_command_pool(self.pool, None);
        }
    }
}

impl<'a> Commands<'a> {
    fn record(device: &'a ash::Device, queue: Queue, fill: impl FnOnce(vk::CommandBuffer)) -> Result<Self> {
        // SAFETY: the pool is new and of the queue's family, and `Self` destroys it with its one buffer.
        unsafe {
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(queue.family);
            let pool = device.create_command_pool(&pool, None).map_err(failed)?;
            let mut commands = Self { device, queue, pool, buffer: vk::CommandBuffer::null() };
            let one = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            commands.buffer = device.allocate_command_buffers(&one).map_err(failed)?[0];
            device.begin_command_buffer(commands.buffer, &vk::CommandBufferBeginInfo::default()).map_err(failed)?;
            fill(commands.buffer);
            device.end_command_buffer(commands.buffer).map_err(failed)?;
            Ok(commands)
        }
    }

    fn submit(&self) -> Result<()> {
        let buffers = [self.buffer];
        let submit = vk::SubmitInfo::default().command_buffers(&buffers);
        // SAFETY: no other thread uses the queue, and the commands outlive their run.
        unsafe { self.device.queue_submit(self.queue.raw, &[submit], vk::Fence::null()) }.map_err(failed)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: no other thread uses the queue.
        unsafe { self.device.queue_wait_idle(self.queue.raw) }.map_err(failed)
    }
}

/// Passes buffers from one queue to another, which must each run the same barrier. The host sees them afterwards too.
fn transfer_ownership(device: &ash::Device, buffers: &[vk::Buffer], from: Queue, to: Queue) -> Result<()> {
    let barrier = |buffer: &vk::Buffer| {
        vk::BufferMemoryBarrier::default()
            .buffer(*buffer)
            .size(vk::WHOLE_SIZE)
            .src_queue_family_index(from.family)
            .dst_queue_family_index(to.family)
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
    };
    let barriers: Vec<_> = buffers.iter().map(barrier).collect();
    let (all, plain) = (vk::PipelineStageFlags::ALL_COMMANDS, vk::DependencyFlags::empty());
    let for_host = [vk::MemoryBarrier::default()
        .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
        .dst_access_mask(vk::AccessFlags::HOST_READ)];
    [from, to].into_iter().try_for_each(|queue| {
        // SAFETY: the buffer is recording, and the batch keeps the buffers alive.
        let commands = Commands::record(device, queue, |commands| unsafe {
            device.cmd_pipeline_barrier(commands, all, all, plain, &[], &barriers, &[]);
            device.cmd_pipeline_barrier(commands, all, vk::PipelineStageFlags::HOST, plain, &for_host, &[], &[]);
        })?;
        commands.submit().and_then(|()| commands.wait())
    })
}

fn handle(slice: &Slice) -> Result<vk::Buffer> {
    // SAFETY: the buffer is only named in commands, and nothing of it is destroyed.
    unsafe { raw(slice)?.as_hal::<Vulkan>().map(|buffer| buffer.raw_handle()) }
        .ok_or_else(|| failed("the buffer is not Vulkan's"))
}

impl Wgpu {
    /// Runs each set of copies on a queue of its own, while wgpu has nothing in flight. The sets share no buffer.
    pub(super) fn copy_on_two_queues(&self, sets: [Vec<(&Slice, &Slice)>; 2]) -> Result<Timing> {
        // SAFETY: the handle only makes new objects, and nothing of the device is destroyed through it.
        let hal = unsafe { self.device.as_hal::<Vulkan>() }.ok_or_else(|| failed("the device is not Vulkan's"))?;
        let (device, own) = (hal.raw_device(), Queue { raw: hal.raw_queue(), family: hal.queue_family_index() });
        // SAFETY: the device was opened with one queue of this family.
        let first_of = |family| Queue { raw: unsafe { device.get_device_queue(family, 0) }, family };
        let second = self.extensions.copy_family.map_or(own, first_of);
        let mut recorded = Vec::new();
        for (set, queue) in sets.iter().zip([own, second]) {
            let copy = |(from, to): &(&Slice, &Slice)| {
                let region = vk::BufferCopy { src_offset: from.offset(), dst_offset: to.offset(), size: from.bytes() };
                Ok((handle(from)?, handle(to)?, region))
            };
            let copies = set.iter().map(copy).collect::<Result<Vec<_>>>()?;
            let mut buffers: Vec<_> = copies.iter().flat_map(|(from, to, _)| [*from, *to]).collect();
            buffers.sort();
            buffers.dedup();
            transfer_ownership(device, &buffers, own, queue)?;
            // SAFETY: the buffer is recording, each region lies in both of its slices, and the batch keeps them alive.
            let commands = Commands::record(device, queue, |commands| unsafe {
                copies.iter().for_each(|(from, to, region)| device.cmd_copy_buffer(commands, *from, *to, &[*region]));
            })?;
            recorded.push((commands, buffers));
        }
        let start_ns = now_ns();
        recorded.iter().try_for_each(|(commands, _)| commands.submit())?;
        recorded.iter().try_for_each(|(commands, _)| commands.wait())?;
        let timing = Timing::on_host(start_ns, now_ns());
        recorded.iter().try_for_each(|(commands, buffers)| transfer_ownership(device, buffers, commands.queue, own))?;
        Ok(timing)
    }
}

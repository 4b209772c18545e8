//! A pair of timestamps from the device's own clock.

use super::failed;
use crate::measure::backend::{Clock, Result, Timing};

pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
    tick_ns: f64,
}

impl Timer {
    /// None where the queue has no timestamps.
    pub(super) fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Option<Self> {
        use wgpu::BufferUsages as Usage;
        let buffer = |usage| {
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false })
        };
        device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS).then(|| Self {
            queries: device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count: 2,
            }),
            resolved: buffer(Usage::QUERY_RESOLVE | Usage::COPY_SRC),
            readable: buffer(Usage::MAP_READ | Usage::COPY_DST),
            tick_ns: queue.get_timestamp_period().into(),
        })
    }

    pub(super) fn start(&self, encoder: &mut wgpu::CommandEncoder) {
        encoder.write_timestamp(&self.queries, 0);
    }

    pub(super) fn stop(&self, encoder: &mut wgpu::CommandEncoder) {
        encoder.write_timestamp(&self.queries, 1);
        self.fetch(encoder);
    }

    /// In the place of `start` and `stop`, and followed by `fetch`. wgpu gives each pass a command buffer of its own, and
    /// from outside it the change of buffers would be timed too: 3 µs on an H200.
    pub(super) fn inside_pass(&self) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        }
    }

    pub(super) fn fetch(&self, encoder: &mut wgpu::CommandEncoder) {
        encoder.resolve_query_set(&self.queries, 0..2, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, 16);
        // A failure to map shows when the range is asked for.
        encoder.map_buffer_on_submit(&self.readable, wgpu::MapMode::Read, .., drop);
    }

    /// The start and end timestamps. Call it only after the submission has ended.
    pub(super) fn ticks(&self) -> Result<[u64; 2]> {
        let ticks = bytemuck::pod_read_unaligned(&self.readable.get_mapped_range(..).map_err(failed)?);
        self.readable.unmap();
        Ok(ticks)
    }

    pub(super) fn read(&self) -> Result<Timing> {
        let [start, end] = self.ticks()?;
        Ok(Timing { elapsed_ns: end.wrapping_sub(start) as i64 as f64 * self.tick_ns, clock: Clock::Device })
    }
}

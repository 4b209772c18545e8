//! Copies between a device and memory that Vulkan cannot see. Two pinned buffers take turns, so that the host's
//! copy overlaps the device's, as CUDA's driver does for pageable memory.

use super::memory::raw;
use super::{Wgpu, failed};
use crate::measure::backend::{Memory, Result, Slice};

const STAGE_BYTES: u64 = 8 << 20;

/// A pair of staging buffers. Two threads that copy at once each need their own.
pub(super) struct Stager<'a> {
    device: &'a wgpu::Device,
    queue: &'a wgpu::Queue,
    stages: [Slice; 2],
}

impl Wgpu {
    pub(super) fn stager(&self, thread: usize) -> Result<Stager<'_>> {
        let mut stages = self.stages.borrow_mut();
        while stages.len() < 2 * (thread + 1) {
            stages.push(self.allocate(Memory::Pinned, STAGE_BYTES)?);
        }
        let stages = [0, 1].map(|turn| stages[2 * thread + turn].whole());
        Ok(Stager { device: &self.device, queue: &self.queue, stages })
    }

    pub(super) fn upload(&self, from: &[u8], to: &Slice) -> Result<()> {
        self.stager(0)?.upload(from, to).and(self.errors())
    }

    pub(super) fn download(&self, from: &Slice, to: &mut [u32]) -> Result<()> {
        self.stager(0)?.download(from, to).and(self.errors())
    }
}

impl Stager<'_> {
    /// One of the two slices is staged memory, or the first is a mapped file.
    pub(super) fn copy(&self, from: &Slice, to: &Slice) -> Result<()> {
        match from.memory() {
            Memory::Staged | Memory::File => self.upload(bytemuck::cast_slice(&from.words()?), to),
            _ => self.download(from, &mut to.words_mut()?),
        }
    }

    /// The staging buffer for piece `index` of a copy, and the part of `whole` that passes through it.
    fn piece(&self, whole: &Slice, index: usize) -> (Slice, Slice) {
        let offset = index as u64 * STAGE_BYTES;
        let bytes = STAGE_BYTES.min(whole.bytes() - offset);
        (self.stages[index % 2].part(0, bytes), whole.part(offset, bytes))
    }

    fn submit(&self, from: &Slice, to: &Slice) -> Result<wgpu::SubmissionIndex> {
        let mut encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        encoder.copy_buffer_to_buffer(raw(from)?, from.offset(), raw(to)?, to.offset(), from.bytes());
        let for_host = wgpu::BufferTransition { buffer: raw(to)?, state: wgpu::BufferUses::MAP_READ };
        encoder.transition_resources(to.is_on_host().then_some(for_host).into_iter(), std::iter::empty());
        self.queue.submit([encoder.finish()]).ok_or_else(|| failed("the queue refused the commands"))
    }

    fn finish(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let wait = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        self.device.poll(wait).map(drop).map_err(failed)
    }

    fn upload(&self, from: &[u8], to: &Slice) -> Result<()> {
        let mut in_flight = [None, None];
        for (index, bytes) in from.chunks(STAGE_BYTES as usize).enumerate() {
            let (stage, to) = self.piece(to, index);
            if let Some(earlier) = in_flight[index % 2].take() {
                self.finish(earlier)?;
            }
            stage.write_on_host(bytes)?;
            in_flight[index % 2] = Some(self.submit(&stage, &to)?);
        }
        in_flight.into_iter().flatten().try_for_each(|submission| self.finish(submission))
    }

    fn download(&self, from: &Slice, to: &mut [u32]) -> Result<()> {
        let fetch = |index: usize| -> Result<_> {
            if index as u64 * STAGE_BYTES >= from.bytes() {
                return Ok(None);
            }
            let (stage, from) = self.piece(from, index);
            Ok(Some((self.submit(&from, &stage)?, stage)))
        };
        let mut next = fetch(0)?;
        for (index, words) in to.chunks_mut(STAGE_BYTES as usize / 4).enumerate() {
            let Some((submission, stage)) = std::mem::replace(&mut next, fetch(index + 1)?) else { break };
            self.finish(submission)?;
            words.copy_from_slice(&stage.words()?);
        }
        Ok(())
    }
}

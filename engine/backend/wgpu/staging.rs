//! Copies between a device and memory that Vulkan cannot see. Two pinned buffers take turns, so that the host's
//! copy overlaps the device's, as CUDA's driver does for pageable memory.

use super::Wgpu;
use crate::backend::{Memory, Op, Result, Slice};

const STAGE_BYTES: u64 = 8 << 20;

impl Wgpu {
    /// The stage of piece `index`, and the part of `whole` that passes through it.
    fn piece(&self, whole: &Slice, index: usize) -> Result<(Slice, Slice)> {
        let mut stages = self.stages.borrow_mut();
        while stages.len() < 2 {
            stages.push(self.allocate(Memory::Pinned, STAGE_BYTES)?);
        }
        let offset = index as u64 * STAGE_BYTES;
        let bytes = STAGE_BYTES.min(whole.bytes() - offset);
        Ok((stages[index % 2].whole().part(0, bytes), whole.part(offset, bytes)))
    }

    pub(super) fn upload(&self, from: &[u8], to: &Slice) -> Result<()> {
        let mut in_flight = [None, None];
        for (index, bytes) in from.chunks(STAGE_BYTES as usize).enumerate() {
            let (stage, to) = self.piece(to, index)?;
            if let Some(earlier) = in_flight[index % 2].take() {
                self.finish(Some(earlier))?;
            }
            stage.write_on_host(bytes)?;
            in_flight[index % 2] = Some(self.submit(&[Op::Copy { from: stage, to }])?);
        }
        self.finish(None)
    }

    pub(super) fn download(&self, from: &Slice, to: &mut [u32]) -> Result<()> {
        let fetch = |index: usize| -> Result<_> {
            if index as u64 * STAGE_BYTES >= from.bytes() {
                return Ok(None);
            }
            let (stage, from) = self.piece(from, index)?;
            Ok(Some((self.submit(&[Op::Copy { from, to: stage.clone() }])?, stage)))
        };
        let mut next = fetch(0)?;
        for (index, words) in to.chunks_mut(STAGE_BYTES as usize / 4).enumerate() {
            let Some((submission, stage)) = std::mem::replace(&mut next, fetch(index + 1)?) else { break };
            self.finish(Some(submission))?;
            words.copy_from_slice(&stage.words()?);
        }
        Ok(())
    }
}

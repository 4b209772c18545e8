//! An array of any size, over as many buffers as the device needs.

use rayon::prelude::*;

use super::kernels::{Family, Geometry, WRITE};
use super::pattern::{TILE_BYTES, TILE_WORDS};
use crate::measure::backend::{Device, Launch, Memory, Op, Role, Slice};
use crate::measure::harness::Result;

pub const VECTOR_BYTES: u64 = 16;
const UPLOAD_BYTES: u64 = 256 * TILE_BYTES;

#[derive(Clone)]
pub struct Array {
    /// All but the last are of one size, which is whole tiles, so that arrays on one device line up.
    chunks: Vec<Slice>,
}

/// The offset and length of each piece.
fn pieces(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..bytes.div_ceil(most)).map(move |index| (index * most, most.min(bytes - index * most)))
}

impl Array {
    /// `bytes` is a positive multiple of [`VECTOR_BYTES`]. The content is undefined.
    pub fn new(device: &dyn Device, memory: Memory, bytes: u64) -> Result<Self> {
        let chunk = |(_, bytes)| Ok(device.alloc(memory, bytes)?.whole());
        Ok(Self { chunks: pieces(bytes, device.max_buffer_bytes()).map(chunk).collect::<Result<_>>()? })
    }

    /// An array that holds the pattern of `seed`.
    pub fn of_pattern(device: &dyn Device, memory: Memory, bytes: u64, seed: u32) -> Result<Self> {
        let array = Self::new(device, memory, bytes)?;
        let fill = launches(&WRITE, Geometry::PLAIN, &[(Role::Output, &array)], &[], [seed, 0]);
        device.run(array.for_device(fill)?)?;
        Ok(array)
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(Slice::bytes).sum()
    }

    pub fn is_on_host(&self) -> bool {
        self.chunks.iter().all(Slice::is_on_host)
    }

    /// All of an array of up to 128 MiB, which is the least that Vulkan allows one buffer.
    pub fn into_first_chunk(mut self) -> Slice {
        self.chunks.swap_remove(0)
    }

    /// Each buffer, with the index of its first tile.
    pub fn chunks(&self) -> impl Iterator<Item = (u32, &Slice)> {
        let tiles = self.chunks[0].bytes() / TILE_BYTES;
        (0..).zip(&self.chunks).map(move |(index, chunk)| ((index * tiles) as u32, chunk))
    }

    /// Uploads the word that `content` gives for each tile and each place in it.
    pub fn upload(&self, device: &dyn Device, content: impl Fn(u32, u32) -> u32 + Sync) -> Result<()> {
        for (first_tile, chunk) in self.chunks() {
            for (offset, bytes) in pieces(chunk.bytes(), UPLOAD_BYTES) {
                let first_tile = first_tile + (offset / TILE_BYTES) as u32;
                let at = |index: usize| content(first_tile + (index / TILE_WORDS) as u32, (index % TILE_WORDS) as u32);
                let words: Vec<u32> = (0..bytes as usize / 4).into_par_iter().map(at).collect();
                device.write(&chunk.part(offset, bytes), bytemuck::cast_slice(&words))?;
            }
        }
        Ok(())
    }

    /// Overwrites the array with data made from `word`. The host does that at once for memory of its own; otherwise
    /// this returns the operations that will.
    pub fn poison(&self, word: u32) -> Result<Vec<Op>> {
        // Lines that the host has just written are in its caches, and a copy from the device must take each of them
        // back first. So the device poisons pinned memory itself.
        // The cpu backend uses the same kernel, whose streaming stores leave no lines for the timed ones to write back.
        if self.chunks[0].memory() == Memory::Pinned || self.chunks[0].memory() == Memory::Device && self.is_on_host() {
            return Ok(launches(&WRITE, Geometry::PLAIN, &[(Role::Output, self)], &[], [word, 0]));
        }
        self.for_device(self.chunks.iter().map(|chunk| Op::Fill { to: chunk.clone(), word }).collect())
    }

    /// The driver's own copies of this array to another of its size.
    pub fn copies_to(&self, other: &Self) -> Vec<Op> {
        self.chunks
            .iter()
            .zip(&other.chunks)
            .map(|(from, to)| Op::Copy { from: from.clone(), to: to.clone() })
            .collect()
    }

    /// Runs untimed work on the host at once if the array is in host memory. Returns the operations that are left for
    /// the device.
    fn for_device(&self, ops: Vec<Op>) -> Result<Vec<Op>> {
        if !self.is_on_host() {
            return Ok(ops);
        }
        ops.iter().try_for_each(Op::run_on_host)?;
        Ok(Vec::new())
    }
}

/// One launch for each chunk of arrays of one size. A kernel that reads takes one tally for all, or one for each.
pub fn launches(
    family: &Family,
    geometry: Geometry,
    arrays: &[(Role, &Array)],
    tallies: &[Slice],
    [seed, nonce]: [u32; 2],
) -> Vec<Op> {
    let launch = |(index, (first_tile, chunk)): (usize, (u32, &Slice))| {
        let vectors = (chunk.bytes() / VECTOR_BYTES) as u32;
        let launch = Launch::linear(
            geometry.pick(family),
            vectors.div_ceil(geometry.threads * geometry.depth),
            geometry.threads,
        )
        .with_buffers(arrays.iter().map(|(role, array)| (*role, &array.chunks[index])))
        .with_buffers(tallies.iter().cycle().nth(index).map(|tally| (Role::Report, tally)))
        .with_work(vectors)
        .with_scalars([first_tile, seed, nonce]);
        Op::Launch(launch)
    };
    arrays[0].1.chunks().enumerate().map(launch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_past_32_bits_split_exactly() {
        let split = |bytes, most| pieces(bytes, most).collect::<Vec<_>>();
        assert_eq!(split(1 << 31, 1 << 30), [(0, 1 << 30), (1 << 30, 1 << 30)]);
        assert_eq!(split((1 << 32) + 16, 1 << 32), [(0, 1 << 32), (1 << 32, 16)]);
        assert_eq!(split((1 << 32) + 16, 1 << 35), [(0, (1 << 32) + 16)]);
    }
}

//! The table in the file, and the oracle for reading its rows.
//!
//! A row's digest weighs each word by an odd key made from its place in the row. The host takes the digests from the
//! generator, never from the file. A launch adds its nonce, keyed by the row's place in the list that it was given.

use std::ops::Range;

use rayon::prelude::*;

use super::scratch::ScratchFile;
use crate::measure::harness::{Checked, Harness, Mismatch, Result, Stop, compare};
use crate::probes::memory::pattern::word;

/// Any multiple of this many rows ends on a 64 KiB block of the file, where a mapping can start.
const ALIGNED_ROWS: u64 = 4096;
const WRITE_BYTES: u64 = 16 << 20;

pub struct Table {
    pub file: ScratchFile,
    pub row_bytes: u64,
    digests: Vec<u32>,
    /// The rows of each mapping, since one buffer may not hold them all.
    segment_rows: u32,
}

impl Table {
    /// Writes it, and waits until it is on the disk.
    pub fn create(harness: &Harness, rows: u32, row_bytes: u64) -> Result<Self> {
        let (bytes, most) = (u64::from(rows) * row_bytes, harness.device().max_buffer_bytes());
        let segment_rows = if bytes <= most { rows } else { (most / row_bytes / ALIGNED_ROWS * ALIGNED_ROWS) as u32 };
        if segment_rows == 0 {
            return Err(Stop::Unsupported(format!("one buffer cannot hold {ALIGNED_ROWS} rows of this length here")));
        }
        let (file, seed) = (ScratchFile::create(&harness.job.scratch_dir, bytes)?, harness.nonce());
        let (row_words, piece_rows) = (row_bytes as usize / 4, (WRITE_BYTES / row_bytes).max(1) as usize);
        let (mut digests, mut piece) = (vec![0; rows as usize], vec![0; piece_rows * row_words]);
        for (index, digests) in digests.chunks_mut(piece_rows).enumerate() {
            let (first, piece) = (index * piece_rows, &mut piece[..digests.len() * row_words]);
            piece.par_chunks_mut(row_words).zip(digests).enumerate().for_each(|(row, (words, digest))| {
                for (place, slot) in (0u32..).zip(words) {
                    *slot = word(seed, (first + row) as u32, place);
                    *digest = u32::wrapping_add(*digest, (*slot ^ *slot >> 16).wrapping_mul(2 * place + 1));
                }
            });
            file.write(first as u64 * row_bytes, bytemuck::cast_slice(piece))?;
        }
        file.sync()?;
        Ok(Self { file, row_bytes, digests, segment_rows })
    }

    pub fn rows(&self) -> u32 {
        self.digests.len() as u32
    }

    pub fn segments(&self) -> impl Iterator<Item = Range<u32>> {
        (0..self.rows())
            .step_by(self.segment_rows as usize)
            .map(|first| first..self.rows().min(first + self.segment_rows))
    }

    /// The offset and length of a run of rows.
    pub fn extent(&self, rows: &Range<u32>) -> (u64, u64) {
        (u64::from(rows.start) * self.row_bytes, rows.len() as u64 * self.row_bytes)
    }

    /// `count` rows, none twice, in random order within each segment.
    pub fn random_rows(&self, count: u32, seed: u32) -> Vec<u32> {
        let mut rows: Vec<u32> = (0..self.rows()).collect();
        fastrand::Rng::with_seed(seed.into()).shuffle(&mut rows);
        rows.truncate(count as usize);
        rows.sort_by_key(|row| row / self.segment_rows);
        rows
    }

    pub fn check(&self, rows: &[u32], found: &[u32], nonce: u32) -> Result<Checked> {
        let digest =
            |(item, row): (u32, &u32)| self.digests[*row as usize].wrapping_add(nonce.wrapping_mul(2 * item + 3));
        let describe = |Mismatch { index, expected, found, differing, compared }| {
            format!(
                "{differing} of {compared} rows differ from the oracle's. The first is row {}, at byte {} of the file: \
                 its digest is {found:#010x}, not {expected:#010x}",
                rows[index],
                u64::from(rows[index]) * self.row_bytes
            )
        };
        compare((0..).zip(rows).map(digest), found.iter().copied(), describe).map(Checked::Right)
    }
}

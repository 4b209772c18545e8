//! One checked read of listed rows: through a mapping of the file, or staged through pinned memory.

use std::ops::Range;

use rayon::prelude::*;

use super::kernel::RowList;
use super::table::Table;
use crate::base::sys::now_ns;
use crate::measure::backend::{Batch, Clock, Device, Error, Memory, Op, Slice, Submit, Timing};
use crate::measure::harness::{Checked, Result, Trial};

/// The size of each of the two staging buffers, which take turns.
pub const STAGE_BYTES: u64 = 32 << 20;
/// The most that one system call reads of consecutive rows, so that every core gets some of the work.
const RUN_BYTES: u64 = 256 << 10;

pub enum Source {
    /// Each segment of the table.
    Mapped(Vec<Slice>),
    Staged([Slice; 2]),
}

impl Source {
    pub fn staged(device: &dyn Device, table: &Table) -> Result<Self> {
        let bytes = (STAGE_BYTES / table.row_bytes).clamp(1, table.rows().into()) * table.row_bytes;
        let stage = || match device.alloc(Memory::Pinned, bytes) {
            // The host's CPU has no pinned memory, and needs none.
            Err(Error::Unsupported(_)) => device.alloc(Memory::Device, bytes),
            pinned => pinned,
        };
        Ok(Self::Staged([stage()?.whole(), stage()?.whole()]))
    }
}

pub struct Read<'a> {
    table: &'a Table,
    source: &'a Source,
    rows: Vec<u32>,
    row_list: RowList,
    /// The items of the list that each launch reads, and the buffer that holds their rows.
    pieces: Vec<(Range<usize>, &'a Slice)>,
}

impl<'a> Read<'a> {
    /// `rows` must be grouped by the table's segments, in their order.
    pub fn new(
        device: &dyn Device,
        table: &'a Table,
        source: &'a Source,
        rows: Vec<u32>,
        serial: bool,
    ) -> Result<Self> {
        let (mut pieces, mut list) = (Vec::new(), Vec::new());
        match source {
            Source::Mapped(mappings) => {
                for (segment, mapping) in table.segments().zip(mappings) {
                    let items = list.len()..rows.partition_point(|row| *row < segment.end);
                    list.extend(rows[items.clone()].iter().map(|row| row - segment.start));
                    pieces.extend((!items.is_empty()).then_some((items, mapping)));
                }
            }
            Source::Staged(stages) => {
                let held = if serial { 1 } else { (stages[0].bytes() / table.row_bytes) as usize };
                list.extend((0..rows.len()).map(|item| (item % held) as u32));
                let items = (0..rows.len()).step_by(held).map(|first| first..rows.len().min(first + held));
                pieces.extend(items.zip(stages.iter().cycle()));
            }
        }
        let words = || device.alloc(Memory::Device, 4 * rows.len() as u64).map(|buffer| buffer.whole());
        let row_list = RowList { list: words()?, digests: words()?, row_bytes: table.row_bytes, serial };
        device.write(&row_list.list, bytemuck::cast_slice(&list))?;
        Ok(Self { table, source, rows, row_list, pieces })
    }

    /// Reads the rows of `items` from the file, on all cores.
    fn fill(&self, items: &Range<usize>, stage: &Slice) -> Result<()> {
        let (rows, row_bytes) = (&self.rows[items.clone()], self.table.row_bytes as usize);
        let mut words = stage.words_mut()?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let read = |(rows, bytes): (&[u32], &mut [u8])| {
            self.table.file.read(u64::from(rows[0]) * row_bytes as u64, &mut bytes[..rows.len() * row_bytes])
        };
        if rows.len() == 1 {
            return read((rows, bytes));
        }
        let in_order = rows.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let run = if in_order { (RUN_BYTES as usize / row_bytes).max(1) } else { 1 };
        rows.par_chunks(run).zip(bytes.par_chunks_mut(run * row_bytes)).try_for_each(read)
    }

    /// Gives the nanoseconds of a staged read. The host fills one buffer while the device reads the other, except in a
    /// serial read, where each waits for the other.
    fn staged(&self, device: &dyn Device, batch: Batch) -> Result<f64> {
        device.run(batch.before)?;
        let (began_ns, mut row_by_row_ns) = (now_ns(), 0);
        for (index, ((items, stage), launch)) in self.pieces.iter().zip(batch.timed).enumerate() {
            let (batch, filling_ns) = (Batch { timed: vec![launch], ..Batch::default() }, now_ns());
            let filled = self.fill(items, stage);
            if self.row_list.serial {
                row_by_row_ns += filled.map(|()| now_ns() - filling_ns)?;
                let trip = device.round_trips()?.round_trip(batch, Submit::Direct)?;
                row_by_row_ns += trip.woke_ns - trip.began_ns;
                continue;
            }
            if index > 0 {
                device.wait()?;
            }
            filled?;
            device.enqueue(batch)?;
        }
        if self.row_list.serial {
            return Ok(row_by_row_ns as f64);
        }
        device.wait()?;
        Ok((now_ns() - began_ns) as f64)
    }
}

impl Trial for Read<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let timed = self.pieces.iter().map(|(items, table)| self.row_list.launch(table, items, nonce)).collect();
        Ok(Batch {
            before: vec![Op::Fill { to: self.row_list.digests.clone(), word: nonce }],
            timed,
            after: Vec::new(),
        })
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let batch = self.batch(nonce)?;
        if let Source::Staged(_) = self.source {
            return Ok(Timing { elapsed_ns: self.staged(device, batch)?, clock: Clock::Host });
        }
        device.enqueue(batch)?;
        Ok(device.wait()?)
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.table.check(&self.rows, &device.read(&self.row_list.digests)?, nonce)
    }
}

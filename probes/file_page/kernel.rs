//! The kernel that reads listed rows.

use std::ops::Range;
use std::sync::LazyLock;

use rayon::prelude::*;

use crate::measure::backend::{Kernel, KernelSource, Launch, Op, Result, Role, Shader, Slice, Wgsl};

pub static READ_ROWS: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new(KernelSource {
        name: "read_rows".into(),
        ptx: vec![crate::ptx!("rows")],
        image: None,
        shader: Some(Shader::Wgsl(Wgsl::built_in(&[include_str!("../../shaders/rows.wgsl")], "read_rows"))),
        cpu: Some(read_rows),
    })
});

/// Enough to fill any device, and one row of Vulkan's grid.
const MAX_BLOCKS: u32 = 1 << 15;

/// The list of rows to read, and the digest of each.
pub struct RowList {
    pub list: Slice,
    pub digests: Slice,
    pub row_bytes: u64,
    /// One row after another, and not all at once.
    pub serial: bool,
}

impl RowList {
    /// Reads these items of the list, whose rows lie in `table`.
    pub fn launch(&self, table: &Slice, items: &Range<usize>, nonce: u32) -> Op {
        let count = items.len() as u32;
        let launch = Launch::linear(&READ_ROWS, if self.serial { 1 } else { count.min(MAX_BLOCKS) }, 32)
            .with_buffers([(Role::Output, &self.digests), (Role::Input, table), (Role::Input, &self.list)])
            .with_work(count)
            .with_scalars([items.start as u32, (self.row_bytes / 16) as u32, nonce]);
        Op::Launch(launch)
    }
}

fn read_rows(launch: &Launch) -> Result<()> {
    let [count, first, row_vectors, nonce] = launch.words()?.map(|word| word as usize);
    let (table, list): (&[u32], &[u32]) = (&launch.buffer(1)?.words()?, &launch.buffer(2)?.words()?);
    let read = |(index, digest): (usize, &mut u32)| {
        let item = first + index;
        let row = &table[list[item] as usize * 4 * row_vectors..][..4 * row_vectors];
        let mut key = u32::MAX;
        *digest = row.iter().fold((nonce as u32).wrapping_mul(2 * item as u32 + 3), |sum, word| {
            key = key.wrapping_add(2);
            sum.wrapping_add((word ^ word >> 16).wrapping_mul(key))
        });
    };
    let digests = &mut launch.buffer(0)?.words_mut()?[first..][..count];
    match launch.grid.dimensions() {
        [1, 1, 1] => digests.iter_mut().enumerate().for_each(read),
        _ => digests.par_iter_mut().enumerate().for_each(read),
    }
    Ok(())
}

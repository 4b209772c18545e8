//! The table of products that a kernel walks when it runs many of them in one launch.

use super::chain::{Product, vectors};
use super::format::GROUP_ROWS;
use crate::measure::backend::{Device, Memory, Slice};
use crate::measure::harness::Result;

/// As many as `kernels/decode.cu` has shared memory for.
const MAX_PRODUCTS: usize = 256;

/// The products of each launch, which all have their weights in one buffer.
pub fn by_launch(products: &[Product]) -> impl Iterator<Item = &[Product]> {
    products.chunk_by(|a, b| a.buffer == b.buffer).flat_map(|same| same.chunks(MAX_PRODUCTS))
}

/// A row is the kernels' `Product`. Its last four words are the kernel's own, which `own` gives in order.
pub fn upload(device: &dyn Device, products: &[Product], mut own: impl FnMut(&Product) -> [u32; 4]) -> Result<Slice> {
    let row = |product: &Product| {
        let (format, output) = (product.format, (product.output / GROUP_ROWS) as u32);
        [
            [format as u32, format.lane_bytes() as u32, product.lanes() as u32, product.groups() as u32],
            [vectors(product.offset), vectors(product.expert_bytes()), product.expert_choices(), output],
            [
                vectors(product.input.start),
                vectors(product.input.len()),
                vectors(product.columns),
                product.is_routed.into(),
            ],
            own(product),
        ]
    };
    let rows: Vec<_> = products.iter().map(row).collect();
    let table = device.alloc(Memory::Device, size_of_val(&rows[..]) as u64)?.whole();
    device.write(&table, bytemuck::cast_slice(&rows))?;
    Ok(table)
}

//! A chain with its weights on the device: the trial that decodes one token, and its oracle.

use std::rc::Rc;

use rayon::prelude::*;

use super::chain::{Chain, FIRST_INPUTS, Product, activation};
use super::format::{GROUP_ROWS, VECTOR_BYTES};
use super::weights::{generate, row_key};
use crate::measure::backend::{Batch, Device, Memory, Op, Slice};
use crate::measure::harness::{Checked, Nonces, Result, Trial, compare};
use crate::probes::memory::cpu::widest;
use crate::probes::memory::pattern::mix;

/// The weights are made and uploaded in pieces of at most this size.
pub const UPLOAD_BYTES: u64 = 64 << 20;

pub struct Loaded {
    pub chain: Chain,
    pub weights: Vec<Slice>,
    pub outputs: Slice,
    pub activations: Slice,
    first_input: Vec<u8>,
    /// For each product, and each expert that it holds.
    keyed_sums: Vec<Vec<Vec<u32>>>,
}

/// One way to launch a loaded chain.
pub struct Replay {
    pub loaded: Rc<Loaded>,
    /// Untimed work that comes before each token.
    pub before: Vec<Op>,
    /// Gives the work of the token of a nonce.
    pub launches: Box<dyn Fn(u32) -> Vec<Op>>,
}

fn upload(device: &dyn Device, product: &Product, seed: u32, to: &Slice, staged: &mut Vec<u8>) -> Result<Vec<u32>> {
    let (group_bytes, seed) = (product.group_bytes() as u64, u64::from(seed) << 32);
    let (piece_bytes, mut sums) = (UPLOAD_BYTES / group_bytes * group_bytes, vec![0u32; product.columns]);
    for offset in (0..to.bytes()).step_by(piece_bytes as usize) {
        let bytes = piece_bytes.min(to.bytes() - offset);
        staged.resize(staged.len().max(bytes as usize), 0);
        let piece = &mut staged[..bytes as usize];
        let added = generate(product, (offset / group_bytes) as usize * GROUP_ROWS, seed, piece);
        sums.iter_mut().zip(added).for_each(|(sum, added)| *sum = sum.wrapping_add(added));
        device.write(&to.part(offset, bytes), piece)?;
    }
    Ok(sums)
}

impl Loaded {
    pub fn new(device: &dyn Device, nonces: &Nonces, chain: Chain) -> Result<Self> {
        let alloc = |bytes: u64| Ok(device.alloc(Memory::Device, bytes)?.whole());
        let weights = chain.buffer_bytes.iter().copied().map(alloc).collect::<Result<Vec<_>>>()?;
        let (rows, seed, mut staged) = (chain.outputs as u64, nonces.next(), Vec::new());
        // The shader writes to a spare word at the end of the activations.
        let (outputs, activations) = (alloc(4 * rows)?, alloc(rows + (FIRST_INPUTS + VECTOR_BYTES) as u64)?);
        let first_input: Vec<_> = (0..FIRST_INPUTS as u32).map(|place| activation(mix(place), seed)).collect();
        device.write(&activations.part(rows, FIRST_INPUTS as u64), &first_input)?;
        let mut keyed_sums = Vec::new();
        for product in &chain.products {
            let bytes = product.expert_bytes();
            let experts = (0..product.experts.all.into())
                .map(|expert: u64| weights[product.buffer].part(product.offset + expert * bytes, bytes));
            keyed_sums.push(
                experts.map(|to| upload(device, product, nonces.next(), &to, &mut staged)).collect::<Result<_>>()?,
            );
        }
        Ok(Self { chain, weights, outputs, activations, first_input, keyed_sums })
    }

    /// Both sides of the check of one product, for each expert that it used. The input is worked out from the outputs of
    /// the step before, and not read back, so a product that did not wait for them fails.
    #[inline(always)]
    fn expected_and_found(&self, index: usize, outputs: &[u32], nonce: u32) -> Vec<(u32, u32)> {
        let product = &self.chain.products[index];
        let input: Vec<_> = match outputs.get(product.input.clone()) {
            Some(sums) => sums.iter().take(product.columns).map(|sum| activation(*sum, nonce)).collect(),
            None => self.first_input.clone(),
        };
        let used = &self.keyed_sums[index][product.first_expert(nonce) as usize..][..product.experts.used as usize];
        let mut sides = Vec::new();
        for (keyed_sum, rows) in used.iter().zip(outputs[product.output..].chunks(product.rows)) {
            let (mut expected, mut found) = (0u32, 0u32);
            for part in keyed_sum.chunks(input.len()) {
                for (sum, x) in part.iter().zip(&input) {
                    expected = expected.wrapping_add(sum.wrapping_mul(*x as i8 as u32));
                }
            }
            for (row, sum) in rows.iter().enumerate() {
                found = found.wrapping_add(sum.wrapping_mul(row_key(row)));
            }
            sides.push((expected, found));
        }
        sides
    }
}

impl Trial for Replay {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let Loaded { chain, outputs, activations, .. } = &*self.loaded;
        let mut before = self.before.clone();
        before.push(Op::Fill { to: outputs.clone(), word: nonce });
        before.push(Op::Fill { to: activations.part(0, chain.outputs as u64), word: 0 });
        Ok(Batch { before, timed: (self.launches)(nonce), after: Vec::new() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let (loaded, outputs) = (&*self.loaded, device.read(&self.loaded.outputs)?);
        let products = &loaded.chain.products;
        let sides = |index| {
            widest(
                #[inline(always)]
                || loaded.expected_and_found(index, &outputs, nonce),
            )
        };
        let (expected, found): (Vec<_>, Vec<_>) = (0..products.len())
            .into_par_iter()
            .map(|index| sides(index).into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
            .unzip();
        let proof = compare(expected, found, |mismatch| {
            let Product { format, rows, columns, .. } = products[mismatch.index];
            format!(
                "{} of the token's {} products are wrong. The first is product {}, of {rows} × {columns} {format} \
                 weights: its keyed sum is {:08x?}, and should be {:08x?}",
                mismatch.differing, mismatch.compared, mismatch.index, mismatch.found, mismatch.expected
            )
        })?;
        Ok(Checked::Right(proof))
    }
}

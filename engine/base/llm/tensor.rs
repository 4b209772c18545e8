//! A tensor as a header lists it, and what its name says about how a token uses it.

use std::collections::HashMap;

use super::Error;
use super::error::{Fault, damaged};

/// More layers than this are taken for damage. llama.cpp stops at 512.
pub(super) const MAX_LAYERS: u64 = 1024;
/// The same for the elements or bytes of a tensor and of a whole model, which keeps every sum far from overflow.
pub(super) const MAX_SIZE: u64 = 1 << 50;

#[derive(Debug, Clone)]
pub(super) struct Tensor {
    pub name: String,
    /// Outermost first, as PyTorch has it: `[experts, rows, columns]`.
    pub shape: Vec<u64>,
    pub encoding: &'static str,
    pub bytes: u64,
    /// The numbers of further experts that have a tensor just like it: see [`fold_experts`].
    pub twins: Vec<u64>,
}

impl Tensor {
    pub fn new(name: String, shape: Vec<u64>, encoding: &'static str, bytes: u64) -> Self {
        Self { name, shape, encoding, bytes, twins: Vec::new() }
    }

    /// How many tensors it stands for.
    pub fn copies(&self) -> u64 {
        1 + self.twins.len() as u64
    }

    pub fn elements(&self) -> u64 {
        elements(&self.shape)
    }

    pub fn is_vector(&self) -> bool {
        self.shape.iter().filter(|&&length| length > 1).count() <= 1
    }
}

/// What comes before an expert's number in a name, the number, and what comes after it.
pub(super) fn split_at_expert(name: &str) -> Option<(&str, u64, &str)> {
    let (before, rest) = name.split_once(".experts.")?;
    let (number, after) = rest.split_once('.')?;
    Some((before, number.parse().ok()?, after))
}

/// Keeps one of the tensors that differ only in their expert's number, since a checkpoint may have 300,000 of them.
pub(super) fn fold_experts(tensors: &[Tensor], place: impl Fn(&str) -> Place) -> Vec<Tensor> {
    let (mut kept, mut indices) = (Vec::<Tensor>::new(), HashMap::<_, usize>::new());
    for tensor in tensors {
        if let Some((before, expert, after)) = split_at_expert(&tensor.name) {
            let likeness = (before, after, &tensor.shape, tensor.encoding);
            if let Some(&first) = indices.get(&likeness) {
                kept[first].twins.push(expert);
                continue;
            } else if place(&tensor.name).expert == Some(expert) {
                indices.insert(likeness, kept.len());
            }
        }
        kept.push(tensor.clone());
    }
    kept
}

pub(super) fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &length| product.saturating_mul(length))
}

/// Refuses a shape that no model has.
pub(super) fn check_shape(name: &str, shape: &[u64]) -> Result<(), Fault> {
    if shape.iter().fold(1u64, |product, &length| product.saturating_mul(length.max(1))) > MAX_SIZE {
        damaged!("tensor `{name}` has the impossible shape {shape:?}");
    }
    Ok(())
}

/// Checks that a file holds all its tensors, apart from one another. `offsets` are theirs, from `data_start`.
pub(super) fn check_layout(
    tensors: &[Tensor],
    offsets: &[u64],
    data_start: u64,
    file: String,
    size: u64,
) -> Result<(), Fault> {
    let mut spans: Vec<_> = offsets.iter().zip(tensors).filter(|(_, tensor)| tensor.bytes > 0).collect();
    spans.sort_unstable_by_key(|(offset, _)| **offset);
    let mut end = 0;
    for (&offset, Tensor { name, bytes, .. }) in spans {
        if offset > MAX_SIZE {
            damaged!("tensor `{name}` has the impossible offset {offset}");
        } else if offset < end {
            damaged!("tensor `{name}` overlaps the one before it");
        }
        end = offset + bytes;
    }
    if end > 0 && data_start + end > size {
        return Err(Error::Incomplete { file, size, needed: data_start + end }.into());
    }
    Ok(())
}

/// The products of a layer, in the order in which they run. Those of one stage do not wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Q, K and V, or what a recurrent layer makes of its input.
    Input,
    /// What follows from those, such as the second half of a low-rank pair.
    Second,
    Third,
    /// MLA's values from its latents. The cache and the state are read just before this stage.
    Values,
    Output,
    Router,
    LatentDown,
    ExpertUp,
    ExpertDown,
    LatentUp,
    /// Gate and up of a dense network, or of the shared experts.
    Up,
    Down,
    /// What a few models add to the end of a layer.
    ExtraUp,
    ExtraDown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A matrix that multiplies a vector.
    Product(Stage),
    /// Read whole, but in no product: a norm, or a convolution's taps.
    Whole,
    /// The input embedding: one row is read, unless it is also the head.
    Embedding,
    /// Another table of which one row is read.
    Lookup,
    Head,
    /// Resident and never read, as part of what this names.
    Unread(&'static str),
    /// Its name is not known. If it is a vector it is read whole.
    Unnamed,
    /// Not understood, and so not counted as read.
    Unknown,
}

pub(super) const VISION: Role = Role::Unread("vision and audio");
pub(super) const DRAFT: Role = Role::Unread("multi-token prediction and draft heads");

/// Where a tensor belongs. Tensors with the same layer and module make one weight.
#[derive(Debug)]
pub(super) struct Place<'a> {
    pub layer: Option<u64>,
    /// Without the numbers of its layer and its expert: `attn_q`, `mlp.experts.up_proj`.
    pub module: String,
    /// What the tensor is to its module: `weight`, `bias`, `scales`.
    pub part: &'a str,
    /// Where each expert has tensors of its own.
    pub expert: Option<u64>,
    pub role: Role,
}

/// Whether `word` is one of the words of `list`.
pub(super) fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// The role of the first row that lists `module`.
pub(super) fn role_in(table: &[(Role, &str)], module: &str) -> Role {
    table.iter().find(|(_, modules)| among(module, modules)).map_or(Role::Unnamed, |row| row.0)
}

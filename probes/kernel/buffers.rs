//! A kernel's buffers on the device. The kernel gets a working copy of each. Beside that lie, for each set of inputs,
//! what the copy holds before a launch and what it must hold afterwards, guard words included.

use std::rc::Rc;

use super::compare::{Comparison, Layout, Rule};
use super::data;
use crate::base::model::{BufferArg, DataType, Fill, INPUT_SETS, KernelArg, Usage, UserKernel};
use crate::base::units::{KIB, format_bytes};
use crate::measure::backend::{Device, Language, Memory, Op, Slice};
use crate::measure::harness::{Result, Stop};

/// On each side of a CUDA buffer: a row of 16,384 floats.
pub const GUARD_BYTES: u64 = 64 * KIB;

/// All that a buffer's content follows from. Configurations that agree in it share the buffer.
#[derive(Debug, Clone, PartialEq)]
pub struct Recipe {
    pub name: String,
    pub data_type: DataType,
    pub arg: BufferArg,
    /// Its place among the kernel's buffers.
    place: usize,
    /// Whether its file's values are halved from each set of inputs to the next.
    is_scaled: bool,
    /// Whether a reference says what it must hold after a launch.
    pub is_compared: bool,
}

fn is_random(buffer: &BufferArg) -> bool {
    !buffer.fixed && matches!(buffer.fill, Some(Fill::Uniform { .. } | Fill::Normal { .. }))
}

impl Recipe {
    pub fn all(kernel: &UserKernel) -> Vec<Self> {
        // Halving keeps the order, the signs and the zeros of data whose structure the kernel may depend on.
        let scales_files = !kernel.buffers().any(|(_, buffer)| is_random(buffer) && buffer.usage != Usage::Scratch);
        let recipe = |(place, (KernelArg { name, data_type, .. }, arg)): (usize, (&KernelArg, &BufferArg))| Self {
            name: name.clone(),
            data_type: *data_type,
            arg: arg.clone(),
            place,
            is_scaled: scales_files && data_type.is_float() && !arg.fixed && matches!(arg.fill, Some(Fill::File(_))),
            is_compared: arg.is_output() && kernel.reference.is_some(),
        };
        kernel.buffers().enumerate().map(recipe).collect()
    }

    fn varies(&self) -> bool {
        self.is_scaled || is_random(&self.arg)
    }

    /// How many arrays of its size lie beside the working copies.
    pub fn stored_arrays(&self) -> u64 {
        let before = if self.varies() { INPUT_SETS } else { usize::from(self.arg.fill.is_some() || !self.is_compared) };
        (before + if self.is_compared { INPUT_SETS } else { 0 }) as u64
    }

    pub fn content(&self, seed: u64, set: usize) -> std::result::Result<Vec<u8>, String> {
        let set = if self.varies() { set } else { 0 };
        let seed = fastrand::Rng::with_seed(seed ^ ((self.place * INPUT_SETS + set) as u64) << 48).u64(..);
        data::content(self.data_type, &self.arg, seed, if self.is_scaled { 0.5f64.powi(set as i32) } else { 1.0 })
    }

    /// What fills its guards, and an output before a launch. It is a NaN in every float type, so that a float which is
    /// read from there spoils the result. It differs between buffers, so that copying one's guard to another's shows.
    pub fn poison(&self, set: usize) -> u32 {
        let set = if self.varies() || self.arg.fill.is_none() && self.is_compared { set } else { 0 };
        let index = (self.place + 5 * set) as u32;
        match self.data_type.is_float() {
            // No half is all ones, which is the NaN that arithmetic gives; and as an f64 it is a signalling one.
            true => 0x7ff0_7ff0 | (index % 8) << 16 | (index % 15),
            false => 0x0101_0101 * (0x81 + index * 29 % 120),
        }
    }
}

pub struct StoredBuffer {
    pub recipe: Recipe,
    pub layout: Layout,
    pub working: Vec<Slice>,
    /// For each set. Empty for an output that is poisoned.
    pub before: Vec<Slice>,
    pub after: Vec<Slice>,
}

impl StoredBuffer {
    fn new(device: &dyn Device, recipe: Recipe, seed: u64, copies: usize) -> Result<Self> {
        let guard_bytes = if device.language() == Language::Ptx { GUARD_BYTES } else { 0 };
        let layout = Layout { data_type: recipe.data_type, count: recipe.arg.count(), guard_bytes };
        if layout.whole_bytes() > device.max_buffer_bytes() {
            let [own, most] = [layout.data_bytes(), device.max_buffer_bytes()].map(format_bytes);
            return Err(Stop::Unsupported(format!(
                "{} takes {own}, and a buffer holds {most} at most here",
                recipe.name
            )));
        }
        let arrays = |count: usize| -> Result<Vec<Slice>> {
            (0..count).map(|_| Ok(device.alloc(Memory::Device, layout.whole_bytes())?.whole())).collect()
        };
        let compared = if recipe.is_compared { INPUT_SETS } else { 0 };
        let (before, after) = (arrays(recipe.stored_arrays() as usize - compared)?, arrays(compared)?);
        let mut stored = Self { layout, working: arrays(copies)?, before, after, recipe };
        for (set, array) in stored.before.iter().enumerate() {
            let content = stored.recipe.arg.fill.as_ref().map(|_| stored.recipe.content(seed, set));
            stored.upload(device, array, set, content.transpose().map_err(Stop::Failed)?.unwrap_or_default())?;
        }
        stored.before = stored.before.iter().cycle().take(INPUT_SETS).cloned().collect();
        if stored.after.is_empty() {
            stored.after.clone_from(&stored.before);
        }
        Ok(stored)
    }

    /// Gives one of its arrays these elements, and the set's poison around them.
    pub fn upload(&self, device: &dyn Device, array: &Slice, set: usize, mut elements: Vec<u8>) -> Result<()> {
        let word = self.recipe.poison(set);
        device.run(vec![Op::Fill { to: array.clone(), word }])?;
        if !elements.is_empty() {
            elements.extend(&word.to_le_bytes()[(elements.len() + 3) % 4 + 1..]);
            device.write(&self.layout.data(array), &elements)?;
        }
        Ok(())
    }

    /// Readies a working copy for a launch.
    pub fn reset(&self, copy: usize, set: usize) -> Op {
        let to = self.working[copy].clone();
        match self.before.get(set) {
            Some(from) => Op::Copy { from: from.clone(), to },
            None => Op::Fill { to, word: self.recipe.poison(set) },
        }
    }

    pub fn comparison(&self, found: &Slice, expected: &Slice, rule: Rule) -> Comparison {
        Comparison { found: found.clone(), expected: expected.clone(), layout: self.layout, rule }
    }

    /// `y[3, 17]`, and `y[-1]` for an index outside it.
    pub fn element_name(&self, index: i64) -> String {
        let mut rest = index.unsigned_abs();
        let mut places = Vec::from_iter(self.recipe.arg.shape.iter().rev().map(|side| {
            let place = rest % side;
            rest /= side;
            place.to_string()
        }));
        places.reverse();
        let is_inside = (0..self.layout.count as i64).contains(&index);
        format!("{}[{}]", self.recipe.name, if is_inside { places.join(", ") } else { index.to_string() })
    }
}

/// The buffers of the last configuration, so that the next makes only those that differ.
#[derive(Default)]
pub struct BufferCache(Vec<Rc<StoredBuffer>>);

impl BufferCache {
    pub fn get(
        &mut self,
        device: &dyn Device,
        kernel: &UserKernel,
        seed: u64,
        copies: usize,
    ) -> Result<Vec<Rc<StoredBuffer>>> {
        let recipes = Recipe::all(kernel);
        self.0.retain(|stored| recipes.contains(&stored.recipe) && stored.working.len() == copies);
        let get = |recipe: Recipe| {
            if let Some(known) = self.0.iter().find(|stored| stored.recipe == recipe) {
                return Ok(known.clone());
            }
            let made = Rc::new(StoredBuffer::new(device, recipe, seed, copies)?);
            self.0.push(made.clone());
            Ok(made)
        };
        recipes.into_iter().map(get).collect()
    }
}

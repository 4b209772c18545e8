//! One checked launch of a library's products. Each has weights and an output of its own, so that every one is checked,
//! and none finds its weights in the cache because the last one read them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use super::operands::{BLOCK, Data, Line, element};
use super::oracle::{Oracle, line_of};
use super::shapes::Shape;
use crate::base::units::MIB;
use crate::measure::backend::{Algorithm, Batch, Device, Element, Gemm, GemmOperand, Kernel, Launch, Memory, Op, Role};
use crate::measure::backend::{Slice, scale_offset};
use crate::measure::harness::{Checked, Harness, Mismatch, Result, Trial, compare};
use crate::probes::mma::caveat;
use crate::probes::mma::format::Format;

/// What NVIDIA recommends for Hopper and later.
pub const WORKSPACE_BYTES: u64 = 32 * MIB;
pub const MAX_PRODUCTS: u64 = 16;
/// A launch has about this many operations for each unit: 5 ms of bf16 on an H100.
const OPERATIONS_PER_UNIT: f64 = 3e10;
/// Poisoning and checking take a sixth as long as the products, at less power, and under a power cap that would buy the
/// timed ones a higher clock. So sustained work does the products this many more times before each poisoning, untimed.
const LOAD_PASSES: usize = 7;
const THREADS: u32 = 256;
/// With any other bits set too, it is a NaN in every float type, and as an integer larger than any sum.
const POISON: u32 = 0x7fc0_7fc0;
/// Decide the order of the lines in the input, and in the weights.
const ORDER_SEEDS: [u32; 2] = [0x1234_5678, 0x9e37_79b9];

pub static KERNELS: LazyLock<[Kernel; 5]> = LazyLock::new(|| {
    let kernel = |name| Kernel::of_ptx(format!("gemm_{name}"), vec![crate::ptx!("gemm")]);
    ["operand", "check_f16", "check_bf16", "check_f32", "check_i32"].map(kernel)
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Problem {
    pub format: Format,
    pub data: Data,
    pub shape: Shape,
}

/// An oracle, with its lines and its bounds on the device.
struct Uploaded {
    oracle: Oracle,
    lines: [Slice; 2],
    bounds: Slice,
}

/// The device's memory for all problems of a step. It holds the operands of one at a time.
pub struct Arena<'a> {
    harness: &'a Harness<'a>,
    space: Slice,
    holds: Cell<Option<Problem>>,
    workspace: Slice,
    /// The nonce plus the number of right elements, and the first row that has a wrong one.
    tally: Slice,
    /// By K, for the format and the data that were last asked for.
    oracles: RefCell<HashMap<(Format, Data, u32), Rc<Uploaded>>>,
}

#[derive(Clone)]
pub struct Products<'a> {
    arena: &'a Arena<'a>,
    pub problem: Problem,
    uploaded: Rc<Uploaded>,
    gemms: Vec<Gemm>,
    load_passes: usize,
}

fn upload(device: &dyn Device, bytes: &[u8]) -> Result<Slice> {
    let slice = device.alloc(Memory::Device, bytes.len() as u64)?.whole();
    device.write(&slice, bytes)?;
    Ok(slice)
}

/// The scales of a whole operand, as the library wants them.
fn tiled_scales(lines: &[Line], rows: u32, seed: u32) -> Vec<u8> {
    let blocks = lines[0].values.len().div_ceil(BLOCK);
    let mut tiled = vec![0; rows.next_multiple_of(128) as usize * blocks.next_multiple_of(4)];
    for row in 0..rows {
        for (block, scale) in lines[line_of(row, seed)].scales.iter().enumerate() {
            tiled[scale_offset(row as usize, block, blocks)] = *scale;
        }
    }
    tiled
}

impl<'a> Arena<'a> {
    pub fn new(harness: &'a Harness<'a>, bytes: u64) -> Result<Self> {
        let alloc = |bytes| harness.device().alloc(Memory::Device, bytes).map(|buffer| buffer.whole());
        let (holds, oracles) = Default::default();
        Ok(Self { harness, space: alloc(bytes)?, holds, workspace: alloc(WORKSPACE_BYTES)?, tally: alloc(8)?, oracles })
    }

    pub fn bytes(&self) -> u64 {
        self.space.bytes()
    }

    fn oracle(&self, Problem { format, data, shape: Shape([.., depth]) }: Problem) -> Result<Rc<Uploaded>> {
        let (device, mut known) = (self.harness.device(), self.oracles.borrow_mut());
        known.retain(|key, _| (key.0, key.1) == (format, data));
        if let Some(uploaded) = known.get(&(format, data, depth)) {
            return Ok(uploaded.clone());
        }
        let oracle = Oracle::new(format, data, depth, self.harness.job.seed);
        let side =
            |at: usize| upload(device, &Vec::from_iter(oracle.lines[at].iter().flat_map(|line| line.bytes.clone())));
        let (lines, bounds) = ([side(0)?, side(1)?], upload(device, bytemuck::cast_slice(&oracle.bounds))?);
        Ok(known.entry((format, data, depth)).or_insert(Rc::new(Uploaded { oracle, lines, bounds })).clone())
    }

    /// One product of the problem must fit. They have no algorithm yet.
    pub fn products(&self, problem: Problem) -> Result<Products<'_>> {
        let (Problem { format, shape, .. }, uploaded) = (problem, self.oracle(problem)?);
        let wanted = f64::from(self.harness.info().units.unwrap_or(1)) * OPERATIONS_PER_UNIT / shape.operations();
        let counts = (1..=(wanted.ceil() as u64).min(MAX_PRODUCTS)).rev();
        let count = counts.into_iter().find(|count| shape.space(format, *count) <= self.bytes()).unwrap_or(1);
        let scales = |side: usize| {
            let tiled = || tiled_scales(&uploaded.oracle.lines[side], shape.0[side], ORDER_SEEDS[side]);
            (format == Format::Nvfp4).then(|| upload(self.harness.device(), &tiled())).transpose()
        };
        let (scales, [input, weights, output]) = ([scales(0)?, scales(1)?], shape.bytes(format));
        let gemm = |index: u64| {
            let start = shape.space(format, index);
            Gemm {
                operand: element(format),
                shape: shape.0,
                input: GemmOperand { values: self.space.part(0, input), scales: scales[0].clone() },
                weights: GemmOperand { values: self.space.part(start, weights), scales: scales[1].clone() },
                output: self.space.part(start + shape.strides(format)[1], output),
                workspace: self.workspace.clone(),
                algorithm: Algorithm::default(),
            }
        };
        Ok(Products { arena: self, problem, gemms: (0..count).map(gemm).collect(), uploaded, load_passes: 0 })
    }
}

impl Products<'_> {
    /// Up to `most`, the likeliest first.
    pub fn algorithms(&self, most: usize) -> Result<Vec<Algorithm>> {
        Ok(self.arena.harness.device().matrix_library()?.algorithms(&self.gemms[0], most)?)
    }

    pub fn algorithm(&self) -> Algorithm {
        self.gemms[0].algorithm
    }

    pub fn with(mut self, algorithm: Algorithm) -> Self {
        self.gemms.iter_mut().for_each(|gemm| gemm.algorithm = algorithm);
        self
    }

    pub fn sustained(self) -> Self {
        Self { load_passes: LOAD_PASSES, ..self }
    }

    fn write_operand(&self, side: usize, operand: &GemmOperand) -> Op {
        let rows = self.problem.shape.0[side];
        let launch = Launch::linear(&KERNELS[0], rows, THREADS)
            .with_buffers([(Role::Output, &operand.values), (Role::Input, &self.uploaded.lines[side])]);
        Op::Launch(launch.with_scalars([(operand.values.bytes() / u64::from(rows) / 16) as u32, ORDER_SEEDS[side]]))
    }

    fn check_output(&self, gemm: &Gemm) -> Op {
        let ([m, n, _], output) = (gemm.shape, gemm.operand.product());
        let kernel = match output {
            Element::F16 => &KERNELS[1],
            Element::Bf16 => &KERNELS[2],
            Element::F32 => &KERNELS[3],
            _ => &KERNELS[4],
        };
        let buffers =
            [(Role::Input, &gemm.output), (Role::Input, &self.uploaded.bounds), (Role::Report, &self.arena.tally)];
        let launch = Launch::linear(kernel, m, THREADS).with_buffers(buffers);
        Op::Launch(launch.with_scalars([n, (output.row_bytes(n) / 16) as u32]).with_scalars(ORDER_SEEDS))
    }
}

impl Trial for Products<'_> {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let fill = |to: Slice, word| Op::Fill { to, word };
        let mut before = vec![fill(self.arena.tally.part(0, 4), nonce), fill(self.arena.tally.part(4, 4), u32::MAX)];
        if self.arena.holds.replace(Some(self.problem)) != Some(self.problem) {
            before.push(self.write_operand(0, &self.gemms[0].input));
            before.extend(self.gemms.iter().map(|gemm| self.write_operand(1, &gemm.weights)));
        }
        let timed = Vec::from_iter(self.gemms.iter().map(|gemm| Op::Gemm(Box::new(gemm.clone()))));
        before.extend((0..self.load_passes).flat_map(|_| timed.clone()));
        before.extend(self.gemms.iter().map(|gemm| fill(gemm.output.clone(), nonce | POISON)));
        Ok(Batch { before, timed, after: self.gemms.iter().map(|gemm| self.check_output(gemm)).collect() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let (Problem { format, data, shape }, found) = (self.problem, device.read(&self.arena.tally)?);
        let elements = u64::from(shape.0[0]) * u64::from(shape.0[1]) * self.gemms.len() as u64;
        let all_right = nonce.wrapping_add(elements as u32);
        let describe = |_: Mismatch<u32>| {
            let what = if data == Data::Integers || format == Format::Int8 {
                "the exact sum"
            } else {
                "within the error bound"
            };
            let first = if found[1] == u32::MAX { String::new() } else { format!(", the first in row {}", found[1]) };
            let caveat = caveat(device.info());
            format!(
                "{} of {elements} elements of {shape} are not {what}{first}{caveat}",
                all_right.wrapping_sub(found[0])
            )
        };
        compare([all_right, u32::MAX], found.iter().copied(), describe).map(Checked::Right)
    }

    fn timed_share(&self) -> f64 {
        1.0 / (1 + self.load_passes) as f64
    }

    fn work(&self) -> f64 {
        self.problem.shape.operations() * self.gemms.len() as f64
    }
}

//! The comparison of two buffers on the device, which gives how many elements differ and the first of them.

use std::sync::LazyLock;

use crate::base::model::{DataType, Tolerance};
use crate::measure::backend::{Device, Kernel, KernelSource, Launch, Memory, Op, Role, Shader, Slice, Wgsl};
use crate::measure::harness::{Result, Stop};

pub const VECTOR_BYTES: u64 = 16;
const THREADS: u32 = 256;
/// Each thread takes about this many vectors, until the grid is as long as a row of Vulkan's may be.
const VECTORS_PER_THREAD: u32 = 8;
const MAX_BLOCKS: u32 = 1 << 15;
/// Of each comparison's report. Vulkan may bind a buffer only at such an offset.
const SLOT_BYTES: u64 = 256;

fn kernel(name: &str, prefix: &str, has_ptx: bool) -> Kernel {
    let wgsl = Wgsl::built_in(&[prefix, include_str!("../../shaders/compare.wgsl")], "compare");
    let ptx = Vec::from_iter(has_ptx.then(|| crate::ptx!("compare")));
    Kernel::new(KernelSource { name: name.into(), ptx, shader: Some(Shader::Wgsl(wgsl)), ..KernelSource::default() })
}

pub static COMPARE: LazyLock<Kernel> = LazyLock::new(|| kernel("compare", "alias Wide = f32;\n", true));
/// Only some Vulkan devices compile it.
static COMPARE_F64: LazyLock<Kernel> =
    LazyLock::new(|| kernel("compare_f64", "enable wgpu_f64;\nalias Wide = f64;\n", false));

/// Where a buffer's elements lie among the guard words that surround them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layout {
    pub data_type: DataType,
    pub count: u64,
    /// Before the elements, and again after them.
    pub guard_bytes: u64,
}

impl Layout {
    pub fn data_bytes(self) -> u64 {
        self.count * self.data_type.bytes() as u64
    }

    pub fn whole_bytes(self) -> u64 {
        self.data_bytes().next_multiple_of(VECTOR_BYTES) + 2 * self.guard_bytes
    }

    /// The elements, in whole words.
    pub fn data(self, whole: &Slice) -> Slice {
        whole.part(self.guard_bytes, self.data_bytes().next_multiple_of(4))
    }

    fn guard_elements(self) -> u64 {
        self.guard_bytes / self.data_type.bytes() as u64
    }

    /// The bits of the element at `index`, which may lie in a guard.
    pub fn read(self, device: &dyn Device, whole: &Slice, index: i64) -> Result<u64> {
        let size = self.data_type.bytes() as u64;
        let offset = self.guard_elements().saturating_add_signed(index) * size;
        let words = device.read(&whole.part(offset - offset % 8, 8))?;
        Ok((u64::from(words[1]) << 32 | u64::from(words[0])) >> (offset % 8 * 8) & u64::MAX >> (64 - 8 * size))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    SameBits,
    Within(Tolerance),
    /// As `Within`, and a NaN fails even against itself.
    Strictly(Tolerance),
}

#[derive(Clone)]
pub struct Comparison {
    pub found: Slice,
    pub expected: Slice,
    pub layout: Layout,
    /// For the elements. What surrounds them must have the same bits.
    pub rule: Rule,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Differing {
    pub count: u64,
    /// An index into the elements, which is negative or too great for one that is outside.
    pub first: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Differences {
    pub inside: Option<Differing>,
    pub outside: Option<Differing>,
}

impl Comparison {
    /// A plain read of all of `whole`, which leaves it in the cache as far as it fits, and evicts what was there.
    pub fn reading(whole: &Slice) -> Self {
        let layout = Layout { data_type: DataType::U64, count: 0, guard_bytes: 0 };
        Self { found: whole.clone(), expected: whole.clone(), layout, rule: Rule::SameBits }
    }

    fn vectors(&self) -> u32 {
        (self.found.bytes() / VECTOR_BYTES) as u32
    }

    fn blocks(&self) -> u32 {
        self.vectors().div_ceil(THREADS * VECTORS_PER_THREAD).min(MAX_BLOCKS)
    }

    fn launch(&self, report: &Slice) -> Op {
        let (data_type, count) = (self.layout.data_type, self.layout.count as u32);
        let (kind, tolerance) = match (self.rule, data_type) {
            (Rule::SameBits, _) => (0, Tolerance::default()),
            (Rule::Within(tolerance) | Rule::Strictly(tolerance), DataType::F16) => (2, tolerance),
            (Rule::Within(tolerance) | Rule::Strictly(tolerance), DataType::Bf16) => (3, tolerance),
            (Rule::Within(tolerance) | Rule::Strictly(tolerance), DataType::F32) => (4, tolerance),
            (Rule::Within(tolerance) | Rule::Strictly(tolerance), DataType::F64) => (5, tolerance),
            (Rule::Within(tolerance) | Rule::Strictly(tolerance), integer) => (integer.is_signed().into(), tolerance),
        };
        // Only a shader has no guards.
        let kernel = if kind == 5 && self.layout.guard_bytes == 0 { &COMPARE_F64 } else { &COMPARE };
        let (first, is_strict) = (self.layout.guard_elements() as u32, matches!(self.rule, Rule::Strictly(_)));
        let launch = Launch::linear(kernel, self.blocks(), THREADS)
            .with_buffers([(Role::Input, &self.found), (Role::Input, &self.expected), (Role::Report, report)])
            .with_scalars([self.vectors(), first, count, kind, data_type.bytes() as u32, is_strict.into()])
            .with_scalars([tolerance.rel as f32, tolerance.abs as f32]);
        Op::Launch(launch)
    }
}

/// Room for the reports of several comparisons, which one read fetches.
pub struct Reports(Slice);

impl Reports {
    pub fn new(device: &dyn Device, comparisons: usize) -> Result<Self> {
        Ok(Self(device.alloc(Memory::Device, SLOT_BYTES * comparisons.max(1) as u64)?.whole()))
    }

    pub fn ops(&self, comparisons: &[Comparison]) -> Vec<Op> {
        let launches = comparisons.iter().zip(0..).map(|(it, at)| it.launch(&self.0.part(at * SLOT_BYTES, SLOT_BYTES)));
        [Op::Fill { to: self.0.clone(), word: 0 }].into_iter().chain(launches).collect()
    }

    /// Once the [`Self::ops`] of the same comparisons have run.
    pub fn read(&self, device: &dyn Device, comparisons: &[Comparison]) -> Result<Vec<Differences>> {
        let words = device.read(&self.0)?;
        let read = |(comparison, report): (&Comparison, &[u32])| {
            if report[4] != comparison.blocks() {
                return Err(Stop::Wrong("the comparison on the device did not run to its end".into()));
            }
            let first = |at: usize| i64::from(!report[at + 1]) - comparison.layout.guard_elements() as i64;
            let kind = |at: usize| (report[at] > 0).then(|| Differing { count: report[at].into(), first: first(at) });
            // A shader cannot write outside its binding, and may fill the rest of its last word with anything.
            Ok(Differences { inside: kind(0), outside: kind(2).filter(|_| comparison.layout.guard_bytes > 0) })
        };
        comparisons.iter().zip(words.chunks(SLOT_BYTES as usize / 4)).map(read).collect()
    }

    /// Runs `before` and then the comparisons.
    pub fn run(&self, device: &dyn Device, before: Vec<Op>, comparisons: &[Comparison]) -> Result<Vec<Differences>> {
        device.run([before, self.ops(comparisons)].concat())?;
        self.read(device, comparisons)
    }
}

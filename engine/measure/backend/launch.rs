//! One launch of a kernel: its grid, its blocks, its shared memory, and its typed arguments in order.

use half::{bf16, f16};

use super::{Error, Kernel, Result, Slice};
use crate::base::model::DataType;

/// What a launch does with a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    /// The result of the work. An injected fault damages this.
    Output,
    /// Also written, but with facts about the work, such as checksums of the inputs or timestamps.
    Report,
}

/// An argument that is passed by value. Each is made from its Rust type with `into`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F16(f16),
    Bf16(bf16),
    F32(f32),
    F64(f64),
}

macro_rules! scalar_types {
    ($($variant:ident($type:ty)),*) => {
        $(impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        })*

        impl Scalar {
            /// Its bytes as they lie in memory, padded with zeros, and how many of them are its own.
            pub(super) fn to_bytes(self) -> ([u8; 8], usize) {
                match self {
                    $(Self::$variant(value) => padded(value.to_ne_bytes()),)*
                }
            }
        }
    };
}

scalar_types!(
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F16(f16),
    Bf16(bf16),
    F32(f32),
    F64(f64)
);

impl Scalar {
    /// The value of this type whose bits are the low ones of `bits`.
    pub fn of_bits(data_type: DataType, bits: u64) -> Self {
        match data_type {
            DataType::U8 => Self::U8(bits as u8),
            DataType::I8 => Self::I8(bits as i8),
            DataType::U16 => Self::U16(bits as u16),
            DataType::I16 => Self::I16(bits as i16),
            DataType::U32 => Self::U32(bits as u32),
            DataType::I32 => Self::I32(bits as i32),
            DataType::U64 => Self::U64(bits),
            DataType::I64 => Self::I64(bits as i64),
            DataType::F16 => Self::F16(f16::from_bits(bits as u16)),
            DataType::Bf16 => Self::Bf16(bf16::from_bits(bits as u16)),
            DataType::F32 => Self::F32(f32::from_bits(bits as u32)),
            DataType::F64 => Self::F64(f64::from_bits(bits)),
        }
    }
}

fn padded<const N: usize>(own: [u8; N]) -> ([u8; 8], usize) {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&own);
    (bytes, N)
}

#[derive(Clone)]
pub enum Arg {
    Buffer(Role, Slice),
    Scalar(Scalar),
}

/// The blocks of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grid {
    /// This many, in a shape that the backend chooses. Vulkan promises only 65,535 in a row, so a shader may get
    /// several rows, with spare blocks in the last.
    Linear(u32),
    /// Exactly this many in x, y and z.
    Exact([u32; 3]),
}

impl Grid {
    /// In x, y and z, on a device whose rows have room for any count.
    pub fn dimensions(self) -> [u32; 3] {
        match self {
            Self::Linear(blocks) => [blocks, 1, 1],
            Self::Exact(dimensions) => dimensions,
        }
    }
}

/// CUDA passes `args` as the kernel's parameters. A shader gets the buffers as bindings 0, 1, … of group 0, and the
/// scalars as the members of its immediate struct, where those under 32 bits are widened to `u32`, `i32` or `f32`.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Kernel,
    pub grid: Grid,
    /// The threads of a block in x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// Whether its blocks wait for each other, and so must all run at once. Only CUDA can promise that: it refuses the
    /// launch if they cannot.
    pub is_cooperative: bool,
    args: Vec<Arg>,
    /// Which of `args` is the amount of work, if any is.
    work_arg: Option<usize>,
}

impl Launch {
    /// A launch with no arguments yet. The methods that follow each add some, in the kernel's order.
    pub fn new(kernel: &Kernel, grid: Grid, block: [u32; 3]) -> Self {
        Self {
            kernel: kernel.clone(),
            grid,
            block,
            shared_bytes: 0,
            is_cooperative: false,
            args: Vec::new(),
            work_arg: None,
        }
    }

    /// [`Self::new`] in one dimension.
    pub fn linear(kernel: &Kernel, blocks: u32, threads: u32) -> Self {
        Self::new(kernel, Grid::Linear(blocks), [threads, 1, 1])
    }

    pub fn with_buffers<'a>(mut self, buffers: impl IntoIterator<Item = (Role, &'a Slice)>) -> Self {
        self.args.extend(buffers.into_iter().map(|(role, slice)| Arg::Buffer(role, slice.clone())));
        self
    }

    pub fn with_scalars(mut self, scalars: impl IntoIterator<Item = impl Into<Scalar>>) -> Self {
        self.args.extend(scalars.into_iter().map(|scalar| Arg::Scalar(scalar.into())));
        self
    }

    /// Adds the `u32` that says how much work to do, in elements or iterations. The `half_work` fault halves it.
    pub fn with_work(self, amount: u32) -> Self {
        Self { work_arg: Some(self.args.len()), ..self }.with_scalars([amount])
    }

    pub fn args(&self) -> &[Arg] {
        &self.args
    }

    pub fn buffers(&self) -> impl Iterator<Item = (Role, &Slice)> {
        self.args.iter().filter_map(|arg| if let Arg::Buffer(role, slice) = arg { Some((*role, slice)) } else { None })
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.args.iter().filter_map(|arg| if let Arg::Scalar(scalar) = arg { Some(*scalar) } else { None })
    }

    /// For a CPU kernel: the buffer at this place among the buffers.
    pub fn buffer(&self, index: usize) -> Result<&Slice> {
        let found = self.buffers().nth(index).map(|(_, slice)| slice);
        found.ok_or_else(|| Error::Failed(format!("{} was launched without its buffer {index}", self.kernel.name)))
    }

    /// For a CPU kernel: the first `N` scalars, which must be `u32`.
    pub fn words<const N: usize>(&self) -> Result<[u32; N]> {
        let (mut words, mut scalars) = ([0; N], self.scalars());
        for word in &mut words {
            let Some(Scalar::U32(value)) = scalars.next() else {
                return Err(Error::Failed(format!("the first {N} scalars of {} must be u32", self.kernel.name)));
            };
            *word = value;
        }
        Ok(words)
    }

    /// Halves the amount of work. Where no argument gives that, it halves the grid's longest side, or failing that the
    /// block's.
    pub(super) fn halve(&mut self) {
        if let Some(Arg::Scalar(Scalar::U32(amount))) = self.work_arg.map(|at| &mut self.args[at]) {
            return *amount /= 2;
        }
        let grid = match &mut self.grid {
            Grid::Linear(blocks) => std::slice::from_mut(blocks),
            Grid::Exact(dimensions) => dimensions,
        };
        let longest = [grid, &mut self.block].into_iter().filter_map(|sides| sides.iter_mut().max());
        longest.filter(|side| **side > 1).take(1).for_each(|side| *side /= 2);
    }
}

//! Every matrix kernel, and the shape of the product that each of its workers computes.

use std::sync::LazyLock;

use super::format::Format;
use crate::measure::backend::{Element, Kernel, KernelSource, Matrices, Shader, ShaderFeature};
use crate::ptx;

/// In the order in which they are measured: for each format, the first that a device has is its fastest.
pub const INSTRUCTIONS: [&str; 4] = ["wgmma", "mma.sync", "cooperative_matrix", "fma"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instruction {
    Wgmma,
    MmaSync,
    /// With its M, N and K.
    Cooperative([usize; 3]),
    Fma,
}

pub struct Variant {
    pub format: Format,
    pub instruction: Instruction,
    /// Whether half of A is zeros, in the pattern that the instruction can skip.
    pub is_sparse: bool,
    pub kernel: Kernel,
}

/// One pass of one worker: `tiles` of A by `tiles` of B, over `steps` along K, all of it `repeats` times.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// M, N and K of one instruction. A sparse K counts the zeros too.
    pub tile: [usize; 3],
    pub tiles: [usize; 2],
    pub steps: usize,
    pub repeats: usize,
}

impl Shape {
    pub fn rows(&self) -> usize {
        self.tile[0] * self.tiles[0]
    }

    pub fn columns(&self) -> usize {
        self.tile[1] * self.tiles[1]
    }

    pub fn depth(&self) -> usize {
        self.tile[2] * self.steps
    }

    /// A multiply-add is two.
    pub fn operations(&self) -> u64 {
        (2 * self.rows() * self.columns() * self.depth() * self.repeats) as u64
    }
}

impl Instruction {
    pub fn name(self) -> &'static str {
        INSTRUCTIONS[match self {
            Self::Wgmma => 0,
            Self::MmaSync => 1,
            Self::Cooperative(_) => 2,
            Self::Fma => 3,
        }]
    }
}

impl Variant {
    /// How many places along K each stored operand of A stands for.
    fn span(&self) -> usize {
        1 + usize::from(self.is_sparse)
    }

    /// How many places along K share a scale.
    pub fn scale_block(&self) -> Option<usize> {
        self.format.scale_block().map(|block| block * self.span())
    }

    /// From sm_90 to sm_110 the compiler converts sparse fp8 to fp16, which overflows the registers.
    pub fn spills_on(&self, sm: u32) -> bool {
        self.is_sparse
            && (self.instruction, self.format) == (Instruction::MmaSync, Format::Fp8)
            && (90..120).contains(&sm)
    }

    /// These are the constants of the kernels' sources.
    pub fn shape(&self) -> Shape {
        let fragment = [16, 8, self.span() * 256 / self.format.bits()];
        match self.instruction {
            Instruction::Wgmma if self.is_sparse => Shape { tile: fragment, tiles: [1, 32], steps: 2, repeats: 2 },
            Instruction::Wgmma => Shape { tile: fragment, tiles: [1, 32], steps: 4, repeats: 1 },
            Instruction::MmaSync => Shape { tile: fragment, tiles: [2, 4], steps: 2, repeats: 1 },
            Instruction::Cooperative(tile) => Shape { tile, tiles: [2, 2], steps: 2, repeats: 1 },
            Instruction::Fma => Shape { tile: [32, 1, 1], tiles: [4, 4], steps: 2, repeats: 16 },
        }
    }
}

macro_rules! cuda {
    ($instruction:ident, $format:ident, $name:literal, $($module:literal),+) => {
        Variant {
            format: Format::$format,
            instruction: Instruction::$instruction,
            is_sparse: false,
            kernel: Kernel::of_ptx($name, vec![$(ptx!($module)),+]),
        }
    };
}

macro_rules! sparse {
    ($($variant:tt)*) => {
        Variant { is_sparse: true, ..cuda!($($variant)*) }
    };
}

macro_rules! spirv {
    ($name:expr, $needs:expr) => {
        Shader::spirv(include_bytes!(concat!("../../shaders/spirv/", $name, ".spv")), $needs)
    };
}

macro_rules! cooperative {
    ($format:ident, $name:literal, $operand:ident, $sum:ident, $m:literal, $n:literal, $k:literal) => {
        Variant {
            format: Format::$format,
            instruction: Instruction::Cooperative([$m, $n, $k]),
            is_sparse: false,
            kernel: Kernel::of_shader(
                concat!($name, "_", $m, "x", $n, "x", $k),
                spirv!(
                    concat!($name, "_", $m, "x", $n, "x", $k),
                    &[ShaderFeature::Matrices(Matrices {
                        shape: [$m, $n, $k],
                        operand: Element::$operand,
                        accumulator: Element::$sum
                    })]
                ),
            ),
        }
    };
}

macro_rules! fma {
    ($format:ident, $name:literal, $needs:expr) => {
        Variant {
            format: Format::$format,
            instruction: Instruction::Fma,
            is_sparse: false,
            kernel: Kernel::new(KernelSource {
                name: $name.into(),
                ptx: vec![ptx!("fma")],
                image: None,
                shader: Some(spirv!($name, $needs)),
                cpu: None,
            }),
        }
    };
}

/// Of one format and instruction, the largest shape comes first.
pub static VARIANTS: LazyLock<[Variant; 45]> = LazyLock::new(|| {
    [
        cuda!(Wgmma, Fp16, "wgmma_fp16", "wgmma"),
        cuda!(Wgmma, Bf16, "wgmma_bf16", "wgmma"),
        cuda!(Wgmma, Tf32, "wgmma_tf32", "wgmma"),
        cuda!(Wgmma, Fp8, "wgmma_fp8", "wgmma"),
        cuda!(Wgmma, Int8, "wgmma_int8", "wgmma"),
        cuda!(MmaSync, Fp16, "mma_fp16", "mma_sm80", "mma_sm75"),
        cuda!(MmaSync, Bf16, "mma_bf16", "mma_sm80"),
        cuda!(MmaSync, Tf32, "mma_tf32", "mma_sm80"),
        cuda!(MmaSync, Fp8, "mma_fp8", "mma_sm89"),
        cuda!(MmaSync, Int8, "mma_int8", "mma_sm80", "mma_sm75"),
        cuda!(MmaSync, Int4, "mma_int4", "mma_sm80"),
        cuda!(MmaSync, Fp6, "mma_fp6", "mma_sm120a", "mma_sm121a"),
        cuda!(MmaSync, Fp4, "mma_fp4", "mma_sm120a", "mma_sm121a"),
        cuda!(MmaSync, Mxfp4, "mma_mxfp4", "mma_sm120a", "mma_sm121a"),
        cuda!(MmaSync, Nvfp4, "mma_nvfp4", "mma_sm120a", "mma_sm121a"),
        sparse!(Wgmma, Fp16, "wgmma_sparse_fp16", "wgmma_sparse"),
        sparse!(Wgmma, Bf16, "wgmma_sparse_bf16", "wgmma_sparse"),
        sparse!(Wgmma, Tf32, "wgmma_sparse_tf32", "wgmma_sparse"),
        sparse!(Wgmma, Fp8, "wgmma_sparse_fp8", "wgmma_sparse"),
        sparse!(Wgmma, Int8, "wgmma_sparse_int8", "wgmma_sparse"),
        sparse!(MmaSync, Fp16, "mma_sparse_fp16", "mma_sparse_sm100", "mma_sparse_sm80"),
        sparse!(MmaSync, Bf16, "mma_sparse_bf16", "mma_sparse_sm100", "mma_sparse_sm80"),
        sparse!(MmaSync, Tf32, "mma_sparse_tf32", "mma_sparse_sm100", "mma_sparse_sm80"),
        sparse!(MmaSync, Fp8, "mma_sparse_fp8", "mma_sparse_sm100", "mma_sparse_sm89"),
        sparse!(MmaSync, Int8, "mma_sparse_int8", "mma_sparse_sm100", "mma_sparse_sm80"),
        sparse!(MmaSync, Int4, "mma_sparse_int4", "mma_sparse_sm100", "mma_sparse_sm80"),
        sparse!(MmaSync, Fp4, "mma_sparse_fp4", "mma_sparse_sm120a", "mma_sparse_sm121a"),
        sparse!(MmaSync, Mxfp4, "mma_sparse_mxfp4", "mma_sparse_sm120a", "mma_sparse_sm121a"),
        sparse!(MmaSync, Nvfp4, "mma_sparse_nvfp4", "mma_sparse_sm120a", "mma_sparse_sm121a"),
        cooperative!(Fp16, "fp16", F16, F32, 16, 16, 16),
        cooperative!(Fp16, "fp16", F16, F32, 8, 16, 16),
        cooperative!(Fp16, "fp16", F16, F32, 8, 8, 16),
        cooperative!(Fp16, "fp16", F16, F32, 8, 8, 8),
        cooperative!(Bf16, "bf16", Bf16, F32, 16, 16, 16),
        cooperative!(Bf16, "bf16", Bf16, F32, 8, 16, 16),
        cooperative!(Bf16, "bf16", Bf16, F32, 8, 8, 16),
        cooperative!(Fp8, "fp8", E4m3, F32, 16, 16, 32),
        cooperative!(Fp8, "fp8", E4m3, F32, 16, 16, 16),
        cooperative!(Int8, "int8", I8, I32, 16, 16, 32),
        cooperative!(Int8, "int8", I8, I32, 16, 16, 16),
        cooperative!(Int8, "int8", I8, I32, 8, 16, 32),
        cooperative!(Int8, "int8", I8, I32, 8, 8, 32),
        cooperative!(Int8, "int8", I8, I32, 8, 8, 8),
        fma!(Fp32, "fma_fp32", &[]),
        fma!(Fp64, "fma_fp64", &[ShaderFeature::Float64]),
    ]
});

pub fn all() -> Vec<&'static Kernel> {
    VARIANTS.iter().map(|variant| &variant.kernel).collect()
}

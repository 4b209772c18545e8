//! The work of a `kernel` entry: the user's own kernel in one configuration, with its arguments and its reference.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Backend, DataType, Program};

/// The launches of a kernel take turns among this many sets of inputs. With two, the answer of the launch before last
/// would always be right.
pub const INPUT_SETS: usize = 3;

/// The number formats that `flops` may be counted in. They are `mma`'s.
pub const FLOP_FORMATS: [&str; 10] = ["fp16", "bf16", "tf32", "fp8", "int8", "fp4", "mxfp4", "nvfp4", "fp32", "fp64"];

/// What to do after a wrong answer from a user's kernel.
pub const WRONG_KERNEL_ADVICE: &str = "Look first at the kernel, then at the reference and the tolerance. \"echolock \
                                       selftest\" tells whether the device is to blame.";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UserKernel {
    pub code: KernelCode,
    pub launch: LaunchShape,
    /// Macros, or WGSL overrides. The reference gets them too.
    pub defines: BTreeMap<String, String>,
    pub args: Vec<KernelArg>,
    pub reference: Option<Reference>,
    /// What one launch moves, and what it computes.
    pub bytes: Option<u64>,
    pub flops: Option<Flops>,
}

/// One kernel in one source file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelCode {
    /// A key of the entry's [`Sources`].
    pub file: Utf8PathBuf,
    pub entry: String,
    #[serde(flatten)]
    pub build: BuildOptions,
}

/// How a `.cu` file is compiled.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildOptions {
    /// Without one: NVRTC, and nvcc for what that cannot compile.
    pub compiler: Option<Compiler>,
    pub flags: Vec<String>,
    pub include_dirs: Vec<Utf8PathBuf>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Compiler {
    Nvrtc,
    Nvcc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Cuda,
    Ptx,
    Cubin,
    Wgsl,
}

impl SourceKind {
    /// By the file's extension.
    pub fn of(file: &Utf8Path) -> Option<Self> {
        match file.extension()?.to_lowercase().as_str() {
            "cu" | "cuh" => Some(Self::Cuda),
            "ptx" => Some(Self::Ptx),
            "cubin" => Some(Self::Cubin),
            "wgsl" => Some(Self::Wgsl),
            _ => None,
        }
    }

    pub fn backend(self) -> Backend {
        if self == Self::Wgsl { Backend::Wgpu } else { Backend::Cuda }
    }
}

impl KernelCode {
    pub fn kind(&self) -> SourceKind {
        SourceKind::of(&self.file).unwrap_or(SourceKind::Cuda)
    }

    /// As a message names it: `scale in scale.cu`.
    pub fn title(&self) -> String {
        format!("{} in {}", self.entry, self.file.file_name().unwrap_or_default())
    }
}

/// Every file that an entry's kernels are compiled from, as it was when the plan was read.
pub type Sources = BTreeMap<Utf8PathBuf, SourceFile>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceFile {
    Text(String),
    Base64(String),
}

impl SourceFile {
    pub fn binary(bytes: &[u8]) -> Self {
        Self::Base64(BASE64_STANDARD.encode(bytes))
    }

    /// Empty if a manifest's Base64 is damaged, which then does not load.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(text) => text.as_bytes().into(),
            Self::Base64(text) => BASE64_STANDARD.decode(text).unwrap_or_default().into(),
        }
    }

    /// `sha256 9f86d081884c`.
    pub fn identity(&self) -> String {
        format!("sha256 {}", crate::base::units::hex(&Sha256::digest(self.bytes())[..6]))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LaunchShape {
    pub grid: [u32; 3],
    /// A shader fixes its own.
    pub block: Option<[u32; 3]>,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelArg {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: DataType,
    #[serde(flatten)]
    pub kind: ArgKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArgKind {
    /// Its bits.
    Scalar(u64),
    Buffer(BufferArg),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BufferArg {
    /// In C order.
    pub shape: Vec<u64>,
    #[serde(rename = "use")]
    pub usage: Usage,
    /// What it holds before a launch. Without one it is poisoned.
    pub fill: Option<Fill>,
    /// Whether it holds the same in every launch.
    pub fixed: bool,
    pub tolerance: Tolerance,
}

impl BufferArg {
    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn is_output(&self) -> bool {
        matches!(self.usage, Usage::Out | Usage::Both)
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Usage {
    In,
    Out,
    Both,
    /// The kernel may leave anything in it.
    Scratch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// An integer may equal `max`.
    Uniform {
        min: f64,
        max: f64,
    },
    Normal {
        mean: f64,
        sd: f64,
    },
    /// The bits of every element.
    Constant(u64),
    /// In NumPy's `.npy` format.
    File(Utf8PathBuf),
}

/// An element passes if it is within `abs + rel × |expected|` of the expected value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub rel: f64,
    pub abs: f64,
}

impl std::fmt::Display for Tolerance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rel={:?} abs={:?}", self.rel, self.abs)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    /// It takes the same arguments, on the same device.
    Kernel {
        code: KernelCode,
        launch: LaunchShape,
        /// The plan gives it no launch of its own, so a grid that is too small for the kernel is so for it too.
        #[serde(default)]
        shares_launch: bool,
    },
    /// It reads and writes `.npy` files.
    Program(Program),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flops {
    pub count: f64,
    /// One of [`FLOP_FORMATS`], whose measured rate is the roof.
    pub format: String,
}

impl UserKernel {
    pub fn buffers(&self) -> impl Iterator<Item = (&KernelArg, &BufferArg)> {
        self.args.iter().filter_map(|arg| if let ArgKind::Buffer(own) = &arg.kind { Some((arg, own)) } else { None })
    }

    pub fn scalars(&self) -> impl Iterator<Item = (&KernelArg, u64)> {
        self.args.iter().filter_map(|arg| if let ArgKind::Scalar(bits) = arg.kind { Some((arg, bits)) } else { None })
    }

    /// Its own code, and its reference's if that is a kernel.
    pub fn codes(&self) -> impl Iterator<Item = &KernelCode> {
        let reference = if let Some(Reference::Kernel { code, .. }) = &self.reference { Some(code) } else { None };
        std::iter::once(&self.code).chain(reference)
    }

    pub fn data_files(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.buffers().filter_map(|(_, own)| if let Some(Fill::File(path)) = &own.fill { Some(path) } else { None })
    }

    pub fn data_files_mut(&mut self) -> impl Iterator<Item = &mut Utf8PathBuf> {
        self.args.iter_mut().filter_map(|arg| match &mut arg.kind {
            ArgKind::Buffer(BufferArg { fill: Some(Fill::File(path)), .. }) => Some(path),
            _ => None,
        })
    }

    /// The bytes of each buffer.
    pub fn buffer_bytes(&self) -> impl Iterator<Item = u64> {
        self.buffers().map(|(arg, own)| own.count() * arg.data_type.bytes() as u64)
    }
}

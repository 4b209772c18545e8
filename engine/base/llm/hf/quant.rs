//! The ways in which a matrix can be stored, and the bytes that each takes.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::super::error::{Fault, unsupported};
use super::super::ggml::GgmlType;
use super::super::tensor::among;

/// The inputs that share a scale in AWQ and GPTQ, unless a config says otherwise.
const USUAL_GROUP: u64 = 128;

/// A way to store a model's matrices. It is parsed from `fp8`, `nvfp4`, `mxfp4`, `awq`, `gptq` or a ggml type such as
/// `q4_k` or `bf16`, in upper or lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quant(pub(super) Scheme);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    /// Every tensor in one type that is not quantised.
    Plain(GgmlType),
    /// As `llama-quantize --pure` does it: every matrix but the routers, which stay in f32 with the vectors.
    Ggml(GgmlType),
    /// This and those below store the layers' matrices, and leave the rest in the model's own type.
    /// It has a scale for each block of 128 by 128, or else one for the matrix.
    Fp8 {
        blocks: bool,
    },
    Nvfp4,
    Mxfp4,
    Awq {
        bits: u64,
        group: u64,
    },
    Gptq {
        bits: u64,
        group: u64,
    },
}

impl FromStr for Quant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let name = match lower.as_str() {
            "fp8" => return Ok(Self(Scheme::Fp8 { blocks: true })),
            "nvfp4" => return Ok(Self(Scheme::Nvfp4)),
            "mxfp4" => return Ok(Self(Scheme::Mxfp4)),
            "awq" => return Ok(Self(Scheme::Awq { bits: 4, group: USUAL_GROUP })),
            "gptq" => return Ok(Self(Scheme::Gptq { bits: 4, group: USUAL_GROUP })),
            "bfloat16" => "bf16",
            "float16" | "fp16" => "f16",
            "float32" | "fp32" => "f32",
            other => other,
        };
        let base =
            name.rsplit_once('_').filter(|(_, size)| among(size, "s m l xl")).and_then(|it| GgmlType::named(it.0));
        match (GgmlType::named(name), base) {
            (Some(kind), _) if kind.block_values > 1 => Ok(Self(Scheme::Ggml(kind))),
            (Some(kind), _) if among(kind.name, "F32 F16 BF16") => Ok(Self(Scheme::Plain(kind))),
            (_, Some(base)) => Err(format!(
                "`{text}` is a mix of types that differs from file to file. Use `{}`, which is a little smaller, or \
                 read such a file's own header with `hf:OWNER/REPO:{}`",
                base.name.to_ascii_lowercase(),
                name.to_ascii_uppercase()
            )),
            _ => Err(format!(
                "`{text}` is not a quantisation. Use bf16, f16, fp8, nvfp4, mxfp4, awq, gptq, or a ggml type such as \
                 q8_0 or q4_k"
            )),
        }
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0.name())
    }
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain(kind) | Self::Ggml(kind) => kind.name,
            Self::Fp8 { .. } => "FP8",
            Self::Nvfp4 => "NVFP4",
            Self::Mxfp4 => "MXFP4",
            Self::Awq { .. } => "AWQ",
            Self::Gptq { .. } => "GPTQ",
        }
    }

    /// The scheme that a `quantization_config` describes.
    pub fn declared(given: &Value, bits: Option<u64>) -> Result<Self, Fault> {
        let method = given["quant_method"].as_str().unwrap_or_default();
        // GPTQ writes -1 for one group a row.
        let group =
            given["group_size"].as_i64().map_or(USUAL_GROUP, |size| if size > 0 { size as u64 } else { u64::MAX });
        let detail = given["quant_algo"].as_str().or(given["format"].as_str()).unwrap_or_default().to_ascii_lowercase();
        Ok(match (method, detail.as_str(), bits) {
            ("fp8", ..) | (_, "fp8" | "float-quantized", _) => {
                Self::Fp8 { blocks: given["weight_block_size"].is_array() }
            }
            ("mxfp4", ..) | (_, "mxfp4-pack-quantized", _) => Self::Mxfp4,
            (_, "nvfp4" | "nvfp4-pack-quantized", _) => Self::Nvfp4,
            ("awq", _, Some(bits)) => Self::Awq { bits, group },
            ("gptq", _, Some(bits)) => Self::Gptq { bits, group },
            _ => unsupported!(
                "its quantisation (`{method}`) cannot be sized from the config alone. Name the model's folder or \
                 `hf:OWNER/REPO`, or choose a quantisation"
            ),
        })
    }

    /// The type and the bytes of one matrix, with its scales.
    pub fn matrix(self, rows: u64, columns: u64) -> (&'static str, u64) {
        let packed = |bits: u64| (rows * columns * bits).div_ceil(8);
        // An f16 scale and a packed zero point for each group.
        let grouped = |bits, group| packed(bits) + (rows * columns.div_ceil(group) * (16 + bits)).div_ceil(8);
        let bytes = match self {
            Self::Ggml(kind) if !columns.is_multiple_of(kind.block_values) => {
                return Self::Ggml(fallback(kind, columns)).matrix(rows, columns);
            }
            Self::Plain(kind) | Self::Ggml(kind) => rows * kind.bytes(columns),
            Self::Fp8 { blocks } => packed(8) + 4 * if blocks { rows.div_ceil(128) * columns.div_ceil(128) } else { 1 },
            // An fp8 scale for each 16 values, and two in f32 for the matrix and its input.
            Self::Nvfp4 => packed(4) + rows * columns.div_ceil(16) + 8,
            Self::Mxfp4 => packed(4) + rows * columns.div_ceil(32),
            Self::Awq { bits, group } => grouped(bits, group),
            // It also has the group of each input, in 32 bits.
            Self::Gptq { bits, group } => grouped(bits, group) + 4 * columns,
        };
        (self.name(), bytes)
    }
}

pub fn ggml(name: &str) -> GgmlType {
    GgmlType::named(name).expect("a ggml type")
}

/// The type that `llama-quantize` takes for rows that are not whole blocks of `kind`.
fn fallback(kind: GgmlType, columns: u64) -> GgmlType {
    ggml(match kind.name {
        _ if !columns.is_multiple_of(32) => "F16",
        "Q4_K" => "Q5_0",
        "Q5_K" => "Q5_1",
        "Q6_K" | "Q8_K" => "Q8_0",
        name if name.starts_with("IQ") => "IQ4_NL",
        _ => "Q4_0",
    })
}

//! The ways in which a matrix can be stored, and the bytes that each takes.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::super::error::{Fault, unsupported};
use super::super::ggml::GgmlType;
use super::super::packing::INTEGERS;
use super::super::tensor::among;
use super::mix::Mix;

/// The inputs that share a scale in AWQ and GPTQ, unless a config says otherwise.
const USUAL_GROUP: u64 = 128;

/// A way to store a model's matrices. It is parsed from `fp8`, `nvfp4`, `mxfp4`, `awq`, `gptq`, one of llama.cpp's
/// mixes such as `Q4_K_M`, or a ggml type such as `q4_k` or `bf16`, in upper or lower case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quant(pub(super) Scheme);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    /// Every tensor in one type that is not quantised.
    Plain(GgmlType),
    /// As `llama-quantize --pure` does it: every matrix but the routers, which stay in f32 with the vectors.
    Ggml(GgmlType),
    /// The same matrices, each in the type that `llama-quantize` chooses for it.
    Mix(Mix),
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
    /// compressed-tensors' integers, which have zero points only if they are not symmetric.
    Integers {
        bits: u64,
        group: u64,
        symmetric: bool,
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
        if let Some(mix) = Mix::named(name) {
            return Ok(Self(Scheme::Mix(mix)));
        }
        let is_published = name.starts_with("ud-")
            || name.starts_with('q') && name.contains("_k_")
            || among(name, "iq2_m iq3_xs iq3_m");
        match GgmlType::named(name) {
            Some(kind) if kind.block_values > 1 => Ok(Self(Scheme::Ggml(kind))),
            Some(kind) if among(kind.name, "F32 F16 BF16") => Ok(Self(Scheme::Plain(kind))),
            _ if is_published => Err(format!(
                "echolock has no rule for the types that `{text}` mixes. Read such a file's own header with \
                 `hf:OWNER/REPO:{}`, or use a near mix such as Q2_K, Q3_K_M or Q4_K_M",
                name.to_ascii_uppercase()
            )),
            _ => Err(format!(
                "`{text}` is not a quantisation. Use bf16, f16, fp8, nvfp4, mxfp4, awq, gptq, or one of llama.cpp's \
                 such as Q4_K_M or Q8_0"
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
            Self::Mix(mix) => mix.name,
            Self::Fp8 { .. } => "FP8",
            Self::Nvfp4 => "NVFP4",
            Self::Mxfp4 => "MXFP4",
            Self::Awq { .. } => "AWQ",
            Self::Gptq { .. } => "GPTQ",
            Self::Integers { bits, .. } => INTEGERS[bits as usize - 1],
        }
    }

    /// The scheme that a `quantization_config` describes.
    pub fn declared(given: &Value, bits: Option<u64>) -> Result<Self, Fault> {
        let method = given["quant_method"].as_str().unwrap_or_default();
        // GPTQ writes -1 for one group a row.
        let group =
            given["group_size"].as_i64().map_or(USUAL_GROUP, |size| if size > 0 { size as u64 } else { u64::MAX });
        let detail = given["quant_algo"].as_str().or(given["format"].as_str()).unwrap_or_default().to_ascii_lowercase();
        let weights = given["config_groups"].as_object().and_then(|groups| groups.values().next());
        let weights = weights.map_or(&Value::Null, |group| &group["weights"]);
        Ok(match (method, detail.as_str(), bits) {
            ("fp8", ..) | (_, "fp8" | "float-quantized", _) => {
                Self::Fp8 { blocks: given["weight_block_size"].is_array() || weights["strategy"] == "block" }
            }
            ("mxfp4", ..) | (_, "mxfp4-pack-quantized", _) => Self::Mxfp4,
            (_, "nvfp4" | "w4a16_nvfp4" | "nvfp4-pack-quantized", _) => Self::Nvfp4,
            ("awq", _, Some(bits)) => Self::Awq { bits, group },
            ("gptq", _, Some(bits)) => Self::Gptq { bits, group },
            (_, "pack-quantized" | "int-quantized", Some(bits)) => Self::Integers {
                bits,
                group: weights["group_size"].as_u64().filter(|size| *size > 0).unwrap_or(u64::MAX),
                symmetric: weights["symmetric"] != false,
            },
            _ => unsupported!(
                "its quantisation (`{}`) cannot be sized from the config alone. Name the model's folder or \
                 `hf:OWNER/REPO`, or choose a quantisation",
                format!("{method} {detail}").trim()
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
            Self::Mix(mix) => return Self::Ggml(ggml(mix.base)).matrix(rows, columns),
            Self::Plain(kind) | Self::Ggml(kind) => rows * kind.bytes(columns),
            Self::Fp8 { blocks } => packed(8) + 4 * if blocks { rows.div_ceil(128) * columns.div_ceil(128) } else { 1 },
            // An fp8 scale for each 16 values, and two in f32 for the matrix and its input.
            Self::Nvfp4 => packed(4) + rows * columns.div_ceil(16) + 8,
            Self::Mxfp4 => packed(4) + rows * columns.div_ceil(32),
            Self::Awq { bits, group } => grouped(bits, group),
            // It also has the group of each input, in 32 bits.
            Self::Gptq { bits, group } => grouped(bits, group) + 4 * columns,
            // The matrix's shape is saved too, in 16 bytes.
            Self::Integers { bits, group, symmetric: false } => grouped(bits, group) + 16,
            Self::Integers { bits, group, .. } => packed(bits) + 2 * rows * columns.div_ceil(group) + 16,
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

//! The matrix that a module's tensors stand for. safetensors has no quantised types, so each scheme packs its values
//! into integers, beside tensors of scales. Bytes never depend on this file; shapes and FLOPs do.

use super::tensor::{Tensor, among};

/// The parts that hold a matrix's values. The others are its bias, scales, zero points and indices.
const VALUES: [&str; 5] = ["qweight", "weight_packed", "blocks", "weight", ""];

/// By their bits, from 1.
pub(super) const INTEGERS: [&str; 8] = ["INT1", "INT2", "INT3", "INT4", "INT5", "INT6", "INT7", "INT8"];

/// What only config.json tells of a packing.
#[derive(Debug, Default)]
pub(super) struct Packing {
    /// Of each value that is packed into a 32-bit integer: from 1 to 8.
    pub bits: Option<u64>,
}

pub(super) struct Unpacked {
    pub shape: Vec<u64>,
    pub encoding: &'static str,
    /// False if `shape` is only the stored one.
    pub known: bool,
    /// Of its bias, and of whatever else is no part of the packing.
    pub other_parameters: u64,
}

/// `parts` is not empty.
pub(super) fn unpack(parts: &[(&str, &Tensor)], packing: &Packing) -> Unpacked {
    let part = |name: &str| parts.iter().find(|part| part.0 == name).copied();
    let largest = || *parts.iter().max_by_key(|(name, tensor)| (*name != "bias", tensor.bytes)).expect("a part");
    let (name, values) = VALUES.into_iter().find_map(part).unwrap_or_else(largest);
    let scales = ["weight_scale", "scales", "scale"].into_iter().find_map(part).map(|part| part.1);
    let unpacked = match (name, values.encoding) {
        ("qweight", "I32") => scales.and_then(|scales| awq_or_gptq(values, scales, part("qzeros"), packing)),
        // The last two dimensions are blocks, and the 16 bytes of each.
        ("blocks", "U8") => match &values.shape[..] {
            [outer @ .., blocks, bytes] => Some(([outer, &[blocks * bytes * 2]].concat(), "MXFP4")),
            _ => None,
        },
        (_, "U8") => scales.and_then(|scales| in_bytes(values, scales)),
        (_, "I8") if scales.is_some_and(|scales| scales.encoding == "F8_E8M0") => {
            scales.and_then(|scales| in_bytes(values, scales))
        }
        ("weight_packed", "I32") => {
            packing.bits.and_then(|bits| Some((widened(values, 32, bits)?, *INTEGERS.get(bits as usize - 1)?)))
        }
        (_, "I16" | "I32" | "U16" | "U32") => None,
        (_, "F8_E4M3" | "F8_E5M2") if parts.len() > 1 => Some((values.shape.clone(), "FP8")),
        (_, stored) => Some((values.shape.clone(), stored)),
    };
    let quantised = !among(values.encoding, "F64 F32 F16 BF16");
    let others = parts.iter().filter(|(other, _)| *other != name && (*other == "bias" || !quantised));
    let known = unpacked.is_some();
    let (shape, encoding) = unpacked.unwrap_or_else(|| (values.shape.clone(), values.encoding));
    Unpacked { shape, encoding, known, other_parameters: others.map(|(_, tensor)| tensor.elements()).sum() }
}

/// The shape of values that have `bits` each, and are packed along the rows into elements of `stored_bits`.
fn widened(values: &Tensor, stored_bits: u64, bits: u64) -> Option<Vec<u64>> {
    let (last, outer) = values.shape.split_last()?;
    Some([outer, &[(last * stored_bits).checked_div(bits)?]].concat())
}

/// Values that are packed into bytes. The type of their scales, and how many bytes share one, tell which kind.
fn in_bytes(values: &Tensor, scales: &Tensor) -> Option<(Vec<u64>, &'static str)> {
    let bytes_per_scale = values.elements().checked_div(scales.elements())?;
    match (scales.encoding, bytes_per_scale, &values.shape[..], &scales.shape[..]) {
        ("F8_E4M3", ..) => Some((widened(values, 8, 4)?, "NVFP4")),
        ("U8" | "F8_E8M0", 16, ..) => Some((widened(values, 8, 4)?, "MXFP4")),
        ("U8" | "F8_E8M0", 24, ..) => Some((widened(values, 8, 6)?, "MXFP6")),
        // ModelOpt's AWQ puts two rows into one.
        ("F32", _, &[half, columns], &[rows, _]) if rows == 2 * half => Some((vec![rows, columns], "AWQ")),
        _ => None,
    }
}

/// GPTQ packs along the inputs, `[inputs / n, outputs]`, and AWQ along the outputs, `[inputs, outputs / n]`. The scales
/// of both are `[groups, outputs]`, and their zero points `[groups, outputs / n]`.
fn awq_or_gptq(
    values: &Tensor,
    scales: &Tensor,
    zeros: Option<(&str, &Tensor)>,
    packing: &Packing,
) -> Option<(Vec<u64>, &'static str)> {
    let (&[outer, inner], &[groups, outputs]) = (&values.shape[..], &scales.shape[..]) else { return None };
    if inner == outputs {
        // A mixed model gives each module its own bits, so the zero points know better than the config.
        let by_zeros = zeros.and_then(|(_, zeros)| (zeros.shape.last()? * 32).checked_div(outputs));
        Some((vec![outputs, (outer * 32).checked_div(by_zeros.or(packing.bits)?)?], "GPTQ"))
    } else if outer == groups {
        // AWQ's "gemv" form has the outputs first in both.
        Some((vec![outer, (inner * 32).checked_div(packing.bits?)?], "AWQ"))
    } else {
        Some((vec![outputs, outer], "AWQ"))
    }
}

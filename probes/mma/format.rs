//! The number formats, and the bits of a small integer in each.

use half::{bf16, f16};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Fp16,
    Bf16,
    Tf32,
    Fp8,
    Int8,
    /// E3M2, one to a byte.
    Fp6,
    /// E2M1, one to a byte.
    Fp4,
    /// E2M1, two to a byte, with a power of two to scale each 32.
    Mxfp4,
    /// E2M1, two to a byte, with an E4M3 to scale each 16.
    Nvfp4,
    Fp32,
    Fp64,
    /// Packed like the block-scaled formats, so it tests their packing on devices that lack them.
    Int4,
}

pub const NAMES: [&str; 12] =
    ["fp16", "bf16", "tf32", "fp8", "int8", "fp6", "fp4", "mxfp4", "nvfp4", "fp32", "fp64", "int4"];

/// The bits of `value` as a float with fields of these widths. The float must hold it exactly.
fn minifloat(value: i32, exponent_bits: u32, mantissa_bits: u32) -> u64 {
    let magnitude = u64::from(value.unsigned_abs());
    let Some(power) = magnitude.checked_ilog2() else { return 0 };
    let exponent = u64::from(power) + (1 << (exponent_bits - 1)) - 1;
    let mantissa = (magnitude - (1 << power)) << mantissa_bits >> power;
    (u64::from(value < 0) << exponent_bits | exponent) << mantissa_bits | mantissa
}

impl Format {
    pub const ALL: [Self; 12] = {
        use Format::*;
        [Fp16, Bf16, Tf32, Fp8, Int8, Fp6, Fp4, Mxfp4, Nvfp4, Fp32, Fp64, Int4]
    };

    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    /// The room that one operand takes.
    pub const fn bits(self) -> usize {
        match self {
            Self::Mxfp4 | Self::Nvfp4 | Self::Int4 => 4,
            Self::Fp8 | Self::Int8 | Self::Fp6 | Self::Fp4 => 8,
            Self::Fp16 | Self::Bf16 => 16,
            Self::Tf32 | Self::Fp32 => 32,
            Self::Fp64 => 64,
        }
    }

    pub fn encode(self, value: i32) -> u64 {
        match self {
            Self::Fp16 => f16::from_f32(value as f32).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            Self::Tf32 | Self::Fp32 => (value as f32).to_bits().into(),
            Self::Fp64 => f64::from(value).to_bits(),
            Self::Fp8 => minifloat(value, 4, 3),
            // `kind::f8f6f4` wants six bits at the low end of their byte, and four in its centre.
            Self::Fp6 => minifloat(value, 3, 2),
            Self::Fp4 => minifloat(value, 2, 1) << 2,
            Self::Mxfp4 | Self::Nvfp4 => minifloat(value, 2, 1),
            Self::Int8 => value as u64 & 0xff,
            Self::Int4 => value as u64 & 0xf,
        }
    }

    /// The operands along K that one four-way choice of a sparse pattern covers. Its unit is an operand, but a pair of
    /// 4-bit ones, and half of a tf32.
    pub fn sparse_chunk(self) -> usize {
        4 * self.bits().clamp(8, 16) / self.bits()
    }

    /// How many operands along K share a scale, in a dense product.
    pub fn scale_block(self) -> Option<usize> {
        match self {
            Self::Mxfp4 => Some(32),
            Self::Nvfp4 => Some(16),
            _ => None,
        }
    }

    pub fn encode_scale(self, scale: i32) -> u8 {
        (if self == Self::Mxfp4 { minifloat(scale, 8, 0) } else { minifloat(scale, 4, 3) }) as u8
    }

    /// Every partial sum stays under this, and so is exact. Hopper and Ada add fp8 products with 13 bits of mantissa.
    /// The narrower formats are held to that too, since their adder has not been measured.
    pub fn exact_below(self) -> i64 {
        match self {
            Self::Fp8 | Self::Fp6 | Self::Fp4 | Self::Mxfp4 | Self::Nvfp4 => 1 << 13,
            _ => 1 << 22,
        }
    }

    /// An accumulator as the word that a kernel digests.
    pub fn sum_word(self, sum: i64) -> u32 {
        match self {
            Self::Int8 | Self::Int4 => sum as u32,
            Self::Fp64 => {
                let bits = (sum as f64).to_bits();
                ((bits >> 32) as u32).wrapping_add(bits as u32)
            }
            _ => (sum as f32).to_bits(),
        }
    }

    pub fn is_blackwell(self) -> bool {
        matches!(self, Self::Fp6 | Self::Fp4 | Self::Mxfp4 | Self::Nvfp4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected bits are those of the OCP microscaling and FP8 specifications.
    #[test]
    fn small_integers_have_the_specified_bits() {
        let bits = |format: Format| [-2, -1, 0, 1, 2, 3].map(|value| format.encode(value));
        assert_eq!(bits(Format::Fp8), [0xc0, 0xb8, 0, 0x38, 0x40, 0x44]);
        assert_eq!(bits(Format::Nvfp4), [0b1100, 0b1010, 0, 0b0010, 0b0100, 0b0101]);
        assert_eq!(bits(Format::Fp6), [0b11_0000, 0b10_1100, 0, 0b00_1100, 0b01_0000, 0b01_0010]);
        assert_eq!(bits(Format::Fp4), [0x30, 0x28, 0, 0x08, 0x10, 0x14]);
        assert_eq!(bits(Format::Int4), [0xe, 0xf, 0, 1, 2, 3]);
        assert_eq!([1, 2].map(|scale| Format::Mxfp4.encode_scale(scale)), [127, 128]);
        assert_eq!([1, 2].map(|scale| Format::Nvfp4.encode_scale(scale)), [0x38, 0x40]);
    }

    #[test]
    fn each_format_has_its_own_name() {
        assert!(Format::ALL.iter().all(|format| format!("{format:?}").to_lowercase() == format.name()));
    }
}

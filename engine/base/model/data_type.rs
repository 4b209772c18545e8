//! The types of a kernel's arguments, and the bits of a number in each.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::base::units::arithmetic::Number;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DataType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl DataType {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub fn is_signed(self) -> bool {
        !matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The bits of `number`, in the low bytes. A float is rounded, and an integer wraps.
    pub fn encode(self, number: Number) -> u64 {
        match (self, number) {
            (Self::F16, _) => f16::from_f64(number.as_f64()).to_bits().into(),
            (Self::Bf16, _) => bf16::from_f64(number.as_f64()).to_bits().into(),
            (Self::F32, _) => (number.as_f64() as f32).to_bits().into(),
            (Self::F64, _) => number.as_f64().to_bits(),
            (_, Number::Int(whole)) => whole as u64 & u64::MAX >> (64 - 8 * self.bytes()),
            (_, Number::Float(real)) => self.encode(Number::Int(real as i128)),
        }
    }

    /// Ignores the bytes above its own.
    pub fn decode(self, bits: u64) -> Number {
        let spare = 64 - 8 * self.bytes();
        match self {
            Self::F16 => Number::Float(f16::from_bits(bits as u16).into()),
            Self::Bf16 => Number::Float(bf16::from_bits(bits as u16).into()),
            Self::F32 => Number::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Number::Float(f64::from_bits(bits)),
            _ if self.is_signed() => Number::Int(((bits << spare) as i64 >> spare).into()),
            _ => Number::Int((bits << spare >> spare).into()),
        }
    }

    /// [`Self::encode`], unless the number is outside the type's range, or has a fraction and the type has none.
    pub fn checked_encode(self, number: Number) -> Result<u64, String> {
        let bits = self.encode(number);
        let fits = match self.decode(bits) {
            Number::Float(kept) => kept.is_finite() || !number.as_f64().is_finite(),
            Number::Int(kept) => number.whole() == Some(kept),
        };
        if fits { Ok(bits) } else { Err(format!("{self} cannot hold {number}")) }
    }

    /// With as many digits as tell it from its neighbours.
    pub fn show(self, bits: u64) -> String {
        match self.decode(bits) {
            Number::Float(real) if self != Self::F64 => format!("{:?}", real as f32),
            number => number.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::arithmetic::Number::{Float, Int};

    #[test]
    fn a_number_keeps_its_value_or_is_refused() {
        let kept = |of: DataType, number| of.checked_encode(number).ok().map(|bits| (bits, of.decode(bits)));
        assert_eq!(kept(DataType::I8, Int(-128)), Some((0x80, Int(-128))));
        assert_eq!(kept(DataType::U64, Int(u64::MAX.into())), Some((u64::MAX, Int(u64::MAX.into()))));
        assert_eq!(kept(DataType::U16, Float(7.0)), Some((7, Int(7))));
        assert_eq!(kept(DataType::Bf16, Int(-2)), Some((0xc000, Float(-2.0))));
        for (of, number) in [
            (DataType::U8, Int(256)),
            (DataType::U32, Int(-1)),
            (DataType::I32, Float(0.5)),
            (DataType::F16, Int(70000)),
        ] {
            assert_eq!(kept(of, number), None, "{of} {number}");
        }
    }
}

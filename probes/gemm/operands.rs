//! The operands of a product, on the host: 64 distinct lines for each side, as bits and as the values that those mean.

use super::oracle::LINES;
use crate::measure::backend::Element;
use crate::probes::mma::format::Format;

pub const FORMATS: [&str; 6] = ["fp16", "bf16", "tf32", "fp8", "int8", "nvfp4"];
pub const DATA: [&str; 2] = ["normal", "integers"];
/// The elements that share a scale in nvfp4.
pub const BLOCK: usize = 16;
/// What int8 multiplies normal data by, so that four standard deviations fit.
const INT8_GAIN: f32 = 32.0;
const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Data {
    Normal,
    /// From -2 to 2.
    Integers,
}

impl Data {
    pub const ALL: [Self; 2] = [Self::Normal, Self::Integers];

    pub fn name(self) -> &'static str {
        DATA[self as usize]
    }

    fn draw(self, random: &mut fastrand::Rng) -> f32 {
        match self {
            Self::Normal => (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos(),
            Self::Integers => random.i8(-2..=2).into(),
        }
    }
}

pub fn element(format: Format) -> Element {
    match format {
        Format::Fp16 => Element::F16,
        Format::Bf16 => Element::Bf16,
        Format::Fp8 => Element::E4m3,
        Format::Int8 => Element::I8,
        Format::Nvfp4 => Element::E2m1,
        _ => Element::F32,
    }
}

/// The bits and the value of the nearest float with fields of these widths. Tensor cores need not keep subnormal numbers,
/// so those become zero.
fn nearest_float(value: f32, exponent_bits: u32, mantissa_bits: u32) -> (u32, f32) {
    let (dropped, bias) = (23 - mantissa_bits, (1 << (exponent_bits - 1)) - 1);
    let kept = (value.abs().to_bits() + (1 << dropped >> 1)) >> dropped;
    match kept.checked_sub((127 - bias) << mantissa_bits).filter(|bits| bits >> mantissa_bits > 0) {
        Some(bits) => (
            u32::from(value < 0.0) << (exponent_bits + mantissa_bits) | bits,
            f32::from_bits(kept << dropped).copysign(value),
        ),
        None => (0, 0.0),
    }
}

fn nearest(format: Format, value: f32) -> (u32, f32) {
    match format {
        Format::Fp16 => nearest_float(value, 5, 10),
        Format::Bf16 => nearest_float(value, 8, 7),
        Format::Fp8 => nearest_float(value, 4, 3),
        Format::Int8 => (u32::from(value.round() as i8 as u8), (value.round() as i8).into()),
        Format::Nvfp4 => {
            let at = E2M1.windows(2).filter(|pair| value.abs() > (pair[0] + pair[1]) / 2.0).count();
            (u32::from(value < 0.0) << 3 | at as u32, E2M1[at].copysign(value))
        }
        _ => {
            let (_, value) = nearest_float(value, 8, 10);
            (value.to_bits(), value)
        }
    }
}

pub struct Line {
    /// With the padding of a row.
    pub bytes: Vec<u8>,
    /// An E4M3 for each block. Only nvfp4 has any.
    pub scales: Vec<u8>,
    pub values: Vec<f32>,
}

impl Line {
    /// Only the share `density` of its elements is drawn, and the rest are zeros.
    fn random(format: Format, data: Data, depth: u32, density: f32, random: &mut fastrand::Rng) -> Self {
        let gain = if (format, data) == (Format::Int8, Data::Normal) { INT8_GAIN } else { 1.0 };
        let drawn =
            Vec::from_iter((0..depth).map(|_| if random.f32() < density { gain * data.draw(random) } else { 0.0 }));
        let mut line =
            Self { bytes: vec![0; element(format).row_bytes(depth) as usize], scales: Vec::new(), values: Vec::new() };
        for block in drawn.chunks(BLOCK) {
            // What the drawn values are divided by, and the block's scale.
            let largest = block.iter().fold(0.1, |largest: f32, value| largest.max(value.abs()));
            let (divisor, (scale_bits, scale)) = match (format, data) {
                (Format::Nvfp4, Data::Normal) => (largest / 6.0, nearest(Format::Fp8, largest / 6.0)),
                (Format::Nvfp4, Data::Integers) => (1.0, nearest(Format::Fp8, random.u8(1..=2).into())),
                _ => (1.0, (0, 1.0)),
            };
            line.scales.extend((format == Format::Nvfp4).then_some(scale_bits as u8));
            for (bits, value) in block.iter().map(|value| nearest(format, value / divisor)) {
                let at = line.values.len() * format.bits();
                let bytes = (bits << (at % 8)).to_le_bytes().into_iter().take(format.bits().div_ceil(8));
                line.bytes[at / 8..].iter_mut().zip(bytes).for_each(|(to, byte)| *to |= byte);
                line.values.push(value * scale);
            }
        }
        line
    }
}

pub fn random_lines(format: Format, data: Data, depth: u32, density: f32, seed: u64) -> Vec<Line> {
    let random = &mut fastrand::Rng::with_seed(seed);
    (0..LINES).map(|_| Line::random(format, data, depth, density, random)).collect()
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn bits_mean_the_values_that_the_oracle_takes() {
        for value in [0.0, 0.013, -0.4, 1.0, 1.99, -2.7, 5.2] {
            let (half, brain) = (f16::from_f32(value), bf16::from_f32(value));
            assert_eq!(nearest(Format::Fp16, value), (half.to_bits().into(), half.into()));
            assert_eq!(nearest(Format::Bf16, value), (brain.to_bits().into(), brain.into()));
            assert_eq!(nearest(Format::Tf32, value).1, half.to_f32());
        }
        assert_eq!(
            [0.01, -0.4, 2.7].map(|value| nearest(Format::Fp8, value)),
            [(0, 0.0), (0xad, -0.40625), (0x43, 2.75)]
        );
        assert_eq!([0.4, -2.7, 9.0].map(|value| nearest(Format::Nvfp4, value)), [(1, 0.5), (13, -3.0), (7, 6.0)]);
        assert_eq!([-2.6, 300.0].map(|value| nearest(Format::Int8, value)), [(0xfd, -3.0), (127, 127.0)]);
    }
}

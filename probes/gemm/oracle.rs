//! What each element of a product must be.
//!
//! Every row of an operand is one of 64 random lines, in an order that differs for each run of 64 rows. The hardware sees
//! random data, and yet the output has only 64 × 64 distinct values, which the host works out in f64.

use half::{bf16, f16};
use rayon::prelude::*;

use super::operands::{Data, Line, element, random_lines};
use crate::measure::backend::Element;
use crate::probes::memory::pattern::mix;
use crate::probes::mma::format::Format;

pub const LINES: u32 = 64;

pub fn line_of(row: u32, seed: u32) -> usize {
    let key = mix((row / LINES) ^ seed);
    (row.wrapping_mul(key | 1).wrapping_add(key >> 16) % LINES) as usize
}

/// Sums over the terms of one element.
#[derive(Default, Clone, Copy)]
struct Terms {
    total: f64,
    magnitudes: f64,
    squares: f64,
}

impl Terms {
    fn of(input: &Line, weights: &Line) -> Self {
        let terms = input.values.iter().zip(&weights.values).map(|(a, b)| f64::from(*a) * f64::from(*b));
        terms.fold(Self::default(), |sums, term| Self {
            total: sums.total + term,
            magnitudes: sums.magnitudes + term.abs(),
            squares: sums.squares + term * term,
        })
    }

    /// The most that a partial sum can reach in any order: all the terms of one sign.
    fn largest_partial_sum(self) -> f64 {
        (self.magnitudes + self.total.abs()) / 2.0
    }

    /// How far an accumulator may end from the total. `spec.md` derives it.
    fn error_bound(self, format: Format, depth: f64) -> f64 {
        let has_short_accumulator = matches!(format, Format::Fp8 | Format::Nvfp4);
        let losses = if has_short_accumulator { depth.min(depth / 16.0 + 8.0 * depth.sqrt()) } else { depth };
        losses * (self.total.abs() + 2.0 * self.squares.sqrt()) / format.exact_below() as f64
    }
}

/// Rounding never changes the order of two values, so the rounded ends of a range hold all of it.
fn as_output(format: Format, sum: f64) -> f32 {
    match element(format).product() {
        Element::F16 => f16::from_f32(sum as f32).into(),
        Element::Bf16 => bf16::from_f32(sum as f32).into(),
        _ => sum as f32,
    }
}

pub struct Oracle {
    /// The input's, and the weights'.
    pub lines: [Vec<Line>; 2],
    /// The least and the greatest right value, for each line of the input and each of the weights. They are equal where
    /// the product is exact.
    pub bounds: Vec<[f32; 2]>,
}

impl Oracle {
    /// Integer weights are thinned with zeros until no partial sum can leave the exact range.
    pub fn new(format: Format, data: Data, depth: u32, seed: u64) -> Self {
        let (input, mut density) = (random_lines(format, data, depth, 1.0, seed), 1.0);
        loop {
            let weights = random_lines(format, data, depth, density, !seed);
            let of_line = |line| Vec::from_iter(weights.iter().map(|other| Terms::of(line, other)));
            let sums: Vec<_> = input.par_iter().flat_map_iter(of_line).collect();
            let used = sums.iter().map(|it| it.largest_partial_sum()).fold(0.0, f64::max) / format.exact_below() as f64;
            if data == Data::Integers && used >= 1.0 {
                density *= 0.95 / used as f32;
                continue;
            }
            let is_exact = data == Data::Integers || format == Format::Int8;
            let bounds = |terms: &Terms| {
                let error = if is_exact { 0.0 } else { terms.error_bound(format, depth.into()) };
                [terms.total - error, terms.total + error].map(|end| as_output(format, end))
            };
            return Self { bounds: sums.iter().map(bounds).collect(), lines: [input, weights] };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_of_rows_has_every_line_in_an_order_of_its_own() {
        let run = |run: u32| Vec::from_iter((run * LINES..(run + 1) * LINES).map(|row| line_of(row, 5)));
        assert_ne!(run(0), run(1));
        assert_eq!(crate::base::lists::unique(run(3)).len(), LINES as usize);
    }

    /// With scales of 1 and 2, rows this long would pass 2^13 if they were not thinned.
    #[test]
    fn integer_sums_stay_exact_in_a_short_accumulator() {
        let Oracle { lines: [input, weights], bounds } = Oracle::new(Format::Nvfp4, Data::Integers, 5120, 3);
        assert!(bounds.iter().all(|[least, most]| least == most));
        let zeros = |line: &Line| line.values.iter().filter(|value| **value == 0.0).count();
        assert!(zeros(&weights[0]) > zeros(&input[0]) + 200);
        for (a, b) in input.iter().zip(&weights) {
            let of_sign = |sign: f32| a.values.iter().zip(&b.values).map(|(a, b)| (sign * a * b).max(0.0)).sum::<f32>();
            assert!(of_sign(1.0) < 8192.0 && of_sign(-1.0) < 8192.0);
        }
    }

    /// Adds `group` terms at a time, each cut towards zero at `bits` under the largest of them and the sum, as tensor
    /// cores do.
    fn accumulate(terms: &[f64], group: usize, bits: i32) -> f64 {
        terms.chunks(group).fold(0.0, |sum, terms| {
            let all = || terms.iter().chain([&sum]);
            let step = (all().fold(1e-30, |most: f64, it| most.max(it.abs())).log2().floor() - f64::from(bits)).exp2();
            all().map(|term| (term / step).trunc() * step).sum()
        })
    }

    #[test]
    fn the_bound_passes_a_truncating_accumulator_and_not_a_missing_step() {
        for (format, bits, least_caught) in [(Format::Fp8, 13, 0.7), (Format::Bf16, 23, 0.9)] {
            let Oracle { lines: [input, weights], bounds } = Oracle::new(format, Data::Normal, 512, 9);
            let (mut caught, tried) = (0.0, 1024);
            for (at, [least, most]) in bounds.iter().enumerate().take(tried) {
                let pairs = input[at / 64].values.iter().zip(&weights[at % 64].values);
                let terms = Vec::from_iter(pairs.map(|(a, b)| f64::from(a * b)));
                let passes = |terms: &[f64]| (*least..=*most).contains(&as_output(format, accumulate(terms, 32, bits)));
                assert!(passes(&terms), "{format:?}");
                caught += f64::from(!passes(&terms[32..]));
            }
            assert!(caught > least_caught * tried as f64, "{format:?}: {caught}");
        }
    }
}

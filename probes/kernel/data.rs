//! The bytes of an input, made on the host from the seed or from a file.

use rayon::prelude::*;

use super::npy;
use crate::base::model::{BufferArg, DataType, Fill};
use crate::base::units::arithmetic::Number;

/// The elements that one generator makes, so that the data does not depend on the number of threads.
const CHUNK_ELEMENTS: usize = 1 << 15;

/// Sets each element of `bytes` to the bits that `next` gives for its present ones. `start` makes a chunk's `next`.
pub fn for_each_element<F: FnMut(u64) -> u64>(bytes: &mut [u8], data_type: DataType, start: impl Fn(u64) -> F + Sync) {
    fn sized<const N: usize>(chunk: &mut [u8], mut next: impl FnMut(u64) -> u64) {
        for element in chunk.as_chunks_mut::<N>().0 {
            let mut bits = [0; 8];
            bits[..N].copy_from_slice(element);
            element.copy_from_slice(&next(u64::from_le_bytes(bits)).to_le_bytes()[..N]);
        }
    }
    let chunks = bytes.par_chunks_mut(CHUNK_ELEMENTS * data_type.bytes()).enumerate();
    chunks.for_each(|(index, chunk)| match (data_type.bytes(), start((index * CHUNK_ELEMENTS) as u64)) {
        (1, next) => sized::<1>(chunk, next),
        (2, next) => sized::<2>(chunk, next),
        (4, next) => sized::<4>(chunk, next),
        (_, next) => sized::<8>(chunk, next),
    });
}

fn random(bytes: &mut [u8], data_type: DataType, seed: u64, draw: impl Fn(&mut fastrand::Rng) -> Number + Sync) {
    for_each_element(bytes, data_type, |first| {
        let (mut rng, draw) = (fastrand::Rng::with_seed(seed ^ first).fork(), &draw);
        move |_| data_type.encode(draw(&mut rng))
    });
}

/// What `buffer` holds before a launch. The values of a file are multiplied by `file_scale`.
pub fn content(data_type: DataType, buffer: &BufferArg, seed: u64, file_scale: f64) -> Result<Vec<u8>, String> {
    if let Some(Fill::File(path)) = &buffer.fill {
        let mut bytes = npy::read(path, data_type, &buffer.shape)?;
        if file_scale != 1.0 {
            let scaled = |bits| data_type.encode(Number::Float(data_type.decode(bits).as_f64() * file_scale));
            for_each_element(&mut bytes, data_type, |_| scaled);
        }
        return Ok(bytes);
    }
    let mut bytes = vec![0; buffer.count() as usize * data_type.bytes()];
    match buffer.fill {
        Some(Fill::Uniform { min, max }) if data_type.is_float() => {
            random(&mut bytes, data_type, seed, |rng| {
                let share = rng.f64();
                Number::Float(min * (1.0 - share) + max * share)
            });
        }
        Some(Fill::Uniform { min, max }) => {
            // A bound near 2^63 or 2^64 has been rounded, and may lie just past the type's range.
            let most = if data_type.is_signed() { i64::MAX.into() } else { u64::MAX.into() };
            let (min, max) = (min as i128, (max as i128).min(most));
            random(&mut bytes, data_type, seed, |rng| Number::Int(min + i128::from(rng.u64(..=(max - min) as u64))));
        }
        Some(Fill::Normal { mean, sd }) => random(&mut bytes, data_type, seed, |rng| {
            let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
            Number::Float(mean + sd * radius * (std::f64::consts::TAU * rng.f64()).cos())
        }),
        Some(Fill::Constant(bits)) => for_each_element(&mut bytes, data_type, |_| |_| bits),
        Some(Fill::File(_)) | None => {}
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::Usage;
    use crate::base::stats;

    fn values(data_type: DataType, fill: Fill, seed: u64) -> Vec<f64> {
        let (shape, tolerance) = (vec![3, CHUNK_ELEMENTS as u64], Default::default());
        let buffer = BufferArg { shape, usage: Usage::In, fill: Some(fill), fixed: false, tolerance };
        let bytes = content(data_type, &buffer, seed, 1.0).unwrap();
        let bits = |element: &[u8]| element.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        bytes.chunks(data_type.bytes()).map(|element| data_type.decode(bits(element)).as_f64()).collect()
    }

    #[test]
    fn each_distribution_has_its_range_and_depends_on_the_seed_alone() {
        let whole = values(DataType::I8, Fill::Uniform { min: -128.0, max: 127.0 }, 1);
        assert_eq!(
            [whole.iter().copied().reduce(f64::min), whole.iter().copied().reduce(f64::max)],
            [-128.0, 127.0].map(Some)
        );
        assert_ne!(whole[..CHUNK_ELEMENTS], whole[CHUNK_ELEMENTS..][..CHUNK_ELEMENTS]);

        let real = |seed| values(DataType::Bf16, Fill::Uniform { min: 2.0, max: 4.0 }, seed);
        assert!(real(1).iter().all(|value| (2.0..=4.0).contains(value)) && real(1) == real(1) && real(1) != real(2));

        let normal = values(DataType::F64, Fill::Normal { mean: 5.0, sd: 2.0 }, 1);
        let (mean, sd) = (stats::mean(&normal).unwrap(), stats::standard_deviation(&normal).unwrap());
        assert!((mean - 5.0).abs() < 0.03 && (sd - 2.0).abs() < 0.03, "{mean} {sd}");
    }
}

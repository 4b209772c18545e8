//! Whether compressible memory is any faster than plain, on zeros, on random bytes and on the user's own data.

use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use super::array::{Array, launches};
use super::kernels::{COPY, Geometry};
use super::pass::{Operation, Pass};
use super::pattern::{Expected, TILE_WORDS, word};
use crate::measure::backend::{Memory, Role};
use crate::measure::harness::{Harness, Result, Series, Stop, tags};

/// If zeros read less than this many times faster than from plain memory, compression was granted but has no effect.
const MIN_EFFECT: f64 = 1.2;
const MAX_SAMPLE_BYTES: u64 = 256 << 20;

fn read_sample(path: &str, most: u64) -> Result<Vec<u32>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(most.min(MAX_SAMPLE_BYTES)).read_to_end(&mut bytes));
    read.map_err(|error| Stop::Failed(format!("the sample {path} cannot be read: {error}")))?;
    match bytes.as_chunks().0 {
        [] => Err(Stop::Failed(format!("the sample {path} holds under 4 bytes: give a file of your real data"))),
        words => Ok(words.iter().map(|word| u32::from_ne_bytes(*word)).collect()),
    }
}

struct Pair<'a> {
    harness: &'a Harness<'a>,
    plain: Array,
    compressible: Array,
    seconds: f64,
}

impl Pair<'_> {
    /// The speed of compressible over plain memory, for one kind of data.
    fn ratio(&self, data: &str, content: impl Fn(u32, u32) -> u32 + Sync) -> Result<f64> {
        let (harness, device) = (self.harness, self.harness.device());
        // One word in each tile marks its place, or swapped tiles of like data would pass.
        let marks = harness.nonce();
        let content = |tile, place| if place == 0 { word(marks, tile, 0) } else { content(tile, place) };
        let expected = Rc::new(Expected::of(self.plain.bytes(), content));
        self.plain.upload(device, content)?;
        // Data is compressed as a kernel writes it.
        let arrays = [(Role::Output, &self.compressible), (Role::Input, &self.plain)];
        device.run(launches(&COPY, Geometry::PLAIN, &arrays, &[], [0, 0]))?;
        let read = |allocation: &str, array| {
            let tags = tags([("data", data.into()), ("allocation", allocation.into())]);
            let pass = Pass::new(device, Operation::Read, array, &expected)?.tuned(
                harness,
                "compression_read",
                self.seconds / 8.0,
            )?;
            harness.measure(&Series::new("compression_read", &tags, pass.conversion(), self.seconds / 2.0), &pass)
        };
        let (plain, compressible) = (read("plain", &self.plain)?, read("compressible", &self.compressible)?);
        let ratio = compressible.median / plain.median;
        harness.derive("compression", &tags([("data", data.into())]), ratio, &[&plain, &compressible])?;
        Ok(ratio)
    }
}

pub fn measure(harness: &Harness, bytes: u64, seconds: f64) -> Result<()> {
    let compressible = Array::new(harness.device(), Memory::Compressible, bytes).inspect_err(|stop| {
        if harness.info().is_gpu() && matches!(stop, Stop::Unsupported(_)) {
            harness.feature("compression", false, None, stop.to_string());
        }
    })?;
    let pair = Pair { harness, plain: Array::new(harness.device(), Memory::Device, bytes)?, compressible, seconds };
    let case = |data: &str, run: &dyn Fn(&str) -> Result<f64>| {
        harness.case(&["compression"], &tags([("data", data.into())]), || run(data))
    };

    if let Some(ratio) = case("zeros", &|data| pair.ratio(data, |_, _| 0)) {
        let evidence =
            format!("zeros read {ratio:.2}× as fast as from plain memory; an effect is {MIN_EFFECT}× or more");
        // The cache holds data uncompressed, so a small array can show no effect either way.
        let from_dram = super::sizes::level(harness.info(), bytes) == "dram";
        harness.feature("compression", true, from_dram.then_some(ratio >= MIN_EFFECT), evidence);
    }
    let seed = harness.nonce();
    case("random", &|data| pair.ratio(data, |tile, place| word(seed, tile, place)));
    if let Some(path) = harness.params().text("sample") {
        case("sample", &|data| {
            let sample = read_sample(path, bytes)?;
            pair.ratio(data, |tile, place| sample[(tile as usize * TILE_WORDS + place as usize) % sample.len()])
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_read_up_to_the_array_and_a_bad_one_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        assert!(read_sample(path, 64).unwrap_err().to_string().contains("holds under 4 bytes"));
        std::fs::write(path, [1; 101]).unwrap();
        assert_eq!(read_sample(path, 64).unwrap(), [0x0101_0101; 16]);
        assert!(read_sample("/no/such/file", 64).unwrap_err().to_string().contains("/no/such/file cannot be read"));
    }
}

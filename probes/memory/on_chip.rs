//! The bandwidth of L2 and of shared memory. Each block reads a region of 16 KiB, lap after lap.
//!
//! A thread keeps four sums, and takes each word that it reads as `5 × sum + word`. Every factor in a block's answer is
//! odd, and so is the number of laps, so one wrong word changes it whether it is read wrongly once or in every lap.

use std::sync::LazyLock;

use super::array::Array;
use super::pattern::{TILE_WORDS, mix, word};
use crate::base::model::DeviceInfo;
use crate::base::units::{KIB, MIB, format_bytes};
use crate::measure::backend::{Batch, Device, Kernel, KernelSource, Launch, Memory, Op, Role, Shader, Slice};
use crate::measure::harness::{Checked, Conversion, Harness, Mismatch, Result, Sizing, Stop, Trial, compare};

const THREADS: u32 = 256;
const REGION_BYTES: u64 = 16 * KIB;
/// The words that a block loads with one instruction.
const STEP_WORDS: u32 = 4 * THREADS;
const STEPS: u32 = REGION_BYTES as u32 / 4 / STEP_WORDS;
/// It divides into whole waves, whether 4, 6 or 8 blocks fit on a unit.
const BLOCKS_PER_UNIT: u32 = 48;
/// The number of units to assume where the driver does not give it.
const USUAL_UNITS: u32 = 64;
/// A grid of this many regions is one row of workgroups.
pub const MAX_BYTES: u64 = 128 * MIB;
const MIN_LAPS: u32 = 3;
const LAUNCH_NS: f64 = 4e6;

/// For L2, and for shared memory.
pub static KERNELS: LazyLock<[Kernel; 2]> = LazyLock::new(|| {
    let kernel = |name: &str, spirv| {
        let (ptx, shader) = (vec![crate::ptx!("on_chip")], Some(Shader::spirv(spirv, &[])));
        Kernel::new(KernelSource { name: name.into(), ptx, shader, ..KernelSource::default() })
    };
    [
        kernel("reread_l2", include_bytes!("../../shaders/spirv/reread_l2.spv")),
        kernel("reread_shared", include_bytes!("../../shaders/spirv/reread_shared.spv")),
    ]
});

pub struct Reread {
    kernel: &'static Kernel,
    regions: Slice,
    /// What one lap of each region comes to.
    digests: Vec<u32>,
    answers: Slice,
    laps: u32,
}

fn digest(seed: u32, region: u32) -> u32 {
    let at = |index: u32| word(seed, index / TILE_WORDS as u32, index % TILE_WORDS as u32);
    (0..STEP_WORDS).fold(0, |digest: u32, place| {
        let words = (0..STEPS).map(|step| at((region * STEPS + step) * STEP_WORDS + place));
        let sum = words.fold(0, |sum: u32, word| sum.wrapping_mul(5).wrapping_add(word));
        digest.wrapping_add(sum.wrapping_mul(mix(place) | 1))
    })
}

/// A third of the cache, which leaves room for Hopper to keep a line in both of its halves. With much less, many blocks
/// read one region at the same time, which is faster: 1 MiB gives 1.8 times the rate on an H200.
fn usual_l2_bytes(device: &DeviceInfo) -> Result<u64> {
    let untold = || {
        Stop::Unsupported(
            "the API does not tell the size of L2: give a third of it as l2-size, or for a kernel as peak-size".into(),
        )
    };
    device.cache_bytes.map(|bytes| bytes / 3).ok_or_else(untold)
}

impl Reread {
    /// Both give launches that suit a series of `seconds`.
    pub fn of_l2(harness: &Harness, bytes: Option<u64>, seconds: f64) -> Result<Self> {
        harness.device().prepare(&KERNELS[0])?;
        let most = harness.info().cache_bytes.unwrap_or(MAX_BYTES).min(MAX_BYTES);
        if let Some(bytes) = bytes.filter(|bytes| !(REGION_BYTES..=most).contains(bytes)) {
            let [given, least, most] = [bytes, REGION_BYTES, most].map(format_bytes);
            return Err(Stop::Failed(format!("a read of L2 takes from {least} to {most} here, and not {given}")));
        }
        Self::new(harness, &KERNELS[0], bytes.map_or_else(|| usual_l2_bytes(harness.info()), Ok)?, seconds)
    }

    pub fn of_shared(harness: &Harness, seconds: f64) -> Result<Self> {
        harness.device().prepare(&KERNELS[1])?;
        Self::new(harness, &KERNELS[1], 4 * REGION_BYTES, seconds)
    }

    fn new(harness: &Harness, kernel: &'static Kernel, bytes: u64, seconds: f64) -> Result<Self> {
        let (device, info, seed) = (harness.device(), harness.info(), harness.nonce());
        let regions = (bytes.clamp(REGION_BYTES, MAX_BYTES) / REGION_BYTES) as u32;
        let blocks = if info.is_gpu() { info.units.unwrap_or(USUAL_UNITS) * BLOCKS_PER_UNIT } else { 8 };
        let array = Array::of_pattern(device, Memory::Device, u64::from(regions) * REGION_BYTES, seed)?;
        let mut reread = Self {
            kernel,
            regions: array.into_first_chunk(),
            digests: (0..regions).map(|region| digest(seed, region)).collect(),
            answers: device.alloc(Memory::Device, 4 * u64::from(blocks.max(regions)))?.whole(),
            laps: MIN_LAPS,
        };
        let scale = |it: &mut Self, factor: f64| it.laps = ((f64::from(it.laps) * factor) as u32).max(MIN_LAPS) | 1;
        let sizing = Sizing { most_growth: 32.0, ..Sizing::to(LAUNCH_NS.min(seconds * 1e8)) };
        sizing.grow(&mut reread, device, harness.nonces(), scale)?;
        Ok(reread)
    }

    fn blocks(&self) -> u32 {
        self.answers.bytes() as u32 / 4
    }

    /// Filling shared memory is timed too, and is not counted.
    pub fn conversion(&self) -> Conversion {
        Conversion::Bytes(u64::from(self.blocks()) * u64::from(self.laps) * REGION_BYTES)
    }
}

impl Trial for Reread {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let launch = Launch::linear(self.kernel, self.blocks(), THREADS)
            .with_buffers([(Role::Input, &self.regions), (Role::Report, &self.answers)])
            .with_work(self.laps)
            .with_scalars([self.digests.len() as u32, nonce]);
        let before = vec![Op::Fill { to: self.answers.clone(), word: nonce }];
        Ok(Batch { before, timed: vec![Op::Launch(launch)], after: Vec::new() })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        let all_laps = (0..self.laps).fold(0, |sum: u32, _| sum.wrapping_mul(5u32.pow(STEPS)).wrapping_add(1));
        let answer = |(block, digest): (u32, &u32)| {
            digest.wrapping_mul(all_laps).wrapping_mul(mix(block ^ nonce) | 1).wrapping_add(nonce)
        };
        let describe = |Mismatch { index, expected, found, differing, compared }| {
            format!(
                "{differing} of {compared} blocks gave a wrong checksum of what they read; the first, block {index}, \
                 gave {found:#010x} for {expected:#010x}"
            )
        };
        let expected = (0..self.blocks()).zip(self.digests.iter().cycle()).map(answer);
        compare(expected, device.read(&self.answers)?, describe).map(Checked::Right)
    }
}

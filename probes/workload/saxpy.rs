//! One checked saxpy, y = a × x + y in single precision.
//!
//! x is a whole number under 2^16, and y one from 2^23 on, where a float's last bit is worth 1. Every result durations
//! under 2^24, so it is exact, and the oracle finds its bits with integers alone.

use std::rc::Rc;
use std::slice::from_ref;

use super::config::WorkloadConfig;
use super::kernels;
use crate::measure::backend::{Batch, Device, Launch, Memory, Op, Role, Slice};
use crate::measure::harness::{Checked, Harness, Result, Trial};
use crate::probes::memory::array::{Array, launches};
use crate::probes::memory::kernels::{COPY, Geometry, READ};
use crate::probes::memory::pattern::{COUNTERS, Expected, TILE_WORDS, word};

const TWO_TO_THE_23_BITS: u32 = 0x4b00_0000;

#[derive(Clone)]
pub struct Saxpy {
    config: WorkloadConfig,
    a: u32,
    x: Array,
    y: Array,
    /// What y is set to before each launch.
    first_y: Array,
    expected: Rc<Expected>,
    tally: Slice,
    /// Where the kernel records its warps' times, and that one block in this many does. Without it nothing is recorded.
    pub warp_times: Option<(Slice, u32)>,
}

/// What each launch adds to the first word of every tile of y beforehand, so that its result depends on the nonce. It
/// is small enough to keep the sum exact.
fn stamp(nonce: u32) -> u32 {
    nonce % (1 << 20)
}

impl Saxpy {
    pub fn new(harness: &Harness, config: WorkloadConfig) -> Result<Self> {
        let device = harness.device();
        let (x_seed, y_seed, a) = (harness.nonce(), harness.nonce(), 3 + harness.nonce() % 29);
        let x_at = move |tile, place| word(x_seed, tile, place) >> 16 | 1;
        let y_bits_at = move |tile, place| TWO_TO_THE_23_BITS + (word(y_seed, tile, place) >> 10);
        let array = || Array::new(device, Memory::Device, config.bytes);
        let (x, y, first_y) = (array()?, array()?, array()?);
        x.upload(device, |tile, place| (x_at(tile, place) as f32).to_bits())?;
        first_y.upload(device, y_bits_at)?;

        // The stride starts afresh in each buffer of an array.
        let (last_word, lanes) = (device.max_buffer_bytes() / 4 - 1, config.width / 4);
        let is_reached = |tile: u32, place: u32| {
            let in_buffer = ((u64::from(tile) * TILE_WORDS as u64 + u64::from(place)) & last_word) as u32;
            config.stride == 1 || in_buffer % (config.stride * lanes) < lanes
        };
        let result =
            |tile, place| y_bits_at(tile, place) + if is_reached(tile, place) { a * x_at(tile, place) } else { 0 };
        let expected = Rc::new(Expected::of(config.bytes, result));
        let tally = device.alloc(Memory::Device, 4 * COUNTERS as u64)?.whole();
        Ok(Self { config, a, x, y, first_y, expected, tally, warp_times: None })
    }

    /// The bytes that the kernel asks for: x and y read, and y written.
    pub fn useful_bytes(&self) -> u64 {
        let accesses: u64 = self.y.chunks().map(|(_, chunk)| u64::from(self.config.accesses(chunk.bytes()))).sum();
        3 * accesses * u64::from(self.config.width)
    }

    fn launch_on(&self, y: &Slice, x: &Slice) -> Op {
        let (config, blocks) = (self.config, self.config.blocks(y.bytes()));
        let launch = Launch::linear(kernels::saxpy(config.width, self.warp_times.is_some()), blocks, config.block)
            .with_buffers([(Role::Output, y), (Role::Input, x)])
            .with_buffers(self.warp_times.iter().map(|(warp_times, _)| (Role::Report, warp_times)))
            .with_work(config.accesses(y.bytes()))
            .with_scalars([config.stride])
            .with_scalars([self.a as f32])
            .with_scalars([blocks])
            .with_scalars(self.warp_times.as_ref().map(|(_, every)| *every));
        Op::Launch(launch)
    }
}

impl Trial for Saxpy {
    fn batch(&self, nonce: u32) -> Result<Batch> {
        let mut before = vec![Op::Fill { to: self.tally.clone(), word: nonce }];
        before.extend(self.warp_times.iter().map(|(warp_times, _)| Op::Fill { to: warp_times.clone(), word: 0 }));
        let restored = [(Role::Output, &self.y), (Role::Input, &self.first_y)];
        before.extend(launches(&COPY, Geometry::PLAIN, &restored, &[], [0, stamp(nonce)]));
        Ok(Batch {
            before,
            timed: self.y.chunks().zip(self.x.chunks()).map(|((_, y), (_, x))| self.launch_on(y, x)).collect(),
            after: launches(&READ, Geometry::PLAIN, &[(Role::Input, &self.y)], from_ref(&self.tally), [0, nonce]),
        })
    }

    fn check(&self, device: &dyn Device, nonce: u32) -> Result<Checked> {
        self.expected.check(&device.read(&self.tally)?, nonce, stamp(nonce))
    }
}

//! The memory kernels, and the geometries in which they can be launched.

use std::fmt;

use super::cpu;
use crate::base::model::DeviceInfo;
use crate::measure::backend::{Kernel, Shader};

/// One kernel with 1, 2, 4 and 8 vectors to a thread.
pub type Family = [Kernel; 4];

macro_rules! family {
    ($name:ident, $file:literal) => {
        [family!($name, $file, 1), family!($name, $file, 2), family!($name, $file, 4), family!($name, $file, 8)]
    };
    ($name:ident, $file:literal, $depth:literal) => {
        Kernel {
            name: concat!(stringify!($name), "_", $depth),
            ptx: &[crate::ptx!("memory")],
            shader: Some(Shader::Wgsl {
                parts: &[include_str!("../../shaders/tiles.wgsl"), include_str!(concat!("../../shaders/", $file))],
                entry: stringify!($name),
                constants: &[("depth", $depth as f64)],
            }),
            cpu: Some(cpu::$name),
        }
    };
}

pub static READ: Family = family!(read, "memory_read.wgsl");
pub static READ_UNCHECKED: Family = family!(read_unchecked, "memory_read.wgsl");
pub static WRITE: Family = family!(write, "memory_write.wgsl");
pub static COPY: Family = family!(copy, "memory_write.wgsl");
pub static TRIAD: Family = family!(triad, "memory_write.wgsl");

pub fn all() -> Vec<&'static Kernel> {
    [&READ, &READ_UNCHECKED, &WRITE, &COPY, &TRIAD].into_iter().flatten().collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub threads: u32,
    /// The 16-byte vectors that each thread has in flight.
    pub depth: u32,
}

impl Geometry {
    /// Fits every device, for work that is not timed.
    pub const PLAIN: Self = Self { threads: 128, depth: 8 };

    pub fn candidates(device: &DeviceInfo) -> Vec<Self> {
        if !device.is_gpu() {
            return vec![Self::PLAIN];
        }
        let all =
            [128, 256, 512, 1024].into_iter().flat_map(|threads| [1, 2, 4, 8].map(|depth| Self { threads, depth }));
        all.filter(|geometry| geometry.threads * geometry.depth <= 4096).collect()
    }

    pub fn pick(self, family: &'static Family) -> &'static Kernel {
        &family[self.depth.ilog2() as usize]
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} threads × {} vectors", self.threads, self.depth)
    }
}

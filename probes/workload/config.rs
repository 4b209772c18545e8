//! The parameters of one workload, with their defaults worked out for the machine.

use std::fmt;

use crate::base::model::{Needs, Params, Room};
use crate::base::units::{GIB, MIB};
use crate::probes::memory::sizes::{fitting, whole_vectors};

const DEFAULT_STRIDE: u32 = 8;
/// What DRAM moves for an access of any size: a CPU's cache line, or a GPU's pair of sectors.
const BURST_BYTES: u32 = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WorkloadConfig {
    /// From one access to the next, in accesses. Streaming is 1.
    pub stride: u32,
    /// The bytes of one access.
    pub width: u32,
    /// Of each array.
    pub bytes: u64,
    pub block: u32,
    /// Without it, one thread to an access.
    pub grid: Option<u32>,
    /// Of each array of the triad that gives the peak.
    pub peak_bytes: u64,
    pub seconds: f64,
}

impl WorkloadConfig {
    pub fn new(params: &Params, room: &Room) -> Self {
        let count = |key| params.count(key).map(|count| count as u32);
        let roomy = fitting(if room.host_only { 256 * MIB } else { GIB }, room.device_bytes, 4);
        Self {
            stride: match params.text("pattern") {
                Some("streaming") => 1,
                Some(_) => count("stride").unwrap_or(DEFAULT_STRIDE),
                None => count("stride").unwrap_or(1),
            },
            width: params.text("width").and_then(|width| width.parse().ok()).unwrap_or(16),
            bytes: whole_vectors(params.count("elements").map_or(roomy, |elements| 4 * elements)),
            block: count("block").unwrap_or(256),
            grid: count("grid"),
            peak_bytes: whole_vectors(params.size("peak_size", room.device_bytes).unwrap_or(roomy)),
            seconds: params.number("seconds").unwrap_or_default(),
        }
    }

    /// How many accesses one buffer of an array gets.
    pub fn accesses(&self, bytes: u64) -> u32 {
        (bytes / u64::from(self.width)).div_ceil(self.stride.into()) as u32
    }

    pub fn blocks(&self, bytes: u64) -> u32 {
        self.grid.unwrap_or(self.accesses(bytes).div_ceil(self.block))
    }

    pub fn threads(&self) -> f64 {
        f64::from(self.blocks(self.bytes)) * f64::from(self.block)
    }

    /// How often each thread goes round its loop.
    pub fn turns(&self) -> f64 {
        f64::from(self.accesses(self.bytes)) / self.threads()
    }

    /// The share of the bytes that memory moves which the kernel asked for.
    pub fn useful_share(&self) -> f64 {
        f64::from(self.width) / f64::from((self.width * self.stride).min(BURST_BYTES))
    }
}

impl fmt::Display for WorkloadConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stride {
            1 => write!(f, "Streaming {} bytes a thread", self.width)?,
            stride => write!(f, "A stride of {stride} with {} bytes a thread", self.width)?,
        }
        match self.grid {
            Some(grid) => write!(f, ", in a grid of {grid} × {}", self.block),
            None => write!(f, ", in blocks of {}", self.block),
        }
    }
}

pub fn needs(params: &Params, room: &Room) -> Needs {
    let config = WorkloadConfig::new(params, room);
    // What slow hardware manages, in bytes a second. Each thread waits about a microsecond for each access, so a small
    // grid is slower still.
    let pace = if room.host_only { 5e9 } else { 100e9 };
    let waiting = if room.host_only { 0.0 } else { config.turns() * 1e-6 };
    let launch = 6.0 * config.bytes as f64 / pace + waiting;
    Needs {
        seconds: 1.0 + 3.0 * config.seconds + 12.0 * launch + 40.0 * config.peak_bytes as f64 / pace,
        device_bytes: 3 * config.bytes.max(config.peak_bytes) + 32 * MIB,
        ..Needs::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probes::workload::SPEC;

    fn config(given: &[(&str, &str)]) -> WorkloadConfig {
        let mut params = SPEC.defaults();
        let read = given.iter().map(|(key, text)| SPEC.read(key, &(*text).into()).unwrap());
        params.0.extend(read.map(|(key, value)| (key.to_owned(), value)));
        WorkloadConfig::new(&params, &Room::NOMINAL)
    }

    #[test]
    fn a_stride_means_strided_unless_the_pattern_says_otherwise() {
        assert_eq!(config(&[]).stride, 1);
        assert_eq!(config(&[("stride", "33")]).stride, 33);
        assert_eq!(config(&[("pattern", "strided")]).stride, DEFAULT_STRIDE);
        assert_eq!(config(&[("pattern", "streaming"), ("stride", "33")]).stride, 1);
    }

    #[test]
    fn only_accesses_inside_the_array_are_counted() {
        let strided = config(&[("stride", "3"), ("width", "8"), ("elements", "23")]);
        assert_eq!((strided.bytes, strided.accesses(strided.bytes), strided.blocks(strided.bytes)), (80, 4, 1));
        assert_eq!(config(&[("stride", "32"), ("width", "4")]).useful_share(), 4.0 / 64.0);
    }
}

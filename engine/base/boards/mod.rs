//! What is known of particular boards, so that a measurement can be called normal or not. Every figure has its source.

mod table;

use crate::base::model::{DeviceInfo, DeviceKind};

pub use table::BOARDS;

#[derive(Debug)]
pub struct Board {
    /// What `--board` takes. The first is the one that is shown.
    pub names: &'static [&'static str],
    /// Of its largest configuration.
    pub memory_bytes: u64,
    /// Whether the host shares that memory.
    pub is_unified: bool,
    /// The built-in plan for it.
    pub plan: Option<&'static str>,
    /// The memory's peak in GB/s, from the maker. It overrides what the driver's attributes imply.
    pub bandwidth: Figure,
    /// The clock that a healthy load runs near, which may be well under the driver's maximum.
    pub default_clock_mhz: Option<Figure>,
    /// Dense figures come before sparse ones.
    pub typical: &'static [Typical],
    /// The matrix rate that it is sold as. That is no limit, since a board may run above the clock that it assumes.
    pub advertised: Option<Typical>,
    /// Given the device's name in lower case.
    is: fn(&str, &DeviceInfo) -> bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub source: &'static str,
}

/// What healthy boards have measured, in the metric's unit. Mostly one machine each: a guide, not a limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Typical {
    pub probe: &'static str,
    pub metric: &'static str,
    /// The case that it holds for.
    pub select: &'static [(&'static str, &'static str)],
    pub low: f64,
    pub high: f64,
    pub source: &'static str,
}

impl Board {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// What the `memory` probe has measured on it.
    pub fn memory_figure(&self, metric: &str) -> Option<&'static Typical> {
        self.typical.iter().find(|typical| (typical.probe, typical.metric) == ("memory", metric))
    }

    /// How fast its memory has been read, in GB/s.
    pub fn measured_bandwidth(&self) -> Option<&'static Typical> {
        self.memory_figure("read")
    }

    /// Its dense bf16 rate in TFLOPS, with whichever instruction.
    pub fn measured_matrix_rate(&self) -> Option<&'static Typical> {
        self.typical.iter().find(|it| it.metric == "throughput" && it.select.contains(&("format", "bf16")))
    }
}

/// By one of its names, in any letter case and with any separators.
pub fn named(name: &str) -> Option<&'static Board> {
    let bare = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    BOARDS.iter().find(|board| board.names.iter().any(|own| bare(own) == bare(name)))
}

pub fn lookup(device: &DeviceInfo) -> Option<&'static Board> {
    let name = device.name.to_lowercase();
    // A MIG instance has only a share of its card, and a CPU's name may include its GPU's.
    BOARDS.iter().find(|board| device.is_gpu() && !name.contains("mig") && (board.is)(&name, device))
}

/// The memory's peak in GB/s and its source: the table's, or else what the driver's clock and bus width imply.
///
/// An integrated GPU's attributes are not used. GB10 gives the data rate where cards give the clock, Thor gives 0 on
/// CUDA 13.0, and Orin gives a clock that is not its memory's.
pub fn peak_bandwidth(device: &DeviceInfo) -> Option<Figure> {
    if let Some(board) = lookup(device) {
        return Some(board.bandwidth);
    }
    let value = 2.0 * device.memory_clock_mhz? * f64::from(device.memory_bus_bits?) / 8.0 / 1e3;
    let source = "the driver: 2 × memory clock × bus width";
    (device.kind == DeviceKind::Discrete && value > 0.0).then_some(Figure { value, source })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::Backend;
    use crate::base::units::GIB;

    fn device(name: &str, kind: DeviceKind, gib: u64, clock_mhz: f64) -> DeviceInfo {
        let device = DeviceInfo::new(Backend::Cuda, 0, name, kind);
        DeviceInfo {
            memory_bytes: Some(gib * GIB),
            memory_clock_mhz: Some(clock_mhz),
            memory_bus_bits: Some(256),
            ..device
        }
    }

    #[test]
    fn the_table_overrides_attributes_that_mislead() {
        let peak = |name, kind, gib, clock| peak_bandwidth(&device(name, kind, gib, clock)).map(|figure| figure.value);
        assert_eq!(peak("NVIDIA GB10", DeviceKind::Integrated, 120, 8533.0), Some(273.0));
        assert_eq!(peak("NVIDIA Thor", DeviceKind::Integrated, 120, 0.0), Some(273.0));
        assert_eq!(peak("Orin", DeviceKind::Integrated, 61, 1300.0), Some(204.8));
        assert_eq!(peak("Orin", DeviceKind::Integrated, 7, 1300.0), None, "an Orin Nano is not an AGX");
        assert_eq!(peak("NVIDIA GeForce RTX 5090 Laptop GPU", DeviceKind::Discrete, 24, 14000.0), Some(896.0));
    }

    #[test]
    fn a_part_of_a_board_is_not_the_board() {
        assert!(lookup(&device("NVIDIA H100 80GB HBM3", DeviceKind::Discrete, 80, 0.0)).is_some());
        assert!(lookup(&device("NVIDIA H100 80GB HBM3 MIG 1g.10gb", DeviceKind::Discrete, 10, 0.0)).is_none());
        assert!(lookup(&device("AMD RYZEN AI MAX+ 395 w/ Radeon 8060S", DeviceKind::Host, 120, 0.0)).is_none());
    }

    #[test]
    fn every_plan_that_the_table_names_is_built_in() {
        let plans = crate::base::assets::plans();
        for name in BOARDS.iter().filter_map(|board| board.plan) {
            assert!(plans.iter().any(|(known, _)| *known == name), "{name}");
        }
    }
}

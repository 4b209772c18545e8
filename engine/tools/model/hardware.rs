//! The bandwidth, matrix rate and memory that an answer rests on, each with where it came from.

use serde::Serialize;

use crate::base::boards::{self, BOARDS, Board};
use crate::base::model::{DeviceInfo, IDLE, MetricRole, read_dimensions};
use crate::base::units::{format_bytes, format_number, printable};
use crate::results::analysis::is_bandwidth;
use crate::results::record::{RunResult, Summary};

/// A run leaves this much of unified memory to the host, and so must an engine.
const HOST_SHARE: f64 = 0.1;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Here and now.
    Measured,
    Run,
    Board,
    Flag,
}

#[derive(Debug, Clone, Serialize)]
pub struct Figure {
    pub value: f64,
    pub unit: &'static str,
    pub origin: Origin,
    /// Words that can follow the figure in a sentence.
    pub source: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Hardware {
    pub device: Option<String>,
    pub bandwidth: Option<Figure>,
    /// The maker's peak. It is shown beside `bandwidth`, and no ceiling uses it.
    pub declared_bandwidth: Option<Figure>,
    /// Dense, on 16-bit numbers.
    pub matrix_rate: Option<Figure>,
    /// What an engine may take.
    pub memory: Option<Figure>,
    /// Sentences on what makes these figures less sure.
    pub caveats: Vec<String>,
}

/// Figures that the user gave, in GB/s, TFLOPS and bytes.
#[derive(Debug, Clone, Copy)]
pub struct Overrides {
    pub bandwidth: Option<f64>,
    pub matrix_rate: Option<f64>,
    pub memory: Option<f64>,
}

impl Figure {
    pub(super) fn new(value: f64, unit: &'static str, origin: Origin, source: impl AsRef<str>) -> Self {
        Self { value, unit, origin, source: printable(source.as_ref()) }
    }

    fn declared(peak: boards::Figure) -> Self {
        Self::new(peak.value, "GB/s", Origin::Board, peak.source)
    }

    /// Of a device that has `bytes` in all.
    fn usable_memory(bytes: u64, is_unified: bool, origin: Origin) -> Self {
        let shared = format!("the board's {}, less a tenth for the system", format_bytes(bytes));
        match is_unified {
            true => Self::new((bytes as f64 * (1.0 - HOST_SHARE)).floor(), "B", origin, shared),
            false => Self::new(bytes as f64, "B", origin, "all that the card has"),
        }
    }
}

fn highest<'a>(results: impl Iterator<Item = &'a RunResult>) -> Option<(&'a RunResult, f64)> {
    results.filter_map(|result| Some((result, result.median?))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Whether it is a library's rate at its best shape, or at one large enough to come near that.
fn is_large_product(result: &RunResult) -> bool {
    let is_large = |shape: &str| read_dimensions(shape).is_none_or(|sides| sides.iter().all(|side| *side >= 4096));
    let shape = result.case.get("shape").and_then(|shape| shape.as_str());
    result.role() == Some(MetricRole::LibraryRate) && result.median.is_some() && shape.is_some_and(is_large)
}

impl Hardware {
    pub(super) fn of_device(device: &DeviceInfo) -> Self {
        let declared_bandwidth = boards::peak_bandwidth(device).map(Figure::declared);
        let mut hardware = Self { device: Some(printable(&device.name)), declared_bandwidth, ..Self::default() };
        hardware.caveats.extend((!device.is_gpu()).then(|| "These figures are the host's, and not a GPU's.".into()));
        hardware
    }

    pub fn of_board(name: &str) -> Result<Self, String> {
        let names = || BOARDS.iter().map(|board| board.names[0]).collect::<Vec<_>>().join(", ");
        let unknown = || format!("{name:?} is not a known board. Use one of {}, or give the bandwidth", names());
        let board: &Board = boards::named(name).ok_or_else(unknown)?;
        let reported = |typical: &boards::Typical, unit| {
            let range = match typical.low < typical.high {
                true => format!("the top of {} to {} in", format_number(typical.low), format_number(typical.high)),
                false => "from".into(),
            };
            Figure::new(typical.high, unit, Origin::Board, format!("{range} {}", typical.source))
        };
        Ok(Self {
            device: Some(board.names[0].into()),
            bandwidth: board.measured_bandwidth().map(|typical| reported(typical, "GB/s")),
            declared_bandwidth: Some(Figure::declared(board.bandwidth)),
            matrix_rate: board.measured_matrix_rate().map(|typical| reported(typical, "TFLOPS")),
            memory: Some(Figure::usable_memory(board.memory_bytes, board.is_unified, Origin::Board)),
            caveats: vec!["A board's figures were measured elsewhere, mostly on one machine. Yours may differ.".into()],
        })
    }

    /// Of the device that read its memory fastest. `path` is how the user named the run.
    pub fn of_run(run: &Summary, path: &str) -> Result<Self, String> {
        let (read, value) = highest(run.results.iter().filter(|result| is_bandwidth(result))).ok_or_else(|| {
            let advice = "`echolock run memory` makes a run that has one";
            format!("{path} has no read of the device's memory that was idle and left the cache; {advice}")
        })?;
        let on_device = |result: &&RunResult| result.device == read.device && result.condition == IDLE;
        let device = run.about.devices.iter().find(|device| Some(&device.name) == read.device.as_ref());
        let in_16_bits =
            || run.results.iter().filter(on_device).filter(|it| matches!(it.dense_format(), Some("fp16" | "bf16")));
        let lacks_peak = device.is_some_and(DeviceInfo::needs_tcgen05) && !in_16_bits().any(is_large_product);
        let matrix_rate =
            highest(in_16_bits().filter(|it| it.role() != Some(MetricRole::LibraryRate) || is_large_product(it)));
        let matrix_rate = matrix_rate.filter(|_| !lacks_peak);
        let memory = device.and_then(|it| Some(Figure::usable_memory(it.memory_bytes?, it.is_unified(), Origin::Run)));
        let source = format!("measured in the run {}", run.run_id);
        let mut hardware = Self {
            bandwidth: Some(Figure::new(value, "GB/s", Origin::Run, &source)),
            matrix_rate: matrix_rate.map(|(_, value)| Figure::new(value, "TFLOPS", Origin::Run, &source)),
            memory,
            ..device.map(Self::of_device).unwrap_or_default()
        };
        let lacking = "That run has no large `gemm` in 16 bits, and only that reaches this device's matrix peak.";
        hardware.caveats.extend(lacks_peak.then(|| lacking.into()));
        hardware.caveats.extend(read.shared.then(|| "That run shared the device, so its bandwidth may be low.".into()));
        Ok(hardware)
    }

    pub fn with(self, given: Overrides) -> Self {
        let flag = |value: Option<f64>, unit| value.map(|value| Figure::new(value, unit, Origin::Flag, "as given"));
        Self {
            bandwidth: flag(given.bandwidth, "GB/s").or(self.bandwidth),
            matrix_rate: flag(given.matrix_rate, "TFLOPS").or(self.matrix_rate),
            memory: flag(given.memory, "B").or(self.memory),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_board_has_measured_figures_under_its_declared_one() {
        for name in BOARDS.iter().flat_map(|board| board.names) {
            let board = Hardware::of_board(&name.to_uppercase().replace('-', " ")).unwrap();
            assert!(board.bandwidth.unwrap().value < board.declared_bandwidth.unwrap().value, "{name}");
            assert!(board.matrix_rate.is_some(), "{name}");
        }
    }
}

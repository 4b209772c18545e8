//! A metric, and the roles by which analysis and reports recognise one without knowing its name.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq)]
pub struct MetricSpec {
    pub name: String,
    pub unit: String,
    /// `None` for a figure that describes the device, such as a cache size, and cannot regress.
    pub better: Option<Better>,
    /// Whether it belongs on the report's first screen.
    pub headline: bool,
    pub role: Option<MetricRole>,
    /// Its launches are uneven on healthy hardware, so two modes or a drift among them are never a warning.
    pub uneven: bool,
    pub help: String,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricRole {
    /// The rate at which a kernel reads device memory. It is bounded like `MemoryTraffic`, and is the roofline's slope.
    MemoryRead,
    /// Other traffic in device memory, which the board's peak bandwidth bounds.
    MemoryTraffic,
    /// A matrix rate for each number format, which this case key names. These are the roofline's roofs.
    MatrixRate {
        format_key: &'static str,
    },
    /// The same for each unit and cycle, with the case keys `format` and `instruction`.
    MatrixRatePerClock,
    /// The rate of whole products through the maker's library, with the case key `format`.
    LibraryRate,
    /// The rate at which a kernel reads a memory on the chip. These are the roofline's steeper slopes.
    OnChipRead,
    /// The rate of a token's matrix-vector products, and the share of the memory's `read` that they reach.
    DecodeRate,
    DecodeShare,
    /// A figure for each level of the memory hierarchy that a repeat found. Levels are named by their order, so the
    /// results of repeats that found different levels must not be merged.
    PerLevel,
    /// The time of an event that a healthy run may never have, so that no limit can be set on it.
    Event,
    /// The device's bandwidth, and its rate in the number format that is the only key of its case. A run has one of each
    /// for all the points of a probe.
    MemoryRoof,
    ComputeRoof,
    /// A kernel's bandwidth, and its rate of operations.
    UnderMemoryRoof,
    UnderComputeRoof,
    /// The greater of those two over its roof, as a percentage. Analysis derives it.
    ShareOfRoof,
    /// The time of a configuration, by which a sweep ranks them; and that of the winner, measured again.
    Ranked,
    Best,
}

/// Whose clock timed a launch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    #[default]
    Device,
    Host,
}

/// What one value of a case key says of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CaseRole {
    /// The buffer was too small to leave the last-level cache.
    InCache,
    /// The rate is one that the device keeps up, and not a burst.
    Sustained,
    /// The operations are on integers, so the rate is shown in TOPS.
    Integers,
    /// Half of one operand is zeros, which the hardware skips and the rate counts.
    Sparse,
}

impl MetricSpec {
    /// A figure that describes the device, and is neither better high nor low.
    pub fn neutral(name: &str, unit: &str, help: &str) -> Self {
        let (name, unit, help) = (name.into(), unit.into(), help.into());
        Self { name, unit, better: None, headline: false, role: None, uneven: false, help }
    }

    pub fn higher(name: &str, unit: &str, help: &str) -> Self {
        Self { better: Some(Better::Higher), ..Self::neutral(name, unit, help) }
    }

    pub fn lower(name: &str, unit: &str, help: &str) -> Self {
        Self { better: Some(Better::Lower), ..Self::neutral(name, unit, help) }
    }

    pub fn headline(self) -> Self {
        Self { headline: true, ..self }
    }

    pub fn uneven(self) -> Self {
        Self { uneven: true, ..self }
    }

    pub fn role(self, role: MetricRole) -> Self {
        Self { role: Some(role), ..self }
    }
}

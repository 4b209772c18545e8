//! Turns the time of a launch into a value of its metric.

use super::Checked;
use crate::base::units;

/// How a launch becomes a value in its metric's unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conversion {
    /// A bandwidth, from the bytes that one launch moves.
    Bytes(u64),
    /// A rate, from the operations that one launch does.
    Operations(f64),
    /// A rate in a unit of its own, such as tok/s, from the things that one launch does.
    PerSecond(f64),
    /// The time of each of this many things that one launch does in a row.
    TimeOfEach(f64),
    /// The value that the launch measured itself: see [`Checked::Reports`].
    Reported,
}

/// How a value depends on the time that its launch took.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Rate,
    Time,
}

impl Conversion {
    /// None for a reported value that is no time, such as a clock or an occupancy.
    pub(super) fn scale(self, unit: &str) -> Option<Scale> {
        match self {
            Self::Bytes(_) | Self::Operations(_) | Self::PerSecond(_) => Some(Scale::Rate),
            Self::TimeOfEach(_) | Self::Reported => units::convert(1.0, "ns", unit).map(|_| Scale::Time),
        }
    }

    pub(super) fn work(self) -> Option<f64> {
        match self {
            Self::Bytes(bytes) => Some(bytes as f64),
            Self::Operations(count) | Self::PerSecond(count) | Self::TimeOfEach(count) => Some(count),
            Self::Reported => None,
        }
    }

    /// The value, or why the launch is invalid.
    pub(super) fn value(self, elapsed_ns: f64, checked: Checked, unit: &str) -> std::result::Result<f64, String> {
        let value = match (self, checked) {
            (_, Checked::Invalid(_, reason)) => return Err(reason.into()),
            (Self::Reported, Checked::Reports(_, value)) => Some(value),
            (Self::Reported, _) => None,
            _ if elapsed_ns == 0.0 => return Err("its two timestamps are equal".into()),
            _ if elapsed_ns < 0.0 => return Err("its timestamps are reversed".into()),
            (Self::Bytes(bytes), _) => units::convert(bytes as f64 / elapsed_ns, "GB/s", unit),
            (Self::Operations(count), _) => units::convert(count / elapsed_ns, "GOPS", unit),
            (Self::PerSecond(count), _) => Some(count * 1e9 / elapsed_ns),
            (Self::TimeOfEach(count), _) => units::convert(elapsed_ns / count, "ns", unit),
        };
        value
            .filter(|value| value.is_finite() && *value > 0.0)
            .ok_or_else(|| "it gave no positive, finite value".into())
    }
}

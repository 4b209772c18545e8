//! The unit in which a figure is easiest to read: 64.16 MB/s, and not 64,161,594 B/s.

use super::number::{format_number, with_unit};

const SIZES: &[&str] = &["B", "KiB", "MiB", "GiB", "TiB"];
/// Each is a step, and the units that lie that far apart.
const FAMILIES: [(f64, &[&str]); 6] = [
    (1e3, &["ns", "µs", "ms", "s"]),
    (1e3, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
    (1e3, &["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]),
    (1e3, &["FLOPS", "kFLOPS", "MFLOPS", "GFLOPS", "TFLOPS", "PFLOPS"]),
    (1024.0, SIZES),
    (1024.0, &["B/s", "KiB/s", "MiB/s", "GiB/s", "TiB/s"]),
];
/// A figure in this range keeps its metric's unit, so that 3,233 GB/s reads as data sheets have it.
const READABLE: std::ops::Range<f64> = 0.1..10_000.0;
const READABLE_SIZE: std::ops::Range<f64> = 1.0..1024.0;

/// Shows figures that stand side by side, such as a median and its interval, in one unit.
#[derive(Debug, Clone, Copy)]
pub struct Scaled<'a> {
    pub unit: &'a str,
    divisor: f64,
}

impl<'a> Scaled<'a> {
    /// For figures of about the size of `value`, which are given in `unit`.
    pub fn to_fit(value: f64, unit: &'a str) -> Self {
        let name = match unit {
            "us" => "µs",
            "bytes" => "B",
            other => other,
        };
        let family =
            FAMILIES.iter().find_map(|(step, all)| Some((*step, *all, all.iter().position(|it| *it == name)?)));
        let is_size = SIZES.contains(&name);
        let is_readable = if is_size { READABLE_SIZE } else { READABLE }.contains(&value.abs())
            && (name != "s" || value.abs() >= 1.0);
        match family.filter(|_| value.is_normal() && !is_readable) {
            Some((step, all, at)) => {
                let best = (at as f64 + (value.abs().log(step) + 1e-9).floor()).clamp(0.0, all.len() as f64 - 1.0);
                Self { unit: all[best as usize], divisor: step.powi(best as i32 - at as i32) }
            }
            None => Self { unit, divisor: 1.0 },
        }
    }

    pub fn number(&self, value: f64) -> String {
        format_number(value / self.divisor)
    }

    pub fn quantity(&self, value: f64) -> String {
        with_unit(value / self.divisor, self.unit)
    }
}

/// A number with its unit, scaled to fit: `3,233 GB/s`, `48 MiB`.
pub fn format_quantity(value: f64, unit: &str) -> String {
    Scaled::to_fit(value, unit).quantity(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_figure_that_is_hard_to_read_changes_its_unit() {
        for (value, unit, shown) in [
            (64_161_594.0, "B/s", "64.16 MB/s"),
            (154_624.0, "ns", "154.6 µs"),
            (0.046_875, "MiB", "48 KiB"),
            (0.25, "MiB", "256 KiB"),
            (50_331_648.0, "B", "48 MiB"),
            (1e6, "us", "1 s"),
            (0.1639, "s", "163.9 ms"),
            (3233.0, "GB/s", "3,233 GB/s"),
            (0.56, "GB/s", "0.56 GB/s"),
            (0.0, "ms", "0 ms"),
            (0.01, "ns", "0.01 ns"),
            (250_000.0, "IOPS", "250,000 IOPS"),
        ] {
            assert_eq!(format_quantity(value, unit), shown);
        }
        assert_eq!(Scaled::to_fit(154_624.0, "ns").number(9000.0), "9");
    }
}

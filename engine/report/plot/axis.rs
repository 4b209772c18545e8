//! An axis, linear or logarithmic, with round ticks and their labels.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use crate::base::units;

#[derive(Debug, Clone)]
pub struct Axis {
    pub title: String,
    pub low: f64,
    pub high: f64,
    pub log: bool,
    ticks: Vec<(f64, String)>,
}

fn ends(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let finite = values.into_iter().filter(|value| value.abs() < 1e100);
    finite
        .fold(None, |ends: Option<(f64, f64)>, it| {
            Some(ends.map_or((it, it), |(low, high)| (low.min(it), high.max(it))))
        })
        .unwrap_or((1.0, 1.0))
}

impl Axis {
    /// Spans `values` with a margin, and at least `least_span` as a share of them, so that steady data looks steady.
    pub fn linear(title: impl Into<String>, values: impl IntoIterator<Item = f64>, least_span: f64) -> Self {
        let (least, most) = ends(values);
        let span = (most - least).max(least_span * most.abs()).max(1e-9 * most.abs());
        let half = if span > 1e-100 { span * 0.54 } else { 1.0 };
        let (low, high) = ((least + most) / 2.0 - half, (least + most) / 2.0 + half);
        let low = if least >= 0.0 { low.max(0.0) } else { low };
        let rough = (high - low) / 6.0;
        let power = 10f64.powf(rough.log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|round| round * power).into_iter().find(|step| *step >= rough).unwrap_or(10.0 * power);
        let ticks = (0..8).map(|at| ((low / step).ceil() + f64::from(at)) * step).filter(|tick| *tick <= high);
        let ticks = ticks.map(|tick| (tick, units::format_number(tick))).collect();
        Self { title: title.into(), low, high, log: false, ticks }
    }

    /// Ticks at powers of two for bytes, and otherwise at powers of ten, with 2 and 5 where there is room.
    pub fn log(title: impl Into<String>, values: impl IntoIterator<Item = f64>, bytes: bool) -> Self {
        let (least, most) = ends(values.into_iter().filter(|value| *value > 1e-100));
        let margin = (most / least).powf(0.03).max(if most / least < 3.0 { 1.6 } else { 1.1 });
        let (low, high) = (least / margin, most * margin);
        let base: f64 = if bytes { 2.0 } else { 10.0 };
        let powers = low.log(base).floor() as i32..=high.log(base).ceil() as i32;
        let stride = (high / low).log(base).max(1.0) as i32 / 9 + 1;
        let between: &[f64] = if bytes || high / low > 2000.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let ticks = powers
            .filter(|power| power % stride == 0)
            .flat_map(|power| between.iter().map(move |it| it * base.powi(power)));
        let label = |tick: f64| if bytes { units::format_bytes(tick as u64) } else { units::format_number(tick) };
        let ticks = ticks.filter(|tick| (low..=high).contains(tick)).map(|tick| (tick, label(tick))).collect();
        Self { title: title.into(), low, high, log: true, ticks }
    }

    pub fn with_ticks(self, ticks: Vec<(f64, String)>) -> Self {
        Self { ticks, ..self }
    }

    pub fn relabelled(self, label: impl Fn(f64) -> String) -> Self {
        let ticks = self.ticks.iter().map(|(tick, _)| (*tick, label(*tick))).collect();
        self.with_ticks(ticks)
    }

    /// If its title is a unit in which its ticks are hard to read, they get another.
    pub fn in_a_readable_unit(self) -> Self {
        let scaled =
            units::Scaled::to_fit(if self.log { (self.low * self.high).sqrt() } else { self.high }, &self.title);
        if scaled.unit == self.title {
            return self;
        }
        Self { title: scaled.unit.into(), ..self.clone().relabelled(|tick| scaled.number(tick)) }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.log { value.max(self.low).ln() } else { value };
        ((scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))).clamp(0.0, 1.0)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        from + (self.share(*value) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|(tick, _)| *tick).filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(tick, _)| tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

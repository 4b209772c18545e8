//! A row for each sensor: its reading, a bar against its limit, and its history. A missing reading shows its reason,
//! and a reading with no known limit has no bar.

use std::collections::BTreeMap;

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

use super::state::State;
use crate::base::units::{GIB, printable};
use crate::results::record::{GpuSample, HostSample, is_throttling};

const LABEL_WIDTH: usize = 10;
const READING_WIDTH: usize = 18;
const BAR_WIDTH: usize = 16;
/// Without the full block, which would run into the row above.
const LEVELS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
/// Where the temperature bar ends. No driver reports a limit to use instead.
const HOT_C: f64 = 100.0;

struct Meter {
    label: &'static str,
    unit: &'static str,
    /// Oldest first. The last is the present.
    values: Vec<Option<f64>>,
    limit: Option<f64>,
    /// Why there is no reading now.
    reason: Option<String>,
}

/// `share` of `width` cells, filled.
pub fn bar(share: f64, width: usize, color: Color) -> [Span<'static>; 2] {
    let filled = ((share * width as f64).round() as usize).min(width);
    ["━".repeat(filled).fg(color), "─".repeat(width - filled).dim()]
}

impl Meter {
    fn reading(&self, value: f64) -> String {
        let digits = usize::from(self.unit == "GiB" || self.unit == "W" && value < 100.0);
        match (self.unit, self.limit) {
            ("%", _) => format!("{value:.0}%"),
            ("°C", _) | (_, None) => format!("{value:.digits$} {}", self.unit),
            (unit, Some(limit)) => format!("{value:.digits$} / {limit:.0} {unit}"),
        }
    }

    fn sparkline(&self, width: usize) -> String {
        let shown = &self.values[self.values.len().saturating_sub(width)..];
        let top = shown.iter().flatten().copied().chain(self.limit).fold(f64::MIN_POSITIVE, f64::max);
        let cell =
            |value: &Option<f64>| value.map_or(' ', |value| LEVELS[((value / top * 6.0).round() as usize).min(6)]);
        format!("{:>width$}", String::from_iter(shown.iter().map(cell)))
    }

    fn line(mut self, width: usize) -> Line<'static> {
        self.limit = self.limit.filter(|limit| *limit > 0.0);
        let mut line = Line::from(format!("{:LABEL_WIDTH$}", self.label));
        let Some(value) = self.values.last().copied().flatten() else {
            line.push_span(format!("n/a: {}", printable(self.reason.as_deref().unwrap_or("no sensor"))).dim());
            return line;
        };
        // Only temperature and memory get warning colours. High utilisation and high clocks are good.
        let color = match self.limit.map(|limit| value / limit).filter(|_| matches!(self.unit, "°C" | "GiB")) {
            Some(0.9..) => Color::Red,
            Some(0.8..) => Color::Yellow,
            _ => Color::Green,
        };
        line.push_span(format!("{:READING_WIDTH$}", self.reading(value)).bold());
        match self.limit {
            Some(limit) => line.extend(bar(value / limit, BAR_WIDTH, color)),
            None => line.push_span(" ".repeat(BAR_WIDTH)),
        }
        let left = width.saturating_sub(LABEL_WIDTH + READING_WIDTH + BAR_WIDTH + 2);
        line.push_span(format!("  {}", self.sparkline(left)).cyan());
        line
    }
}

fn gib(bytes: Option<u64>) -> Option<f64> {
    Some(bytes? as f64 / GIB as f64)
}

fn reason(unavailable: &BTreeMap<String, String>, field: &str) -> Option<String> {
    unavailable.get(field).cloned()
}

fn of_gpu(state: &State, now: &GpuSample) -> Vec<Meter> {
    let meter = |label, field, unit, limit, read: fn(&GpuSample) -> Option<f64>| {
        let values = state.samples.iter().map(|sample| read(sample.gpu.get(state.shown)?)).collect();
        Meter { label, unit, values, limit, reason: reason(&now.unavailable, field) }
    };
    let setting = |name| state.device()?.settings.get(name)?.as_f64();
    vec![
        meter("GPU", "util_gpu_pct", "%", Some(100.0), |gpu| gpu.util_gpu_pct),
        meter("Memory", "mem_used_bytes", "GiB", gib(now.mem_total_bytes), |gpu| gib(gpu.mem_used_bytes)),
        meter("Power", "power_w", "W", setting("power_limit_w"), |gpu| gpu.power_w),
        meter("Temp", "temp_c", "°C", Some(HOT_C), |gpu| gpu.temp_c),
        meter("Fan", "fan_pct", "%", Some(100.0), |gpu| gpu.fan_pct),
        meter("GPU clock", "sm_clock_mhz", "MHz", setting("max_sm_clock_mhz"), |gpu| gpu.sm_clock_mhz),
        meter("Mem clock", "mem_clock_mhz", "MHz", None, |gpu| gpu.mem_clock_mhz),
    ]
}

fn of_host(state: &State, now: &HostSample) -> Vec<Meter> {
    let meter = |label, field, unit, limit, read: fn(&HostSample) -> Option<f64>| {
        let values = state.samples.iter().map(|sample| read(&sample.host)).collect();
        Meter { label, unit, values, limit, reason: reason(&now.unavailable, field) }
    };
    let used = |host: &HostSample| Some(gib(host.mem_total_bytes)? - gib(host.mem_available_bytes)?);
    let mut meters = vec![
        meter("CPU", "cpu_util_pct", "%", Some(100.0), |host| host.cpu_util_pct),
        meter("Host RAM", "mem_available_bytes", "GiB", gib(now.mem_total_bytes), used),
    ];
    if state.gpu().is_none() {
        meters.push(meter("CPU clock", "cpu_clock_mhz", "MHz", None, |host| host.cpu_clock_mhz));
        meters.push(meter("Hottest", "temps_c", "°C", Some(HOT_C), |host| {
            host.temps_c.values().flatten().copied().reduce(f64::max)
        }));
    }
    meters
}

fn throttle(gpu: &GpuSample) -> Line<'static> {
    let state = match &gpu.clock_event_names {
        None => format!("n/a: {}", printable(&reason(&gpu.unavailable, "clock_event_names").unwrap_or_default())).dim(),
        Some(names) => {
            let reasons: Vec<_> = names.iter().map(String::as_str).filter(|name| is_throttling(name)).collect();
            if reasons.is_empty() { "none".into() } else { printable(&reasons.join(", ")).red().bold() }
        }
    };
    let scope = gpu.power_scope.as_ref().map(|scope| format!("   (power: {})", printable(scope)));
    Line::from(vec![format!("{:LABEL_WIDTH$}", "Throttle").into(), state, scope.unwrap_or_default().dim()])
}

pub fn lines(state: &State, width: usize) -> Vec<Line<'static>> {
    let Some(now) = state.samples.back() else { return Vec::new() };
    let drawn = |meters: Vec<Meter>| meters.into_iter().map(move |meter| meter.line(width));
    let gpu = state.gpu().into_iter().flat_map(|gpu| drawn(of_gpu(state, gpu)).chain([throttle(gpu)]));
    gpu.chain(drawn(of_host(state, &now.host))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(limit: Option<f64>, values: &[Option<f64>]) -> String {
        Meter { label: "Power", unit: "W", values: values.into(), limit, reason: Some("lost".into()) }
            .line(50)
            .to_string()
    }

    #[test]
    fn a_missing_reading_is_a_gap_and_a_limit_of_zero_is_none() {
        let past = [Some(1.0), Some(0.0), None, Some(400.0), Some(200.0)];
        assert_eq!(drawn(Some(400.0), &past), "Power     200 / 400 W       ━━━━━━━━────────  ▁ ▇▄");
        assert_eq!(drawn(Some(0.0), &past), "Power     200 W                               ▁ ▇▄");
        assert_eq!(drawn(Some(400.0), &past[..3]), "Power     n/a: lost");
    }
}

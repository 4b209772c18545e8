//! What a trace of the clock has to tell.

use crate::base::model::{Finding, LOW_CLOCK_SHARE, Severity};
use crate::base::units::format_number;

/// The driver's figure is a setting or an average, and is right to about 1% at a steady clock.
const DISAGREES: f64 = 0.03;
const UNEVEN: f64 = 0.05;
/// A healthy GPU lowers its clocks by some percent under load, sooner than the driver shows it and not alike in all its
/// parts. Only a clock under this share of what it is set against is a warning.
const FAR_UNDER: f64 = 0.85;

/// One case, with every clock in MHz.
#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub loaded: bool,
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
    pub launches: u64,
    pub driver: Option<f64>,
    pub default: Option<f64>,
    /// The SM with the lowest median, and that median.
    pub slowest: Option<(u32, f64)>,
    pub step_ns: Option<f64>,
}

impl Trace {
    /// An idle GPU may lower its clock as far as it likes.
    fn severity(&self, share: f64) -> Severity {
        if self.loaded && share < FAR_UNDER { Severity::Warn } else { Severity::Note }
    }

    pub fn findings(&self) -> Vec<Finding> {
        let when = if self.loaded { "under a memory load" } else { "when idle" };
        let runs = format!("{when} the SMs run at {} MHz", format_number(self.median));
        let mut findings = Vec::new();
        let mut found = |kind, severity, summary, seen: String, remedy| {
            findings.push(Finding::observed(kind, severity, summary, &format!("{runs}{seen}"), remedy));
        };
        if self.lowest == self.highest && self.launches > 2 {
            let step = self.step_ns.map_or("of unknown size".into(), |step| format!("of {} ns", format_number(step)));
            let seen = format!(" in all {} launches, and the timer moves in steps {step}", self.launches);
            let remedy = "The timer's steps hide smaller changes, or it is derived from the same clock: trust the trace no \
                          further than the driver's figure.";
            found("clock_without_variance", Severity::Note, "The clock shows no variance at all", seen, remedy);
        }
        if let Some(driver) = self.driver.filter(|driver| (self.median / driver - 1.0).abs() > DISAGREES) {
            let seen = format!(", while the driver says {}", format_number(driver));
            let remedy = "The hardware may be slowing itself without telling the driver, or the counter may not count the \
                          core's cycles: compare a matrix rate with the board's usual one.";
            found(
                "clock_disagrees",
                self.severity(self.median / driver),
                "The measured clock differs from the driver's figure",
                seen,
                remedy,
            );
        }
        // Where the driver shows the low clock too, the run's own analysis tells of it, with the throttle reasons.
        let is_low = |clock: f64| self.default.is_some_and(|default| clock < LOW_CLOCK_SHARE * default);
        if self.loaded && is_low(self.median) && !self.driver.is_some_and(is_low) {
            let seen = format!(", against a default of {}", format_number(self.default.unwrap_or_default()));
            let remedy = "Look for a locked clock or a low power mode; failing that, shut down, unplug the mains for a \
                          minute, and start again.";
            found("clock_stuck_low", Severity::Warn, "The clock is stuck low", seen, remedy);
        }
        if let Some((unit, clock)) = self.slowest.filter(|(_, clock)| *clock < (1.0 - UNEVEN) * self.median) {
            let seen = format!(", but SM {unit} at {}", format_number(clock));
            let remedy = "A kernel ends with its slowest SM: check the cooling and the power supply.";
            found("clock_uneven", self.severity(clock / self.median), "One SM is slower than the rest", seen, remedy);
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gb10(median: f64, driver: Option<f64>) -> Trace {
        let (lowest, highest, default) = (median - 1.0, median + 1.0, Some(2418.0));
        Trace { loaded: true, median, lowest, highest, launches: 100, driver, default, ..Trace::default() }
    }

    fn kinds(trace: &Trace) -> Vec<String> {
        trace.findings().into_iter().map(|finding| finding.kind).collect()
    }

    #[test]
    fn a_clock_is_judged_against_its_default_and_the_driver() {
        assert!(kinds(&gb10(2281.0, Some(2290.0))).is_empty());
        assert_eq!(kinds(&gb10(799.0, None)), ["clock_stuck_low"]);
        assert_eq!(kinds(&gb10(799.0, Some(2400.0))), ["clock_disagrees", "clock_stuck_low"]);
        assert!(kinds(&Trace { loaded: false, ..gb10(208.0, Some(208.0)) }).is_empty());
        assert_eq!(kinds(&Trace { slowest: Some((7, 1900.0)), ..gb10(2281.0, None) }), ["clock_uneven"]);
    }

    #[test]
    fn only_a_clock_that_is_far_too_low_under_load_is_a_warning() {
        let warns = |trace: Trace| trace.findings().iter().any(|finding| finding.severity == Severity::Warn);
        assert!(!warns(Trace { slowest: Some((7, 2050.0)), ..gb10(2200.0, Some(2400.0)) }));
        assert!(!warns(Trace { loaded: false, ..gb10(1200.0, Some(2400.0)) }));
        assert!(warns(gb10(1950.0, Some(2400.0))));
        assert!(warns(Trace { slowest: Some((7, 1900.0)), ..gb10(2281.0, None) }));
    }

    #[test]
    fn a_trace_with_no_variance_is_flagged_with_the_timers_step() {
        let flat = Trace { lowest: 2400.0, highest: 2400.0, step_ns: Some(32.0), ..gb10(2400.0, None) };
        assert!(flat.findings()[0].message.starts_with("The clock shows no variance at all: "));
        assert!(flat.findings()[0].message.contains("launches, and the timer moves in steps of 32 ns"));
    }
}

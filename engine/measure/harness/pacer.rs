//! Decides when a series has warmed up, and when it has enough launches. It reads no clock of its own.

use crate::base::stats;

/// A clock that still climbs after this long is measured as it is.
const LONGEST_WARMUP_NS: u64 = 3_000_000_000;
/// A window is steady unless its launches take less than this share of the time of those before it.
const STEADY: f64 = 0.995;
/// A window that takes less than this share of every earlier one's time is too fast for noise. The warm-up had ended on
/// a plateau, and starts again.
const SUDDEN_GAIN: f64 = 0.95;
/// A clock under this share of an earlier series' is still at its idle level. NVIDIA's Vulkan driver lowers it to 345
/// MHz during host transfers, and leaves it there for the first half second of the next work.
const IDLE_CLOCK_SHARE: f64 = 0.75;
const MIN_LAUNCHES: usize = 3;
const MAX_LAUNCHES: usize = 200_000;
/// No series stops for precision before this. Processes take turns of a few milliseconds on a core or a GPU, and what is
/// sustained must span many of them, however well the launches agree.
const MANY_TURNS_NS: u64 = 200_000_000;
/// A series may stop once its standard error is this share of its mean. Runs differ from each other by more than that.
const PRECISE: f64 = 0.0005;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Budget {
    /// Warms up, then measures for this many seconds. Past a third of them and 0.2 s, it stops once the mean is precise.
    UpTo(f64),
    /// Warms up, then measures for all of this many seconds.
    Whole(f64),
    /// As `UpTo` with no warm-up, for the many short series that follow one [`super::Harness::warm_up`]. On a noisy
    /// machine each would otherwise wait seconds to become steady.
    Warm(f64),
    /// This many launches with no warm-up, where the first launch is the point, or the device is warm already.
    Launches(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// This launch, and every one before it, was warm-up.
    Warming,
    Counting,
    /// This launch counts, and is the last. The text says what was reached.
    Done(&'static str),
}

#[derive(Clone, Copy)]
struct Window {
    elapsed_ns: f64,
    clock_mhz: Option<f64>,
}

impl Window {
    fn is_faster_than(self, earlier: Self, share: f64) -> bool {
        self.elapsed_ns < earlier.elapsed_ns * share
    }

    /// None where the driver gives no clock.
    fn clock_rose(self, earlier: Self) -> Option<bool> {
        Some(self.clock_mhz? * STEADY > earlier.clock_mhz?)
    }
}

pub(super) struct Pacer {
    budget: Budget,
    start_ns: u64,
    /// When counting began.
    counting_ns: Option<u64>,
    window_start_ns: u64,
    window: Vec<f64>,
    /// Since warming or counting last began.
    windows: Vec<Window>,
    counted: Vec<f64>,
    /// The clock that the device had in its last busy series.
    pub(super) known_clock_mhz: Option<f64>,
}

impl Pacer {
    pub(super) fn new(budget: Budget, now_ns: u64) -> Self {
        let (window, windows, counted, known_clock_mhz) = Default::default();
        Self {
            budget,
            start_ns: now_ns,
            counting_ns: matches!(budget, Budget::Warm(_)).then_some(now_ns),
            window_start_ns: now_ns,
            window,
            windows,
            counted,
            known_clock_mhz,
        }
    }

    /// Takes a launch that ended at `now_ns`. The driver's clock is asked for once a window.
    pub(super) fn push(&mut self, now_ns: u64, elapsed_ns: f64, clock_mhz: impl FnOnce() -> Option<f64>) -> Pace {
        let budget_ns = match self.budget {
            Budget::UpTo(seconds) | Budget::Whole(seconds) | Budget::Warm(seconds) => (seconds * 1e9) as u64,
            Budget::Launches(count) => {
                self.counted.push(elapsed_ns);
                if self.counted.len() < count {
                    return Pace::Counting;
                }
                self.windows.push(Window { elapsed_ns, clock_mhz: clock_mhz() });
                return Pace::Done("count");
            }
        };
        self.window.push(elapsed_ns);
        let closes = now_ns - self.window_start_ns >= (budget_ns / 10).min(50_000_000);
        if closes {
            let elapsed_ns = stats::median(&std::mem::take(&mut self.window)).unwrap_or(elapsed_ns);
            self.windows.push(Window { elapsed_ns, clock_mhz: clock_mhz() });
            self.window_start_ns = now_ns;
        }
        let may_warm = now_ns - self.start_ns < LONGEST_WARMUP_NS && !matches!(self.budget, Budget::Warm(_));
        let Some(counting_ns) = self.counting_ns else {
            if closes && (self.is_steady() || !may_warm) {
                self.counting_ns = Some(now_ns);
                self.windows.drain(..self.windows.len() - 1);
            }
            return Pace::Warming;
        };
        if closes && may_warm && self.has_sped_up() {
            self.counting_ns = None;
            self.counted.clear();
            self.windows.drain(..self.windows.len() - 1);
            return Pace::Warming;
        }
        self.counted.push(elapsed_ns);
        let spent_ns = now_ns - counting_ns;
        let may_stop_early =
            closes && !matches!(self.budget, Budget::Whole(_)) && spent_ns >= (budget_ns / 3).max(MANY_TURNS_NS);
        match self.counted.len() {
            MIN_LAUNCHES.. if spent_ns >= budget_ns => Pace::Done("budget"),
            MAX_LAUNCHES.. => Pace::Done("count"),
            30.. if may_stop_early && self.is_precise() => Pace::Done("precision"),
            _ => Pace::Counting,
        }
    }

    /// The median of the driver's readings while launches counted.
    pub(super) fn clock_mhz(&self) -> Option<f64> {
        stats::median(&self.windows.iter().filter_map(|window| window.clock_mhz).collect::<Vec<_>>())
    }

    fn is_steady(&self) -> bool {
        let steady = |earlier: Window, later: Window| {
            !later.is_faster_than(earlier, STEADY) && later.clock_rose(earlier) != Some(true)
        };
        let is_idling = |window: Window| {
            window.clock_mhz.zip(self.known_clock_mhz).is_some_and(|(now, known)| now < IDLE_CLOCK_SHARE * known)
        };
        let settled =
            |&[first, second, third]: &[Window; 3]| steady(first, second) && steady(second, third) && !is_idling(third);
        self.windows.last_chunk().is_some_and(settled)
    }

    /// Whether the last window is suddenly faster than all before it. If the driver shows that the clock has not risen,
    /// the speed-up is a second mode of the device, and the launches so far are kept.
    fn has_sped_up(&self) -> bool {
        let Some((last, earlier)) = self.windows.split_last() else { return false };
        // The clock is read at a window's end, so the window before a leap may already show the new one.
        earlier.iter().all(|earlier| last.is_faster_than(*earlier, SUDDEN_GAIN))
            && earlier.iter().any(|earlier| last.clock_rose(*earlier) != Some(false))
    }

    fn is_precise(&self) -> bool {
        let spread = stats::standard_deviation(&self.counted).zip(stats::mean(&self.counted));
        spread.is_some_and(|(sd, mean)| sd / (self.counted.len() as f64).sqrt() <= PRECISE * mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The launches that count, and why the series ended, on a device whose launches take `cost(now)`.
    fn pace(budget: Budget, cost: impl Fn(f64) -> f64, clock: impl Fn(f64) -> Option<f64>) -> (Vec<f64>, &'static str) {
        let (mut pacer, mut now, mut counted) = (Pacer::new(budget, 0), 0.0, Vec::new());
        loop {
            let elapsed = cost(now / 1e9);
            now += elapsed.max(1e3);
            counted.push(elapsed);
            match pacer.push(now as u64, elapsed, || clock(now / 1e9)) {
                Pace::Warming => counted.clear(),
                Pace::Counting => {}
                Pace::Done(reason) => return (counted, reason),
            }
        }
    }

    #[test]
    fn warm_up_outlasts_a_clock_that_ramps_for_a_second() {
        let smooth = |seconds: f64| 300.0 + 1000.0 * seconds.min(1.0);
        let stepped = |seconds: f64| 300.0 + 250.0 * (seconds * 4.0).floor().min(4.0);
        for ramp in [&smooth as &dyn Fn(f64) -> f64, &stepped] {
            for told in [true, false] {
                let (counted, _) = pace(Budget::UpTo(1.0), |t| 1.3e9 / ramp(t), |t| told.then(|| ramp(t)));
                assert!(counted.iter().all(|elapsed| *elapsed == 1e6), "a launch from the ramp was counted");
            }
        }
    }

    #[test]
    fn warm_up_outlasts_a_flat_clock_that_is_far_under_the_last_series() {
        let mut pacer = Pacer { known_clock_mhz: Some(1980.0), ..Pacer::new(Budget::UpTo(0.2), 0) };
        let mut warms =
            |ms: u64| pacer.push(ms * 1_000_000, 1e6, || Some(if ms < 600 { 345.0 } else { 1980.0 })) == Pace::Warming;
        assert!((1..600).all(&mut warms) && !(600..700).all(warms));
    }

    #[test]
    fn two_modes_under_a_flat_clock_are_both_kept() {
        let cost = |seconds: f64| if (seconds as u64).is_multiple_of(2) { 94e6 } else { 63e6 };
        let (counted, _) = pace(Budget::UpTo(1.5), cost, |_| Some(2400.0));
        assert!(counted.contains(&94e6) && counted.contains(&63e6));
    }

    #[test]
    fn it_stops_on_precision_on_its_budget_or_on_a_count() {
        let noisy = |seconds: f64| 1e6 * (1.0 + 0.5 * (seconds * 1e4).sin().abs());
        assert_eq!(pace(Budget::UpTo(1.0), |_| 1e6, |_| None).1, "precision");
        assert_eq!(pace(Budget::UpTo(1.0), noisy, |_| Some(1.0)).1, "budget");
        assert_eq!(pace(Budget::Whole(1.0), |_| 1e6, |_| None), (vec![1e6; 1000], "budget"));
        assert_eq!(pace(Budget::Launches(2), |_| 1e6, |_| None), (vec![1e6; 2], "count"));
    }

    #[test]
    fn launches_that_agree_still_span_many_turns() {
        assert_eq!(pace(Budget::Warm(0.1), |_| 1e5, |_| None), (vec![1e5; 1000], "budget"));
        assert!((2000..2500).contains(&pace(Budget::Warm(0.3), |_| 1e5, |_| None).0.len()));
    }

    #[test]
    fn a_warm_series_counts_from_its_first_launch_and_never_starts_again() {
        let (counted, _) = pace(Budget::Warm(0.1), |seconds| if seconds < 0.02 { 2e6 } else { 1e6 }, |_| None);
        assert_eq!((counted.len(), counted[0]), (90, 2e6));
    }

    #[test]
    fn a_clock_that_never_settles_is_measured_as_it_is() {
        assert!(!pace(Budget::UpTo(0.5), |seconds| 1e7 / (1.0 + seconds).powi(3), |_| None).0.is_empty());
    }
}

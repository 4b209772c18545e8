//! The harness around a trial whose times are given and whose oracle can be switched off.

use std::cell::{Cell, RefCell};

use super::*;
use crate::base::model::{Backend, Room};
use crate::measure::backend::{Batch, Clock, Timing};

struct Scripted {
    work: f64,
    /// The time of a launch, from its number and the work.
    cost_ns: fn(u32, f64) -> f64,
    /// The number of a launch that has no oracle.
    unchecked: Option<u32>,
    launches: Cell<u32>,
}

impl Scripted {
    fn new(cost_ns: fn(u32, f64) -> f64) -> Self {
        Self { work: 1.0, cost_ns, unchecked: None, launches: Cell::new(0) }
    }
}

impl Trial for Scripted {
    fn batch(&self, _: u32) -> Result<Batch> {
        Ok(Batch::default())
    }

    fn launch(&self, _: &dyn Device, _: u32) -> Result<Timing> {
        self.launches.update(|launches| launches + 1);
        Ok(Timing { elapsed_ns: (self.cost_ns)(self.launches.get(), self.work), clock: Clock::Host })
    }

    fn check(&self, _: &dyn Device, nonce: u32) -> Result<Checked> {
        if self.unchecked == Some(self.launches.get()) {
            return Ok(Checked::Unchecked);
        }
        compare([nonce], [nonce], |_| String::new()).map(Checked::Right)
    }
}

/// Runs `probe` on the CPU, and gives its records.
fn events_of(probe: impl FnOnce(&Harness)) -> Vec<Event> {
    let device = backend::discover(Backend::Cpu).unwrap().devices.remove(0);
    let job = Job { seed: 1, ..Job::built_in("memory", Params::default(), &device, Room::NOMINAL) };
    let events = RefCell::new(Vec::new());
    let (spec, sink) = (&crate::probes::memory::SPEC, |_, event| events.borrow_mut().push(event));
    probe(&Harness::new(spec, &job, open(&job, &job.device).unwrap(), Meter::open(&job.device), &sink));
    events.take()
}

#[test]
fn one_launch_without_an_oracle_leaves_a_series_and_what_follows_from_it_unverified() {
    for (unchecked, is_windowed) in [(None, false), (None, true), (Some(2), false), (Some(2), true)] {
        let events = events_of(|harness| {
            let trial = Scripted { unchecked, ..Scripted::new(|_, _| 100.0) };
            let measured = if is_windowed {
                let mut series = harness.windowed_series("read", |bytes| Conversion::Bytes(bytes as u64), 1);
                (0..3).for_each(|_| _ = series.launch(&trial, 1000.0).unwrap());
                series.close_window();
                series.finish()
            } else {
                let series = Series::new("read", &Case::new(), Conversion::Bytes(1000), 0.0);
                harness.measure(&Series { budget: Budget::Launches(3), ..series }, &trial)
            };
            let measured = measured.unwrap();
            assert_eq!((measured.median, measured.stats.p99), (10.0, Some(10.0)));
            assert!(measured.stats.sustained.is_some_and(|sustained| sustained < 10.001));
            harness.derive("contention", &Case::new(), 1.0, &[&measured]).unwrap();
        });
        let verified = |event: &Event| if let Event::Measure(measure) = event { Some(measure.verified) } else { None };
        let records = if is_windowed { 3 } else { 5 };
        assert_eq!(Vec::from_iter(events.iter().filter_map(verified)), vec![unchecked.is_none(); records]);
        assert_eq!(events.iter().any(|event| matches!(event, Event::Check { .. })), unchecked.is_none());
    }
}

#[test]
fn a_warm_up_lasts_while_launches_get_faster_and_records_nothing() {
    let events = events_of(|harness| {
        let ramp = Scripted::new(|launch, _| 1000.0 / f64::from(launch.min(5)));
        let warmed = harness.warm_up(&ramp, WarmUp::UntilNoFaster(0.0)).unwrap();
        assert_eq!((ramp.launches.get(), warmed.median_ns), (6, 200.0));
        assert_eq!(harness.warm_up(&ramp, WarmUp::For(0.0)).unwrap().launches, 1);
    });
    assert!(events.is_empty());
}

#[test]
fn a_clock_that_a_late_power_limiter_lowers_is_told_from_one_that_rests_lower() {
    events_of(|harness| {
        let holds = |rested| harness.holds_clock_at_rest(&Scripted::new(|_, _| 100.0), &Scripted::new(rested), 0.0);
        assert!(holds(|_, _| 101.0).unwrap());
        assert!(holds(|launch, _| if launch < 6 { 110.0 } else { 100.0 }).unwrap());
        assert!(!holds(|launch, _| if launch < 2 { 100.0 } else { 300.0 }).unwrap());
    });
}

#[test]
fn sizing_ignores_a_slow_first_launch_and_grows_in_bounded_steps() {
    events_of(|harness| {
        let mut trial = Scripted::new(|launch, work| if launch == 1 { 1e9 } else { 100.0 * work });
        let sizing = Sizing { most_growth: 32.0, ..Sizing::to(1e6) };
        sizing.grow(&mut trial, harness.device(), harness.nonces(), |trial, factor| trial.work *= factor).unwrap();
        assert_eq!((trial.work, trial.launches.get()), (1e4, 5));
    });
}

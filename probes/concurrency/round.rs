//! One launch on every member of a set at once, and the proof that they overlapped.
//!
//! No two devices share a clock. But a launch runs between the time that the host issued it and the time that the host
//! saw it end, and its device says how long it took. That leaves an interval in which it was certainly running.

use std::cell::{Cell, RefCell};

use super::work::MemberWork;
use crate::base::stats;
use crate::base::sys::now_ns;
use crate::measure::backend::{Batch, Clock, Device, Timing};
use crate::measure::harness::{Checked, Harness, Result, Stop, Trial};

const MIN_OVERLAP: f64 = 0.5;
/// The overlap is judged on the median of this many rounds in a row, so that one late wake of the host is forgiven.
const JUDGED_ROUNDS: usize = 25;
const MIN_JUDGED: usize = 5;
const READING_GAP_NS: u64 = 100_000_000;

#[derive(Debug, Clone, Copy, Default)]
pub struct LaunchTimes {
    issued_ns: f64,
    seen_ns: f64,
    pub elapsed_ns: f64,
}

fn least(spans: &[LaunchTimes], of: fn(&LaunchTimes) -> f64) -> f64 {
    spans.iter().map(of).fold(f64::INFINITY, f64::min)
}

fn most(spans: &[LaunchTimes], of: fn(&LaunchTimes) -> f64) -> f64 {
    spans.iter().map(of).fold(f64::NEG_INFINITY, f64::max)
}

/// The time from the first launch's issue to the last one's end. The smallest overhead of issuing and waking is taken
/// off, since the figure for one device alone leaves it out too.
fn wall_ns(spans: &[LaunchTimes]) -> f64 {
    let overhead = least(spans, |span| span.seen_ns - span.issued_ns - span.elapsed_ns);
    most(spans, |span| span.seen_ns) - least(spans, |span| span.issued_ns) - overhead
}

/// The share of the shortest launch during which all of them were certainly running.
pub fn overlap(spans: &[LaunchTimes]) -> f64 {
    let common =
        least(spans, |span| span.issued_ns + span.elapsed_ns) - most(spans, |span| span.seen_ns - span.elapsed_ns);
    if common > 0.0 { (common / least(spans, |span| span.elapsed_ns)).min(1.0) } else { 0.0 }
}

pub struct ConcurrentRound {
    pub end_ns: u64,
    pub spans: Vec<LaunchTimes>,
    /// Each member's clock, in some rounds.
    pub clocks_mhz: Vec<Option<f64>>,
}

pub struct ConcurrentLaunch<'a> {
    members: Vec<(&'a Harness<'a>, &'a MemberWork)>,
    pub rounds: RefCell<Vec<ConcurrentRound>>,
    last_reading_ns: Cell<u64>,
}

impl<'a> ConcurrentLaunch<'a> {
    pub fn new(members: Vec<(&'a Harness<'a>, &'a MemberWork)>) -> Self {
        Self { members, rounds: RefCell::default(), last_reading_ns: Cell::new(0) }
    }

    /// The member that was quickest last time is waited for first, so that each end is seen as it comes.
    fn order_of_ends(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.members.len()).collect();
        if let Some(ConcurrentRound { spans, .. }) = self.rounds.borrow().last() {
            let end = |at: &usize| spans[*at].issued_ns + spans[*at].elapsed_ns;
            order.sort_by(|a, b| end(a).total_cmp(&end(b)));
        }
        order
    }
}

/// Launches that ran in turn are no measure of devices at work together.
fn require_overlap(rounds: &[ConcurrentRound]) -> Result<()> {
    let recent: Vec<_> = rounds.iter().rev().take(JUDGED_ROUNDS).map(|round| overlap(&round.spans)).collect();
    match stats::median(&recent).filter(|_| recent.len() >= MIN_JUDGED && rounds[0].spans.len() > 1) {
        Some(share) if share < MIN_OVERLAP => Err(Stop::Unsupported(format!(
            "invalid, since its launches did not overlap: the timestamps prove {:.0}%, and {:.0}% is needed",
            (share * 100.0).floor(),
            MIN_OVERLAP * 100.0
        ))),
        _ => Ok(()),
    }
}

impl Trial for ConcurrentLaunch<'_> {
    fn batch(&self, _: u32) -> Result<Batch> {
        Err(Stop::Failed("a set has a batch for each of its members".into()))
    }

    fn launch(&self, _: &dyn Device, nonce: u32) -> Result<Timing> {
        let batches = self.members.iter().map(|(_, load)| load.trial.batch(nonce)).collect::<Result<Vec<_>>>()?;
        let (order, mut spans) = (self.order_of_ends(), vec![LaunchTimes::default(); batches.len()]);
        let mut failure = None;
        let mut in_flight = Vec::new();
        for ((span, batch), (harness, _)) in spans.iter_mut().zip(batches).zip(&self.members) {
            span.issued_ns = now_ns() as f64;
            in_flight.push(harness.device().enqueue(batch).map_err(|error| failure = Some(error)).is_ok());
        }
        // Every batch is waited for, even after one has failed: its buffers are in use until then.
        for at in order.into_iter().filter(|at| in_flight[*at]) {
            match self.members[at].0.device().wait() {
                Ok(timing) => (spans[at].seen_ns, spans[at].elapsed_ns) = (now_ns() as f64, timing.elapsed_ns),
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(()), Err)?;
        let shortest_ns = least(&spans, |span| span.elapsed_ns);
        let elapsed_ns = if shortest_ns > 0.0 { wall_ns(&spans) } else { shortest_ns };
        self.rounds.borrow_mut().push(ConcurrentRound { end_ns: now_ns(), spans, clocks_mhz: Vec::new() });
        Ok(Timing { elapsed_ns, clock: Clock::Host })
    }

    /// The wait that all members had, which [`wall_ns`] takes off.
    fn queued_ns(&self, _: &dyn Device) -> f64 {
        self.members.iter().map(|(harness, _)| harness.device().queued_ns()).reduce(f64::min).unwrap_or_default()
    }

    fn check(&self, _: &dyn Device, nonce: u32) -> Result<Checked> {
        let mut rounds = self.rounds.borrow_mut();
        if let Some(round) = rounds.last_mut().filter(|it| it.end_ns - self.last_reading_ns.get() >= READING_GAP_NS) {
            round.clocks_mhz = self.members.iter().map(|(harness, _)| harness.meter().sm_clock_mhz()).collect();
            self.last_reading_ns.set(round.end_ns);
        }
        let check = |(harness, load): &(&Harness, &MemberWork)| {
            load.trial.check(harness.device(), nonce).map_err(|stop| match stop {
                Stop::Wrong(detail) => Stop::Wrong(format!("on device {}, {detail}", harness.info().index)),
                stop => stop,
            })
        };
        let answers = self.members.iter().map(check).collect::<Result<Vec<_>>>()?;
        require_overlap(&rounds)?;
        Ok(answers.into_iter().reduce(Checked::and).unwrap_or(Checked::Unchecked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each launch as it was issued, began and ended. The host sees an end 2 ns late.
    fn spans(launches: &[[f64; 3]]) -> Vec<LaunchTimes> {
        let span = |&[issued_ns, start, end]: &[f64; 3]| LaunchTimes {
            issued_ns,
            seen_ns: end + 2.0,
            elapsed_ns: end - start,
        };
        launches.iter().map(span).collect()
    }

    #[test]
    fn one_device_alone_is_timed_by_its_own_clock() {
        assert_eq!(wall_ns(&spans(&[[0.0, 30.0, 1030.0]])), 1000.0);
    }

    #[test]
    fn a_set_is_timed_from_its_first_start_to_its_last_end() {
        let together = spans(&[[0.0, 3.0, 1003.0], [10.0, 13.0, 1213.0]]);
        assert_eq!((wall_ns(&together), overlap(&together)), (1210.0, 0.985));
    }

    #[test]
    fn launches_that_were_issued_together_but_ran_in_turn_are_invalid() {
        let round =
            |launches: &[[f64; 3]]| ConcurrentRound { end_ns: 0, spans: spans(launches), clocks_mhz: Vec::new() };
        let in_turn = || round(&[[0.0, 3.0, 1003.0], [10.0, 1003.0, 2003.0]]);
        assert_eq!((wall_ns(&in_turn().spans), overlap(&in_turn().spans)), (2000.0, 0.0));
        let mut rounds = Vec::from_iter((0..5).map(|_| round(&[[0.0, 3.0, 1003.0], [10.0, 13.0, 1013.0]])));
        rounds.push(in_turn());
        assert_eq!(require_overlap(&rounds), Ok(()));
        rounds.extend((0..5).map(|_| in_turn()));
        assert!(
            require_overlap(&rounds)
                .unwrap_err()
                .to_string()
                .starts_with("invalid, since its launches did not overlap")
        );
    }

    #[test]
    fn a_share_just_under_the_limit_is_not_rounded_up_to_it() {
        let spans = spans(&[[0.0, 0.0, 1000.0], [500.0, 500.0, 1500.0]]);
        let round = |_| ConcurrentRound { end_ns: 0, spans: spans.clone(), clocks_mhz: Vec::new() };
        let why = require_overlap(&Vec::from_iter((0..MIN_JUDGED).map(round))).unwrap_err().to_string();
        assert!(why.ends_with("prove 49%, and 50% is needed"), "{why}");
    }
}

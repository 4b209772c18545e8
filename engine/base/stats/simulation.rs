//! The error rates that `docs/compare.md` and `docs/outliers.md` promise, held to seeded simulations. `--nocapture` prints them.

use fastrand::Rng;

use super::baseline::Group;
use super::change::{Call, Groups, judge};
use super::interval;
use super::outlier::{MemberValues, behind};

pub fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

#[derive(Debug, Clone, Copy)]
struct Scenario {
    results: usize,
    repeats: usize,
    baselines: usize,
    /// Each result's noise is drawn evenly from this range.
    noise: (f64, f64),
    /// Between nights: each result's own, and what all share.
    drift: (f64, f64),
    /// Of the first result in the new run.
    slowdown: f64,
}

const SMALL: Scenario =
    Scenario { results: 20, repeats: 5, baselines: 1, noise: (0.01, 0.01), drift: (0.0, 0.0), slowdown: 0.0 };
const LARGE: Scenario = Scenario { results: 300, repeats: 7, ..SMALL };

/// What the number of trials is multiplied by.
pub fn scale() -> usize {
    std::env::var("ECHOLOCK_SIMULATION_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// The share of trials in which the slowed result is called worse, or with no slowdown, any result.
fn alarms(scenario: Scenario) -> f64 {
    let trials = scale() * if scenario.results > 100 { 300 } else { 2000 };
    let mut rng = Rng::with_seed(1);
    let mut trial = || {
        let shared: Vec<f64> = (0..=scenario.baselines).map(|_| scenario.drift.1 * normal(&mut rng)).collect();
        let quantity = |result: usize| {
            let noise = scenario.noise.0 + rng.f64() * (scenario.noise.1 - scenario.noise.0);
            let mut night = |level: f64| {
                let level = level * (1.0 + scenario.drift.0 * normal(&mut rng));
                let values = (0..scenario.repeats).map(|_| (level * (1.0 + noise * normal(&mut rng))).ln());
                Group::of(&values.collect::<Vec<_>>()).unwrap()
            };
            let new = night((1.0 + shared[0]) / if result == 0 { 1.0 + scenario.slowdown } else { 1.0 });
            (shared[1..].iter().map(|drift| night(1.0 + drift)).collect::<Vec<_>>(), new)
        };
        let all: Vec<_> = (0..scenario.results).map(quantity).collect();
        let groups = all.iter().map(|(earlier, new)| Groups { earlier, new: *new, threshold: -0.98f64.ln() });
        let changes = judge(&groups.collect::<Vec<_>>());
        let watched = if scenario.slowdown > 0.0 { 1 } else { scenario.results };
        changes[..watched].iter().any(|change| change.call == Call::Worse)
    };
    let share = (0..trials).filter(|_| trial()).count() as f64 / trials as f64;
    eprintln!("{:.2}% of {trials}: {scenario:?}", share * 100.0);
    share
}

#[test]
fn two_runs_of_the_same_thing_seldom_fail_the_gate() {
    for scenario in [SMALL, LARGE] {
        for noise in [(0.01, 0.01), (0.001, 0.05)] {
            assert!(alarms(Scenario { noise, ..scenario }) <= 0.01);
        }
    }
}

#[test]
fn a_slowdown_of_five_percent_in_one_result_is_caught() {
    for scenario in [SMALL, LARGE] {
        assert!(alarms(Scenario { slowdown: 0.05, ..scenario }) >= 0.95);
    }
    assert!(alarms(Scenario { slowdown: 0.05, baselines: 5, ..SMALL }) >= 0.95);
}

#[test]
fn five_baselines_learn_the_drift_between_nights() {
    for drift in [(0.01, 0.0), (0.0, 0.01)] {
        for scenario in [SMALL, LARGE] {
            assert!(alarms(Scenario { baselines: 5, drift, ..scenario }) <= 0.01);
        }
        assert!(alarms(Scenario { baselines: 5, drift, noise: (0.001, 0.05), ..SMALL }) <= 0.01);
        assert!(alarms(Scenario { baselines: 5, drift, slowdown: 0.15, ..SMALL }) >= 0.9);
    }
}

#[test]
fn intervals_cover_the_truth() {
    let mut rng = Rng::with_seed(1);
    for (repeats, noise) in [(3, 0.01), (5, 0.01), (3, 0.05), (5, 0.05)] {
        let covers = |_: &u32| {
            let values: Vec<f64> = (0..repeats).map(|_| 100.0 * (1.0 + noise * normal(&mut rng))).collect();
            interval(&values).is_some_and(|[low, high]| (low..=high).contains(&100.0))
        };
        let share = (0..10_000).filter(covers).count() as f64 / 10_000.0;
        eprintln!("{:.1}% covered at {repeats} repeats, noise {noise}", share * 100.0);
        assert!((0.93..=0.97).contains(&share));
    }
}

/// The share of fleets in which the first host is named, being 10% slow in `slow` of the 20 metrics; with none slow,
/// the share in which any host is.
fn outlier_rate(hosts: usize, repeats: usize, noise: f64, slow: usize) -> f64 {
    let trials = scale() * if hosts > 100 { if slow > 0 { 20 } else { 300 } } else { 2000 };
    let mut rng = Rng::with_seed(1);
    let mut trial = || {
        let metric = |metric: usize| {
            let host = |host: usize| {
                let level = if host == 0 && metric < slow { 0.9 } else { 1.0 };
                (host, (0..repeats).map(|_| (level * (1.0 + noise * normal(&mut rng))).ln()).collect())
            };
            MemberValues { members: (0..hosts).map(host).collect(), least: -0.95f64.ln() }
        };
        behind(&(0..20).map(metric).collect::<Vec<_>>()).iter().flatten().any(|host| slow == 0 || *host == 0)
    };
    let share = (0..trials).filter(|_| trial()).count() as f64 / trials as f64;
    eprintln!("{:.2}% of {trials}: {hosts} hosts, {repeats} repeats, noise {noise}, {slow} slow", share * 100.0);
    share
}

#[test]
fn a_host_that_is_ten_percent_slow_is_found() {
    for hosts in [3, 4, 1000] {
        for (repeats, slow) in [(1, 1), (1, 20), (3, 1)] {
            assert!(outlier_rate(hosts, repeats, 0.01, slow) >= 0.99);
        }
    }
}

#[test]
fn a_healthy_fleet_is_seldom_accused() {
    for hosts in [3, 4, 1000] {
        assert!(outlier_rate(hosts, 1, 0.01, 0) <= 0.01);
    }
    for hosts in [3, 4, 16] {
        assert!(outlier_rate(hosts, 3, 0.01, 0) <= 0.01);
        assert!(outlier_rate(hosts, 3, 0.05, 0) <= 0.03);
    }
}

//! The gate over years of simulated nights, each judged against all those before it. `--nocapture` prints the rates.

use fastrand::Rng;

use super::baseline::Group;
use super::change::{Call, Groups, judge};
use super::simulation::{normal, scale};

/// The standard deviations between the repeats of a night, and between nights.
#[derive(Debug, Clone, Copy)]
struct Noise {
    repeats: f64,
    nights: f64,
}

const BY_REPEAT: Noise = Noise { repeats: 0.01, nights: 0.0 };
const BY_NIGHT: Noise = Noise { repeats: 0.002, nights: 0.01 };

/// One board's nights so far, for each of its results.
struct Board {
    results: Vec<Vec<Group>>,
    noise: Noise,
    rng: Rng,
}

impl Board {
    fn new(results: usize, noise: Noise, seed: usize) -> Self {
        Self { results: vec![Vec::new(); results], noise, rng: Rng::with_seed(seed as u64) }
    }

    /// Five repeats of each result, at `level` for the first and `others` for the rest. One repeat in 200 is a third slower.
    fn measure(&mut self, level: f64, others: f64) -> Vec<Group> {
        let mut group = |result: usize| {
            let night = if result == 0 { level } else { others } * (1.0 + self.noise.nights * normal(&mut self.rng));
            let repeat = |_| {
                let wild = if self.rng.u32(..200) == 0 { 0.67 } else { 1.0 };
                (night * wild * (1.0 + self.noise.repeats * normal(&mut self.rng))).ln()
            };
            Group::of(&[(); 5].map(repeat)).unwrap()
        };
        (0..self.results.len()).map(&mut group).collect()
    }

    fn is_red(&self, night: &[Group]) -> bool {
        let groups = self.results.iter().zip(night).filter(|(earlier, _)| !earlier.is_empty());
        let groups: Vec<_> =
            groups.map(|(earlier, new)| Groups { earlier, new: *new, threshold: -0.98f64.ln() }).collect();
        judge(&groups).iter().any(|change| change.call == Call::Worse)
    }

    fn keep(&mut self, night: Vec<Group>) {
        self.results.iter_mut().zip(night).for_each(|(earlier, new)| earlier.push(new));
    }

    /// Whether a night with the first result at `level` is red. It is kept.
    fn night(&mut self, level: f64) -> bool {
        let night = self.measure(level, 1.0);
        let red = self.is_red(&night);
        self.keep(night);
        red
    }
}

/// Two years with a bad night in 30, a lucky one in 100, two cured drops, a cured slide and a lasting rise. Gives the
/// shares of the healthy nights that were red, and of 5% drops, tried on such nights, that were caught at once.
fn two_years(results: usize, noise: Noise) -> (f64, f64) {
    let (mut healthy, mut red, mut tried, mut caught) = (0.0, 0.0, 0.0, 0.0);
    for seed in 0..2 * scale() {
        let mut board = Board::new(results, noise, seed);
        for night in 0..730 {
            let usual = if night < 500 { 1.0 } else { 1.1 };
            let (first, all) = match night {
                100..120 => (0.85, 1.0),
                250..265 => (1.0 - 0.01 * f64::from(night - 249), 1.0),
                400..460 => (1.0, 0.93),
                _ if night > 0 && board.rng.u32(..30) == 0 => (1.0, 0.5 + 0.4 * board.rng.f64()),
                _ if night > 0 && board.rng.u32(..100) == 0 => (1.0, 1.15),
                _ => (1.0, 1.0),
            };
            let measured = board.measure(usual * first * all, usual * all);
            if (first, all) == (1.0, 1.0) {
                (healthy, red) = (healthy + 1.0, red + f64::from(board.is_red(&measured)));
                // A rise takes a week to become the level.
                if night >= 5 && night % 3 == 0 && !(500..510).contains(&night) {
                    let dropped = board.measure(usual * 0.95, usual);
                    (tried, caught) = (tried + 1.0, caught + f64::from(board.is_red(&dropped)));
                }
            }
            board.keep(measured);
        }
    }
    let (red, caught) = (red / healthy, caught / tried);
    eprintln!(
        "{results} results, {noise:?}: {:.2}% of {healthy} healthy nights red, {:.1}% of {tried} drops caught",
        red * 100.0,
        caught * 100.0
    );
    (red, caught)
}

#[test]
fn over_years_healthy_nights_pass_and_a_drop_of_five_percent_is_caught_at_once() {
    let (red, caught) = two_years(10, BY_REPEAT);
    assert!(red <= 0.01 && caught >= 0.95);
}

#[test]
fn the_same_holds_when_the_noise_is_between_nights() {
    let (red, caught) = two_years(1, BY_NIGHT);
    assert!(red <= 0.01 && caught >= 0.95);
    assert!(two_years(10, BY_NIGHT).0 <= 0.01);
}

#[test]
fn a_lasting_drop_stays_red_until_it_is_cured() {
    for (noise, good_nights) in [(BY_REPEAT, 1), (BY_REPEAT, 5), (BY_REPEAT, 40), (BY_NIGHT, 10)] {
        let mut board = Board::new(5, noise, 1);
        (0..good_nights).for_each(|_| _ = board.night(1.0));
        let green: Vec<_> = (0..150).filter(|_| !board.night(0.85)).collect();
        assert!(green.is_empty(), "{noise:?} after {good_nights}: green on {green:?}");
        assert!(!board.night(1.0));
    }
}

#[test]
fn a_drop_of_only_five_times_the_noise_does_not_become_the_level() {
    let slide = |night: u32| 1.0 - 0.01 * f64::from(night.min(8));
    let cases: [(f64, &dyn Fn(u32) -> f64); 3] = [
        (0.01, &|night| if night < 7 { 1.0 } else { 0.95 }),
        (0.03, &|night| if night < 4 { 1.0 } else { 0.85 }),
        (0.01, &slide),
    ];
    for (nights, level) in cases {
        let is_still_red = |seed: &usize| {
            let mut board = Board::new(1, Noise { nights, ..BY_NIGHT }, *seed);
            for night in 0..50 {
                let measured = board.measure(level(night), 1.0);
                board.keep(measured);
            }
            board.night(level(50))
        };
        let red = (0..100).filter(is_still_red).count();
        eprintln!("{red}% are still red after 50 nights, with a noise of {nights} and a level of {}", level(50));
        assert!(red >= 90);
    }
}

#[test]
fn a_slide_of_one_percent_a_night_is_red_by_eight_percent_and_stays_so() {
    for (noise, good_nights) in [(BY_REPEAT, 1), (BY_REPEAT, 5), (BY_REPEAT, 40), (BY_NIGHT, 20)] {
        let in_time = |seed: &usize| {
            let mut board = Board::new(5, noise, *seed);
            (0..good_nights).for_each(|_| _ = board.night(1.0));
            let reds: Vec<bool> = (1..=20).map(|night| board.night(1.0 - 0.01 * f64::from(night))).collect();
            reds[7..].iter().all(|red| *red)
        };
        let trials = 50 * scale();
        let share = (0..trials).filter(in_time).count() as f64 / trials as f64;
        eprintln!("{noise:?} after {good_nights} good nights: {:.1}% of slides red from 8% on", share * 100.0);
        assert!(share >= 0.95);
    }
}

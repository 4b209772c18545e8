//! One round of questions, in which a slow sensor delays no other.
//!
//! A single thread asks them all, which is the cheapest way while they answer. Whenever it stalls, more threads take
//! up the rest. A sensor that has not answered by the deadline is null, and is not asked again until it has.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::units::format_seconds;
use crate::measure::host::sensor::{Answer, Sensor, lock};
use crate::results::record::Sample;

/// Longer than any healthy NVML call.
const PATIENCE: Duration = Duration::from_millis(5);

type Entry = Box<dyn FnOnce(&mut Sample) + Send>;
/// Leaves a reading null, with the reason.
type Excuse = Box<dyn Fn(&mut Sample, String) + Send + Sync>;

/// A sensor, and where in a sample its answer goes.
pub(super) struct Question {
    ask: Box<dyn Fn() -> Entry + Send + Sync>,
    unanswered: Excuse,
    pending: AtomicBool,
}

impl Question {
    pub fn new<T: Send + 'static>(
        sensor: Sensor<T>,
        store: impl Fn(&mut Sample, Answer<T>) + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(store);
        let late = store.clone();
        let ask = move || -> Entry {
            let (answer, store) = (sensor.read(), store.clone());
            Box::new(move |sample| store(sample, answer))
        };
        let unanswered = Box::new(move |sample: &mut Sample, why| late(sample, Err(why)));
        Self { ask: Box::new(ask), unanswered, pending: AtomicBool::new(false) }
    }
}

struct Round {
    questions: Vec<Arc<Question>>,
    next: AtomicUsize,
    /// By question, and how many are still missing.
    entries: Mutex<(Vec<Option<Entry>>, usize)>,
    complete: Condvar,
}

impl Round {
    fn work(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(question) = self.questions.get(index) else { return };
            let entry = (!question.pending.swap(true, Ordering::AcqRel)).then(|| {
                let entry = (question.ask)();
                question.pending.store(false, Ordering::Release);
                entry
            });
            let mut entries = lock(&self.entries);
            entries.0[index] = entry;
            entries.1 -= 1;
            if entries.1 == 0 {
                self.complete.notify_one();
            }
        }
    }
}

/// Fills `sample` with the answers that come within `limit`.
pub(super) fn ask(questions: &[Arc<Question>], limit: Duration, sample: &mut Sample) {
    let deadline = Instant::now() + limit;
    let round = Arc::new(Round {
        questions: questions.to_vec(),
        next: AtomicUsize::new(0),
        entries: Mutex::new((questions.iter().map(|_| None).collect(), questions.len())),
        complete: Condvar::new(),
    });
    let mut reinforcements = 1;
    let mut entries = lock(&round.entries);
    while entries.1 > 0 && Instant::now() < deadline {
        let unasked = questions.len().saturating_sub(round.next.load(Ordering::Relaxed));
        for _ in 0..reinforcements.min(unasked) {
            let round = round.clone();
            // Without a thread its questions go unanswered, which the sample then says.
            let _ = thread::Builder::new().name("sensor".into()).spawn(move || round.work());
        }
        reinforcements = (reinforcements * 2).min(8);
        let left = deadline.saturating_duration_since(Instant::now());
        let wait = if unasked == 0 { left } else { left.min(PATIENCE) };
        entries = round.complete.wait_timeout(entries, wait).unwrap_or_else(PoisonError::into_inner).0;
    }
    round.next.store(questions.len(), Ordering::Relaxed);
    for (question, entry) in questions.iter().zip(&mut entries.0) {
        match entry.take() {
            Some(entry) => entry(sample),
            None => (question.unanswered)(sample, format!("no answer within {}", format_seconds(limit.as_secs_f64()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_sensors_cost_only_their_own_readings_and_are_waited_for_once() {
        let asked = Arc::new(AtomicUsize::new(0));
        let question = |index: usize| {
            let asked = asked.clone();
            let sensor = Sensor::new(move || {
                asked.fetch_add(1, Ordering::Relaxed);
                loop {
                    if index >= 10 {
                        return Ok(index as f64);
                    }
                    thread::park();
                }
            });
            Arc::new(Question::new(sensor, move |sample, answer| {
                sample.host.temps_c.insert(format!("{index:02}"), answer.ok());
            }))
        };
        let questions: Vec<_> = (0..12).map(question).collect();
        // The second round would take an hour if it waited for the stuck ones.
        for limit in [1, 3600] {
            let mut sample = Sample::default();
            ask(&questions, Duration::from_secs(limit), &mut sample);
            let readings: Vec<_> = sample.host.temps_c.into_values().collect();
            assert_eq!(readings, [&[None; 10][..], &[Some(10.0), Some(11.0)]].concat());
        }
        assert_eq!(asked.load(Ordering::Relaxed), 14);
    }
}

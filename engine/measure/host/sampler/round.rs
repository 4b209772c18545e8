//! Reads every sensor once, for one sample, so that a slow sensor delays no other.
//!
//! One thread reads them in turn, which is the cheapest way. Whenever it stalls, more threads are started for the rest.
//! A sensor whose read has not returned by the deadline gives null, and is not read again until that read returns.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::units::format_seconds;
use crate::measure::host::sensor::{Sensor, SensorResult, lock};
use crate::results::record::Sample;

/// After this long, more threads are started. It is longer than any healthy NVML call.
const STALL_LIMIT: Duration = Duration::from_millis(5);

/// Writes a reading that has been taken into a sample.
type StoreReading = Box<dyn FnOnce(&mut Sample) + Send>;
/// Leaves a reading null, with the reason.
type StoreMissing = Box<dyn Fn(&mut Sample, String) + Send + Sync>;

/// A sensor, and where in a sample its reading goes.
pub(super) struct SampleField {
    read: Box<dyn Fn() -> StoreReading + Send + Sync>,
    store_missing: StoreMissing,
    pending: AtomicBool,
}

impl SampleField {
    pub fn new<T: Send + 'static>(
        sensor: Sensor<T>,
        store: impl Fn(&mut Sample, SensorResult<T>) + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(store);
        let on_timeout = store.clone();
        let read = move || -> StoreReading {
            let (result, store) = (sensor.read(), store.clone());
            Box::new(move |sample| store(sample, result))
        };
        let store_missing = Box::new(move |sample: &mut Sample, why| on_timeout(sample, Err(why)));
        Self { read: Box::new(read), store_missing, pending: AtomicBool::new(false) }
    }
}

struct SamplerPass {
    fields: Vec<Arc<SampleField>>,
    next: AtomicUsize,
    /// The reading of each field, and how many are still missing.
    readings: Mutex<(Vec<Option<StoreReading>>, usize)>,
    complete: Condvar,
}

impl SamplerPass {
    fn work(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(field) = self.fields.get(index) else { return };
            let reading = (!field.pending.swap(true, Ordering::AcqRel)).then(|| {
                let reading = (field.read)();
                field.pending.store(false, Ordering::Release);
                reading
            });
            let mut readings = lock(&self.readings);
            readings.0[index] = reading;
            readings.1 -= 1;
            if readings.1 == 0 {
                self.complete.notify_one();
            }
        }
    }
}

/// Fills `sample` with the readings that arrive within `limit`.
pub(super) fn read_all(fields: &[Arc<SampleField>], limit: Duration, sample: &mut Sample) {
    let deadline = Instant::now() + limit;
    let round = Arc::new(SamplerPass {
        fields: fields.to_vec(),
        next: AtomicUsize::new(0),
        readings: Mutex::new((fields.iter().map(|_| None).collect(), fields.len())),
        complete: Condvar::new(),
    });
    let mut new_threads = 1;
    let mut readings = lock(&round.readings);
    while readings.1 > 0 && Instant::now() < deadline {
        let unread = fields.len().saturating_sub(round.next.load(Ordering::Relaxed));
        for _ in 0..new_threads.min(unread) {
            let round = round.clone();
            // If no thread can be started the fields time out, and the sample says so.
            let _ = thread::Builder::new().name("sensor".into()).spawn(move || round.work());
        }
        new_threads = (new_threads * 2).min(8);
        let left = deadline.saturating_duration_since(Instant::now());
        let wait = if unread == 0 { left } else { left.min(STALL_LIMIT) };
        readings = round.complete.wait_timeout(readings, wait).unwrap_or_else(PoisonError::into_inner).0;
    }
    round.next.store(fields.len(), Ordering::Relaxed);
    for (field, reading) in fields.iter().zip(&mut readings.0) {
        match reading.take() {
            Some(reading) => reading(sample),
            None => (field.store_missing)(sample, format!("no answer within {}", format_seconds(limit.as_secs_f64()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_sensors_cost_only_their_own_readings_and_are_waited_for_once() {
        let asked = Arc::new(AtomicUsize::new(0));
        let field = |index: usize| {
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
            Arc::new(SampleField::new(sensor, move |sample, result| {
                sample.host.temps_c.insert(format!("{index:02}"), result.ok());
            }))
        };
        let fields: Vec<_> = (0..12).map(field).collect();
        // The second round would take an hour if it waited for the stuck ones.
        for limit in [1, 3600] {
            let mut sample = Sample::default();
            read_all(&fields, Duration::from_secs(limit), &mut sample);
            let readings: Vec<_> = sample.host.temps_c.into_values().collect();
            assert_eq!(readings, [&[None; 10][..], &[Some(10.0), Some(11.0)]].concat());
        }
        assert_eq!(asked.load(Ordering::Relaxed), 14);
    }
}

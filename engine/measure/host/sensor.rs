//! One value that can be read from the machine. Each sensor fails independently of the others, and says why.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::root;
use crate::base::units::format_seconds;

/// A reading, or the reason why there is none.
pub(super) type SensorResult<T> = Result<T, String>;

pub(super) struct Sensor<T = f64>(Arc<dyn Fn() -> SensorResult<T> + Send + Sync>);

impl<T> Clone for Sensor<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Sensor<T> {
    pub fn new(read: impl Fn() -> SensorResult<T> + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    pub fn absent(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::new(move || Err(reason.clone()))
    }

    /// May block for ever, unless it came from [`Self::with_timeout`].
    pub fn read(&self) -> SensorResult<T> {
        (self.0)()
    }

    pub fn and_then<U: Send + 'static>(self, next: impl Fn(T) -> SensorResult<U> + Send + Sync + 'static) -> Sensor<U> {
        Sensor::new(move || next(self.read()?))
    }

    /// Falls back to `other` when this fails. If both fail, this one's reason is given.
    pub fn or(self, other: Self) -> Self {
        Self::new(move || self.read().or_else(|reason| other.read().map_err(|_| reason)))
    }

    /// Gives up after `limit`. A read stuck in a driver cannot be cancelled, so its thread is left behind, and no
    /// other is started until it returns.
    pub fn with_timeout(self, limit: Duration) -> Self {
        let stuck = Arc::new(AtomicBool::new(false));
        Self::new(move || {
            let timed_out = || format!("no answer within {}", format_seconds(limit.as_secs_f64()));
            if stuck.swap(true, Ordering::AcqRel) {
                return Err(timed_out());
            }
            let (sender, receiver) = mpsc::channel();
            let (sensor, flag) = (self.clone(), stuck.clone());
            let read = move || {
                let result = sensor.read();
                flag.store(false, Ordering::Release);
                let _ = sender.send(result);
            };
            if let Err(error) = thread::Builder::new().spawn(read) {
                stuck.store(false, Ordering::Release);
                return Err(format!("cannot start a thread: {error}"));
            }
            receiver.recv_timeout(limit).unwrap_or_else(|_| Err(timed_out()))
        })
    }
}

impl Sensor {
    /// A file that holds one number, which is divided by `per_unit`.
    pub fn file(path: PathBuf, per_unit: f64) -> Self {
        Self::new(move || {
            let number = root::read(&path)?.parse().ok().filter(|number: &f64| number.is_finite());
            number.map(|number| number / per_unit).ok_or_else(|| format!("{} holds no number", path.display()))
        })
    }

    /// A file in thousandths of a degree. A Jetson's powered-down zone reads -256 °C.
    pub fn temperature(path: PathBuf) -> Self {
        Self::file(path, 1e3).and_then(|celsius| match celsius {
            -100.0..=200.0 => Ok(celsius),
            _ => Err(format!("reads {celsius} °C, so the sensor is offline")),
        })
    }

    /// For a capacity or a limit, where a driver's 0 means that it does not know.
    pub fn nonzero(self) -> Self {
        self.and_then(|value| if value > 0.0 { Ok(value) } else { Err("the driver answers 0".into()) })
    }

    /// How fast this counter rises, per second.
    pub fn rate(self) -> Self {
        self.change(|before, now, seconds| match now - before {
            rise if rise >= 0.0 => Ok(rise / seconds),
            _ => Err("the counter was reset".into()),
        })
    }
}

impl<T: Clone + Send + 'static> Sensor<T> {
    /// Calls `compare` with the previous reading, the new one and the seconds between them. The first call, which has
    /// no previous reading, reads twice.
    pub fn change<U: Send + 'static>(
        self,
        compare: impl Fn(T, T, f64) -> SensorResult<U> + Send + Sync + 'static,
    ) -> Sensor<U> {
        const FIRST_SPAN: Duration = Duration::from_millis(40);
        const STALE: Duration = Duration::from_secs(3600);
        let last = Mutex::new(None::<(Instant, T)>);
        Sensor::new(move || {
            let earlier = lock(&last).take().filter(|(then, _)| then.elapsed() < STALE);
            let (then, before) = match earlier {
                Some(earlier) => earlier,
                None => {
                    let first = (Instant::now(), self.read()?);
                    thread::sleep(FIRST_SPAN);
                    first
                }
            };
            let (now, value) = (Instant::now(), self.read()?);
            *lock(&last) = Some((now, value.clone()));
            compare(before, value, (now - then).as_secs_f64())
        })
    }
}

/// Ignores poisoning: the data behind our mutexes is valid at every step, so a panic elsewhere need not stop telemetry.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn a_stuck_sensor_is_asked_only_once() {
        let (asked, count) = mpsc::channel();
        let sensor = Sensor::<f64>::new(move || {
            asked.send(()).unwrap();
            loop {
                thread::park();
            }
        })
        .with_timeout(Duration::from_millis(10));
        for _ in 0..3 {
            assert_eq!(sensor.read(), Err("no answer within 10 ms".into()));
        }
        count.recv().unwrap();
        assert!(count.try_recv().is_err());
    }

    #[test]
    fn a_counter_that_falls_gives_no_rate() {
        let reads = AtomicU32::new(0);
        let rate = Sensor::new(move || Ok([10.0, 20.0, 5.0][reads.fetch_add(1, Ordering::Relaxed) as usize])).rate();
        assert!(rate.read().unwrap() > 0.0);
        assert_eq!(rate.read(), Err("the counter was reset".into()));
    }
}

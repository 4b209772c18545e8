//! Samples of the GPUs and the host at a fixed period, which no sensor can delay.

mod fields;
mod round;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Root;
use super::gpu::{self, Gpu};
use crate::base::model::DeviceInfo;
use crate::base::sys::now_ns;
use crate::results::record::{Event, GpuSample, Record, Sample, Source};
use round::SampleField;

pub const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(800);
/// The first round may be slower than a short period, since it reads each counter twice.
const FIRST_WAIT: Duration = Duration::from_millis(400);

pub struct Sampler {
    blank: Sample,
    fields: Vec<Arc<SampleField>>,
    period: Duration,
    /// When the next sample is due; `None` before the first.
    due: Option<Instant>,
}

/// A sampler on a thread of its own, which ends when this is dropped.
pub struct Running(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Sampler {
    /// Watches the host, and the GPUs among `devices`, each once.
    pub fn new(root: &Root, devices: &[DeviceInfo], period: Duration) -> Self {
        let (mut blank, mut fields) = (Sample::default(), Vec::new());
        for device in devices.iter().filter_map(|device| gpu::watched(root, device)) {
            let identified = device.uuid.is_some() || device.pci.is_some();
            let same = |other: &GpuSample| {
                (&other.uuid, other.pci) == (&device.uuid, device.pci) && (identified || other.index == device.index)
            };
            if blank.gpu.iter().any(same) {
                continue;
            }
            let gpu = Gpu::open(root, &device);
            let (source, power_scope) = (gpu.source.to_string(), gpu.power_scope.clone());
            fields.extend(fields::of_gpu(root, gpu, blank.gpu.len()));
            let DeviceInfo { index, name, uuid, pci, .. } = device;
            blank.gpu.push(GpuSample { index, name, uuid, pci, source, power_scope, ..GpuSample::default() });
        }
        fields.extend(fields::of_host(root));
        let fields = fields.into_iter().map(Arc::new).collect();
        Self { blank, fields, period: period.max(SHORTEST_PERIOD), due: None }
    }

    /// How long until the next sample is due. The first is due at once.
    pub fn time_left(&self) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now()))
    }

    /// Takes a sample now, as a `sample` record.
    pub fn sample(&mut self) -> Record {
        let (t_ns, start) = (now_ns(), Instant::now());
        let limit = self.period.mul_f64(0.8).min(LONGEST_WAIT);
        let mut sample = self.blank.clone();
        round::read_all(&self.fields, if self.due.is_none() { limit.max(FIRST_WAIT) } else { limit }, &mut sample);

        let clocks: Vec<f64> = sample.host.cpu_clocks_mhz.values().flatten().copied().collect();
        if clocks.is_empty() {
            sample.host.unavailable.insert("cpu_clock_mhz".into(), "cpufreq reports no clock".into());
        } else {
            sample.host.cpu_clock_mhz = Some((clocks.iter().sum::<f64>() / clocks.len() as f64).round());
        }
        sample.sample_cost_us = start.elapsed().as_micros() as f64;

        // Samples are due at whole periods from the first. Those missed in a suspend or a stall are not made up.
        let next = self.due.unwrap_or(start) + self.period;
        self.due = Some(if next < Instant::now() { Instant::now() + self.period } else { next });
        Record::new(t_ns, Source::Sampler, Event::Sample(Box::new(sample)))
    }

    /// Hands `sink` a record now, and one each period.
    pub fn start(mut self, mut sink: impl FnMut(Record) + Send + 'static) -> io::Result<Running> {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("sampler".into()).spawn(move || {
            sink(self.sample());
            while stopped.recv_timeout(self.time_left()) == Err(RecvTimeoutError::Timeout) {
                sink(self.sample());
            }
        })?;
        Ok(Running(Some((stop, thread))))
    }
}

impl Drop for Running {
    /// Waits for the current sample, which has a deadline, and never for a stuck sensor.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

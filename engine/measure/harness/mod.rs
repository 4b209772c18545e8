//! The one place that warms up, sizes, times and records launches. A timing is recorded only from a [`Trial`], which
//! holds the oracle with the work. Work that fails its oracle never enters a statistic, and a record is marked as
//! verified only from the oracle's [`Verified`].

mod conversion;
mod energy;
mod oracle;
mod pacer;
mod search;
mod series;
mod sizing;
mod summary;
mod sustained;
#[cfg(test)]
mod tests;
mod trial;
mod warm_up;
mod windowed;

use std::cell::{Cell, RefCell};

pub use conversion::Conversion;
pub use oracle::{Checked, Mismatch, Verified, compare, measure_record};
pub use pacer::Budget;
pub use series::Series;
pub use sizing::Sizing;
pub use summary::Measured;
pub use trial::{Attempt, Nonces, Stop, Trial};
pub use warm_up::WarmUp;
pub use windowed::WindowedSeries;

use crate::base::model::{Case, DeviceInfo, Finding, Job, Params, ProbeSpec, Severity, StepStatus, Value, Verdict};
use crate::base::sys::{cpus, now_ns};
use crate::measure::backend::{self, Device, Faulty};
use crate::measure::host::meter::Meter;
use crate::results::record::{Event, Measure, Sink};

pub type Result<T> = std::result::Result<T, Stop>;

/// A case from its keys and values.
pub fn tags<const N: usize>(pairs: [(&str, Value); N]) -> Case {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub struct Harness<'a> {
    pub job: &'a Job,
    spec: &'a ProbeSpec,
    device: Box<dyn Device>,
    meter: Meter,
    nonces: Nonces,
    sink: &'a dyn Fn(u64, Event),
    /// The metric and case of every result so far.
    results: RefCell<Vec<(String, Case)>>,
    /// The SM clock during the last series that kept the device busy.
    busy_clock_mhz: Cell<Option<f64>>,
    wrong: Cell<u64>,
    errors: Cell<u64>,
}

fn open(job: &Job, info: &DeviceInfo) -> backend::Result<Box<dyn Device>> {
    let device = backend::open(info)?;
    Ok(match job.fault {
        Some(fault) => Box::new(Faulty::new(device, fault)),
        None => device,
    })
}

/// Opens the job's device and runs a probe on it, between a `probe_start` and a `probe_end`.
pub fn run(spec: &ProbeSpec, job: &Job, sink: Sink, probe: fn(&Harness) -> Result<()>) -> StepStatus {
    let sink = RefCell::new(sink);
    let sink = |t_ns, event| (sink.borrow_mut())(t_ns, event);
    sink(now_ns(), Event::ProbeStart { params: job.params.clone() });
    let meter = Meter::open(&job.device);
    // The thread is pinned only after the device is open, so that the driver's threads do not inherit the pinning.
    let pinned = |device| match job.cpu {
        Some(cpu) => cpus::pin(&[cpu]).map(|()| device).map_err(|error| format!("CPU {cpu} cannot be used: {error}")),
        None => Ok(device),
    };
    let (status, failed_checks) = match open(job, &job.device).map_err(|error| error.to_string()).and_then(pinned) {
        Ok(device) => {
            let harness = Harness::new(spec, job, device, meter, &sink);
            let headline: Vec<_> =
                spec.metrics.iter().filter(|metric| metric.headline).map(|metric| metric.name.as_str()).collect();
            match probe(&harness) {
                Err(Stop::Failed(cause)) => harness.fail(&spec.name, &cause),
                ended => _ = harness.case(&headline, &Case::new(), || ended),
            }
            (harness.status(), harness.wrong.get())
        }
        Err(message) => {
            sink(now_ns(), Event::Error { message });
            (StepStatus::Error, 0)
        }
    };
    sink(now_ns(), Event::ProbeEnd { status, failed_checks });
    status
}

impl<'a> Harness<'a> {
    fn new(
        spec: &'a ProbeSpec,
        job: &'a Job,
        device: Box<dyn Device>,
        meter: Meter,
        sink: &'a dyn Fn(u64, Event),
    ) -> Self {
        let (results, busy_clock_mhz, wrong, errors) = Default::default();
        Self { job, spec, device, meter, nonces: Nonces::new(job.seed), sink, results, busy_clock_mhz, wrong, errors }
    }

    /// Opens a further device, or the same one again, to record into the same step. Its work belongs inside this
    /// harness's cases, which alone decide the step's status.
    pub fn open_another<'b>(&'b self, job: &'b Job) -> Result<Harness<'b>> {
        Ok(Harness::new(self.spec, job, open(job, &job.device)?, Meter::open(&job.device), self.sink))
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn device(&self) -> &dyn Device {
        &*self.device
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.job.device
    }

    pub fn params(&self) -> &Params {
        &self.job.params
    }

    /// A word that no earlier call in this process gave, for a launch or a pattern.
    pub fn nonce(&self) -> u32 {
        self.nonces.next()
    }

    pub fn nonces(&self) -> &Nonces {
        &self.nonces
    }

    /// Runs one case. Its failure does not stop the others: each of `metrics` that it has not measured is recorded with
    /// the reason, and the result is `None`.
    pub fn case<T>(&self, metrics: &[&str], tags: &Case, run: impl FnOnce() -> Result<T>) -> Option<T> {
        let stop = match run() {
            Ok(value) => return Some(value),
            Err(stop) => stop,
        };
        let label = self.label(metrics.first().copied().unwrap_or(&self.spec.name), tags);
        let verdict = match &stop {
            Stop::Unsupported(_) => Verdict::Unsupported,
            Stop::Wrong(detail) => {
                self.wrong.update(|wrong| wrong + 1);
                self.emit(Event::Check { name: label, pass: false, detail: detail.clone() });
                Verdict::Wrong
            }
            Stop::Failed(cause) => {
                self.fail(&label, cause);
                return None;
            }
        };
        for metric in metrics {
            if !self.results.borrow().iter().any(|(name, case)| name == metric && case == tags) {
                let (name, unit, tags) = ((*metric).to_owned(), self.unit(metric).to_owned(), self.full_case(tags));
                self.emit(Event::Unmeasured { name, unit, tags, verdict, reason: stop.to_string() });
            }
        }
        None
    }

    /// A result that follows from measured ones, such as a ratio. It is verified if they all are.
    pub fn derive(&self, metric: &str, tags: &Case, value: f64, from: &[&Measured]) -> Result<()> {
        if !value.is_finite() {
            return Err(Stop::Failed(format!("{metric} came out as {value}")));
        }
        let proof = from.iter().map(|measured| measured.proof).reduce(Option::and).flatten();
        self.emit_result(tags, self.measure_of(metric, tags, Some(value), proof));
        Ok(())
    }

    /// Records a series under a second metric of the same unit, such as the best of a sweep as its peak.
    pub fn restate(&self, metric: &str, tags: &Case, measured: &Measured) {
        let summary = self.measure_of(metric, tags, Some(measured.median), measured.proof);
        self.emit_result(tags, Measure { series: Some(Box::new(measured.stats.clone())), ..summary });
    }

    /// Records a figure that the device or its maker states. If `key` is a metric, reports show the figure as its
    /// limit.
    pub fn declare(&self, key: &str, tags: &Case, value: impl Into<Value>, source: impl Into<String>) {
        self.emit(Event::Declared { key: key.into(), value: value.into(), source: source.into(), tags: tags.clone() });
    }

    pub fn feature(&self, feature: &str, granted: bool, effect_observed: Option<bool>, evidence: impl Into<String>) {
        let (feature, evidence) = (feature.into(), evidence.into());
        self.emit(Event::Feature { feature, requested: true, granted, effect_observed, evidence });
    }

    pub fn finding(&self, kind: &str, severity: Severity, message: impl Into<String>) {
        self.report(Finding::new(kind, severity, message));
    }

    pub fn report(&self, finding: Finding) {
        self.emit(Event::Finding(finding));
    }

    pub fn note(&self, message: impl Into<String>) {
        self.emit(Event::Note { message: message.into() });
    }

    /// Records what is neither a result nor a verdict, such as a file's identity or the progress of a sweep.
    pub fn remark(&self, event: Event) {
        self.emit(event);
    }

    fn fail(&self, what: &str, cause: &str) {
        self.errors.update(|errors| errors + 1);
        self.emit(Event::Error { message: format!("{what}: {cause}") });
    }

    fn status(&self) -> StepStatus {
        match (self.wrong.get(), self.errors.get()) {
            (1.., _) => StepStatus::VerifyFailed,
            (_, 1..) => StepStatus::Error,
            _ if self.results.borrow().is_empty() => StepStatus::Unsupported,
            _ => StepStatus::Ok,
        }
    }

    fn emit(&self, event: Event) {
        self.emit_at(now_ns(), event);
    }

    fn emit_at(&self, t_ns: u64, event: Event) {
        (self.sink)(t_ns, event);
    }

    fn emit_result(&self, tags: &Case, summary: Measure) {
        self.results.borrow_mut().push((summary.name.clone(), tags.clone()));
        self.emit(Event::Measure(summary));
    }

    fn unit(&self, metric: &str) -> &'a str {
        self.spec.metric(metric).map_or("", |metric| &metric.unit)
    }

    fn full_case(&self, tags: &Case) -> Case {
        tags.clone().into_iter().chain(self.job.tags()).collect()
    }

    fn measure_of(&self, metric: &str, tags: &Case, value: Option<f64>, proof: Option<Verified>) -> Measure {
        measure_record(metric, self.unit(metric), self.full_case(tags), value, proof)
    }

    fn label(&self, metric: &str, tags: &Case) -> String {
        tags.iter().fold(metric.to_owned(), |label, (key, value)| format!("{label} {key}={value}"))
    }
}

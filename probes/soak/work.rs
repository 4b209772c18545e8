//! Runs memory and matrix work by turns, and records results during the run and at its end.

use super::segments::{MemoryLaunch, SoakedMemory};
use super::trend::{Throttling, TimeSeries};
use super::wrong_words::WrongWords;
use crate::base::model::{Case, Finding, Severity};
use crate::base::sys::now_ns;
use crate::base::units::{GIB, format_number, format_seconds};
use crate::measure::backend::Timing;
use crate::measure::harness::{Conversion, Harness, Measured, Result, Sizing, Stop, Trial, WindowedSeries, tags};
use crate::probes::mma::{self, Product};

/// Long enough that the host's check between two launches costs under 2% of the time.
const LAUNCH_NS: f64 = 100e6;
const MAX_VISITS: f64 = 256.0;
const STAGES: f64 = 20.0;
/// This many wrong launches of each kind of work are recorded one by one. Later ones are only counted.
const MAX_RECORDED: u64 = 20;
const MIN_BUSY_PCT: f64 = 95.0;
/// A power cap alone takes an H100's matrix rate to 0.89 of its first second's.
const MIN_SUSTAINED: f64 = 0.85;

/// One of the two kinds of work.
struct SoakPart<'a> {
    name: &'static str,
    /// The metric of the whole run, and that of each twentieth of it.
    metrics: [&'static str; 2],
    series: WindowedSeries<'a>,
    rates: TimeSeries,
    wrong_launches: u64,
}

struct Soak<'a> {
    harness: &'a Harness<'a>,
    start_ns: u64,
    /// Memory, then matrix where the device has it.
    works: Vec<SoakPart<'a>>,
    wrong_words: WrongWords,
    busy_ns: f64,
    temperature: TimeSeries,
    power: TimeSeries,
    clock: TimeSeries,
    throttling: Throttling,
}

pub fn run(harness: &Harness) -> Result<()> {
    let (params, device) = (harness.params(), harness.device());
    let (duration_s, bytes) =
        (params.number("duration").unwrap_or_default(), super::covered_bytes(params, &harness.job.room));
    let window_s = (duration_s / STAGES).min(1.0);
    let launch_ns = LAUNCH_NS.min(window_s * 1e9 / 4.0);
    // The memory comes last, so that it can take all that is left.
    let product = match params.flag("matrix").then(|| mma::matrix_work_lasting(device, harness.nonce(), launch_ns)) {
        Some(Err(stop)) => {
            let ends = matches!(stop, Stop::Wrong(_)) && params.flag("stop_at_first");
            harness.case(&["throughput"], &Case::new(), || Err::<(), _>(stop));
            if ends {
                return Ok(());
            }
            None
        }
        made => made.transpose()?,
    };
    let memory = SoakedMemory::new(device, bytes, harness.nonce())?;

    let mut soak = Soak::new(harness, product.is_some(), (duration_s / window_s).ceil() as u64);
    let sizing = Sizing { most_growth: 8.0, ..Sizing::to(launch_ns) };
    let (mut visits, mut stage) = (1, 0.0);
    while soak.elapsed_s() < duration_s && !soak.must_stop() {
        let until_s = ((soak.elapsed_s() / window_s).floor() + 1.0) * window_s;
        // A window has at least two turns, since only the next turn checks what one writes.
        for turn in 0.. {
            if soak.must_stop() || turn >= 2 && soak.elapsed_s() >= until_s {
                break;
            }
            if let Some(timing) = soak.run_memory(&memory.next_launch(visits))?.filter(|timing| timing.elapsed_ns > 0.0)
            {
                visits = (visits as f64 * sizing.factor(timing.elapsed_ns)).round().clamp(1.0, MAX_VISITS) as u64;
            }
            product.as_ref().map(|product| soak.run_matrix(product)).transpose()?;
        }
        soak.close_window()?;
        let reached = (soak.elapsed_s() / duration_s * STAGES).floor().min(STAGES);
        if reached > std::mem::replace(&mut stage, reached) {
            soak.close_stage((duration_s * reached / STAGES * 1e9).round() / 1e9)?;
        }
    }
    let busy_pct = soak.busy_ns / 1e7 / soak.elapsed_s();
    // What was written last has yet to be checked.
    for _ in 0..memory.segments() {
        let mut launch = memory.next_launch(1);
        launch.is_timed = false;
        soak.run_memory(&launch)?;
    }
    soak.conclude(&[("busy", busy_pct), ("covered", bytes as f64 / GIB as f64), ("passes", memory.passes() as f64)])
}

impl<'a> Soak<'a> {
    fn new(harness: &'a Harness<'a>, has_matrix: bool, windows: u64) -> Self {
        let work = |name, metrics: [&'static str; 2], conversion| SoakPart {
            name,
            metrics,
            series: harness.windowed_series(metrics[0], conversion, windows),
            rates: TimeSeries::default(),
            wrong_launches: 0,
        };
        let mut works = vec![work("memory", ["bandwidth", "bandwidth_at"], |bytes| Conversion::Bytes(bytes as u64))];
        works.extend(has_matrix.then(|| work("matrix", ["throughput", "throughput_at"], Conversion::Operations)));
        let (wrong_words, temperature, power, clock, throttling) = Default::default();
        Self { harness, start_ns: now_ns(), works, wrong_words, busy_ns: 0.0, temperature, power, clock, throttling }
    }

    fn elapsed_s(&self) -> f64 {
        (now_ns() - self.start_ns) as f64 / 1e9
    }

    fn is_sound(&self) -> bool {
        self.works.iter().all(|work| work.wrong_launches == 0)
    }

    fn must_stop(&self) -> bool {
        !self.is_sound() && self.harness.params().flag("stop_at_first")
    }

    /// Records a wrong answer at once, and lets the soak go on.
    fn count_outcome(&mut self, which: usize, outcome: Result<Timing>) -> Result<Option<Timing>> {
        let detail = match outcome {
            Ok(timing) => {
                self.busy_ns += timing.elapsed_ns.max(0.0);
                return Ok(Some(timing));
            }
            Err(Stop::Wrong(detail)) => format!("after {}, {detail}", format_seconds(self.elapsed_s())),
            Err(stop) => return Err(stop),
        };
        let work = &mut self.works[which];
        work.wrong_launches += 1;
        if work.wrong_launches == 1 {
            self.harness.case(&work.metrics[..1], &Case::new(), || Err::<(), _>(Stop::Wrong(detail)));
        } else if work.wrong_launches <= MAX_RECORDED {
            self.harness.note(format!("The {} work was wrong again {detail}.", work.name));
        }
        Ok(None)
    }

    fn run_memory(&mut self, launch: &MemoryLaunch) -> Result<Option<Timing>> {
        let outcome = match launch.is_timed {
            true => self.works[0].series.launch(launch, launch.bytes() as f64),
            false => launch.attempt(self.harness.device(), self.harness.nonce()).map(|attempt| attempt.timing),
        };
        self.wrong_words.add(launch.wrong_words.take());
        self.count_outcome(0, outcome)
    }

    fn run_matrix(&mut self, product: &Product) -> Result<()> {
        let outcome = self.works[1].series.launch(product, product.operations());
        self.count_outcome(1, outcome).map(drop)
    }

    /// Calls `record` with what has been measured so far, unless something was wrong.
    fn unless_wrong(&self, record: impl FnOnce(&[&Measured]) -> Result<()>) -> Result<()> {
        match self.works[0].series.so_far() {
            Ok(measured) if self.is_sound() => record(&[&measured]),
            _ => Ok(()),
        }
    }

    fn close_window(&mut self) -> Result<()> {
        for work in self.works.iter_mut().filter(|work| work.wrong_launches == 0) {
            work.rates.push(work.series.close_window());
        }
        let (meter, at_s) = (self.harness.meter(), self.elapsed_s());
        self.temperature.push(meter.temp_c().ok());
        self.power.push(meter.power_w());
        self.clock.push(meter.sm_clock_mhz());
        self.throttling.push(at_s, meter.throttle_reasons()).into_iter().try_for_each(|reason| {
            self.unless_wrong(|from| {
                self.harness.derive("first_throttle", &tags([("reason", reason.into())]), at_s, from)
            })
        })
    }

    /// Records the mean rates of the twentieth of the run that has just ended. They are results of their own, so that a
    /// run which is cut short still shows them.
    fn close_stage(&mut self, at_s: f64) -> Result<()> {
        let means: Vec<_> =
            self.works.iter_mut().filter_map(|it| Some((it.metrics[1], it.rates.take_mean()?))).collect();
        let case = tags([("at", at_s.into())]);
        self.unless_wrong(|from| {
            means.into_iter().try_for_each(|(metric, mean)| self.harness.derive(metric, &case, mean, from))
        })
    }

    fn report_wrong_work(&self) -> Result<()> {
        let counts = self.works.iter().map(|work| format!("{} of the {} work", work.wrong_launches, work.name));
        let mut message = format!(
            "Wrong launches in {} of soak: {}.",
            format_seconds(self.elapsed_s()),
            counts.collect::<Vec<_>>().join(", ")
        );
        if self.wrong_words.words > 0 {
            message += &format!(
                " In all {}. Offsets are from the start of the soaked memory. One place or bit that recurs points to \
                 the memory; scattered ones to its clock, heat or power.",
                self.wrong_words
            );
            self.harness.derive("wrong_words", &Case::new(), self.wrong_words.words as f64, &[])?;
        }
        let readings = [(self.temperature.steady(), "°C"), (self.power.steady(), "W"), (self.clock.steady(), "MHz")];
        let known: Vec<_> =
            readings.iter().filter_map(|(value, unit)| Some(format!("{:.0} {unit}", (*value)?))).collect();
        if !known.is_empty() {
            message += &format!(" The device was at {}.", known.join(", "));
        }
        self.harness.finding("wrong_data", Severity::Fail, message);
        Ok(())
    }

    /// `figures` starts with the busy percentage.
    fn conclude(&self, figures: &[(&str, f64); 3]) -> Result<()> {
        let (harness, whole) = (self.harness, Case::new());
        if !self.is_sound() {
            return self.report_wrong_work();
        }
        let on_gpu = if harness.info().is_gpu() { Severity::Warn } else { Severity::Note };
        for work in &self.works {
            let measured = work.series.finish()?;
            let Some((steady, peak)) = work.rates.steady().zip(work.rates.peak) else { continue };
            harness.derive("sustained", &tags([("work", work.name.into())]), steady / peak, &[&measured])?;
            if steady < MIN_SUSTAINED * peak {
                let summary = format!("The {} rate did not hold", work.name);
                let (percent, steady, peak) = (steady / peak * 100.0, format_number(steady), format_number(peak));
                let seen = format!("it ended at {percent:.0}% of its peak, {steady} against {peak}");
                let remedy = "See the timeline for the clock, heat and power at the time.";
                harness.report(Finding::observed("rate_fell", on_gpu, &summary, &seen, remedy));
            }
        }
        let readings = [
            ("temperature", self.temperature.steady()),
            ("power", self.power.steady()),
            ("sm_clock", self.clock.steady()),
            ("throttled", self.throttling.percent()),
        ];
        for (metric, value) in readings.into_iter().chain(figures.map(|(metric, value)| (metric, Some(value)))) {
            harness.case(&[metric], &whole, || {
                let value = value.ok_or_else(|| Stop::Unsupported("the device gives no such reading".into()))?;
                self.unless_wrong(|from| harness.derive(metric, &whole, value, from))
            });
        }
        if self.throttling.percent().is_some() && self.throttling.first_s.is_empty() {
            harness.note("The device never throttled.");
        }
        if figures[0].1 < MIN_BUSY_PCT {
            let message = format!(
                "The soak kept the device only {:.0}% busy, so it ran cooler than it could. A busy host, a small size \
                 or a short duration does that.",
                figures[0].1
            );
            harness.finding("soak_not_busy", on_gpu, message);
        }
        Ok(())
    }
}

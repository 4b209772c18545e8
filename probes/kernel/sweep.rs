//! Measures each configuration in turn, times the fastest again, and measures the winner once more. What has been done
//! is kept as a list of [`Progress`], so a process that takes over after a hang or a fault goes on from the same list.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::bench::{Bench, REFERENCE_PATIENCE, refusal};
use super::build::{Builder, Built, Refusal};
use super::trial::KernelTrial;
use super::{BEST, DURATION, figures, roofs};
use crate::base::model::{
    Contest, Failure, HUNG_EXIT_CODE, Point, Progress, REFERENCE_HUNG_EXIT_CODE, Stage, Sweep, UserKernel, contests,
};
use crate::base::stats;
use crate::base::sys::{now_ns, process};
use crate::base::units::format_seconds;
use crate::measure::backend::{Memory, Op};
use crate::measure::harness::{Budget, Conversion, Harness, Measured, Result, Series, Stop, Trial, WarmUp};
use crate::results::record::{Event, ToolVersion};

/// Those within this share of the fastest are timed again, and at most so many of them.
const FINALIST_MARGIN: f64 = 0.05;
const MAX_FINALISTS: usize = 5;
/// Configurations are compiled in batches of this many for each core, so that a hang wastes little of that work.
const BATCH_PER_CORE: usize = 8;
/// The first repeat must catch a kernel that is wrong in one launch of fifty. A median needs fewer.
const FIRST_LAUNCHES: u64 = 50;
const LATER_LAUNCHES: u64 = 20;
const MAX_LAUNCHES: f64 = 100_000.0;
const WARM_UP_S: f64 = 0.1;

/// What is known of one configuration.
#[derive(Default, Clone)]
struct Standing {
    first_us: Option<f64>,
    second_us: Option<f64>,
    has_won: bool,
    refusal: Option<Refusal>,
}

pub struct Sweeper<'a> {
    harness: &'a Harness<'a>,
    points: &'a [Point],
    builder: Builder<'a>,
    bench: Bench<'a>,
    built: HashMap<usize, std::result::Result<Built, Refusal>>,
    standings: Vec<Standing>,
    compilers: HashSet<ToolVersion>,
    /// Whether any process of this step has launched a configuration. The first to do so measures the roofs.
    has_begun: bool,
    /// Whether the device has rested since the last launch, as it does while a batch is compiled.
    has_rested: bool,
}

impl<'a> Sweeper<'a> {
    pub fn new(harness: &'a Harness<'a>, points: &'a [Point], builder: Builder<'a>) -> Self {
        let (built, compilers, standings) = (HashMap::new(), HashSet::new(), vec![Standing::default(); points.len()]);
        let bench = Bench::new(harness);
        Self { harness, points, builder, bench, built, standings, compilers, has_begun: false, has_rested: true }
    }

    fn kernel(&self, at: usize) -> std::result::Result<&'a UserKernel, Refusal> {
        self.points[at].work.kernel().ok_or_else(|| Failure::Refused.because("the entry names no kernel"))
    }

    fn note(&mut self, Progress { point, stage }: Progress) {
        let standing = &mut self.standings[point];
        match stage {
            Stage::Started => self.has_begun = true,
            Stage::Measured { duration_us } => standing.first_us = Some(duration_us),
            Stage::Finalist { duration_us } => standing.second_us = Some(duration_us),
            Stage::Winner { .. } => standing.has_won = true,
            Stage::Failed { failure, reason } => standing.refusal = Some(Refusal { failure, reason }),
        }
    }

    fn record(&mut self, point: usize, stage: Stage) {
        self.harness.remark(Event::Configuration(Progress { point, stage: stage.clone() }));
        self.note(Progress { point, stage });
    }

    fn fail(&mut self, at: usize, Refusal { failure, reason }: Refusal) {
        let point = &self.points[at];
        let stop = match failure {
            Failure::Wrong => Stop::Wrong(reason.clone()),
            _ => Stop::Unsupported(reason.lines().next().unwrap_or_default().to_owned()),
        };
        self.harness.case(&figures::timed_metrics(point), &point.swept, || Err::<(), _>(stop));
        self.record(at, Stage::Failed { failure, reason });
    }

    /// Takes over from this step's earlier processes, and fails the configuration that the last of them died in.
    fn catch_up(&mut self, Sweep { earlier, last_exit, .. }: &Sweep) {
        earlier.iter().for_each(|progress| self.note(progress.clone()));
        if let (Some(Progress { point, stage: Stage::Started }), Some((code, ending))) = (earlier.last(), last_exit) {
            let limit_s = self.points[*point].params.number("launch_timeout").unwrap_or_default();
            let hung = |what, seconds| format!("{what} did not end within {}", format_seconds(seconds));
            let refusal = match *code {
                Some(HUNG_EXIT_CODE) => Failure::Hung.because(hung("a launch", limit_s)),
                Some(REFERENCE_HUNG_EXIT_CODE) => {
                    Failure::Refused.because(hung("the reference", REFERENCE_PATIENCE * limit_s))
                }
                _ => Failure::Crashed.because(format!("its process {ending}")),
            };
            self.fail(*point, refusal);
        }
    }

    fn build(&mut self, wanted: &[usize]) {
        let wanted =
            Vec::from_iter(wanted.iter().filter(|at| !self.built.contains_key(at)).map(|at| (*at, self.kernel(*at))));
        let builder = &self.builder;
        self.has_rested |= !wanted.is_empty();
        self.built.par_extend(wanted.into_par_iter().map(|(at, kernel)| (at, kernel.and_then(|it| builder.build(it)))));
    }

    /// After a fault, CUDA refuses every further call of the process.
    fn is_device_usable(&self) -> bool {
        let device = self.harness.device();
        let word = device.alloc(Memory::Device, 4).map(|buffer| buffer.whole());
        word.and_then(|word| device.run(vec![Op::Fill { to: word.clone(), word: 1 }]).and_then(|()| device.read(&word)))
            == Ok(vec![1])
    }

    /// Readies a configuration, gives it to `measure`, and records the stage that it has reached or why it failed.
    fn attempt(&mut self, at: usize, measure: impl FnOnce(&Self, &KernelTrial, &Built) -> Result<Stage>) {
        self.build(&[at]);
        let (kernel, built) = match self.kernel(at).and_then(|kernel| Ok((kernel, self.built[&at].clone()?))) {
            Ok(both) => both,
            Err(refusal) => return self.fail(at, refusal),
        };
        for compiler in built.compilers.iter().filter(|compiler| self.compilers.insert((*compiler).clone())) {
            self.harness.remark(Event::Version(compiler.clone()));
        }
        if !self.has_begun {
            roofs::measure(self.harness, self.points);
        }
        self.record(at, Stage::Started);
        let has_rested = self.has_rested;
        let outcome = self.bench.ready(kernel, &self.points[at].params, &built, 1).and_then(|mut trial| {
            let warmed = if has_rested { self.warm_up(at, &mut trial) } else { Ok(()) };
            let stage = warmed.and_then(|()| measure(self, &trial, &built));
            if trial.wrote_outside.get() {
                self.bench.discard_buffers();
            }
            stage.map_err(|stop| refusal(stop, Failure::NotLaunched))
        });
        match outcome {
            Ok(stage) => self.record(at, stage),
            Err(refusal) if refusal.failure == Failure::Wrong || self.is_device_usable() => self.fail(at, refusal),
            Err(refusal) => {
                let failure = if refusal.failure == Failure::Refused { Failure::Refused } else { Failure::Crashed };
                self.fail(at, failure.because(refusal.reason));
                process::end_now(1);
            }
        }
    }

    /// Raises the clock, and then measures the timer's overhead at that clock.
    fn warm_up(&mut self, at: usize, trial: &mut KernelTrial) -> Result<()> {
        self.harness.warm_up(trial, WarmUp::UntilSteady(WARM_UP_S.min(self.seconds(at) / 4.0)))?;
        self.bench.overhead_ns = self.harness.device().timer_overhead_ns()?;
        (trial.overhead_ns, self.has_rested) = (self.bench.overhead_ns, false);
        Ok(())
    }

    fn seconds(&self, at: usize) -> f64 {
        self.points[at].params.number("seconds").unwrap_or_default()
    }

    /// The launches that fill `seconds`, and at least the plan's. It makes one that is not counted, since a kernel's
    /// first launch may be slow.
    fn launches_for(&self, at: usize, trial: &KernelTrial, seconds: f64) -> Result<usize> {
        let launch = || trial.attempt(self.harness.device(), self.harness.nonce()).map(|_| now_ns());
        let (first_ns, second_ns) = (launch()?, launch()?);
        let filling = (seconds * 1e9 / (second_ns - first_ns) as f64).min(MAX_LAUNCHES) as usize;
        let usual = if self.harness.job.repeat == 1 { FIRST_LAUNCHES } else { LATER_LAUNCHES };
        Ok(filling.max(self.points[at].params.count("launches").unwrap_or(usual) as usize))
    }

    fn series(&self, at: usize, trial: &KernelTrial, series: Series, seconds: f64) -> Result<Measured> {
        self.harness
            .measure(&Series { budget: Budget::Launches(self.launches_for(at, trial, seconds)?), ..series }, trial)
    }

    fn measure(&mut self, at: usize) {
        self.attempt(at, |sweeper, trial, built| {
            let (point, seconds) = (&sweeper.points[at], sweeper.seconds(at) / sweeper.points.len() as f64);
            let series = Series::new(DURATION, &point.swept, Conversion::TimeOfEach(1.0), seconds);
            let duration = sweeper.series(at, trial, series, seconds)?;
            figures::record(sweeper.harness, point, &built.routine, &duration)?;
            Ok(Stage::Measured { duration_us: duration.median })
        });
    }

    /// The fastest of many noisy times is too fast, so the winner's figure comes from launches that did not choose it.
    fn decide(&mut self, contest: &Contest, share: f64) {
        while !contest.points.iter().any(|at| self.standings[*at].has_won) {
            let sound = contest.points.iter().filter(|at| self.standings[**at].refusal.is_none());
            let mut finalists = Vec::from_iter(sound.filter_map(|at| Some((self.standings[*at].first_us?, *at))));
            finalists.sort_by(|a, b| a.0.total_cmp(&b.0));
            let Some((fastest_us, fastest)) = finalists.first().copied() else { return };
            finalists.retain(|(first_us, _)| *first_us <= fastest_us * (1.0 + FINALIST_MARGIN));
            finalists.truncate(MAX_FINALISTS);
            let second = |at: usize| self.standings[at].second_us;
            let seconds = share * self.seconds(fastest) / 4.0;
            if let Some((_, at)) =
                finalists.iter().copied().find(|(_, at)| finalists.len() > 1 && second(*at).is_none())
            {
                self.attempt(at, |sweeper, trial, _| {
                    let launches = sweeper.launches_for(at, trial, seconds / MAX_FINALISTS as f64)?;
                    let time =
                        |_| Ok(trial.attempt(sweeper.harness.device(), sweeper.harness.nonce())?.timing.elapsed_ns);
                    let median_ns = stats::median(&(0..launches).map(time).collect::<Result<Vec<_>>>()?);
                    Ok(Stage::Finalist { duration_us: median_ns.unwrap_or_default() / 1e3 })
                });
                continue;
            }
            let timed = finalists.iter().filter_map(|(_, at)| Some((second(*at)?, *at)));
            let winner = timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(fastest, |(_, at)| at);
            self.attempt(winner, |sweeper, trial, _| {
                let series = Series::new(BEST, &contest.case, Conversion::TimeOfEach(1.0), seconds);
                Ok(Stage::Winner { duration_us: sweeper.series(winner, trial, series, seconds)?.median })
            });
        }
    }

    /// It fails if every configuration was turned away before it could be measured.
    pub fn run(mut self) -> Result<()> {
        self.catch_up(&self.harness.job.sweep);
        let is_left = |standing: &Standing| standing.first_us.is_none() && standing.refusal.is_none();
        let left = Vec::from_iter((0..self.points.len()).filter(|at| is_left(&self.standings[*at])));
        for batch in left.chunks(BATCH_PER_CORE * rayon::current_num_threads()) {
            self.build(batch);
            batch.iter().for_each(|at| self.measure(*at));
        }
        let contests = contests(self.points);
        contests.iter().for_each(|contest| self.decide(contest, 1.0 / contests.len() as f64));
        let never_ran = |standing: &Standing| {
            let refusal = standing.refusal.clone();
            refusal.filter(|it| matches!(it.failure, Failure::NotCompiled | Failure::NotLaunched | Failure::Refused))
        };
        match self.standings.iter().map(never_ran).collect::<Option<Vec<_>>>().as_deref() {
            Some([first, ..]) => Err(Stop::Failed(first.reason.clone())),
            _ => Ok(()),
        }
    }
}

//! Has the reference work out what each output must hold for each set of inputs, and makes sure that those answers can
//! tell a wrong kernel from a right one. An error here is [`Stop::Failed`]: the plan's fault, and not the kernel's.

use std::fs;
use std::io::Read;
use std::process::Stdio;
use std::rc::Rc;

use super::buffers::StoredBuffer;
use super::build::Routine;
use super::compare::{Comparison, Differences, Reports, Rule};
use super::watchdog::Watchdog;
use super::{npy, trial};
use crate::base::model::{INPUT_SETS, Job, Program, REFERENCE_HUNG_EXIT_CODE, Tolerance, Usage, UserKernel};
use crate::base::units::format_number;
use crate::measure::backend::{Device, Op, Slice};
use crate::measure::harness::{Result, Stop};
use crate::measure::program::{self, Excerpt};

const SHORT_GRID: &str = "Check that its grid, which by default is the kernel's, covers the whole output.";

pub struct Answers<'a> {
    pub device: &'a dyn Device,
    pub buffers: &'a [Rc<StoredBuffer>],
}

fn refuse<T>(why: String) -> Result<T> {
    Err(Stop::Failed(why))
}

impl Answers<'_> {
    fn outputs(&self) -> impl Iterator<Item = &StoredBuffer> {
        self.buffers.iter().map(|buffer| &**buffer).filter(|buffer| buffer.recipe.is_compared)
    }

    fn compare(&self, before: Vec<Op>, comparisons: &[Comparison]) -> Result<Vec<Differences>> {
        Reports::new(self.device, comparisons.len())?.run(self.device, before, comparisons)
    }

    /// A reference kernel gets the same buffers as the one that it checks.
    pub fn run_kernel(&self, routine: &Routine, watchdog: &Watchdog) -> Result<()> {
        let launch = Op::Launch(trial::launches(self.device, routine, self.buffers)?.swap_remove(0));
        let reset = |set| Vec::from_iter(self.buffers.iter().map(|buffer| buffer.reset(0, set)));
        let keep = |set: usize| {
            self.outputs().map(move |it| Op::Copy { from: it.working[0].clone(), to: it.after[set].clone() })
        };
        let watched = |work, comparisons: &[Comparison]| {
            watchdog.watch(REFERENCE_HUNG_EXIT_CODE, || self.compare(work, comparisons)).map_err(|stop| match stop {
                Stop::Failed(why) => Stop::Failed(format!("the reference failed, and not the kernel: {why}")),
                other => other,
            })
        };
        for set in 0..INPUT_SETS {
            let against_before = |it: &Rc<StoredBuffer>| it.comparison(&it.working[0], &it.after[set], Rule::SameBits);
            let comparisons = Vec::from_iter(self.buffers.iter().map(against_before));
            let work = reset(set).into_iter().chain(keep(set)).chain([launch.clone()]).collect();
            let found = watched(work, &comparisons)?;
            for ((buffer, compared), found) in self.buffers.iter().zip(&comparisons).zip(found) {
                if let Some(what) = trial::trespass(self.device, buffer, compared, found)? {
                    return refuse(format!("the reference {what}"));
                }
            }
            self.device.run(keep(set).collect())?;
        }
        // A float that it leaves alone stays a NaN. An integer shows only in that it depends on the poison.
        for buffer in self.outputs().filter(|it| it.before.is_empty() && !it.layout.data_type.is_float()) {
            let work = reset(0).into_iter().chain([buffer.reset(0, 1), launch.clone()]).collect();
            let again =
                buffer.comparison(&buffer.working[0], &buffer.after[0], Rule::Within(buffer.recipe.arg.tolerance));
            if let Some(wrong) = watched(work, &[again])?[0].inside {
                return refuse(format!(
                    "the reference does not set {}, or gives another value each time. {SHORT_GRID} An output that is \
                     added to, or written only in part, is use=\"both\"",
                    buffer.element_name(wrong.first)
                ));
            }
        }
        Ok(())
    }

    /// For a reference that has the kernel's launch. No poison shows where it stops short in an output that it updates.
    pub fn check_reaches_end(&self) -> Result<()> {
        for buffer in self.outputs().filter(|it| !it.before.is_empty()) {
            let last = buffer.layout.count as i64 - 1;
            let at_end = |arrays: &[Slice]| -> Result<Vec<u64>> {
                arrays.iter().map(|array| buffer.layout.read(self.device, array, last)).collect()
            };
            if at_end(&buffer.before)? == at_end(&buffer.after)? {
                return refuse(format!(
                    "the reference never changes {}, the last element. It has the kernel's grid, which may be too \
                     small for both: give the reference a grid of its own",
                    buffer.element_name(last)
                ));
            }
        }
        Ok(())
    }

    /// A program on the host is run once for each set.
    pub fn run_program(&self, own: &Program, kernel: &UserKernel, job: &Job) -> Result<()> {
        let [inputs, outputs] = ["in", "out"].map(|name| job.scratch_dir.join(name));
        let unwritten = |error| Stop::Failed(format!("cannot write the reference's inputs in {inputs}: {error}"));
        let file = |folder: &camino::Utf8Path, name: &str| folder.join(format!("{name}.npy"));
        for set in 0..INPUT_SETS {
            for folder in [&inputs, &outputs] {
                let _ = fs::remove_dir_all(folder);
                fs::create_dir_all(folder).map_err(unwritten)?;
            }
            for (arg, bits) in kernel.scalars() {
                let bytes = &bits.to_le_bytes()[..arg.data_type.bytes()];
                npy::write(&file(&inputs, &arg.name), arg.data_type, &[], bytes).map_err(unwritten)?;
            }
            for recipe in self.buffers.iter().map(|buffer| &buffer.recipe).filter(|it| it.arg.fill.is_some()) {
                let bytes = recipe.content(job.seed, set).map_err(Stop::Failed)?;
                npy::write(&file(&inputs, &recipe.name), recipe.data_type, &recipe.arg.shape, &bytes)
                    .map_err(unwritten)?;
            }
            run(own, &[("ECHOLOCK_IN", inputs.to_string()), ("ECHOLOCK_OUT", outputs.to_string())])?;
            for buffer in self.outputs() {
                let (name, path) = (&buffer.recipe.name, file(&outputs, &buffer.recipe.name));
                if !path.exists() {
                    return refuse(format!("the reference wrote no {name}.npy in the folder that ECHOLOCK_OUT names"));
                }
                let bytes = npy::read(&path, buffer.layout.data_type, &buffer.recipe.arg.shape);
                let bytes = bytes
                    .map_err(|why| Stop::Failed(why.replace(path.as_str(), &format!("the reference's {name}.npy"))))?;
                buffer.upload(self.device, &buffer.after[set], set, bytes)?;
            }
        }
        Ok(())
    }

    /// Refuses answers that a kernel which does no work would match. Gives a warning for each weakness that is left.
    pub fn examine(&self) -> Result<Vec<String>> {
        let (mut warnings, mut has_substance, mut needs_launch, mut varies) = (Vec::new(), false, false, false);
        for buffer in self.outputs() {
            let (name, tolerance, zeros) = (&buffer.recipe.name, buffer.recipe.arg.tolerance, &buffer.working[0]);
            let of_set = |set: usize| {
                let (answer, within) = (&buffer.after[set], Rule::Within(tolerance));
                [
                    buffer.comparison(answer, answer, Rule::Strictly(tolerance)),
                    buffer.comparison(zeros, answer, Rule::Within(Tolerance::default())),
                    buffer.comparison(zeros, answer, within),
                    buffer.comparison(buffer.before.get(set).unwrap_or(zeros), answer, within),
                    buffer.comparison(&buffer.after[(set + 1) % INPUT_SETS], answer, within),
                ]
            };
            let comparisons = Vec::from_iter((0..INPUT_SETS).flat_map(of_set));
            let found = self.compare(vec![Op::Fill { to: zeros.clone(), word: 0 }], &comparisons)?;
            let of_kind = |kind: usize| found.iter().skip(kind).step_by(5).filter_map(|it| it.inside);
            if let Some(nan) = of_kind(0).next() {
                return refuse(format!(
                    "the reference leaves a NaN in {}, which nothing can be held against. {SHORT_GRID} If it is not \
                     meant to write there, the output is use=\"both\"; if it computes a NaN, narrow the inputs with min \
                     and max",
                    buffer.element_name(nan.first)
                ));
            }
            let [not_zero, unlike_zeros, unlike_before, unlike_next] =
                [1, 2, 3, 4].map(|kind| of_kind(kind).map(|it| it.count).sum::<u64>());
            if not_zero > 0 && unlike_zeros == 0 {
                return refuse(format!(
                    "the tolerance {tolerance} is refused, since zeros in all of {name} would pass: lower abs"
                ));
            } else if unlike_zeros * 2 < not_zero {
                let share = format_number(100.0 - 100.0 * unlike_zeros as f64 / not_zero as f64);
                warnings
                    .push(format!("a zero would pass for {share}% of the values in {name} at {tolerance}: lower abs"));
            }
            has_substance |= not_zero > 0;
            needs_launch |= buffer.recipe.arg.usage == Usage::Out || unlike_before > 0;
            varies |= unlike_next > 0;
        }
        if !has_substance {
            return refuse("the reference gives nothing but zeros, so any kernel that wrote zeros would pass".into());
        } else if !needs_launch {
            return refuse(
                "the reference changes nothing by more than the tolerance, so a kernel that did nothing would pass"
                    .into(),
            );
        }
        let advice = "fill an input at random, with a mean near zero if it is summed, or lower the tolerance";
        warnings.extend(
            (!varies)
                .then(|| format!("the answer is the same in every launch, so a repeated one would pass: {advice}")),
        );
        Ok(warnings)
    }
}

fn run(own: &Program, variables: &[(&str, String)]) -> Result<()> {
    let run = || {
        let mut printed = tempfile::tempfile()?;
        let mut command = own.command(variables);
        let status =
            command.stdout(Stdio::from(printed.try_clone()?)).stderr(Stdio::from(printed.try_clone()?)).status()?;
        let length = printed.metadata()?.len();
        std::io::Seek::seek(&mut printed, std::io::SeekFrom::Start(length.saturating_sub(64 << 10)))?;
        let (mut end, mut excerpt) = (Vec::new(), Excerpt::default());
        printed.read_to_end(&mut end)?;
        excerpt.push(&program::plain_text(&end));
        Ok((status, excerpt))
    };
    match run().map_err(|error| Stop::Failed(format!("the reference: {}", program::cannot_start(own, &error))))? {
        (status, _) if status.success() => Ok(()),
        (status, excerpt) => refuse(format!(
            "the reference {} ended with {status}{}",
            own.name(),
            Excerpt::quote(&[("output", &excerpt)])
        )),
    }
}

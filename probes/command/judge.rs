//! From a program that has ended to its step's records: first whether it was right, and only then its numbers.

use std::process::ExitStatus;

use super::capture::Capture;
use super::json::{self, Documents};
use super::values::{Measured, Values};
use super::{WALL_TIME, defined_by_command, tools};
use crate::base::model::{Case, Command, CommandMetric, Locator, OutputStream, StepStatus, Tool, Verdict};
use crate::measure::harness::{Verified, compare, measure_record};
use crate::measure::program::Excerpt;
use crate::results::record::Event;

pub(super) struct Finished<'a> {
    pub command: &'a Command,
    /// The values of the entry's swept keys.
    pub swept: &'a Case,
    pub status: ExitStatus,
    pub seconds: f64,
    pub stdout: Capture<'a>,
    pub stderr: Capture<'a>,
}

impl<'a> Finished<'a> {
    /// `tags` go into the case of every result.
    pub fn judge(&mut self, tags: &Case, emit: &mut dyn FnMut(Event)) -> StepStatus {
        let outcome = self.check(emit).and_then(|checked| match checked {
            Ok(proof) => self.measure(proof, tags, emit),
            Err(reason) => {
                self.reject(&reason, tags, emit);
                Ok(StepStatus::VerifyFailed)
            }
        });
        outcome.unwrap_or_else(|message| {
            emit(Event::Error { message });
            StepStatus::Error
        })
    }

    fn last_lines(&self) -> String {
        Excerpt::quote(&[("stdout", &self.stdout.excerpt), ("stderr", &self.stderr.excerpt)])
    }

    /// The outer error is that the program failed, and the inner one that its answer was wrong.
    fn check(&self, emit: &mut dyn FnMut(Event)) -> Result<Result<Option<Verified>, String>, String> {
        let name = self.command.program.name();
        // A check's name, whether it passed, and what it found.
        let mut checks = Vec::new();
        let mut error = None;
        if let Some(tool) = self.command.read.map(tools::definition) {
            let streams = [self.stdout.whole()?, self.stderr.whole()?];
            error = streams.into_iter().find_map(|output| tool.error_in(output));
            match streams.into_iter().find_map(|output| tool.wrong_data_in(output)) {
                Some(line) => checks.push(("own check".into(), false, format!("{name:?} found wrong data: {line}"))),
                None if tool.has_checked(streams[0]) => checks.push(("own check".into(), true, "no wrong data".into())),
                None => {}
            }
        }
        // A tool that finds wrong data also exits with an error, but the wrong data is the news.
        if checks.iter().all(|(_, passed, _)| *passed) {
            let reported = error.map(|line| format!("reported: {line}"));
            let ended = (!self.status.success()).then(|| format!("ended with {}", self.status));
            if let Some(what) =
                [ended, reported].into_iter().flatten().reduce(|one, other| format!("{one}, and {other}"))
            {
                return Err(format!("{name:?} {what}{}", self.last_lines()));
            }
        }
        for (stream, capture) in [(OutputStream::Stdout, &self.stdout), (OutputStream::Stderr, &self.stderr)] {
            checks.extend(capture.oracles.iter().map(|(pattern, matched)| {
                let verb = if *matched { "matches" } else { "does not match" };
                (
                    format!("verify {stream}"),
                    *matched,
                    format!("its {stream} {verb} the verify pattern {:?}", pattern.as_str()),
                )
            }));
        }
        let mut verdict = Ok(None);
        for (name, pass, detail) in checks {
            let compared =
                compare([true], [pass], |_| detail.clone() + &self.last_lines()).map_err(|stop| stop.to_string());
            emit(Event::Check { name, pass, detail: compared.as_ref().err().cloned().unwrap_or(detail) });
            verdict = verdict.and(compared.map(Some));
        }
        Ok(verdict)
    }

    /// Marks the results as wrong. Where they cannot be read, their metrics stand for them.
    fn reject(&mut self, reason: &str, tags: &Case, emit: &mut dyn FnMut(Event)) {
        let read =
            self.read(&mut |_| {}).map(|results| results.into_iter().map(|it| (it.metric, it.unit, it.case)).collect());
        let metrics = defined_by_command(self.command).metrics.into_iter().filter(|metric| metric.headline);
        let named: Vec<_> = read.unwrap_or_else(|_| metrics.map(|it| (it.name, it.unit, Case::new())).collect());
        for (name, unit, mut case) in named {
            case.extend(tags.clone());
            emit(Event::Unmeasured { name, unit, tags: case, verdict: Verdict::Wrong, reason: reason.into() });
        }
    }

    fn measure(
        &mut self,
        proof: Option<Verified>,
        tags: &Case,
        emit: &mut dyn FnMut(Event),
    ) -> Result<StepStatus, String> {
        for Measured { metric, unit, mut case, value } in self.read(emit)? {
            case.extend(tags.clone());
            emit(Event::Measure(measure_record(&metric, &unit, case, Some(value), proof)));
        }
        Ok(StepStatus::Ok)
    }

    fn read(&mut self, emit: &mut dyn FnMut(Event)) -> Result<Vec<Measured>, String> {
        let command = self.command;
        if command.metrics.is_empty() && command.read.is_none() {
            return Ok(vec![Measured {
                metric: WALL_TIME.into(),
                unit: "s".into(),
                case: Case::new(),
                value: self.seconds,
            }]);
        }
        let mut results = command.read.map_or(Ok(Vec::new()), |tool| self.read_as(tool))?;
        // The plan's own metric takes the place of the tool's.
        results.retain(|result| command.metrics.iter().all(|own| own.name != result.metric));
        let mut documents = [None, None];
        for metric in &command.metrics {
            let values = self.values_of(metric, &mut documents[metric.stream as usize]);
            let (own, warnings) = values.and_then(Values::finish).map_err(|why| format!("{}: {why}", metric.name))?;
            warnings.into_iter().for_each(|warning| emit(Event::Finding(warning)));
            results.extend(own);
        }
        // Under the swept key's name, the results of different points would be taken for repeats of one.
        for case in results.iter_mut().map(|result| &mut result.case) {
            for (key, swept) in self.swept {
                let other = case.remove(key).filter(|printed| printed != swept);
                case.extend(other.map(|printed| (format!("printed_{key}"), printed)));
            }
        }
        Ok(results)
    }

    fn read_as(&self, tool: Tool) -> Result<Vec<Measured>, String> {
        match tools::definition(tool).results(self.stdout.whole()?)? {
            none if none.is_empty() => Err(format!("its stdout holds no result of {tool}{}", self.last_lines())),
            results => Ok(results),
        }
    }

    /// `documents` keeps the JSON of the metric's stream for the next metric.
    fn values_of(
        &mut self,
        metric: &'a CommandMetric,
        documents: &mut Option<Documents>,
    ) -> Result<Values<'a>, String> {
        let (last_lines, mut values) = (self.last_lines(), Values::new(metric));
        let capture = if metric.stream == OutputStream::Stdout { &mut self.stdout } else { &mut self.stderr };
        match &metric.locator {
            Locator::Json(pointer) => {
                let whole = capture.whole()?;
                let documents = documents.get_or_insert_with(|| json::documents(whole));
                json::add_values(&mut values, pointer, documents).map_err(|why| why + &last_lines)?;
            }
            Locator::Pattern(pattern) => {
                let own = capture.metrics.iter_mut().find(|(_, found)| found.metric.name == metric.name);
                own.into_iter().for_each(|(_, found)| std::mem::swap(found, &mut values));
                if values.is_empty() {
                    return Err(format!(
                        "the pattern {pattern:?} matches nothing in its {}{last_lines}",
                        metric.stream
                    ));
                }
            }
        }
        Ok(values)
    }
}

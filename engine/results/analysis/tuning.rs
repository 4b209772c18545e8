//! What a sweep of a user's kernel has found: the configurations that failed, the winner, and those that tie with it.

use std::collections::{HashMap, HashSet};

use super::outline::{Outline, RecordedStep};
use super::results::Group;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{
    Case, Contest, Entry, Failure, Finding, IDLE, MetricRole, Severity, Stage, Verdict, contests, split_output,
};
use crate::base::stats;
use crate::base::units::{counted, format_number, format_quantity};
use crate::results::record::Tuning;

/// A configuration ties with the winner if it is within this share of its time, or was ever as fast as the winner once was.
const TIE: f64 = 0.01;
/// Of a contest with more configurations than this, only the winner is on the first screen.
const MAX_IN_HEADLINE: usize = 4;

/// The repeats of one entry's sweep, on one device and under one condition.
fn repeats(outline: &Outline) -> Vec<(&Entry, Vec<usize>)> {
    let entries: HashMap<_, _> = outline.entries().iter().map(|entry| (&entry.id, entry)).collect();
    let swept = outline.steps.iter().zip(0..).filter(|(step, _)| !step.recorded.progress.is_empty());
    let by_cell = grouped(swept.map(|(step, at)| ((&step.entry, &step.case, &step.condition), at)));
    by_cell.into_iter().filter_map(|((entry, ..), steps)| Some((*entries.get(entry)?, steps))).collect()
}

fn failures<'a>(steps: impl IntoIterator<Item = &'a RecordedStep>) -> impl Iterator<Item = (usize, Failure, &'a str)> {
    steps.into_iter().flat_map(|step| &step.recorded.progress).filter_map(|progress| match &progress.stage {
        Stage::Failed { failure, reason } => Some((progress.point, *failure, reason.as_str())),
        _ => None,
    })
}

/// A configuration that was wrong, hung or crashed in any launch keeps no figure from its others.
pub fn retract(outline: &mut Outline) {
    let mut retractions = Vec::new();
    for (entry, steps) in repeats(outline) {
        let failed = failures(steps.iter().map(|at| &outline.steps[*at])).filter_map(|(point, failure, reason)| {
            let verdict = match failure {
                Failure::Wrong => Verdict::Wrong,
                Failure::Hung | Failure::Crashed => Verdict::Unsupported,
                Failure::NotCompiled | Failure::NotLaunched | Failure::Refused => return None,
            };
            Some((entry.points.get(point)?.swept.clone(), (verdict, reason.to_owned())))
        });
        retractions.push((failed.collect::<HashMap<_, _>>(), steps));
    }
    for (failed, steps) in retractions.into_iter().filter(|(failed, _)| !failed.is_empty()) {
        for at in steps {
            let RecordedStep { spec, case, recorded, .. } = &mut outline.steps[at];
            recorded.series.retain_mut(|series| {
                let mut swept = series.tags.clone();
                swept.retain(|key, _| !case.contains_key(key));
                let Some((verdict, reason)) = failed.get(&swept) else { return true };
                match spec.metric(&series.metric).and_then(|metric| metric.role) {
                    None => return false,
                    Some(MetricRole::MemoryRoof | MetricRole::ComputeRoof | MetricRole::Best) => {}
                    Some(_) => (series.value, series.verdict, series.reason) = (None, *verdict, Some(reason.clone())),
                }
                true
            });
        }
    }
}

/// `block=64`, or the entry's id where it has no sweep.
fn name(entry: &Entry, point: usize) -> String {
    let swept = entry.points.get(point).map(|point| entry.spec.show_case(&point.swept)).unwrap_or_default();
    if swept.is_empty() { entry.id.clone() } else { swept }
}

/// One finding for each kind of failure in each entry. A wrong answer has its own, and so has a step that failed.
fn failure_findings(outline: &Outline) -> Vec<Finding> {
    let mut found = Vec::new();
    for entry in outline.entries().iter().filter(|entry| entry.spec.sweeps_in_one_step) {
        let steps = outline.steps.iter().filter(|step| step.entry == entry.id && !step.is_void());
        for (failure, failed) in grouped(failures(steps).map(|(point, failure, reason)| (failure, (point, reason)))) {
            let rule_out = "To leave a configuration out, add a constraint.";
            let (kind, severity, what, advice) = match failure {
                Failure::Wrong => continue,
                Failure::NotCompiled => ("kernel_not_compiled", Severity::Warn, "did not compile", rule_out),
                Failure::NotLaunched => ("kernel_not_launched", Severity::Note, "cannot be launched here", rule_out),
                Failure::Refused => ("kernel_refused", Severity::Fail, "could not be checked", "Correct the plan."),
                Failure::Hung => ("kernel_hung", Severity::Fail, "hung", "If it is only slow, raise launch-timeout."),
                Failure::Crashed => ("kernel_crashed", Severity::Fail, "crashed", "Look for an access out of bounds."),
            };
            let names = unique(failed.iter().map(|(point, _)| name(entry, *point)));
            let (sentence, output) = split_output(failed[0].1);
            let first = if names.len() > 1 { "The first: " } else { "" };
            let message = format!(
                "{} of {} {what} ({}). {first}{}. {advice}{}{output}",
                counted(names.len(), "configuration"),
                entry.id,
                some_of(&names, "; "),
                sentence.trim_end_matches('.'),
                if output.is_empty() { "" } else { "\n" },
            );
            found.push(Finding::new(kind, severity, message));
        }
    }
    found
}

/// A configuration's times, over all repeats.
#[derive(Default)]
struct Times {
    /// Sorted.
    all: Vec<f64>,
    /// Those of the sweep itself, which are its `duration`.
    first: Vec<f64>,
    /// Those taken after it had been found among the fastest, and after it had won.
    as_finalist: Vec<f64>,
    as_winner: Vec<f64>,
}

impl Times {
    fn median(&self) -> f64 {
        stats::median(&self.all).unwrap_or(f64::INFINITY)
    }

    /// What a table shows as its `duration`.
    fn shown(&self) -> f64 {
        stats::median(&self.first).unwrap_or(f64::INFINITY)
    }

    fn again(&self) -> Option<f64> {
        stats::median(&self.as_winner).or(stats::median(&self.as_finalist))
    }

    fn ties_with(&self, faster: &Self) -> bool {
        self.median() <= faster.median() * (1.0 + TIE) || self.all.first() <= faster.all.last()
    }
}

fn times(steps: &[&RecordedStep]) -> HashMap<usize, Times> {
    let mut all: HashMap<usize, Times> = HashMap::new();
    for progress in steps.iter().flat_map(|step| &step.recorded.progress) {
        let (duration_us, of_stage): (_, fn(&mut Times) -> &mut Vec<f64>) = match progress.stage {
            Stage::Measured { duration_us } => (duration_us, |times| &mut times.first),
            Stage::Finalist { duration_us } => (duration_us, |times| &mut times.as_finalist),
            Stage::Winner { duration_us } => (duration_us, |times| &mut times.as_winner),
            Stage::Started | Stage::Failed { .. } => continue,
        };
        let times = all.entry(progress.point).or_default();
        times.all.insert(times.all.partition_point(|known| *known < duration_us), duration_us);
        of_stage(times).push(duration_us);
    }
    failures(steps.iter().copied()).for_each(|(point, ..)| _ = all.remove(&point));
    all
}

fn tuning(entry: &Entry, step: &RecordedStep, contest: &Contest, times: &HashMap<usize, Times>) -> Option<Tuning> {
    let mut ranked = Vec::from_iter(contest.points.iter().filter_map(|at| Some((*at, times.get(at)?))));
    ranked.sort_by(|a, b| a.1.median().total_cmp(&b.1.median()));
    let as_winner = Vec::from_iter(ranked.iter().flat_map(|(_, times)| times.as_winner.iter().copied()));
    let measured_again = || ranked.iter().zip(0..).filter(|((_, times), _)| times.again().is_some());
    let fastest = measured_again().next()?.0.1;
    // Of those that cannot be told apart, the one that a table of `duration` puts first.
    let equals = measured_again().filter(|((_, times), _)| times.ties_with(fastest));
    let (_, place) = equals.min_by(|a, b| a.0.1.shown().total_cmp(&b.0.1.shown()))?;
    let (winner, own) = ranked.remove(place);
    // Every figure of the sentence is one that the tables show: `best_duration`, or a `duration`.
    let (duration_us, typical_us) = (stats::median(&as_winner).or(own.again())?, own.shown());
    ranked.sort_by(|a, b| a.1.shown().total_cmp(&b.1.shown()));
    let tied = Vec::from_iter(ranked.iter().filter(|(_, times)| times.ties_with(own)).map(|(at, _)| *at));

    let case: Case = step.case.clone().into_iter().chain(contest.case.clone()).collect();
    let own_keys = |at: usize| {
        let mut swept = entry.points[at].swept.clone();
        swept.retain(|key, _| !case.contains_key(key));
        swept
    };
    let shown = |at: usize| entry.spec.show_case(&own_keys(at));
    let at = if case.is_empty() { String::new() } else { format!(" at {}", entry.spec.show_case(&case)) };
    let under = if step.condition == IDLE { String::new() } else { format!(" under {}", step.condition) };
    let (measured, failed) = (ranked.len() + 1, contest.points.len() - ranked.len() - 1);
    let is_checked = entry.points[winner].work.kernel().is_some_and(|kernel| kernel.reference.is_some());
    let mut text = format!(
        "{}{at}{under}: {} is {}, at {} when measured again{}.",
        entry.id,
        shown(winner),
        if measured > 1 { format!("the fastest of {measured} configurations") } else { "the only one left".into() },
        format_quantity(duration_us, "µs"),
        if is_checked { "" } else { ", and unverified" },
    );
    match (&tied[..], ranked.first()) {
        ([], Some((next, times))) => {
            let behind = format_number((1000.0 * (times.shown() / typical_us - 1.0)).round() / 10.0);
            text += &format!(" None ties with it: the next, {}, takes {behind}% longer.", shown(*next));
        }
        ([_, ..], _) => {
            text += &format!(" It ties with {}.", some_of(&Vec::from_iter(tied.iter().map(|at| shown(*at))), "; "))
        }
        ([], None) => {}
    }
    let slowest = ranked.last().filter(|_| ranked.len() > 1);
    text.extend(
        slowest.map(|(_, times)| format!(" The slowest takes {:.2} times as long.", times.shown() / typical_us)),
    );
    text.extend((failed > 0).then(|| format!(" {} gave no figure.", counted(failed, "configuration"))));
    let (winner, ties) = (own_keys(winner), tied.into_iter().map(own_keys).collect());
    Some(Tuning {
        entry: entry.id.clone(),
        condition: step.condition.clone(),
        case,
        winner,
        duration_us,
        ties,
        measured,
        failed,
        text,
    })
}

/// Names each contest's winner, and takes the others of a large one off the first screen.
pub fn conclude(outline: &Outline, groups: &mut [Group]) -> (Vec<Tuning>, Vec<Finding>) {
    let (mut tunings, mut beaten, mut winners) = (Vec::new(), HashSet::new(), HashSet::new());
    for (entry, steps) in repeats(outline) {
        let steps = Vec::from_iter(steps.into_iter().map(|at| &outline.steps[at]).filter(|step| !step.is_void()));
        let (Some(step), times) = (steps.first(), times(&steps)) else { continue };
        let result =
            |swept: &Case| (entry.id.clone(), Case::from_iter(step.case.clone().into_iter().chain(swept.clone())));
        for contest in contests(&entry.points) {
            let Some(tuning) = tuning(entry, step, &contest, &times) else { continue };
            winners.insert(result(&tuning.winner.clone().into_iter().chain(tuning.case.clone()).collect()));
            let crowd = contest.points.iter().filter(|_| contest.points.len() > MAX_IN_HEADLINE);
            beaten.extend(crowd.map(|at| result(&entry.points[*at].swept)));
            tunings.push(tuning);
        }
    }
    for result in groups.iter_mut().map(|group| &mut group.result).filter(|result| result.spec.sweeps_in_one_step) {
        let key = (result.entry.clone(), result.case.clone());
        result.headline &= !beaten.contains(&key) || winners.contains(&key);
    }
    let named = tunings.iter().map(|tuning| Finding::new("tuning_winner", Severity::Note, &tuning.text));
    let findings = named.chain(failure_findings(outline)).collect();
    (tunings, findings)
}

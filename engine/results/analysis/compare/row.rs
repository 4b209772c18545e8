//! One result's row in a comparison: settled at once, or a question for the statistics.

use serde::Serialize;

use super::hosts::{HostRuns, Matched};
use crate::base::model::{MetricRole, Verdict};
use crate::base::stats::baseline::Group;
use crate::base::stats::change::{Call, Change, GROUPS_TO_LEARN_DRIFT, Groups, Pattern};
use crate::base::stats::median;
use crate::results::analysis::environment;
use crate::results::analysis::rounds::Subject;
use crate::results::analysis::scale::{Scale, change_pct, repeats_in};
use crate::results::record::RunResult;

/// A metric that is uneven on healthy hardware may differ by this share between runs, until baselines show how much it does.
const UNEVEN_DRIFT: f64 = 0.25;
/// An undecided drop gets a warning from this size on, which is about 30%.
const SUSPECT_DROP: f64 = 0.35;

#[derive(Debug, Serialize)]
pub struct Compared {
    /// Null unless fleets are compared.
    pub host: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
    /// The median of the medians of those baselines that set the level.
    pub base: Option<f64>,
    pub new: Option<f64>,
    /// From `base` to `new`, whichever direction is better. This is the change that was judged.
    pub change_pct: Option<f64>,
    /// Half of the change's 90% interval.
    pub margin_pct: Option<f64>,
    /// The standard deviation between the baselines.
    pub drift_pct: Option<f64>,
    pub verdict: Call,
    /// Whether the change is in the bad direction, whatever the verdict.
    #[serde(skip)]
    pub looks_worse: bool,
    /// It is undecided, but so far down that an owner should look.
    #[serde(skip)]
    pub is_suspect: bool,
    pub repeats_needed: Option<u32>,
    /// Why it has its verdict without a change, or what to know beside the change.
    pub reason: Option<String>,
}

/// A result that has numbers on both sides.
pub struct Question {
    /// For each earlier group, the index of its run and its median.
    pub runs: Vec<(usize, f64)>,
    earlier: Vec<Group>,
    new: Group,
    threshold: f64,
    /// It is even on healthy hardware, and on the first screen or given a limit.
    is_telling: bool,
}

impl Question {
    pub fn groups(&self) -> Groups<'_> {
        Groups { earlier: &self.earlier, new: self.new, threshold: self.threshold }
    }
}

impl Compared {
    pub fn answer(&mut self, question: &Question, change: &Change, runs: &HostRuns) {
        self.base = median(&change.baseline.reference.iter().map(|at| question.runs[*at].1).collect::<Vec<_>>());
        self.change_pct = self.base.zip(self.new).and_then(|(base, new)| change_pct(base, new));
        self.looks_worse = question.new.median < change.baseline.level;
        (self.verdict, self.repeats_needed) = (change.call, change.repeats_needed);
        (self.margin_pct, self.drift_pct) = (change.margin.map(|it| it * 100.0), change.between.map(|it| it * 100.0));
        let pattern = change.pattern.map(|pattern| match pattern {
            Pattern::StayedLow(runs) => format!("worse for {runs} runs in a row"),
            Pattern::Slid(runs) => format!("sliding over the last {runs} runs"),
        });
        let is_open = change.call == Call::Undecided && self.looks_worse;
        let is_uncured = is_open && self.is_near_last_regression(runs);
        if is_uncured {
            (self.verdict, self.repeats_needed) = (Call::Worse, None);
        }
        self.is_suspect =
            is_open && !is_uncured && question.is_telling && change.baseline.level - question.new.median > SUSPECT_DROP;
        let pattern = pattern.or(is_uncured.then(|| "worse in the run before, and not cured".into()));
        // One early run that was fast by chance looks just like a lasting drop, and only the owner can tell.
        let lone = match change.baseline.reference[..] {
            [only] if change.call == Call::Worse && change.baseline.low_streak > 2 => Some(question.runs[only].0),
            _ => None,
        };
        let lone = lone.map(|run| {
            format!("the level rests on {} alone: if that run was odd, accept a later one", runs.names[run])
        });
        self.reason = pattern
            .into_iter()
            .chain(lone)
            .chain(self.reason.take())
            .reduce(|first, second| format!("{first}, {second}"));
    }

    /// Whether the last run's gate found this result worse, and it has come less than half of the way back.
    fn is_near_last_regression(&self, runs: &HostRuns) -> bool {
        let last = runs.earlier.last().filter(|run| run.accepted.is_none());
        let worse = last.and_then(|run| run.summary.about.gate.as_ref()).into_iter().flat_map(|gate| &gate.worse);
        let mut then = worse.filter(|it| it.title == self.subject.title).filter_map(|it| it.change_pct);
        then.any(|then| self.change_pct.is_some_and(|now| now / then > 0.5))
    }
}

/// The result's row, if it gets one. `threshold` is a share.
pub fn row(matched: &Matched, runs: &HostRuns, threshold: f64) -> Option<(Compared, Option<Question>)> {
    let olds = || matched.earlier.iter().map(|(_, old)| *old);
    let lead = matched.new.or(olds().next_back())?;
    let earlier: Vec<(usize, Vec<f64>)> =
        matched.earlier.iter().filter_map(|(at, old)| Some((*at, repeats_in(old, &lead.unit)?))).collect();
    let medians: Vec<(usize, f64)> = earlier.iter().filter_map(|(at, values)| Some((*at, median(values)?))).collect();
    let (base, new) =
        (median(&medians.iter().map(|it| it.1).collect::<Vec<_>>()), matched.new.and_then(|new| new.median));
    let row = |verdict, reason: Option<String>| Compared {
        host: runs.host.clone(),
        subject: lead.into(),
        base,
        new,
        change_pct: None,
        margin_pct: None,
        drift_pct: None,
        verdict,
        looks_worse: false,
        is_suspect: false,
        repeats_needed: None,
        reason,
    };
    let settled = |verdict, reason: String| Some((row(verdict, Some(reason)), None));
    let why = |what: &str, why: Option<&String>| why.map_or(what.to_owned(), |why| format!("{what}: {why}"));
    let measured = olds().rfind(|old| old.median.is_some());
    let was_wrong = measured.is_none() && olds().any(|old| old.verdict == Verdict::Wrong);
    match (matched.new, measured) {
        (Some(new), _) if new.verdict == Verdict::Wrong && !was_wrong => {
            settled(Call::Worse, why("turned wrong", new.reason.as_ref()))
        }
        // A figure that describes the device, such as the size of a cache, cannot regress.
        _ if lead.better.is_none() => None,
        (_, None) if new.is_some() && was_wrong => settled(Call::Better, "was wrong".into()),
        (_, None) => None,
        (now, Some(_)) if new.is_none() => {
            // A result that only some runs have, such as the time of an event, is not missed.
            let runs_until_last = medians.last().map_or(0, |(at, _)| at + 1);
            let since_first = runs_until_last - medians.first().map_or(0, |(at, _)| *at);
            let is_usual =
                medians.len() * 2 > since_first.max(runs_until_last.min(5)) && lead.role() != Some(MetricRole::Event);
            let cause = now.and_then(|now| now.reason.as_ref()).or(runs.new.as_ref().err());
            settled(Call::Worse, why("vanished", cause)).filter(|_| is_usual && !matched.given_up)
        }
        (_, Some(old)) if earlier.is_empty() => {
            settled(Call::Undecided, format!("its unit changed from {} to {}", old.unit, lead.unit))
        }
        (_, Some(old)) => {
            let values = repeats_in(lead, &lead.unit)?;
            let scale = Scale::of(lead.better, earlier.iter().map(|(_, values)| values).chain([&values]));
            // The median of two logarithms is not the logarithm of the median, which is what a reader sees.
            let group = |values: &[f64]| {
                Some(Group { median: scale.apply(&[median(values)?])[0], ..Group::of(&scale.apply(values))? })
            };
            let is_unlearnt = lead.is_uneven() && earlier.len() < GROUPS_TO_LEARN_DRIFT;
            let question = Question {
                earlier: earlier.iter().filter_map(|(_, values)| group(values)).collect(),
                new: group(&values)?,
                threshold: scale.distance(if is_unlearnt { threshold.max(UNEVEN_DRIFT) } else { threshold }),
                runs: medians,
                is_telling: lead.matters() && !lead.is_uneven(),
            };
            Some((row(Call::Undecided, circumstances(old, lead)), Some(question)))
        }
    }
}

fn circumstances(old: &RunResult, new: &RunResult) -> Option<String> {
    let mut notes: Vec<String> =
        environment::parameter_differences(old, new).iter().map(|it| format!("{} differs", it.what)).collect();
    notes.extend((new.shared && !old.shared).then(|| "shared".into()));
    notes.extend(
        new.flags.iter().filter(|flag| !old.flags.contains(flag)).map(|flag| flag.to_string().replace('_', " ")),
    );
    (!notes.is_empty()).then(|| notes.join(", "))
}

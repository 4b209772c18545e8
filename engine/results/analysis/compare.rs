//! The regression gate: a new round against earlier ones, host by host and result by result.
//!
//! It works on repeats, never on launches, and all results of all hosts share one risk of a false alarm.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::environment::{self, Difference};
use super::rounds::{Member, Round, Subject, pairing};
use super::scale::{Scale, change_pct, repeats_in};
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::Verdict;
use crate::base::stats::change::{Call, GROUPS_TO_LEARN_DRIFT, Groups, judge};
use crate::base::stats::median;
use crate::base::units::counted;
use crate::results::record::{self, RunResult, RunStatus};

/// Says how the plan of one run differs from that of another. Plans are known only further down.
pub type PlanChanges<'a> = &'a dyn Fn(&Member, &Member) -> Vec<Difference>;

#[derive(Debug, thiserror::Error)]
#[error("the baseline ran on {0} and the new run on {1}, so a difference would be no regression")]
pub struct OtherDevice(String, String);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Regression,
    NothingCompared,
    Undecided,
    NoRegression,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub v: u32,
    pub verdict: Gate,
    pub threshold_pct: f64,
    pub baselines: Vec<String>,
    pub new: String,
    pub comparisons: Vec<Compared>,
    /// The titles of results that no baseline has.
    pub added: Vec<String>,
    pub warnings: Vec<String>,
    pub environment: Vec<OnHosts>,
    pub plan: Vec<OnHosts>,
}

#[derive(Debug, Serialize)]
pub struct Compared {
    /// Null unless fleets are compared.
    pub host: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
    /// The median of the baselines' medians.
    pub base: Option<f64>,
    pub new: Option<f64>,
    /// Of the value, whichever direction is better.
    pub change_pct: Option<f64>,
    /// Half of the change's 90% interval.
    pub margin_pct: Option<f64>,
    /// The standard deviation between the baselines.
    pub drift_pct: Option<f64>,
    pub verdict: Call,
    pub repeats_needed: Option<u32>,
    /// Why it has its verdict without a change, or what to know beside the change.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct OnHosts {
    #[serde(flatten)]
    pub difference: Difference,
    pub hosts: Vec<String>,
}

/// One host's runs, the oldest first.
struct HostRuns<'a> {
    host: Option<String>,
    earlier: Vec<&'a Member>,
    /// Its new run, or why it has none.
    new: Result<&'a Member, String>,
}

/// A result in the baselines that have it, and in the new run.
struct Matched<'a> {
    earlier: Vec<&'a RunResult>,
    new: Option<&'a RunResult>,
    /// The last baseline ended well without this result, so its loss has been reported before.
    given_up: bool,
}

fn sides<'a>(baselines: &'a [Round], new: &'a Round) -> Vec<HostRuns<'a>> {
    let name = pairing(&baselines.iter().chain([new]).collect::<Vec<_>>());
    let mut in_order: Vec<&Round> = baselines.iter().collect();
    in_order.sort_by_cached_key(|round| round.started());
    let named = |round: &'a Round| round.members.iter().map(|it| (name(round, it), it)).collect::<Vec<_>>();
    let earlier = grouped(in_order.iter().flat_map(|round| named(round)));
    let mut now: HashMap<_, _> = named(new).into_iter().collect();
    // A host that the last baseline did not ask either has been retired.
    let last = in_order.last().into_iter();
    let asked: HashSet<_> = last.flat_map(|round| named(round)).map(|(host, _)| host).collect();
    let absent: HashMap<_, _> = new.absent.iter().map(|it| (Some(it.host.clone()), it.reason.clone())).collect();
    let mut all = Vec::new();
    for (host, earlier) in earlier {
        let left_out = || (new.fleet && asked.contains(&host)).then(|| "not among the new hosts".to_owned());
        let new = now.remove(&host).map(Ok).or_else(|| absent.get(&host).cloned().or_else(left_out).map(Err));
        all.extend(new.map(|new| HostRuns { host, earlier, new }));
    }
    let fresh = named(new).into_iter().filter(|(host, _)| now.contains_key(host));
    all.extend(fresh.map(|(host, member)| HostRuns { host, earlier: Vec::new(), new: Ok(member) }));
    all
}

impl<'a> HostRuns<'a> {
    fn matched(&self) -> Vec<Matched<'a>> {
        let new = self.new.iter().map(|member| (None, *member));
        let runs = new.chain(self.earlier.iter().enumerate().map(|(at, member)| (Some(at), *member)));
        let results = runs.flat_map(|(at, run)| run.summary.results.iter().map(move |it| (it.key(), (at, it))));
        let last = self.earlier.len().checked_sub(1).filter(|at| self.earlier[*at].summary.status == RunStatus::Ok);
        let one = |(_, found): (_, Vec<(Option<usize>, &'a RunResult)>)| Matched {
            earlier: found.iter().filter(|(at, _)| at.is_some()).map(|(_, result)| *result).collect(),
            new: found.iter().find(|(at, _)| at.is_none()).map(|(_, result)| *result),
            given_up: last.is_some() && !found.iter().any(|(at, result)| *at == last && result.median.is_some()),
        };
        grouped(results).into_iter().map(one).collect()
    }

    fn other_device(&self, matched: &[Matched]) -> Option<OtherDevice> {
        let clash = |it: &Matched| {
            let new = environment::model(it.new?)?;
            let old = it.earlier.iter().filter_map(|old| environment::model(old)).find(|old| *old != new)?;
            Some(OtherDevice(old.into(), new.into()))
        };
        let models =
            |run: &'a Member| run.summary.results.iter().filter_map(environment::model).collect::<BTreeSet<_>>();
        matched.iter().find_map(clash).or_else(|| {
            let (old, new) = (models(self.earlier.last()?), models(self.new.as_ref().ok()?));
            Some(OtherDevice((*old.first()?).into(), (*new.first()?).into())).filter(|_| old.is_disjoint(&new))
        })
    }

    fn warnings(&self, matched: &[Matched]) -> Vec<&'static str> {
        let Ok(new) = self.new else { return Vec::new() };
        let any = |holds: &dyn Fn(&RunResult, &RunResult) -> bool| {
            matched.iter().any(|it| it.new.is_some_and(|new| it.earlier.iter().any(|old| holds(old, new))))
        };
        let unfinished = |run: &&Member| matches!(run.summary.status, RunStatus::Running | RunStatus::Interrupted);
        let cases = [
            (self.earlier.is_empty(), "No baseline has this host, so its results are not judged."),
            (
                any(&|old, new| new.shared && !old.shared),
                "Only the new run was shared with another process on the GPU, which may be all of the change.",
            ),
            (
                any(&|old, new| old.shared && !new.shared),
                "Only a baseline was shared with another process on the GPU, which may hide a regression.",
            ),
            (
                any(&|old, new| old.verdict == Verdict::Verified && new.verdict == Verdict::Unverified),
                "Some results were verified in a baseline, and now have no oracle.",
            ),
            (
                any(&|old, new| old.verdict == Verdict::Wrong && new.verdict == Verdict::Wrong),
                "Some results are wrong on both sides.",
            ),
            (new.summary.status == RunStatus::Failed, "The new run failed by itself: see its report."),
            (unfinished(&new), "The new run is incomplete."),
            (self.earlier.iter().any(unfinished), "A baseline is incomplete."),
        ];
        cases.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
    }
}

impl Matched<'_> {
    /// Its row, if it gets one, and where both sides have numbers, what the statistics are to decide.
    fn row(&self, sides: &HostRuns, threshold: f64) -> Option<(Compared, Option<(Groups, f64)>)> {
        let lead = self.new.or(self.earlier.last().copied())?;
        let earlier: Vec<Vec<f64>> = self.earlier.iter().filter_map(|old| repeats_in(old, &lead.unit)).collect();
        let base = median(&earlier.iter().filter_map(|values| median(values)).collect::<Vec<_>>());
        let new = self.new.and_then(|new| new.median);
        let row = |verdict, reason: Option<String>| Compared {
            host: sides.host.clone(),
            subject: lead.into(),
            base,
            new,
            change_pct: base.zip(new).and_then(|(base, new)| change_pct(base, new)),
            margin_pct: None,
            drift_pct: None,
            verdict,
            repeats_needed: None,
            reason,
        };
        let settled = |verdict, reason: String| Some((row(verdict, Some(reason)), None));
        let why = |what: &str, why: Option<&String>| why.map_or(what.to_owned(), |why| format!("{what}: {why}"));
        let measured = self.earlier.iter().rfind(|old| old.median.is_some());
        let was_wrong = measured.is_none() && self.earlier.iter().any(|old| old.verdict == Verdict::Wrong);
        match (self.new, measured) {
            (Some(new), _) if new.verdict == Verdict::Wrong && !was_wrong => {
                settled(Call::Worse, why("turned wrong", new.reason.as_ref()))
            }
            // A figure that describes the device, such as the size of a cache, cannot regress.
            _ if lead.better.is_none() => None,
            (_, None) if new.is_some() && was_wrong => settled(Call::Better, "was wrong".into()),
            (_, None) => None,
            (now, Some(_)) if new.is_none() => {
                let cause = now.and_then(|now| now.reason.as_ref()).or(sides.new.as_ref().err());
                settled(Call::Worse, why("vanished", cause)).filter(|_| !self.given_up)
            }
            (_, Some(old)) if earlier.is_empty() => {
                settled(Call::Undecided, format!("its unit changed from {} to {}", old.unit, lead.unit))
            }
            (_, Some(old)) => {
                let values = repeats_in(lead, &lead.unit)?;
                let scale = Scale::of(lead.better, earlier.iter().chain([&values]));
                let earlier = earlier.iter().map(|values| scale.apply(values)).collect();
                let groups = Groups { earlier, new: scale.apply(&values) };
                Some((row(Call::Undecided, circumstances(old, lead)), Some((groups, scale.distance(threshold)))))
            }
        }
    }
}

fn circumstances(old: &RunResult, new: &RunResult) -> Option<String> {
    let mut notes: Vec<String> =
        environment::parameter_differences(old, new).iter().map(|it| format!("{} differs", it.what)).collect();
    notes.extend((new.shared && !old.shared).then(|| "shared".into()));
    notes.extend(new.flags.iter().filter(|flag| !old.flags.contains(flag)).map(|flag| flag.replace('_', " ")));
    (!notes.is_empty()).then(|| notes.join(", "))
}

fn drift_warning(baselines: usize) -> Option<String> {
    let known = if baselines == 1 { "unknown" } else { "barely known" };
    (baselines < GROUPS_TO_LEARN_DRIFT).then(|| {
        format!(
            "With {}, the drift from run to run is {known}, and may pass for a change. Give {GROUPS_TO_LEARN_DRIFT} or \
             more to allow for it.",
            counted(baselines, "baseline")
        )
    })
}

fn on_hosts(found: Vec<(Difference, Option<String>)>) -> Vec<OnHosts> {
    let merged = |(difference, hosts): (_, Vec<Option<String>>)| OnHosts {
        difference,
        hosts: hosts.into_iter().flatten().collect(),
    };
    grouped(found).into_iter().map(merged).collect()
}

/// `threshold` is the share by which a result must worsen to count.
pub fn compare(
    baselines: &[Round],
    new: &Round,
    threshold: f64,
    any_device: bool,
    plan_changes: PlanChanges,
) -> Result<Comparison, OtherDevice> {
    let (mut rows, mut open, mut places) = (Vec::new(), Vec::new(), Vec::new());
    let (mut added, mut warnings, mut environment, mut plan) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for sides in sides(baselines, new) {
        let matched = sides.matched();
        if let Some(refusal) = sides.other_device(&matched).filter(|_| !any_device) {
            return Err(refusal);
        }
        warnings.extend(sides.warnings(&matched).into_iter().map(|text| (text, sides.host.clone())));
        for (row, question) in matched.iter().filter_map(|it| it.row(&sides, threshold)) {
            places.extend(question.is_some().then_some(rows.len()));
            open.extend(question);
            rows.push(row);
        }
        let (Some(last), Ok(new)) = (sides.earlier.last(), &sides.new) else { continue };
        let fresh = matched.iter().filter(|it| it.earlier.iter().all(|old| old.verdict == Verdict::Unsupported));
        added.extend(fresh.filter_map(|it| it.new.filter(|new| new.median.is_some())).map(RunResult::title));
        let earlier: Vec<_> = sides.earlier.iter().map(|run| environment::facts(&run.summary, None)).collect();
        let here = |difference| (difference, sides.host.clone());
        environment
            .extend(environment::differences(&earlier, &environment::facts(&new.summary, None)).into_iter().map(here));
        plan.extend(plan_changes(last, new).into_iter().map(here));
    }
    for (at, change) in places.into_iter().zip(judge(&open)) {
        let row: &mut Compared = &mut rows[at];
        (row.verdict, row.repeats_needed) = (change.call, change.repeats_needed);
        (row.margin_pct, row.drift_pct) = (change.margin.map(|it| it * 100.0), change.between.map(|it| it * 100.0));
    }

    let any = |call| rows.iter().any(|row| row.verdict == call);
    let overlap = rows.iter().any(|row| row.base.is_some() && row.new.is_some()) || added.is_empty();
    let verdict = match () {
        _ if any(Call::Worse) && overlap => Gate::Regression,
        _ if open.is_empty() => Gate::NothingCompared,
        _ if any(Call::Undecided) => Gate::Undecided,
        _ => Gate::NoRegression,
    };
    let worded = |(text, hosts): (&str, Vec<Option<String>>)| match hosts.into_iter().flatten().collect::<Vec<_>>() {
        hosts if hosts.is_empty() => text.to_owned(),
        hosts => format!("{}: {text}", some_of(&hosts, ", ")),
    };
    Ok(Comparison {
        v: record::VERSION,
        verdict,
        threshold_pct: threshold * 100.0,
        baselines: baselines.iter().map(|round| round.name.clone()).collect(),
        new: new.name.clone(),
        comparisons: rows,
        added: unique(added),
        warnings: grouped(warnings).into_iter().map(worded).chain(drift_warning(baselines.len())).collect(),
        environment: on_hosts(environment),
        plan: on_hosts(plan),
    })
}

//! Pairs the new round with the earlier ones: first host by host, and then result by result.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::base::lists::grouped;
use crate::base::model::Verdict;
use crate::results::analysis::environment;
use crate::results::analysis::rounds::{Member, Round, pairing};
use crate::results::record::{RunResult, RunStatus};

#[derive(Debug, thiserror::Error)]
#[error("the baseline ran on {0} and the new run on {1}, so a difference would be no regression")]
pub struct OtherDevice(String, String);

/// One host's runs, the oldest first.
pub struct HostRuns<'a> {
    pub host: Option<String>,
    pub earlier: Vec<&'a Member>,
    /// The name of the round of each earlier run.
    pub names: Vec<&'a str>,
    /// Its new run, or why it has none.
    pub new: Result<&'a Member, String>,
}

/// A result in the baselines that have it, and in the new run.
pub struct Matched<'a> {
    /// Each with the index of its run among the host's earlier ones.
    pub earlier: Vec<(usize, &'a RunResult)>,
    pub new: Option<&'a RunResult>,
    /// The last baseline ended well without this result, so its loss has been reported before.
    pub given_up: bool,
}

pub fn by_host<'a>(baselines: &'a [Round], new: &'a Round) -> Vec<HostRuns<'a>> {
    let name = pairing(&baselines.iter().chain([new]).collect::<Vec<_>>());
    let mut in_order: Vec<&Round> = baselines.iter().collect();
    in_order.sort_by_cached_key(|round| round.started());
    let named = |round: &'a Round| round.members.iter().map(|it| (name(round, it), it)).collect::<Vec<_>>();
    let with_name = |round: &&'a Round| {
        named(round).into_iter().map(|(host, run)| (host, (round.name.as_str(), run))).collect::<Vec<_>>()
    };
    let earlier = grouped(in_order.iter().flat_map(with_name));
    let mut now: HashMap<_, _> = named(new).into_iter().collect();
    // A host that the last baseline did not ask either has been retired.
    let last = in_order.last().into_iter();
    let asked: HashSet<_> = last.flat_map(|round| named(round)).map(|(host, _)| host).collect();
    let absent: HashMap<_, _> = new.absent.iter().map(|it| (Some(it.host.clone()), it.reason.clone())).collect();
    let mut all = Vec::new();
    for (host, earlier) in earlier {
        let left_out = || (new.fleet && asked.contains(&host)).then(|| "not among the new hosts".to_owned());
        let new = now.remove(&host).map(Ok).or_else(|| absent.get(&host).cloned().or_else(left_out).map(Err));
        let (names, earlier) = earlier.into_iter().unzip();
        all.extend(new.map(|new| HostRuns { host, earlier, names, new }));
    }
    let fresh = named(new).into_iter().filter(|(host, _)| now.contains_key(host));
    all.extend(fresh.map(|(host, member)| HostRuns { host, earlier: Vec::new(), names: Vec::new(), new: Ok(member) }));
    all
}

impl<'a> HostRuns<'a> {
    pub fn matched(&self) -> Vec<Matched<'a>> {
        let new = self.new.iter().map(|member| (None, *member));
        let runs = new.chain(self.earlier.iter().enumerate().map(|(at, member)| (Some(at), *member)));
        let results = runs.flat_map(|(at, run)| run.summary.results.iter().map(move |it| (it.key(), (at, it))));
        let ended_well = |run: &Member| run.summary.status != RunStatus::Interrupted && !run.summary.failed_by_itself();
        let last = self.earlier.len().checked_sub(1).filter(|at| ended_well(self.earlier[*at]));
        let unsupported = self.new.as_ref().map(|run| run.summary.unsupported_metrics()).unwrap_or_default();
        let one = |(_, found): (_, Vec<(Option<usize>, &'a RunResult)>)| {
            let new = found.iter().find(|(at, _)| at.is_none()).map(|(_, result)| *result);
            let mut earlier: Vec<_> = found.iter().filter_map(|(at, result)| Some(((*at)?, *result))).collect();
            // Other work, such as another size, is compared only where there is nothing else.
            let same_work =
                |old: &RunResult| new.is_none_or(|new| environment::parameter_differences(old, new).is_empty());
            if earlier.iter().any(|(_, old)| same_work(old)) {
                earlier.retain(|(_, old)| same_work(old));
            }
            let (_, any) = found[0];
            let is_unsupported = unsupported.contains(&(&any.entry, &any.metric));
            Matched {
                earlier,
                new,
                given_up: last.is_some() && !is_unsupported && found.iter().all(|(at, _)| *at != last),
            }
        };
        grouped(results).into_iter().map(one).collect()
    }

    pub fn other_device(&self, matched: &[Matched]) -> Option<OtherDevice> {
        let clash = |it: &Matched| {
            let new = environment::model(it.new?)?;
            let old = it.earlier.iter().filter_map(|(_, old)| environment::model(old)).find(|old| *old != new)?;
            Some(OtherDevice(old.into(), new.into()))
        };
        let models =
            |run: &'a Member| run.summary.results.iter().filter_map(environment::model).collect::<BTreeSet<_>>();
        matched.iter().find_map(clash).or_else(|| {
            let (old, new) = (models(self.earlier.last()?), models(self.new.as_ref().ok()?));
            Some(OtherDevice((*old.first()?).into(), (*new.first()?).into())).filter(|_| old.is_disjoint(&new))
        })
    }

    pub fn warnings(&self, matched: &[Matched]) -> Vec<&'static str> {
        let Ok(new) = self.new else { return Vec::new() };
        let any = |holds: &dyn Fn(&RunResult, &RunResult) -> bool| {
            matched.iter().any(|it| it.new.is_some_and(|new| it.earlier.last().is_some_and(|(_, old)| holds(old, new))))
        };
        let unfinished = |run: &&Member| matches!(run.summary.status, RunStatus::Running | RunStatus::Interrupted);
        let cases = [
            (self.earlier.is_empty(), "No baseline has this host, so its results are not judged."),
            (
                self.earlier.iter().any(|old| old.identity() == new.identity()),
                "The baseline is the new run itself, so this shows nothing.",
            ),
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
            (new.summary.failed_by_itself() && !unfinished(&new), "The new run failed by itself: see its report."),
            (unfinished(&new), "The new run is incomplete."),
            (self.earlier.last().is_some_and(unfinished), "The last baseline is incomplete."),
        ];
        cases.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
    }
}

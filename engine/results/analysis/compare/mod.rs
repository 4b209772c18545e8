//! The regression gate: a new round against earlier ones, host by host and result by result.
//!
//! It works on repeats, never on launches, and all results of all hosts share one risk of a false alarm.

mod hosts;
mod row;

use std::collections::{BTreeSet, HashSet};

use camino::Utf8PathBuf;
use indexmap::IndexMap;
use serde::Serialize;

use self::hosts::HostRuns;
pub use self::hosts::OtherDevice;
pub use self::row::Compared;
use self::row::Question;
use super::environment::{self, Difference};
use super::rounds::{Member, Round};
use super::scale::change_pct;
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::Verdict;
use crate::base::stats::change::{Call, Change, GROUPS_TO_LEARN_DRIFT, judge};
use crate::base::units::counted;
use crate::results::record::{self, GateVerdict, RunResult};

/// The environment is compared with that of this many of the last runs before any drop.
const RECENT_RUNS: usize = 5;

/// Says how the plan of one run differs from that of another. It is passed in, as `plan` is a later layer.
pub type PlanChanges<'a> = &'a dyn Fn(&Member, &Member) -> Vec<Difference>;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub v: u32,
    pub verdict: GateVerdict,
    pub threshold_pct: f64,
    pub baselines: Vec<String>,
    pub new: String,
    pub comparisons: Vec<Compared>,
    /// The titles of results that no baseline has.
    pub added: Vec<String>,
    /// The baselines that lie far from the others in some result, and are left out of that result's level.
    pub odd: Vec<OddBaseline>,
    pub warnings: Vec<String>,
    /// The versions and files of the user's programs.
    pub programs: Vec<OnHosts>,
    pub environment: Vec<OnHosts>,
    pub plan: Vec<OnHosts>,
    /// The runs that set some result's level. Without them a later comparison could give another verdict.
    #[serde(skip)]
    pub references: BTreeSet<Utf8PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct OddBaseline {
    pub run: String,
    pub host: Option<String>,
    /// The result in which it lies the farthest from the level, and how far.
    pub title: String,
    pub change_pct: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct OnHosts {
    #[serde(flatten)]
    pub difference: Difference,
    pub hosts: Vec<String>,
}

/// `threshold` is the share by which a result must worsen to count.
pub fn compare(
    baselines: &[Round],
    new: &Round,
    threshold: f64,
    any_device: bool,
    plan_changes: PlanChanges,
) -> Result<Comparison, OtherDevice> {
    let hosts = hosts::by_host(baselines, new);
    let (mut rows, mut added, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (host, runs) in hosts.iter().enumerate() {
        let matched = runs.matched();
        if let Some(refusal) = runs.other_device(&matched).filter(|_| !any_device) {
            return Err(refusal);
        }
        warnings.extend(runs.warnings(&matched).into_iter().map(|text| (text, runs.host.clone())));
        rows.extend(
            matched.iter().filter_map(|it| row::row(it, runs, threshold)).map(|(row, question)| (host, row, question)),
        );
        let fresh = matched.iter().filter(|it| it.earlier.iter().all(|(_, old)| old.verdict == Verdict::Unsupported));
        let fresh = fresh.filter_map(|it| it.new.filter(|new| new.median.is_some() && !runs.earlier.is_empty()));
        added.extend(fresh.map(RunResult::title));
    }

    let changes =
        judge(&rows.iter().filter_map(|(.., question)| Some(question.as_ref()?.groups())).collect::<Vec<_>>());
    let mut used = UsedBaselines::default();
    let open = rows.iter_mut().filter_map(|(host, row, question)| Some((*host, row, question.as_ref()?)));
    for ((host, row, question), change) in open.zip(&changes) {
        row.answer(question, change, &hosts[host]);
        used.add(host, &hosts[host], row, question, change);
    }
    let rows: Vec<Compared> = rows.into_iter().map(|(_, row, _)| row).collect();

    let (mut programs, mut environment, mut plan) = (Vec::new(), Vec::new(), Vec::new());
    for (host, runs) in hosts.iter().enumerate() {
        let healthy = runs.earlier.iter().enumerate().filter(|(at, _)| !used.already_worse.contains(&(host, *at)));
        let mut recent: Vec<&Member> = healthy.rev().take(RECENT_RUNS).map(|(_, run)| *run).collect();
        recent.reverse();
        let (Some(last), Ok(new)) = (recent.last(), &runs.new) else { continue };
        let earlier: Vec<_> = recent.iter().map(|run| environment::facts(&run.summary, None)).collect();
        let here = |difference| (difference, runs.host.clone());
        environment
            .extend(environment::differences(&earlier, &environment::facts(&new.summary, None)).into_iter().map(here));
        let summaries: Vec<_> = recent.iter().map(|run| &run.summary).collect();
        programs.extend(super::program_changes::changes(&summaries, &new.summary).into_iter().map(here));
        plan.extend(plan_changes(last, new).into_iter().map(here));
    }

    let any = |call| rows.iter().any(|row| row.verdict == call);
    let overlap = rows.iter().any(|row| row.base.is_some() && row.new.is_some()) || added.is_empty();
    let verdict = match () {
        _ if baselines.is_empty() => GateVerdict::NoBaseline,
        _ if any(Call::Worse) && overlap => GateVerdict::Regression,
        _ if changes.is_empty() => GateVerdict::NothingCompared,
        _ if any(Call::Undecided) => GateVerdict::Undecided,
        _ => GateVerdict::NoRegression,
    };
    let worded = |(text, hosts): (&str, Vec<Option<String>>)| match hosts.into_iter().flatten().collect::<Vec<_>>() {
        hosts if hosts.is_empty() => text.to_owned(),
        hosts => format!("{}: {text}", some_of(&hosts, ", ")),
    };
    let warnings = grouped(warnings).into_iter().map(worded).chain(drift_warning(baselines.len()));
    used.odd.sort_keys();
    Ok(Comparison {
        v: record::VERSION,
        verdict,
        threshold_pct: threshold * 100.0,
        baselines: baselines.iter().map(|round| round.name.clone()).collect(),
        new: new.name.clone(),
        comparisons: rows,
        added: unique(added),
        odd: used.odd.into_values().collect(),
        warnings: warnings.filter(|_| !baselines.is_empty()).collect(),
        programs: on_hosts(programs),
        environment: on_hosts(environment),
        plan: on_hosts(plan),
        references: used.references,
    })
}

/// How each baseline was classified. A run's key is the index of its host, and its own index there.
#[derive(Default)]
struct UsedBaselines {
    references: BTreeSet<Utf8PathBuf>,
    odd: IndexMap<(usize, usize), OddBaseline>,
    /// The runs that were off the level in a result that is worse now, so that the cause came before them.
    already_worse: HashSet<(usize, usize)>,
}

impl UsedBaselines {
    fn add(&mut self, host: usize, runs: &HostRuns, row: &Compared, question: &Question, change: &Change) {
        let baseline = &change.baseline;
        self.references.extend(baseline.reference.iter().map(|at| runs.earlier[question.runs[*at].0].path.clone()));
        // The runs of a drop that still lasts are not odd: the row tells of them.
        let lasting = if row.verdict == Call::Worse { question.runs.len() - baseline.low_streak } else { usize::MAX };
        self.already_worse.extend(question.runs.iter().skip(lasting).map(|(run, _)| (host, *run)));
        for (run, median) in baseline.odd.iter().filter(|at| **at < lasting).map(|at| question.runs[*at]) {
            let change_pct = row.base.and_then(|base| change_pct(base, median));
            let size = |change: Option<f64>| change.map_or(f64::INFINITY, f64::abs);
            if self.odd.get(&(host, run)).is_none_or(|odd| size(odd.change_pct) < size(change_pct)) {
                let (name, title) = (runs.names[run].to_owned(), row.subject.title.clone());
                self.odd.insert((host, run), OddBaseline { run: name, host: runs.host.clone(), title, change_pct });
            }
        }
    }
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

//! Each result over many rounds, the rounds at which its level stepped, and what changed there.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::compare::PlanChanges;
use super::environment::{self, Difference};
use super::rounds::{Member, Round, Subject, pairing};
use super::scale::{Scale, change_pct, repeats_in};
use crate::base::lists::grouped;
use crate::base::model::{Finding, Verdict};
use crate::base::stats::change::Call;
use crate::base::stats::{level, median};
use crate::results::record::{self, Acceptance, RunResult};

/// The chance of showing a step anywhere in a history that has none. It can exceed the gate's, as a history fails nothing.
const FALSE_STEP: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct History {
    pub v: u32,
    /// The oldest first.
    pub runs: Vec<RunTime>,
    pub series: Vec<Trend>,
}

#[derive(Debug, Serialize)]
pub struct RunTime {
    pub run: String,
    pub started: Option<jiff::Timestamp>,
    pub accepted: Option<Acceptance>,
}

/// One result of one plan on one model of device, and in a history of fleets, on one host.
#[derive(Debug, Serialize)]
pub struct Trend {
    pub plan: String,
    pub host: Option<String>,
    pub device: Option<String>,
    pub backend: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub headline: bool,
    pub points: Vec<Point>,
    pub steps: Vec<LevelChange>,
}

#[derive(Debug, Serialize)]
pub struct Point {
    /// An index into the history's runs.
    pub at: usize,
    pub median: Option<f64>,
    pub ci: Option<[f64; 2]>,
    pub verdict: Verdict,
    pub shared: bool,
}

#[derive(Debug, Serialize)]
pub struct LevelChange {
    /// The first run at the new level.
    pub at: usize,
    pub run: String,
    pub from: f64,
    pub to: f64,
    pub change_pct: Option<f64>,
    /// Null for a figure that has no better or worse.
    pub verdict: Option<Call>,
    /// In the environment and the plan, since the run before.
    pub changes: Arc<[Difference]>,
}

type Occurrence<'a> = (usize, &'a Member, &'a RunResult);

/// What each pair of runs differs in, found once however many results step between them.
struct ChangeCache<'a> {
    plan_changes: PlanChanges<'a>,
    known: HashMap<(&'a camino::Utf8Path, &'a camino::Utf8Path), Arc<[Difference]>>,
}

impl<'a> ChangeCache<'a> {
    fn between(&mut self, old: &'a Member, new: &'a Member) -> Arc<[Difference]> {
        let facts = |run: &Member| {
            let mut facts = environment::facts(&run.summary, None);
            for kind in [Finding::SHARED_GPU, Finding::THROTTLED, Finding::CLOCK_STUCK_LOW] {
                let found = run.summary.findings.iter().any(|finding| finding.kind == kind);
                facts.insert(kind.replace('_', " "), if found { "yes" } else { "no" }.into());
            }
            facts
        };
        let find = || {
            let planned = (self.plan_changes)(old, new).into_iter();
            let planned = planned.map(|it| Difference { what: format!("plan: {}", it.what), ..it });
            let programs = super::program_changes::changes(&[&old.summary], &new.summary).into_iter();
            programs.chain(environment::differences(&[facts(old)], &facts(new))).chain(planned).collect()
        };
        self.known.entry((&old.path, &new.path)).or_insert_with(find).clone()
    }
}

/// `rounds` are in order of time. `wanted` chooses among their results, and a step is at least `threshold`, a share.
pub fn history<'a>(
    rounds: &'a [Round],
    wanted: &dyn Fn(&RunResult) -> bool,
    threshold: f64,
    plan_changes: PlanChanges<'a>,
) -> History {
    let name = pairing(&rounds.iter().collect::<Vec<_>>());
    let members = rounds.iter().enumerate().flat_map(|(at, round)| round.members.iter().map(move |it| (at, round, it)));
    let occurrences = members.flat_map(|(at, round, member)| {
        let host = name(round, member);
        member.summary.results.iter().filter(|it| it.verdict != Verdict::Unsupported && wanted(it)).map(move |it| {
            ((host.clone(), &member.summary.plan, environment::model(it), &it.backend, it.key()), (at, member, it))
        })
    });
    let all = grouped(occurrences);
    let risk = FALSE_STEP / all.len().max(1) as f64;
    let mut causes = ChangeCache { plan_changes, known: HashMap::new() };
    let mut series = Vec::new();
    for ((host, plan, device, backend, _), seen) in all {
        let latest = seen[seen.len() - 1].2;
        let repeats = |it: &Occurrence| repeats_in(it.2, &latest.unit);
        let (measured, groups): (Vec<&Occurrence>, Vec<Vec<f64>>) =
            seen.iter().filter_map(|it| Some((it, repeats(it)?))).unzip();
        let scale = Scale::of(latest.better, &groups);
        let scaled: Vec<Vec<f64>> = groups.iter().map(|values| scale.apply(values)).collect();
        let found = level::steps(&scaled, scale.distance(threshold), risk);
        let edges: Vec<usize> = [0].into_iter().chain(found.iter().map(|it| it.at)).chain([groups.len()]).collect();
        let level = |from: usize, to: usize| {
            median(&groups[from..to].iter().filter_map(|values| median(values)).collect::<Vec<_>>()).unwrap_or(0.0)
        };
        let step = |(step, edge): (&level::Shift, &[usize])| {
            let ((_, before, _), (at, after, _)) = (*measured[step.at - 1], *measured[step.at]);
            let (from, to) = (level(edge[0], edge[1]), level(edge[1], edge[2]));
            LevelChange {
                at,
                run: rounds[at].name.clone(),
                from,
                to,
                change_pct: change_pct(from, to),
                verdict: latest.better.map(|_| if step.to > step.from { Call::Better } else { Call::Worse }),
                changes: causes.between(before, after),
            }
        };
        let point = |it: &Occurrence| Point {
            at: it.0,
            median: repeats(it).and_then(|values| median(&values)),
            ci: it.2.ci.filter(|_| it.2.unit == latest.unit),
            verdict: it.2.verdict,
            shared: it.2.shared,
        };
        series.push(Trend {
            plan: plan.clone(),
            host,
            device: device.map(str::to_owned),
            backend: backend.clone(),
            subject: latest.into(),
            headline: latest.headline,
            points: seen.iter().map(point).collect(),
            steps: found.iter().zip(edges.windows(3)).map(step).collect(),
        });
    }
    let runs = rounds
        .iter()
        .map(|round| RunTime {
            run: round.name.clone(),
            started: round.started(),
            accepted: round.members.iter().find_map(|run| run.accepted.clone()),
        })
        .collect();
    History { v: record::VERSION, runs, series }
}

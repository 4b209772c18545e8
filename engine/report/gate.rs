//! A plan's gate: judges a finished run against the plan's earlier runs beside it, and stores the verdict with the run.

use std::collections::{BTreeSet, HashMap, HashSet};

use camino::{Utf8Path, Utf8PathBuf};

use super::comparison::{self, plan_changes};
use super::document::{arrow, changed};
use crate::base::lists::grouped;
use crate::base::model::Gate;
use crate::base::stats::change::Call;
use crate::probes;
use crate::results::analysis::baselines::{self, OtherDevices};
use crate::results::analysis::compare::{Compared, Comparison, compare};
use crate::results::analysis::rounds::{Member, Round, Rounds, Subject};
use crate::results::record::{
    self, Acceptance, Baseline, GateRecord, GateVerdict, ResultKey, RunStatus, Summary, WorseResult,
};
use crate::results::store;

/// Writes `gate.json` for the run in `dir`. The run of one host of a fleet is judged against that host's earlier runs.
pub(super) fn judge(dir: &Utf8Path, gate: Gate, summary: &Summary) -> Result<(), store::Error> {
    let dir = &dir.canonicalize_utf8().unwrap_or_else(|_| dir.to_owned());
    let parent = dir.parent().unwrap_or(dir);
    let host = dir.file_name().filter(|_| parent.join(record::HOSTS_FILE).is_file());
    let folder = if host.is_some() { parent.parent().unwrap_or(parent) } else { parent };
    let name = host.or(summary.about.host.as_deref()).unwrap_or_default().to_owned();
    let member = Member { host: name, path: dir.clone(), summary: summary.clone(), accepted: None };
    let (name, path) = (summary.run_id.clone(), dir.clone());
    let new = Round { name, path, fleet: host.is_some(), named: true, members: vec![member], absent: Vec::new() };

    let mut earlier =
        baselines::choose(Rounds::of_host(folder, host, probes::registry())?.list, &new, OtherDevices::LeftOut);
    keep_what_was_tried(&mut earlier, summary);
    let Some(comparison) = against(&earlier, &new, gate) else { return Ok(()) };
    let worse = comparison::largest_first(&comparison, Call::Worse).into_iter().map(|row| WorseResult {
        title: row.subject.title.clone(),
        unit: row.subject.unit.clone(),
        base: row.base,
        new: row.new,
        change_pct: row.change_pct,
        reason: row.reason.clone(),
    });
    let level = |row: &Compared| {
        let Subject { entry, metric, case, condition, .. } = row.subject.clone();
        Some((
            ResultKey { entry, metric, case, condition },
            Baseline { median: row.base?, change_pct: row.change_pct, is_better: row.verdict == Call::Better },
        ))
    };
    let record = GateRecord {
        levels: comparison.comparisons.iter().filter_map(level).collect(),
        verdict: comparison.verdict,
        threshold_pct: gate.threshold_pct,
        baselines: earlier.len(),
        text: match has_numbers(summary) {
            false if comparison.verdict != GateVerdict::Regression => "nothing was measured".into(),
            _ => comparison::clause(&comparison),
        },
        worse: worse.collect(),
        suspect: comparison.comparisons.iter().filter(|it| it.is_suspect).map(|it| it.subject.title.clone()).collect(),
        changes: (comparison.programs.iter().map(|it| changed(&it.difference)))
            .chain(comparison.environment.iter().chain(&comparison.plan).map(|it| arrow(&it.difference)))
            .collect(),
        record_bytes: summary.about.record_bytes,
    };
    store::write_json(&dir.join(record::GATE_FILE), &record)
}

fn has_numbers(summary: &Summary) -> bool {
    summary.results.iter().any(|result| result.median.is_some())
}

/// A result that the plan no longer asks for has not vanished, as after an edit, `--set` or `--only`. One that the new
/// run tried and found unsupported has.
fn keep_what_was_tried(earlier: &mut [Round], new: &Summary) {
    let params: HashMap<_, _> = new.results.iter().map(|result| (result.key(), &result.params)).collect();
    let unsupported = new.unsupported_metrics();
    for run in earlier.iter_mut().flat_map(|round| &mut round.members) {
        run.summary.results.retain(|old| {
            params.get(&old.key()) == Some(&&old.params) || unsupported.contains(&(&old.entry, &old.metric))
        });
    }
}

/// The baselines are on the same device already, so the comparison is never refused.
fn against(earlier: &[Round], new: &Round, gate: Gate) -> Option<Comparison> {
    compare(earlier, new, gate.threshold_pct / 100.0, true, &plan_changes).ok()
}

/// The runs without which a plan's next run would be judged otherwise. In a fleet, a path is that of one host's run.
#[derive(Debug, Default)]
pub struct NeededRuns {
    /// Those that set some result's level, and the accepted ones.
    pub baselines: BTreeSet<Utf8PathBuf>,
    /// The latest ones, from whose summaries the gate learns the noise, and sees a slide or a lasting rise.
    pub recent: BTreeSet<Utf8PathBuf>,
}

/// The least number of latest runs that are needed: more than a slide or a lasting rise takes to show.
const RECENT_RUNS: usize = 10;
/// A result needs its baselines until this many runs have gone without it, as after `--only` or `--set`.
const RUNS_TO_RETIRE: usize = 30;

/// `rounds` are those of one plan. As in [`judge`], each host and each device stands alone.
pub fn needed_runs<'a>(rounds: impl Iterator<Item = &'a Round>, gate: Gate) -> NeededRuns {
    let alone = |(round, run): (&Round, &Member)| {
        let devices = run.summary.about.devices.iter().map(|it| (it.backend, it.name.clone(), it.uuid.clone()));
        let (name, path, members) = (round.name.clone(), run.path.clone(), vec![run.clone()]);
        let alone = Round { name, path, fleet: round.fleet, named: false, members, absent: Vec::new() };
        ((round.fleet.then(|| run.host.clone()), devices.collect::<Vec<_>>()), alone)
    };
    let runs = rounds.flat_map(|round| round.members.iter().map(move |run| (round, run)));
    let mut needed = NeededRuns::default();
    for (_, mut own) in grouped(runs.map(alone)) {
        own.sort_by_cached_key(Round::started);
        needed.baselines.extend(own.iter().filter(|run| run.is_accepted()).map(|run| run.path.clone()));
        for next in next_runs(&own) {
            needed.add(&baselines::choose(own.clone(), &next, OtherDevices::LeftOut), &next, gate);
        }
    }
    needed
}

/// What the next run may look like: a copy of the latest run, and of each earlier one that has a result which the later
/// ones lack, as after `--only`. Each copy has no id, so that its original counts as a baseline.
fn next_runs(own: &[Round]) -> Vec<Round> {
    let mut seen = HashSet::new();
    let mut adds_a_result = |run: &Round| {
        let known = seen.len();
        let measured = run.members[0].summary.results.iter().filter(|result| result.median.is_some());
        seen.extend(measured.map(|result| (result.key(), result.params.clone())));
        seen.len() > known
    };
    let stand_in = |run: &Round| {
        let mut next = Round { name: String::new(), named: true, ..run.clone() };
        let member = &mut next.members[0];
        (member.summary.run_id, member.summary.started, member.accepted) = (String::new(), None, None);
        next
    };
    let measured = own.iter().rev().filter(|run| has_numbers(&run.members[0].summary));
    measured.take(RUNS_TO_RETIRE).filter(|run| adds_a_result(run)).map(stand_in).collect()
}

impl NeededRuns {
    fn add(&mut self, earlier: &[Round], next: &Round, gate: Gate) {
        let worse = |comparison: Comparison| {
            let rows = comparison.comparisons.into_iter().filter(|row| row.verdict == Call::Worse);
            rows.map(|row| row.subject.title).collect::<BTreeSet<_>>()
        };
        let Some(whole) = against(earlier, next, gate) else { return };
        self.baselines.extend(whole.references.iter().cloned());
        let worse_now = worse(whole);
        // With fewer runs the noise is less well known, so a small regression may need more of them to stay red.
        let stays_red = |first_recent: usize| {
            let kept = earlier.iter().enumerate();
            let kept = kept.filter(|(at, run)| *at >= first_recent || self.baselines.contains(&run.path));
            let kept: Vec<Round> = kept.map(|(_, run)| run.clone()).collect();
            against(&kept, next, gate).is_some_and(|thinner| worse(thinner).is_superset(&worse_now))
        };
        let mut count = RECENT_RUNS;
        while count < earlier.len() && !worse_now.is_empty() && !stays_red(earlier.len() - count) {
            count *= 2;
        }
        self.recent.extend(earlier.iter().rev().take(count).map(|run| run.path.clone()));
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("{0} cannot be accepted, as {1}")]
    Refused(Utf8PathBuf, &'static str),
}

/// Records that the level of the run or fleet in `dir` is the intended one. Gives the run.
pub fn accept(dir: &Utf8Path, note: Option<String>) -> Result<Round, AcceptError> {
    let refused = |why| Err(AcceptError::Refused(dir.to_owned(), why));
    let mut rounds = Rounds::read(&[dir.to_owned()], probes::registry())?.list;
    let Some(round) = rounds.pop().filter(|round| round.named) else {
        return refused("it holds several runs; name one, such as its latest");
    };
    let summaries = || round.members.iter().map(|run| &run.summary);
    if !dir.is_dir() {
        return refused("it is a file; name the run's directory");
    } else if summaries().any(|run| matches!(run.status, RunStatus::Running | RunStatus::Interrupted)) {
        return refused("it has not finished; wait for it, or resume it first");
    } else if !summaries().any(has_numbers) {
        return refused("it has no number to be a baseline");
    }
    let acceptance = Acceptance { v: record::VERSION, accepted: jiff::Timestamp::now(), note };
    store::write_json(&dir.join(record::ACCEPTED_FILE), &acceptance)?;
    Ok(round)
}

//! A plan's gate: judges a finished run against the plan's earlier runs beside it, and stores the verdict with the run.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::comparison::{self, plan_changes};
use super::document::arrow;
use crate::base::lists::grouped;
use crate::base::model::{Gate, Plan};
use crate::base::stats::change::Call;
use crate::probes;
use crate::results::analysis::baselines::{self, OtherDevices};
use crate::results::analysis::compare::{Comparison, compare};
use crate::results::analysis::rounds::{Member, Round, Rounds};
use crate::results::record::{self, Acceptance, GateRecord, RunStatus, Summary, WorseResult};
use crate::results::store;

/// Writes `gate.json` for the run in `dir`. The run of one host of a fleet is judged against that host's earlier runs.
pub(super) fn judge(dir: &Utf8Path, plan: &Plan, gate: Gate, summary: &Summary) -> Result<(), store::Error> {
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
    // An entry that was taken out of the plan, or left out by --only, has not vanished.
    for run in earlier.iter_mut().flat_map(|round| &mut round.members) {
        run.summary.results.retain(|result| is_planned(plan, result));
    }
    let Some(comparison) = against(&earlier, &new, gate) else { return Ok(()) };
    let worse = comparison::largest_first(&comparison, Call::Worse).into_iter().map(|row| WorseResult {
        title: row.subject.title.clone(),
        unit: row.subject.unit.clone(),
        base: row.base,
        new: row.new,
        change_pct: row.change_pct,
        reason: row.reason.clone(),
    });
    let record = GateRecord {
        verdict: comparison.verdict,
        threshold_pct: gate.threshold_pct,
        baselines: earlier.len(),
        text: comparison::clause(&comparison),
        worse: worse.collect(),
        changes: comparison.environment.iter().chain(&comparison.plan).map(|it| arrow(&it.difference)).collect(),
        record_bytes: summary.about.record_bytes,
    };
    store::write_json(&dir.join(record::GATE_FILE), &record)
}

fn is_planned(plan: &Plan, result: &record::RunResult) -> bool {
    plan.entries.iter().any(|entry| entry.id == result.entry && entry.under.contains(&result.condition))
}

/// The baselines are on the same device already, so the comparison is never refused.
fn against(earlier: &[Round], new: &Round, gate: Gate) -> Option<Comparison> {
    compare(earlier, new, gate.threshold_pct / 100.0, true, &plan_changes).ok()
}

/// The paths of the runs among `rounds` without which the next run of some plan on some device would be judged
/// otherwise: those that set a result's level, the last one that was accepted, and the latest. In a fleet, the path is
/// that of one host's run.
#[allow(dead_code)]
pub fn needed_runs(rounds: &[Round], gate: Gate) -> BTreeSet<Utf8PathBuf> {
    let lineage = |round: &Round| {
        let devices = round.members.iter().filter(|_| !round.fleet).flat_map(|run| &run.summary.about.devices);
        let devices: Vec<_> =
            devices.map(|device| (device.backend, device.name.clone(), device.uuid.clone())).collect();
        (round.plan().map(str::to_owned), round.fleet, devices)
    };
    let mut needed = BTreeSet::new();
    for (_, mut own) in grouped(rounds.iter().map(|round| (lineage(round), round.clone()))) {
        own.sort_by_cached_key(Round::started);
        // The next run is stood in for by one with every result of the latest finished runs, under another id.
        let is_finished = |run: &&Member| matches!(run.summary.status, RunStatus::Ok | RunStatus::Failed);
        let finished = own.iter().rev().flat_map(|round| &round.members).filter(is_finished);
        let hosts = grouped(finished.map(|run| (own[0].fleet.then_some(&run.host), run)));
        let members = hosts.into_iter().map(|(_, runs)| {
            needed.insert(runs[0].path.clone());
            needed.extend(runs.iter().find(|run| run.accepted.is_some()).map(|run| run.path.clone()));
            let results = grouped(runs.iter().take(10).flat_map(|run| &run.summary.results).map(|it| (it.key(), it)));
            let results =
                results.into_iter().filter_map(|(_, all)| all.into_iter().find(|it| it.median.is_some()).cloned());
            let summary =
                Summary { run_id: String::new(), started: None, results: results.collect(), ..runs[0].summary.clone() };
            Member { host: runs[0].host.clone(), path: Utf8PathBuf::new(), summary, accepted: None }
        });
        let (name, path) = Default::default();
        let next =
            Round { name, path, fleet: own[0].fleet, named: true, members: members.collect(), absent: Vec::new() };
        let earlier = baselines::choose(own, &next, OtherDevices::LeftOut);
        needed.extend(against(&earlier, &next, gate).into_iter().flat_map(|comparison| comparison.references));
    }
    needed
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
    } else if summaries().flat_map(|run| &run.results).all(|result| result.median.is_none()) {
        return refused("it has no number to be a baseline");
    }
    let acceptance = Acceptance { v: record::VERSION, accepted: jiff::Timestamp::now(), note };
    store::write_json(&dir.join(record::ACCEPTED_FILE), &acceptance)?;
    Ok(round)
}

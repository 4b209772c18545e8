//! `keep` and `prune`: thins a folder's old runs down to their summaries and reports, and removes older ones.
//!
//! [`decide`] only reads, and [`Decision::apply`] carries one decision out. Whatever is in doubt is left alone.

mod delete;
mod found;

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;

use self::found::{Found, RunFolder};
use crate::base::lists::grouped;
use crate::base::model::{Gate, Keep, Plan};
use crate::probes;
use crate::report::gate::{NeededRuns, needed_runs};
use crate::results::analysis::rounds::Rounds;

/// Which runs to look at, and by which ages.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// Only the runs of the plan of this name.
    pub plan: Option<&'a str>,
    /// By default, the `keep` of each plan's newest run.
    pub keep: Option<Keep>,
    /// By default, the gate of each plan's newest run.
    pub gate: Option<Gate>,
}

/// Why a run that is old enough is not pruned.
#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
pub enum Reason {
    #[strum(to_string = "it is running")]
    Running,
    #[strum(to_string = "it is its plan's newest run")]
    Newest,
    #[strum(to_string = "a link points at it")]
    Linked,
    #[strum(to_string = "it was accepted")]
    Accepted,
    #[strum(to_string = "the gate needs it")]
    Baseline,
    #[strum(to_string = "it can be resumed")]
    Unfinished,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Thin,
    Remove,
    Keep(Reason),
}

/// What becomes of one run, or one fleet, that is past an age.
pub struct Decision {
    pub action: Action,
    run: Found,
    /// The run directories to thin: its own, or those of its hosts.
    to_thin: Vec<Utf8PathBuf>,
}

pub struct Decisions {
    /// For each plan, the oldest first.
    pub list: Vec<Decision>,
    /// How many runs were looked at, whatever their age.
    pub runs: usize,
    /// The plans of which nothing is pruned, as they have no `keep`.
    pub plans_without_keep: Vec<String>,
}

/// What a decision came to.
#[derive(Debug, Default)]
pub struct Pruned {
    pub freed_bytes: u64,
    /// A removed run's folder stays, since it holds files that echolock did not write.
    pub folder_stays: bool,
}

pub fn decide(folder: &Utf8Path, request: Request) -> Result<Decisions, String> {
    let folder = &folder.canonicalize_utf8().map_err(|error| format!("cannot read {folder}: {error}"))?;
    let (mut runs, linked) = found::scan(folder).map_err(|error| format!("cannot read {folder}: {error}"))?;
    runs.retain(|run| request.plan.is_none_or(|plan| plan == run.plan_name));
    runs.sort_by_key(|run| run.started);

    let mut decisions = Decisions { list: Vec::new(), runs: runs.len(), plans_without_keep: Vec::new() };
    let mut rounds = None;
    for (name, mut runs) in grouped(runs.into_iter().map(|run| (run.plan_name.clone(), run))) {
        let newest: Option<Plan> = runs.iter().rev().find_map(|run| run.plan.clone());
        let Some(keep) = request.keep.or(newest.as_ref().and_then(|plan| plan.keep)) else {
            decisions.plans_without_keep.push(name);
            continue;
        };
        let mut needed = NeededRuns::default();
        if let Some(gate) = request.gate.or(newest.as_ref().and_then(|plan| plan.gate)) {
            let all = rounds.get_or_insert_with(|| Rounds::in_folder(folder, probes::registry()));
            let all = &all.as_ref().map_err(|error| format!("cannot tell which runs the gate needs: {error}"))?.list;
            needed = needed_runs(all.iter().filter(|round| round.plan() == Some(&name)), gate);
        }
        // A run that has lost its manifest no longer says which reports it wrote.
        runs.iter_mut().filter(|run| run.plan.is_none()).for_each(|run| run.plan = newest.clone());
        let newest = runs.last().map(|run| run.path.clone()).unwrap_or_default();
        let rules = Rules { keep, now: Timestamp::now(), newest, linked: &linked, needed };
        decisions.list.extend(runs.into_iter().filter_map(|run| rules.decide(run)));
    }
    Ok(decisions)
}

/// What decides for the runs of one plan.
struct Rules<'a> {
    keep: Keep,
    now: Timestamp,
    newest: Utf8PathBuf,
    linked: &'a BTreeSet<Utf8PathBuf>,
    needed: NeededRuns,
}

impl Rules<'_> {
    /// `None` for a run that is too young, or as thin as its age asks.
    fn decide(&self, run: Found) -> Option<Decision> {
        let age_s = self.now.duration_since(run.started).as_secs_f64();
        let is_past = |limit_s: Option<f64>| limit_s.is_some_and(|limit_s| age_s > limit_s);
        let is_removable = is_past(self.keep.runs_s);
        let with_records: Vec<&RunFolder> = run.folders.iter().filter(|folder| folder.has_records()).collect();
        if !is_removable && (!is_past(self.keep.records_s) || with_records.is_empty()) {
            return None;
        }
        let to_thin = with_records.iter().filter(|folder| self.spares(folder).is_none());
        let to_thin: Vec<_> = to_thin.map(|folder| folder.path.clone()).collect();
        let is_needed = |folder: &RunFolder| {
            self.spares(folder).is_some_and(|why| why != Reason::Unfinished)
                || self.needed.recent.contains(&folder.path)
        };
        let action = match self.spares_whole(&run) {
            Some(reason) => Action::Keep(reason),
            None if is_removable && !run.folders.iter().any(is_needed) => Action::Remove,
            None if !to_thin.is_empty() && is_past(self.keep.records_s) => Action::Thin,
            None => Action::Keep(run.folders.iter().find_map(|folder| self.spares(folder)).unwrap_or(Reason::Baseline)),
        };
        Some(Decision { action, run, to_thin })
    }

    fn spares_whole(&self, run: &Found) -> Option<Reason> {
        match () {
            _ if run.lock().is_err() => Some(Reason::Running),
            _ if run.path == self.newest => Some(Reason::Newest),
            _ if self.linked.iter().any(|target| target.starts_with(&run.path)) => Some(Reason::Linked),
            _ if found::is_accepted(&run.path) => Some(Reason::Accepted),
            _ => None,
        }
    }

    /// Why a run directory keeps its records. The hosts of a fleet may differ in this.
    fn spares(&self, folder: &RunFolder) -> Option<Reason> {
        match () {
            _ if found::is_accepted(&folder.path) => Some(Reason::Accepted),
            _ if self.needed.baselines.contains(&folder.path) => Some(Reason::Baseline),
            _ if !folder.is_finished => Some(Reason::Unfinished),
            _ => None,
        }
    }
}

impl Decision {
    /// The run's id, which is its folder's name.
    pub fn name(&self) -> &str {
        self.run.path.file_name().unwrap_or_default()
    }

    /// With `dry_run` it only counts. After an error or a crash the run can still be read, and the next call goes on.
    pub fn apply(&self, dry_run: bool) -> Result<Pruned, String> {
        // Nothing can resume the run meanwhile.
        let lock = || self.run.lock().map_err(|_| "another echolock is using it".to_owned());
        match self.action {
            Action::Keep(_) => Ok(Pruned::default()),
            Action::Remove => lock().and_then(|_lock| delete::remove(&self.run, dry_run)),
            Action::Thin => {
                let _lock = lock()?;
                let each: Vec<_> = self.to_thin.iter().map(|dir| delete::thin(dir, dry_run)).collect();
                Ok(Pruned { freed_bytes: each.into_iter().sum::<Result<u64, _>>()?, folder_stays: false })
            }
        }
    }
}

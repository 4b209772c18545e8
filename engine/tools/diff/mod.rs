//! Compares plans: two files, or all that have changed since a git revision. `plan::diff` says what the changes mean.

mod changed_plans;
mod folder;
mod git;
mod scripts;

use std::io;

use camino::Utf8Path;

pub use changed_plans::since_revision;
pub use folder::plans_in;

use crate::base::model::Plan;
use crate::base::sys::mapped;
use crate::plan::{self, Change, Diagnostics, Loader, Options};
use crate::run::plan_file::{self, Checked, Warning};
use scripts::Side;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NoSuchPlan(#[from] plan_file::NotFound),
    #[error("{0}")]
    InvalidPlans(Diagnostics),
    /// The repository, the revision or a path is not what it should be.
    #[error("{0}")]
    BadInput(String),
    #[error("cannot run git: {0}; install it, or give two files")]
    NoGit(io::Error),
}

pub struct PlanChanges {
    /// The plan's path, as it is shown.
    pub plan: String,
    pub changes: Vec<Change>,
    /// About the new version.
    pub warnings: Vec<Warning>,
}

/// The changes between two plans, each a file or the name of a built-in one. If either is invalid, the error has the
/// faults of both.
pub fn two_plans(old: &Utf8Path, new: &Utf8Path, loader: &dyn Loader) -> Result<PlanChanges, Error> {
    let (old_path, new_path) = (plan_file::locate(old)?, plan_file::locate(new)?);
    match (load(&old_path, loader), load(&new_path, loader)) {
        (Ok(before), Ok(after)) => {
            let sides =
                [(&old_path, &before), (&new_path, &after)].map(|(path, it)| Side { path, plan: &it.plan, loader });
            // An old plan is often a copy in another folder, without its scripts. So those are not called new.
            let differ = |paths: [&Utf8Path; 2]| match paths.map(|path| mapped::map(path.as_std_path())) {
                [Ok(old), Ok(new)] => paths[0] != paths[1] && *old != *new,
                [old, _] => old.is_ok(),
            };
            let of_scripts = scripts::changes(sides.each_ref(), &differ);
            let changes = changes([Some((&old_path, before.plan)), Some((&new_path, after.plan))], of_scripts);
            Ok(PlanChanges { plan: new.to_string(), changes, warnings: after.warnings })
        }
        (old, new) => {
            let mut faults: Vec<_> = [old, new].into_iter().filter_map(Result::err).flat_map(|found| found.0).collect();
            faults.sort();
            faults.dedup();
            Err(Error::InvalidPlans(Diagnostics(faults)))
        }
    }
}

fn load(path: &Utf8Path, loader: &dyn Loader) -> Result<Checked, Diagnostics> {
    plan_file::check_with(path, &Options { portable: true, ..Options::default() }, loader)
}

/// `sides` are the old plan and the new. A plan with no name is named after its file, unless neither has a name:
/// different file names alone are not a change.
fn changes(mut sides: [Option<(&Utf8Path, Plan)>; 2], of_scripts: Vec<Change>) -> Vec<Change> {
    if !sides.iter().all(|side| side.as_ref().is_some_and(|(_, plan)| plan.name.is_empty())) {
        for (path, plan) in sides.iter_mut().flatten().filter(|(_, plan)| plan.name.is_empty()) {
            plan.name = plan::stem(path).unwrap_or_default().to_owned();
        }
    }
    let [old, new] = sides.each_ref().map(|side| side.as_ref().map(|(_, plan)| plan));
    let mut changes = plan::diff(old, new);
    let cost = changes.iter().position(|change| change.effect == Some(plan::Effect::Cost)).unwrap_or(changes.len());
    changes.splice(cost..cost, of_scripts);
    changes
}

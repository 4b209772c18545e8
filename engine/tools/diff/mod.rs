//! Compares plans: two files, or all that have changed since a git revision. `plan::diff` says what the changes mean.

mod changed_plans;
mod git;

use std::io;

use camino::Utf8Path;

pub use changed_plans::since_revision;

use crate::base::model::Plan;
use crate::plan::{self, Change, Diagnostics, Loader, Options};
use crate::run::plan_file;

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
}

/// The changes between two plans, each a file or the name of a built-in one. If either is invalid, the error has the
/// faults of both.
pub fn two_plans(old: &Utf8Path, new: &Utf8Path, loader: &dyn Loader) -> Result<Vec<Change>, Error> {
    let (old_path, new_path) = (plan_file::locate(old)?, plan_file::locate(new)?);
    match (load(&old_path, loader), load(&new_path, loader)) {
        (Ok(old), Ok(new)) => Ok(changes([Some((&old_path, old)), Some((&new_path, new))])),
        (old, new) => {
            let mut faults: Vec<_> = [old, new].into_iter().filter_map(Result::err).flat_map(|found| found.0).collect();
            faults.sort();
            faults.dedup();
            Err(Error::InvalidPlans(Diagnostics(faults)))
        }
    }
}

fn load(path: &Utf8Path, loader: &dyn Loader) -> Result<Plan, Diagnostics> {
    plan_file::load(path, &Options { portable: true, ..Options::default() }, loader)
}

/// `sides` are the old plan and the new. A plan with no name is named after its file, unless neither has a name:
/// different file names alone are not a change.
fn changes(mut sides: [Option<(&Utf8Path, Plan)>; 2]) -> Vec<Change> {
    if !sides.iter().all(|side| side.as_ref().is_some_and(|(_, plan)| plan.name.is_empty())) {
        for (path, plan) in sides.iter_mut().flatten().filter(|(_, plan)| plan.name.is_empty()) {
            plan.name = plan::stem(path).unwrap_or_default().to_owned();
        }
    }
    let [old, new] = sides.each_ref().map(|side| side.as_ref().map(|(_, plan)| plan));
    plan::diff(old, new)
}

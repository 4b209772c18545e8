//! `diff`: what a change to a plan means, between two files or since a git revision.

mod git;
mod render;
mod touched;

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, Outcome};
use super::{output, plan_file};
use crate::base::model::Plan;
use crate::plan::{self, Change, Diagnostics, Loader, Options};

#[derive(clap::Args)]
#[command(override_usage = "echolock diff [OPTIONS] OLD NEW\n       echolock diff [OPTIONS] --git REV [PATH]...")]
pub struct Args {
    /// Two plans; or with --git, files and folders to which the comparison is limited
    #[arg(value_name = "PATH")]
    paths: Vec<Utf8PathBuf>,
    /// Compare the working tree with this revision, for every plan that a changed file touches
    #[arg(long, value_name = "REV")]
    git: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with 1 if anything has changed
    #[arg(long)]
    exit_code: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Markdown,
    Json,
}

/// One plan's changes.
struct Compared {
    plan: String,
    changes: Vec<Change>,
}

pub fn run(args: Args) -> Outcome {
    let (mut compared, faults) = match (&args.git, &args.paths[..]) {
        (Some(revision), paths) => touched::compare(revision, paths)?,
        (None, [old, new]) => (vec![two_files(old, new)?], Vec::new()),
        (None, _) => return Err(Exit::Usage.because("give two plans, OLD and NEW, or a revision with --git REV")),
    };
    compared.retain(|one| !one.changes.is_empty());
    match args.format {
        Format::Text => drop(output::line(render::text(&compared))),
        Format::Markdown => drop(output::line(render::markdown(&compared))),
        Format::Json => output::json(&render::json(&compared)),
    }
    if !faults.is_empty() {
        return Err(plan_file::refuse(Diagnostics(faults)));
    }
    Ok(Exit::failed_if(args.exit_code && !compared.is_empty()))
}

fn load(path: &Utf8Path, loader: &dyn Loader) -> Result<Plan, Diagnostics> {
    plan_file::load(path, &Options { portable: true, ..Options::default() }, loader)
}

fn two_files(old: &Utf8Path, new: &Utf8Path) -> Result<Compared, Failure> {
    let changes = between(&plan_file::locate(old)?, &plan_file::locate(new)?, &plan::Disk);
    Ok(Compared { plan: new.to_string(), changes: changes.map_err(plan_file::refuse)? })
}

/// The changes between two plans, or the faults of both.
pub(super) fn between(
    old_path: &Utf8Path,
    new_path: &Utf8Path,
    loader: &dyn Loader,
) -> Result<Vec<Change>, Diagnostics> {
    match (load(old_path, loader), load(new_path, loader)) {
        (Ok(old), Ok(new)) => Ok(changes([Some((old_path, old)), Some((new_path, new))])),
        (old, new) => {
            let mut faults: Vec<_> = [old, new].into_iter().filter_map(Result::err).flat_map(|found| found.0).collect();
            faults.sort();
            faults.dedup();
            Err(Diagnostics(faults))
        }
    }
}

/// Two plans that give themselves no name do not differ by their files' names.
fn changes(mut sides: [Option<(&Utf8Path, Plan)>; 2]) -> Vec<Change> {
    if !sides.iter().all(|side| side.as_ref().is_some_and(|(_, plan)| plan.name.is_empty())) {
        for (path, plan) in sides.iter_mut().flatten().filter(|(_, plan)| plan.name.is_empty()) {
            plan.name = plan::stem(path).unwrap_or_default().to_owned();
        }
    }
    let [old, new] = sides.each_ref().map(|side| side.as_ref().map(|(_, plan)| plan));
    plan::diff(old, new)
}

//! `diff`: what a change to a plan means, between two files or since a git revision.

mod markdown;
mod render;

use camino::Utf8PathBuf;

use super::exit::{Exit, Failure, Outcome};
use super::{output, plan_args};
use crate::plan::{Diagnostics, Disk};
use crate::tools::diff::{self, Error};

#[derive(clap::Args)]
#[command(override_usage = "echolock diff [OPTIONS] OLD NEW\n       echolock diff [OPTIONS] --git REV [PATH]...")]
pub struct Args {
    /// Two plans; or with --git, files and folders to which the comparison is limited
    #[arg(value_name = "PATH")]
    paths: Vec<Utf8PathBuf>,
    /// Compare the working tree with this revision, or two as in main...HEAD, for every plan that a changed file touches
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

pub fn run(args: Args) -> Outcome {
    let (mut compared, faults) = match (&args.git, &args.paths[..]) {
        (Some(revision), paths) => diff::since_revision(revision, paths).map_err(failure)?,
        (None, [old, new]) => (vec![diff::two_plans(old, new, &Disk).map_err(failure)?], Vec::new()),
        (None, _) => return Err(Exit::Usage.because("give two plans, OLD and NEW, or a revision with --git REV")),
    };
    compared.retain(|one| !one.changes.is_empty() || !one.warnings.is_empty());
    match args.format {
        Format::Text => drop(output::line(render::text(&compared))),
        Format::Markdown => drop(output::line(markdown::page(&compared))),
        Format::Json => output::json(&render::json(&compared)),
    }
    if !faults.is_empty() {
        return Err(plan_args::refuse(Diagnostics(faults)));
    }
    Ok(Exit::failed_if(args.exit_code && compared.iter().any(|one| !one.changes.is_empty())))
}

fn failure(error: Error) -> Failure {
    match error {
        Error::InvalidPlans(faults) => plan_args::refuse(faults),
        Error::NoGit(_) => Exit::Unavailable.because(error),
        Error::NoSuchPlan(_) | Error::BadInput(_) => Exit::Usage.because(error),
    }
}

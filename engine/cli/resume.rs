//! `echolock resume`: finishes an interrupted run.

use camino::Utf8PathBuf;

use super::exit::Outcome;
use super::hosts;
use super::nightly::Nightly;
use super::supervise::{self, SuperviseArgs};
use crate::results::record;
use crate::run::remote;
use crate::run::runner::{self, Resume};

#[derive(clap::Args)]
pub struct Args {
    /// The run directory, such as runs/latest, or the folder of a run on many hosts
    run: Utf8PathBuf,
    /// Also run the step that was in flight when the host went down, though it may have been the cause
    #[arg(long)]
    retry: bool,
    /// Stop again after this long. Without it, all that is left is run, whatever the plan's deadline
    #[arg(long, value_name = "DURATION", value_parser = supervise::seconds)]
    deadline: Option<f64>,
    #[command(flatten)]
    supervise: SuperviseArgs,
}

pub fn run(args: Args) -> Outcome {
    let how = Resume { retry: args.retry, deadline_s: args.deadline };
    let nightly = Nightly::of_resumed(&args.run).unwrap_or_default();
    if args.run.join(record::HOSTS_FILE).exists() {
        let flags = args.supervise.for_hosts(false);
        return hosts::supervise(nightly, |stop, observer| remote::resume(&args.run, how, flags, stop, observer));
    }
    args.supervise.supervise(nightly, |options, observer| runner::resume(&args.run, how, options, observer))
}

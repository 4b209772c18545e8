//! `echolock grid`: one probe under each of several conditions.

use super::exit::Outcome;
use super::{output, run};
use crate::base::model::IDLE;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Of idle, cpuN, memN, io, gpu, and sums such as cpu50+mem60. Each loaded result is set against idle
    #[arg(long, value_name = "LIST", value_delimiter = ',', required = true)]
    conditions: Vec<String>,
    #[command(flatten)]
    run: run::Args,
}

pub fn run(args: Args) -> Outcome {
    let names: Vec<_> = args.conditions.iter().map(|name| name.trim().to_owned()).collect();
    if !names.iter().any(|name| name.eq_ignore_ascii_case(IDLE)) {
        output::warning("idle is not among the conditions, so no result gets a ratio to it");
    }
    args.run.run_under(names, "grid")
}

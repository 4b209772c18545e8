//! `echolock fleet`: the odd ones out among hosts.

use camino::Utf8PathBuf;

use super::exit::{Exit, Outcome};
use super::view::{self, ViewArgs};
use crate::results::analysis::fleet::fleet;
use crate::results::analysis::rounds::Rounds;
use crate::{probes, report};

#[derive(clap::Args)]
pub struct Args {
    /// A run directory or summary.json for each host, or a folder of them
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<Utf8PathBuf>,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: Args) -> Outcome {
    let fleet = fleet(&view::rounds(Rounds::read(&args.runs, probes::registry()))?);
    args.view.show(&fleet, report::fleet)?;
    Ok(Exit::failed_if(fleet.hosts == 0 || !fleet.outliers.is_empty()))
}

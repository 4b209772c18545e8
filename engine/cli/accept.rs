//! `echolock accept`: makes a run's level the intended one.

use camino::Utf8PathBuf;

use super::exit::{Exit, OrExit, Outcome};
use super::output;
use crate::report::{self, gate};

#[derive(clap::Args)]
pub struct Args {
    /// A finished run, or a fleet's folder
    #[arg(value_name = "RUN")]
    run: Utf8PathBuf,
    /// Why the level changed; it is kept with the run
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let round = gate::accept(&args.run, args.note).or_exit(Exit::Usage)?;
    let plan = round.plan().unwrap_or_default();
    output::line(report::plain(&format!(
        "Accepted {}: no earlier run of {plan} is a baseline from now on.",
        round.name
    )));
    if round.members.iter().any(|run| run.summary.failed_by_itself()) {
        output::warning("this run also failed for a cause other than the gate, which accepting does not cure");
    }
    Ok(Exit::Ok)
}

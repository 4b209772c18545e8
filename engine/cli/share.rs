//! `echolock share`: packs a run for the project, with no personal detail.

use camino::Utf8PathBuf;

use super::exit::{Exit, OrExit, Outcome};
use super::output;
use crate::tools::share;

#[derive(clap::Args)]
pub struct Args {
    /// A run of echolock's own probes
    #[arg(value_name = "RUN", default_value = "runs/latest")]
    run: Utf8PathBuf,
    /// The zip file to write
    #[arg(long, value_name = "FILE", default_value = "echolock-run.zip")]
    out: Utf8PathBuf,
}

pub fn run(args: Args) -> Outcome {
    share::pack(&args.run, &args.out).or_exit(Exit::Usage)?;
    output::line(crate::report::plain(&format!(
        "Wrote {}, with no host or user name, UUID, address, path or line of a log. The names of the plan and its \
         entries are in it. Nothing was sent.",
        args.out
    )));
    Ok(Exit::Ok)
}

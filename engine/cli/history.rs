//! `echolock history`: each result over a folder of runs.

use camino::Utf8PathBuf;

use super::exit::{Exit, Outcome};
use super::view::{self, ViewArgs, WindowArgs};
use crate::results::analysis::history::history;
use crate::results::analysis::rounds::Rounds;
use crate::results::record::RunResult;
use crate::results::store;
use crate::{probes, report};

#[derive(clap::Args)]
pub struct Args {
    /// A folder of run directories, summary.json files kept from them, or fleet folders
    #[arg(value_name = "DIR", default_value = "runs")]
    folder: Utf8PathBuf,
    /// Only these entries or metrics
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// The least move that is a step
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = view::threshold)]
    threshold: f64,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: Args) -> Outcome {
    let read = Rounds::in_folder(&args.folder, probes::registry());
    if let Err(store::Error::NotARun(folder)) = &read {
        return Err(Exit::Usage.because(format_args!("{folder} is not a folder of runs; name one such as runs")));
    }
    let mut rounds = view::rounds(read)?;
    args.window.window().apply(&mut rounds);
    if rounds.is_empty() {
        return Err(Exit::Usage.because(format_args!("no run in {} started since the time of --since", args.folder)));
    }
    let wanted =
        |it: &RunResult| args.only.is_empty() || args.only.iter().any(|name| [&it.entry, &it.metric].contains(&name));
    let history = history(&rounds, &wanted, args.threshold, &report::plan_changes);
    let found = |name: &&String| history.series.iter().any(|it| [&it.subject.entry, &it.subject.metric].contains(name));
    if let Some(name) = args.only.iter().find(|name| !found(name)) {
        return Err(Exit::Usage.because(format_args!("no run in {} has an entry or metric {name:?}", args.folder)));
    }
    args.view.show(&history, report::history)?;
    Ok(Exit::Ok)
}

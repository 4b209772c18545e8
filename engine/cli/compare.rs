//! `echolock compare`: the regression gate.

use camino::Utf8PathBuf;

use super::exit::{Exit, Outcome};
use super::view::{self, ViewArgs, WindowArgs};
use crate::results::analysis::baselines::{self, OtherDevices};
use crate::results::analysis::compare::compare;
use crate::results::analysis::rounds::Rounds;
use crate::results::record::GateVerdict;
use crate::{probes, report};

#[derive(clap::Args)]
pub struct Args {
    /// Earlier runs: directories, summary.json files, fleet folders, or a folder of these. Four or more show the drift
    #[arg(value_name = "BASE", required = true)]
    baselines: Vec<Utf8PathBuf>,
    /// The run to judge
    #[arg(value_name = "NEW")]
    new: Utf8PathBuf,
    /// The least worsening that is a regression
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = view::threshold)]
    threshold: f64,
    /// Also fail where a drop past the threshold can be neither shown nor ruled out
    #[arg(long)]
    strict: bool,
    /// Compare runs on different models of device
    #[arg(long, alias = "any-board")]
    any_device: bool,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: Args) -> Outcome {
    let read = |paths: &[Utf8PathBuf]| view::rounds(Rounds::read(paths, probes::registry()));
    let candidates = read(&args.baselines)?;
    let [new] = &read(std::slice::from_ref(&args.new))?[..] else {
        return Err(Exit::Usage.because(format_args!("{0} holds several runs; name one, such as {0}/latest", args.new)));
    };
    let other_devices = if args.any_device { OtherDevices::Counted } else { OtherDevices::LastResort };
    let mut baselines = baselines::choose_among_given(candidates, new, other_devices);
    args.window.window().apply(&mut baselines);
    if baselines.is_empty() && !new.is_accepted() {
        let within = if args.window.is_given() { " within --since and --last" } else { "" };
        let why = format!(
            "nothing could be compared: there is no earlier run of the plan of {}{within}, and a copy of it does not count",
            args.new
        );
        return Err(Exit::Failed.because(report::plain(&why)));
    }
    let comparison = compare(&baselines, new, args.threshold, args.any_device, &report::plan_changes)
        .map_err(|refusal| Exit::Usage.because(report::plain(&format!("{refusal}; --any-device compares them"))))?;
    args.view.show(&comparison, |comparison, _| report::comparison(comparison))?;
    Ok(Exit::failed_if(match comparison.verdict {
        GateVerdict::Regression | GateVerdict::NothingCompared => true,
        GateVerdict::Undecided => args.strict,
        GateVerdict::NoRegression | GateVerdict::NoBaseline => false,
    }))
}

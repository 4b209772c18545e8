//! `init`: writes a plan for this board, or one whose limits come from a healthy run. It never overwrites a file.

use camino::Utf8PathBuf;

use super::exit::{Exit, OrExit, Outcome};
use super::machine::MachineArgs;
use super::output;
use crate::base::units::counted;
use crate::tools::init::{self, Draft};

#[derive(clap::Args)]
pub struct Args {
    /// The new plan. A name that ends in .toml gets TOML, and - prints KDL
    #[arg(default_value = "echolock.kdl")]
    file: Utf8PathBuf,
    /// Repeat this run's plan, with expectations taken from its results
    #[arg(long, value_name = "RUN", conflicts_with_all = ["backend", "device", "sysroot"])]
    from: Option<Utf8PathBuf>,
    /// How much worse than the run, or than the board's usual figures, a result may be
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = margin)]
    margin: f64,
    #[command(flatten)]
    machine: MachineArgs,
}

fn margin(text: &str) -> Result<f64, String> {
    match crate::base::units::parse_percent(text).map_err(|error| error.0)? {
        percent if percent < 100.0 => Ok(percent),
        _ => Err("a margin is under 100%".into()),
    }
}

pub fn run(args: Args) -> Outcome {
    let (file, printed) = (&args.file, args.file == "-");
    if !printed {
        init::check_absent(file).or_exit(Exit::Usage)?;
    }
    let draft = match &args.from {
        Some(run) => Draft::from_run(run, args.margin),
        None => match &args.machine.devices(&args.machine.root()?)?[..] {
            [] => return Err(Exit::Unavailable.because("the machine has no device")),
            all @ [first, ..] => {
                Draft::for_board(first, if args.machine.names_devices() { all } else { &[] }, args.margin)
            }
        },
    };
    let draft = draft.or_exit(Exit::Usage)?;
    draft.warnings.iter().for_each(output::warning);
    if printed {
        output::line(draft.text(file).trim_end());
        return Ok(Exit::Ok);
    }
    draft.save(file).or_exit(Exit::Usage)?;
    let plan = &draft.plan;
    let limits = plan.entries.iter().map(|entry| entry.expect.len()).sum::<usize>();
    output::progress(format_args!(
        "{} and {}",
        counted(plan.probes().count(), "entry"),
        counted(limits, "expectation")
    ));
    output::line(file);
    Ok(Exit::Ok)
}

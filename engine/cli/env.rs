//! `echolock env`: the machine and its devices, as a run's `env.json` has them.

use super::exit::{Exit, Outcome};
use super::machine::MachineArgs;
use super::output;
use crate::measure::host;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// Print NVML's answers instead, in the form of a sysroot's nvml.json
    #[arg(long, conflicts_with_all = ["backend", "device"])]
    nvml: bool,
}

pub fn run(args: Args) -> Outcome {
    let root = args.machine.root()?;
    if args.nvml {
        output::json(&host::nvml::record(&root).map_err(|why| Exit::Unavailable.because(why))?);
        return Ok(Exit::Ok);
    }
    // The host is described even when its driver is broken, which is when that is most needed.
    let devices = args.machine.devices(&root);
    let mut env = host::env::read(&root, devices.as_deref().unwrap_or_default());
    env.health = host::health::of_measured(&root, devices.as_deref().unwrap_or_default(), || None);
    if let Err(failure) = &devices {
        env.unavailable.insert("devices".into(), failure.error.to_string());
    }
    output::json(&env);
    devices.map(|_| Exit::Ok)
}

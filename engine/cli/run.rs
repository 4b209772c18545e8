//! `echolock run`: one probe, as a plan built in memory.

use camino::Utf8PathBuf;

use super::exit::Outcome;
use super::plan_args;
use super::supervise::{self, NewRunArgs};
use crate::base::model::{Backend, DeviceSelector, IDLE};
use crate::plan::{self, Single};
use crate::probes;

#[derive(clap::Args)]
pub struct Args {
    /// The probe; `echolock probes` lists them
    probe: String,
    /// The probe's parameters, such as `--gib 2 --seconds 1`; for `command`, the program and its arguments
    #[arg(last = true)]
    params: Vec<String>,
    /// How many times to measure, each in a fresh process. An interval needs two or more [default: 1]
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,
    /// auto, cuda, wgpu (or vulkan) or cpu [default: auto]
    #[arg(long)]
    backend: Option<Backend>,
    /// An index, a UUID or a PCI address. Repeat it for one after another
    #[arg(long)]
    device: Vec<DeviceSelector>,
    /// Measure with the issuing thread on each of these CPUs in turn, such as 0,10
    #[arg(long, value_name = "CPUS")]
    pin_cpus: Option<String>,
    /// Where the probe and the io load keep their files [default: inside the run directory]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<Utf8PathBuf>,
    /// Empty the page cache before each measurement, as root or through `sudo -n`
    #[arg(long)]
    drop_caches: bool,
    /// Stop a measurement after this long [default: 3 × its estimate + 1m]
    #[arg(long, value_name = "DURATION", value_parser = supervise::seconds)]
    timeout: Option<f64>,
    #[command(flatten)]
    new_run: NewRunArgs,
}

pub fn run(args: Args) -> Outcome {
    args.run_under(Vec::new(), IDLE)
}

impl Args {
    /// `label` stands for the conditions in the run directory's name.
    pub fn run_under(self, conditions: Vec<String>, label: &str) -> Outcome {
        let Self { probe, params, repeat, backend, device, pin_cpus, scratch_dir, drop_caches, timeout, new_run } =
            self;
        let single = Single {
            probe,
            params,
            conditions,
            repeats: repeat,
            backend,
            devices: device,
            pin_cpus,
            scratch_dir,
            drop_caches,
        };
        let mut plan = plan::single(&single, probes::registry()).map_err(plan_args::refuse)?;
        plan.entries.iter_mut().for_each(|entry| entry.settings.timeout_s = timeout);
        new_run.run(plan, Some(label.to_owned()), false)
    }
}

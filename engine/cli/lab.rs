//! `echolock lab`: serves the lab until a signal comes.

use std::thread;
use std::time::Duration;

use camino::Utf8PathBuf;

use super::exit::{Exit, OrExit, Outcome};
use super::{output, supervise};
use crate::base::model::{Backend, DeviceSelector, WhenBusy};
use crate::base::units::printable;
use crate::run::runner::{self, Stop};
use crate::tools::lab::{JobSettings, Lab, Settings, saved_machines};

/// Long enough for the page to ask once more, and learn how its job ended.
const LAST_POLL: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Args {
    /// The run folder: it is shown, and gets the lab's runs
    #[arg(long, value_name = "DIR", default_value = "runs")]
    out: Utf8PathBuf,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// A saved machine for the explorer: its env.json, or a run directory. May be repeated
    #[arg(long, value_name = "FILE")]
    env: Vec<Utf8PathBuf>,
    /// The backend that the page starts with: auto, cuda, wgpu (or vulkan) or cpu
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// That backend's device: an index, a UUID or a PCI address
    #[arg(long, value_name = "D")]
    device: Option<DeviceSelector>,
    /// What to do if another process holds the GPU: refuse, wait, quiet or share
    #[arg(long, value_name = "MODE", value_parser = supervise::when_busy, default_value = "refuse")]
    when_busy: WhenBusy,
    /// The longest that each series of a workload is measured [default: 0.3]
    #[arg(long)]
    seconds: Option<String>,
    /// The size of each array of the triad that gives a workload's peak
    #[arg(long, value_name = "SIZE")]
    peak_size: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let params = [("seconds", args.seconds), ("peak_size", args.peak_size)];
    let jobs = JobSettings {
        params: params.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect(),
        out: args.out,
        backend: args.backend,
        device: args.device,
        when_busy: args.when_busy,
        stop: stop.clone(),
    };
    jobs.check().map_err(|why| Exit::Usage.because(printable(&why)))?;
    let saved = saved_machines(&args.env).map_err(|why| Exit::Usage.because(printable(&why)))?;
    // Without a CUDA device the explorer still has every architecture.
    let devices = runner::discover(Backend::Cuda, &stop).map(|found| found.devices).unwrap_or_default();
    let lab = Lab::open(Settings { port: args.port.unwrap_or(0), devices, saved, jobs }).map_err(|error| {
        Exit::Unavailable.because(format_args!("cannot listen on 127.0.0.1: {error}; choose another --port"))
    })?;
    output::line(lab.url());
    output::progress(format_args!(
        "Open that address. From another machine, first run there: ssh -L {0}:127.0.0.1:{0} THIS-HOST\nCtrl-C ends the lab.",
        lab.port()
    ));
    loop {
        match stop.signal() {
            // A running job sees the same signal, and is given time to close its run.
            Some(signal) if !lab.is_running_a_job() => {
                if let Some(dir) = lab.interrupted_run() {
                    output::warning(printable(&format!(
                        "the run {dir} was interrupted; `echolock resume {dir}` runs the rest"
                    )));
                    thread::sleep(LAST_POLL);
                }
                return Ok(Exit::Signal(signal));
            }
            _ => thread::sleep(Duration::from_millis(100)),
        }
    }
}

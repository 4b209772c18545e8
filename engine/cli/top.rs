//! `echolock top`: the GPU live in the terminal, and beneath it a run or a kernel.

use std::io::{self, IsTerminal};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::machine::MachineArgs;
use super::profile::Profiling;
use super::sample::period;
use crate::base::units::printable;
use crate::results::{record, store};
use crate::run::runner::Stop;
use crate::tools::profile;
use crate::tools::top::{self, Subject, Watched};

#[derive(clap::Args)]
pub struct Args {
    /// A run directory to follow, or a folder of runs for its latest; or a .cu file to profile now and then
    #[arg(value_name = "RUN|KERNEL")]
    subject: Option<Utf8PathBuf>,
    /// A program to profile, and its arguments; after a KERNEL, the arguments alone
    #[arg(last = true)]
    program: Vec<String>,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = period)]
    every: Duration,
    /// Follow this file as the kernel log
    #[arg(long, value_name = "FILE")]
    kmsg: Option<Utf8PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    /// The rest between two profiles
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = period, help_heading = "Profiling")]
    profile_every: Duration,
    #[command(flatten, next_help_heading = "Profiling")]
    profiling: Profiling,
}

/// A folder that is not itself a run is taken as an `--out` folder, whose `latest` link need not exist yet.
fn run_in(folder: &Utf8Path) -> Utf8PathBuf {
    let is_run =
        [record::MANIFEST_FILE, record::PROBE_FILE, record::SUMMARY_FILE].map(|file| folder.join(file).exists());
    if is_run.contains(&true) { folder.to_owned() } else { folder.join(store::LATEST_LINK) }
}

impl Args {
    fn subject(&self, stop: &Stop) -> Result<Option<Subject>, Failure> {
        match &self.subject {
            None if self.program.is_empty() => return Ok(None),
            Some(path) if !path.exists() => {
                return Err(Exit::Usage.because(format_args!("there is no run or kernel {}", printable(path.as_str()))));
            }
            Some(path) if path.is_dir() && !self.program.is_empty() => {
                return Err(Exit::Usage.because("a run takes no arguments: name either a run or something to profile"));
            }
            Some(path) if path.is_dir() => return Ok(Some(Subject::Run(run_in(path)))),
            _ => {}
        }
        let request =
            self.profiling.request(self.subject.as_deref(), &self.program, self.machine.first_named(), stop)?;
        Ok(Some(Subject::Kernel { request: Box::new(request), every: self.profile_every }))
    }
}

pub fn run(args: Args) -> Outcome {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let (root, subject) = (args.machine.root()?, args.subject(&stop)?);
    if !io::stdin().is_terminal()
        || !io::stdout().is_terminal()
        || std::env::var("TERM").is_ok_and(|term| term == "dumb")
    {
        return Err(
            Exit::Usage.because("top needs a terminal (over ssh, pass -t); `echolock sample` prints the same as JSON")
        );
    }
    if matches!(&subject, Some(Subject::Kernel { request, .. }) if request.sudo) {
        profile::ask_sudo().or_exit(Exit::Unavailable)?;
    }
    let mut warnings = Vec::new();
    let devices = args.machine.to_watch(&root, |warning| warnings.push(warning))?;
    let watched = Watched { root, devices, warnings, sample_every: args.every, kmsg: args.kmsg, subject };
    let shown = top::show(watched, &stop);
    match stop.signal() {
        Some(signal) => Ok(Exit::Signal(signal)),
        None => shown
            .map(|()| Exit::Ok)
            .map_err(|error| Exit::Unavailable.because(format_args!("cannot use the terminal: {error}"))),
    }
}

//! `echolock profile`: why a CUDA kernel is slow.

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::Format;
use super::{output, supervise, watch};
use crate::base::model::DeviceSelector;
use crate::base::units::printable;
use crate::run::runner::Stop;
use crate::tools::profile::{self, Cause, Profile, Request, Target};
use crate::tools::watch::is_program;

#[derive(clap::Args)]
pub struct Args {
    /// A plan with kernel entries; a .cu file with a main, to build and run; or what ncu saved, as .csv or .ncu-rep
    #[arg(required_unless_present_any = ["new", "program"])]
    file: Option<Utf8PathBuf>,
    /// A program and its arguments; after a FILE, the arguments alone
    #[arg(last = true)]
    program: Vec<String>,
    /// Write a starter FILE [default: kernel.cu], and do nothing else
    #[arg(long, conflicts_with_all = ["program", "watch", "raw", "sudo"])]
    new: bool,
    /// Profile again on each save, and show what changed
    #[arg(long)]
    watch: bool,
    /// Print ncu's own output
    #[arg(long, conflicts_with = "format")]
    raw: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Set one of a plan's variables
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::plan_args::assignment)]
    set: Vec<(String, String)>,
    /// Profile only these entries of a plan
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    only: Vec<String>,
    /// An index, a UUID or a PCI address
    #[arg(long, value_name = "D")]
    device: Option<DeviceSelector>,
    #[command(flatten)]
    profiling: Profiling,
}

/// The options that `top` has too.
#[derive(clap::Args)]
pub struct Profiling {
    /// Run ncu, and so the program, as root: many drivers let no one else read the counters
    #[arg(long)]
    sudo: bool,
    /// Only the kernels whose name matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<String>,
    /// Pass over this many launches first
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u32,
    /// Profile at most this many launches
    #[arg(long, value_name = "N", default_value_t = profile::DEFAULT_LAUNCHES, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    launches: u32,
    /// One more argument for nvcc, such as -lcublas; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    nvcc_flag: Vec<String>,
    /// Profile even if another process holds the GPU
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Outcome {
    if args.new {
        return write_starter(args.file.as_deref().unwrap_or("kernel.cu".into()));
    }
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let mut request = args.profiling.request(args.file.as_deref(), &args.program, args.device.as_ref(), &stop)?;
    if !matches!(request.target, Target::Plan(_)) && args.set.len() + args.only.len() > 0 {
        return Err(Exit::Usage.because("--set and --only are for a plan"));
    }
    (request.plan_options.set, request.plan_options.only) = (args.set.clone(), args.only.clone());
    if !args.watch {
        return args.show(attempt(&request, &stop), &mut None);
    }
    let watched: Vec<Utf8PathBuf> = match &request.target {
        Target::Source(file) | Target::Saved(file) | Target::Plan(file) => vec![file.clone()],
        // For `python bench.py`, the script is watched too.
        Target::Program(_) => args.program.iter().map(Utf8PathBuf::from).filter(|word| is_program(word)).collect(),
    };
    if !watched.iter().any(|file| file.is_file()) {
        return Err(Exit::Usage.because("--watch needs a file that exists: a source, or the program by its path"));
    }
    let mut last = None;
    watch::each_save(|watch, stop| {
        watched.iter().for_each(|file| watch.add(file));
        let outcome = attempt(&request, stop);
        let (Ok(Profile { headers, .. }) | Err(profile::Error { headers, .. })) = &outcome;
        headers.iter().for_each(|header| watch.add(header));
        args.show(outcome, &mut last)
    })
}

fn attempt(request: &Request, stop: &Stop) -> Result<Profile, profile::Error> {
    if request.sudo && !matches!(request.target, Target::Saved(_)) {
        profile::ask_sudo()?;
    }
    profile::run(request, stop)
}

fn write_starter(path: &Utf8Path) -> Outcome {
    profile::write_starter(path).map_err(failure)?;
    let shown = printable(path.as_str());
    output::line(&shown);
    output::progress(format_args!("next: echolock profile {shown} --watch"));
    Ok(Exit::Ok)
}

fn failure(error: profile::Error) -> Failure {
    let exit = match error.cause {
        Cause::Input => Exit::Usage,
        Cause::Refused => Exit::Refused,
        Cause::Unavailable => Exit::Unavailable,
        Cause::Failed => Exit::Failed,
        Cause::Interrupted(signal) => Exit::Signal(signal),
    };
    exit.because(printable(&error.message))
}

impl Profiling {
    /// Without a `file`, `program` must not be empty.
    pub fn request(
        &self,
        file: Option<&Utf8Path>,
        program: &[String],
        selector: Option<&DeviceSelector>,
        stop: &Stop,
    ) -> Result<Request, Failure> {
        let mut args = program.to_vec();
        let target = match file {
            Some(file) => Target::of_file(file).map_err(failure)?,
            None => Target::Program(args.remove(0)),
        };
        let device = target.device(selector, stop).map_err(supervise::refusal)?;
        Ok(Request {
            target,
            args,
            plan_options: Default::default(),
            device,
            only_device: selector.is_some(),
            nvcc_flags: self.nvcc_flag.clone(),
            kernel: self.kernel.clone(),
            skip: self.skip,
            launches: self.launches,
            sudo: self.sudo,
            force: self.force,
        })
    }
}

impl Args {
    /// `last` is the profile that changes are shown against, and becomes this one.
    fn show(&self, outcome: Result<Profile, profile::Error>, last: &mut Option<Profile>) -> Outcome {
        let (Ok(Profile { printed, .. }) | Err(profile::Error { printed, .. })) = &outcome;
        printed.iter().for_each(|line| output::progress(printable(&line.replace('\t', "    "))));
        let profile = outcome.map_err(failure)?;
        match self.format {
            _ if self.raw => _ = output::line(profile.raw.trim_end()),
            Format::Text => _ = output::line(profile::show(&profile, last.as_ref())),
            Format::Json => output::json(&profile),
        }
        if let Some(failure) = &profile.failure {
            return Err(
                Exit::Failed.because(format_args!("the figures are of a run that failed: {}", printable(failure)))
            );
        }
        *last = Some(profile);
        Ok(Exit::Ok)
    }
}

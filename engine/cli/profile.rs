//! `echolock profile`: why a CUDA kernel is slow.

use std::fs::File;
use std::io::{ErrorKind, Write};

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::Format;
use super::{output, supervise, watch};
use crate::base::model::{Backend, DeviceInfo, DeviceSelector};
use crate::base::units::printable;
use crate::run::runner::{self, Stop};
use crate::tools::profile::{self, Cause, Profile, Request, Target};
use crate::tools::watch::is_program;

#[derive(clap::Args)]
pub struct Args {
    /// A .cu file with a main, to build and run; or what ncu saved, as .csv or .ncu-rep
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
    let request = args.profiling.request(args.file.as_deref(), &args.program, args.device.as_ref(), &stop)?;
    if !args.watch {
        return args.show(attempt(&request, &stop), &mut None);
    }
    let watched: Vec<Utf8PathBuf> = match &request.target {
        Target::Source(file) | Target::Saved(file) => vec![file.clone()],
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
    let shown = printable(path.as_str());
    if path.extension() != Some("cu") {
        return Err(Exit::Usage.because(format_args!("nvcc knows CUDA by its extension: name it {shown}.cu")));
    }
    let fill =
        |mut file: File| file.write_all(profile::STARTER.as_bytes()).inspect_err(|_| _ = std::fs::remove_file(path));
    match File::create_new(path).and_then(fill) {
        Ok(()) => output::line(&shown),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Exit::Usage.because(format_args!("{shown} exists, and is left as it is; name another file")));
        }
        Err(error) => return Err(Exit::Usage.because(format_args!("cannot write {shown}: {error}"))),
    };
    output::progress(format_args!("next: echolock profile {shown} --watch"));
    Ok(Exit::Ok)
}

/// Without a selector, a machine with no CUDA device gives `None`, and the tools then say what they lack.
fn device(selector: Option<&DeviceSelector>, stop: &Stop) -> Result<Option<DeviceInfo>, Failure> {
    let devices = match runner::discover(Backend::Cuda, stop) {
        Ok(found) => found.devices,
        Err(runner::Error::Unavailable(_)) if selector.is_none() => return Ok(None),
        Err(error) => return Err(supervise::refusal(error)),
    };
    let chosen = devices.into_iter().find(|device| selector.is_none_or(|selector| selector.matches(device)));
    chosen
        .map(Some)
        .ok_or_else(|| Exit::Unavailable.because("there is no such CUDA device; `echolock devices` lists them"))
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
        let target = match (file, file.and_then(Utf8Path::extension)) {
            (None, _) => Target::Program(args.remove(0)),
            (Some(file), Some("cu")) => Target::Source(file.into()),
            (Some(file), Some("csv" | "CSV" | "tsv" | "txt" | "log" | "ncu-rep")) => Target::Saved(file.into()),
            (Some(file), _) => {
                let file = printable(file.as_str());
                return Err(Exit::Usage.because(format_args!(
                    "{file} is not a .cu, .csv or .ncu-rep file; for a program, write: echolock profile -- {file}"
                )));
            }
        };
        let device = if matches!(target, Target::Saved(_)) { None } else { device(selector, stop)? };
        Ok(Request {
            target,
            args,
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
        let profile = outcome.map_err(|error| {
            let exit = match error.cause {
                Cause::Input => Exit::Usage,
                Cause::Refused => Exit::Refused,
                Cause::Unavailable => Exit::Unavailable,
                Cause::Failed => Exit::Failed,
                Cause::Interrupted(signal) => Exit::Signal(signal),
            };
            exit.because(printable(&error.message))
        })?;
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

//! Why a CUDA kernel is slow: builds it with nvcc, runs it under Nsight Compute, and reads what that counted.
//!
//! [`run`] is the entry point. It holds the GPU's lock meanwhile, leaves the clocks alone, prints nothing, and leaves
//! no process behind.

mod csv;
mod diagnose;
mod figure;
mod kernel;
mod plan;
mod show;
mod target;
mod tools;

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

pub use figure::Figure;
pub use kernel::ProfiledKernel;
pub use show::show;
pub use target::{Target, write_starter};
pub use tools::ask_sudo;
use tools::{Ncu, Tool};

use crate::base::model::{DeviceInfo, Policy, WhenBusy};
use crate::base::units::{MIB, format_bytes};
use crate::measure::host::Root;
use crate::measure::host::guard::Refusal;
use crate::run::runner::{GuardedDevices, Locking, Stop};

/// ncu replays each launch about ten times, so a program with thousands would take an hour.
pub const DEFAULT_LAUNCHES: u32 = 32;
const MAX_CSV_BYTES: u64 = 256 * MIB;

#[derive(Debug, Clone)]
pub struct Request {
    pub target: Target,
    /// The arguments of the program.
    pub args: Vec<String>,
    /// What the command line changes about a plan.
    pub plan_options: crate::plan::Options,
    /// The CUDA device to build for, to guard and to run on. Without one, the tools choose.
    pub device: Option<DeviceInfo>,
    /// Whether to hide every other device from the program.
    pub only_device: bool,
    pub nvcc_flags: Vec<String>,
    /// A regular expression for the kernels' names.
    pub kernel: Option<String>,
    /// Of the launches that match: how many to skip, and how many to profile.
    pub skip: u32,
    pub launches: u32,
    /// Runs ncu through `sudo -n`; see [`ask_sudo`].
    pub sudo: bool,
    /// Profiles even if another process holds the GPU.
    pub force: bool,
}

#[cfg(test)]
impl Request {
    fn new(target: Target, device: Option<DeviceInfo>) -> Self {
        let (args, nvcc_flags, kernel, skip, only_device, sudo, force, plan_options) = Default::default();
        Self {
            target,
            args,
            plan_options,
            device,
            only_device,
            nvcc_flags,
            kernel,
            skip,
            launches: DEFAULT_LAUNCHES,
            sudo,
            force,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Profile {
    /// One for each kernel and launch geometry, the one that took the most time first.
    pub kernels: Vec<ProfiledKernel>,
    /// What is missing from the figures, each with its remedy.
    pub notes: Vec<String>,
    /// ncu's own output.
    #[serde(skip)]
    pub raw: String,
    /// What nvcc and the program printed.
    #[serde(skip)]
    pub printed: Vec<String>,
    /// The user's own headers that the source includes, or the files that the plan reads.
    #[serde(skip)]
    pub headers: Vec<Utf8PathBuf>,
    /// Why the figures cannot be trusted: the program failed after its kernels had run.
    pub failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A file is missing or unreadable, or does not compile.
    Input,
    /// The GPU is busy.
    Refused,
    /// A tool, the driver or a permission is missing.
    Unavailable,
    /// The program failed, or launched no kernel.
    Failed,
    Interrupted(u8),
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub cause: Cause,
    /// What happened, and the remedy.
    pub message: String,
    /// What the tool or the program printed, such as a compiler's errors.
    pub printed: Vec<String>,
    /// As in [`Profile`], as far as they are known.
    pub headers: Vec<Utf8PathBuf>,
}

impl Cause {
    fn because(self, message: impl Into<String>) -> Error {
        Error { cause: self, message: message.into(), printed: Vec::new(), headers: Vec::new() }
    }
}

pub fn run(request: &Request, stop: &Stop) -> Result<Profile, Error> {
    if let Target::Source(file) | Target::Saved(file) = &request.target {
        let size = fs::metadata(file).map_err(|error| unreadable(file, error))?.len();
        if matches!(request.target, Target::Saved(_)) && file.extension() != Some("ncu-rep") {
            return read_saved(file, size);
        }
    }
    let folder = tempfile::Builder::new().prefix("echolock-profile-").tempdir();
    let folder =
        folder.map_err(|error| Cause::Unavailable.because(format!("cannot make a temporary folder: {error}")))?;
    let scratch = Utf8Path::from_path(folder.path())
        .ok_or_else(|| Cause::Unavailable.because("the temporary folder's name is not UTF-8: set TMPDIR"))?;
    match &request.target {
        Target::Saved(file) => interpret(request, Ncu::find(stop)?.import(file, scratch)?, None, &[]),
        Target::Program(program) => collect(request, &Ncu::find(stop)?, program, scratch, None),
        Target::Plan(file) => {
            let files = Default::default();
            let outcome = plan::load(file, request, &files).and_then(|entries| {
                let (ncu, (program, args)) = (Ncu::find(stop)?, plan::command(entries, request, scratch)?);
                collect(&Request { args, ..request.clone() }, &ncu, &program, scratch, None)
            });
            match (outcome, files.into_inner()) {
                (Ok(profile), headers) => Ok(Profile { headers, ..profile }),
                (Err(error), headers) => Err(Error { headers, ..error }),
            }
        }
        Target::Source(source) => {
            let (nvcc, ncu) = (Tool::nvcc(stop)?, Ncu::find(stop)?);
            let built = tools::build(&nvcc, source, request, scratch)?;
            match collect(request, &ncu, built.program.as_str(), scratch, Some(&nvcc)) {
                Ok(profile) => Ok(Profile {
                    printed: [built.printed, profile.printed].concat(),
                    headers: built.headers,
                    ..profile
                }),
                Err(error) => Err(Error { headers: built.headers, ..error }),
            }
        }
    }
}

fn unreadable(file: &Utf8Path, why: impl std::fmt::Display) -> Error {
    Cause::Input.because(format!("cannot read {file}: {why}"))
}

fn read_saved(file: &Utf8Path, size: u64) -> Result<Profile, Error> {
    if size > MAX_CSV_BYTES {
        return Err(unreadable(file, format_args!("it is over {}", format_bytes(MAX_CSV_BYTES))));
    }
    let bytes = fs::read(file).map_err(|error| unreadable(file, error))?;
    let raw = crate::plan::decode(&bytes).unwrap_or_else(|_| tools::text_of(&bytes));
    match csv::launches(&raw).map_err(|why| unreadable(file, why))? {
        launches if launches.is_empty() => Err(diagnose::explain(&raw, None, || None)
            .unwrap_or_else(|| unreadable(file, "it holds no launches as `ncu --csv` writes them"))),
        launches => Ok(summarise(launches, raw)),
    }
}

fn summarise(launches: Vec<csv::ProfiledLaunch>, raw: String) -> Profile {
    let kernels = kernel::group_launches(launches);
    Profile { notes: diagnose::missing_counters(&kernels), kernels, raw, ..Profile::default() }
}

/// Takes the GPU as a plan with default settings would. Counters cover the whole GPU, so they would include the work of
/// any other process.
fn lock_gpu(device: &DeviceInfo, force: bool) -> Result<GuardedDevices, Error> {
    let policy = Policy { when_busy: if force { WhenBusy::Share } else { WhenBusy::Refuse }, ..Policy::default() };
    let mut guard = GuardedDevices::new(&Root::live(), std::slice::from_ref(device), &policy);
    // Neither mode waits, so no signal can interrupt the check.
    let checked = guard.check(Locking::Hold, &Stop::default(), |_| {});
    let Some(busy) = checked.map_err(|error| Cause::Refused.because(error.to_string()))? else { return Ok(guard) };
    let remedy = match busy.refusal {
        Refusal::Locked { .. } => "let it finish",
        Refusal::Held(_) | Refusal::Busy { .. } => "wait for that to end, or profile beside it with --force",
    };
    Err(Cause::Refused.because(format!("{} is not free: {}; {remedy}", device.name, busy.refusal)))
}

fn collect(
    request: &Request,
    ncu: &Ncu,
    program: &str,
    scratch: &Utf8Path,
    nvcc: Option<&Tool>,
) -> Result<Profile, Error> {
    let _lock = request.device.as_ref().map(|device| lock_gpu(device, request.force)).transpose()?;
    let collected = ncu.collect(request, program, scratch)?;
    interpret(request, collected, nvcc, &plan::labels(request, scratch))
}

/// `labels` tell the launches apart, in order, where several configurations may have one name.
fn interpret(
    request: &Request,
    collected: tools::Collected,
    nvcc: Option<&Tool>,
    labels: &[String],
) -> Result<Profile, Error> {
    let tools::Collected { log, ran } = collected;
    let everything = format!("{log}\n{}", ran.printed.join("\n"));
    let mut launches =
        csv::launches(&log).map_err(|why| Cause::Failed.because(format!("cannot read ncu's output: {why}")))?;
    for (launch, label) in launches.iter_mut().zip(labels).filter(|(_, label)| !label.is_empty()) {
        launch.name = format!("{label}: {}", launch.name);
    }
    let explained = diagnose::explain(&everything, Some(request), || nvcc?.release());
    let failure = explained.or_else(|| (!ran.succeeded()).then(|| diagnose::unexplained(&everything, &ran.ending)));
    if launches.is_empty() {
        let errors = log.lines().filter(|line| diagnose::is_error_or_warning(line)).map(str::to_owned);
        let error = failure.unwrap_or_else(|| diagnose::no_kernels(request));
        return Err(Error { printed: ran.printed.into_iter().chain(errors).collect(), ..error });
    }
    let reached_limit = launches.len() >= request.launches as usize && !matches!(request.target, Target::Saved(_));
    let mut profile = summarise(launches, log);
    profile.notes.extend(reached_limit.then(|| {
        format!("Only {} launches were profiled. Choose others with --kernel, --skip and --launches.", request.launches)
    }));
    Ok(Profile { printed: ran.printed, failure: failure.map(|error| error.message), ..profile })
}

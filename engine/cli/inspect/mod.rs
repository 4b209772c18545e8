//! `echolock inspect`: what GPU code a file holds, and whether it loads on a board.

mod text;

use std::path::PathBuf;

use camino::Utf8PathBuf;
use regex::Regex;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use crate::base::model::DeviceSelector;
use crate::base::units::{counted, parse_byte_count, printable};
use crate::tools::codeobj::{Gpu, Limits, Loads, Options, Target, Version};
use crate::tools::inspect::{self, Binary, Selection};
use crate::tools::target_gpu::TargetGpu;

/// The warnings that are printed for one file. `--format json` has them all.
const MAX_WARNINGS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, archives, wheels, fatbins, CUBINs, PTX, AMD code objects, folders of them, or a saved --format json
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// List the objects for these targets, such as sm_121 or gfx1151, and their kernels
    #[arg(long, value_delimiter = ',')]
    target: Vec<Target>,
    /// List the kernels with this in their name, mangled or not; . lists all
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Pass over this many of the selected kernels
    #[arg(long, value_name = "N")]
    offset: Option<usize>,
    /// List at most this many kernels
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the selected objects into this folder, decompressed
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
    /// Say whether it loads on a target (sm_121, gfx1151) or on a device: here, an index, a UUID or a PCI address
    #[arg(long = "for", value_name = "GPU", value_parser = gpu_arg, num_args = 0..=1, default_missing_value = "here")]
    gpu: Option<GpuArg>,
    /// The driver to judge by, as its CUDA version (13.0) or its own (580.65). By default a device's own
    #[arg(long, value_name = "VERSION", requires = "gpu", value_parser = Version::of_driver)]
    driver: Option<Version>,
    /// Look for the device of --for in another machine's env.json, or its run directory
    #[arg(long, value_name = "FILE", requires = "gpu")]
    env: Option<Utf8PathBuf>,
    /// The most that one payload may decode to
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = parse_byte_count)]
    max_payload: u64,
    /// The most that one file may decode to [default: twice --max-payload, and 64 times the file's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_byte_count)]
    max_total: Option<u64>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone)]
enum GpuArg {
    Target(Target),
    Device(Option<DeviceSelector>),
}

fn gpu_arg(text: &str) -> Result<GpuArg, String> {
    // No machine has 50 GPUs, and no architecture that matters is older than sm_50.
    let is_index = text.trim().parse::<u16>().is_ok_and(|number| number < 50);
    match (text.parse(), text.parse()) {
        _ if text.trim().eq_ignore_ascii_case("here") => Ok(GpuArg::Device(None)),
        (Ok(target), _) if !is_index => Ok(GpuArg::Target(target)),
        (_, Ok(device)) => Ok(GpuArg::Device(Some(device))),
        _ => {
            Err("give a target such as sm_121 or gfx1151, or a device: here, an index, a UUID or a PCI address".into())
        }
    }
}

impl Args {
    fn gpu(&self) -> Result<Option<Gpu>, Failure> {
        let gpu = match &self.gpu {
            None => return Ok(None),
            Some(GpuArg::Target(_)) if self.env.is_some() => {
                return Err(Exit::Usage.because("with --env, --for names one of its devices, such as 0"));
            }
            Some(GpuArg::Target(target)) => Gpu { target: target.clone(), driver: None },
            Some(GpuArg::Device(device)) => TargetGpu { device: device.as_ref(), env: self.env.as_deref() }
                .gpu()
                .map_err(|error| refusal(error).with_advice("With no device, name a target: --for sm_121"))?,
        };
        if self.driver.is_some() && matches!(gpu.target, Target::Amd(_)) {
            return Err(Exit::Usage.because("--driver is an NVIDIA driver, and has no bearing on an AMD target"));
        }
        Ok(Some(Gpu { driver: self.driver.or(gpu.driver), ..gpu }))
    }
}

pub fn run(args: Args) -> Outcome {
    let gpu = args.gpu()?;
    let selects = !args.target.is_empty() || args.kernel.is_some() || args.offset.is_some() || args.limit.is_some();
    let limits = Limits { payload_bytes: args.max_payload, total_bytes: args.max_total };
    let hash_objects = selects || args.format == Format::Json || args.extract.is_some();
    let survey = inspect::read(&args.files, &Options { limits, hash_objects, ..Options::default() });
    survey.errors.iter().for_each(|error| output::error(printable(&error.to_string())));
    survey.binaries.iter().for_each(warn);
    if survey.binaries.is_empty() && !survey.errors.is_empty() {
        return Ok(Exit::Usage);
    }

    let selection =
        Selection { targets: args.target, kernel: args.kernel, offset: args.offset.unwrap_or(0), limit: args.limit };
    let report = inspect::report(&survey.binaries, &selection, gpu.as_ref());
    let report = report.map_err(|error| Exit::Usage.because(printable(&error.to_string())))?;
    match args.format {
        Format::Json => output::json(&report),
        Format::Text => text::print(&report, selects && args.extract.is_none()),
    }
    if let Some(folder) = &args.extract {
        let written = inspect::extract(&report.objects, folder, limits).or_exit(Exit::Usage)?;
        output::progress(format_args!("wrote {} to {}", counted(written, "object"), folder.display()));
    }
    let unread = |binary: &Binary| binary.contents.objects.is_empty() && !binary.contents.problems.is_empty();
    let all_unread = !survey.binaries.is_empty() && survey.binaries.iter().all(unread);
    Ok(match survey.errors.is_empty() && !all_unread {
        true => Exit::failed_if(report.verdict == Some(Loads::WillNotLoad)),
        false => Exit::Usage,
    })
}

/// Says if a file is known only from a saved report, what of it was not read, and where a container and its payload disagree.
pub(super) fn warn(binary: &Binary) {
    if let Some(note) = binary.saved_note() {
        output::progress(printable(&format!("note: {}: {note}", binary.path.display())));
    }
    let mut warnings = binary.contents.warnings();
    let say = |text: String| output::warning(printable(&format!("{}: {text}", binary.path.display())));
    warnings.by_ref().take(MAX_WARNINGS).for_each(say);
    match warnings.count() {
        0 => {}
        more => say(format!("and {more} more; `inspect --format json` has them")),
    }
}

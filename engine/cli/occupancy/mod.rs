//! `echolock occupancy`: how many blocks of a kernel an SM holds, and what would raise that.

mod text;
mod verify;

use std::collections::BTreeMap;
use std::path::PathBuf;

use camino::Utf8PathBuf;
use regex::Regex;
use serde::Serialize;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use crate::base::model::{Arch, DeviceSelector};
use crate::base::units::{parse_byte_count, printable};
use crate::tools::codeobj::Options;
use crate::tools::inspect::{self, LaunchConfig};
use crate::tools::occupancy::{self, Limits};
use crate::tools::target_gpu::TargetGpu;

#[derive(clap::Args)]
pub struct Args {
    /// Take registers, shared memory and launch bounds from the kernels of this binary, or of its saved `inspect --format json`
    file: Option<PathBuf>,
    /// Only the binary's kernels with this in their name
    #[arg(long, value_name = "REGEX", requires = "file")]
    kernel: Option<Regex>,
    /// Take the limits from the table, sm_75 to sm_121, and not from a device
    #[arg(long, value_name = "SM", conflicts_with_all = ["device", "env"])]
    arch: Option<Arch>,
    /// Take the limits from this CUDA device: an index, a UUID or a PCI address. By default the first
    #[arg(long, value_name = "D")]
    device: Option<DeviceSelector>,
    /// Look for the device in another machine's env.json, or its run directory
    #[arg(long, value_name = "FILE")]
    env: Option<Utf8PathBuf>,
    /// Threads in a block, such as 256 or 16x16. By default the size that fills an SM best
    #[arg(long, value_name = "N", value_parser = occupancy::parse_block)]
    block: Option<u32>,
    /// Registers of each thread
    #[arg(long, value_name = "N", required_unless_present_any = ["file", "verify"])]
    registers: Option<u32>,
    /// Shared memory of a block, such as 4096 or 48KiB; with a binary, the dynamic part
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_byte_count)]
    shared: u64,
    /// Named barriers that a block uses [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=16))]
    barriers: Option<u32>,
    /// Set the calculation against the CUDA driver's, for each of echolock's kernels; launches nothing
    #[arg(long, conflicts_with_all = ["file", "arch", "env", "block", "registers", "shared", "barriers"])]
    verify: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let gpu = TargetGpu { device: args.device.as_ref(), env: args.env.as_deref() };
    if args.verify {
        return verify::run(&gpu.cuda_device().map_err(refusal)?, args.format);
    }
    let launch = LaunchConfig {
        block: args.block,
        registers: args.registers,
        shared_bytes: args.shared,
        barriers: args.barriers,
    };
    let Some(file) = &args.file else {
        let analysis = launch.analyse(&limits(args.arch, &gpu)?, None);
        let analysis = analysis.ok_or_else(|| Exit::Usage.because("give --registers, or a binary"))?;
        return show(args.format, &analysis, || text::analysis(&analysis));
    };
    let survey = inspect::read(std::slice::from_ref(file), &Options::default());
    survey.errors.into_iter().next().map_or(Ok(()), Err).or_exit(Exit::Usage)?;
    survey.binaries.iter().for_each(super::inspect::warn);
    let its_own = inspect::only_arch(&survey.binaries).filter(|_| gpu.device.is_none() && gpu.env.is_none());
    let limits = limits(args.arch.or(its_own), &gpu)?;
    let fits = inspect::fit(&survey.binaries, &limits, args.kernel.as_ref(), &launch)
        .map_err(|error| Exit::Usage.because(printable(&format!("{}: {error}", file.display()))))?;
    match &fits[..] {
        [only] => show(args.format, only, || format!("{}\n{}", text::name(only), text::analysis(&only.analysis))),
        all => show(args.format, &BTreeMap::from([("kernels", all)]), || text::kernels(all)),
    }
}

fn show(format: Format, value: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
    match format {
        Format::Json => output::json(value),
        Format::Text => _ = output::line(text()),
    }
    Ok(Exit::Ok)
}

fn limits(arch: Option<Arch>, gpu: &TargetGpu) -> Result<Limits, Failure> {
    match arch {
        Some(arch) => Limits::of_sm(arch.sm),
        None => Limits::of_device(
            &gpu.cuda_device()
                .map_err(|error| refusal(error).with_advice("With no device, name an architecture: --arch sm_121"))?,
        ),
    }
    .or_exit(Exit::Usage)
}

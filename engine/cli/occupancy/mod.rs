//! `echolock occupancy`: how many blocks of a kernel an SM holds, and what would raise that.

mod text;
mod verify;

use camino::Utf8PathBuf;

use super::board::Board;
use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use crate::model::{Arch, DeviceSelector};
use crate::occupancy::{self, Demand, Limits};
use crate::units::parse_bytes;

#[derive(clap::Args)]
pub struct Args {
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
    #[arg(long, value_name = "N", required_unless_present = "verify")]
    registers: Option<u32>,
    /// Shared memory of a block, such as 4096 or 48KiB
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_bytes)]
    shared: u64,
    /// Named barriers that a block uses [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=16))]
    barriers: Option<u32>,
    /// Set the calculation against the CUDA driver's, for each of echolock's kernels; launches nothing
    #[arg(long, conflicts_with_all = ["arch", "env", "block", "registers", "shared", "barriers"])]
    verify: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let board = Board { device: args.device.as_ref(), env: args.env.as_deref() };
    if args.verify {
        return verify::run(&board.cuda_device()?, args.format);
    }
    let limits = limits(args.arch, &board)?;
    let mut demand = Demand::new(0, args.registers.unwrap_or_default(), args.shared);
    demand.barriers = args.barriers.unwrap_or(demand.barriers);
    demand.block = args.block.unwrap_or_else(|| limits.best_block(&demand, None));
    let analysis = occupancy::analyse(&limits, &demand, None);
    match args.format {
        Format::Json => output::json(&analysis),
        Format::Text => drop(output::line(text::analysis(&analysis))),
    }
    Ok(Exit::Ok)
}

fn limits(arch: Option<Arch>, board: &Board) -> Result<Limits, Failure> {
    match arch {
        Some(arch) => Limits::of_sm(arch.sm),
        None => Limits::of_device(&board.cuda_device().map_err(|failure| {
            failure
                .exit
                .because(format_args!("{:#}. With no device, name an architecture: --arch sm_121", failure.error))
        })?),
    }
    .or_exit(Exit::Usage)
}

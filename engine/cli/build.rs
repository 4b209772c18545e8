//! `echolock build`: loads every kernel on a device, or checks them for an architecture. It measures nothing.

use std::collections::BTreeMap;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use super::target::TargetArgs;
use crate::base::model::Arch;
use crate::base::units::counted;
use crate::measure::backend::ptxas;
use crate::report::Table;
use crate::run::runner::Stop;
use crate::tools::build::{self, KernelResult, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Check the CUDA kernels for this architecture, such as sm_121a, with no GPU. If ptxas is on PATH they are
    /// assembled too. May be repeated
    #[arg(long, value_delimiter = ',', conflicts_with = "target")]
    arch: Vec<Arch>,
    #[command(flatten)]
    target: TargetArgs,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let built = if args.arch.is_empty() { on_devices(&args.target)? } else { for_architectures(&args.arch)? };
    match args.format {
        Format::Json => output::json(&serde_json::json!({ "kernels": built })),
        Format::Text => print(&built),
    }
    Ok(Exit::failed_if(built.iter().any(|kernel| kernel.status == Status::Failed)))
}

fn on_devices(target: &TargetArgs) -> Result<Vec<KernelResult>, Failure> {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    build::on_devices(&target.devices(&stop)?, &stop).map_err(refusal)
}

fn for_architectures(architectures: &[Arch]) -> Result<Vec<KernelResult>, Failure> {
    let release = ptxas::release();
    output::progress(match &release {
        Some(release) => format!("assembling with ptxas {release}"),
        None => "note: ptxas is not on PATH, so each module's target is checked and none is assembled".into(),
    });
    build::for_architectures(architectures, release.is_some()).map_err(refusal)
}

/// A probe's kernels with the same status and detail share a row.
fn print(built: &[KernelResult]) {
    let mut table = Table::new(["Target", "Probe", "Kernels", "Status", "Detail"], [""; 0]);
    for of_probe in built.chunk_by(|a, b| (&a.target, a.probe) == (&b.target, b.probe)) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        of_probe.iter().for_each(|kernel| groups.entry((kernel.status, &kernel.detail)).or_default().push(kernel));
        for ((status, detail), group) in groups {
            let names = match group[..] {
                [one] => one.kernel.into(),
                _ => counted(group.len(), "kernel"),
            };
            table.row([group[0].target.clone(), group[0].probe.into(), names, status.to_string(), detail.clone()]);
        }
    }
    output::line(table.text().trim_end());
}

//! `echolock build`: loads every kernel on a device, or checks them for an architecture. It measures nothing.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::refusal;
use super::target::Target;
use crate::base::model::{Arch, Backend, DeviceInfo};
use crate::base::units::counted;
use crate::measure::backend::{self, PAUSE, ptxas};
use crate::probes::PROBES;
use crate::report::Table;
use crate::run::runner::{self, Stop};

#[derive(clap::Args)]
pub struct Args {
    /// Check the CUDA kernels for this architecture, such as sm_121a, with no GPU. If ptxas is on PATH they are
    /// assembled too. May be repeated
    #[arg(long, value_delimiter = ',', conflicts_with = "target")]
    arch: Vec<Arch>,
    #[command(flatten)]
    target: Target,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Loaded,
    Assembled,
    /// Its module's target admits the architecture, and no assembler has seen it.
    Fits,
    Unsupported,
    Failed,
}

#[derive(Serialize)]
struct Built {
    /// A device's name, or an architecture.
    target: String,
    probe: &'static str,
    kernel: &'static str,
    status: Status,
    detail: String,
}

pub fn run(args: Args) -> Outcome {
    let built = if args.arch.is_empty() { on_devices(&args.target)? } else { for_architectures(&args.arch)? };
    match args.format {
        Format::Json => output::json(&serde_json::json!({ "kernels": built })),
        Format::Text => print(&built),
    }
    Ok(Exit::failed_if(built.iter().any(|kernel| kernel.status == Status::Failed)))
}

fn kernels() -> impl Iterator<Item = (&'static str, &'static backend::Kernel)> {
    PROBES.iter().flat_map(|probe| probe.kernels().into_iter().map(|kernel| (probe.spec.name.as_str(), kernel)))
}

fn on_devices(target: &Target) -> Result<Vec<Built>, Failure> {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let mut built = Vec::new();
    for device @ DeviceInfo { name, index, .. } in &target.devices(&stop)? {
        let loaded = runner::load_kernels(device, &stop).map_err(refusal)?;
        // A kernel in another backend's language is nothing that this device lacks.
        let is_written = |kernel: &backend::Kernel| match device.backend {
            Backend::Cuda => !kernel.ptx.is_empty(),
            Backend::Wgpu => kernel.shader.is_some(),
            Backend::Cpu | Backend::Auto => kernel.cpu.is_some(),
        };
        built.extend(kernels().zip(loaded).filter(|((_, kernel), _)| is_written(kernel)).map(
            |((probe, kernel), loaded)| {
                let (status, detail) = match loaded {
                    Ok(()) => (Status::Loaded, String::new()),
                    Err(backend::Error::Unsupported(why)) => (Status::Unsupported, why),
                    Err(error) => (Status::Failed, error.to_string()),
                };
                Built { target: format!("{index} ({name})"), probe, kernel: &kernel.name, status, detail }
            },
        ));
    }
    Ok(built)
}

fn for_architectures(architectures: &[Arch]) -> Result<Vec<Built>, Failure> {
    let release = ptxas::release();
    match &release {
        Some(release) => output::progress(format_args!("assembling with ptxas {release}")),
        None => {
            output::progress("note: ptxas is not on PATH, so each module's target is checked and none is assembled")
        }
    }
    let mut built = Vec::new();
    for &arch in architectures {
        // Every timed launch needs it.
        if let Some(oldest) = PAUSE.ptx.iter().filter_map(backend::Ptx::target).find(|target| !target.runs_on(arch.sm))
        {
            return Err(Exit::Usage.because(format!("{arch} is older than {oldest}: measure it with --backend wgpu")));
        }
        let all = || kernels().chain([("harness", &*PAUSE)]).filter(|(_, kernel)| !kernel.ptx.is_empty());
        let modules: BTreeMap<_, _> =
            all().flat_map(|(_, kernel)| kernel.ptx_for(arch.sm)).map(|ptx| (&ptx.name, ptx)).collect();
        let assemble = |(name, ptx)| (name, release.as_ref().map(|_| ptxas::assemble(ptx, arch)));
        let assembled: BTreeMap<_, _> = modules.into_par_iter().map(assemble).collect();
        for (probe, kernel) in all() {
            let (status, detail) = match kernel.ptx_for(arch.sm).map(|ptx| (ptx, &assembled[&ptx.name])) {
                Err(why) => (Status::Unsupported, why),
                Ok((ptx, None)) => (Status::Fits, format!("{}.ptx", ptx.name)),
                Ok((ptx, Some(Ok(())))) => (Status::Assembled, format!("{}.ptx", ptx.name)),
                Ok((ptx, Some(Err(backend::Error::Unsupported(why))))) => {
                    (Status::Fits, format!("{}.ptx: {why}", ptx.name))
                }
                Ok((_, Some(Err(backend::Error::Unavailable(why))))) => return Err(Exit::Unavailable.because(why)),
                Ok((_, Some(Err(error)))) => (Status::Failed, error.to_string()),
            };
            built.push(Built { target: arch.to_string(), probe, kernel: &kernel.name, status, detail });
        }
    }
    Ok(built)
}

/// Kernels that fared alike share a row.
fn print(built: &[Built]) {
    let mut table = Table::new(["Target", "Probe", "Kernels", "Status", "Detail"], [""; 0]);
    for of_probe in built.chunk_by(|a, b| (&a.target, a.probe) == (&b.target, b.probe)) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        of_probe.iter().for_each(|kernel| groups.entry((kernel.status, &kernel.detail)).or_default().push(kernel));
        for ((status, detail), group) in groups {
            let names = match group[..] {
                [one] => one.kernel.into(),
                _ => counted(group.len(), "kernel"),
            };
            let status = serde_json::json!(status).as_str().unwrap_or_default().to_owned();
            table.row([group[0].target.clone(), group[0].probe.into(), names, status, detail.clone()]);
        }
    }
    output::line(table.text().trim_end());
}

//! Checks that every kernel loads on a device, or would on a CUDA architecture. It measures nothing.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;

use crate::base::model::{Arch, Backend, DeviceInfo};
use crate::measure::backend::{self, PAUSE, ptxas};
use crate::probes;
use crate::run::runner::{self, Error, Stop};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Loaded,
    Assembled,
    /// Its module is built for a target that the architecture runs, but it was not assembled.
    Fits,
    Unsupported,
    Failed,
}

#[derive(Serialize)]
pub struct KernelResult {
    /// A device's name, or an architecture.
    pub target: String,
    pub probe: &'static str,
    pub kernel: &'static str,
    pub status: Status,
    pub detail: String,
}

/// Has a worker load every kernel on each device.
pub fn on_devices(devices: &[DeviceInfo], stop: &Stop) -> Result<Vec<KernelResult>, Error> {
    let mut built = Vec::new();
    for device @ DeviceInfo { name, index, .. } in devices {
        let loaded = runner::load_kernels(device, stop)?;
        // A kernel that is not written for this backend is left out, and not called unsupported.
        let is_written = |kernel: &backend::Kernel| match device.backend {
            Backend::Cuda => !kernel.ptx.is_empty(),
            Backend::Wgpu => kernel.shader.is_some(),
            Backend::Cpu | Backend::Auto => kernel.cpu.is_some(),
        };
        built.extend(probes::kernels().zip(loaded).filter(|((_, kernel), _)| is_written(kernel)).map(
            |((probe, kernel), loaded)| {
                let (status, detail) = match loaded {
                    Ok(()) => (Status::Loaded, String::new()),
                    Err(backend::Error::Unsupported(why)) => (Status::Unsupported, why),
                    Err(error) => (Status::Failed, error.to_string()),
                };
                KernelResult { target: format!("{index} ({name})"), probe, kernel: &kernel.name, status, detail }
            },
        ));
    }
    Ok(built)
}

/// Finds each CUDA kernel's module for each architecture, with no GPU. With `use_ptxas` it assembles them too.
pub fn for_architectures(architectures: &[Arch], use_ptxas: bool) -> Result<Vec<KernelResult>, Error> {
    let mut built = Vec::new();
    for &arch in architectures {
        // Every timed launch needs the pause kernel, so without it nothing can be measured.
        if let Some(oldest) = PAUSE.ptx.iter().filter_map(backend::Ptx::target).find(|target| !target.runs_on(arch.sm))
        {
            return Err(Error::Invalid(format!("{arch} is older than {oldest}: measure it with --backend wgpu")));
        }
        let modules: BTreeMap<_, _> = probes::cuda_kernels()
            .flat_map(|(_, kernel)| kernel.ptx_for(arch.sm))
            .map(|ptx| (&ptx.name, ptx))
            .collect();
        let assemble = |(name, ptx)| (name, use_ptxas.then(|| ptxas::assemble(ptx, arch)));
        let assembled: BTreeMap<_, _> = modules.into_par_iter().map(assemble).collect();
        for (probe, kernel) in probes::cuda_kernels() {
            let (status, detail) = match kernel.ptx_for(arch.sm).map(|ptx| (ptx, &assembled[&ptx.name])) {
                Err(why) => (Status::Unsupported, why),
                Ok((ptx, None)) => (Status::Fits, format!("{}.ptx", ptx.name)),
                Ok((ptx, Some(Ok(())))) => (Status::Assembled, format!("{}.ptx", ptx.name)),
                Ok((ptx, Some(Err(backend::Error::Unsupported(why))))) => {
                    (Status::Fits, format!("{}.ptx: {why}", ptx.name))
                }
                Ok((_, Some(Err(backend::Error::Unavailable(why))))) => return Err(Error::Unavailable(why.clone())),
                Ok((_, Some(Err(error)))) => (Status::Failed, error.to_string()),
            };
            built.push(KernelResult { target: arch.to_string(), probe, kernel: &kernel.name, status, detail });
        }
    }
    Ok(built)
}

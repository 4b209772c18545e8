//! `occupancy --verify`: compares our occupancy calculation with the CUDA driver's, for every kernel that echolock has.
//! The driver is asked in a worker.

use serde::Serialize;

use crate::base::model::{Compiled, DeviceInfo};
use crate::measure::backend::{self, Kernel};
use crate::probes;
use crate::run::runner::{self, Stop};
use crate::run::worker::{DriverOccupancy, OccupancyQuery};
use crate::tools::codeobj::{self, Options};
use crate::tools::occupancy::{Agreement, Limits};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The comparison could not be started.
    #[error(transparent)]
    Runner(#[from] runner::Error),
    /// The driver failed on a kernel that it should support.
    #[error("{0}")]
    Kernel(String),
}

#[derive(Serialize)]
pub struct KernelCheck {
    pub name: &'static str,
    #[serde(flatten)]
    pub compiled: Compiled,
    #[serde(flatten)]
    pub agreement: Agreement,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub device: &'a str,
    pub limits: Limits,
    /// Whether the device's limits equal those in our table. Null for an architecture that the table lacks.
    pub table_agrees: Option<bool>,
    pub cases: u64,
    pub differing: u64,
    pub kernels: Vec<KernelCheck>,
    /// Kernels that this device or its driver cannot load.
    pub unsupported: Vec<&'static str>,
}

impl Report<'_> {
    pub fn passed(&self) -> bool {
        self.differing == 0 && self.cases > 0 && self.table_agrees != Some(false)
    }
}

pub fn check<'a>(device: &'a DeviceInfo, stop: &Stop) -> Result<Report<'a>, Error> {
    let limits = Limits::of_device(device).map_err(|error| runner::Error::Unavailable(error.to_string()))?;
    let query = OccupancyQuery {
        device: device.clone(),
        max_block: limits.max_threads_per_block,
        max_shared_bytes: limits.shared_bytes_per_block_optin,
        shared_sizes: limits.boundary_shared_sizes(0),
    };
    let (mut kernels, mut unsupported) = (Vec::new(), Vec::new());
    for ((_, kernel), answer) in probes::cuda_kernels().zip(runner::query_occupancy(query, stop)?) {
        match answer {
            Ok(driver) => kernels.push(compare(kernel, &limits, &driver)?),
            Err(backend::Error::Unsupported(_)) => unsupported.push(kernel.name.as_str()),
            Err(error) => return Err(Error::Kernel(error.to_string())),
        }
    }
    Ok(Report {
        device: &device.name,
        limits,
        table_agrees: Limits::of_sm(limits.sm).ok().map(|table| table == limits),
        cases: kernels.iter().map(|kernel| kernel.agreement.cases).sum(),
        differing: kernels.iter().map(|kernel| kernel.agreement.differing).sum(),
        kernels,
        unsupported,
    })
}

fn compare(kernel: &'static Kernel, limits: &Limits, driver: &DriverOccupancy) -> Result<KernelCheck, Error> {
    let &DriverOccupancy { registers, static_shared_bytes, max_threads, .. } = driver;
    let compiled = Compiled { registers, static_shared_bytes, max_threads };
    let agreement = limits.verify(&compiled, barriers(kernel, limits.sm).unwrap_or(1), |block, bytes| {
        let unasked = || Error::Kernel(format!("the driver was not asked about {} with {bytes} bytes", kernel.name));
        driver.blocks_per_sm(block, bytes).ok_or_else(unasked)
    })?;
    Ok(KernelCheck { name: &kernel.name, compiled, agreement })
}

/// How many barriers a kernel uses, read from its PTX, since the driver does not say.
fn barriers(kernel: &Kernel, sm: u32) -> Option<u32> {
    let module = codeobj::read(kernel.ptx_for(sm).ok()?.text.as_bytes(), &Options::default())?;
    module.objects.first()?.kernels.iter().find(|found| found.name == kernel.name)?.barriers
}

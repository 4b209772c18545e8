//! The probes, one to a folder, and the list of them.

mod ceiling;
pub mod clock;
pub mod command;
pub mod concurrency;
pub mod decode;
pub mod endpoint;
pub mod file_load;
pub mod file_page;
pub mod gemm;
pub mod kernel;
pub mod link;
pub mod load;
pub mod memory;
pub mod mma;
pub mod pointer_chase;
pub mod soak;
pub mod spin;
pub mod stopwatch;
pub mod sync;
mod windows;
pub mod workload;

use std::sync::LazyLock;

use crate::base::model::{Job, Params, ProbeSpec, Registry, StepStatus};
use crate::base::sys::now_ns;
use crate::measure::backend::{Kernel, PAUSE};
use crate::measure::harness::{self, Harness};
use crate::measure::program;
use crate::results::record::{Event, Sink};

pub static PROBES: &[&Probe] = &[
    &memory::PROBE,
    &pointer_chase::PROBE,
    &file_page::PROBE,
    &file_load::PROBE,
    &sync::PROBE,
    &clock::PROBE,
    &mma::PROBE,
    &gemm::PROBE,
    &decode::PROBE,
    &link::PROBE,
    &concurrency::PROBE,
    &soak::PROBE,
    &workload::PROBE,
    &kernel::PROBE,
    &command::PROBE,
    &endpoint::PROBE,
];

pub struct Probe {
    pub spec: &'static LazyLock<ProbeSpec>,
    pub run: Run,
}

pub enum Run {
    OnDevice {
        run: fn(&Harness) -> harness::Result<()>,
        kernels: fn() -> Vec<&'static Kernel>,
        /// Parameters with which `selftest` reaches every verified case quickly.
        selftest: &'static [(&'static str, &'static str)],
    },
    /// It opens no device, and makes its own records. An error fails its step.
    Outside(RunOutside),
}

type RunOutside = fn(&Job, &mut dyn FnMut(Event)) -> Result<StepStatus, String>;

impl Probe {
    pub fn kernels(&self) -> Vec<&'static Kernel> {
        match self.run {
            Run::OnDevice { kernels, .. } => kernels(),
            Run::Outside(_) => Vec::new(),
        }
    }

    /// `None` for a probe that has no oracle of its own.
    pub fn selftest_params(&self) -> Option<Params> {
        let Run::OnDevice { selftest, .. } = self.run else { return None };
        let given = selftest.iter().filter_map(|(key, text)| self.spec.read(key, &(*text).into()).ok());
        let mut params = self.spec.defaults();
        params.0.extend(given.map(|(name, value)| (name.to_owned(), value)));
        Some(params)
    }
}

/// The specs of [`PROBES`], for the layers that plan, analyse and report.
pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| PROBES.iter().map(|probe| (*probe.spec).clone()).collect());
    &REGISTRY
}

/// By a name as a user types it; see [`Registry::find`].
pub fn find(name: &str) -> Option<&'static Probe> {
    let spec = registry().find(name)?;
    PROBES.iter().copied().find(|probe| probe.spec.name == spec.name)
}

/// Every probe's kernels, each with its probe's name.
pub fn kernels() -> impl Iterator<Item = (&'static str, &'static Kernel)> {
    PROBES.iter().flat_map(|probe| probe.kernels().into_iter().map(|kernel| (probe.spec.name.as_str(), kernel)))
}

/// Those of [`kernels`] that have PTX, and the harness's own.
pub fn cuda_kernels() -> impl Iterator<Item = (&'static str, &'static Kernel)> {
    kernels().chain([("harness", &*PAUSE)]).filter(|(_, kernel)| !kernel.ptx.is_empty())
}

/// Runs one job in this process, from its `probe_start` to its `probe_end`, and then identifies the tracked files.
pub fn run(job: &Job, sink: Sink) -> StepStatus {
    let entry_spec = || registry().stored(&job.probe).for_work(&job.work);
    let status = match find(&job.probe) {
        Some(Probe { run: Run::OnDevice { run, .. }, .. }) => harness::run(&entry_spec(), job, sink, *run),
        Some(Probe { run: Run::Outside(run), .. }) => run_outside(*run, job, sink),
        None => {
            sink(now_ns(), Event::Error { message: format!("this version has no probe named {}", job.probe) });
            StepStatus::Error
        }
    };
    // Not before the probe, which may have been given an empty page cache to start from.
    job.track.iter().for_each(|path| sink(now_ns(), Event::File(program::identify(path, false))));
    status
}

fn run_outside(run: RunOutside, job: &Job, sink: Sink) -> StepStatus {
    sink(now_ns(), Event::ProbeStart { params: job.params.clone() });
    let mut failed_checks = 0;
    let ended = run(job, &mut |event| {
        failed_checks += u64::from(matches!(event, Event::Check { pass: false, .. }));
        sink(now_ns(), event);
    });
    let status = ended.unwrap_or_else(|message| {
        sink(now_ns(), Event::Error { message });
        StepStatus::Error
    });
    sink(now_ns(), Event::ProbeEnd { status, failed_checks });
    status
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_default_and_selftest_parameter_reads() {
        for probe in PROBES {
            let defaults = probe.spec.params.iter().filter_map(|param| Some((param.name, param.default?)));
            let selftest = if let Run::OnDevice { selftest, .. } = probe.run { selftest } else { &[] };
            for (key, text) in defaults.chain(selftest.iter().copied()) {
                assert!(probe.spec.read(key, &text.into()).is_ok(), "{}: {key}={text}", probe.spec.name);
            }
        }
    }

    #[test]
    fn every_kernel_has_its_own_name_and_is_in_its_modules() {
        let mut names = HashSet::new();
        for (_, kernel) in kernels() {
            assert!(names.insert(&kernel.name), "{} is used twice", kernel.name);
            for ptx in &kernel.ptx {
                assert!(
                    ptx.text.contains(&format!(".entry {}(", kernel.name)),
                    "{} is not in {}",
                    kernel.name,
                    ptx.name
                );
            }
        }
    }
}

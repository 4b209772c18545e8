//! Readies one configuration after another on a device. What two share is made once: the inputs, the reference's
//! answers and the buffer that empties the cache.

use std::collections::HashSet;
use std::rc::Rc;

use super::buffers::{BufferCache, StoredBuffer};
use super::build::{Built, Refusal, Routine};
use super::compare::VECTOR_BYTES;
use super::reference::Answers;
use super::trial::{Cache, KernelTrial};
use super::watchdog::Watchdog;
use crate::base::model::{DeviceInfo, Failure, KernelCode, Params, Reference, Severity, UserKernel};
use crate::base::units::{MIB, format_bytes};
use crate::measure::backend::{self, Memory, Op, Slice};
use crate::measure::harness::{Harness, Result, Stop};

/// A plain reference may be this much slower than the limit of the kernel that it checks.
pub const REFERENCE_PATIENCE: f64 = 10.0;
/// What is read to empty the cache of a GPU that does not tell its size. No GPU's is over half of it.
pub const USUAL_EVICT_BYTES: u64 = 256 * MIB;
/// A software adapter reads slowly, and its times say nothing of a GPU.
pub const SOFTWARE_EVICT_BYTES: u64 = 8 * MIB;

pub struct Bench<'a> {
    harness: &'a Harness<'a>,
    watchdog: Rc<Watchdog>,
    buffers: BufferCache,
    /// What the buffers' answers were worked out from, and how that went.
    answers: Option<(String, Result<()>)>,
    evict: Option<Slice>,
    /// What the timer adds to a launch, once it has been measured.
    pub overhead_ns: f64,
    warned: HashSet<String>,
}

fn evict_bytes(device: &DeviceInfo, params: &Params) -> u64 {
    let usual = device.cache_bytes.map_or(USUAL_EVICT_BYTES, |cache| 4 * cache);
    let usual = if device.is_gpu() { usual } else { SOFTWARE_EVICT_BYTES };
    params.count("evict_size").unwrap_or(usual).next_multiple_of(VECTOR_BYTES)
}

/// What cannot be done on this device is `NotLaunched`, and any other error is `otherwise`.
pub fn refusal(stop: Stop, otherwise: Failure) -> Refusal {
    match stop {
        Stop::Unsupported(why) => Failure::NotLaunched.because(why),
        Stop::Wrong(why) => Failure::Wrong.because(why),
        Stop::Failed(why) => otherwise.because(why),
    }
}

impl<'a> Bench<'a> {
    pub fn new(harness: &'a Harness<'a>) -> Self {
        let (buffers, answers, evict, warned) = Default::default();
        Self { harness, watchdog: Rc::new(Watchdog::start()), buffers, answers, evict, overhead_ns: 0.0, warned }
    }

    /// For after a kernel that may have written anywhere.
    pub fn discard_buffers(&mut self) {
        (self.buffers, self.answers) = Default::default();
    }

    /// Has the driver compile a routine, and holds its launch against the limits of the device and the kernel.
    fn load(&self, routine: &Routine, code: &KernelCode) -> std::result::Result<(), Refusal> {
        let device = self.harness.device();
        device.prepare(&routine.kernel).map_err(|error| match error {
            backend::Error::Unsupported(why) => Failure::NotLaunched.because(format!("{}: {why}", code.file)),
            error => {
                let log = error.to_string().replace("ptxas application ptx input", code.file.as_str());
                let first = log.lines().find(|line| line.contains("error")).unwrap_or(&log);
                Failure::NotCompiled.because(if first == log {
                    format!("{}: {log}", code.title())
                } else {
                    format!("{first}\n{log}")
                })
            }
        })?;
        let compiled = device.kernel_resources().and_then(|it| it.compiled(&routine.kernel)).ok();
        let limit = |name: &str| self.harness.info().limits.get(name).and_then(|value| value.as_u64());
        let threads = routine.block.iter().fold(1u64, |threads, side| threads.saturating_mul((*side).into()));
        let shared = routine.static_shared_bytes.or(compiled.map(|it| it.static_shared_bytes.into())).unwrap_or(0)
            + u64::from(routine.dynamic_shared_bytes);
        let most_threads = compiled.map(|it| it.max_threads.into()).or(limit("max_threads_per_block"));
        let most_shared = limit("shared_bytes_per_block_optin").or(limit("shared_bytes_per_block"));
        let why = match (most_threads.filter(|most| threads > *most), most_shared.filter(|most| shared > *most)) {
            (Some(most), _) => format!("a block of {} has {most} threads at most here, not {threads}", code.entry),
            (_, Some(most)) => {
                let [most, own] = [most, shared].map(format_bytes);
                format!("a block has {most} of shared memory at most here, and {} takes {own}", code.entry)
            }
            (None, None) => return Ok(()),
        };
        Err(Failure::NotLaunched.because(why))
    }

    fn work_out_answers(&mut self, kernel: &UserKernel, built: &Built, buffers: &[Rc<StoredBuffer>]) -> Result<()> {
        let answers = Answers { device: self.harness.device(), buffers };
        match (&kernel.reference, &built.reference) {
            (Some(Reference::Program(program)), _) => answers.run_program(program, kernel, self.harness.job)?,
            (_, Some(routine)) => answers.run_kernel(routine, &self.watchdog)?,
            _ => return Ok(()),
        }
        if let Some(Reference::Kernel { shares_launch: true, .. }) = kernel.reference {
            answers.check_reaches_end()?;
        }
        for warning in answers.examine()?.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            self.harness.finding(
                "weak_check",
                Severity::Warn,
                format!("The check of {} is weak, as {warning}.", kernel.code.title()),
            );
        }
        Ok(())
    }

    fn cache(&mut self, params: &Params) -> Result<Cache> {
        let (device, bytes) = (self.harness.device(), evict_bytes(self.harness.info(), params));
        if params.text("cache") == Some("warm") {
            return Ok(Cache::Warm);
        }
        let evict = match self.evict.take().filter(|known| known.bytes() == bytes.min(device.max_buffer_bytes())) {
            Some(known) => known,
            None => {
                let new = device.alloc(Memory::Device, bytes.min(device.max_buffer_bytes()))?.whole();
                device.run(vec![Op::Fill { to: new.clone(), word: self.harness.nonce() }])?;
                new
            }
        };
        Ok(Cache::Cold(self.evict.insert(evict).clone()))
    }

    /// A trial that launches the kernel once on each of `copies` of its buffers.
    pub fn ready(
        &mut self,
        kernel: &UserKernel,
        params: &Params,
        built: &Built,
        copies: usize,
    ) -> std::result::Result<KernelTrial, Refusal> {
        let (device, refused) = (self.harness.device(), |stop| refusal(stop, Failure::Refused));
        std::iter::once(&built.routine)
            .chain(&built.reference)
            .zip(kernel.codes())
            .try_for_each(|(it, code)| self.load(it, code))?;
        let asked =
            format!("{:?}", (&kernel.args, &kernel.reference, built.reference.as_ref().map(|it| &it.identity), copies));
        // Taken first, since the buffers that hold those answers may now be dropped.
        let known = self.answers.take().filter(|(known, _)| *known == asked);
        let buffers = self.buffers.get(device, kernel, self.harness.job.seed, copies).map_err(refused)?;
        let limit_s = params.number("launch_timeout").unwrap_or(f64::INFINITY);
        self.watchdog.limit_s.set(REFERENCE_PATIENCE * limit_s);
        let answers = known.unwrap_or_else(|| (asked, self.work_out_answers(kernel, built, &buffers)));
        self.answers.insert(answers).1.clone().map_err(refused)?;
        self.watchdog.limit_s.set(limit_s);
        let cache = self.cache(params).map_err(refused)?;
        KernelTrial::new(device, &built.routine, buffers, cache, self.watchdog.clone(), self.overhead_ns)
            .map_err(refused)
    }
}

//! Proof that the oracles reject wrong work. A clean run of a probe names its verified cases; it is then run with each
//! fault in turn, and none of those cases may give a figure.

use std::time::Duration;

use camino::Utf8Path;
use serde::Serialize;

use super::admission::{FreeMemory, admit_disk};
use super::guard::GuardedDevices;
use super::one_shot::{JobRun, run_jobs};
use super::{Error, Observer, Stop};
use crate::base::model::{Case, DeviceInfo, Fault, Job, Needs, Policy, StepStatus, Verdict, Work};
use crate::measure::host::Root;
use crate::probes::Probe;
use crate::results::record::Event;

/// For each job. A first launch may wait for the driver's compiler, on a slow board that is busy.
const TIMEOUT: Duration = Duration::from_secs(300);

/// One fault in one case.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FaultResult {
    pub probe: &'static str,
    /// `None` where the whole probe cannot be tried.
    pub metric: Option<String>,
    pub case: Case,
    pub fault: Fault,
    /// `None`: unsupported here.
    pub caught: Option<bool>,
    pub detail: String,
}

/// The results of testing one probe.
#[derive(Debug, Default)]
pub struct ProbeResult {
    pub cases: Vec<FaultResult>,
    /// What went wrong without any fault.
    pub failures: Vec<String>,
}

/// A device that is held for the test, as it would be for a run.
pub struct Selftest<'a> {
    device: &'a DeviceInfo,
    guard: GuardedDevices,
    stop: &'a Stop,
}

impl<'a> Selftest<'a> {
    pub fn begin(device: &'a DeviceInfo, policy: &Policy, stop: &'a Stop, observer: Observer) -> Result<Self, Error> {
        let guard = GuardedDevices::acquire(&Root::live(), std::slice::from_ref(device), policy, stop, observer)?;
        Ok(Self { device, guard, stop })
    }

    /// `scratch` is an empty folder, which the caller removes.
    pub fn probe(&self, probe: &Probe, scratch: &Utf8Path) -> Result<ProbeResult, Error> {
        let (spec, backend) = (probe.spec, self.device.backend);
        let mut tested = ProbeResult::default();
        let Some(params) = probe.selftest_params().filter(|_| spec.backends.contains(&backend)) else {
            let why = match probe.selftest_params() {
                Some(_) => format!("it does not run on the {backend} backend"),
                None => "it has no oracle of its own".into(),
            };
            tested.cases.extend(untried(&spec.name, None, &Case::new(), &why));
            return Ok(tested);
        };
        let free = FreeMemory::read(&Root::live(), self.device, None, || self.guard.free_bytes(0));
        let free = free.map_err(Error::Unavailable)?;
        let room = free.room([]);
        let needs = (spec.needs)(&params, &room);
        free.admit(&needs, &Needs::default())
            .and_then(|()| if needs.disk_bytes > 0 { admit_disk(scratch, needs.disk_bytes) } else { Ok(()) })
            .map_err(|why| Error::Refused(format!("the test of {} does not fit: {why}", spec.name)))?;

        let parts = (spec.parts)(&params, backend);
        let whole = parts.is_empty().then_some(None);
        for part in parts.into_iter().map(Some).chain(whole) {
            let job = |fault: Option<Fault>| {
                let scratch_dir = scratch.join(fault.map_or("clean", Fault::name));
                std::fs::create_dir_all(&scratch_dir)
                    .map_err(|error| Error::Invalid(format!("cannot keep scratch files in {scratch}: {error}")))?;
                Ok(Job {
                    probe: spec.name.clone(),
                    params: params.clone(),
                    work: Work::BuiltIn,
                    device: self.device.clone(),
                    peers: Vec::new(),
                    seed: fastrand::u64(..),
                    room,
                    part: part.clone(),
                    cpu: None,
                    scratch_dir,
                    may_evict: self.guard.residents().is_empty(),
                    fault,
                })
            };
            let faults = std::iter::once(None).chain(Fault::WRONG_WORK.map(Some));
            let runs = run_jobs(&faults.map(job).collect::<Result<Vec<_>, Error>>()?, TIMEOUT, self.stop)?;
            if let [clean, faulty @ ..] = &runs[..] {
                tested.add(&spec.name, clean, faulty);
            }
        }
        Ok(tested)
    }
}

fn untried(probe: &'static str, metric: Option<&str>, case: &Case, why: &str) -> [FaultResult; 4] {
    let metric = metric.map(str::to_owned);
    Fault::WRONG_WORK.map(|fault| FaultResult {
        probe,
        metric: metric.clone(),
        case: case.clone(),
        fault,
        caught: None,
        detail: why.into(),
    })
}

/// A job's results: each one's metric, case, verdict and reason.
fn results(run: &JobRun) -> impl Iterator<Item = (&str, &Case, Verdict, &str)> {
    run.events.iter().filter_map(|event| match event {
        Event::Measure(measure) if measure.rep.is_none() => {
            let verdict = if measure.verified { Verdict::Verified } else { Verdict::Unverified };
            Some((&*measure.name, &measure.tags, verdict, ""))
        }
        Event::Unmeasured { name, tags, verdict, reason, .. } => Some((&**name, tags, *verdict, &**reason)),
        _ => None,
    })
}

/// Whether a faulty run rejected a case that the clean run verified, and how.
fn judge(run: &JobRun, metric: &str, case: &Case) -> (Option<bool>, String) {
    let same = || results(run).filter(|result| (result.0, result.1) == (metric, case));
    let error = run.events.iter().find_map(|event| match event {
        Event::Error { message } => Some(message),
        _ => None,
    });
    let cause = error.or(run.reason.as_ref()).map_or("the probe gave no result for it", String::as_str);
    match same().find(|result| matches!(result.2, Verdict::Verified | Verdict::Unverified)).or_else(|| same().next()) {
        Some((.., Verdict::Wrong, reason)) => (Some(true), reason.into()),
        Some((.., Verdict::Unsupported, reason)) => (None, reason.into()),
        Some(_) => (Some(false), "the wrong work gave a figure".into()),
        // A derived result, such as a ratio, is never computed once its input has been rejected.
        None if run.status == StepStatus::VerifyFailed && error.is_none() => {
            (Some(true), "withheld, since work that it rests on was rejected".into())
        }
        None => (Some(false), format!("no oracle judged it: {cause}")),
    }
}

impl ProbeResult {
    /// `faulty` is in the order of [`Fault::WRONG_WORK`].
    fn add(&mut self, probe: &'static str, clean: &JobRun, faulty: &[JobRun]) {
        if !matches!(clean.status, StepStatus::Ok | StepStatus::Unsupported) {
            self.failures.push(clean.reason.clone().unwrap_or_else(|| "it failed, and gave no reason".into()));
        }
        for (metric, case, verdict, reason) in results(clean) {
            match verdict {
                Verdict::Verified => {
                    self.cases.extend(Fault::WRONG_WORK.into_iter().zip(faulty).map(|(fault, run)| {
                        let (caught, detail) = judge(run, metric, case);
                        FaultResult { probe, metric: Some(metric.into()), case: case.clone(), fault, caught, detail }
                    }))
                }
                Verdict::Unsupported => self.cases.extend(untried(probe, Some(metric), case, reason)),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::record::Measure;

    fn figure(name: &str) -> Event {
        Event::Measure(Measure { name: name.into(), verified: true, ..Measure::default() })
    }

    fn rejected(name: &str) -> Event {
        let (unit, tags, reason) = Default::default();
        Event::Unmeasured { name: name.into(), unit, tags, verdict: Verdict::Wrong, reason }
    }

    fn run(status: StepStatus, events: Vec<Event>) -> JobRun {
        JobRun { status, reason: None, events }
    }

    #[test]
    fn only_an_oracle_catches_a_fault() {
        let error = Event::Error { message: "the launch failed".into() };
        let faulty = [
            run(StepStatus::VerifyFailed, vec![rejected("read")]),
            run(StepStatus::VerifyFailed, vec![rejected("read"), figure("ratio")]),
            run(StepStatus::VerifyFailed, vec![rejected("read"), error]),
            run(StepStatus::Error, Vec::new()),
        ];
        let mut tested = ProbeResult::default();
        tested.add("probe", &run(StepStatus::Ok, vec![figure("read"), figure("ratio")]), &faulty);
        let caught: Vec<_> = tested.cases.iter().filter_map(|case| case.caught).collect();
        assert_eq!(caught, [true, true, true, false, true, false, false, false]);
        assert!(tested.failures.is_empty());
    }

    #[test]
    fn a_case_that_is_wrong_without_a_fault_proves_nothing() {
        let wrong = || run(StepStatus::VerifyFailed, vec![rejected("read")]);
        let mut tested = ProbeResult::default();
        tested.add("probe", &wrong(), &[wrong(), wrong(), wrong(), wrong()]);
        assert_eq!((tested.cases.len(), tested.failures.len()), (0, 1));
    }
}

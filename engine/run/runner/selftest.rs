//! Proof that the oracles reject wrong work. A clean run of a probe names its verified cases; it is then run with each
//! fault in turn, and none of those cases may give a figure.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::admission::{FreeMemory, admit_disk};
use super::guard::GuardedDevices;
use super::one_shot::{JobRun, SMALL_JOB_LIMIT, run_jobs};
use super::{Error, Observer, Stop};
use crate::base::model::{Case, DeviceInfo, Fault, Job, Needs, Policy, StepStatus, Verdict};
use crate::base::units::counted;
use crate::measure::host::Root;
use crate::probes::{self, PROBES, Probe};
use crate::results::record::Event;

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

/// The results of testing one probe, or those of several added up.
#[derive(Debug, Default)]
pub struct ProbeResult {
    pub cases: Vec<FaultResult>,
    /// What went wrong without any fault.
    pub failures: Vec<String>,
}

/// The probes of these names, in the registry's order. With no names, all that have an oracle.
pub fn selftest_probes(names: &[String]) -> Result<Vec<&'static Probe>, Error> {
    let find = |name: &String| {
        let near = || crate::plan::suggestion(name, probes::registry().names());
        probes::find(name).ok_or_else(|| Error::Invalid(format!("unknown probe {name:?}: {}", near())))
    };
    let named = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let wanted = |probe: &&Probe| match names {
        [] => probe.selftest_params().is_some(),
        _ => named.iter().any(|named| std::ptr::eq(*named, *probe)),
    };
    Ok(PROBES.iter().copied().filter(wanted).collect())
}

/// A new folder in `parent`. The default is not `/tmp`, which is often in memory, where no read of a file is cold.
fn scratch_folder(parent: Option<&Utf8Path>) -> Result<tempfile::TempDir, Error> {
    let make = |parent: &std::path::Path| {
        let made = tempfile::Builder::new().prefix("echolock-selftest-").tempdir_in(parent);
        let advice = "name another folder with --scratch-dir";
        made.map_err(|error| Error::Invalid(format!("cannot keep scratch files: {error}; {advice}")))
    };
    match parent {
        Some(parent) => make(parent.as_ref()),
        None if std::env::var_os("TMPDIR").is_some() => make(&std::env::temp_dir()),
        None => make("/var/tmp".as_ref()).or_else(|_| make(&std::env::temp_dir())),
    }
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

    /// The probe's files go in a temporary folder under `scratch_parent`.
    pub fn probe(&self, probe: &Probe, scratch_parent: Option<&Utf8Path>) -> Result<ProbeResult, Error> {
        let folder = scratch_folder(scratch_parent)?;
        let scratch =
            &Utf8PathBuf::try_from(folder.path().to_owned()).map_err(|error| Error::Invalid(error.to_string()))?;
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
        let free = FreeMemory::read(&Root::live(), self.device, None, (&self.guard, 0));
        let free = free.map_err(Error::Unavailable)?;
        let free = free.for_step(|room| (spec.needs)(&params, room), free.available_bytes());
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
                    part: part.clone(),
                    scratch_dir,
                    may_evict: self.guard.residents().is_empty(),
                    fault,
                    ..Job::built_in(&spec.name, params.clone(), self.device, room)
                })
            };
            let faults = std::iter::once(None).chain(Fault::WRONG_WORK.map(Some));
            let runs = run_jobs(&faults.map(job).collect::<Result<Vec<_>, Error>>()?, SMALL_JOB_LIMIT, self.stop)?;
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
    pub fn caught(&self) -> usize {
        self.cases.iter().filter(|case| case.caught == Some(true)).count()
    }

    pub fn missed(&self) -> usize {
        self.cases.iter().filter(|case| case.caught == Some(false)).count()
    }

    pub fn extend(&mut self, other: Self) {
        self.cases.extend(other.cases);
        self.failures.extend(other.failures);
    }

    /// The test passes if at least one fault was tried, all were caught, and nothing failed without a fault.
    pub fn verdict(&self) -> Result<(), String> {
        match (self.caught(), self.missed()) {
            _ if !self.failures.is_empty() => Err("a probe failed without any fault".into()),
            (_, missed @ 1..) => Err(format!("{} got past the oracles", counted(missed, "fault"))),
            (0, _) => Err("no fault could be tried on this device".into()),
            _ => Ok(()),
        }
    }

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

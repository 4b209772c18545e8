//! From the run's summary to the answer: its problems, what was not checked, and one sentence.

use camino::Utf8PathBuf;
use serde::Serialize;

use super::examine::{Examined, Gpu};
use crate::base::lists::{grouped, some_of, unique};
use crate::base::model::{Diagnosis, Finding, Severity, StepStatus, split_output};
use crate::base::units::counted;
use crate::results::analysis::{NOT_LOADED, hardware_faults};
use crate::results::record::{Check, Env, GpuReading, Summary};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Healthy,
    Sick,
    /// Nothing wrong was found, but a GPU could not be put under load.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub summary: String,
    /// The gravest first. A `note` does not make the machine sick.
    pub problems: Vec<Problem>,
    pub unchecked: Vec<Unchecked>,
    pub passed: Vec<Passed>,
    /// The board, its GPUs and its software, by name.
    pub machine: indexmap::IndexMap<&'static str, String>,
    /// The run's directory. Null once the report is fit to share.
    pub run: Option<Utf8PathBuf>,
    #[serde(skip)]
    pub(super) hostname: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub code: String,
    pub severity: Severity,
    pub message: String,
    /// Lines after the first quote a log.
    pub evidence: String,
    pub cure: String,
    pub source: String,
}

#[derive(Debug, Serialize)]
pub struct Unchecked {
    pub what: String,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct Passed {
    pub what: String,
    pub seen: String,
}

fn problems(summary: &Summary) -> Vec<Problem> {
    let problem = |(finding, Diagnosis { summary, evidence, cure, source }): (&Finding, _)| Problem {
        code: finding.kind.clone(),
        severity: finding.severity,
        message: summary,
        evidence,
        cure,
        source,
    };
    hardware_faults(summary).into_iter().map(problem).collect()
}

/// Why the load on a GPU was not whole.
fn why_not_loaded(gpu: &Gpu, summary: &Summary) -> Option<String> {
    let stopped = || {
        let step = summary.about.steps.other.iter().find(|step| step.status != StepStatus::Unsupported);
        let stop = summary.findings.iter().find(|it| Finding::EARLY_STOPS.contains(&it.kind.as_str()));
        match (stop, step) {
            (None, Some(step)) if step.status == StepStatus::VerifyFailed => {
                Some("the load ended at a wrong answer".into())
            }
            _ => stop
                .map(|it| &it.message)
                .or_else(|| step?.reason.as_ref())
                .map(|it| split_output(it).0.trim_end_matches('.').into()),
        }
    };
    gpu.not_loaded.clone().or_else(|| gpu.left_out.clone()).or_else(stopped)
}

fn machine(env: &Env, examined: &Examined) -> indexmap::IndexMap<&'static str, String> {
    let names = grouped(examined.gpus.iter().map(|gpu| (&gpu.info.name, ())));
    let gpus =
        names.iter().map(|(name, all)| if all.len() > 1 { format!("{} × {name}", all.len()) } else { (*name).clone() });
    let drivers = env.driver.iter().map(|(name, version)| format!("{name} {version}"));
    let list = |items: Vec<String>| Some(items.join(", ")).filter(|list| !list.is_empty());
    let facts = [
        ("board", env.host.model.clone()),
        ("gpu", list(gpus.collect())),
        ("driver", list(drivers.collect())),
        ("os", env.host.os.clone()),
        ("kernel", env.kernel.release.clone()),
        ("bios", env.firmware.get("bios").cloned()),
        ("echolock", Some(env!("CARGO_PKG_VERSION").into())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

pub fn report(summary: &Summary, examined: &Examined, run: Utf8PathBuf, is_captured: bool) -> Report {
    let gpu_of = |check: &Check| {
        let is_it =
            |gpu: &&Gpu| check.device.as_ref().is_some_and(|name| *name == gpu.info.label(examined.gpus.len() > 1));
        examined.gpus.iter().find(is_it)
    };
    let what = |check: &Check| match &check.device {
        Some(device) if examined.gpus.len() > 1 => format!("{device}: {}", check.what),
        _ => check.what.clone(),
    };
    let (passed, unchecked): (Vec<_>, Vec<_>) = summary.about.checks.iter().partition(|check| check.checked);
    let mut unchecked = Vec::from_iter(unchecked.into_iter().map(|check| {
        let why = gpu_of(check).filter(|_| check.detail == NOT_LOADED).and_then(|gpu| why_not_loaded(gpu, summary));
        Unchecked { what: what(check), why: why.unwrap_or_else(|| check.detail.clone()) }
    }));
    if examined.gpus.is_empty() {
        unchecked.push(Unchecked { what: "any GPU, at rest or under load".into(), why: examined.why_none.clone() });
    }
    let capped = summary.findings.iter().filter(|finding| finding.kind == Finding::CLOCK_CAPPED);
    let capped =
        capped.map(|it| Passed { what: "the clock under load".into(), seen: it.message.trim_end_matches('.').into() });
    let passed = passed.into_iter().map(|check| Passed { what: what(check), seen: check.detail.clone() });

    let env: Env = serde::Deserialize::deserialize(&summary.env).unwrap_or_default();
    let (problems, machine) = (problems(summary), machine(&env, examined));
    let (verdict, sentence) = conclude(&problems, summary, examined, is_captured);
    let passed = passed.chain(capped).collect();
    Report {
        verdict,
        summary: sentence,
        problems,
        unchecked,
        passed,
        machine,
        run: Some(run),
        hostname: env.host.hostname,
    }
}

/// A reason without the advice that may follow it.
fn first_clause(why: &str) -> &str {
    [". ", "; "].iter().fold(why, |why, end| why.split(end).next().unwrap_or(why))
}

fn conclude(problems: &[Problem], summary: &Summary, examined: &Examined, is_captured: bool) -> (Verdict, String) {
    let faults = unique(problems.iter().filter(|it| it.severity != Severity::Note).map(|it| it.message.clone()));
    if !faults.is_empty() {
        return (Verdict::Sick, format!("Sick: {}.", some_of(&faults, "; ")));
    }
    // An integrated GPU beside the cards, which their backend does not reach, leaves the verdict as it is.
    let has_reachable = examined.gpus.iter().any(|gpu| gpu.is_reachable);
    let gpus = Vec::from_iter(examined.gpus.iter().filter(|gpu| gpu.is_reachable == has_reachable));
    let name = match &gpus[..] {
        [] => {
            return (Verdict::Unknown, format!("Unknown: no GPU was found, as {}.", first_clause(&examined.why_none)));
        }
        [gpu] => gpu.info.name.clone(),
        all => format!("the {}", counted(all.len(), "GPU")),
    };
    let notes = if problems.is_empty() { String::new() } else { format!(", with {}", counted(problems.len(), "note")) };
    if is_captured && !has_reachable {
        let is_read = examined.health.gpus.iter().flat_map(|gpu| &gpu.readings).any(|it| *it != GpuReading::default());
        let is_busy = examined.health.gpus.iter().flat_map(|gpu| &gpu.readings).any(GpuReading::is_busy);
        let seen = format!("the capture shows nothing wrong with {name}{notes}");
        return match (is_read, is_busy) {
            (false, _) => (Verdict::Unknown, format!("Unknown: {seen}, but it holds no sensor's reading.")),
            (_, true) => (Verdict::Unknown, format!("Unknown: {seen}, but it was taken beside other work.")),
            _ => (Verdict::Healthy, format!("Healthy: {seen}, though a capture cannot be put under load.")),
        };
    }
    let unjudged =
        summary.about.checks.iter().find(|it| !it.checked && it.detail.ends_with("another process was on the GPU"));
    let gap =
        gpus.iter().find_map(|gpu| Some((gpu.info.label(examined.gpus.len() > 1), why_not_loaded(gpu, summary)?)));
    match (gap, unjudged) {
        (Some((name, why)), _) => {
            let why = if why.contains("does not fit") { "there is too little free memory" } else { first_clause(&why) };
            (
                Verdict::Unknown,
                format!("Unknown: nothing wrong was found{notes}, but {name} did not get the whole load, as {why}."),
            )
        }
        (_, Some(check)) => {
            (Verdict::Unknown, format!("Unknown: {} is low, but another process was on the GPU.", check.what))
        }
        (None, None) => (
            Verdict::Healthy,
            format!("Healthy: {name} passed every check that could be made, at rest and under load{notes}."),
        ),
    }
}

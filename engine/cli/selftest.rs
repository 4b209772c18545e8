//! `echolock selftest`: injects each fault into each verified case, and fails unless the oracles catch them all.

use std::time::Instant;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::json;

use super::display::Display;
use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::{refusal, when_busy};
use super::target::Target;
use crate::base::model::{Fault, Policy, WhenBusy};
use crate::base::units::{counted, format_seconds, printable};
use crate::probes::{PROBES, Probe};
use crate::run::runner::{FaultResult, ProbeResult, Selftest, Stop};

#[derive(clap::Args)]
pub struct Args {
    /// The probes to test [default: all that have an oracle]
    #[arg(value_name = "PROBE")]
    probes: Vec<String>,
    #[command(flatten)]
    target: Target,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Where probes keep their files meanwhile [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR")]
    scratch_dir: Option<Utf8PathBuf>,
    /// What to do if another process holds the GPU: refuse, wait, quiet or share
    #[arg(long, value_name = "MODE", value_parser = when_busy, default_value = "refuse")]
    when_busy: WhenBusy,
    /// Test even if another process holds the GPU
    #[arg(long, conflicts_with = "when_busy")]
    force: bool,
}

fn chosen(names: &[String]) -> Result<Vec<&'static Probe>, Failure> {
    let is = |probe: &Probe, name: &String| probe.spec.name.eq_ignore_ascii_case(&name.replace('-', "_"));
    if let Some(name) = names.iter().find(|name| !PROBES.iter().any(|probe| is(probe, name))) {
        let near = crate::plan::suggestion(name, crate::probes::registry().names());
        return Err(Exit::Usage.because(format!("unknown probe {name:?}: {near}")));
    }
    let wanted = |probe: &&Probe| match names {
        [] => probe.selftest_params().is_some(),
        _ => names.iter().any(|name| is(probe, name)),
    };
    Ok(PROBES.iter().copied().filter(wanted).collect())
}

/// `/tmp` is often memory, where a file has no cold pages to read.
fn scratch(parent: Option<&Utf8Path>) -> Result<tempfile::TempDir, Failure> {
    let make = |parent: &std::path::Path| {
        let made = tempfile::Builder::new().prefix("echolock-selftest-").tempdir_in(parent);
        let advice = "name another folder with --scratch-dir";
        made.map_err(|error| Exit::Usage.because(format!("cannot keep scratch files: {error}; {advice}")))
    };
    match parent {
        Some(parent) => make(parent.as_ref()),
        None if std::env::var_os("TMPDIR").is_some() => make(&std::env::temp_dir()),
        None => make("/var/tmp".as_ref()).or_else(|_| make(&std::env::temp_dir())),
    }
}

pub fn run(args: Args) -> Outcome {
    let probes = chosen(&args.probes)?;
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let policy = Policy { when_busy: if args.force { WhenBusy::Share } else { args.when_busy }, ..Policy::default() };
    let (mut cases, mut failures, mut tally) = (Vec::new(), Vec::new(), Tally::default());
    for device in &args.target.devices(&stop)? {
        let mut display = Display::default();
        let selftest = Selftest::begin(device, &policy, &stop, &mut |notice| display.show(notice)).map_err(refusal)?;
        for probe in &probes {
            let (name, began, folder) = (&probe.spec.name, Instant::now(), scratch(args.scratch_dir.as_deref())?);
            let path = Utf8PathBuf::try_from(folder.path().to_owned()).or_exit(Exit::Usage)?;
            let tested = selftest.probe(probe, &path).map_err(refusal)?;
            if args.format == Format::Text {
                print(name, &tested, began);
            }
            tally.add(&tested.cases);
            failures.extend(tested.failures.iter().map(|why| json!({ "probe": name, "reason": why })));
            cases.extend(tested.cases.iter().map(|case| {
                let mut case = json!(case);
                case["device"] = json!(device.index);
                case
            }));
        }
    }
    let verdict = match tally {
        _ if !failures.is_empty() => Err("a probe failed without any fault".into()),
        Tally { missed: 1.., .. } => Err(format!("{} got past the oracles", counted(tally.missed, "fault"))),
        Tally { caught: 0, .. } => Err("no fault could be tried on this device".to_owned()),
        _ => Ok(()),
    };
    match args.format {
        Format::Json => output::json(&json!({ "cases": cases, "failures": failures })),
        Format::Text if verdict.is_ok() => {
            _ = output::line(format_args!("ok: all {} faults were caught", tally.caught))
        }
        Format::Text => {}
    }
    verdict.map(|()| Exit::Ok).map_err(|why| Exit::Failed.because(why))
}

#[derive(Default, Clone, Copy)]
struct Tally {
    caught: usize,
    missed: usize,
}

impl Tally {
    fn add(&mut self, cases: &[FaultResult]) {
        self.caught += cases.iter().filter(|case| case.caught == Some(true)).count();
        self.missed += cases.iter().filter(|case| case.caught == Some(false)).count();
    }
}

fn label(injected: &FaultResult) -> String {
    let metric = injected.metric.clone().unwrap_or_else(|| "all".into());
    injected.case.iter().fold(metric, |label, (key, value)| format!("{label} {key}={value}"))
}

fn print(probe: &str, tested: &ProbeResult, began: Instant) {
    let mut tally = Tally::default();
    tally.add(&tested.cases);
    let (tried, took) = (tally.caught + tally.missed, format_seconds(began.elapsed().as_secs_f64()));
    let cases = counted(tried.div_ceil(Fault::WRONG_WORK.len()), "case");
    output::line(match tried {
        0 => format!("{probe}: nothing could be tried"),
        _ => format!("{probe}: caught {} of {tried} faults in {cases} ({took})", tally.caught),
    });
    let failures = tested.failures.iter().map(|why| format!("FAILED without a fault: {why}"));
    let missed = tested.cases.iter().filter(|case| case.caught == Some(false));
    let missed = missed.map(|case| format!("MISSED {} in {}: {}", case.fault.name(), label(case), case.detail));
    let mut untried: Vec<_> = tested.cases.iter().filter(|case| case.caught.is_none()).collect();
    untried.dedup_by_key(|case| label(case));
    let untried = untried.chunk_by(|a, b| a.detail == b.detail).map(|alike| {
        let more = if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { String::new() };
        format!("unsupported: {}{more}: {}", label(alike[0]), alike[0].detail)
    });
    for line in failures.chain(missed).chain(untried) {
        output::line(format_args!("  {}", printable(&line)));
    }
}

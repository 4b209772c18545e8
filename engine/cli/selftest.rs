//! `echolock selftest`: injects each fault into each verified case, and fails unless the oracles catch them all.

use std::time::Instant;

use camino::Utf8PathBuf;
use serde_json::json;

use super::display::Display;
use super::exit::{Exit, OrExit, Outcome};
use super::output::{self, Format};
use super::supervise::{refusal, when_busy};
use super::target::TargetArgs;
use crate::base::model::{Fault, Policy, WhenBusy};
use crate::base::units::{counted, format_seconds, printable};
use crate::run::runner::{FaultResult, ProbeResult, Selftest, Stop, selftest_probes};

#[derive(clap::Args)]
pub struct Args {
    /// The probes to test [default: all that have an oracle]
    #[arg(value_name = "PROBE")]
    probes: Vec<String>,
    #[command(flatten)]
    target: TargetArgs,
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

pub fn run(args: Args) -> Outcome {
    let probes = selftest_probes(&args.probes).map_err(refusal)?;
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    let policy = Policy { when_busy: if args.force { WhenBusy::Share } else { args.when_busy }, ..Policy::default() };
    let (mut cases, mut failures, mut total) = (Vec::new(), Vec::new(), ProbeResult::default());
    for device in &args.target.devices(&stop)? {
        let mut display = Display::default();
        let selftest = Selftest::begin(device, &policy, &stop, &mut |notice| display.show(notice)).map_err(refusal)?;
        for probe in &probes {
            let (name, began) = (&probe.spec.name, Instant::now());
            let tested = selftest.probe(probe, args.scratch_dir.as_deref()).map_err(refusal)?;
            if args.format == Format::Text {
                print(name, &tested, began);
            }
            failures.extend(tested.failures.iter().map(|why| json!({ "probe": name, "reason": why })));
            cases.extend(tested.cases.iter().map(|case| {
                let mut case = json!(case);
                case["device"] = json!(device.index);
                case
            }));
            total.extend(tested);
        }
    }
    let verdict = total.verdict();
    match args.format {
        Format::Json => output::json(&json!({ "cases": cases, "failures": failures })),
        Format::Text if verdict.is_ok() => {
            _ = output::line(format_args!("ok: all {} faults were caught", total.caught()))
        }
        Format::Text => {}
    }
    verdict.map(|()| Exit::Ok).map_err(|why| Exit::Failed.because(why))
}

fn label(injected: &FaultResult) -> String {
    let metric = injected.metric.clone().unwrap_or_else(|| "all".into());
    injected.case.iter().fold(metric, |label, (key, value)| format!("{label} {key}={value}"))
}

fn print(probe: &str, tested: &ProbeResult, began: Instant) {
    let (tried, took) = (tested.caught() + tested.missed(), format_seconds(began.elapsed().as_secs_f64()));
    let cases = counted(tried.div_ceil(Fault::WRONG_WORK.len()), "case");
    output::line(match tried {
        0 => format!("{probe}: nothing could be tried"),
        _ => format!("{probe}: caught {} of {tried} faults in {cases} ({took})", tested.caught()),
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

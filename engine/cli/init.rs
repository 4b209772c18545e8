//! `init`: writes a plan for this board, or one whose limits come from a healthy run. It never overwrites a file.

use std::io::{self, Write};

use camino::{Utf8Path, Utf8PathBuf};

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::machine::Machine;
use super::output;
use super::plan_file::{self};
use crate::base::boards;
use crate::base::model::{Backend, Bound, Declared, DeviceInfo, DeviceSelector, Expectation, Plan, Severity};
use crate::base::units::{counted, format_quantity, printable};
use crate::plan::{self, Disk, Loader, Options};
use crate::report;
use crate::results::record::{RunStatus, Summary};

/// With fewer, a run says little of its own noise.
const ENOUGH_REPEATS: u32 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The new plan. A name that ends in .toml gets TOML, and - prints KDL
    #[arg(default_value = "echolock.kdl")]
    file: Utf8PathBuf,
    /// Repeat this run's plan, with expectations taken from its results
    #[arg(long, value_name = "RUN", conflicts_with_all = ["backend", "device", "sysroot"])]
    from: Option<Utf8PathBuf>,
    /// How much worse than the run, or than the board's usual figures, a result may be
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = margin)]
    margin: f64,
    #[command(flatten)]
    machine: Machine,
}

fn margin(text: &str) -> Result<f64, String> {
    match crate::base::units::parse_percent(text).map_err(|error| error.0)? {
        percent if percent < 100.0 => Ok(percent),
        _ => Err("a margin is under 100%".into()),
    }
}

pub fn run(args: Args) -> Outcome {
    let (file, printed) = (&args.file, args.file == "-");
    if !printed && file.symlink_metadata().is_ok() {
        return Err(exists(file));
    }
    let (plan, heading) = match &args.from {
        Some(run) => from_run(run, args.margin)?,
        None => for_board(&args.machine, args.margin)?,
    };
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(".".into());
    let as_toml = file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
    let comment = |line: &str| format!("{} {}\n", if as_toml { "#" } else { "//" }, printable(line));
    let usage = "`echolock plan FILE` runs it; with --dry-run it shows the schedule and how long that takes.";
    let body = plan::write(&plan, as_toml, &real_place(folder));
    let text = comment(&heading) + &comment(usage) + &body;
    if printed {
        output::line(text.trim_end());
        return Ok(Exit::Ok);
    }
    create(file, folder, &text)?;
    let limits = plan.entries.iter().map(|entry| entry.expect.len()).sum::<usize>();
    output::progress(format_args!("{} and {}", counted(plan.entries.len(), "entry"), counted(limits, "expectation")));
    output::line(file);
    Ok(Exit::Ok)
}

/// Where a folder that may not exist yet will be once links are followed, since `..` in a plan starts from there.
fn real_place(folder: &Utf8Path) -> Utf8PathBuf {
    let folder = Disk.identity(folder);
    let existing = folder.ancestors().find(|above| above.is_dir()).unwrap_or(&folder);
    plan::tidy(&Disk.identity(existing).join(folder.strip_prefix(existing).unwrap_or(&folder)))
}

fn exists(file: &Utf8Path) -> Failure {
    Exit::Usage.because(format_args!("{file} exists, and init never overwrites a file: give another name"))
}

/// The file appears whole and valid, or not at all.
fn create(file: &Utf8Path, folder: &Utf8Path, text: &str) -> Result<(), Failure> {
    use std::os::unix::fs::PermissionsExt;
    let failure = |cause: io::Error| match cause.kind() {
        io::ErrorKind::AlreadyExists if file.symlink_metadata().is_ok() => exists(file),
        _ => Exit::Usage.because(format_args!("cannot write {file}: {cause}")),
    };
    std::fs::create_dir_all(folder).map_err(failure)?;
    let mut draft =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder).map_err(failure)?;
    draft.write_all(text.as_bytes()).map_err(failure)?;
    let path = Utf8Path::from_path(draft.path()).unwrap_or(file);
    if let Err(faults) = plan_file::load(path, &Options::default(), &Disk) {
        return Err(Exit::Usage.because(format_args!("the plan would not be valid: {}", faults.0[0].message)));
    }
    draft.persist_noclobber(file).map(drop).map_err(|error| failure(error.error))
}

fn for_board(machine: &Machine, margin_pct: f64) -> Result<(Plan, String), Failure> {
    let devices = machine.devices(&machine.root()?)?;
    let device = devices.first().ok_or_else(|| Exit::Unavailable.because("the machine has no device"))?;
    let built_in = |name: &str| {
        plan_file::load(&plan_file::locate(name.into())?, &Options::default(), &Disk).map_err(plan_file::refuse)
    };
    let own = boards::lookup(device).and_then(|board| board.plan).map(built_in).transpose()?;
    // A board's limits hold for the backend that its plan names.
    let mut plan = match own.filter(|plan| plan.entries.iter().all(|entry| entry.settings.backend == device.backend)) {
        Some(plan) => plan,
        None if device.is_gpu() => with_usual_figures(built_in("builtin:common/nightly.kdl")?, device, margin_pct),
        None => {
            output::warning(format_args!("{} is not a GPU, so the plan measures the host", printable(&device.name)));
            built_in("builtin:quick.kdl")?
        }
    };
    if device.is_gpu() && !(plan.board.is_some() && plan.fits(device)) {
        plan.board = Some(device.name.clone());
    }
    plan.entries.retain(|entry| entry.spec.backends.contains(&device.backend));
    for settings in plan.entries.iter_mut().map(|entry| &mut entry.settings) {
        (settings.backend, settings.repeats) = (device.backend, settings.repeats.max(ENOUGH_REPEATS));
        if machine.names_devices() {
            settings.devices = devices.iter().map(|device| DeviceSelector::Index(device.index)).collect();
        }
    }
    let next = "After a healthy run, `echolock init --from runs/latest NEW_FILE` sets limits from it";
    plan.description = Some(format!("A survey of {}", device.name));
    Ok((plan, format!("A plan for {}. {next}.", device.name)))
}

/// Gives the shared entries the device's peak, and a limit on `read` where the table of boards knows what is usual.
fn with_usual_figures(mut plan: Plan, device: &DeviceInfo, margin_pct: f64) -> Plan {
    let (metric, select) = ("read".to_owned(), Default::default());
    let usual = boards::lookup(device).and_then(|board| board.typical("memory", &metric, &select));
    if let Some(entry) = plan.entries.iter_mut().find(|entry| entry.id == "dram") {
        entry.declared.extend(boards::peak_bandwidth(device).map(|peak| Declared {
            metric: metric.clone(),
            value: peak.value,
            source: Some(peak.source.to_owned()),
            select: select.clone(),
        }));
        entry.expect.extend(usual.map(|usual| Expectation {
            min: Some(Bound::Value((usual.low * (1.0 - margin_pct / 100.0)).floor())),
            max: None,
            of: None,
            under: Some(crate::base::model::IDLE.to_owned()),
            source: Some(format!("{}, {}", format_quantity(usual.low, "GB/s"), usual.source)),
            metric,
            select,
        }));
    }
    plan
}

fn from_run(path: &Utf8Path, margin_pct: f64) -> Result<(Plan, String), Failure> {
    let run = report::read(path).or_exit(Exit::Usage)?;
    let summary = &run.summary;
    if let Some(why) = unhealthy(summary) {
        return Err(Exit::Usage.because(format_args!("{path} cannot set expectations: {}", printable(&why))));
    }
    let mut plan = run.plan.ok_or_else(|| {
        Exit::Usage.because(format_args!("{path} holds no plan: name a run directory that has its manifest.json"))
    })?;
    for finding in summary.findings.iter().filter(|finding| finding.severity == Severity::Warn) {
        output::warning(printable(&finding.message));
    }
    if plan.entries.iter().any(|entry| entry.settings.repeats < ENOUGH_REPEATS) {
        output::warning(format_args!("with under {ENOUGH_REPEATS} repeats, the limits allow for little of the noise"));
    }
    plan::baseline(&mut plan, summary, margin_pct);

    // The limits hold for this device and backend alone.
    let devices = &summary.about.devices;
    if let Some(first) = devices.first() {
        if plan.board.is_none() && devices.iter().all(|device| device.name == first.name) {
            plan.board = Some(first.name.clone());
        }
        for settings in plan.entries.iter_mut().map(|entry| &mut entry.settings) {
            if settings.backend == Backend::Auto && devices.iter().all(|device| device.backend == first.backend) {
                settings.backend = first.backend;
            }
        }
    }
    plan.reports.retain(|report| {
        let is_there = report.template.as_str().starts_with(plan::BUILTIN) || report.template.is_file();
        if !is_there {
            output::warning(format_args!("{} is left out, since {} is gone", report.file, report.template));
        }
        is_there
    });
    let rule = format!("each is {margin_pct}% past its worst repeat, plus the spread of its repeats");
    Ok((plan, format!("The limits come from the run {}: {rule}.", summary.run_id)))
}

/// Why the run's figures must not become the norm.
fn unhealthy(summary: &Summary) -> Option<String> {
    let failure = summary.findings.iter().find(|finding| finding.severity == Severity::Fail);
    let stuck = summary.findings.iter().find(|finding| finding.kind == "clock_stuck_low");
    match (summary.status, stuck, failure) {
        (_, Some(stuck), _) => Some(format!("its clock was stuck low. {}", stuck.message)),
        (RunStatus::Running, ..) => Some("it is still running. Wait for its end.".into()),
        (RunStatus::Interrupted, ..) => Some("it was interrupted. Finish it with `echolock resume`.".into()),
        (_, _, Some(failure)) => Some(format!("it failed. {} Mend that, and run it again.", failure.message)),
        (RunStatus::Failed, ..) => Some("it failed.".into()),
        (RunStatus::Ok, None, None) => None,
    }
}
